"""Follow-up that stops early: a fixed horizon, or weights for the chance of staying observed."""

from dataclasses import replace

import numpy as np
from scipy.special import log_expit
from sklearn.linear_model import LogisticRegression

from skclinrl._typing import Array
from skclinrl.trajectories.columns import show
from skclinrl.trajectories.splitting import assign_folds
from skclinrl.trajectories.view import Episodes

_N_FOLDS = 5
#: Steps with fewer censorings than this share a smooth trend instead of having their own hazard.
_MIN_PER_STEP = 10


def cut_at_horizon(episodes: Episodes, horizon: int) -> Episodes:
    """The first ``horizon`` decisions of each episode. Censoring after them no longer matters."""
    return replace(
        episodes.with_rows(episodes.steps < horizon),
        offsets=np.append(0, np.cumsum(np.minimum(episodes.lengths, horizon))),
        censored=episodes.censored & (episodes.lengths <= horizon),
    )


def require_complete(episodes: Episodes) -> None:
    """Refuse censored episodes, whose returns would be too short."""
    if episodes.censored.any():
        first = int(episodes.censored.argmax())
        observed = episodes.lengths[episodes.censored].min() - 1
        horizon = f", or horizon={observed} to value the first decisions only" if observed else ""
        raise ValueError(
            f"{episodes.censored.sum()} episode(s) are censored (column 'terminal' is false on "
            f"their last row), such as episode {show(episodes.ids[first])}, so their returns are "
            f"incomplete. Give the evaluator or the scorer censoring='ipcw' to reweight the "
            f"others{horizon}."
        )


def censoring_log_ratios(features: Array, episodes: Episodes) -> Array:
    """Minus the log chance of staying under observation on each row; -inf where it stopped.

    The hazard is a cross-fitted logistic regression on the row's features, its step, and the
    reward and action before it.
    """
    lost, steps = episodes.actions < 0, episodes.steps
    if lost.sum() < _MIN_PER_STEP:
        return np.where(lost, -np.inf, -np.log1p(-lost.mean()))
    usual_steps = np.flatnonzero(np.bincount(steps[lost]) >= _MIN_PER_STEP)[:50]
    previous = np.where(steps > 0, np.roll(episodes.actions, 1), -1)
    common = np.argsort(-np.bincount(previous + 1)[1:], kind="stable")[:20]
    earned = np.where(steps[:, None] > 0, np.roll(episodes.rewards, 1, axis=0), 0)
    design = np.column_stack(
        [
            features,
            np.log1p(steps),
            steps[:, None] == usual_steps,
            previous[:, None] == common,
            earned / np.where(earned.any(axis=0), earned.std(axis=0), 1),
        ]
    )
    # Nobody can be lost at a step where, among many episodes, nobody was: often the first.
    at_risk = (steps >= steps[lost].min()) & (steps <= steps[lost].max())
    n_folds = min(_N_FOLDS, int(episodes.patients.max()) + 1)
    folds = assign_folds(episodes.patients, n_folds)[episodes.episode_of_row]
    log_ratios = np.zeros(len(lost))
    for fold in range(n_folds):
        train, test = at_risk & (folds != fold), at_risk & (folds == fold)
        if test.any() and lost[train].any() and not lost[train].all():
            model = LogisticRegression(C=10, solver="newton-cholesky")
            model.fit(design[train], lost[train])
            log_ratios[test] = -log_expit(-model.decision_function(design[test]))
    return np.where(lost, -np.inf, log_ratios)
