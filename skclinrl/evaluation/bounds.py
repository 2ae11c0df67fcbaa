"""Confidence bounds on a policy's value, or on its paired gain over another."""

from itertools import product

import numpy as np
from scipy.special import stdtrit

from skclinrl._typing import Array
from skclinrl.evaluation import resampling
from skclinrl.evaluation.betting import betting_lower_bound
from skclinrl.evaluation.likelihood import likelihood_lower_bound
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
#: Mass that is known to be unseen may all lie in one episode, and this multiple of it is allowed.
_UNSEEN_FACTOR = 3.0


def sampling_bounds(
    first: Weighting, second: Weighting | None, method: str, return_range: tuple[float, float]
) -> tuple[float, float]:
    """One-sided bounds on the value of ``first``, less that of ``second`` if there is one."""
    settings, patients = first.cohort.settings, first.cohort.episodes.patients
    signed = [(first, 1)] if second is None else [(first, 1), (second, -1)]
    if settings.bound == "likelihood":
        return _likelihood_bounds(signed, method, return_range)
    if settings.bound == "betting":
        mirrored = [(weighting, -sign) for weighting, sign in signed]
        return _betting_bound(signed, return_range), -_betting_bound(mirrored, return_range)
    # Resampling a model's predictions would ignore the model's error.
    method = "wdr" if method == "fqe" else method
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


def _largest_plausible_weight(weighting: Weighting, weights: Array) -> float:
    """A ceiling on unseen weights, from the tail that was seen and from the weight that is missing."""
    patients = weighting.cohort.episodes.patients
    top = np.sort(as_independent(weights, patients, 1.0))[-_TAIL_RANK:].clip(1)
    missing = 1 - weights.mean() - 1.5 * float(standard_error(weights, patients))
    unseen = _UNSEEN_FACTOR * max(len(weights) * missing, unseen_mass(weighting))
    return max(top[-1] ** 2 / top[0], unseen, 2.0)


def _likelihood_bounds(
    signed: list[tuple[Weighting, int]], method: str, return_range: tuple[float, float]
) -> tuple[float, float]:
    cohort = signed[0][0].cohort
    patients = cohort.episodes.patients
    outcomes = np.zeros(len(patients))
    columns, extremes, baselines, sizes = [], [], [], []
    for weighting, sign in signed:
        terms, weights, unweighted = weighting.unbiased_terms(method)
        if weighting.is_clinicians and not cohort.episodes.censored.any():
            extremes.append([1.0])
        else:
            # Too much weight points at the propensities, unless chance explains it.
            chance = 0 if cohort.estimated else 4 * float(standard_error(weights, patients))
            if weights.mean() > 1 + chance:
                terms = unweighted + (terms - unweighted) / weights.mean()
                weights = weights / weights.mean()
            columns.append(as_independent(weights, patients, 1.0))
            extremes.append([0.0, _largest_plausible_weight(weighting, weights)])
        outcomes += sign * terms
        baselines.append(unweighted)
        sizes.append(effective_sample_size(patient_sums(weights, patients)))
    if patients.max() == 0:
        return -np.inf, np.inf

    # The unseen episodes: every pairing of extreme weights with an extreme return.
    corners = np.array(list(product(*extremes, return_range)))
    extreme, corner_returns = corners[:, :-1], corners[:, -1:]
    signs = np.array([sign for _, sign in signed])
    unseen = (baselines + extreme * (corner_returns - baselines)) @ signs
    extreme = extreme[:, [len(options) > 1 for options in extremes]]
    quantile = stdtrit(max(min(sizes) - 1, 1), cohort.settings.confidence_level)
    outcomes = as_independent(outcomes, patients)
    seen_weights = np.reshape(columns, (len(columns), len(outcomes))).T
    lower, upper = (
        likelihood_lower_bound(side * outcomes, seen_weights, side * unseen, extreme, quantile)
        for side in (1, -1)
    )
    return lower, -upper
