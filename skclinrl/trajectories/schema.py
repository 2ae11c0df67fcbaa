"""The layout of ``X`` and ``y``. It is a stored format: users save both as Parquet."""

from typing import Any

import numpy as np
import pandas as pd

from skclinrl._typing import Array
from skclinrl.trajectories.columns import Locator, show

INDEX_LEVELS = ("episode", "step", "time")
#: One reward is the column "reward"; several are "reward:<name>".
REWARD_PREFIX = "reward:"
#: Each continuous action is a column "dose:<name>"; "action" holds the discrete part, if any.
DOSE_PREFIX = "dose:"


def has_episode_index(data: Any) -> bool:
    """Whether ``data`` is a frame or series with ``episode`` and ``step`` index levels."""
    names = getattr(getattr(data, "index", None), "names", ())
    return "episode" in names and "step" in names


def prefixed_columns(y: pd.DataFrame, prefix: str) -> list[str]:
    """The columns of ``y`` that start with ``prefix``, in order."""
    names = y.columns.tolist()
    return [name for name in names if isinstance(name, str) and name.startswith(prefix)]


def level_codes(index: pd.MultiIndex, name: str) -> tuple[Array, pd.Index]:
    """Codes into a level's sorted values, which stay the same however the index was stored."""
    position = index.names.index(name)
    codes, values = np.asarray(index.codes[position], dtype=np.intp), index.levels[position]
    if not values.is_monotonic_increasing:
        order = values.argsort()
        codes, values = np.argsort(order)[codes], values[order]
    return codes, values


def episode_order(index: pd.MultiIndex) -> tuple[Array | None, Array, Array]:
    """Sort rows by episode and step.

    Returns the row positions in that order (None if they already are), then the sorted rows'
    episode codes and steps.
    """
    episodes, _ = level_codes(index, "episode")
    step_codes, step_values = level_codes(index, "step")
    steps = step_values.to_numpy(dtype=np.intp)[step_codes]
    key = episodes * len(step_values) + step_codes
    if (key[1:] >= key[:-1]).all():
        return None, episodes, steps
    order = np.argsort(key, kind="stable")
    return order, episodes[order], steps[order]


def locator(data: Any) -> Locator:
    """Describes a row of ``data`` by episode and step where it has them, else by position."""

    def locate(row: int) -> str:
        if not has_episode_index(data):
            return f"row {row}"
        key = dict(zip(data.index.names, data.index[row], strict=True))
        return f"episode {show(key['episode'])}, step {key['step']}"

    return locate
