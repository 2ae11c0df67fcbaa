"""From the rewards in ``y`` to one number per decision, and one return per episode."""

from typing import Any

import numpy as np

from skclinrl._typing import Array
from skclinrl.trajectories.policies import final_step
from skclinrl.trajectories.view import Episodes


def preference_weights(preference: Any, n_rewards: int) -> Array:
    """The weight of each reward, of shape (n_rewards,).

    With two rewards a number is the weight on the second. Otherwise give one weight per reward;
    they are used as they are. None weighs all rewards equally.

    >>> preference_weights(0.25, 2)
    array([0.75, 0.25])
    """
    if preference is None or (n_rewards == 1 and np.ndim(preference) == 0):
        return np.full(n_rewards, 1 / n_rewards)
    weights = np.asarray(preference, dtype=float)
    if weights.ndim == 0 and n_rewards == 2:
        weights = np.array([1 - weights, weights])
    valid = np.isfinite(weights).all() and (weights >= 0).all() and weights.any()
    if weights.shape != (n_rewards,) or not valid:
        number = "a number from 0 to 1, or " if n_rewards == 2 else ""
        raise ValueError(
            f"With {n_rewards} reward(s), preference must be {number}a vector of {n_rewards} "
            f"non-negative weights; got {preference!r}."
        )
    return weights


def reward_weights(episodes: Episodes, preference: Any, policy: Any) -> Array:
    """The weights at ``preference``, or else at the policy's own, on the policy's reward scale."""
    n_rewards = len(episodes.reward_names)
    if n_rewards == 1:
        return np.ones(1)
    learner, _ = final_step(policy)
    if preference is None and not hasattr(learner, "preference"):
        raise ValueError(
            f"y has several rewards {list(episodes.reward_names)}. Say how to weigh them with "
            "preference=..., or pass one reward to make_trajectories."
        )
    weights = preference_weights(
        learner.preference if preference is None else preference, n_rewards
    )
    return weights / np.asarray(getattr(learner, "reward_scale_", 1.0))


def discount(rewards: Array, steps: Array, gamma: float) -> Array:
    """Each reward as it counts towards its episode's return."""
    return rewards if gamma == 1 else rewards * gamma**steps
