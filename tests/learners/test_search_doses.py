"""Doses from a table through the KDE and policy search to an evaluation, against the truth."""

import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from skclinrl import (
    CMAESPolicySearch,
    DefaultBehaviorPolicy,
    KDEBehaviorPolicy,
    SigmaScaler,
    WISEvaluator,
    make_trajectories,
)
from skclinrl.datasets import DosingSimulator

pytestmark = pytest.mark.filterwarnings("ignore:Weak overlap")


def records(simulator, seed):
    X, y = simulator.sample(1500, random_state=seed)
    table = X.join(y).reset_index().rename(columns={"dose:heparin": "heparin"})
    table["episode"] += 10_000 * seed
    return make_trajectories(
        table.sample(frac=1, random_state=0),
        episode="episode",
        time="time",
        action=["action", "heparin"] if simulator.bolus else "heparin",
        continuous="heparin",
        reward="reward",
        features=list(X.columns),
    )


@pytest.fixture(scope="module", params=[False, True], ids=["continuous", "mixed"])
def study(request):
    simulator = DosingSimulator(bolus=request.param, max_steps=3)
    train, test = records(simulator, 1), records(simulator, 2)
    kde = FrozenEstimator(make_pipeline(SigmaScaler(), KDEBehaviorPolicy()).fit(*train))
    policy = CMAESPolicySearch(behavior_policy=kde, random_state=0).fit(*train)
    results = {
        name: WISEvaluator(FrozenEstimator(policy), model, mixing=0.5).fit(*train).evaluate(*test)
        for name, model in {"kde": kde, "default": DefaultBehaviorPolicy()}.items()
    }
    truth = simulator.value(policy, mixing=0.5, n_episodes=20_000)
    return results, truth, simulator.value(n_episodes=20_000)


def test_the_policy_improves_and_the_bounds_hold(study):
    results, truth, clinicians = study
    assert truth > clinicians + 0.1
    assert all(result.lower_bound < truth < result.upper_bound for result in results.values())


@pytest.mark.parametrize("model", ["default", "kde"])
def test_the_estimate_is_near_the_truth(study, model):
    results, truth, _ = study
    assert results[model].effective_sample_size > 50
    error = results[model].arrays.returns.std() / results[model].effective_sample_size ** 0.5
    assert results[model].value == pytest.approx(truth, abs=3 * error)
