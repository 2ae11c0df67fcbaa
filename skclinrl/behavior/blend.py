"""A regression for the KDE over doses to fall back on, as ``prior.py`` gives one for labels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, log_expit

from skclinrl._typing import Array
from skclinrl.behavior.bandwidths import Standardiser
from skclinrl.behavior.decisions import Decisions
from skclinrl.behavior.regression import RegressionModel
from skclinrl.trajectories.actions import match_labels
from skclinrl.trajectories.splitting import hold_out

_HELD_ROWS = 2_500


def _mixed_logs(kernel: Array, regression: Array, log_odds: Array) -> Array:
    return np.logaddexp(log_expit(-log_odds) + kernel, log_expit(log_odds) + regression)


class DoseBlend:
    """A kernel estimate and a regression; see :class:`~skclinrl.behavior.base.ActionModel`.

    The regression counts as ``weights[0]`` neighbours for the labels, and ``weights[1]`` for the
    doses.
    """

    def __init__(self, kernel: Any, states: Array, decisions: Decisions, weights: Array):
        self.kernel, self.weights = kernel, weights
        self.standardise = Standardiser(states, np.arange(states.shape[1]))
        self.regression = RegressionModel(self.standardise(states).astype(float), decisions)

    def _both(self, method: str, states: Array, *rest: object) -> tuple[Array, Array]:
        return (
            getattr(self.kernel, method)(states, *rest),
            getattr(self.regression, method)(self.standardise(states), *rest),
        )

    def _log_odds(self, states: Array, weight: Array | float) -> Array:
        """Of the regression against the kernels."""
        return np.log(weight) - self.kernel.log_neighbours(states)

    def proba(self, states: Array) -> Array:
        kernel, regression = self._both("proba", states)
        share = expit(self._log_odds(states, self.weights[0]))
        return kernel + share[:, None] * (regression - kernel)

    def dose_log_density(self, states: Array, actions: Array, doses: Array) -> Array:
        kernel, regression = self._both("dose_log_density", states, actions, doses)
        return _mixed_logs(kernel, regression, self._log_odds(states, self.weights[1]))

    def doses(self, states: Array, actions: Array, rng: np.random.Generator | None) -> Array:
        kernel, regression = self._both("doses", states, actions, rng)
        share = expit(self._log_odds(states, self.weights[1]))
        share = share if rng is None else rng.random(len(states)) < share
        return kernel + share[:, None] * (regression - kernel)

    def best_weights(self, options: Array, states: Array, actions: Array, doses: Array) -> Array:
        """The two of ``options`` under which these decisions are likeliest."""
        labels = [np.log(p[np.arange(len(p)), actions]) for p in self._both("proba", states)]
        parts = labels, self._both("dose_log_density", states, actions, doses)
        log_odds = self._log_odds(states, options[:, None])
        scores = [_mixed_logs(part[0], part[1], log_odds).sum(axis=1) for part in parts]
        return options[np.argmax(scores, axis=1)]


def choose_weights(
    fit_kernel: Callable[[Array, Decisions], Any],
    states: Array,
    decisions: Decisions,
    rng: np.random.Generator,
) -> Array:
    """The regression's weights, by the likelihood of held-out patients; ones if there are few."""
    ones = np.ones(2)
    if decisions.n_patients < 10:
        return ones
    held = hold_out(decisions.patients, 0.2, rng)
    train = decisions.subset(~held)
    actions = match_labels(decisions.labels, train.classes)
    rows = rng.permutation(np.flatnonzero(held & (actions >= 0)))[:_HELD_ROWS]
    if not len(rows):
        return ones
    trial = DoseBlend(fit_kernel(states[~held], train), states[~held], train, ones)
    options = np.geomspace(1, 100 * len(decisions), 30)
    return trial.best_weights(options, states[rows], actions[rows], decisions.doses[rows])
