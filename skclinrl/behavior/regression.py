"""Regression models of the clinicians: logistic or boosted actions, and Gaussian doses."""

import numpy as np

from skclinrl._runtime import map_tiles
from skclinrl._typing import Array
from skclinrl.behavior.base import TINY
from skclinrl.behavior.boosting import BoostedEffects
from skclinrl.behavior.decisions import Decisions
from skclinrl.behavior.kernel_sums import distinct_rows
from skclinrl.behavior.logistic import LogLinearProblem, find_switches, softmax_columns, tile_size

_SCREENED_ROWS = 100_000  # interactions are chosen on a sample of this size


class GaussianDoses:
    """Doses that are linear in the state and the discrete action, with Gaussian errors."""

    def __init__(self, states: Array, decisions: Decisions):
        from sklearn.linear_model import RidgeCV

        self.frequencies = np.bincount(decisions.actions) / len(decisions)
        design, doses = self._design(states, decisions.actions), decisions.doses
        self.coef, self.intercept = np.zeros((doses.shape[1], design.shape[1])), doses.mean(axis=0)
        if len(doses) > 2:  # with fewer, leaving one out cannot choose a penalty
            ridge = RidgeCV(np.logspace(-2, 6, 17), alpha_per_target=doses.shape[1] > 1)
            ridge.fit(design, doses)
            self.coef, self.intercept = ridge.coef_.reshape(self.coef.shape), ridge.intercept_
        residuals = doses - self._mean(states, decisions.actions)
        # One decision's worth of the doses' own variance keeps an exact fit from collapsing.
        spread = np.where(np.ptp(doses, axis=0) > 0, doses.var(axis=0), 1.0)
        degrees = max(len(doses) - design.shape[1], len(doses) / 2)
        scatter = residuals.T @ residuals + np.diag(spread) * min(1, 100 / len(doses))
        self.root = np.linalg.cholesky(scatter / degrees)

    def _design(self, states: Array, actions: Array) -> Array:
        indicators = actions[:, None] == np.arange(len(self.frequencies))
        indicators = np.where(actions[:, None] < 0, self.frequencies, indicators)
        return np.hstack([states, 2 * indicators])  # a fair coin's then has a deviation of 1

    def _mean(self, states: Array, actions: Array) -> Array:
        return self._design(states, actions) @ self.coef.T + self.intercept

    def log_density(self, states: Array, actions: Array, doses: Array) -> Array:
        errors = np.linalg.solve(self.root, (doses - self._mean(states, actions)).T)
        constant = np.log(np.sqrt(2 * np.pi) * np.diag(self.root)).sum()
        return -0.5 * (errors**2).sum(axis=0) - constant

    def draw(self, states: Array, actions: Array, rng: np.random.Generator | None) -> Array:
        mean = self._mean(states, actions)
        return mean if rng is None else mean + rng.normal(size=mean.shape) @ self.root.T


class RegressionModel:
    """A log-linear model, boosted if given ``rng``; see :class:`~.base.ActionModel`."""

    def __init__(self, states: Array, decisions: Decisions, rng: np.random.Generator | None = None):
        self.switches: list[tuple[int, float]] = []
        screened = slice(None, None, 1 + len(states) // _SCREENED_ROWS)
        distinct, problem = self._solve(states[screened], decisions.subset(screened))
        self.switches = find_switches(distinct, problem)
        if self.switches or screened.step > 1:
            distinct, problem = self._solve(states, decisions)
        self.trees = None if rng is None else BoostedEffects(distinct, problem, rng)
        self.traits, (self.intercepts, self.coef) = problem.traits, problem.solution()
        if decisions.dose_names:
            self.gaussian = GaussianDoses(states, decisions)

    def _solve(self, states: Array, decisions: Decisions) -> tuple[Array, LogLinearProblem]:
        examples, state_of_row = distinct_rows(states)
        features = self._features(states[examples])
        problem = LogLinearProblem(features, state_of_row, decisions.actions, decisions.classes)
        problem.solve()
        return states[examples], problem

    def _features(self, states: Array) -> Array:
        """The states, and their interactions with each switch."""
        signs = [np.sign(states[:, [column]] - middle) for column, middle in self.switches]
        return np.hstack([states, *(states * sign / 2 for sign in signs)]) if signs else states

    def proba(self, states: Array) -> Array:
        effects = self.coef @ self._features(states).T
        if self.trees is not None:
            effects += self.trees.effects(states)
        proba = np.empty((len(states), len(self.traits)))

        def work(tile: slice) -> None:
            logits = self.traits @ effects[:, tile] + self.intercepts[:, None]
            softmax_columns(logits)
            proba[tile] = logits.T.clip(TINY, 1)

        map_tiles(work, len(states), tile_size(len(self.traits)))
        return proba

    def dose_log_density(self, states: Array, actions: Array, doses: Array) -> Array:
        return self.gaussian.log_density(states, actions, doses)

    def doses(self, states: Array, actions: Array, rng: np.random.Generator | None) -> Array:
        return self.gaussian.draw(states, actions, rng)
