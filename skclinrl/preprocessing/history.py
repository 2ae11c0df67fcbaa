"""Lags, window means and trends of each feature, from the episode's past alone."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from skclinrl._parameters import check_number
from skclinrl._typing import Array
from skclinrl.preprocessing._base import ColumnwiseTransformer, map_columns
from skclinrl.preprocessing.timeline import Timeline, read_timeline
from skclinrl.trajectories.clock import TICKS_PER_HOUR, is_dated
from skclinrl.trajectories.features import column_names
from skclinrl.trajectories.table import as_list

MAX_ROWS_BACK = 1000


def window_statistics(
    values: Array, times: Array, depth: Array, window: int, *, slope: bool
) -> Array:
    """The mean, or the least-squares slope against time, over each row's last ``window`` rows.

    ``values`` is (n_columns, n_rows), and ``depth`` counts the episode's rows before each. Gaps
    are skipped. Sums are formed anew for each row, since running totals would carry rounding
    error from one episode to the next.
    """
    known = ~np.isnan(values)
    values = np.where(known, values, 0.0)
    count, total = known.astype(float), values.copy()
    sum_t, sum_tt, sum_tx = (np.zeros(values.shape if slope else 0) for _ in range(3))
    for back in range(1, min(window, depth.max() + 1)):
        now, then = np.s_[..., back:], np.s_[..., :-back]
        used = known[then] & (depth[now] >= back)
        earlier = values[then] * used
        count[now] += used
        total[now] += earlier
        if slope:
            offset = (times[then] - times[now]) * used
            sum_t[now] += offset
            sum_tt[now] += offset**2
            sum_tx[now] += offset * earlier
    with np.errstate(invalid="ignore", divide="ignore"):
        if not slope:
            return total / count
        spread = count * sum_tt - sum_t**2
        covariance = count * sum_tx - sum_t * total
        # A constant's slope must be exactly 0, or a scaler would magnify its rounding error.
        sloping = (spread > 0) & (np.abs(covariance) > 1e-12 * np.abs(sum_t * total))
        return np.where(sloping, covariance / spread, 0.0)


class HistoryFeatures(ColumnwiseTransformer):
    """Add each feature's recent history, for states that one row does not describe.

    Every added value comes from the row itself and earlier rows of its episode, which are read
    from the index of ``X``. Put it after :class:`CarryForwardImputer` and before
    :class:`SigmaScaler`. It adds no gaps to data that has none.

    Parameters
    ----------
    lags : int or sequence of int, default=1
        Add ``<name>_lag<k>``, the value ``k`` rows ago, or the episode's first if it is shorter.
    windows : int or sequence of int, default=4
        Add ``<name>_mean<k>``, the mean of the last ``k`` rows, this one included.
    trends : int or sequence of int, default=4
        Add ``<name>_trend<k>``, the least-squares slope of the last ``k`` rows per unit of time
        (per hour for datetimes). It is 0 until there are two values.
    columns : list of names, optional
        By default, every numeric column.

    Attributes
    ----------
    positions_ : list of int
        The columns whose history is added.

    Examples
    --------
    >>> import pandas as pd
    >>> from skclinrl import make_trajectories
    >>> table = pd.DataFrame({"stay": [1, 1, 1, 2], "rate": [60, 70, 90, 55], "a": 0, "r": 0})
    >>> X, y = make_trajectories(table, episode="stay", action="a", reward="r")
    >>> HistoryFeatures(windows=2, trends=3).fit_transform(X).reset_index(drop=True)
       rate  rate_lag1  rate_mean2  rate_trend3
    0  60.0       60.0        60.0          0.0
    1  70.0       60.0        65.0         10.0
    2  90.0       70.0        80.0         15.0
    3  55.0       55.0        55.0          0.0
    """

    def __init__(
        self,
        *,
        lags: int | Sequence[int] | None = 1,
        windows: int | Sequence[int] | None = 4,
        trends: int | Sequence[int] | None = 4,
        columns: Sequence[Hashable] | None = None,
    ):
        self.lags = lags
        self.windows = windows
        self.trends = trends
        self.columns = columns

    def fit(self, X: Any, y: Any = None) -> "HistoryFeatures":
        """Choose the columns of ``X``, of shape (n_rows, n_features). Nothing else is learnt."""
        self._plan()
        names = column_names(X, len(self._read(X, reset=True)))
        numeric = {name: i for i, name in enumerate(names) if i not in self.categorical_}
        wanted = list(numeric) if self.columns is None else as_list(self.columns)
        if unknown := [name for name in wanted if name not in numeric]:
            raise ValueError(f"columns names {unknown}; the numeric ones are {list(numeric)}.")
        self.positions_ = [numeric[name] for name in dict.fromkeys(wanted)]
        return self

    def transform(self, X: Any) -> Any:
        """``X`` in its own row order, followed by the lags, the means and the trends."""
        columns = self._read(X, reset=False)
        timeline = read_timeline(X, columns.shape[1], type(self).__name__)
        added = self._history(timeline.sort(columns[self.positions_]), timeline)
        return self._write(X, np.vstack([columns, *timeline.unsort(added)]), self._categories(X))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The input names, then those of the added columns."""
        names = super().get_feature_names_out(input_features)
        added = [f"{names[i]}_{kind}{k}" for kind, k in self._plan() for i in self.positions_]
        return self._append_names(names, added)

    def _plan(self) -> list[tuple[str, int]]:
        """The kind and the size of each block of added columns."""
        plan = []
        for kind, name, least in [
            ("lag", "lags", 1),
            ("mean", "windows", 2),
            ("trend", "trends", 2),
        ]:
            for size in dict.fromkeys(as_list(getattr(self, name))):
                check_number(name, size, least, MAX_ROWS_BACK, integer=True)
                plan.append((kind, size))
        return plan

    def _history(self, values: Array, timeline: Timeline) -> Array:
        """Shape (n_blocks, n_columns, n_rows), from sorted ``values``."""
        plan, rows = self._plan(), np.arange(values.shape[1])
        depth = rows - np.maximum.accumulate(rows * timeline.first)
        ticks, added = timeline.ticks, np.empty((len(plan), *values.shape))
        unit = TICKS_PER_HOUR if is_dated(timeline.times) else 1
        times = (ticks - ticks[rows - depth]) / unit

        def work(tile: slice) -> None:
            for block, (kind, size) in zip(added, plan, strict=True):
                if kind == "lag":
                    block[tile] = values[tile].take(rows - np.minimum(depth, size), axis=1)
                else:
                    slope = kind == "trend"
                    block[tile] = window_statistics(values[tile], times, depth, size, slope=slope)

        map_columns(work, values)
        return added
