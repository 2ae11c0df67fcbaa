"""Estimators that learn a policy from logged episodes."""

from skclinrl.learners.fqi import (
    ActionEvidence,
    FittedQIteration,
    action_evidence,
    near_equivalent_actions,
)
from skclinrl.learners.safe import SafeImprovement
from skclinrl.learners.search import AdvantageWeightedRegression, CMAESPolicySearch
from skclinrl.learners.sparse import SparseDepartures, list_departures

__all__ = [
    "ActionEvidence",
    "AdvantageWeightedRegression",
    "CMAESPolicySearch",
    "FittedQIteration",
    "SafeImprovement",
    "SparseDepartures",
    "action_evidence",
    "list_departures",
    "near_equivalent_actions",
]
