"""Textbook bounds on an :class:`Estimate`: percentile bootstrap, BCa and Student's t.

Each function returns one-sided lower and upper bounds. They assume that the sample has seen the
tail of the weights, which on long episodes it often has not.
"""

from functools import partial

import numpy as np
from joblib import Parallel, delayed
from scipy.special import ndtr, ndtri, stdtrit

from skclinrl._runtime import as_generator, map_tiles, progress
from skclinrl._typing import Array, Seed
from skclinrl.evaluation.estimators import Estimate, sum_of_ratios

_TILE_DRAWS = 2**17
_MIN_TILE = 16


def _resample(columns: Array, seed: int, tile: slice) -> Array:
    n_units, size = len(columns), tile.stop - tile.start
    draws = np.random.default_rng([seed, tile.start]).integers(n_units, size=(size, n_units))
    draws += n_units * np.arange(size)[:, None]
    counts = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
    return sum_of_ratios(*np.hsplit(counts.astype(float) @ columns, 2))


def bootstrap(
    estimate: Estimate,
    n_bootstrap: int = 1000,
    *,
    patients: Array | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    random_state: Seed = None,
) -> Array:
    """The estimate on resamples of whole patients, renormalised in each.

    A resample whose weights are all zero gives NaN. The result does not depend on ``n_jobs``.

    >>> from skclinrl import weighted_importance_sampling
    >>> estimate = weighted_importance_sampling(np.zeros(4), np.arange(4.0), np.ones(4, int))
    >>> percentile_bounds(bootstrap(estimate, random_state=0), 0.95)
    (0.5, 2.5)
    """
    estimate = estimate.by_patient(patients)
    columns = np.hstack([estimate.numerators, estimate.denominators])
    work = partial(_resample, columns, int(as_generator(random_state).integers(2**63)))
    size = max(_MIN_TILE, _TILE_DRAWS // len(columns))
    if n_jobs is None:
        label = "Resampling" if verbose else None
        return np.concatenate(map_tiles(work, n_bootstrap, size, progress_label=label))
    tiles = [slice(i, min(i + size, n_bootstrap)) for i in range(0, n_bootstrap, size)]
    jobs = (delayed(work)(tile) for tile in progress(tiles, "Resampling", verbose))
    return np.concatenate(Parallel(n_jobs=n_jobs)(jobs))


def _order_statistics(resamples: Array, below: float, above: float) -> tuple[float, float]:
    """The values with those shares of the resamples beyond them; NaN counts against each bound."""

    def lower(values: Array, share: float) -> float:
        rank = min(int(round(share * len(values), 9)), len(values) - 1)
        return float(np.partition(np.where(np.isnan(values), -np.inf, values), rank)[rank])

    return lower(resamples, below), -lower(-resamples, above)


def percentile_bounds(resamples: Array, confidence_level: float = 0.95) -> tuple[float, float]:
    """The percentile bootstrap of Jagannatha, Thomas and Yu (2018), Algorithm 1."""
    return _order_statistics(resamples, 1 - confidence_level, 1 - confidence_level)


def bca_bounds(
    estimate: Estimate,
    resamples: Array,
    confidence_level: float = 0.95,
    *,
    patients: Array | None = None,
) -> tuple[float, float]:
    """The bias-corrected and accelerated bootstrap, with a leave-one-patient-out jackknife."""
    top, bottom = (units := estimate.by_patient(patients)).numerators, units.denominators
    jackknife = sum_of_ratios(top.sum(axis=0) - top, bottom.sum(axis=0) - bottom)
    if np.isnan(jackknife).any():  # one patient holds all the weight
        return -np.inf, np.inf
    deviations = jackknife.mean() - jackknife
    spread = np.abs(deviations).max()
    if spread == 0:
        return percentile_bounds(resamples, confidence_level)
    deviations /= spread
    acceleration = (deviations**3).sum() / (6 * (deviations**2).sum() ** 1.5)
    smaller = (resamples < estimate.value).mean() + (resamples == estimate.value).mean() / 2
    bias = ndtri(np.clip(smaller, 0.5 / len(resamples), 1 - 0.5 / len(resamples)))
    shifted = bias + ndtri(confidence_level) * np.array([-1, 1])
    with np.errstate(divide="ignore"):
        low, high = ndtr(bias + shifted / np.maximum(1 - acceleration * shifted, 0))
    return _order_statistics(resamples, low, 1 - high)


def student_bounds(
    estimate: Estimate, confidence_level: float = 0.95, *, patients: Array | None = None
) -> tuple[float, float]:
    """Student's t, with the delta method's standard error, clustered by patient."""
    top, bottom = (units := estimate.by_patient(patients)).numerators, units.denominators
    n_units, totals = len(top), bottom.sum(axis=0)
    if n_units < 2:
        return -np.inf, np.inf
    influence = ((top - bottom * (top.sum(axis=0) / totals)) / totals).sum(axis=1)
    error = np.sqrt(influence @ influence * n_units / (n_units - 1))
    margin = float(stdtrit(n_units - 1, confidence_level) * error)
    return estimate.value - margin, estimate.value + margin
