"""Learn a sedation and ventilation policy from simulated records, and see how far to trust it.

It prints the evaluation and the simulator's true values, and writes an HTML report.
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skclinrl import (
    CarryForwardImputer,
    EpisodeKFold,
    FittedQIteration,
    KDEBehaviorPolicy,
    PolicyEvaluation,
    SigmaScaler,
    WISEvaluator,
    cross_fit_propensity,
    episode_train_test_split,
    make_trajectories,
    split_actions,
    wis_scorer,
)
from skclinrl.datasets import VentilationSimulator, make_ventilation
from skclinrl.reporting import (
    DepartureDisplay,
    LogWeightDisplay,
    PolicyComparisonDisplay,
    write_report,
)

MIXING = 0.2  # the policy makes this share of the decisions, and the clinicians the rest
SEDATIVES = ["propofol", "fentanyl", "midazolam", "dexmedetomidine", "lorazepam", "morphine"]


def simulate_table(n_stays: int) -> pd.DataFrame:
    """One row per decision, as a hospital would have it: with gaps, and without propensities."""
    X, y = make_ventilation(n_stays, random_state=0)
    table = pd.concat([X, split_actions(y["action"]), y["reward"]], axis=1).droplevel("step")
    return table.rename_axis(["stay", "hour"]).reset_index()


def print_truth(evaluator: WISEvaluator, result: PolicyEvaluation, n_rollouts: int) -> float:
    """Run the policy on new simulated patients, as no real study can. Returns the true gain."""
    rows = {
        "Clinicians": (None, 0.0, f"{result.behavior_value:.2f}"),
        f"Mixture ({MIXING:g} policy)": (evaluator.policy_, MIXING, f"{result.value:.2f}"),
        "Policy alone": (evaluator.policy_, 1.0, "-"),
    }
    print(f"\n{'':<24}{'Estimated':>10}   True ({n_rollouts:,} new patients, +/- standard error)")
    values = []
    for name, (policy, mixing, estimate) in rows.items():
        returns = VentilationSimulator().returns(
            policy, mixing=mixing, n_episodes=n_rollouts, random_state=1
        )
        values.append(returns.mean())
        error = returns.std() / n_rollouts**0.5
        print(f"{name:<24}{estimate:>10}   {returns.mean():5.2f} +/- {error:.2f}")
    return values[1] - values[0]


def save_picture(result: PolicyEvaluation, true_gain: float, path: Path) -> None:
    """Three of the displays side by side."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.2), layout="constrained")
    changes, weights, gain = figure.subplots(1, 3)
    DepartureDisplay.from_evaluation(result, max_rows=7, ax=changes)
    LogWeightDisplay.from_evaluation(result, ax=weights)
    PolicyComparisonDisplay.from_evaluation(result, ax=gain)
    style = {"arrowprops": {"arrowstyle": "->"}, "backgroundcolor": "white", "ha": "center"}
    gain.annotate("true gain", (true_gain, 0.02), (true_gain, 0.3), **style)
    titles = "What would change", "How the episodes are weighted", "Whether it would help"
    for ax, title in zip(figure.axes, titles, strict=True):
        ax.set_title(title, y=1.1)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few stays, to see that it runs")
    parser.add_argument("--report", type=Path, default="report.html", help="default: %(default)s")
    parser.add_argument("--picture", type=Path, help="also save a PNG (needs matplotlib)")
    arguments = parser.parse_args()
    n_stays, n_rollouts = (24, 30) if arguments.quick else (1000, 2000)

    print(f"Modelling the clinicians in {n_stays:,} simulated stays...", flush=True)
    table, actions = simulate_table(n_stays), [*SEDATIVES, "ventilated"]
    X, y = make_trajectories(table, episode="stay", time="hour", action=actions, reward="reward")
    clinicians = make_pipeline(CarryForwardImputer(), SigmaScaler(), KDEBehaviorPolicy())
    y = cross_fit_propensity(clinicians, X, y)
    X_train, X_test, y_train, y_test = episode_train_test_split(X, y, test_size=0.3, random_state=0)

    print("Learning a policy...\n", flush=True)
    policy = make_pipeline(CarryForwardImputer(), SigmaScaler(), FittedQIteration(random_state=0))
    search = GridSearchCV(
        policy,
        {"fittedqiteration__l2_penalty": [10] if arguments.quick else [1, 10, 100]},
        scoring=wis_scorer(mixing=MIXING),
        cv=EpisodeKFold(3),
    )
    evaluator = WISEvaluator(search, mixing=MIXING).fit(X_train, y_train)
    result = evaluator.evaluate(X_test, y_test)
    print(result)
    write_report(
        result,
        arguments.report,
        estimator=evaluator,
        behavior_policy=clinicians,
        title="Sedation and ventilation in simulated patients",
    )

    true_gain = print_truth(evaluator, result, n_rollouts)
    if arguments.picture:
        save_picture(result, true_gain, arguments.picture)
    print(f"\nThe report is in {arguments.report}.")


if __name__ == "__main__":
    main()
