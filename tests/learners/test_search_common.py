"""What holds for both learners of stochastic policies."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import trapezoid
from scipy.special import expit
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from skclinrl import (
    AdvantageWeightedRegression,
    CarryForwardImputer,
    CMAESPolicySearch,
    EpisodeKFold,
    KDEBehaviorPolicy,
    make_trajectories,
    split_actions,
)
from skclinrl.datasets import DosingSimulator, VentilationSimulator
from tests.learners.search_problems import (
    chance_of_investing,
    delayed_table,
    joint_table,
    one_step,
    share_right,
    states,
    threshold_table,
)


@pytest.fixture(params=[CMAESPolicySearch, AdvantageWeightedRegression])
def learner(request):
    return request.param(random_state=0)


@pytest.mark.parametrize("labels", [(0, 1), ("b", "a"), (7, 30), (0.5, 2.5), (False, True)])
def test_learns_a_threshold_under_any_labels(learner, labels):
    learner.fit(*one_step(threshold_table(labels=labels)))
    assert share_right(learner, labels[1]) > 0.75
    assert learner.predict(pd.DataFrame({"x": [-1, 1], "z": 0})).tolist() == list(labels)


@pytest.mark.parametrize("model", [None, LogisticRegression(), KDEBehaviorPolicy()])
def test_learns_without_propensities(learner, model):
    X, y = one_step(threshold_table().drop(columns="p"))
    learner.set_params(behavior_policy=model).fit(X, y)
    assert share_right(learner) > 0.75
    assert learner.score(X, y) > y["reward"].mean() + 0.1


def test_a_behaviour_model_overrides_the_propensities(learner):
    X, y = one_step(threshold_table())
    learner.set_params(behavior_policy=LogisticRegression())
    wrong = y.assign(propensity=0.01)
    assert clone(learner).fit(X, wrong).score(X, wrong) == learner.fit(X, y).score(X, y)


def test_true_propensities_remove_confounding_by_a_hidden_variable(learner):
    rng = np.random.default_rng(0)
    sick = rng.random(3000) < 0.5
    chance = np.where(sick, 0.8, 0.2)
    treated = rng.random(3000) < chance
    p = np.where(treated, chance, 1 - chance)
    table = states(3000).assign(drug=treated, reward=0.3 * treated - sick, p=p)
    assert table.groupby("drug")["reward"].mean().idxmax() == False  # noqa: E712
    assert learner.fit(*one_step(table)).predict_proba(states(500))[:, 1].mean() > 0.7


@pytest.mark.parametrize("features", ["rbf", "linear", PolynomialFeatures(2)])
def test_units_of_features_and_rewards_do_not_matter(learner, features):
    table = threshold_table()
    table = table.assign(z=table["z"] * 1e4, reward=table["reward"] * 1e-6 + 5, constant=3.0)
    X, y = one_step(table)
    learner.set_params(features=features).fit(X, y)
    assert np.mean(learner.predict(X) == (X["x"] > 0)) > 0.85


def test_starts_from_the_clinicians(learner):
    X, y = one_step(threshold_table())
    learner.set_params(max_iter=0).fit(X, y)
    assert np.abs(learner.predict_proba(X)[:, 1] - expit(X["z"])).mean() < 0.02
    learner.set_params(behavior_policy=LogisticRegression()).fit(X, y)
    assert_allclose(learner.predict_proba(X), learner.behavior_policy_.predict_proba(X), atol=1e-6)


def test_the_start_finds_an_interaction_among_many_features(learner):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(3000, 15))).add_prefix("x")
    chance = expit(2 * table["x3"] * table["x8"])
    drug = rng.random(3000) < chance
    X, y = one_step(table.assign(drug=drug, reward=0.0, p=np.where(drug, chance, 1 - chance)))
    found = learner.set_params(max_iter=0).fit(X, y).predict_proba(X)[:, 1]
    assert np.abs(found - chance.to_numpy()).mean() < 0.02


@pytest.mark.parametrize(
    ("head", "n_classes"), [("factored", 6), ("softmax", 6), ("independent", 8)]
)
def test_joint_actions(learner, head, n_classes):
    X, y = one_step(joint_table(), action=["a", "b", "c"])
    learner.set_params(head=head).fit(X, y)
    assert len(learner.classes_) == n_classes
    assert set(y["action"]) <= set(learner.classes_)
    assert_allclose(learner.predict_proba(X).sum(axis=1), 1, atol=1e-12)
    chosen = split_actions(learner.predict(X))
    assert np.mean(chosen["c"].to_numpy() == (X["z"] > 0)) > 0.8
    assert learner.score(X, y) > y["reward"].mean() + 0.3


def test_score_is_the_weighted_mean_return(learner):
    X, y = delayed_table()
    proba = learner.fit(X, y).predict_proba(X)[np.arange(len(y)), y["action"]]
    weights = (proba / 0.5).reshape(-1, 3).prod(axis=1)
    returns = y["reward"].to_numpy().reshape(-1, 3).sum(axis=1)
    assert learner.score(X, y) == pytest.approx(np.average(returns, weights=weights))


def test_a_delayed_reward_counts_as_gamma_says(learner):
    X, y = delayed_table()
    assert chance_of_investing(learner.fit(X, y)) > 0.8
    assert chance_of_investing(learner.set_params(gamma=0.3).fit(X, y)) < 0.2


def test_censored_episodes_are_not_taken_as_complete(learner):
    # Taken as complete, investing would seem to return -1 + 0.2 * 3.
    assert chance_of_investing(learner.fit(*delayed_table(censor=0.8))) > 0.8


def test_episodes_censored_before_any_decision_change_nothing(learner):
    table = threshold_table().assign(ended=lambda t: t.index % 4 != 3)
    table.loc[~table["ended"], ["reward", "drug"]] = np.nan
    assert share_right(learner.fit(*one_step(table, terminal="ended"))) > 0.75


def test_row_order_bare_arrays_and_pickling_change_nothing(learner):
    X, y = delayed_table(200)
    expected = learner.fit(X, y).predict_proba(X)
    assert_array_equal(pickle.loads(pickle.dumps(learner)).predict_proba(X), expected)
    order = np.random.default_rng(0).permutation(len(X))
    again = clone(learner).fit(X.to_numpy()[order], y.iloc[order])
    assert_allclose(again.predict_proba(X.to_numpy()), expected, atol=1e-4)


def test_a_fitted_policy_holds_no_data(learner):
    assert len(pickle.dumps(learner.fit(*one_step(threshold_table(5000))))) < 10_000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("change", [{"reward": 2.0}, {"drug": 1, "p": 1.0}, {"x": 0.0, "z": 0.0}])
@pytest.mark.parametrize("n", [1, 3, 60])
def test_degenerate_logs_give_a_distribution(learner, n, change):
    X, y = one_step(threshold_table(n).assign(**change))
    assert_allclose(learner.fit(X, y).predict_proba(X).sum(axis=1), 1)


def test_equal_rewards_leave_the_clinicians_as_they_are(learner):
    X, y = one_step(threshold_table().assign(reward=0.1))
    assert np.abs(learner.fit(X, y).predict_proba(X)[:, 1] - expit(X["z"])).mean() < 0.05


def test_very_long_episodes(learner):
    table = threshold_table(20 * 3000).assign(stay=lambda t: t.index // 3000)
    learner.set_params(max_iter=2, features="linear").fit(*one_step(table, episode="stay"))
    # Twenty such episodes cannot vouch for a departure, and the search's bound knows it.
    low, high = (0.48, 0.52) if isinstance(learner, CMAESPolicySearch) else (0.7, 1)
    assert low < share_right(learner) < high


def test_in_a_pipeline_and_a_search(learner):
    X, y = delayed_table(200)
    name = f"{type(learner).__name__.lower()}__max_iter"
    search = GridSearchCV(
        make_pipeline(StandardScaler(), learner), {name: [0, 5]}, cv=EpisodeKFold(2)
    )
    assert search.fit(X, y).best_params_ == {name: 5}


def test_bad_input_is_named(learner):
    table = threshold_table(50)
    X, y = one_step(table)
    with pytest.raises(NotFittedError):
        learner.predict(X)
    with pytest.raises(ValueError, match="CarryForwardImputer"):
        learner.fit(X.where(X["x"] > -1), y)
    with pytest.raises(ValueError, match="make_trajectories"):
        learner.fit(X, y["action"])
    with pytest.raises(ValueError, match="several rewards"):
        learner.fit(*make_trajectories(table, action="drug", reward=["reward", "p"]))
    for name, value in {"head": "tail", "gamma": 2, "max_iter": 1.5, "features": "x"}.items():
        with pytest.raises(ValueError, match=name):
            clone(learner).set_params(**{name: value}).fit(X, y)
    with pytest.raises(ValueError, match="fewer features"):
        learner.set_params(n_components=8000).fit(*one_step(table.assign(drug=range(50))))


def test_density_integrates_to_one_and_describes_the_samples(learner):
    X, y = DosingSimulator(bolus=True).sample(300, random_state=0)
    learner.fit(X, y)
    grid, rows = np.linspace(-10, 50, 3000), X.iloc[[5] * 3000]
    densities = np.exp([learner.log_density(rows, grid, [label] * 3000) for label in (0, 1)])
    assert_allclose(trapezoid(densities, grid), learner.predict_proba(rows)[0], atol=1e-4)
    drawn, density = learner.sample(rows, random_state=0), densities.sum(axis=0)
    mean = trapezoid(density * grid, grid)
    assert drawn["dose:heparin"].mean() == pytest.approx(mean, abs=0.15)
    spread = np.sqrt(trapezoid(density * (grid - mean) ** 2, grid))
    assert drawn["dose:heparin"].std() == pytest.approx(spread, rel=0.06)
    assert learner.log_density(rows[:1], [15.0], [9])[0] == -np.inf
    with pytest.raises(ValueError, match="labels"):
        learner.log_density(rows, grid)


def test_a_drug_that_is_withheld_has_no_dose(learner):
    rng = np.random.default_rng(0)
    table = states(1500).assign(given=rng.random(1500) < 0.6)
    table["mg"] = table["given"] * rng.normal(20 + 3 * table["z"], 2)
    table["reward"] = table["given"] * (table["x"] + 0.3 * (table["mg"] - 20 - 3 * table["z"]))
    X, y = one_step(table, action=["given", "mg"], continuous="mg")
    drawn = learner.fit(X, y).sample(X, random_state=0)
    assert drawn.index.equals(X.index)
    given = drawn["action"]
    assert (drawn["dose:mg"][~given] == 0).all()
    assert 0.5 < (drawn["dose:mg"] - 20 - 3 * X["z"])[given].mean() < 6
    assert given[X["x"] > 0.5].mean() > given[X["x"] < -0.5].mean() + 0.2
    assert drawn["dose:mg"].max() <= table["mg"].max()


@pytest.mark.parametrize("bolus", [False, True])
def test_beats_the_clinicians_at_dosing(learner, bolus):
    simulator = DosingSimulator(bolus=bolus)
    learner.fit(*simulator.sample(600, random_state=0))
    assert simulator.value(learner, n_episodes=2000) > simulator.value() + 0.3


def test_beats_the_clinicians_at_ventilation(learner):
    simulator = VentilationSimulator()
    X, y = simulator.sample(600, random_state=0)
    learner.set_params(max_iter=5 if isinstance(learner, CMAESPolicySearch) else 1)
    policy = make_pipeline(CarryForwardImputer(), learner).fit(X, y)
    assert simulator.value(policy, n_episodes=600) > simulator.value(n_episodes=2000) + 0.1


def test_a_drug_that_is_never_given_in_some_states_stays_withheld_there(learner):
    rng = np.random.default_rng(0)
    table = states(2000)
    allowed = table["x"] < 0.5
    drug = allowed & (rng.random(2000) < 0.5)
    reward = drug + rng.normal(0, 0.3, 2000)
    X, y = one_step(table.assign(drug=drug, reward=reward, p=np.where(allowed, 0.5, 1)))
    chance = learner.fit(X, y).predict_proba(X)[:, 1]
    assert chance[X["x"] < 0].mean() > 0.85
    assert chance[X["x"] > 1].mean() < 0.03
