"""True values of the policies that fitted Q iteration learns from features alone.

The defaults and the search's grid were chosen on seeds 0 to 2; this reports on seeds from 101.
"""

import argparse
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from benchmarks.d3rlpy_policy import LEARNERS, D3rlpyPolicy
from skclinrl import (
    CarryForwardImputer,
    DefaultBehaviorPolicy,
    EpisodeKFold,
    FittedQIteration,
    SigmaScaler,
    cross_fit_propensity,
    wis_scorer,
)
from skclinrl.datasets import ICUSepsis, VentilationSimulator

PROBLEMS = {
    "sepsis-5000": (ICUSepsis, 5000),
    "sepsis-50000": (ICUSepsis, 50_000),
    "ventilation-1000": (VentilationSimulator, 1000),
    "ventilation-4436": (VentilationSimulator, 4436),
}
GRID = {"fittedqiteration__l2_penalty": [10, 30], "fittedqiteration__pessimism": [0.5, 1]}


class Likeliest:
    """Always the action that the true clinicians are likeliest to take."""

    def __init__(self, clinicians):
        self.clinicians, self.classes_ = clinicians, clinicians.classes_

    def predict_proba(self, X):
        return np.eye(len(self.classes_))[self.clinicians.predict_proba(X).argmax(axis=1)]


def fqi(seed, **settings):
    learner = FittedQIteration(random_state=seed, **settings)
    return make_pipeline(CarryForwardImputer(), SigmaScaler(), learner)


def learn(name, X, y, seed):
    if name in LEARNERS:
        return D3rlpyPolicy(name, seed=seed).fit(X, y)
    if name == "plain":
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # it overrates itself, and says so
            return fqi(seed, pessimism=0, min_support=0, max_iter=100).fit(X, y)
    if name == "searched":
        clinicians = DefaultBehaviorPolicy(random_state=seed)
        y = cross_fit_propensity(clinicians, X, y, cv=EpisodeKFold(2))
        scoring = wis_scorer(mixing=0.5)
        return GridSearchCV(fqi(seed), GRID, scoring=scoring, cv=EpisodeKFold(3)).fit(X, y)
    return fqi(seed).fit(X, y)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    own = ["plain", "default", "searched"]
    parser.add_argument("--learners", nargs="+", choices=[*own, *LEARNERS], default=own[:2])
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()

    print("| Problem | Policy | Mean | Lowest | Highest |\n|---|---|---|---|---|")
    for problem in arguments.problems:
        make_process, n_episodes = PROBLEMS[problem]
        process = make_process()
        values = {
            "clinicians": [process.value()],
            "likeliest": [process.value(Likeliest(process.clinicians))],
        }
        for seed in range(101, 101 + arguments.seeds):
            X, y = process.sample(n_episodes, random_state=seed)
            for name in arguments.learners:
                policy = learn(name, X, y.drop(columns="propensity"), seed)
                values.setdefault(name, []).append(process.value(policy))
        for name, found in values.items():
            cells = " | ".join(f"{summary(found):.4f}" for summary in (np.mean, min, max))
            print(f"| {problem} | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
