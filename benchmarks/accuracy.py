"""Each estimator's root mean squared error on long episodes: python -m benchmarks.accuracy."""

import argparse
import warnings

import numpy as np
from joblib import Parallel, delayed

from benchmarks.coverage_problems import (
    ALWAYS,
    Drug,
    Ventilation,
    sepsis_policy,
    ventilation_policy,
)
from skclinrl import WISEvaluator, policy_value
from skclinrl.datasets import ICUSepsis
from skclinrl.evaluation.settings import METHODS


def settings():
    """Name, problem, episodes, policy and mixing."""
    steady = ventilation_policy(sharpness=8)
    hasty = ventilation_policy(midazolam=1.0, ventilated=-1.0)
    return [
        ("Ventilation, better policy", Ventilation(), 600, steady, 0.5),
        ("Ventilation, better policy", Ventilation(), 600, steady, 0.2),
        ("Ventilation, worse policy", Ventilation(), 600, hasty, 1.0),
        ("Drug, 100 steps", Drug(0.5, 1.0, horizon=100), 300, ALWAYS, 0.5),
        ("ICU-Sepsis, 9 steps", ICUSepsis(), 2000, sepsis_policy(1, 0.1), 0.5),
    ]


def line(name, problem, n_episodes, policy, mixing, seeds):
    warnings.simplefilter("ignore")
    estimates = []
    for seed in seeds:
        X, y = problem.sample(n_episodes, random_state=seed)
        evaluator = WISEvaluator(policy, mixing=mixing, bound="t").fit(X, y)
        ours = evaluator.compare(X, y, baselines=False).loc["policy", "value"]
        estimates.append([policy_value(policy, X, y, mixing=mixing, clip=(1e-20, 1e3)), *ours])
    errors = np.array(estimates) - problem.value(policy, mixing=mixing)
    rmse = np.sqrt(np.mean(errors**2, axis=0))
    cells = " | ".join(f"{error:.3f}" for error in rmse)
    return f"| {name} | {n_episodes} | {mixing:g} | {cells} | {rmse[1:].min() / rmse[0]:.2f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.runs)
    print(f"| Problem | Episodes | Mixing | clipped wis | {' | '.join(METHODS)} | Best / clipped |")
    print("|---" * (len(METHODS) + 5) + "|")
    jobs = (delayed(line)(*setting, seeds) for setting in settings())
    for text in Parallel(options.jobs, return_as="generator")(jobs):
        print(text, flush=True)


if __name__ == "__main__":
    main()
