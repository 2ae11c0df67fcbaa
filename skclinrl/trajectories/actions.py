"""Action labels: joining several columns into one label, and matching labels."""

import json
import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from skclinrl._typing import Array

_TOKEN = r'"(?:[^"\\]|\\.)*"|[^"|=]+'
_PAIR = re.compile(f"({_TOKEN})=({_TOKEN})")


def _decode(token: str) -> Any:
    try:
        return json.loads(token)
    except ValueError:
        return token


def spell(value: Any) -> str:
    """A value's spelling in a joint label. True, 1 and 1.0 agree, so dtypes do not matter."""
    if isinstance(value, bool | int | float | np.number | np.bool_):
        return str(int(value)) if float(value).is_integer() else str(value)
    text = str(value)
    bare = re.fullmatch(r'[^"|=]+', text) and _decode(text) == text
    return text if bare else json.dumps(text, ensure_ascii=False)


def join_actions(columns: Mapping[Hashable, tuple[Array, pd.Index]]) -> tuple[Array, pd.Index]:
    """Codes and labels such as ``"propofol=1|ventilated=0"``, from each column's own."""
    joint, size = np.zeros(len(next(iter(columns.values()))[0]), dtype=np.int64), 1
    for codes, labels in columns.values():
        if size > 2**31:  # renumber before many columns overflow
            joint, size = pd.factorize(joint)[0], len(joint)
        joint *= len(labels) + 1  # the spare digit is for gaps, whose code is -1
        joint += codes
        size *= len(labels) + 1
    joint, combinations = pd.factorize(joint)
    example = np.empty(len(combinations), dtype=np.intp)
    example[joint] = np.arange(len(joint))
    complete = np.all([codes[example] >= 0 for codes, _ in columns.values()], axis=0)
    pieces = []
    for name, (codes, labels) in columns.items():
        spelled = np.array([f"{spell(name)}={spell(label)}" for label in labels], dtype=object)
        pieces.append(spelled[codes[example[complete]]])
    renumbered = np.where(complete, np.cumsum(complete) - 1, -1)
    return renumbered[joint], pd.Index(["|".join(parts) for parts in zip(*pieces, strict=True)])


def _parse(label: Any) -> dict[Hashable, Any] | None:
    pairs = _PAIR.findall(label) if isinstance(label, str) else []
    if not pairs or "|".join(map("=".join, pairs)) != label:
        return None
    return {_decode(name): _decode(value) for name, value in pairs}


def is_joint(labels: Iterable[Any]) -> bool:
    """Whether all the labels were joined from several columns."""
    return all(_parse(label) is not None for label in labels)


def split_actions(labels: Any) -> pd.DataFrame:
    """Turn joint action labels back into their columns.

    Parameters
    ----------
    labels : array-like of shape (n_rows,)
        ``y["action"]``, predictions or ``classes_``, where ``action`` named several columns.

    Returns
    -------
    DataFrame of shape (n_rows, n_action_columns)
        With the index of ``labels``, if it has one. Booleans come back as 0 and 1.

    Examples
    --------
    >>> split_actions(["drug=propofol|ventilated=1", "drug=none|ventilated=0"])
           drug  ventilated
    0  propofol           1
    1      none           0
    """
    labels = pd.Series(labels)
    codes, distinct = pd.factorize(labels)
    parsed = [_parse(label) for label in distinct]
    if None in parsed:
        raise ValueError(
            f"{distinct[parsed.index(None)]!r} is not a joint label. Those come from "
            "make_trajectories(..., action=[several, columns])."
        )
    return pd.DataFrame(parsed).reindex(codes).set_axis(labels.index)


def match_labels(labels: Any, classes: Any) -> Array:
    """The position of each label in ``classes``, or -1. Equal values match across dtypes."""
    position = {label: i for i, label in enumerate(np.asarray(classes, dtype=object).tolist())}
    codes, distinct = pd.factorize(labels if hasattr(labels, "dtype") else np.array(labels, object))
    found = [position.get(label, -1) for label in distinct.tolist()]
    return np.array([*found, -1], dtype=np.intp)[codes]
