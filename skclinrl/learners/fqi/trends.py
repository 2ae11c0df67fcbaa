"""A first look at how much actions matter, which sets how far their effects are shrunk."""

from dataclasses import dataclass

import numpy as np

from skclinrl._typing import Array
from skclinrl.evaluation.ridge import StateRidge
from skclinrl.learners.fqi.backup import Transitions

_SAMPLE_ROWS = 8192
_MAX_TRENDS = 128
#: How many standard errors of improvement it takes to lower the penalty.
_STRONG_EVIDENCE = 2.0
#: Trends are clear if they explain this share of the TD errors' variance.
_CLEAR_SHARE = 0.2


@dataclass(frozen=True)
class Trends:
    """What the actions' broad trends explain of the clinicians' one-step TD errors."""

    penalty: float  # for the broad features of each action's advantage
    clear: bool  # whether they explain much of those errors, on rows left out


def survey_trends(
    state_ridge: StateRidge,
    transitions: Transitions,
    overlap: Array,
    l2_penalty: float,
    rng: np.random.Generator,
) -> Trends:
    """Choose the trends' penalty by leave-one-out error, on a sample of decisions.

    A trend reaches every state, so a false one does most harm, and among many actions some are
    false. The penalty therefore starts high, and is lowered only on strong evidence.
    """
    design = state_ridge.design
    penalties = l2_penalty * np.sqrt(design.n_actions) / 2.0 ** np.arange(8)
    values = state_ridge.fitted(transitions.returns)
    sample = rng.choice(len(overlap), min(len(overlap), _SAMPLE_ROWS), replace=False)
    sample = sample[np.argsort(design.state_of_row[design.decisions[sample]])]
    rows, roots = design.decisions[sample], np.sqrt(overlap[sample])
    errors = (transitions.targets(values) - values)[rows] * roots
    if l2_penalty == 0 or not errors.any() or design.basis.n_broad > _MAX_TRENDS:
        return Trends(penalties[0], clear=False)

    states, positions = np.unique(design.state_of_row[rows], return_inverse=True)
    broad = design.features(states)[positions, : design.basis.n_broad] * roots[:, None]
    losses = np.empty((len(rows), len(penalties)))
    for action in np.unique(design.actions[rows]):
        own = design.actions[rows] == action
        losses[own] = _left_out_errors(broad[own], errors[own], penalties) ** 2
    gains = losses[:, :1] - losses
    best = int(
        np.argmax(gains.mean(axis=0) - _STRONG_EVIDENCE * gains.std(axis=0) / len(rows) ** 0.5)
    )
    clear = bool(losses[:, best].sum() < (1 - _CLEAR_SHARE) * (errors @ errors))
    return Trends(penalties[best if clear else 0], clear)


def _left_out_errors(features: Array, targets: Array, penalties: Array) -> Array:
    """Ridge's leave-one-out error on each row, under each penalty."""
    sizes, directions = np.linalg.eigh(features.T @ features)
    rotated = features @ directions
    inverse = 1 / (sizes.clip(0)[:, None] + penalties)
    fitted = rotated @ (inverse * (targets @ rotated)[:, None])
    return (targets[:, None] - fitted) / np.maximum(1 - rotated**2 @ inverse, 1e-9)
