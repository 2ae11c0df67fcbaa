"""Small logged problems whose best policy is known."""

import numpy as np
import pandas as pd

from skclinrl import make_trajectories

PLAIN = {"pessimism": 0, "min_support": 0}


def bandit(means, n_rows=2000, shares=None, noise=0.5, seed=0):
    """One-step episodes; ``means(x)`` gives a column of mean rewards per action."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n_rows)
    truth = np.column_stack(np.broadcast_arrays(x, *means(x))[1:])
    actions = rng.choice(truth.shape[1], n_rows, p=shares)
    rewards = truth[np.arange(n_rows), actions] + noise * rng.normal(size=n_rows)
    table = pd.DataFrame({"x": x, "action": actions, "reward": rewards})
    return *make_trajectories(table, action="action", reward="reward"), truth


def episodes(step, start, n_episodes, limit, *, censor=False, seed=0):
    """Log ``step(state, rng) -> action, reward, next state or None``, for at most ``limit``."""
    rng, rows = np.random.default_rng(seed), []
    for episode in range(n_episodes):
        state = start(rng)
        for time in range(limit):
            action, reward, following = step(state, rng)
            ended = following is None or (time == limit - 1 and not censor)
            rows.append((episode, state, action, reward, ended))
            if ended:
                break
            state = following
    table = pd.DataFrame(rows, columns=["episode", "state", "action", "reward", "ended"])
    return make_trajectories(
        table, episode="episode", action="action", reward="reward", terminal="ended"
    )


def random_mdp(seed=0, censor=True):
    """Five states and three actions; each step ends the episode with chance 0.2."""
    rng = np.random.default_rng(seed)
    moves, rewards = rng.dirichlet(np.ones(5), (5, 3)).cumsum(axis=2), rng.normal(size=(5, 3))

    def step(state, rng):
        action = rng.integers(3)
        following = int(moves[state, action].searchsorted(rng.random()))
        return action, rewards[state, action], None if rng.random() < 0.2 else following

    return episodes(step, lambda rng: rng.integers(5), 400, 6, censor=censor, seed=seed)


def value_iteration(X, y, gamma, allowed=True):
    """The optimal Q of the logs' own empirical MDP."""
    last = y.index.get_level_values("step") == y["n_steps"] - 1
    states = X["state"].to_numpy().astype(int)
    table = y.assign(state=states, following=np.roll(states, -1))[~last | y["terminal"]]
    pairs = (table["state"] * 3 + table["action"]).to_numpy().astype(int)
    rewards, running = table["reward"].to_numpy(), ~table["terminal"].to_numpy()
    q = np.zeros((5, 3))
    for _ in range(500):
        best = np.where(allowed, q, -np.inf).max(axis=1)
        targets = rewards + gamma * running * best[table["following"].to_numpy()]
        q = (np.bincount(pairs, targets) / np.bincount(pairs)).reshape(5, 3)
    return q


def chain(n_episodes=200, limit=20, right=0.5, **options):
    """Six states in a line; reaching the right end pays 1."""

    def step(state, rng):
        action = int(rng.random() < right)
        following = max(state + 2 * action - 1, 0)
        return action, float(following == 5), None if following == 5 else following

    return episodes(step, lambda rng: rng.integers(5), n_episodes, limit, **options)


def weaning(chance, n_episodes=500):
    """Waiting is free, and stopping (action 1) succeeds more often once ready (state 1)."""

    def step(ready, rng):
        if rng.random() < (chance if ready else chance / 4):
            return 1, float(rng.random() < (0.9 if ready else 0.3)), None
        return 0, 0.0, ready or int(rng.random() < 0.2)

    return episodes(step, lambda rng: 0, n_episodes, 10_000)


def states(n_states=5):
    return pd.DataFrame({"state": np.arange(n_states)})
