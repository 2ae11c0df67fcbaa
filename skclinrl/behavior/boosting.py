"""Boosted trees for what a log-linear model of the action misses."""

from typing import Any

import numpy as np

from skclinrl._runtime import tree_threads
from skclinrl._typing import Array
from skclinrl.behavior.logistic import MAX_FLEXIBLE_TRAITS, LogLinearProblem

_NEWTON_STEPS = 3
_MAX_ROWS = 200_000  # trees are grown on a sample of this size
_N_BINS = 64


class BoostedEffects:
    """Nonlinear effects of the state, which are added to a solved ``problem`` as its offsets.

    Each Newton step boosts a weighted regression of a trait's working response. The linear part
    is then solved again, which undoes the trees' shrinkage along every feature: that shrinkage
    would leave confounding behind.
    """

    def __init__(self, states: Array, problem: LogLinearProblem, rng: np.random.Generator):
        from sklearn.ensemble import HistGradientBoostingRegressor

        rows = np.sort(rng.permutation(len(states))[:_MAX_ROWS])
        self.n_traits = problem.traits.shape[1]
        self.edges = np.quantile(states[rows], np.arange(1, _N_BINS) / _N_BINS, axis=0).T
        self.boosters: list[tuple[int, Any]] = []
        bins = self._bin(states)
        n_decisions = float(problem.visits[rows].sum())
        n_trees = int(np.clip(np.sqrt(n_decisions) / 15, 4, 25))
        for _ in range(_NEWTON_STEPS):
            residuals, variances = (values[:, rows] for values in problem.residuals())
            for trait in np.argsort(-variances.sum(axis=1))[:MAX_FLEXIBLE_TRAITS]:
                booster = HistGradientBoostingRegressor(
                    learning_rate=1.2 / n_trees,
                    max_iter=n_trees,
                    max_leaf_nodes=int(np.clip(n_decisions ** (1 / 3) / 2.5, 4, 16)),
                    min_samples_leaf=max(1, round(20 * len(rows) / n_decisions)),
                    l2_regularization=10.0,  # without it, unlikely actions cause huge steps
                    early_stopping=False,
                    random_state=0,
                )
                with tree_threads(len(rows)):
                    booster.fit(bins[rows], residuals[trait] / variances[trait], variances[trait])
                    problem.offsets[trait] += booster.predict(bins)
                self.boosters.append((trait, booster))
            problem.solve()

    def _bin(self, states: Array) -> Array:
        """Quantile bins, found once for all the boosters."""
        pairs = zip(self.edges, states.T, strict=True)
        return np.column_stack([np.searchsorted(*pair) for pair in pairs]).astype(float)

    def effects(self, states: Array) -> Array:
        """The trees' effect on each trait, of shape (n_traits, n)."""
        bins, effects = self._bin(states), np.zeros((self.n_traits, len(states)))
        with tree_threads(len(states)):
            for trait, booster in self.boosters:
                effects[trait] += booster.predict(bins)
        return effects
