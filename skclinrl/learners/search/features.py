"""What a head sees of a state."""

from typing import Any

import numpy as np

from skclinrl._runtime import map_tiles
from skclinrl._typing import Array
from skclinrl.learners.search.heads import Distribution
from skclinrl.learners.search.likelihood import Decisions, Parameters
from skclinrl.preprocessing.basis import FourierBasis, fit_basis, slice_rows
from skclinrl.trajectories.view import take_rows

_MAX_FEATURE = 6.0
_MAX_PAIRS = 24
#: Past this many outputs times pairs of columns, none are tested.
_MAX_TESTS = 2**18
#: The squared score statistic that chance exceeds once in 100,000 tests.
_SIGNIFICANT = 19.5


class PolicyFeatures:
    """A basis in single precision, scaled so that one penalty suits every kind of feature.

    The ``"rbf"`` basis may be extended by products of ``pairs`` of the state's columns.
    """

    def __init__(
        self, features: Any, X: Any, values: Array, n_components: int, rng: np.random.Generator
    ):
        self.basis = fit_basis(features, X, values, n_components=n_components, random_state=rng)
        self.scale = np.ones(self.basis.n_outputs, np.float32)
        self.pairs = np.empty((2, 0), np.intp)
        self.n_pairable = 0
        if not isinstance(self.basis, FourierBasis):
            rows = np.sort(rng.permutation(len(values))[:8192])
            sample = self.basis.transform(take_rows(self.basis.inputs(X, values), rows))
            varies = np.ptp(sample, axis=0) > 0
            self.scale[varies] = 1 / (sample.std(axis=0)[varies] * np.sqrt(varies.sum()))
        else:
            self.n_pairable = values.shape[1]

    def transform(self, X: Any, values: Array) -> Array:
        inputs, width = self.basis.inputs(X, values), self.basis.n_outputs
        features = np.empty((len(values), width + self.pairs.shape[1]), np.float32)
        product_scale = np.float32(np.sqrt(self.n_pairable))  # to the size of a single column

        def fill(rows: slice) -> None:
            tile = self.basis.transform(slice_rows(inputs, rows)) * self.scale
            products = tile[:, self.pairs[0]] * tile[:, self.pairs[1]] * product_scale
            features[rows] = np.hstack([tile, products]).clip(-_MAX_FEATURE, _MAX_FEATURE)

        map_tiles(fill, len(values), self.basis.tile)
        return features

    def add_interactions(self, decisions: Decisions, fitted: Parameters) -> int:
        """Add the products that the ``fitted`` policy most clearly lacks; return their number.

        Starting a treatment and stopping it depend on the state in different ways, which random
        features do not capture in many dimensions. Over 100 steps such an error adds up.
        """
        if not 0 < decisions.head.n_outputs * self.n_pairable**2 <= _MAX_TESTS:
            return 0

        def work(_: slice, tile: Decisions, policy: Distribution) -> tuple[Array, Array]:
            columns = np.ascontiguousarray(tile.features[:, 1 : 1 + self.n_pairable].T)
            scores, squares = tile.scores(policy), columns**2
            # Either estimate of the variance alone is too small for rare actions.
            variances = (scores**2 + tile.head.information(policy)) / 2
            score = (scores[:, None] * columns) @ columns.T
            return score, (variances[:, None] * squares) @ squares.T

        score, variance = decisions.total(work, fitted)
        statistics = np.triu((score**2 / variance.clip(1e-20)).max(axis=0, initial=0))
        best = np.argsort(-statistics, axis=None, kind="stable")[:_MAX_PAIRS]
        best = best[statistics.flat[best] > _SIGNIFICANT]
        self.pairs = 1 + np.array(np.unravel_index(best, statistics.shape))
        return len(best)
