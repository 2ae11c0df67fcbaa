"""A regression for the KDE to fall back on where a state has few neighbours.

There the kernel estimate copies its nearest rows, and can be a thousand times too low for an
ordinary action. One such row then takes all the weight of an evaluation.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logsumexp

from skclinrl._typing import Array
from skclinrl.behavior.bandwidths import Smoothing, Standardiser, action_kernel, sharpen
from skclinrl.behavior.decisions import Decisions
from skclinrl.behavior.kernel_sums import KernelSums
from skclinrl.behavior.regression import RegressionModel
from skclinrl.trajectories.actions import match_labels
from skclinrl.trajectories.splitting import hold_out

_REGRESSION_ROWS = 100_000
_KERNEL_ROWS = 300_000
_HELD_ROWS = 2_500
_MIN_ROWS = 50  # with fewer, the prior counts as one neighbour


def _sample(marked: Array, size: int, rng: np.random.Generator) -> Array:
    return np.sort(rng.permutation(np.flatnonzero(marked))[:size])


def blend(shares: Array, log_neighbours: Array, prior: Array, weight: Array | float) -> Array:
    """The mean of the neighbours' ``shares`` and ``weight`` more that follow ``prior``."""
    return shares + expit(np.log(weight) - log_neighbours) * (prior - shares)


class Prior:
    """Logistic regression on some of the decisions, which counts as ``weight`` neighbours."""

    def __init__(self, states: Array, decisions: Decisions, rows: Array, weight: float):
        # An action that the sample missed would be impossible, so it gets one of its rows.
        actions, examples = np.unique(decisions.actions, return_index=True)
        rows = np.union1d(rows, examples[~np.isin(actions, decisions.actions[rows])])
        used = decisions.subset(rows)
        self.standardise = Standardiser(states[rows], np.arange(states.shape[1]))
        self.model = RegressionModel(self.standardise(states[rows]).astype(float), used)
        self.weight = weight

    def proba(self, states: Array) -> Array:
        return self.model.proba(self.standardise(states))


def fit_prior(
    states: Array,
    decisions: Decisions,
    smoothing: Smoothing,
    weight: float,
    learn_leak: bool,
    rng: np.random.Generator,
) -> tuple[Prior, Smoothing]:
    """Fit the prior, and choose a ``weight`` that is NaN by the likelihood of held-out patients.

    The prior does part of the leak's job, so ``learn_leak`` lets the leak shrink.
    """
    n_rows, n_actions = len(decisions), len(decisions.classes)
    everything = _sample(np.ones(n_rows, dtype=bool), _REGRESSION_ROWS, rng)
    if not np.isnan(weight) or n_rows < _MIN_ROWS or decisions.n_patients < 2:
        return Prior(states, decisions, everything, np.nan_to_num(weight, nan=1.0)), smoothing
    held = hold_out(decisions.patients, 0.2, rng)
    prior = Prior(states, decisions, _sample(~held, _REGRESSION_ROWS, rng), 1.0)
    rows, tested = _sample(~held, _KERNEL_ROWS, rng), _sample(held, _HELD_ROWS, rng)
    train = decisions.subset(rows)
    kernels = KernelSums(states[rows], train.actions, smoothing.scales, None, rng)
    log_sums = kernels.log_sums(states[tested], every_action=False)
    shares = sharpen(log_sums, np.log(np.bincount(train.actions)), smoothing.sharpness)
    own = match_labels(decisions.labels[tested], train.classes)
    positions = np.arange(len(tested))

    weights = np.geomspace(1, 100 * n_rows, 30)
    chosen = blend(
        np.where(own >= 0, shares[positions, own], 0),
        logsumexp(log_sums, axis=1) + np.log(n_rows / len(rows)),
        prior.proba(states[tested])[positions, decisions.actions[tested]],
        weights[:, None],
    )
    leaks = np.array([smoothing.leak])
    if learn_leak:
        leaks = np.geomspace(min(0.5 / n_rows, smoothing.leak), smoothing.leak, 6)
    scores = [np.log(action_kernel(chosen, leak, n_actions).clip(1e-300)).sum(1) for leak in leaks]
    best_leak, best_weight = np.unravel_index(np.argmax(scores), np.shape(scores))
    if np.sum(~held) < _REGRESSION_ROWS:
        prior = Prior(states, decisions, everything, 1.0)
    prior.weight = float(weights[best_weight])
    return prior, replace(smoothing, leak=float(leaks[best_leak]))
