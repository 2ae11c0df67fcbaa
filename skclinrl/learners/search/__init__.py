"""Learners of stochastic policies."""

from skclinrl.learners.search.actor_critic import AdvantageWeightedRegression
from skclinrl.learners.search.cmaes import CMAESPolicySearch

__all__ = ["AdvantageWeightedRegression", "CMAESPolicySearch"]
