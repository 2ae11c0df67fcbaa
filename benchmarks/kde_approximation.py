"""The error of the KDE's approximation, and each behaviour model's distance from the truth.

Run as ``python -m benchmarks.kde_approximation``.
"""

import argparse

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from skclinrl import CarryForwardImputer, DefaultBehaviorPolicy, KDEBehaviorPolicy, SigmaScaler
from skclinrl.datasets import VentilationSimulator
from skclinrl.trajectories.policies import action_probabilities
from skclinrl.trajectories.view import read_episodes

MIXING = 0.2


def weighted_value(target, behavior, episodes):
    """WIS for a mixture of ``target`` and the clinicians, and its standard error."""
    log_ratios = np.log(1 - MIXING + MIXING * target / behavior)
    log_weights = np.add.reduceat(log_ratios, episodes.offsets[:-1])
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    returns = np.add.reduceat(episodes.rewards[:, 0], episodes.offsets[:-1])
    value = weights @ returns
    return value, np.linalg.norm(weights * (returns - value))


def measure(n_train, n_test, seed):
    simulator = VentilationSimulator()
    X, y = simulator.sample(n_train, random_state=seed)
    X_test, y_test = simulator.sample(n_test, random_state=seed + 1000)
    episodes = read_episodes(y_test)
    logged = np.arange(len(y_test)), episodes.actions

    approximate = make_pipeline(CarryForwardImputer(), SigmaScaler(), KDEBehaviorPolicy())
    kde = approximate.fit(X, y)[-1]
    exact = clone(approximate)
    exact[-1].set_params(
        bandwidth=kde.bandwidth_,
        action_bandwidth=kde.action_bandwidth_,
        sharpness=kde.sharpness_,
        max_exact_rows=None,
    )
    models = exact.fit(X, y), approximate, DefaultBehaviorPolicy().fit(X, y), simulator.clinicians
    exact, approximate, default, true = (
        action_probabilities(model, X_test, episodes.classes) for model in models
    )
    seen = exact[logged] > 0  # an action absent from training has no estimate to compare

    def chosen(proba):
        return np.where(seen, proba[logged], true[logged])

    # The policy under evaluation: clinicians with three times the odds of ventilating.
    target = true * [3 if label.endswith("ventilated=1") else 1 for label in episodes.classes]
    target = (target / target.sum(axis=1, keepdims=True))[logged]
    errors = np.abs(chosen(approximate) / chosen(exact) - 1)
    (value, error), (approximate_value, _), (true_value, _) = (
        weighted_value(target, chosen(proba), episodes) for proba in (exact, approximate, true)
    )
    divergences = [np.log(chosen(true) / chosen(p)).mean() for p in (exact, approximate, default)]
    return [
        f"{len(X):,}",
        str(seed),
        *(f"{quantile:.2%}" for quantile in np.quantile(errors, [0.5, 0.99])),
        f"{np.abs(approximate - exact).sum(axis=1).mean() / 2:.4f}",
        f"{value:.4f} ± {error:.4f}",
        f"{approximate_value:.4f}",
        f"{true_value:.4f}",
        *(f"{divergence:.4f}" for divergence in divergences),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, nargs="+", default=[1000, 3550])
    parser.add_argument("--test-episodes", type=int, default=400)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102])
    args = parser.parse_args()
    header = ["Training rows", "Seed", "Median error", "99th percentile", "Total variation"]
    header += ["WIS, exact", "WIS, approximate", "WIS, true propensities"]
    header += ["KL, exact", "KL, approximate", "KL, default model"]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for n_train in args.episodes:
        for seed in args.seeds:
            print("|", " | ".join(measure(n_train, args.test_episodes, seed)), "|", flush=True)


if __name__ == "__main__":
    main()
