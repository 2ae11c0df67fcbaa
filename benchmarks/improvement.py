"""True values of certified and of sparse improvements: python -m benchmarks.improvement."""

import argparse
import warnings

import numpy as np
from joblib import Parallel, delayed
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from skclinrl import (
    CarryForwardImputer,
    FittedQIteration,
    SafeImprovement,
    SigmaScaler,
    SparseDepartures,
    WISEvaluator,
)
from skclinrl.datasets import ICUSepsis, VentilationSimulator


def safe_run(n_episodes, known, seed):
    """Whether a policy was certified, and its exact gain."""
    warnings.simplefilter("ignore")
    sepsis = ICUSepsis()
    X, y = sepsis.sample(n_episodes, random_state=seed)
    safe = SafeImprovement(random_state=seed).fit(X, y if known else y.drop(columns="propensity"))
    return safe.certified_, sepsis.value(safe) - sepsis.value()


def safe_table(parallel, seeds, sizes):
    print("| Episodes | Propensities | Runs | Certified and better | Certified and worse | Gain |")
    print("|---" * 6 + "|")
    for n_episodes, known in sizes:
        runs = parallel(delayed(safe_run)(n_episodes, known, seed) for seed in seeds)
        certified, gain = map(np.array, zip(*runs, strict=True))
        print(
            f"| {n_episodes:,} | {'true' if known else 'estimated'} | {len(seeds)} | "
            f"{np.mean(certified & (gain > 0)):.0%} | {np.mean(certified & (gain <= 0)):.0%} | "
            f"{f'{gain[certified].mean():+.4f}' if certified.any() else ''} |",
            flush=True,
        )


def sparse_run(seed, n_rollouts):
    """The effective sample sizes of sparse departures and of the half-and-half mixture."""
    warnings.simplefilter("ignore")
    simulator = VentilationSimulator()
    train = simulator.sample(3000, random_state=seed)
    test = simulator.sample(1500, random_state=10**6 + seed)
    learner = FittedQIteration(random_state=seed)
    learner = make_pipeline(CarryForwardImputer(), SigmaScaler(), learner).fit(*train)
    sparse = SparseDepartures(FrozenEstimator(learner)).fit(*train)
    ours, half = (
        WISEvaluator(FrozenEstimator(policy), mixing=mixing).fit(*test).evaluate(*test)
        for policy, mixing in ((sparse, 1.0), (learner, 0.5))
    )
    returns = simulator.returns(sparse, n_episodes=n_rollouts, random_state=seed)
    return ours, half, returns


def sparse_table(parallel, seeds):
    usual = VentilationSimulator().value(n_episodes=40_000)
    print("| Seed | ESS, sparse | ESS, mixing 0.5 | Ratio | True gain | Estimated gain |")
    print("|---" * 6 + "|")
    for seed, (ours, half, returns) in zip(
        seeds, parallel(delayed(sparse_run)(seed, 4000) for seed in seeds), strict=True
    ):
        sizes = ours.effective_sample_size, half.effective_sample_size
        error = returns.std() * np.sqrt(1 / len(returns) + 1 / 40_000)
        print(
            f"| {seed} | {sizes[0]:.0f} | {sizes[1]:.1f} | {sizes[0] / sizes[1]:.0f} | "
            f"{returns.mean() - usual:+.3f} ± {error:.3f} | {ours.gain:+.3f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["safe", "sparse"])
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    parallel = Parallel(options.jobs)
    seeds = range(options.first_seed, options.first_seed + options.runs)
    if options.table == "sparse":
        sparse_table(parallel, seeds)
    else:
        sizes = [(1000, True), (5000, True), (20_000, True), (50_000, True), (50_000, False)]
        safe_table(parallel, seeds, sizes)


if __name__ == "__main__":
    main()
