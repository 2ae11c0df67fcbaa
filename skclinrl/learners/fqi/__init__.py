"""Fitted Q iteration."""

from skclinrl.learners.fqi.estimator import FittedQIteration
from skclinrl.learners.fqi.evidence import ActionEvidence, action_evidence, near_equivalent_actions

__all__ = ["ActionEvidence", "FittedQIteration", "action_evidence", "near_equivalent_actions"]
