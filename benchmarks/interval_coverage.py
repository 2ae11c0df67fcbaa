"""How often 95% intervals for a difference between two actions hold the truth.

Run ``python -m benchmarks.interval_coverage``.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from tqdm.auto import tqdm

from skclinrl import MultiRewardQLearner, make_trajectories_from_wide

#: g3, g5, g6, g7 (the other effects are zero), then d1 and d2.
TWO_ACTION_MODELS = [
    (0, 0, 0, 0, 0.5, 0.5),
    (0, 0.01, 0, 0, 0.5, 0.5),
    (-0.5, 0.5, 0, 0.5, 0.5, 0.5),
    (-0.5, 0.5, 0, 0.49, 0.5, 0.5),
    (-0.5, 1, 0.5, 0.5, 1, 0),
    (-0.5, 0.25, 0.5, 0.5, 0.1, 0.1),
    (-0.25, 0.75, 0.5, 0.5, 0.1, 0.1),
    (0, 0.25, 0, 0.25, 0, 0),
    (0, 0.25, 0, 0.24, 0, 0),
]


@dataclass(frozen=True)
class Setting:
    name: str
    draw: Callable[[np.random.Generator], tuple[pd.DataFrame, pd.DataFrame]]
    truth: float  # of the first action in `pair` minus the second, where all features are 0
    pair: tuple[int, int]
    methods: tuple[str, ...]
    stage: int = 0
    parameters: dict = field(default_factory=dict)


def two_action_trial(model, rng, n_patients=150):
    g3, g5, g6, g7, d1, d2 = model
    x1, a1, a2 = rng.choice([-1, 1], (3, n_patients))
    x2 = np.where(rng.random(n_patients) < expit(d1 * x1 + d2 * a1), 1, -1)
    outcome = g3 * a1 + a2 * (g5 + g6 * x2 + g7 * a1) + rng.normal(size=n_patients)
    table = pd.DataFrame({"x1": x1, "a1": a1, "x1a1": x1 * a1, "x2": x2, "a2": a2, "r": outcome})
    later = {name: [None, name] for name in ("a1", "x1a1", "x2")}
    return make_trajectories_from_wide(
        table, action=["a1", "a2"], reward="r", baseline="x1", features=later
    )


def two_action_truth(model):
    """Twice the coefficient of A1, by summing over X1 and X2."""
    g3, g5, g6, g7, d1, d2 = model
    x1, a1, x2 = np.meshgrid(*[[-1, 1]] * 3)
    chance = expit(x2 * (d1 * x1 + d2 * a1)) / 2
    return float(np.sum(chance * a1 * (g3 * a1 + np.abs(g5 + g6 * x2 + g7 * a1))))


def staged_trial(n_patients, n_stages, n_actions, bonus, rng):
    """After first action 0, later action 0 earns ``bonus``; after any other, all are tied.

    So the maximum is biased upwards in one first arm more than in the other: the hard case.
    """
    actions = rng.integers(n_actions, size=(n_stages, n_patients))
    table = pd.DataFrame(actions.T).add_prefix("a").assign(first=actions[0] == 0)
    table[[f"x{stage}" for stage in range(n_stages)]] = rng.normal(size=(n_patients, n_stages))
    earned = bonus * (actions[0] == 0) * (actions == 0) * (np.arange(n_stages) > 0)[:, None]
    earned = earned + 0.5 * table["x0"].to_numpy() + rng.normal(size=actions.shape)
    rewards = [f"r{stage}" for stage in range(n_stages)]
    table[rewards] = earned.T
    rewards[0] = None
    features = {"x": [f"x{stage}" for stage in range(n_stages)]}
    features["first"] = [None] + ["first"] * (n_stages - 1)
    names = [f"a{stage}" for stage in range(n_stages)]
    return make_trajectories_from_wide(
        table, action=names, reward={"r": rewards}, baseline="x0", features=features
    )


def settings():
    for number, model in enumerate(TWO_ACTION_MODELS, 1):
        yield Setting(
            f"Two actions, model {number}",
            partial(two_action_trial, model),
            two_action_truth(model),
            (1, -1),
            ("auto", "bootstrap", "m_out_of_n"),
            parameters={"tailoring_features": {1: ["x2", "a1"]}},
        )
    for name, shape, bonus in [
        ("Five actions, all tied", (500, 2, 5), 0),
        ("Five actions, tied after four first arms", (500, 2, 5), 1),
        ("Three stages, tied after one first arm", (300, 3, 2), 1),
    ]:
        draw = partial(staged_trial, *shape, bonus)
        yield Setting(
            name, draw, bonus * (shape[1] - 1), (0, 1), ("auto", "bootstrap", "m_out_of_n")
        )
    draw = partial(staged_trial, 500, 2, 5, 1)
    yield Setting("Five actions, last stage", draw, 0, (0, 1), ("auto", "bootstrap"), stage=1)


def measure(setting, n_trials, n_bootstrap, rng):
    """Each method's coverage and mean width."""
    found = []
    for _ in tqdm(range(n_trials), desc=setting.name, leave=False, disable=None):
        X, y = setting.draw(rng)
        model = MultiRewardQLearner(**setting.parameters).fit(X, y)
        origin = pd.DataFrame(0.0, [0], X.columns)
        for method in setting.methods:
            interval = model.compare_actions(
                origin,
                *setting.pair,
                stage=setting.stage,
                method=method,
                n_bootstrap=n_bootstrap,
                random_state=rng,
            )
            found.append(interval.iloc[0].tolist()[3:])
    lower, upper, used = np.array(found, dtype=object).reshape(n_trials, -1, 3).transpose(2, 0, 1)
    coverage = ((lower <= setting.truth) & (setting.truth <= upper)).mean(axis=0)
    cells = [
        f"{c:.3f} ({w:.2f})" for c, w in zip(coverage, (upper - lower).mean(axis=0), strict=True)
    ]
    return used[0, 0], dict(zip(setting.methods, cells, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=800)
    parser.add_argument("--n-bootstrap", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2011)
    parser.add_argument("--only", default="", help="run the settings whose name contains this")
    args = parser.parse_args()
    print("| Setting | Truth | Default method | Default | Plain bootstrap | m-out-of-n |")
    print("|---|---|---|---|---|---|")
    for number, setting in enumerate(settings()):
        if args.only in setting.name:
            rng = np.random.default_rng([args.seed, number])
            default, cells = measure(setting, args.trials, args.n_bootstrap, rng)
            shown = [cells.get(method, "") for method in ("auto", "bootstrap", "m_out_of_n")]
            row = [setting.name, f"{round(setting.truth, 4) + 0.0:g}", default, *shown]
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
