"""When decisions fall, and which events belong to each. Times are in ticks throughout."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from skclinrl._typing import Array

MAX_DECISIONS = 20_000_000


@dataclass(frozen=True, eq=False)
class Decisions:
    """Decision times, sorted by episode and time. Every episode has at least one."""

    episodes: Array  # (n,) codes from 0
    times: Array  # (n,)

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def offsets(self) -> Array:
        """Episode i has the rows offsets[i]:offsets[i + 1]."""
        return np.append(0, np.cumsum(np.bincount(self.episodes)))

    @cached_property
    def _keys(self) -> tuple[Array, Array]:
        clock, ranks = np.unique(self.times, return_inverse=True)
        return clock, self.episodes * len(clock) + ranks

    def first_from(self, episodes: Array, times: Array, *, strictly_after: bool = False) -> Array:
        """The first row at or after each time, or one past its episode's last row."""
        clock, keys = self._keys
        ranks = clock.searchsorted(times, side="right" if strictly_after else "left")
        return keys.searchsorted(episodes * len(clock) + ranks)


def on_grid(starts: Array, ends: Array, interval: float) -> Decisions:
    """A decision at each episode's start, and every ``interval`` until its end."""
    lengths = np.maximum(np.ceil((ends - starts) / interval), 1)
    if lengths.sum() > MAX_DECISIONS:
        raise ValueError(
            f"This grid has {lengths.sum():.3g} decisions; the limit is {MAX_DECISIONS:,}. Use a "
            "longer interval, and check the episodes' start and end times."
        )
    counts = lengths.astype(np.intp) + 1  # one spare, so that rounding decides nothing
    episodes = np.repeat(np.arange(len(starts)), counts)
    steps = np.arange(len(episodes)) - np.repeat(np.cumsum(counts) - counts, counts)
    times = starts[episodes] + np.round(steps * interval, 12)  # so that 3 * 0.1 is 0.3
    kept = (times < ends[episodes]) | (steps == 0)
    return Decisions(episodes[kept], times[kept])


def at_times(episodes: Array, times: Array) -> Decisions:
    """A decision at each distinct pair of episode and time."""
    order = np.lexsort((times, episodes))
    episodes, times = episodes[order], times[order]
    distinct = np.append(True, (episodes[1:] != episodes[:-1]) | (times[1:] != times[:-1]))
    return Decisions(episodes[distinct], times[distinct])


def merge_intervals(groups: Array, starts: Array, ends: Array) -> tuple[Array, Array, Array]:
    """Join each group's intervals where they touch or overlap; sorted by group and start."""
    order = np.lexsort((starts, groups))
    groups, starts = groups[order], starts[order]
    reach = pd.Series(ends[order]).groupby(groups).cummax().to_numpy()
    opens = np.ones(len(groups), dtype=bool)
    opens[1:] = (groups[1:] != groups[:-1]) | (starts[1:] > reach[:-1])
    return groups[opens], starts[opens], reach[np.roll(opens, -1)]


def treatment_chosen(
    decisions: Decisions, closes: Array, episodes: Array, starts: Array, ends: Array
) -> tuple[Array, Array]:
    """One treatment's action on each row, and on the row before, from its merged courses.

    It is chosen if a course begins before the next decision or is still running then. So a start
    and a stop are both dated to the decision before them, whose features cannot show their
    effects. ``closes`` holds each episode's end.
    """
    first_rows = decisions.offsets[episodes]
    began = decisions.first_from(episodes, starts, strictly_after=True) - 1
    stopped = decisions.first_from(episodes, ends, strictly_after=True) - 1
    stopped = np.where(ends >= closes[episodes], decisions.offsets[episodes + 1], stopped)
    low = np.maximum(began, first_rows)
    high = np.maximum(stopped, np.maximum(began + 1, low))
    inside = starts < closes[episodes]
    edges = np.bincount(low[inside], minlength=len(decisions) + 1)
    edges -= np.bincount(high[inside], minlength=len(decisions) + 1)
    chosen = np.cumsum(edges[:-1]) > 0
    previous = np.roll(chosen, 1)
    previous[decisions.offsets[:-1]] = False
    opening = decisions.times[first_rows]
    previous[first_rows[(starts < opening) & (ends >= opening)]] = True
    return chosen, previous


def latest_readings(decisions: Decisions, episodes: Array, times: Array) -> tuple[Array, Array]:
    """Which readings are the latest to come strictly before some decision, and its row."""
    rows = decisions.first_from(episodes, times, strictly_after=True)
    latest = np.full(len(decisions) + 1, times.min(initial=0), dtype=times.dtype)
    rows[rows == decisions.offsets[episodes + 1]] = len(decisions)  # after the last decision
    np.maximum.at(latest, rows, times)
    readings = np.flatnonzero((times == latest[rows]) & (rows < len(decisions)))
    return readings, rows[readings]
