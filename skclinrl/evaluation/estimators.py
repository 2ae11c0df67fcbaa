"""Off-policy estimators as functions on arrays.

Rows are decisions, in order of episode and step. All the functions take:

log_ratios : ndarray of shape (n_rows,)
    The log of the policy's over the clinicians' probability of each logged action.
rewards : ndarray of shape (n_rows,)
lengths : ndarray of shape (n_episodes,)
gamma : float
    The discount per step.
clip : (low, high), optional
    Limits on the cumulative weights.
"""

from dataclasses import dataclass

import numpy as np

from skclinrl._parameters import check_number
from skclinrl._typing import Array
from skclinrl.evaluation.rewards import discount
from skclinrl.evaluation.weights import (
    Clip,
    absolute_weights,
    by_step,
    clip_log_weights,
    cumulative_log_weights,
    episode_sums,
    longest_memory,
    patient_sums,
    relative_weights,
    steps_of,
)


@dataclass(frozen=True, eq=False)
class Estimate:
    """An estimate of a value, kept as a sum of ratios so that resamples renormalise.

    ``value`` is the sum over columns of ``numerators.sum(0) / denominators.sum(0)``; both have a
    row per episode. Subtracting two estimates on the same episodes gives their paired difference.
    """

    numerators: Array
    denominators: Array

    @property
    def value(self) -> float:
        """NaN if every weight is zero."""
        return float(sum_of_ratios(self.numerators.sum(axis=0), self.denominators.sum(axis=0)))

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(
            np.hstack([self.numerators, -other.numerators]),
            np.hstack([self.denominators, other.denominators]),
        )

    def by_patient(self, patients: Array | None) -> "Estimate":
        """The same estimate with one row per patient, given each episode's patient."""
        codes = None if patients is None else np.unique(patients, return_inverse=True)[1]
        return Estimate(
            patient_sums(self.numerators, codes), patient_sums(self.denominators, codes)
        )


def sum_of_ratios(numerators: Array, denominators: Array) -> Array:
    """Over the last axis; NaN where a denominator is zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(denominators > 0, numerators / denominators, np.nan).sum(axis=-1)


def mean_of(values: Array) -> Estimate:
    """The plain mean of one value per episode."""
    return Estimate(values[:, None], np.ones((len(values), 1)))


def _discounted(values: Array, lengths: Array, gamma: float) -> Array:
    values, lengths = np.asarray(values, dtype=float), np.asarray(lengths)
    if lengths.min() < 1 or values.shape != (lengths.sum(),):
        raise ValueError(
            f"lengths must be positive and add up to the number of rows; they add up to "
            f"{lengths.sum()}, for an array of shape {values.shape}."
        )
    return values if gamma == 1 else discount(values, steps_of(lengths), gamma)


def _weigh(log_weights: Array, outcomes: Array, clip: Clip, normalise: bool) -> Estimate:
    """The weight engine: each column of outcomes is averaged under its column of weights."""
    if np.isnan(log_weights).any() or np.isposinf(log_weights).any():
        raise ValueError("log_ratios must not be NaN or +inf: check for zero propensities.")
    if not np.isfinite(outcomes).all():
        raise ValueError("rewards and fitted values must be finite.")
    log_weights = clip_log_weights(log_weights, clip)
    if not normalise:
        return mean_of((absolute_weights(log_weights) * outcomes).sum(axis=1))
    weights = relative_weights(log_weights)
    return Estimate(weights * outcomes, weights)


def _whole(log_ratios: Array, rewards: Array, lengths: Array, gamma: float) -> tuple[Array, Array]:
    return (
        episode_sums(_discounted(log_ratios, lengths, 1), lengths)[:, None],
        episode_sums(_discounted(rewards, lengths, gamma), lengths)[:, None],
    )


def _stepwise(
    log_ratios: Array, rewards: Array, lengths: Array, gamma: float, memory: float = 1.0
) -> tuple[Array, Array]:
    lengths = np.asarray(lengths)
    outcomes = by_step(_discounted(rewards, lengths, gamma), lengths)
    # An episode that has ended keeps its weight, so that every step is a mean over all episodes.
    log_weights = by_step(_discounted(log_ratios, lengths, 1), lengths)
    log_weights = cumulative_log_weights(log_weights, memory)
    matters = outcomes.any(axis=0)
    return log_weights[:, matters], outcomes[:, matters]


def _doubly_robust(
    log_ratios: Array,
    rewards: Array,
    lengths: Array,
    q: Array,
    v: Array,
    gamma: float,
    clip: Clip,
    normalise: bool,
    memory: float = 1.0,
) -> Estimate:
    ends = np.cumsum(lengths)
    following = np.roll(v, -1)
    following[ends - 1] = 0
    errors = rewards + gamma * following - q
    correction = _weigh(*_stepwise(log_ratios, errors, lengths, gamma, memory), clip, normalise)
    return correction - mean_of(-np.asarray(v)[ends - lengths])


def importance_sampling(
    log_ratios: Array, rewards: Array, lengths: Array, *, gamma: float = 1.0, clip: Clip = None
) -> Estimate:
    """The mean of weight times return: unbiased, and very variable on long episodes."""
    return _weigh(*_whole(log_ratios, rewards, lengths, gamma), clip, normalise=False)


def weighted_importance_sampling(
    log_ratios: Array, rewards: Array, lengths: Array, *, gamma: float = 1.0, clip: Clip = None
) -> Estimate:
    """The weighted mean of the returns (WIS).

    >>> ratios, rewards = np.array([2.0, 1.5, 1.0]), np.array([0.0, 1.0, 0.0])
    >>> round(weighted_importance_sampling(np.log(ratios), rewards, np.array([2, 1])).value, 6)
    0.75
    """
    return _weigh(*_whole(log_ratios, rewards, lengths, gamma), clip, normalise=True)


def per_decision_importance_sampling(
    log_ratios: Array, rewards: Array, lengths: Array, *, gamma: float = 1.0, clip: Clip = None
) -> Estimate:
    """Importance sampling that weighs each reward by the decisions up to it alone."""
    return _weigh(*_stepwise(log_ratios, rewards, lengths, gamma), clip, normalise=False)


def per_decision_weighted_importance_sampling(
    log_ratios: Array, rewards: Array, lengths: Array, *, gamma: float = 1.0, clip: Clip = None
) -> Estimate:
    """Per-decision importance sampling with the weights normalised at every step."""
    return _weigh(*_stepwise(log_ratios, rewards, lengths, gamma), clip, normalise=True)


def doubly_robust(
    log_ratios: Array,
    rewards: Array,
    lengths: Array,
    q: Array,
    v: Array,
    *,
    gamma: float = 1.0,
    clip: Clip = None,
) -> Estimate:
    """A model's value, corrected by its importance-weighted TD errors.

    ``q`` is the model's value of each logged action, and ``v`` its mean under the policy.
    """
    return _doubly_robust(log_ratios, rewards, lengths, q, v, gamma, clip, normalise=False)


def weighted_doubly_robust(
    log_ratios: Array,
    rewards: Array,
    lengths: Array,
    q: Array,
    v: Array,
    *,
    gamma: float = 1.0,
    clip: Clip = None,
) -> Estimate:
    """:func:`doubly_robust` with the weights normalised at every step."""
    return _doubly_robust(log_ratios, rewards, lengths, q, v, gamma, clip, normalise=True)


def fading_doubly_robust(
    log_ratios: Array,
    rewards: Array,
    lengths: Array,
    q: Array,
    v: Array,
    *,
    gamma: float = 1.0,
    clip: Clip = None,
    memory: float | None = None,
) -> Estimate:
    """:func:`weighted_doubly_robust` with weights that forget old decisions, for long episodes.

    Each step keeps the share ``memory`` of the weight before it. That trades the variance of
    weighing the distant past for trust that the model has it right. By default the memory is the
    longest at which the rows' effective share is still ``min(0.5, 8 / sqrt(n_episodes))``.
    """
    if memory is None:
        memory = longest_memory(_discounted(log_ratios, lengths, 1), np.asarray(lengths))
    check_number("memory", memory, 0, 1)
    return _doubly_robust(log_ratios, rewards, lengths, q, v, gamma, clip, True, memory)
