"""Logs and exact policy values from the ICU-Sepsis decision process."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skclinrl._parameters import check_number
from skclinrl._runtime import missing_extra
from skclinrl._typing import Array, Seed
from skclinrl.datasets.simulation import Batch, LoggedProcess
from skclinrl.trajectories.policies import draw_actions, own_decisions
from skclinrl.trajectories.schema import INDEX_LEVELS

_N_LIVE, _SURVIVAL = 713, 714
_ACTIONS = np.arange(25)


@cache
def _dynamics() -> dict[str, Array]:
    # Importing the package would import gym, so only its location is looked up.
    spec = find_spec("icu_sepsis")
    if spec is None or spec.origin is None:
        raise missing_extra("icu-sepsis", "sepsis")
    with np.load(Path(spec.origin).parent / "envs" / "assets" / "dynamics.npz") as stored:
        names = ("tx_mat", "d_0", "expert_policy", "state_cluster_centers")
        arrays = {name: stored[name][:_N_LIVE] for name in names}
    # One increasing sequence for all pairs of state and action, so a draw is one binary search.
    arrays["ladder"] = np.cumsum(arrays["tx_mat"])
    return arrays


class SepsisClinicians:
    """The policy that logs ICU-Sepsis episodes. It takes ``X`` as logged."""

    classes_ = _ACTIONS

    def predict_proba(self, X: Any) -> Array:
        centres = _dynamics()["state_cluster_centers"]
        states = (np.asarray(X) @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        return _dynamics()["expert_policy"][states]


class ICUSepsis(LoggedProcess):
    """The decision process of the ``icu-sepsis`` package, which was estimated from MIMIC-III.

    It has 713 live states, each seen as its 47 features, and 25 combinations of fluids and
    vasopressors. The only reward is 1 for survival. Needs the ``sepsis`` extra.

    Examples
    --------
    >>> round(ICUSepsis().value(), 4)
    0.7818
    """

    feature_names = tuple(f"feature_{i}" for i in range(47))
    clinicians = SepsisClinicians()
    return_range = (0.0, 1.0)

    def _state(self, states: Array) -> Batch:
        return {"id": states, "features": _dynamics()["state_cluster_centers"][states]}

    def _admit(self, n_episodes: int, rng: np.random.Generator) -> Batch:
        return self._state(rng.choice(_N_LIVE, n_episodes, p=_dynamics()["d_0"]))

    def _prescribe(self, state: Batch, rng: np.random.Generator) -> tuple[Batch, Array]:
        proba = _dynamics()["expert_policy"][state["id"]]
        actions = draw_actions(proba, rng)
        return {"action": actions}, proba[np.arange(len(actions)), actions]

    def _advance(
        self, state: Batch, actions: Batch, step: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        pairs = state["id"] * len(_ACTIONS) + actions["action"]
        rungs = _dynamics()["ladder"].searchsorted(pairs + rng.random(len(pairs)), side="right")
        following = rungs % _dynamics()["tx_mat"].shape[2]
        ended = following >= _N_LIVE
        state |= self._state(np.where(ended, 0, following))
        return (following == _SURVIVAL).astype(float), ended

    def value(self, policy: Any = None, *, mixing: float = 1.0) -> float:
        """The exact chance of survival under a policy.

        Parameters
        ----------
        policy : fitted policy, Pipeline or search, optional
            It must depend on the current row alone. By default, the clinicians.
        mixing : float, default=1.0
            The share of decisions that the policy makes; the clinicians make the rest.
        """
        check_number("mixing", mixing, 0, 1)
        dynamics = _dynamics()
        proba = dynamics["expert_policy"]
        if policy is not None:
            first = np.zeros(_N_LIVE, dtype=int)
            index = pd.MultiIndex.from_arrays([range(_N_LIVE), first, first], names=INDEX_LEVELS)
            X = pd.DataFrame(dynamics["state_cluster_centers"], index, list(self.feature_names))
            share, own = own_decisions(policy, X, _ACTIONS)
            if not np.allclose(own.sum(axis=1), 1, atol=1e-4):
                raise ValueError("The policy's actions must be the integers 0 to 24.")
            proba = proba + mixing * share[:, None] * (own - proba)
        moves = np.einsum("sa,sat->st", proba, dynamics["tx_mat"])
        survival = np.linalg.solve(np.eye(_N_LIVE) - moves[:, :_N_LIVE], moves[:, _SURVIVAL])
        return float(dynamics["d_0"] @ survival)


def load_icu_sepsis(
    n_episodes: int = 5000, *, random_state: Seed = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Sample the clinicians' episodes from ICU-Sepsis; :class:`ICUSepsis` gives exact values.

    Parameters
    ----------
    n_episodes : int, default=5000
    random_state : int, optional

    Returns
    -------
    X : DataFrame of shape (about 9 * n_episodes, 47)
    y : DataFrame
        Actions 0 to 24, the reward and the true propensity.

    Examples
    --------
    >>> X, y = load_icu_sepsis(10, random_state=0)
    >>> int(y["terminal"].sum())
    10
    """
    return ICUSepsis().sample(n_episodes, random_state=random_state)
