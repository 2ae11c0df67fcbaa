"""Scale features by three standard deviations, unmoved by recording errors."""

import warnings
from typing import Any

import numpy as np

from skclinrl._typing import Array
from skclinrl.preprocessing._base import ColumnwiseTransformer, map_columns
from skclinrl.trajectories.features import column_names

_SCREENING_ROWS = 2048
#: A new value is wild if it lies this many widths of the training range outside that range.
_WIDTHS_TO_FENCE = 20


def _bulk(values: Array) -> tuple[float, float]:
    """The centre of the values, and the distance from it that no genuine value should pass.

    Both come from the distinct values, so neither a commonest value (the zeros of a dose) nor an
    error that was carried forward counts more than once.
    """
    distinct = np.unique(values)
    last = len(distinct) - 1
    centre = distinct[last // 2]
    if last < 2:
        return centre, 0.0
    distances = np.sort(np.abs(distinct - centre))
    typical, far = distances[last // 2], distances[int(0.9 * last)]
    # Reach further where the tail is long, and where few values say little about the tail.
    multiple = max(5 * (far / typical) ** 2, (100 / len(distinct)) ** 2)
    return centre, far * min(max(multiple, 25), 1000)


def find_wild(values: Array, low: float, high: float) -> Array | None:
    """Mark the few values so far from the rest that they more than double the standard deviation.

    ``low`` and ``high`` are the extremes of ``values``. None means that no value is wild.
    """
    if len(values) > 2 * _SCREENING_ROWS:  # a sample clears most columns without a full sort
        centre, reach = _bulk(values[:: len(values) // _SCREENING_ROWS])
        if max(high - centre, centre - low) < reach / 2:
            return None
    centre, reach = _bulk(values)
    if not 0 < reach < max(high - centre, centre - low):
        return None
    wild = np.abs(values - centre) > reach
    return wild if wild.mean() <= 0.25 and not values.std() <= 2 * values[~wild].std() else None


def _summarise(column: Array) -> tuple[float, ...]:
    """Mean, scale, least and greatest value, both fences and the number of wild values."""
    low = column.min()
    if np.isnan(low):
        column = column[~np.isnan(column)]
        return _summarise(column if len(column) else np.zeros(1))
    high = column.max()
    with np.errstate(over="ignore", invalid="ignore"):
        wild = find_wild(column, low, high)
    errors = column[:0]
    if wild is not None:
        errors, column = column[wild], column[~wild]
        low, high = column.min(), column.max()
    mean = column.mean() if high > low else low
    centred = column - mean
    sd = np.sqrt(np.einsum("i,i", centred, centred) / len(column))
    margin = _WIDTHS_TO_FENCE * ((high - low) or max(abs(low), 1.0))
    below = max(low - margin, (low + errors.max(where=errors < low, initial=-np.inf)) / 2)
    above = min(high + margin, (high + errors.min(where=errors > high, initial=np.inf)) / 2)
    varies = sd > 4 * np.finfo(float).eps * abs(mean)  # 0.1 + 0.2 beside 0.3 is a constant
    return mean, 3 * sd if varies else 1.0, low, high, below, above, len(errors)


class SigmaScaler(ColumnwiseTransformer):
    """Map [mean - 3 sd, mean + 3 sd] to [-1, 1], leaving recording errors out of both.

    On clean data this is exactly ``(x - mean) / (3 * sd)``, also beyond three standard deviations.
    A training value is *wild* if it lies at least 25 times as far from the centre as nine in ten
    distinct values do (more for long tails), and such values together more than double the
    standard deviation. A new value is wild if it lies 20 widths outside the training range. Wild
    values are scaled as the nearest genuine training value, and ``fit`` warns of them.

    Gaps stay gaps, and categorical columns pass through.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
    scale_ : ndarray of shape (n_features,)
        Three standard deviations; 1 for a constant column.
    range_ : ndarray of shape (n_features, 2)
        The least and greatest genuine training values.
    fences_ : ndarray of shape (n_features, 2)
        Values outside these are wild.
    n_wild_ : ndarray of shape (n_features,)
        The wild training values in each column.

    Examples
    --------
    >>> SigmaScaler().fit([[60.0], [80.0]]).transform([[70.0], [100.0], [2222222.0]]).round(2)
    array([[0.  ],
           [1.  ],
           [0.33]])
    """

    def fit(self, X: Any, y: Any = None) -> "SigmaScaler":
        """Learn each column's mean and spread from ``X`` of shape (n_rows, n_features)."""
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit to ``X`` and scale it, reading it once."""
        columns = self._fit(X)
        return self._transform(X, columns, may_be_wild=bool(self.n_wild_.any()))

    def transform(self, X: Any) -> Any:
        """``X`` scaled: a frame with the same index for a frame, else an array."""
        return self._transform(X, self._read(X, reset=False), may_be_wild=True)

    def inverse_transform(self, X: Any) -> Any:
        """Scaled values back in their own units. Wild values are not restored."""
        columns = self._read(X, reset=False) * self.scale_[:, None] + self.mean_[:, None]
        return self._write(X, columns, self._categories(X))

    def _fit(self, X: Any) -> Array:
        columns = self._read(X, reset=True)
        table = np.vstack(map_columns(lambda tile: list(map(_summarise, columns[tile])), columns))
        self.mean_, self.scale_, self.n_wild_ = table[:, 0], table[:, 1], table[:, 6].astype(int)
        self.range_, self.fences_ = table[:, 2:4], table[:, 4:6]
        if self.n_wild_.any():
            counts = zip(column_names(X, len(columns)), self.n_wild_, strict=True)
            found = ", ".join(f"{count} in {name!r}" for name, count in counts if count)
            warnings.warn(
                f"SigmaScaler found values far from all others ({found}), and scales them as the "
                "nearest ordinary value. If they are genuine, take the column's logarithm first.",
                stacklevel=3,
            )
        return columns

    def _transform(self, X: Any, columns: Array, *, may_be_wild: bool) -> Any:
        scaled = np.empty_like(columns)

        def work(tile: slice) -> None:
            values = columns[tile]
            if may_be_wild:
                wild = (values < self.fences_[tile, :1]) | (values > self.fences_[tile, 1:])
                if wild.any():
                    nearest = values.clip(self.range_[tile, :1], self.range_[tile, 1:])
                    values = np.where(wild, nearest, values)
            np.subtract(values, self.mean_[tile, None], out=scaled[tile])
            scaled[tile] /= self.scale_[tile, None]

        map_columns(work, columns)
        return self._write(X, scaled, self._categories(X))
