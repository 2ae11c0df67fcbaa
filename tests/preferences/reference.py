"""Scalar Q-learning, written from the definition, and random trials to try it on."""

import numpy as np
import pandas as pd

from skclinrl import make_trajectories


def random_trial(
    n_patients=120, n_stages=2, *, n_rewards=2, n_actions=3, leaving=0.2, discrete=False, seed=0
):
    """Stage t offers the actions 10t, 10t + 2, ... Discrete trials are full of exact ties."""
    rng = np.random.default_rng(seed)
    rows, present, state = [], np.arange(n_patients), rng.normal(size=(n_patients, 2))
    for stage in range(n_stages):
        seen = np.sign(state) if discrete else state
        action = rng.permutation(len(present)) % n_actions
        effects = rng.normal(size=(n_actions, 3, n_rewards))[action]
        rewards = effects[:, 0] + np.einsum("np,npr->nr", seen, effects[:, 1:])
        rewards += rng.normal(size=rewards.shape)
        if discrete:
            rewards = np.sign(rewards) * (action[:, None] > 1)  # the first two earn nothing
        table = pd.DataFrame(rewards).add_prefix("r")
        rows.append(
            table.assign(id=present, t=stage, u=seen[:, 0], v=seen[:, 1], a=10 * stage + 2 * action)
        )
        stays = rng.random(len(present)) >= leaving
        state = (0.6 * state + 0.3 * action[:, None] + rng.normal(size=state.shape))[stays]
        present = present[stays]
    return pd.concat(rows, ignore_index=True)


def build(table, **options):
    rewards = [name for name in table.columns if name[0] == "r" and name[1:].isdigit()]
    return make_trajectories(table, episode="id", time="t", action="a", reward=rewards, **options)


def least_squares(features, outcome, query):
    centre = features.mean(axis=0)
    slopes = np.linalg.lstsq(features - centre, outcome - outcome.mean(), rcond=1e-10)[0]
    return outcome.mean() + (query - centre) @ slopes


def scalar_q(X, y, weights, *, gamma=1.0, allowed=None, regress=least_squares):
    """Q of every row and action, by one backward induction at one preference."""
    if np.ndim(weights) == 0:
        weights = [1 - weights, weights]
    steps, episodes = (y.index.get_level_values(name).to_numpy() for name in ("step", "episode"))
    decided = (y["terminal"] | (steps < y["n_steps"] - 1)).to_numpy()
    rewards, actions = y.filter(regex="^reward").to_numpy() @ weights, y["action"].to_numpy()
    classes = sorted(set(actions[decided]))
    q, value = np.full((len(y), len(classes)), -np.inf), {}
    for step in sorted(set(steps[decided]), reverse=True):
        here = steps == step
        features = X.loc[:, X[here].notna().any()].to_numpy(dtype=float)
        outcome = rewards + gamma * np.array([value.get(episode, 0) for episode in episodes])
        for column, label in enumerate(classes):
            given = here & decided & (actions == label)
            if given.any():
                q[here, column] = regress(features[given], outcome[given], features[here])
        if allowed is not None:
            q[~allowed] = -np.inf
        value = dict(zip(episodes[here], q[here].max(axis=1), strict=True))
    return q
