"""Checks of the weights and the propensities, reported with every result."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from skclinrl.evaluation.cohort import Cohort
from skclinrl.evaluation.support import unsupported_mass
from skclinrl.evaluation.weighting import Weighting
from skclinrl.evaluation.weights import (
    absolute_weights,
    effective_sample_size,
    relative_weights,
    standard_error,
)

#: Overlap is weak if the effective sample size is under both a count and a share of the episodes.
_WEAK_SIZES = ((30, 1 / 3), (100, 1 / 20), (np.inf, 1 / 100))
_N_BINS = 10


@dataclass(frozen=True)
class Diagnostics:
    """How well the logged episodes can stand in for the policy's.

    Attributes
    ----------
    effective_sample_size : float
        The number of equally weighted episodes that would be as precise.
    mean_weight : float
        Before clipping. It should be near 1; less means that the policy goes where the data do not.
    largest_weight_share : float
    clipped_share : float
        The share of episodes whose weight ``clip`` changed.
    unsupported_mass : float or None
        The chance per decision of an action to which the clinicians gave under 1%; None for doses.
    calibration_error : float or None
        The mean gap in ``calibration``; None without a behaviour model or cross-fitting.
    largest_imbalance : float
        The largest absolute difference in ``balance``.
    unbalanced : bool
        Whether the imbalance is more than chance explains.
    overlap_problem : str or None
        Why overlap is weak, if it is.
    balance : DataFrame
        By feature, how far weighting moves its mean, in standard deviations: ``difference`` and
        ``standard_error``.
    calibration : DataFrame or None
        In bins of the likeliest action's propensity: ``predicted``, ``observed`` and ``count``.
    """

    effective_sample_size: float
    mean_weight: float
    largest_weight_share: float
    clipped_share: float
    unsupported_mass: float | None
    calibration_error: float | None
    largest_imbalance: float
    unbalanced: bool
    overlap_problem: str | None
    balance: pd.DataFrame = field(compare=False, repr=False)
    calibration: pd.DataFrame | None = field(compare=False, repr=False)


def _calibration(cohort: Cohort) -> pd.DataFrame | None:
    if cohort.behavior_proba is not None:
        predicted = cohort.behavior_proba.max(axis=1)
        taken = cohort.behavior_proba.argmax(axis=1) == cohort.episodes.actions
    elif cohort.likeliest is not None:
        predicted = cohort.likeliest
        taken = np.exp(cohort.log_propensity) >= predicted * (1 - 1e-9)
        if taken.all() and np.median(predicted) <= 0.5:  # all actions tie, so none is likeliest
            return None
    else:
        return None
    predicted, taken = predicted[cohort.episodes.decisions], taken[cohort.episodes.decisions]
    bins = np.minimum(predicted * _N_BINS, _N_BINS - 1).astype(int)
    count = np.bincount(bins)
    used = count > 0
    means = {"predicted": predicted, "observed": taken}
    table = {name: np.bincount(bins, values)[used] / count[used] for name, values in means.items()}
    return pd.DataFrame(table | {"count": count[used]})


def _overlap_problem(size: float, n_episodes: int, mean: float, error: float) -> str | None:
    if any(size < min(count, share * n_episodes) for count, share in _WEAK_SIZES):
        return f"the {n_episodes:,} episodes count for only {size:.1f} once weighted"
    if abs(mean - 1) - 3 * error > 0.1:
        return f"the weights average {mean:.2g} instead of 1"
    return None


def diagnose(weighting: Weighting) -> Diagnostics:
    """All the checks for one policy on one cohort."""
    episodes, balance = weighting.cohort.episodes, weighting.balance
    weights = absolute_weights(weighting.log_weights)
    used = relative_weights(weighting.clipped_log_weights)
    size, mean = effective_sample_size(used), float(weights.mean())
    error = float(standard_error(weights, episodes.patients))
    calibration, calibration_error = _calibration(weighting.cohort), None
    if calibration is not None:
        gaps = (calibration["predicted"] - calibration["observed"]).abs()
        calibration_error = float(np.average(gaps, weights=calibration["count"]))
    return Diagnostics(
        effective_sample_size=size,
        mean_weight=mean,
        largest_weight_share=float(1 / used.sum()),
        clipped_share=float(np.mean(weighting.clipped_log_weights != weighting.log_weights)),
        unsupported_mass=unsupported_mass(weighting),
        calibration_error=calibration_error,
        largest_imbalance=float(balance.table["difference"].abs().max()),
        unbalanced=balance.unbalanced,
        overlap_problem=_overlap_problem(size, episodes.n_episodes, mean, error),
        balance=balance.table,
        calibration=calibration,
    )
