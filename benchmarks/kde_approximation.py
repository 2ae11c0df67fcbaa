"""The error of the KDE's approximation, and each behaviour model's distance from the truth.

Run as ``python -m benchmarks.kde_approximation``.
"""

import argparse

import numpy as np
from sklearn.pipeline import make_pipeline

from skclinrl import CarryForwardImputer, DefaultBehaviorPolicy, KDEBehaviorPolicy, SigmaScaler
from skclinrl.behavior.cross_fitting import behavior_probabilities
from skclinrl.behavior.kde import MAX_EXACT_ROWS
from skclinrl.datasets import VentilationSimulator
from skclinrl.trajectories.policies import action_probabilities
from skclinrl.trajectories.view import read_episodes

MIXING = 0.2
#: Enough to keep the weights from collapsing, while the kernels still decide nearly every row.
PRIOR_WEIGHT = 30


def weighted_value(target, behavior, episodes):
    """WIS for a mixture of ``target`` and the clinicians, with its standard error and its ESS."""
    log_ratios = np.log(1 - MIXING + MIXING * target / behavior)
    log_weights = np.add.reduceat(log_ratios, episodes.offsets[:-1])
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    returns = np.add.reduceat(episodes.rewards[:, 0], episodes.offsets[:-1])
    value = weights @ returns
    error = np.linalg.norm(weights * (returns - value))
    return [f"{value:.3f} ± {error:.3f}", f"{1 / (weights @ weights):.0f}"]


def measure(n_train, n_test, seed):
    """Yield a line of the table for each model."""
    simulator = VentilationSimulator()
    X, y = simulator.sample(n_train, random_state=seed)
    X_test, y_test = simulator.sample(n_test, random_state=seed + 1000)
    episodes = read_episodes(y_test)
    logged = np.arange(len(y_test)), episodes.actions
    true = action_probabilities(simulator.clinicians, X_test, episodes.classes)
    # The policy under evaluation: clinicians with three times the odds of ventilating.
    target = true * [3 if label.endswith("ventilated=1") else 1 for label in episodes.classes]
    target, true = (target / target.sum(axis=1, keepdims=True))[logged], true[logged]

    def propensities(model):
        fitted = make_pipeline(CarryForwardImputer(), SigmaScaler(), model).fit(X, y)
        return np.exp(behavior_probabilities(fitted, X_test, episodes)[0])

    plain = KDEBehaviorPolicy(sharpness=1, prior_weight=0)
    found = {"true propensities": true, "plain KDE": propensities(plain)}
    for name, limit in {"exact": None, "approximate": MAX_EXACT_ROWS}.items():
        model = KDEBehaviorPolicy(
            bandwidth=plain.bandwidth_,
            action_bandwidth=plain.action_bandwidth_,
            prior_weight=PRIOR_WEIGHT,
            max_exact_rows=limit,
        )
        found[f"small prior, {name}"] = propensities(model)
    found["default KDE"] = propensities(KDEBehaviorPolicy())
    found["default model"] = propensities(DefaultBehaviorPolicy())
    errors = np.abs(found["small prior, approximate"] / found["small prior, exact"] - 1)
    quantiles = " / ".join(f"{error:.2%}" for error in np.quantile(errors, [0.5, 0.99]))
    for name, estimate in found.items():
        yield [
            f"{len(X):,}",
            name,
            f"{np.log(true / estimate).mean():.4f}",
            *weighted_value(target, estimate, episodes),
            quantiles if name.endswith("approximate") else "",
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, nargs="+", default=[1000, 3550])
    parser.add_argument("--test-episodes", type=int, default=300)
    parser.add_argument("--seed", type=int, default=201)
    args = parser.parse_args()
    header = ["Training rows", "Model", "KL", "WIS", "ESS", "Error, median / 99th percentile"]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for n_train in args.episodes:
        for line in measure(n_train, args.test_episodes, args.seed):
            print("|", " | ".join(line), "|", flush=True)


if __name__ == "__main__":
    main()
