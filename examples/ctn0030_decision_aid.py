"""A decision aid from CTN-0030, a real two-phase trial in prescription-opioid dependence.

In each phase, patients were randomized to enhanced (EMM) or standard (SMM) medical management.
The rewards are weeks with a negative opioid screen, and freedom from withdrawal. They are not the
trial's endpoints, and leaving after phase 1 mixes success with drop-out, so this shows the method
and is no clinical advice.

    python examples/ctn0030_decision_aid.py FOLDER    # which holds two_stage_wide.csv
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.pipeline import make_pipeline

from skclinrl import (
    CarryForwardImputer,
    MultiRewardQLearner,
    compare_actions,
    decision_aid,
    make_trajectories_from_wide,
    preference_ranges,
)


def load_trial(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The trial as X and y. Higher is better for both rewards."""
    table = pd.read_csv(folder / "two_stage_wide.csv")
    for phase in (1, 2):
        # A few patients have no withdrawal score in a phase; they get that phase's mean.
        withdrawal, took_part = table[f"withdrawal_mean{phase}"], table[f"a{phase}"].notna()
        print(f"Phase {phase}: {(withdrawal.isna() & took_part).sum()} withdrawal scores filled in")
        table[f"comfort{phase}"] = -withdrawal.fillna(withdrawal.mean()).where(took_part)
    table["male"] = table["is_male"] == "Yes"
    table["severe_pain"] = table["pain"] == "Severe Pain"
    return make_trajectories_from_wide(
        table,
        episode="who",
        action=["a1", "a2"],
        reward={
            "abstinence": ["uds_neg_weeks1", "uds_neg_weeks2"],
            "comfort": ["comfort1", "comfort2"],
        },
        baseline=["age", "male", "severe_pain"],
        features={
            "negative_weeks": [None, "uds_neg_weeks1"],
            "withdrawal": [None, "withdrawal_mean1"],
        },
        propensity=0.5,
        previous_action=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "folder", type=Path, help="the folder with two_stage_wide.csv, or its parent"
    )
    parser.add_argument("--quick", action="store_true", help="use fewer resamples")
    args = parser.parse_args()
    folder = args.folder / "ctn0030" if (args.folder / "ctn0030").is_dir() else args.folder
    resampling = {"n_bootstrap": 200 if args.quick else 2000, "random_state": 0}

    X, y = load_trial(folder)
    learner = MultiRewardQLearner(
        tailoring_features={0: ["age", "severe_pain"], 1: ["negative_weeks", "withdrawal"]},
        reward_scale="std",  # weeks and withdrawal classes are not comparable as they stand
    )
    model = make_pipeline(CarryForwardImputer(), learner).fit(X, y)
    print(f"\nDecisions by stage:\n{learner.action_counts_}")

    some = X.iloc[:5]
    print("\nWhere each arm looks best (0 = abstinence only, 1 = comfort only):")
    print(preference_ranges(model, some).round(2))
    print("\nEMM minus SMM when both rewards weigh the same, with 95% intervals:")
    print(compare_actions(model, some, "EMM", "SMM", **resampling).round(2).to_string())

    for stage, groups in enumerate(["age", "negative_weeks"]):
        print(f"\nPhase {stage + 1}, by the estimates alone:")
        print(decision_aid(model, X, groups, stage=stage, confidence_level=None).to_string())
        print(f"\nPhase {stage + 1} decision aid, with 'or' also where the evidence is too weak:")
        print(decision_aid(model, X, groups, stage=stage, **resampling).to_string())


if __name__ == "__main__":
    main()
