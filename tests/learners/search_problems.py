"""Small problems whose best policies are known, for policy search and the actor-critic."""

import numpy as np
import pandas as pd
from scipy.special import expit

from skclinrl import make_trajectories


def states(n, seed=99):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(n, 2)), columns=["x", "z"])


def threshold_table(n=800, seed=0, labels=(0, 1)):
    """The second action is right where x > 0, but the clinicians go by z, which also pays."""
    rng = np.random.default_rng(seed)
    table = states(n, seed + 1000)
    chance = expit(table["z"].to_numpy())
    treated = rng.random(n) < chance
    return table.assign(
        drug=np.asarray(labels)[treated.astype(int)],
        reward=(treated == (table["x"] > 0)) + table["z"] + rng.normal(0, 0.3, n),
        p=np.where(treated, chance, 1 - chance),
    )


def one_step(table, action="drug", **options):
    propensity = "p" if "p" in table else None
    return make_trajectories(
        table, action=action, reward="reward", propensity=propensity, **options
    )


def share_right(policy, treatment=1):
    """How often the policy takes the right action of ``threshold_table``; clinicians: 0.5."""
    X = states(2000)
    chance = policy.predict_proba(X)[:, list(policy.classes_).index(treatment)]
    return np.where(X["x"] > 0, chance, 1 - chance).mean()


def joint_table(n=1000, seed=0):
    """Drug a is right where x > 0 and c where z > 0; a and b are never given together."""
    rng = np.random.default_rng(seed)
    table = states(n, seed + 1000)
    first, c = rng.integers(3, size=n), rng.integers(2, size=n)
    reward = 1.0 * ((first == 1) == (table["x"] > 0)) + (c == (table["z"] > 0))
    return table.assign(a=first == 1, b=first == 2, c=c, reward=reward, p=1 / 6)


def delayed_table(n=600, seed=0, censor=0.0):
    """Investing costs 1 at once and pays 3 two steps later. ``censor`` hides some payments."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(2, size=(n, 3))
    invested = actions[:, 0]
    lost = (rng.random(n) < censor) & (invested == 1)
    zero = np.zeros(n)
    table = pd.DataFrame(
        {
            "stay": np.repeat(np.arange(n), 3),
            "stage": np.tile([0.0, 1.0, 2.0], n),
            "invested": np.column_stack([zero, invested, invested]).ravel(),
            "drug": actions.ravel(),
            "reward": np.column_stack(
                [-invested, zero, np.where(lost, np.nan, 3 * invested)]
            ).ravel(),
            "ended": np.column_stack([zero, zero, ~lost]).ravel(),
            "p": 0.5,
        }
    )
    return one_step(table, episode="stay", terminal="ended")


def chance_of_investing(policy):
    return policy.predict_proba(pd.DataFrame({"stage": [0.0], "invested": [0.0]}))[0, 1]
