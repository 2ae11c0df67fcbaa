"""True values of policy search and the actor-critic, beside what their training data claim."""

import argparse

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from skclinrl import AdvantageWeightedRegression, CarryForwardImputer, CMAESPolicySearch
from skclinrl.datasets import DosingSimulator, ICUSepsis, VentilationSimulator

FIRST_SEED = 100  # defaults were chosen on seeds below 10
PROBLEMS = {
    "Ventilation": (VentilationSimulator(), 1500),
    "Dosing": (DosingSimulator(), 1000),
    "Dosing with boluses": (DosingSimulator(bolus=True), 1000),
    "ICU-Sepsis": (ICUSepsis(), 5000),
}
#: Each learner, and whether it is given the true propensities.
LEARNERS = {
    "Search": (CMAESPolicySearch(), True),
    "Search, no propensities": (CMAESPolicySearch(), False),
    'Search, `"wis"`': (CMAESPolicySearch(objective="wis"), True),
    'Search, `"wis"`, no validation': (
        CMAESPolicySearch(objective="wis", validation_fraction=0),
        True,
    ),
    "Actor-critic": (AdvantageWeightedRegression(), True),
}


def true_value(problem, policy, seed, n_rollouts=3000):
    if isinstance(problem, ICUSepsis):
        return problem.value(policy)
    return problem.value(policy, n_episodes=n_rollouts, random_state=1000 + seed)


def run(problem, n_episodes, seed):
    """Each learner's true value and its weighted return on its own training data."""
    X, y = problem.sample(n_episodes, random_state=seed)
    for learner, given in LEARNERS.values():
        log = y if given else y.drop(columns="propensity")
        policy = make_pipeline(CarryForwardImputer(), clone(learner).set_params(random_state=seed))
        policy.fit(X, log)
        yield true_value(problem, policy, seed), policy.score(X, log)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    options = parser.parse_args()
    print("| Problem | Policy | True value | Worst seed | Best seed | Claimed |")
    print("|---|---|---|---|---|---|")
    for name in options.problems:
        problem, n_episodes = PROBLEMS[name]
        seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
        results = np.array([list(run(problem, n_episodes, seed)) for seed in seeds])
        clinicians = true_value(problem, None, 0, n_rollouts=20_000)
        print(f"| {name}, {n_episodes:,} episodes | Clinicians | {clinicians:.3f} | | | |")
        for learner, (true, claimed) in zip(LEARNERS, results.transpose(1, 2, 0), strict=True):
            figures = true.mean(), true.min(), true.max(), claimed.mean()
            print(f"| | {learner} |", *(f"{figure:.3f} |" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
