"""The user's names, made short enough for a figure without becoming ambiguous."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable
from typing import Any

from skclinrl.trajectories.actions import is_joint, spell, split_actions

#: A name is cut only beyond this many characters, since half a treatment is another treatment.
MAX_LENGTH = 250


def action_names(labels: Iterable[Any]) -> list[str]:
    """Readable names. Joint labels leave out the yes-or-no decisions that are off.

    >>> action_names(["propofol=1|ventilated=1", "propofol=0|ventilated=0"])
    ['propofol + ventilated', 'none']
    """
    labels = list(labels)
    if not labels or not is_joint(labels):
        return [str(label) for label in labels]
    table = split_actions(labels)
    binary = table.isin([0, 1]).all()
    return [
        " + ".join(
            str(name) if binary[name] else f"{name}={spell(value)}"
            for name, value in row.items()
            if value != 0 or not binary[name]
        )
        or "none"
        for row in table.to_dict("records")
    ]


def named_actions(cell: str, labels: Iterable[Any]) -> list[str]:
    """The labels in a decision aid's cell, even where a label itself holds the word "or".

    >>> named_actions("wait or see or treat", ["treat", "wait or see"])
    ['wait or see', 'treat']
    """
    choices = "|".join(map(re.escape, sorted(map(str, labels), key=len, reverse=True)))
    return re.findall(f"({choices})(?: or |$)", cell)


def printable(text: Any) -> str:
    """One line, without the control characters that fonts and XML refuse."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def fit_names(names: Iterable[Any], width: int) -> list[str]:
    """Wrapped into lines of ``width`` characters. Names that come out alike are numbered."""
    cut = (name[:MAX_LENGTH] + "…" * (len(name) > MAX_LENGTH) for name in map(printable, names))
    fitted = [textwrap.fill(name, width) for name in cut]
    counts = Counter(fitted)
    return [name if counts[name] == 1 else f"{name} [{i}]" for i, name in enumerate(fitted, 1)]
