"""How often the bounds hold, on problems with known truth: python -m benchmarks.coverage."""

import argparse
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.pipeline import make_pipeline

from benchmarks.coverage_problems import (
    ALWAYS,
    NEVER,
    Drug,
    RareHarm,
    Rule,
    Ventilation,
    sepsis_policy,
    ventilation_policy,
)
from skclinrl import (
    CarryForwardImputer,
    DefaultBehaviorPolicy,
    KDEBehaviorPolicy,
    SigmaScaler,
    WISEvaluator,
    bootstrap,
    percentile_bounds,
    weighted_importance_sampling,
)
from skclinrl.datasets import ICUSepsis

MODELS = {
    "default": DefaultBehaviorPolicy,
    "KDE": lambda: make_pipeline(CarryForwardImputer(), SigmaScaler(), KDEBehaviorPolicy()),
    "smooth KDE": lambda: KDEBehaviorPolicy(bandwidth=1.5, action_bandwidth=0.01),
}


@dataclass
class Study:
    """Logs of one size, on which each of ``policies`` (name, policy, mixing) is a setting."""

    name: str
    problem: Any
    n_episodes: int
    propensities: str
    policies: list[tuple[str, Any, float]]
    refit_every: int = 1  # runs per fresh training set for the model of the clinicians


def studies():
    both = [("never", NEVER, 1.0), ("always", ALWAYS, 0.5)]
    always = [("always", ALWAYS, 1.0)]
    sepsis, ventilation = ICUSepsis(), Ventilation()
    best, worst = sepsis_policy(1, 0.1), sepsis_policy(-1, 0.1)
    on_sepsis = [("better", best, 0.1), ("better", best, 0.5), ("worse", worst, 0.2)]
    same = [("equal", sepsis.clinicians, 0.5)]
    steady = ventilation_policy(sharpness=8)
    hasty = ventilation_policy(midazolam=1.0, ventilated=-1.0)
    on_ventilation = [("better", steady, 0.1), ("worse", hasty, 0.2)]
    return [
        Study("Useless drug", Drug(), 2000, "true", both),
        Study("Useless drug", Drug(), 2000, "default", both, 3),
        Study("Useless drug", Drug(), 2000, "KDE", both, 3),
        Study("Useless drug", Drug(), 2000, "smooth KDE", both),
        Study(
            "Useless drug, product", Drug(shape="product", binary=True), 5000, "default", both, 10
        ),
        Study("Useless drug, product", Drug(shape="product", binary=True), 2000, "KDE", both, 3),
        Study("Useless drug, rule", Drug(shape="rule"), 2000, "default", both, 3),
        Study("Useless drug, ratio", Drug(shape="ratio"), 2000, "default", both[:1], 3),
        Study("Randomised trial", Drug(0.5, 0.0, binary=True), 500, "true", both),
        Study("Useful drug", Drug(0.5, 0.5), 200, "true", both),
        Study("Useful drug", Drug(0.5, 0.5), 2000, "true", both),
        Study("Useful drug", Drug(0.5, 0.5), 2000, "default", both, 3),
        Study("Useful drug, poor overlap", Drug(0.5, 3.0), 500, "true", always + both[:1]),
        Study("Rarely given, fatal", RareHarm(), 1000, "true", always),
        Study("Useless drug, 30 steps", Drug(horizon=30), 500, "true", [("never", NEVER, 0.2)]),
        Study("ICU-Sepsis", sepsis, 200, "true", [*on_sepsis[1:], ("better", best, 1.0)]),
        Study("ICU-Sepsis", sepsis, 5000, "true", [*on_sepsis, ("best", sepsis_policy(1, 0), 0.5)]),
        Study("ICU-Sepsis", sepsis, 1000, "default", on_sepsis[::2] + same, 30),
        Study("ICU-Sepsis", sepsis, 1000, "KDE", on_sepsis[::2] + same, 30),
        Study("Ventilation", ventilation, 400, "true", [*on_ventilation, ("better", steady, 0.5)]),
        Study("Ventilation", ventilation, 200, "default", on_ventilation, 60),
        Study("Ventilation", ventilation, 200, "KDE", on_ventilation, 60),
    ]


def runs(study, n_runs, first_seed):
    """One line per run and policy."""
    for run in range(first_seed, first_seed + n_runs):
        X, y = study.problem.sample(study.n_episodes, random_state=run)
        clinicians = None
        if study.propensities != "true":
            if (run - first_seed) % study.refit_every == 0:
                train = study.problem.sample(max(study.n_episodes, 500), random_state=10**6 + run)
                model = MODELS[study.propensities]().fit(*train)
            proba = model.predict_proba(X)  # once, for all the policies
            clinicians = Rule(model.classes_, lambda _, proba=proba: proba)
        for setting, (_, policy, mixing) in enumerate(study.policies):
            result = WISEvaluator(policy, clinicians, mixing=mixing).fit(X, y).evaluate(X, y)
            arrays, rewards = result.arrays, y["reward"].to_numpy()
            clipped = weighted_importance_sampling(
                arrays.log_ratios, rewards, arrays.lengths, clip=(1e-20, 1e3)
            )
            paper = percentile_bounds(bootstrap(clipped, random_state=run))[0]
            yield {
                "setting": setting,
                "steps": arrays.lengths.mean(),
                "share": result.effective_sample_size / study.n_episodes,
                "lower": result.lower_bound,
                "upper": result.upper_bound,
                "claimed": result.gain_lower_bound > 0,
                "paper": paper,
                "paper_claimed": paper > result.behavior_value,
            }


def summarise(study, n_runs, first_seed):
    warnings.simplefilter("ignore")
    table = pd.DataFrame(runs(study, n_runs, first_seed))
    lines, baseline = [], study.problem.value()
    for (name, policy, mixing), (_, rows) in zip(
        study.policies, table.groupby("setting"), strict=True
    ):
        truth = study.problem.value(policy, mixing=mixing)
        distance, paper_distance = (np.mean(truth - rows[column]) for column in ("lower", "paper"))
        cells = [
            f"{study.name} | {rows.steps.mean():.0f} | {study.n_episodes} | {study.propensities}",
            f"{name} | {mixing:g} | {truth - baseline:+.3f} | {rows.share.median():.0%}",
            f"{np.mean(rows.lower <= truth):.1%} | {np.mean(rows.upper >= truth):.1%}",
            f"{distance:.3f} | {rows.claimed.mean():.1%} | {np.mean(rows.paper <= truth):.1%}",
            f"{paper_distance:.3f} | {rows.paper_claimed.mean():.1%}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--studies", type=int, nargs="*", help="positions; by default all")
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    chosen = [s for i, s in enumerate(studies()) if not options.studies or i in options.studies]
    print(
        "| Problem | Steps | Episodes | Propensities | Policy | Mixing | True gain | ESS | "
        "Lower holds | Upper holds | Distance | Gain claimed | Alg. 1 holds | Alg. 1 distance | "
        "Alg. 1 claimed |\n" + "|---" * 15 + "|"
    )
    jobs = (delayed(summarise)(study, options.runs, options.first_seed) for study in chosen)
    for lines in Parallel(options.jobs, return_as="generator")(jobs):
        print(lines, flush=True)


if __name__ == "__main__":
    main()
