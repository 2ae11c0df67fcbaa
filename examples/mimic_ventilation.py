"""Learn a sedation and ventilation policy from a MIMIC folder, and evaluate it on other patients.

The open demos hold a few dozen ventilated stays, which is too few to show a gain.
"""

import argparse
from pathlib import Path

from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skclinrl import (
    CarryForwardImputer,
    EpisodeKFold,
    FittedQIteration,
    KDEBehaviorPolicy,
    SigmaScaler,
    WISEvaluator,
    cross_fit_propensity,
    episode_train_test_split,
    wis_scorer,
)
from skclinrl.datasets.mimic import load_mimic_ventilation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="MIMIC-III's tables, or MIMIC-IV's hosp and icu")
    parser.add_argument("--quick", action="store_true", help="one decision a day, one candidate")
    arguments = parser.parse_args()

    interval, penalties = ("24h", [10]) if arguments.quick else ("4h", [1, 10, 100])
    X, y, report = load_mimic_ventilation(arguments.folder, interval=interval, return_report=True)
    print(report[report["rows"] > 0].to_string(), end="\n\n")

    clinicians = make_pipeline(CarryForwardImputer(), SigmaScaler(), KDEBehaviorPolicy())
    y = cross_fit_propensity(clinicians, X, y)
    X_train, X_test, y_train, y_test = episode_train_test_split(X, y, test_size=0.3, random_state=0)

    policy = make_pipeline(CarryForwardImputer(), SigmaScaler(), FittedQIteration(random_state=0))
    search = GridSearchCV(
        policy,
        {"fittedqiteration__l2_penalty": penalties},
        scoring=wis_scorer(mixing=0.2),
        cv=EpisodeKFold(3),
    )
    evaluator = WISEvaluator(search, mixing=0.2, random_state=0).fit(X_train, y_train)
    print(evaluator.evaluate(X_test, y_test))


if __name__ == "__main__":
    main()
