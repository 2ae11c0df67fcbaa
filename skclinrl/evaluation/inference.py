"""Estimates with their final bounds: sampling error, then imbalance, then the range of returns."""

from typing import NamedTuple

import numpy as np

from skclinrl.evaluation.bounds import sampling_bounds
from skclinrl.evaluation.weighting import Weighting


class BoundedEstimate(NamedTuple):
    """An estimate, and one-sided bounds on either side of it."""

    estimate: float
    lower_bound: float
    upper_bound: float


def infer(first: Weighting, second: Weighting | None, method: str) -> BoundedEstimate:
    """The value of ``first``, or with ``second`` its paired gain over that."""
    cohort = first.cohort
    if not first.has_weight or (second is not None and not second.has_weight):
        raise ValueError(
            "Every episode has weight zero: the policy disagrees with the clinicians somewhere in "
            "each of them. Lower mixing (to 0.2, say) to value a mixture with the clinicians."
        )
    worst, best = cohort.return_range
    estimate = first.estimate(method).value
    lower, upper = sampling_bounds(first, second, method, (worst, best))
    # The percentile bootstrap is offered as published, so it alone is not widened.
    widen = cohort.settings.bound != "bootstrap"
    if widen:
        lower, upper = lower - first.balance.overstated, upper + first.balance.understated
    if second is not None:
        estimate -= second.estimate(method).value
        worst, best = worst - best, best - worst
        if widen and not second.is_clinicians:
            lower -= second.balance.understated
            upper += second.balance.overstated
    lower, upper = np.clip([lower, upper], worst, best).tolist()
    return BoundedEstimate(estimate, min(lower, estimate), max(upper, estimate))
