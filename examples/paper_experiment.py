"""Run the protocol of Jagannatha, Thomas and Yu (2018), and print its Table 1 beside our defaults.

The paper's own figures need the credentialed MIMIC-III, and are not reproduced here. Without a
folder this runs on simulated patients, where the true values are known.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from skclinrl import (
    CarryForwardImputer,
    CMAESPolicySearch,
    DefaultBehaviorPolicy,
    EpisodeKFold,
    FittedQIteration,
    KDEBehaviorPolicy,
    OverlapWarning,
    SigmaScaler,
    WISEvaluator,
    bootstrap,
    cross_fit_propensity,
    episode_train_test_split,
    importance_sampling,
)
from skclinrl.datasets import VentilationSimulator, load_mimic_ventilation

N_EPISODES, N_TEST = 4436, 600
MIXING = 0.5
ALGORITHM_1 = {"clip": (1e-20, 1e3), "bound": "bootstrap", "n_bootstrap": 1000}
QUICK = {"max_iter": 3, "tol": 0}

# The paper names the parameters that it tunes, but not their values.
PAPER_FQI = FittedQIteration(solver="sgd", gamma=0.9, pessimism=0, min_support=0, random_state=0)
FQI_GRID = [
    {"learning_rate": 0.5, "learning_rate_schedule": "invscaling", "l2_penalty": 1},
    {"learning_rate": 0.5, "learning_rate_schedule": "exponential", "l2_penalty": 100},
    {"learning_rate": 0.1, "learning_rate_schedule": "constant", "l2_penalty": 10},
]
PAPER_CMA = CMAESPolicySearch(objective="wis", head="independent", mixing=MIXING, random_state=0)
CMA_GRID = [{"sigma": 0.5}, {"sigma": 2.0}, {"sigma": 8.0}]


def say(message):
    print(f"[{time.process_time():4.0f} CPU s] {message}", file=sys.stderr, flush=True)


def hold_out_test_set(X, y):
    """600 episodes, or the paper's share of a smaller cohort. No patient is on both sides."""
    n_episodes = len(X.index.unique("episode"))
    share = N_TEST / max(n_episodes, N_EPISODES)
    if n_episodes < N_EPISODES:
        print(f"With only {n_episodes:,} episodes, the test set is scaled down to {share:.1%}.")
    return episode_train_test_split(X, y, test_size=share, random_state=0)


def tune(learner, grid, X, y):
    """The candidate with the best score on validation episodes: TD error for FQI, else WIS."""
    X_fit, X_check, y_fit, y_check = episode_train_test_split(X, y, test_size=0.1, random_state=0)
    candidates = [clone(learner).set_params(**choice).fit(X_fit, y_fit) for choice in grid]
    best = np.argmax([candidate.score(X_check, y_check) for candidate in candidates])
    say(f"{type(learner).__name__}: chose {grid[best]}, after {candidates[best].n_iter_} epochs")
    return candidates[best]


def paper_recipe(X, y, quick):
    """Each method's fitted policy, its model of the clinicians, and the evaluator's options."""
    kde = KDEBehaviorPolicy(sharpness=1, prior_weight=0, max_iter=10 if quick else 500)
    y = cross_fit_propensity(kde, X, y, cv=EpisodeKFold(2))  # for the search's own objective
    kde.fit(X, y)
    say("Fitted the KDE")
    for name, learner, grid in ("CMA-ES", PAPER_CMA, CMA_GRID), ("FQI", PAPER_FQI, FQI_GRID):
        learner = clone(learner).set_params(**QUICK if quick else {"max_iter": 100})
        yield f"Paper's {name}", tune(learner, grid[:2] if quick else grid, X, y), kde, ALGORITHM_1


def our_defaults(X, y, quick):
    """As :func:`paper_recipe`, with nothing tuned and nothing set."""
    clinicians = DefaultBehaviorPolicy(random_state=0).fit(X, y)
    say("Fitted the default model of the clinicians")
    limits = QUICK if quick else {}
    for name, learner in ("CMA-ES", CMAESPolicySearch), ("FQI", FittedQIteration):
        yield f"Default {name}", learner(random_state=0, **limits).fit(X, y), clinicians, {}


def estimates(policy, clinicians, options, X_train, y_train, X_test, y_test):
    """The paper's three columns, the effective sample size, and whether a gain is claimed."""
    frozen = FrozenEstimator(policy), FrozenEstimator(clinicians)
    evaluator = WISEvaluator(*frozen, mixing=MIXING, random_state=0, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", OverlapWarning)  # the table shows the effective episodes
        result = evaluator.fit(X_train, y_train).evaluate(X_test, y_test)
    arrays, rewards = result.arrays, y_test["reward"].to_numpy()
    plain = importance_sampling(arrays.log_ratios, rewards, arrays.lengths, clip=evaluator.clip)
    means = [np.nanmean(bootstrap(one, random_state=0)) for one in (arrays.estimate, plain)]
    # The paper claims a gain where the lower bound is above the clinicians' mean.
    claimed = result.lower_bound > result.behavior_value if options else result.gain_shown
    cells = [f"{value:.4f}" for value in (result.lower_bound, *means)]
    return [*cells, f"{result.effective_sample_size:.1f}", "yes" if claimed else "no"]


def truth(simulator, policy, n_rollouts):
    """The values of the mixture and of the policy alone, with their standard errors."""
    cells = []
    for mixing in (MIXING, 1.0):
        returns = simulator.returns(policy, mixing=mixing, n_episodes=n_rollouts, random_state=1)
        cells.append(f"{returns.mean():.2f} +/- {returns.std() / n_rollouts**0.5:.2f}")
    return cells


def print_table(header, rows):
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in [header, ["-" * width for width in widths], *rows]:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="MIMIC-III or MIMIC-IV tables")
    parser.add_argument("--quick", action="store_true", help="a few episodes and epochs")
    arguments = parser.parse_args()
    quick, simulated = arguments.quick, arguments.folder is None
    print("The paper's own figures need the credentialed MIMIC-III and are not reproduced here.")

    if simulated:
        simulator = VentilationSimulator(max_steps=90) if quick else VentilationSimulator()
        X, y = simulator.sample(30 if quick else N_EPISODES, random_state=0)
        y = y.drop(columns="propensity")  # every method has to estimate it, as in the paper
    else:
        timing = {"interval": "24h"} if quick else {"decisions": "changes"}
        X, y, _ = load_mimic_ventilation(arguments.folder, return_report=True, **timing)
    X_train, X_test, y_train, y_test = hold_out_test_set(X, y)
    prepare = make_pipeline(CarryForwardImputer(), SigmaScaler()).fit(X_train)
    X_train, X_test = prepare.transform(X_train), prepare.transform(X_test)

    n_rollouts, returns = 20 if quick else 2000, y_test["reward"].groupby("episode").sum()
    header = ["Method", "WIS CB", "WIS mean", "IS mean", "Effective episodes", "Gain claimed"]
    rows = [["Clinicians", "", "", f"{returns.mean():.4f}", str(len(returns)), ""]]
    if simulated:
        header += ["True, mixed", "True, alone"]
        rows[0] += truth(simulator, None, n_rollouts)
    for recipe in paper_recipe, our_defaults:
        for name, policy, *judge in recipe(X_train, y_train, quick):
            rows.append([name, *estimates(policy, *judge, X_train, y_train, X_test, y_test)])
            say(f"{name}: evaluated")
            if simulated:
                rows[-1] += truth(simulator, make_pipeline(prepare, policy), n_rollouts)
                say(f"{name}: rolled out")
    print(f"\n{len(returns):,} test episodes; each policy makes {MIXING:.0%} of the decisions.\n")
    print_table(header, rows)


if __name__ == "__main__":
    main()
