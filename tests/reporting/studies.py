"""Small studies for the displays and the report to show."""

import warnings
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from skclinrl import (
    MultiRewardQLearner,
    OverlapWarning,
    WISEvaluator,
    episode_train_test_split,
    make_trajectories,
)
from skclinrl.datasets import DosingSimulator

AWKWARD = ["_first", "$5 or $\\frac{", "<script>alert(1)</script>", "観察\x07"]
DRUGS = [f"continuous infusion of sedative number {i}" for i in range(7)]


class Always:
    """A deterministic policy."""

    def __init__(self, action):
        self.classes_ = np.array([action])

    def predict_proba(self, X):
        return np.ones((len(X), 1))


def records(actions, n_episodes=80, n_steps=3):
    """Uniformly random ``actions`` (a table of the combinations), with a reward at every step."""
    rng, n = np.random.default_rng(0), n_episodes * n_steps
    chosen = np.resize(np.arange(len(actions)), n)[rng.permutation(n)]
    table = actions.iloc[chosen].reset_index(drop=True)
    table["stay"] = [f"MRN{9000 + i // n_steps}" for i in range(n)]
    table["time"] = pd.Timestamp("2031-05-17") + pd.to_timedelta(np.arange(n), "h")
    table["age"], table["_cost $a$"] = rng.normal(size=(2, n))
    angle = np.linspace(0, np.pi / 2, len(actions))[chosen]
    table["_relief $x$"] = np.cos(angle) * (3 + table["age"] / 2) + rng.normal(0, 0.05, n)
    table["<b>sleep</b>"] = 3 * np.sin(angle) + rng.normal(0, 0.05, n)
    return table.assign(chance=1 / len(actions))


def trajectories(actions, reward="_relief $x$", **size):
    action = list(actions) if actions.shape[1] > 1 else actions.columns[0]
    return make_trajectories(
        records(actions, **size),
        episode="stay",
        time="time",
        action=action,
        reward=reward,
        features=["age", "_cost $a$"],
        propensity="chance",
    )


def single(labels):
    return pd.DataFrame({"drug": labels})


def joint():
    """75 combinations of seven yes-or-no decisions with long names."""
    return pd.DataFrame(list(product((0, 1), repeat=7))[:75], columns=DRUGS)


def evaluate(policy, X, y, **options):
    """The evaluator, the held-out data and the result."""
    X_train, X_test, y_train, y_test = episode_train_test_split(X, y, test_size=0.5, random_state=0)
    evaluator = WISEvaluator(policy, **options).fit(X_train, y_train)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", OverlapWarning)
        return evaluator, X_test, y_test, evaluator.evaluate(X_test, y_test)


def _constant_reward():
    X, y = trajectories(single([0.5, 2.5]))
    return evaluate(Always(2.5), X, y.assign(reward=0.1), mixing=0.3)


def _censored():
    table = records(single([*"ab"]))
    table["ended"] = (table.index % 3 == 2) & (table.index % 12 != 2)
    names = {"episode": "stay", "action": "drug", "propensity": "chance", "terminal": "ended"}
    X, y = make_trajectories(table, reward="<b>sleep</b>", features=["age"], **names)
    return evaluate(Always("a"), X, y, mixing=0.5, censoring="ipcw")


def _doses():
    simulator = DosingSimulator(max_steps=3)
    return evaluate(simulator.clinicians, *simulator.sample(40, random_state=0))


EVALUATIONS = {
    "awkward names": lambda: evaluate(
        LogisticRegression(), *trajectories(single(AWKWARD)), behavior_policy=DummyClassifier()
    ),
    "75 joint actions": lambda: evaluate(
        DummyClassifier(), *trajectories(joint(), n_episodes=300), mixing=0.5
    ),
    "zero weights": lambda: evaluate(Always("a"), *trajectories(single([*"ab"]))),
    "only zero weights": lambda: evaluate(
        Always("a"), *trajectories(single([*"ab"]), n_episodes=6, n_steps=30), clip=(1e-20, 1e3)
    ),
    "one action": lambda: evaluate(Always(True), *trajectories(single([True]), n_episodes=2)),
    "constant reward": _constant_reward,
    "censored": _censored,
    "doses": _doses,
}


@cache
def evaluation(name):
    return EVALUATIONS[name]()


TRIALS = {"awkward names": single(AWKWARD), "75 joint actions": joint(), "one action": single([7])}


@cache
def trial(name):
    """The model, ``X`` and ``y`` of a one-stage trial with two rewards."""
    actions, rewards = TRIALS[name], ["_relief $x$", "<b>sleep</b>"]
    X, y = trajectories(actions, rewards, n_episodes=max(120, 12 * len(actions)), n_steps=1)
    return MultiRewardQLearner().fit(X, y), X, y
