"""Gentler versions of a learnt policy, whose gain is smaller but easier to show."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skclinrl._typing import Array
from skclinrl.learners.fqi import ActionEvidence, action_evidence
from skclinrl.trajectories.policies import action_probabilities, final_step, own_decisions

#: The variance that each nudge should give an episode's log weight, gentlest first.
_WEIGHT_VARIANCES = (0.04, 0.15, 0.5)
#: For a policy that gives no advantages, as many shares of the decisions.
_MIXINGS = (0.05, 0.2, 0.5)


def _excess(evidence: ActionEvidence, floor: float) -> Array:
    return np.maximum(evidence.advantage + floor, 0) * evidence.allowed


@dataclass(frozen=True, eq=False)
class Nudge:
    """Moves probability to supported actions in proportion to their advantage above ``-floor``.

    For a given variance of the weights, moving in proportion to the advantage gains the most.
    """

    learner: Any
    strength: float
    floor: float
    behavior_policy: Any  # no action gets more than it allows, which keeps the weights bounded

    @property
    def classes_(self) -> Array:
        return self.learner.classes_

    def predict_departure(self, X: Any) -> tuple[Array, Array]:
        evidence = action_evidence(self.learner, X)
        modelled = action_probabilities(self.behavior_policy, X, self.classes_)
        propensity = np.minimum(evidence.propensity, modelled)
        moved = self.strength * propensity * _excess(evidence, self.floor)
        total = moved.sum(axis=1, keepdims=True)
        return np.minimum(total[:, 0], 1), np.divide(
            moved, total, out=evidence.propensity, where=total > 0
        )


@dataclass(frozen=True, eq=False)
class Mixture:
    """Lets the policy make a share of the decisions."""

    learner: Any
    mixing: float

    @property
    def classes_(self) -> Array:
        return self.learner.classes_

    def predict_departure(self, X: Any) -> tuple[Array, Array]:
        share, own = own_decisions(self.learner, X, np.asarray(self.classes_))
        return self.mixing * share, own


def gentler_versions(
    learner: Any, X: Any, n_episodes: int, behavior_policy: Any
) -> list[Nudge | Mixture]:
    """Policies ever further from the clinicians, up to ``learner``, which was fitted on ``X``."""
    if not hasattr(final_step(learner)[0], "action_evidence"):
        return [Mixture(learner, mixing) for mixing in (*_MIXINGS, 1.0)]
    evidence = action_evidence(learner, X)
    propensity, advantage = evidence.propensity, evidence.advantage
    floor = float(np.sqrt(np.mean(np.einsum("ij,ij,ij->i", propensity, advantage, advantage))))
    excess = _excess(evidence, floor)
    mean = np.einsum("ij,ij->i", propensity, excess)
    variance = (np.einsum("ij,ij,ij->", propensity, excess, excess) - mean @ mean) / n_episodes
    strengths = np.sqrt(np.array(_WEIGHT_VARIANCES) / (variance if variance > 0 else np.inf))
    return [
        *(Nudge(learner, strength, floor, behavior_policy) for strength in strengths),
        Mixture(learner, 1.0),
    ]
