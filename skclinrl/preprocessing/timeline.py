"""Where each row of ``X`` stands in its episode, read from the index."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from skclinrl._typing import Array
from skclinrl.trajectories.clock import as_ticks
from skclinrl.trajectories.schema import episode_order, has_episode_index


@dataclass(frozen=True, eq=False)
class Timeline:
    """The rows of ``X`` in order of episode and step."""

    order: Array | None  # (n_rows,) positions in X; None if X is sorted
    first: Array  # (n_rows,) true on the first row that X has of each episode
    index: pd.MultiIndex | None

    def sort(self, columns: Array) -> Array:
        """Put the last axis in order of episode and step."""
        return columns if self.order is None else columns.take(self.order, axis=-1)

    def unsort(self, columns: Array) -> Array:
        """Undo :meth:`sort`."""
        if self.order is None:
            return columns
        restored = np.empty_like(columns)
        restored[..., self.order] = columns
        return restored

    @cached_property
    def times(self) -> pd.Index:
        """The ``time`` level, or the steps where there is none, in the order of ``X``."""
        if self.index is None:
            return pd.RangeIndex(len(self.first))
        return self.index.get_level_values("time" if "time" in self.index.names else "step")

    @cached_property
    def ticks(self) -> Array:
        """The sorted times as numbers."""
        return self.sort(as_ticks(self.times))


def read_timeline(X: Any, n_rows: int, user: str) -> Timeline:
    """The timeline of ``X``. Without an episode index, each row is an episode, with a warning."""
    first = np.ones(n_rows, dtype=bool)
    if not has_episode_index(X):
        warnings.warn(
            f"{user} got no episode index, so it treats each row as an episode of its own. Put it "
            "first in the Pipeline, and pass the X that make_trajectories returns.",
            stacklevel=4,
        )
        return Timeline(None, first, None)
    order, episodes, _ = episode_order(X.index)
    first[1:] = episodes[1:] != episodes[:-1]
    return Timeline(order, first, X.index)
