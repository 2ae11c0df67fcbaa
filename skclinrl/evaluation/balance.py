"""Whether the weights leave the features balanced, and how far the bounds widen if not.

Under the right propensities a decision's ratio averages 1 in every state, so weighting by it moves
no feature's mean. When it does move them, the policy is being credited with healthier (or charged
with sicker) patients, which no resampling of the same weights can reveal.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from skclinrl._typing import Array
from skclinrl.evaluation.cohort import Cohort
from skclinrl.evaluation.prognosis import prognosis
from skclinrl.evaluation.weights import absolute_weights, episode_sums, standard_error

#: How often chance alone may be taken for imbalance: with estimated and with given propensities.
_FALSE_ALARMS = {True: 0.05, False: 1e-4}
#: In standard deviations of a feature, beyond what chance explains.
_NOTABLE_DIFFERENCE = 0.02


@dataclass(frozen=True, eq=False)
class Balance:
    """Standardised differences by feature, and what they could do to the estimate."""

    table: pd.DataFrame  # "difference" and "standard_error", indexed by feature
    unbalanced: bool
    overstated: float  # how far the estimate may be too high
    understated: float


def _beyond_chance(effect: Array, error: Array, false_alarms: float) -> float:
    margin = -ndtri(false_alarms / (2 * np.size(effect))) * error
    return float(np.max(np.abs(effect) - margin, initial=0))


def assess_balance(cohort: Cohort, log_ratios: Array) -> Balance:
    """Compare the features of the decisions with and without their ratios as weights."""
    episodes, ratios = cohort.episodes, absolute_weights(log_ratios)
    surplus = ratios / (ratios.mean() or 1) - 1
    false_alarms = _FALSE_ALARMS[cohort.estimated]

    def mean_and_error(values: Array) -> tuple[Array, Array]:
        sums = episode_sums(values, episodes.lengths)
        return sums.mean(axis=0), standard_error(sums, episodes.patients)

    shift = mean_and_error(surplus[:, None] * cohort.features.to_numpy())
    difference, error = np.array(shift) / episodes.lengths.mean()
    table = pd.DataFrame({"difference": difference, "standard_error": error})
    table.index = pd.Index(cohort.features.columns, name="feature")
    excess = _beyond_chance(difference, error, false_alarms)
    if not cohort.estimated and not excess:
        return Balance(table, False, 0.0, 0.0)

    # To first order, the bias is the imbalance in prognosis, added up over the decisions.
    complete = cohort.returns[~episodes.censored]
    surplus = (ratios - 1) / max(ratios.mean(), 1)
    expected, curved = prognosis(cohort)
    # The curved part is judged apart: it varies less, so its imbalance is evident sooner.
    parts = np.column_stack([expected - complete.mean(), curved])
    biases, errors = mean_and_error(surplus[:, None] * parts)
    bias, evident_bias = biases[0], _beyond_chance(biases, errors, false_alarms)
    # Imbalance that is evident speaks of more that the prognosis cannot see.
    unseen = max(evident_bias, excess * float(complete.std()))
    unbalanced = max(excess, evident_bias / (complete.std() or 1)) > _NOTABLE_DIFFERENCE
    return Balance(
        table, bool(unbalanced), max(float(bias), 0) + unseen, max(-float(bias), 0) + unseen
    )
