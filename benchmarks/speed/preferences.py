"""Every preference at once, against a backward induction for each of 1,001 preferences."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.speed.case import Case
from skclinrl import MultiRewardQLearner
from skclinrl.datasets import make_catie_like

PREFERENCES = np.linspace(0, 1, 1001)


def refit(X: pd.DataFrame, y: pd.DataFrame, together: bool) -> np.ndarray:
    """First-stage coefficients (preferences, terms, actions), by NumPy alone.

    The data are split by stage and action once, and nothing is validated. With ``together``, each
    regression takes all the preferences as one right-hand side, so it is factorised only once.
    """
    design = np.column_stack([np.ones(len(X)), X.to_numpy()])
    rewards, actions = y.filter(like="reward").to_numpy(), y["action"].to_numpy()
    steps = y.index.get_level_values("step").to_numpy()
    second = np.flatnonzero(steps == 1)
    later = design[second]
    arms = []
    for step in (0, 1):
        labels = np.unique(actions[steps == step])
        members = [np.flatnonzero((steps == step) & (actions == label)) for label in labels]
        arms.append([(rows, design[rows]) for rows in members])

    def regress(step: int, outcome: np.ndarray) -> np.ndarray:
        return np.array(
            [np.linalg.lstsq(A, outcome[rows], rcond=None)[0] for rows, A in arms[step]]
        )

    def induct(preferences: np.ndarray) -> np.ndarray:
        outcome = rewards @ np.array([1 - preferences, preferences])
        outcome[second - 1] += (later @ regress(1, outcome)).max(axis=0)
        return regress(0, outcome).T

    batches = [PREFERENCES] if together else PREFERENCES[:, None]
    return np.concatenate([induct(preferences) for preferences in batches])


def agree(model: MultiRewardQLearner, refitted: np.ndarray) -> str:
    ours = np.array([model.q_coefficients(0, preference=p) for p in PREFERENCES])
    np.testing.assert_allclose(ours, refitted, rtol=0, atol=1e-8)
    return f"coefficients within {np.abs(ours - refitted).max():.0e}"


def cases(scale: float = 1.0) -> Iterator[Case]:
    n_patients = max(200, round(1460 * scale))
    X, y = make_catie_like(n_patients, random_state=0)
    for peer_name, target, together in [
        ("NumPy least squares, refitted at 1,001 preferences", 50, False),
        ("NumPy least squares, 1,001 preferences as one batch", None, True),
    ]:
        yield Case(
            f"Q-learning for all preferences, {n_patients:,} patients",
            peer_name,
            target,
            lambda: MultiRewardQLearner().fit(X, y),
            partial(refit, X, y, together),
            agree,
        )
