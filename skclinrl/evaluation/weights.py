"""Importance weights, kept as logarithms so that long episodes neither overflow nor vanish."""

from itertools import pairwise
from typing import TypeAlias

import numpy as np

from skclinrl._typing import Array

#: The smallest and the largest weight allowed, or None.
Clip: TypeAlias = tuple[float, float] | None

MAX_CELLS = 200_000_000
_MEMORIES = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 1.0)


def mixed_log_ratios(log_policy: Array, log_behavior: Array, mixing: float | Array) -> Array:
    """``log(mixing * policy / behavior + 1 - mixing)`` for each decision."""
    if np.all(mixing == 1):
        return log_policy - log_behavior
    with np.errstate(divide="ignore"):
        return np.logaddexp(np.log(mixing) + log_policy - log_behavior, np.log1p(-mixing))


def episode_sums(values: Array, lengths: Array) -> Array:
    """Sums over consecutive runs of rows."""
    return np.add.reduceat(values, np.cumsum(lengths) - lengths)


def steps_of(lengths: Array) -> Array:
    """Each row's position in its episode."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def by_step(values: Array, lengths: Array) -> Array:
    """Row values as a matrix of episodes by steps, with zeros after each episode's end."""
    if len(lengths) * int(lengths.max()) > MAX_CELLS:
        raise ValueError(
            f"{len(lengths)} episodes of up to {lengths.max()} steps pass the limit of "
            f"{MAX_CELLS:,} for per-decision estimators. Set horizon, or use method='wis'."
        )
    running = np.arange(lengths.max()) < lengths[:, None]
    matrix = np.zeros(running.shape)
    matrix[running] = values
    return matrix


def cumulative_log_weights(log_ratios: Array, memory: float = 1.0) -> Array:
    """From a matrix of episodes by steps, the log weight up to each step.

    Each step keeps the share ``memory`` of the weight before it and resets the rest to 1, so the
    weights average 1 whatever the memory.
    """
    if memory == 1:
        return log_ratios.cumsum(axis=1)
    log_weights = log_ratios.T.copy()
    if memory > 0:
        for before, now in pairwise(log_weights):
            now += np.logaddexp(before + np.log(memory), np.log1p(-memory))
    return log_weights.T


def longest_memory(log_ratios: Array, lengths: Array) -> float:
    """The most memory that leaves enough effective rows. It tends to 1 as episodes accumulate."""
    matrix, running = by_step(log_ratios, lengths), by_step(np.ones(len(log_ratios)), lengths) > 0
    needed, chosen = min(0.5, 8 / np.sqrt(len(lengths))) * len(log_ratios), 0.0
    for memory in _MEMORIES:
        weights = relative_weights(cumulative_log_weights(matrix, memory)[running])
        if effective_sample_size(weights) < needed:
            break
        chosen = memory
    return chosen


def clip_log_weights(log_weights: Array, clip: Clip) -> Array:
    """Log weights, held between the logarithms of ``clip``."""
    if clip is None:
        return log_weights
    with np.errstate(divide="ignore"):
        return np.clip(log_weights, *np.log(clip))


def absolute_weights(log_weights: Array) -> Array:
    """The weights themselves, stopped where their squares would overflow."""
    return np.exp(np.minimum(log_weights, 300))


def relative_weights(log_weights: Array) -> Array:
    """Weights over the largest in their column. A column of zero weights stays zero."""
    largest = log_weights.max(axis=0)
    return np.exp(log_weights - np.where(np.isfinite(largest), largest, 0))


def effective_sample_size(weights: Array) -> float:
    """Kish's count of equally weighted episodes that would be as precise."""
    if not weights.any():
        return 0.0
    weights = weights / weights.max()
    return float(weights.sum() ** 2 / (weights @ weights))


def patient_sums(values: Array, patients: Array | None) -> Array:
    """Sum the rows of ``values``, one per episode, within patients (codes from 0)."""
    if patients is None or patients.max() + 1 == len(patients):
        return values
    return episode_sums(values[np.argsort(patients, kind="stable")], np.bincount(patients))


def as_independent(values: Array, patients: Array, centre: Array | float | None = None) -> Array:
    """One value per patient, whose mean varies as the mean over their episodes does.

    ``centre`` is the values' expectation, where it is known.
    """
    centre = values.mean(axis=0) if centre is None else centre
    deviations = patient_sums(values - centre, patients)
    return centre + deviations * (len(deviations) / len(values))


def standard_error(values: Array, patients: Array) -> Array:
    """Of the mean over episodes, clustered by patient; infinite for a single patient."""
    independent = as_independent(values, patients)
    if len(independent) < 2:
        return np.full(values.shape[1:], np.inf)
    return independent.std(axis=0, ddof=1) / np.sqrt(len(independent))
