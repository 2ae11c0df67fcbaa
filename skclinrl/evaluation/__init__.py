"""Off-policy evaluation: weights, estimators, bounds and diagnostics."""

from skclinrl.evaluation.comparisons import trace_preferences
from skclinrl.evaluation.diagnostics import Diagnostics
from skclinrl.evaluation.estimators import (
    Estimate,
    doubly_robust,
    fading_doubly_robust,
    importance_sampling,
    per_decision_importance_sampling,
    per_decision_weighted_importance_sampling,
    weighted_doubly_robust,
    weighted_importance_sampling,
)
from skclinrl.evaluation.evaluate import OverlapWarning
from skclinrl.evaluation.evaluator import WISEvaluator, evaluate_policy
from skclinrl.evaluation.fitted_q import fitted_q_evaluation
from skclinrl.evaluation.inference import BoundedEstimate
from skclinrl.evaluation.resampling import bca_bounds, bootstrap, percentile_bounds, student_bounds
from skclinrl.evaluation.result import PolicyEvaluation
from skclinrl.evaluation.scorers import policy_value, wis_scorer

__all__ = [
    "BoundedEstimate",
    "Diagnostics",
    "Estimate",
    "OverlapWarning",
    "PolicyEvaluation",
    "WISEvaluator",
    "bca_bounds",
    "bootstrap",
    "doubly_robust",
    "evaluate_policy",
    "fading_doubly_robust",
    "fitted_q_evaluation",
    "importance_sampling",
    "per_decision_importance_sampling",
    "per_decision_weighted_importance_sampling",
    "percentile_bounds",
    "policy_value",
    "student_bounds",
    "trace_preferences",
    "weighted_doubly_robust",
    "weighted_importance_sampling",
    "wis_scorer",
]
