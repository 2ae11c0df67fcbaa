"""Several rewards: Q-learning for every preference, intervals and decision aids."""

from skclinrl.preferences.aid import decision_aid
from skclinrl.preferences.elicitation import (
    ever_best,
    preference_from_indifference,
    preference_ranges,
    switch_margins,
)
from skclinrl.preferences.intervals import compare_actions
from skclinrl.preferences.learner import MultiRewardQLearner
from skclinrl.preferences.values import (
    best_actions,
    preference_curves,
    q_coefficients,
    q_values,
    reward_values,
)

__all__ = [
    "MultiRewardQLearner",
    "best_actions",
    "compare_actions",
    "decision_aid",
    "ever_best",
    "preference_curves",
    "preference_from_indifference",
    "preference_ranges",
    "q_coefficients",
    "q_values",
    "reward_values",
    "switch_margins",
]
