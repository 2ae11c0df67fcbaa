"""Regression models of the clinicians: logistic or boosted actions, and Gaussian doses."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from skclinrl._runtime import map_tiles, n_threads
from skclinrl._typing import Array
from skclinrl.behavior.base import TINY
from skclinrl.behavior.decisions import Decisions
from skclinrl.behavior.logistic import fit_logits, softmax_columns
from skclinrl.trajectories.actions import is_joint, split_actions

_MAX_BOOSTED_ROWS = 200_000
_MAX_TREES = 400  # of one booster, which grows one per level and round
#: Indicators are scaled up to this, as earlier parts of a decision can have large effects.
_INDICATOR = 2.0


def action_columns(classes: Array) -> Array:
    """Level codes of shape (n_classes, n_columns): the parts of joint labels, or the class."""
    if len(classes) > 2 and is_joint(classes):
        parts = split_actions(classes).astype(str)
        codes = np.column_stack([pd.factorize(column)[0] for _, column in parts.items()])
        if len(np.unique(codes, axis=0)) == len(classes):
            return codes[:, codes.max(axis=0) > 0]
    return np.arange(len(classes))[:, None]


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _tree_threads(n_rows: int) -> Any:
    """A context in which trees use one thread on small data, where more only wait on each other."""
    return _openmp().limit(limits=1 if n_rows < 100_000 else n_threads())


def _fit_booster(states: Array, levels: Array, rng: np.random.Generator) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier

    n_levels = levels.max() + 1
    keep = rng.random(len(levels)) < _MAX_BOOSTED_ROWS / len(levels)
    keep[np.unique(levels, return_index=True)[1]] = True
    rounds = np.clip(np.sqrt(keep.sum()) / 3, 10, 80)
    rounds = int(max(5, min(rounds, _MAX_TREES / (n_levels if n_levels > 2 else 1))))
    booster = HistGradientBoostingClassifier(
        learning_rate=float(np.clip(5 / rounds, 0.1, 0.3)),
        max_iter=rounds,
        max_leaf_nodes=int(np.clip(keep.sum() ** (1 / 3) / 2.5, 4, 16)),
        l2_regularization=10.0,  # without it, rare levels take huge steps
        max_bins=63,
        early_stopping=False,
        random_state=0,
    )
    with _tree_threads(len(levels)):
        return booster.fit(states[keep], levels[keep])


class Link:
    """One column of the action, given the state and the columns before it.

    The distinct values of those earlier columns are *prefixes*. A level that never follows a
    prefix is impossible there, so the links multiply to a distribution over the seen actions.
    """

    def __init__(
        self, states: Array, actions: Array, columns: Array, rng: np.random.Generator | None
    ):
        self.level_of_class = columns[:, -1]
        prefixes, prefix_of_class = np.unique(columns[:, :-1], axis=0, return_inverse=True)
        self.prefix_of_class = prefix_of_class.ravel()
        blocked = np.full((self.level_of_class.max() + 1, len(prefixes)), -np.inf, np.float32)
        blocked[self.level_of_class, self.prefix_of_class] = 0
        blocks = [column[:, None] == np.unique(column)[1:] for column in prefixes.T]
        indicators = _INDICATOR * np.hstack([np.empty((len(prefixes), 0)), *blocks])

        levels, prefix = self.level_of_class[actions], self.prefix_of_class[actions]
        self.booster = None if rng is None else _fit_booster(states, levels, rng)
        offsets = np.ascontiguousarray(blocked[:, prefix] + self._boosted(states), np.float32)
        features = np.hstack([states, indicators[prefix]], dtype=np.float32)
        # After boosting, the linear part undoes the trees' shrinkage along each feature.
        linear = fit_logits(features, levels, offsets)
        self.coef, prefix_coef = np.split(linear.coef, [states.shape[1]], axis=1)
        self.prefix_logits = blocked + linear.intercept + prefix_coef @ indicators.T

    def _boosted(self, states: Array) -> Any:
        if self.booster is None:
            return 0.0
        with _tree_threads(len(states)):
            logits = self.booster.decision_function(states).T
        return logits if logits.ndim == 2 else np.stack([-logits / 2, logits / 2])

    def logits(self, states: Array) -> Array:
        """The state's part of each level's logit, of shape (n_levels, n)."""
        return self.coef @ states.T + self._boosted(states)

    def factors(self, logits: Array) -> Array:
        """This column's factor in each class's probability, of shape (n_classes, n)."""
        # Bounded, so that some allowed level keeps a positive weight after every prefix.
        weights = np.exp((logits - logits.max(axis=0)).clip(-200))
        priors = self.prefix_logits.copy()
        softmax_columns(priors)
        inverse_totals = 1 / (priors.T @ weights)
        factors = weights[self.level_of_class] * inverse_totals[self.prefix_of_class]
        factors *= priors[self.level_of_class, self.prefix_of_class, None]
        return factors


class GaussianDoses:
    """Doses that are linear in the state and the discrete action, with Gaussian errors."""

    def __init__(self, states: Array, decisions: Decisions):
        from sklearn.linear_model import RidgeCV

        self.frequencies = np.bincount(decisions.actions) / len(decisions)
        design, doses = self._design(states, decisions.actions), decisions.doses
        self.coef, self.intercept = np.zeros((doses.shape[1], design.shape[1])), doses[0]
        if len(doses) > 1:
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
        return np.hstack([states, _INDICATOR * indicators])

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
    """A chain of links, boosted if given ``rng``; see :class:`~.base.ActionModel`.

    For joint labels, a link per column has far fewer parameters than one model over all the
    combinations, and what it learns from common combinations carries over to rare ones.
    """

    def __init__(self, states: Array, decisions: Decisions, rng: np.random.Generator | None = None):
        self.n_actions = len(decisions.classes)
        columns = action_columns(decisions.classes)
        ends = range(1, columns.shape[1] + 1) if self.n_actions > 1 else ()
        self.links = [Link(states, decisions.actions, columns[:, :end], rng) for end in ends]
        if decisions.dose_names:
            self.gaussian = GaussianDoses(states, decisions)

    def proba(self, states: Array) -> Array:
        logits = [link.logits(states) for link in self.links]
        proba = np.empty((len(states), self.n_actions))

        def work(tile: slice) -> None:
            product = np.ones((self.n_actions, tile.stop - tile.start))
            for link, values in zip(self.links, logits, strict=True):
                product *= link.factors(values[:, tile])
            proba[tile] = product.T.clip(TINY, 1)

        map_tiles(work, len(states), max(256, 2**16 // self.n_actions))
        return proba

    def dose_log_density(self, states: Array, actions: Array, doses: Array) -> Array:
        return self.gaussian.log_density(states, actions, doses)

    def doses(self, states: Array, actions: Array, rng: np.random.Generator | None) -> Array:
        return self.gaussian.draw(states, actions, rng)
