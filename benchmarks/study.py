"""Time and memory of the whole default study, at multiples of the paper's size.

Run one size per process, so that the peak memory is its own: python -m benchmarks.study --scale 10
"""

import argparse
import resource
import sys
import time
from contextlib import contextmanager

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
from skclinrl.datasets import VentilationSimulator


@contextmanager
def stage(name):
    start, cpu = time.perf_counter(), time.process_time()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    print(f"| {name} | {seconds:.1f} | {cpu:.1f} | {gigabytes:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    simulator = VentilationSimulator()
    print("| Stage | Seconds | CPU seconds | Peak so far (GB) |\n|---|---|---|---|")
    with stage("Simulating the data (not counted)"):
        X, y = simulator.sample(round(4436 * parser.parse_args().scale), random_state=0)
    with stage("Whole study"):
        with stage("Cross-fitted KDE propensities"):
            clinicians = make_pipeline(CarryForwardImputer(), SigmaScaler(), KDEBehaviorPolicy())
            y = cross_fit_propensity(clinicians, X, y)
        with stage("Three-point search, and the refit"):
            X, X_test, y, y_test = episode_train_test_split(X, y, test_size=0.3, random_state=0)
            search = GridSearchCV(
                make_pipeline(
                    CarryForwardImputer(), SigmaScaler(), FittedQIteration(random_state=0)
                ),
                {"fittedqiteration__l2_penalty": [1, 10, 100]},
                scoring=wis_scorer(mixing=0.2),
                cv=EpisodeKFold(3),
            )
            evaluator = WISEvaluator(search, mixing=0.2).fit(X, y)
        with stage("Evaluation"):
            result = evaluator.evaluate(X_test, y_test)
    print(f"\n{result}\nTrue value: {simulator.value(evaluator.policy_, mixing=0.2):.3f}")


if __name__ == "__main__":
    main()
