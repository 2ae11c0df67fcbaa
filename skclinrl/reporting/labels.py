"""The user's names, made short enough for a figure without becoming ambiguous."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable
from typing import Any

from skclinrl.trajectories.actions import is_joint, spell, split_actions

#: Every name is cut to two lines of this many characters.
LINE_WIDTH = 30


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


def fit_names(names: Iterable[Any], width: int = LINE_WIDTH) -> list[str]:
    """At most two lines each. Names that this makes alike are numbered."""
    fitted = []
    for name in map(printable, names):
        lines = textwrap.wrap(name, width) or [""]
        if len(lines) > 2:  # long names tend to differ at their ends
            lines = [lines[0], "…" + name[1 - width :].lstrip()]
        fitted.append("\n".join(lines))
    counts = Counter(fitted)
    return [name if counts[name] == 1 else f"{name} [{i}]" for i, name in enumerate(fitted, 1)]
