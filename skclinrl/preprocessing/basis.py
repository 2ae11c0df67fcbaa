"""The ``features`` option of the learners: what a linear model sees of a state."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

from skclinrl._parameters import check_number
from skclinrl._runtime import as_generator, map_tiles
from skclinrl._typing import Array, Seed
from skclinrl.trajectories.view import take_rows

MAX_OUTPUTS = 8192
#: A tile of this many values stays in a core's cache.
_TILE_VALUES = 2**18
_SAMPLE_ROWS = 50_000
#: Standardised values are cut off here, so that a wild reading is merely an extreme one.
_MAX_DEVIATIONS = 6.0
#: Length scales run between these multiples of the states' spread.
_SCALE_RANGE = (0.35, 1.4)


class Basis(ABC):
    """A fitted map from states to ``n_outputs`` features, of which the first is the constant 1."""

    n_outputs: int
    #: How many leading features describe trends across all states, as opposed to local detail.
    n_broad: int = 1
    dtype: type = np.float64
    #: The largest size of each feature, if there is one.
    bounds: Array | None = None

    @property
    def tile(self) -> int:
        """How many rows to transform at a time."""
        return max(256, _TILE_VALUES // self.n_outputs)

    def inputs(self, X: Any, values: Array) -> Any:
        """What ``transform`` takes, given ``X`` and its validated ``values``."""
        return values

    @abstractmethod
    def transform(self, inputs: Any, dtype: type | None = None) -> Array:
        """Features of shape (n_rows, n_outputs), all at once, by default in ``self.dtype``."""

    def columns(self, inputs: Any) -> Array:
        """The features for a model that has its own intercept: uncentred, with no constant."""
        return self.transform(inputs)[:, 1:]

    def project(self, inputs: Any, coef: Array) -> Array:
        """``transform(inputs) @ coef`` as float64, in tiles and on all cores."""
        result = np.empty((len(inputs), *coef.shape[1:]))
        coef = coef.astype(self.dtype)

        def work(rows: slice) -> None:
            result[rows] = self.transform(slice_rows(inputs, rows)) @ coef

        map_tiles(work, len(inputs), self.tile)
        return result


class LinearBasis(Basis):
    """The state's own columns, centred but in their own units."""

    def __init__(self, values: Array):
        self.centre = _sample(values).mean(axis=0)
        self.n_outputs = 1 + values.shape[1]

    def transform(self, inputs: Any, dtype: type | None = None) -> Array:
        features: Array = np.empty((len(inputs), self.n_outputs), dtype or self.dtype)
        features[:, 0] = 1
        np.subtract(self.columns(inputs), self.centre, out=features[:, 1:])
        return features

    def columns(self, inputs: Any) -> Array:
        return inputs


class TransformerBasis(LinearBasis):
    """The centred output of a transformer that treats each row on its own."""

    def __init__(self, transformer: Any, X: Any, values: Array):
        self.names = X.columns if isinstance(X, pd.DataFrame) else None
        inputs = self.inputs(X, values)
        self.transformer = clone(transformer, safe=False).fit(inputs)
        super().__init__(self.columns(_sample(inputs, 2048)))

    def inputs(self, X: Any, values: Array) -> Any:
        if self.names is None:
            return values
        return X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, columns=self.names)

    def columns(self, inputs: Any) -> Array:
        output = self.transformer.transform(inputs)
        _check_width(1 + np.shape(output)[1])
        output = np.asarray(output.toarray() if sparse.issparse(output) else output, dtype=float)
        if not np.isfinite(output).all():
            raise ValueError(
                f"features={type(self.transformer).__name__}() returned NaN or infinite values. "
                "Use a transformer whose output is finite."
            )
        return output


class Standardiser:
    """Puts columns of any units, indicators included, on one bounded scale."""

    def __init__(self, values: Array):
        sample = _sample(values)
        self.centre = sample.mean(axis=0)
        low, high = values.min(axis=0), values.max(axis=0)
        # By its standard deviation, a rare indicator would dwarf every other column.
        binary = ((sample == low) | (sample == high)).all(axis=0)
        scale = np.where(binary, (high - low) / 2, sample.std(axis=0))
        varies = scale > 1e-12 * np.abs(self.centre)
        self.inverse_scale = np.divide(1, scale, out=np.zeros(len(scale)), where=varies)
        #: The root mean squared distance of a standardised state from the centre.
        self.spread = float(np.sqrt(self(sample)[:, 1:].var(axis=0).sum())) or 1.0

    def __call__(self, values: Array, dtype: type = np.float32) -> Array:
        """A column of ones, then the standardised values."""
        result = np.empty((len(values), 1 + values.shape[1]), dtype)
        deviations = (values - self.centre) * self.inverse_scale
        result[:, 1:] = np.clip(deviations, -_MAX_DEVIATIONS, _MAX_DEVIATIONS, out=deviations)
        result[:, 0] = 1
        return result


class FourierBasis(Basis):
    """The standardised columns, then random Fourier features of them.

    The frequencies span a range of length scales around the spread of the states, so that no
    single scale has to be right. Each of the two blocks has a squared norm near 1.
    """

    dtype = np.float32

    def __init__(
        self, values: Array, n_components: int, length_scale: float, rng: np.random.Generator
    ):
        self.n_broad = 1 + values.shape[1]
        self.n_outputs = self.n_broad + n_components
        _check_width(self.n_outputs)
        self.standardise = Standardiser(values)
        scales = length_scale * self.standardise.spread * np.geomspace(*_SCALE_RANGE, n_components)
        frequencies = rng.standard_normal((values.shape[1], n_components)) / scales
        phases = rng.uniform(0, 2 * np.pi, n_components)
        self.weights = np.zeros((self.n_broad, self.n_outputs), self.dtype)
        self.weights[:, self.n_broad :] = np.vstack([phases, frequencies])
        self.amplitude = float(np.sqrt(2 / n_components))
        self.bounds = np.full(self.n_outputs, self.amplitude)
        self.bounds[: self.n_broad] = _MAX_DEVIATIONS / self.standardise.spread
        self.bounds[0] = 1

    def transform(self, inputs: Any, dtype: type | None = None) -> Array:
        head = self.standardise(inputs, dtype or self.dtype)
        # Whole contiguous rows are faster than slices, so the head is computed and overwritten.
        features = head @ self.weights
        np.cos(features, out=features)
        features *= self.amplitude
        head[:, 1:] /= self.standardise.spread
        features[:, : self.n_broad] = head
        return features


def slice_rows(inputs: Any, rows: slice) -> Any:
    """Consecutive rows of a frame or an array."""
    return inputs.iloc[rows] if hasattr(inputs, "iloc") else inputs[rows]


def _sample(data: Any, size: int = _SAMPLE_ROWS) -> Any:
    if len(data) <= size:
        return data
    # Not evenly spaced: a stride could fall on the same step of every episode.
    return take_rows(data, np.sort(np.random.default_rng(0).integers(len(data), size=size)))


def _check_width(n_outputs: int) -> None:
    if n_outputs > MAX_OUTPUTS:
        raise ValueError(
            f"features gives {n_outputs} columns; the limit is {MAX_OUTPUTS}. Lower "
            "n_components, or reduce the columns of X first."
        )


def fit_basis(
    features: Any,
    X: Any,
    values: Array,
    *,
    n_components: int = 256,
    length_scale: float = 1.0,
    random_state: Seed = None,
) -> Basis:
    """Fit the basis that ``features`` names: ``"rbf"``, ``"linear"`` or a transformer.

    ``values`` is ``X`` as ``read_features`` returns it; a transformer gets ``X`` itself if that
    is a frame. ``length_scale`` multiplies the scales that ``"rbf"`` takes from the data.

    >>> values = np.array([[0.0, 120.0], [1.0, 80.0], [0.0, 95.0]])
    >>> basis = fit_basis("rbf", values, values, n_components=8, random_state=0)
    >>> basis.transform(basis.inputs(values, values)).shape
    (3, 11)
    """
    if hasattr(features, "fit") and hasattr(features, "transform"):
        return TransformerBasis(features, X, values)
    if not isinstance(features, str) or features not in ("rbf", "linear"):
        raise ValueError(f"features must be 'rbf', 'linear' or a transformer; got {features!r}.")
    if features == "linear":
        _check_width(1 + values.shape[1])
        return LinearBasis(values)
    check_number("n_components", n_components, 1, integer=True)
    check_number("length_scale", length_scale, 0, strict=True)
    return FourierBasis(values, n_components, length_scale, as_generator(random_state))
