"""Small problems with values that can be worked out on paper."""

import numpy as np
import pandas as pd
from scipy.special import expit

from skclinrl import make_trajectories


class Fixed:
    """A policy with the same distribution in every state."""

    def __init__(self, **chances):
        self.classes_, self.chances = np.array(list(chances)), list(chances.values())

    def predict_proba(self, X):
        return np.tile(self.chances, (len(X), 1))


def ward_table(n_episodes, seed, *, steps=3, effect=0.5, confounding=1.0, n_features=2):
    """Each step rewards ``effect`` for the drug, less a severity that also attracts the drug.

    A policy that gives the drug with chance p has the value ``steps * effect * p``.
    """
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_episodes * steps, n_features))
    severity = x.sum(axis=1) / np.sqrt(n_features)
    chance = expit(confounding * severity)
    treated = rng.random(len(x)) < chance
    stay, hour = np.divmod(np.arange(len(x)), steps)
    return (
        pd.DataFrame(x)
        .add_prefix("x")
        .assign(
            stay=stay,
            hour=hour,
            action=np.where(treated, "drug", "none"),
            reward=effect * treated - 0.5 * severity + 0.5 * rng.normal(size=len(x)),
            p=np.where(treated, chance, 1 - chance),
        )
    )


def build(table, **roles):
    defaults = {"episode": "stay", "time": "hour", "action": "action", "reward": "reward"}
    return make_trajectories(table, **defaults | {"propensity": "p"} | roles)


def ward(n_episodes, seed, **options):
    return build(ward_table(n_episodes, seed, **options))
