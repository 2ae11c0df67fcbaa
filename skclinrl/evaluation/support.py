"""How much of a policy lies where the clinicians rarely or never went."""

import numpy as np

from skclinrl.evaluation.weighting import Weighting
from skclinrl.evaluation.weights import absolute_weights

#: An action counts as unsupported where the clinicians gave it less than this probability.
MIN_PROPENSITY = 0.01


def unsupported_mass(weighting: Weighting) -> float | None:
    """The mean chance per decision that the policy takes an unsupported action; None for doses."""
    cohort, proba = weighting.cohort, weighting.proba
    if proba is None:
        return None
    if cohort.behavior_proba is not None:
        supported = np.einsum("ij,ij->i", proba, cohort.behavior_proba >= MIN_PROPENSITY)
    else:  # an unbiased estimate from the logged actions alone
        ratios = absolute_weights(weighting.log_policy - cohort.log_propensity)
        supported = np.where(cohort.log_propensity >= np.log(MIN_PROPENSITY), ratios, 0)
    return float(np.mean((weighting.share * (1 - supported))[cohort.episodes.decisions]).clip(0, 1))


def unseen_mass(weighting: Weighting) -> float:
    """The policy's total mass, over all rows, where the ratio is twice any that was logged."""
    cohort, proba, share = weighting.cohort, weighting.proba, weighting.share
    if proba is None:
        return 0.0
    largest = 2 * absolute_weights(weighting.log_ratios.max())
    own = share[:, None] * proba
    unlogged = (share - own.sum(axis=1)).sum()
    if cohort.behavior_proba is not None:
        return float(unlogged + own[own > largest * cohort.behavior_proba].sum())
    # The other actions share what the logged one left, so one has at least their overall ratio.
    elsewhere = share * -np.expm1(weighting.log_policy)
    by_row = elsewhere[elsewhere > largest * -np.expm1(cohort.log_propensity)].sum()
    actions = cohort.episodes.actions
    mass, counts = own.sum(axis=0), np.bincount(actions[actions >= 0], minlength=own.shape[1])
    return float(max(by_row, unlogged + mass[mass > largest * counts].sum()))
