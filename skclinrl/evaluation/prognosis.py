"""The return to expect from each state under the clinicians, which is what imbalance biases."""

from weakref import WeakKeyDictionary

import numpy as np

from skclinrl._runtime import map_tiles, tree_threads
from skclinrl._typing import Array
from skclinrl.evaluation.cohort import Cohort

_N_FOLDS = 5
_SCREENED_ROWS = 30_000
_MAX_PRODUCTS, _MIN_Z = 12, 3.0
_TILE = 8192
_MIN_TREE_ROWS, _MAX_TREE_ROWS = 100, 10_000
#: A prognosis does not depend on the policy, so all that meet a cohort share it.
_known: WeakKeyDictionary[Cohort, tuple[Array, Array]] = WeakKeyDictionary()


def _expand(features: Array, steps: Array, pairs: tuple[Array, Array]) -> Array:
    products = features[:, pairs[0]] * features[:, pairs[1]]
    columns = [np.ones(len(steps)), features, np.log1p(steps), np.abs(features), products]
    return np.column_stack(columns)


def _ridge(gram: Array, moments: Array, penalty: float) -> Array:
    penalties = np.append(1e-9, np.full(len(gram) - 1, penalty))
    return np.linalg.solve(gram + np.diag(penalties), moments)


def _telling_pairs(features: Array, steps: Array, outcomes: Array) -> tuple[Array, Array]:
    """The pairs of features whose product best explains what an additive model leaves."""
    nothing = np.zeros(0, dtype=np.intp)
    design = _expand(features, steps, (nothing, nothing))
    residuals = outcomes - design @ _ridge(design.T @ design, design.T @ outcomes, 1.0)
    weighted = features * residuals[:, None]
    errors = np.sqrt((weighted**2).T @ features**2)
    scores = np.triu(np.abs(weighted.T @ features) / np.where(errors > 0, errors, np.inf)).ravel()
    best = np.argsort(-scores)[:_MAX_PRODUCTS]
    return np.divmod(best[scores[best] > _MIN_Z], features.shape[1])


def _boosted(features: Array, residuals: Array, halves: Array, usable: Array) -> Array:
    """Each half's residuals, predicted by trees from the other half's ``usable`` rows."""
    predicted = np.zeros(len(residuals))
    for half in (halves, ~halves):
        rows = np.flatnonzero(usable & ~half)
        if len(rows) >= _MIN_TREE_ROWS and half.any():
            from sklearn.ensemble import HistGradientBoostingRegressor

            rows = rows[:: 1 + len(rows) // _MAX_TREE_ROWS]
            trees = HistGradientBoostingRegressor(
                max_iter=30, learning_rate=0.2, max_leaf_nodes=8, max_bins=31, early_stopping=False
            )
            with tree_threads(len(rows)):
                trees.fit(features[rows], residuals[rows])
            with tree_threads(int(half.sum())):
                predicted[half] = trees.predict(features[half])
    return predicted


def prognosis(cohort: Cohort) -> tuple[Array, Array]:
    """On each row, the rewards so far plus a cross-fitted prediction of those to come.

    The model is a ridge regression with screened products, then trees on its residuals. The second
    array is the part of the prediction that a linear model would miss.
    """
    if cohort not in _known:
        _known[cohort] = _fit_prognosis(cohort)
    return _known[cohort]


def _fit_prognosis(cohort: Cohort) -> tuple[Array, Array]:
    episodes, features = cohort.episodes, cohort.features.to_numpy()
    steps, episode = episodes.steps, episodes.episode_of_row
    earned = np.cumsum(cohort.discounted) - cohort.discounted
    earned -= earned[episodes.offsets[:-1]][episode]
    to_come, scale = cohort.returns[episode] - earned, cohort.settings.gamma**steps
    folds, complete = (episodes.patients % _N_FOLDS)[episode], ~episodes.censored[episode]
    sample = np.flatnonzero(complete)[:: 1 + complete.sum() // _SCREENED_ROWS]
    pairs = _telling_pairs(features[sample], steps[sample], to_come[sample])

    def design(rows: Array | slice) -> Array:
        return _expand(features[rows], steps[rows], pairs) * scale[rows, None]

    def cross_products(rows: Array) -> Array:
        def work(tile: slice) -> Array:
            part = np.column_stack([design(rows[tile]), to_come[rows[tile]]])
            return part.T @ part

        return sum(map_tiles(work, len(rows), _TILE), start=work(slice(0)))

    sums = [cross_products(np.flatnonzero(complete & (folds == fold))) for fold in range(_N_FOLDS)]
    # An episode's rows share one return, so together they count as about one observation.
    penalty = episodes.lengths.mean()
    others = [sum(sums) - own for own in sums]
    n_linear = features.shape[1] + 2
    full, linear = (
        np.array([_ridge(part[:width, :width], part[:width, -1], penalty) for part in others])
        for width in (-1, n_linear)
    )

    def predict(tile: slice) -> Array:
        rows, own = design(tile), folds[tile]
        return np.stack(
            [np.einsum("ij,ij->i", rows[:, : c.shape[1]], c[own]) for c in (full, linear)]
        )

    expected, straight = np.hstack(map_tiles(predict, len(steps), _TILE))
    expected += _boosted(
        features, to_come - expected, episodes.patients[episode] % 2 == 0, complete
    )
    return earned + expected, expected - straight
