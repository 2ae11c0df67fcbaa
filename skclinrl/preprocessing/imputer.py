"""Fill gaps with each episode's latest earlier value."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from skclinrl._typing import Array
from skclinrl.preprocessing._base import ColumnwiseTransformer, map_columns
from skclinrl.preprocessing.timeline import Timeline, read_timeline
from skclinrl.trajectories.clock import TICKS_PER_HOUR, duration_ticks, is_dated
from skclinrl.trajectories.columns import plain
from skclinrl.trajectories.features import column_names


def latest_known(known: Array, first: Array) -> Array:
    """For each cell of ``known`` (n_columns, n_rows), the flat position of the latest known one.

    Where the episode has none so far, that is the cell on the row marked ``first``.
    """
    source = np.arange(known.size)
    source *= (known | first).ravel()
    return np.maximum.accumulate(source, out=source).reshape(known.shape)


def _median(column: Array) -> float:
    known = column.compress(column == column)
    if not len(known):
        return 0.0
    middle = len(known) // 2
    known.partition(middle)  # one pivot is vectorised; np.median's two are not
    return known[middle] if len(known) % 2 else known[:middle].max() / 2 + known[middle] / 2


class CarryForwardImputer(ColumnwiseTransformer):
    """Give each gap the latest earlier value in its episode.

    Gaps before an episode's first value get the training median, or the commonest category.
    Nothing moves backwards in time or between episodes. Episodes and times are read from the
    index of ``X``, so this goes first in a Pipeline; without that index it warns, and fills every
    gap from the training statistics.

    Parameters
    ----------
    max_age : number, duration or dict of them by column, optional
        Values older than this give way to the training statistic. A number in the unit of the
        ``time`` level, or a duration such as ``"12h"`` if that holds datetimes.
    add_indicator : bool, default=False
        Add ``<name>_missing``, 1 on rows without a value of their own, for each column that had
        gaps in training.
    add_elapsed : bool, default=False
        Add ``<name>_elapsed`` for the same columns: the time since the latest value, or since the
        episode's first row if there is none. It is in hours if times are datetimes.

    Attributes
    ----------
    statistics_ : ndarray of shape (n_features,)
        What fills leading gaps; 0 for a numeric column that was empty in training.
    has_gaps_ : ndarray of shape (n_features,)
        Which columns had gaps in training.

    Examples
    --------
    >>> from skclinrl import make_trajectories
    >>> table = pd.DataFrame({"stay": [1, 1, 2, 2], "ph": [7.2, None, None, 7.4], "a": 0, "r": 0})
    >>> X, y = make_trajectories(table, episode="stay", action="a", reward="r")
    >>> CarryForwardImputer().fit_transform(X)["ph"].round(2).tolist()
    [7.2, 7.2, 7.3, 7.4]
    """

    def __init__(
        self, *, max_age: Any = None, add_indicator: bool = False, add_elapsed: bool = False
    ):
        self.max_age = max_age
        self.add_indicator = add_indicator
        self.add_elapsed = add_elapsed

    def fit(self, X: Any, y: Any = None) -> "CarryForwardImputer":
        """Learn the values for leading gaps from ``X`` of shape (n_rows, n_features)."""
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit to ``X`` and fill its gaps, reading it once."""
        return self._transform(X, *self._fit(X))

    def transform(self, X: Any) -> Any:
        """``X`` without gaps, in its own row order, followed by any added columns."""
        columns = self._read(X, reset=False)
        return self._transform(X, columns, read_timeline(X, columns.shape[1], type(self).__name__))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The input names, then the indicators' and the elapsed times'."""
        names = super().get_feature_names_out(input_features)
        suffixes = ["missing"] * bool(self.add_indicator) + ["elapsed"] * bool(self.add_elapsed)
        added = [f"{name}_{suffix}" for suffix in suffixes for name in names[self.has_gaps_]]
        return self._append_names(names, added)

    def _fit(self, X: Any) -> tuple[Array, Timeline]:
        columns = self._read(X, reset=True)
        timeline = read_timeline(X, columns.shape[1], type(self).__name__)
        self._max_ages(X, timeline)
        medians = map_columns(lambda tile: [_median(column) for column in columns[tile]], columns)
        self.statistics_ = np.concatenate(medians).astype(object if self.categorical_ else float)
        self.has_gaps_ = np.isnan(columns.min(axis=1))
        for position, column in self._categories(X).items():
            values = plain(column)
            self.has_gaps_[position] = values.hasnans
            counts = values.value_counts()
            commonest = counts.index[counts == counts.max()]
            self.statistics_[position] = min(commonest, key=str, default=np.nan)
        return columns, timeline

    def _max_ages(self, X: Any, timeline: Timeline) -> Array | None:
        """Each column's limit in ticks, or None if nothing can expire."""
        if self.max_age is None or timeline.index is None:
            return None
        names = column_names(X, self.n_features_in_)
        limits: Mapping[Hashable, Any] = (
            self.max_age
            if isinstance(self.max_age, Mapping)
            else dict.fromkeys(names, self.max_age)
        )
        if unknown := [name for name in limits if name not in names]:
            raise ValueError(f"max_age names {unknown}, which X lacks. Its columns are {names}.")
        dated = is_dated(timeline.times)
        ticks = {name: duration_ticks("max_age", age, dated) for name, age in limits.items()}
        # The margin keeps a value whose age is the limit but for rounding, as in 0.4 - 0.1.
        return np.array([ticks.get(name, np.inf) for name in names]) * (1 if dated else 1 + 1e-9)

    def _transform(self, X: Any, columns: Array, timeline: Timeline) -> Any:
        fill, categories, levels = self.statistics_, self._categories(X), {}
        if categories:  # carry their codes, in which the training statistic is 0
            columns, fill = columns.copy(), fill.copy()
            for position, column in categories.items():
                values = np.append(fill[position : position + 1], plain(column).astype(object))
                codes, levels[position] = pd.factorize(values, use_na_sentinel=False)
                columns[position], fill[position] = np.where(pd.isna(values), np.nan, codes)[1:], 0
        filled = self._fill(timeline.sort(columns), fill.astype(float), X, timeline)
        filled = timeline.unsort(filled)
        for position, column in categories.items():
            dtype = column.dtype if column.notna().any() else object
            if isinstance(dtype, pd.CategoricalDtype):
                known = dtype.categories.union(pd.Index(levels[position]).dropna(), sort=False)
                dtype = pd.CategoricalDtype(known, dtype.ordered)
            labels = pd.array(levels[position], dtype=dtype)
            categories[position] = pd.Series(labels.take(filled[position].astype(int)), dtype=dtype)
        return self._write(X, filled, categories)

    def _fill(self, columns: Array, fill: Array, X: Any, timeline: Timeline) -> Array:
        """The filled and the added columns, from sorted ones."""
        limits, n_rows = self._max_ages(X, timeline), columns.shape[1]
        timed = limits is not None or self.add_elapsed
        filled, ages = np.empty_like(columns), np.empty(columns.shape if timed else 0)
        starts = np.flatnonzero(timeline.first)

        def work(tile: slice) -> None:
            values, out = columns[tile].copy(), filled[tile]
            source = latest_known(values == values, timeline.first)
            leading = values[:, starts]
            values[:, starts] = np.where(np.isnan(leading), fill[tile, None], leading)
            values.take(source, out=out, mode="clip")  # the default mode would buffer `out`
            if timed:
                ages[tile] = timeline.ticks - timeline.ticks[source % n_rows]
            if limits is not None:
                np.copyto(out, fill[tile, None], where=ages[tile] > limits[tile, None])

        map_columns(work, columns)
        added = [np.isnan(columns[self.has_gaps_])] if self.add_indicator else []
        if self.add_elapsed:
            added.append(ages[self.has_gaps_] / (TICKS_PER_HOUR if is_dated(timeline.times) else 1))
        return np.vstack([filled, *added]) if added else filled
