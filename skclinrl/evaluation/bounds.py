"""Confidence bounds on a policy's value, or on its paired gain over another."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from skclinrl._typing import Array
from skclinrl.evaluation import resampling
from skclinrl.evaluation.betting import betting_lower_bound
from skclinrl.evaluation.likelihood import likelihood_lower_bound
from skclinrl.evaluation.settings import MODEL_TRUSTING
from skclinrl.evaluation.support import unseen_mass
from skclinrl.evaluation.weighting import Weighting
from skclinrl.evaluation.weights import (
    as_independent,
    effective_sample_size,
    patient_sums,
    standard_error,
)

#: The tail's weight is judged by how far the largest weight lies above the one of this rank.
_TAIL_RANK = 4
#: Weight that is evidently missing may all lie in one episode; the ceiling leaves this much room.
_MISSING_FACTOR = 3.0


def sampling_bounds(
    first: Weighting, second: Weighting | None, method: str, return_range: tuple[float, float]
) -> tuple[float, float]:
    """One-sided bounds on the value of ``first``, less that of ``second`` if there is one."""
    settings, patients = first.cohort.settings, first.cohort.episodes.patients
    method = "wdr" if method in MODEL_TRUSTING else method
    signed = [(first, 1)] if second is None else [(first, 1), (second, -1)]
    if settings.bound == "likelihood":
        return _likelihood_bounds(signed, method, return_range)
    if settings.bound == "betting":
        mirrored = [(weighting, -sign) for weighting, sign in signed]
        return _betting_bound(signed, return_range), -_betting_bound(mirrored, return_range)
    estimate = first.estimate(method)
    if second is not None:
        estimate -= second.estimate(method)
    estimate, level = estimate.by_patient(patients), settings.confidence_level
    if settings.bound == "t":
        return resampling.student_bounds(estimate, level)
    resamples = resampling.bootstrap(
        estimate,
        settings.n_bootstrap,
        n_jobs=settings.n_jobs,
        verbose=settings.verbose,
        random_state=settings.random_state,
    )
    if settings.bound == "bca":
        return resampling.bca_bounds(estimate, resamples, level)
    return resampling.percentile_bounds(resamples, level)


def _betting_bound(signed: list[tuple[Weighting, int]], return_range: tuple[float, float]) -> float:
    cohort = signed[0][0].cohort
    # Measured from the least favourable return, every weighted term is non-negative.
    excess, floor = np.zeros(len(cohort.returns)), 0.0
    for weighting, sign in signed:
        worst = min(sign * limit for limit in return_range)
        excess += weighting.unbiased_terms("is")[1] * (sign * cohort.returns - worst).clip(0)
        floor += worst
    patients = cohort.episodes.patients
    totals, counts = (patient_sums(v, patients) for v in (excess, np.ones(len(excess))))
    return floor + betting_lower_bound(totals, counts, cohort.settings.confidence_level)


def _largest_plausible_weight(weights: Array) -> float:
    """A ceiling on unseen weights, from the tail that was seen and the weight that is missing."""
    top = np.sort(weights)[-_TAIL_RANK:].clip(1)
    missing = 1 - weights.mean() - 2 * weights.std(ddof=1) / np.sqrt(len(weights))
    return max(top[-1] ** 2 / top[0], _MISSING_FACTOR * len(weights) * missing, 2.0)


class _Arm(NamedTuple):
    """One policy's part in a likelihood bound."""

    terms: Array  # by episode
    baseline: float  # the term of an episode with weight zero
    weights: Array | None  # by patient, with mean 1; None if they are all exactly 1
    extremes: tuple[float, ...]  # the weights that an unseen episode may have
    unseen: float  # the share of the weight that is known to be out of the sample's reach
    size: float


def _arm(weighting: Weighting, method: str) -> _Arm:
    cohort, patients = weighting.cohort, weighting.cohort.episodes.patients
    terms, weights, baseline = weighting.unbiased_terms(method)
    size = effective_sample_size(patient_sums(weights, patients))
    if weighting.is_clinicians and not cohort.episodes.censored.any():
        return _Arm(terms, baseline, None, (1.0,), 0.0, size)
    unseen = min(unseen_mass(weighting) / len(weights), 0.999)
    # Too much weight points at the propensities, unless chance explains it.
    chance = 0 if cohort.estimated else 4 * float(standard_error(weights, patients))
    if weights.mean() + unseen > 1 + chance:
        scale = (1 - unseen) / weights.mean()
        terms, weights = baseline + scale * (terms - baseline), scale * weights
    weights = as_independent(weights + unseen, patients, 1.0)
    return _Arm(terms, baseline, weights, (0.0, _largest_plausible_weight(weights)), unseen, size)


def _likelihood_bounds(
    signed: list[tuple[Weighting, int]], method: str, return_range: tuple[float, float]
) -> tuple[float, float]:
    cohort = signed[0][0].cohort
    patients = cohort.episodes.patients
    if patients.max() == 0:
        return -np.inf, np.inf
    arms = [_arm(weighting, method) for weighting, _ in signed]
    signs = np.array([sign for _, sign in signed])
    outcomes = as_independent(signs @ [arm.terms for arm in arms], patients)
    columns = [arm.weights for arm in arms if arm.weights is not None]
    weights = np.reshape(columns, (len(columns), len(outcomes))).T
    baselines, unseen = np.array([(arm.baseline, arm.unseen) for arm in arms]).T

    # The unseen episodes: every pairing of extreme weights with an extreme return.
    corners = np.array(list(product(*(arm.extremes for arm in arms), return_range)))
    extreme_outcomes = (baselines + corners[:, :-1] * (corners[:, -1:] - baselines)) @ signs
    extreme_weights = (corners[:, :-1] + unseen)[:, [arm.weights is not None for arm in arms]]
    freedom = max(min(arm.size for arm in arms) - 1, 1)
    quantile = stdtrit(freedom, cohort.settings.confidence_level)

    def bound(side: int) -> float:
        reachable = likelihood_lower_bound(
            side * outcomes, weights, side * extreme_outcomes, extreme_weights, quantile
        )
        worst = (side * signs * (np.array(return_range)[:, None] - baselines)).min(axis=0)
        return side * float(reachable + unseen @ worst)

    return bound(1), bound(-1)
