"""Small cohorts with known propensities."""

import numpy as np
import pandas as pd
from scipy.special import expit

from skclinrl import make_trajectories


def binary_cohort(n_rows, logit, seed, n_features=6, n_steps=1, **roles):
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(n_rows, n_features))
    chance = expit(logit(states))
    treated = rng.random(n_rows) < chance
    table = pd.DataFrame(states).add_prefix("x")
    table = table.assign(
        stay=np.arange(n_rows) // n_steps,
        drug=treated.astype(int),
        p=np.where(treated, chance, 1 - chance),
        reward=0.0,
    )
    return make_trajectories(
        table, episode="stay", action="drug", reward="reward", propensity="p", **roles
    )


def dose_cohort(n_rows, mean, seed, mixed=False):
    """Doses with standard deviation 0.5, which a bolus raises by 2."""
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(n_rows, 3))
    chance = expit(states[:, 1]) * mixed
    bolus, noise = rng.random(n_rows) < chance, rng.normal(size=n_rows)
    density = np.exp(-(noise**2) / 2) / np.sqrt(2 * np.pi) / 0.5
    table = pd.DataFrame(states).add_prefix("x")
    table = table.assign(
        rate=mean(states) + 2 * bolus + 0.5 * noise,
        p=density * np.where(bolus, chance, 1 - chance),
        reward=0.0,
    )
    if mixed:
        table["bolus"] = np.where(bolus, "yes", "no")
    action = ["rate", "bolus"] if mixed else "rate"
    return make_trajectories(
        table, action=action, continuous="rate", reward="reward", propensity="p"
    )


def divergence(model, X, y):
    """The Kullback-Leibler divergence per decision from the true policy."""
    return np.log(y["propensity"]).mean() - model.score(X, y)
