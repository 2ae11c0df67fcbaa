"""How strong unmeasured confounding would have to be to erase a gain."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from skclinrl._typing import Array
from skclinrl.evaluation.weighting import Weighting
from skclinrl.evaluation.weights import episode_sums, mixed_log_ratios

MAX_ODDS_RATIO = 100.0


class Sensitivity(NamedTuple):
    """The odds ratios of treatment that a hidden factor would need, at every decision.

    1 means that there is nothing to erase; the search stops at 100.
    """

    to_erase_gain: float
    to_erase_lower_bound: float


def lowest_weighted_mean(log_low: Array, log_high: Array, returns: Array) -> float:
    """The least WIS value when each log weight may lie anywhere between its two limits."""
    order = np.argsort(returns)
    low, high, returns = log_low[order], log_high[order], returns[order]
    # The minimum gives the high weight to every return below some threshold.
    with np.errstate(divide="ignore"):
        log_excess = np.log(returns - returns[0])

    def totals(log_values: Array | float) -> Array:
        below = np.logaddexp.accumulate(np.append(-np.inf, high + log_values))
        above = np.logaddexp.accumulate(np.append(low + log_values, -np.inf)[::-1])[::-1]
        return np.logaddexp(below, above)

    return float(returns[0] + np.exp(totals(log_excess) - totals(0.0)).min())


def sensitivity(weighting: Weighting, gain: float, gain_lower_bound: float) -> Sensitivity:
    """Tan's marginal sensitivity model, with the adversary free to act at every decision.

    The odds of each logged action (for doses, its density) may differ from the propensity's by a
    factor. The estimate and its bound are taken to fall as far as the WIS value can.
    """
    cohort, log_propensity = weighting.cohort, weighting.cohort.log_propensity

    def log_weights(log_factor: float) -> Array:
        hidden = log_propensity - log_factor
        if not cohort.episodes.dose_names:
            hidden = log_propensity - np.log1p(-np.expm1(log_propensity) * np.expm1(log_factor))
        log_ratios = mixed_log_ratios(weighting.log_policy, hidden, weighting.share)
        return episode_sums(log_ratios + cohort.log_censoring, cohort.episodes.lengths)

    def lowest(log_factor: float) -> float:
        limits = log_weights(-log_factor), log_weights(log_factor)
        return lowest_weighted_mean(*limits, cohort.returns)

    def to_erase(margin: float) -> float:
        if margin <= 0:
            return 1.0
        target, limit = lowest(0.0) - margin, np.log(MAX_ODDS_RATIO)
        if lowest(limit) > target:
            return MAX_ODDS_RATIO
        return float(np.exp(brentq(lambda x: lowest(x) - target, 0, limit, rtol=1e-3, xtol=1e-6)))

    return Sensitivity(to_erase(gain), to_erase(gain_lower_bound))
