"""Problems and fixed policies with known values, for the coverage benchmark."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from skclinrl import make_trajectories, split_actions
from skclinrl.datasets import ICUSepsis, VentilationSimulator
from skclinrl.datasets.sepsis import _dynamics


class Rule:
    """A policy from a function of the features."""

    def __init__(self, classes, function):
        self.classes_, self.function = np.asarray(classes), function

    def predict_proba(self, X):
        return self.function(X)


def treat_with(chance):
    """A policy over no drug and drug."""

    def proba(X):
        treated = np.broadcast_to(chance(np.asarray(X)), len(X))
        return np.column_stack([1 - treated, treated])

    return Rule([0, 1], proba)


class Drug:
    """Independent decisions on one drug, which sicker patients get more often.

    Severity is spread over all 18 features. A ``shape`` of "product", "rule" or "ratio" adds an
    interaction to it, which a linear model of the clinicians cannot follow.
    """

    def __init__(self, effect=0.0, confounding=1.5, *, horizon=1, shape="linear", binary=False):
        self.effect, self.horizon, self.shape, self.binary = effect, horizon, shape, binary
        self.clinicians = treat_with(lambda x: expit(confounding * self.severity(x)))

    def severity(self, x):
        linear = x.sum(axis=1) / np.sqrt(18)
        if self.shape == "ratio":  # like a shock index
            return 0.5 * linear + 2 * np.tanh(np.exp(0.5 * (x[:, 3] - x[:, 4])) - 1.5) + 0.5
        if self.shape == "rule":  # at least two of three warning signs
            return 0.5 * linear + 1.5 * ((x[:, :3] > 0.5).sum(axis=1) >= 2) - 0.3
        return 0.7 * (linear + x[:, 0] * x[:, 1]) if self.shape == "product" else linear

    def mean_reward(self, x, treated):
        mean = self.effect * treated - self.severity(x)
        return (expit(mean + 1) if self.binary else mean) / self.horizon

    def sample(self, n_episodes, random_state):
        rng = np.random.default_rng(random_state)
        x = rng.normal(size=(n_episodes * self.horizon, 18))
        chance = self.clinicians.predict_proba(x)[:, 1]
        treated = rng.random(len(x)) < chance
        mean = self.mean_reward(x, treated)
        noisy = mean + rng.normal(size=len(x)) / self.horizon
        table = pd.DataFrame(x).add_prefix("x")
        table["reward"] = rng.random(len(x)) < mean if self.binary else noisy
        table["drug"], table["p"] = treated.astype(int), np.where(treated, chance, 1 - chance)
        table["stay"] = np.arange(len(x)) // self.horizon
        return make_trajectories(
            table, episode="stay", action="drug", reward="reward", propensity="p"
        )

    def value(self, policy=None, *, mixing=1.0):
        x = np.random.default_rng(0).normal(size=(500_000, 18))
        x = np.vstack([x, -x])
        usual = self.clinicians.predict_proba(x)[:, 1]
        own = usual if policy is None else policy.predict_proba(x)[:, 1]
        treated = mixing * own + (1 - mixing) * usual
        without = self.mean_reward(x, 0)
        return self.horizon * np.mean(without + treated * (self.mean_reward(x, 1) - without))


class RareHarm(Drug):
    """The drug is fatal to the sickest 5%, to whom the clinicians almost never give it."""

    def __init__(self):
        super().__init__(binary=True)
        self.clinicians = treat_with(lambda x: np.where(self.severity(x) > 1.645, 0.003, 0.6))

    def mean_reward(self, x, treated):
        return np.where(self.severity(x) > 1.645, 0.8 - 0.8 * treated, 0.8 + 0.05 * treated)


NEVER, ALWAYS = treat_with(lambda x: 0.0), treat_with(lambda x: 1.0)


def sepsis_policy(sign, min_propensity):
    """The best (sign 1) or worst (-1) policy among actions of at least that propensity."""
    dynamics = _dynamics()
    moves, usual = dynamics["tx_mat"], dynamics["expert_policy"]
    allowed = usual >= np.minimum(min_propensity, usual.max(axis=1, keepdims=True))
    values = np.eye(716)[714]
    for _ in range(100):
        chosen = np.where(allowed, sign * moves @ values, -np.inf).argmax(axis=1)
        values[:713] = moves[np.arange(713), chosen] @ values
    direction = np.random.default_rng(0).normal(size=47)
    keys = dynamics["state_cluster_centers"] @ direction
    order = np.argsort(keys)

    def proba(X):
        states = order[keys[order].searchsorted(np.asarray(X) @ direction - 1e-9)]
        return np.eye(25)[chosen[states]]

    return Rule(ICUSepsis.clinicians.classes_, proba)


def ventilation_policy(*, sharpness=1.0, **liking):
    """The clinicians' policy, sharpened and tilted towards some of the seven decisions."""
    clinicians = VentilationSimulator.clinicians
    tilt = split_actions(clinicians.classes_)[list(liking)].to_numpy() @ list(liking.values())

    def proba(X):
        return softmax(sharpness * np.log(clinicians.predict_proba(X)) + tilt, axis=1)

    return Rule(clinicians.classes_, proba)


class Ventilation(VentilationSimulator):
    def value(self, policy=None, *, mixing=1.0):
        return (
            _rollout(None, 0.0) if policy in (None, self.clinicians) else _rollout(policy, mixing)
        )


@cache
def _rollout(policy, mixing):
    return VentilationSimulator().value(policy, mixing=mixing, n_episodes=20_000)
