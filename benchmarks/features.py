"""Seconds for each public feature, on small and on large inputs: python -m benchmarks.features."""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skclinrl as sk
from skclinrl.datasets import make_catie_like, make_ventilation
from skclinrl.reporting import write_report


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def work_on(n_patients):
    """Each feature as a function, on 100-step stays or on a two-stage trial ten times as large."""
    raw, y = make_ventilation(n_patients, random_state=1)
    X = make_pipeline(sk.CarryForwardImputer(), sk.SigmaScaler()).fit_transform(raw)
    learner = sk.FittedQIteration(random_state=0)
    pipeline = make_pipeline(sk.CarryForwardImputer(), sk.SigmaScaler(), learner)
    search = GridSearchCV(
        pipeline,
        {"fittedqiteration__l2_penalty": [10]},
        scoring=sk.wis_scorer(mixing=0.2),
        cv=sk.EpisodeKFold(2),
        refit=False,
    )
    trial = make_catie_like(10 * n_patients, random_state=1)
    tradeoffs = sk.MultiRewardQLearner().fit(*trial)

    def evaluate(**options):
        evaluator = sk.WISEvaluator(FrozenEstimator(learner), mixing=0.2, **options)
        return evaluator.fit(X, y).evaluate(X, y)

    def report():
        with tempfile.TemporaryDirectory() as folder:
            write_report(evaluate(), Path(folder) / "report.html")

    return {
        "Imputer and scaler": lambda: pipeline[:-1].fit_transform(raw),
        "History features": lambda: sk.HistoryFeatures().fit_transform(X),
        "Default behaviour model, fit": lambda: sk.DefaultBehaviorPolicy().fit(X, y),
        "KDE, fit and predict": lambda: sk.KDEBehaviorPolicy().fit(X, y).predict_proba(X),
        "FQI alone": lambda: learner.fit(X, y),
        "FQI in a Pipeline": lambda: pipeline.fit(raw, y),
        "FQI in a two-fold search": lambda: search.fit(raw, y),
        "FQI predictions": lambda: learner.predict(X),
        "Policy search": lambda: sk.CMAESPolicySearch(random_state=0).fit(X, y),
        "Actor-critic": lambda: sk.AdvantageWeightedRegression(random_state=0).fit(X, y),
        "Sparse departures": lambda: sk.SparseDepartures(random_state=0).fit(X, y),
        "Safe improvement": lambda: sk.SafeImprovement(random_state=0).fit(X, y),
        "Evaluation": evaluate,
        "Evaluation with a model of Q": lambda: evaluate(method="fdr"),
        "Evaluation and its report": report,
        "Trial: all preferences": lambda: sk.MultiRewardQLearner().fit(*trial),
        "Trial: preference ranges": lambda: tradeoffs.preference_ranges(trial[0]),
    }


def import_seconds(modules):
    command = [sys.executable, "-c", f"import {modules}"]
    return min(seconds(lambda: subprocess.run(command, check=True)) for _ in range(5))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[200, 2000], help="patients")
    sizes = parser.parse_args().sizes
    warnings.simplefilter("ignore")
    small, large = map(work_on, sizes)
    print(f"| Work | {sizes[0]:,} patients (s) | {sizes[1]:,} (s) | Ratio |\n|---|---|---|---|")
    for name in small:
        # A first run also pays for imports, and for memory that the process has not touched yet.
        first, second = (min(seconds(work[name]) for _ in range(2)) for work in (small, large))
        print(f"| {name} | {first:.3g} | {second:.3g} | {second / first:.1f} |", flush=True)
    ratio = import_seconds("skclinrl") / import_seconds("pandas, sklearn.model_selection")
    print(f"\nImporting takes {ratio:.2f} times as long as pandas and sklearn.model_selection.")


if __name__ == "__main__":
    main()
