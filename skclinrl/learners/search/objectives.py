"""What policy search maximises, for a whole population of candidates at once."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, softmax

from skclinrl._runtime import map_tiles
from skclinrl._typing import Array
from skclinrl.learners.search.population import Departures

_TILE_ROWS = 4096
#: The normal quantile and the log odds of a one-sided 95% bound.
_Z, _LOG_ODDS = 1.645, float(np.log(20))
#: Validation patients are few, so a full margin would stop every search at its start.
_VALIDATION_Z = 0.5
#: The share of the episodes that must stay effective after correcting for the start's errors.
_MIN_EFFECTIVE_SHARE = 0.2


def _sum_by_episode(values: Array, offsets: Array) -> Array:
    """Sums of consecutive rows; a sparse product is much faster than ``reduceat``."""
    ones = np.ones(len(values), values.dtype)
    return sparse.csr_array((ones, np.arange(len(values)), offsets)) @ values


def _mix(log_ratios: Array, mixing: float) -> Array:
    return log_ratios if mixing == 1 else np.log(mixing * np.exp(log_ratios) + (1 - mixing))


def lower_bound(log_weights: Array, returns: Array) -> Array:
    """An approximate 95% lower bound on the value, for weights of shape (n_episodes, n_policies).

    From the weighted mean it takes a standard error, and the range of the returns over the
    effective sample size, as Bernstein's inequality does: weights that collapse onto a few lucky
    episodes score below the worst return. True weights have a mean of 1, so mass that is missing
    beyond chance gets the worst return too.
    """
    n_episodes = len(returns)
    shares = softmax(log_weights, axis=0)
    value = returns @ shares
    error = np.sqrt(np.sum(np.square(shares * (returns[:, None] - value)), axis=0))
    concentration = np.sum(shares**2, axis=0)
    log_mass = logsumexp(log_weights, axis=0) - np.log(n_episodes)
    log_mass += _Z * np.sqrt(np.maximum(concentration - 1 / n_episodes, 0))
    missing = -np.expm1(np.minimum(log_mass, 0))
    margin = _Z * error + _LOG_ODDS * np.ptp(returns) * concentration
    return value - missing * (value - returns.min()) - margin


def temper(log_weights: Array) -> Array:
    """Log weights with a mean weight of 1, flattened enough to leave many episodes effective."""
    for power in np.append(0.8 ** np.arange(40), 0):
        shares = softmax(power * log_weights)
        if len(shares) * np.sum(shares**2) <= 1 / _MIN_EFFECTIVE_SHARE:
            break
    return power * log_weights - logsumexp(power * log_weights) + np.log(len(shares))


class Objective(ABC):
    """Scores candidates on episodes; episode ``i`` is rows ``offsets[i]:offsets[i + 1]``.

    ``log_mismatch`` is each row's log ratio of the starting policy to the behaviour policy.
    """

    def __init__(
        self,
        departures: Departures,
        offsets: Array,
        log_mismatch: Array,
        returns: Array,
        mixing: float,
    ):
        self.departures, self.offsets, self.mixing = departures, offsets, mixing
        self.log_mismatch, self.returns = log_mismatch, returns

    def __call__(self, tilts: Array) -> Array:
        """A score for each of ``tilts``, of shape (n_candidates, n_outputs, n_features).

        Candidates so extreme that their odds overflow get minus infinity.
        """

        def work(episodes: slice) -> Array:
            offsets = self.offsets[episodes.start : episodes.stop + 1]
            rows = slice(offsets[0], offsets[-1])
            with np.errstate(all="ignore"):  # each thread has its own setting
                log_ratios = self.departures.log_ratios(tilts, rows)
                return _sum_by_episode(self._row_terms(log_ratios, rows), offsets - offsets[0])

        tile = max(1, _TILE_ROWS * len(self.returns) // self.offsets[-1])
        log_weights = np.concatenate(map_tiles(work, len(self.returns), tile), dtype=float)
        valid = np.isfinite(log_weights).all(axis=0)
        return np.where(valid, self._score(np.where(valid, log_weights, 0)), -np.inf)

    @abstractmethod
    def _row_terms(self, log_ratios: Array, rows: slice) -> Array:
        """What each row adds to its episode's log weight, given its log ratio to the start."""

    @abstractmethod
    def _score(self, log_weights: Array) -> Array:
        """The candidates' scores, from log weights of shape (n_episodes, n_candidates)."""


class WeightedReturn(Objective):
    """The weighted importance sampling estimate of the value."""

    def _row_terms(self, log_ratios: Array, rows: slice) -> Array:
        return _mix(log_ratios + self.log_mismatch[rows, None], self.mixing)

    def _score(self, log_weights: Array) -> Array:
        return self.returns @ softmax(log_weights, axis=0)


class ValueBound(Objective):
    """The :func:`lower_bound` on the value.

    Over long episodes, small disagreements between the start and the behaviour policy would
    collapse the weights before the search began, so that part of the weights is tempered.
    """

    @cached_property
    def _log_corrections(self) -> Array:
        return temper(_sum_by_episode(self.log_mismatch, self.offsets))[:, None]

    def _row_terms(self, log_ratios: Array, rows: slice) -> Array:
        return _mix(log_ratios, self.mixing)

    def _score(self, log_weights: Array) -> Array:
        return lower_bound(log_weights + self._log_corrections, self.returns)


class StepwiseGain:
    """The gain over the start, for judging one candidate on episodes that it has never met.

    Each step counts with its advantage, times the change that it makes to the cumulative weight.
    That is far less noisy than weighing whole returns, but a search could game it with weights
    that rise and fall within an episode.
    """

    def __init__(self, departures: Departures, offsets: Array, advantages: Array, mixing: float):
        self.departures, self.offsets, self.mixing = departures, offsets, mixing
        self.advantages = advantages

    def __call__(self, tilts: Array) -> Array:
        starts, n_episodes = self.offsets[:-1], len(self.offsets) - 1
        with np.errstate(all="ignore"):
            log_ratios = self.departures.log_ratios(tilts, slice(0, self.offsets[-1]))
            # One running sum serves all episodes. The floor keeps one row from swamping it.
            steps = np.maximum(_mix(log_ratios, self.mixing), -100, dtype=float)
            running = np.cumsum(steps, axis=0)
            running -= np.repeat(running[starts] - steps[starts], np.diff(self.offsets), axis=0)
            changes = np.exp(running) - np.exp(running - steps)
            gains = _sum_by_episode(changes * self.advantages[:, None], self.offsets)
            mean_weight = 1 + changes.sum(axis=0) / n_episodes
            margin = _VALIDATION_Z * gains.std(axis=0) / np.sqrt(n_episodes)
            gain = (gains.mean(axis=0) - margin) / np.maximum(mean_weight, 1)
        return np.where(np.isfinite(gain), gain, -np.inf)
