import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from skclinrl import (
    EpisodeKFold,
    FittedQIteration,
    MultiRewardQLearner,
    OverlapWarning,
    WISEvaluator,
    episode_train_test_split,
    evaluate_policy,
    make_trajectories,
    policy_value,
    trace_preferences,
    wis_scorer,
)
from tests.problems import Fixed, build, ward, ward_table

DRUG, NONE = Fixed(drug=1.0, none=0.0), Fixed(drug=0.0, none=1.0)
BY_HAND = pd.DataFrame(
    {
        "stay": [1, 1, 2, 3, 3],
        "hour": [0, 1, 0, 0, 1],
        "x": 0.0,
        "action": ["drug", "drug", "none", "none", "drug"],
        "reward": [1.0, 2.0, -1.0, 0.0, 4.0],
        "p": [0.5, 0.25, 0.5, 0.8, 0.4],
    }
)


@pytest.mark.parametrize(
    ("options", "weights", "returns"),
    [
        ({}, [1.6 * 3.2, 0.4, 0.25 * 2], [3, -1, 4]),
        ({"gamma": 0.5}, [1.6 * 3.2, 0.4, 0.25 * 2], [2, -1, 2]),
        ({"mixing": 0.5}, [1.3 * 2.1, 0.7, 0.625 * 1.5], [3, -1, 4]),
        ({"clip": (0.45, 2)}, [2, 0.45, 0.5], [3, -1, 4]),
        ({"horizon": 1}, [1.6, 0.4, 0.25], [1, -1, 0]),
    ],
)
def test_wis_equals_a_calculation_by_hand(options, weights, returns):
    X, y = (frame.iloc[[3, 1, 4, 0, 2]] for frame in build(BY_HAND))
    policy = Fixed(none=0.2, drug=0.8)
    evaluator = WISEvaluator(policy, **options).fit(X, y)
    result, expected = evaluator.evaluate(X, y), np.average(returns, weights=weights)
    assert result.value == pytest.approx(expected)
    assert evaluator.score(X, y) == pytest.approx(expected)
    assert wis_scorer(**options)(policy, X, y) == pytest.approx(expected)
    assert result.gain == pytest.approx(expected - np.mean(returns))
    assert result.effective_sample_size == pytest.approx(
        sum(weights) ** 2 / np.dot(weights, weights)
    )
    assert result.diagnostics.largest_weight_share == pytest.approx(max(weights) / sum(weights))
    assert result.diagnostics.clipped_share == pytest.approx(2 / 3 * ("clip" in options))


def test_equal_policies_give_the_mean_return():
    train, test = ward(100, 0), ward(100, 1)
    result = WISEvaluator(LogisticRegression(), LogisticRegression()).fit(*train).evaluate(*test)
    assert result.value == pytest.approx(test[1]["reward"].sum() / 100)
    assert result.effective_sample_size == pytest.approx(100)
    assert not result.gain_shown


def test_algorithm_1_equals_the_papers_loop():
    X, y = ward(300, 0, steps=6)
    options = {"mixing": 0.5, "clip": (1e-20, 1e3), "bound": "bootstrap", "n_bootstrap": 4000}
    result = WISEvaluator(DRUG, **options, random_state=0).fit(X, y).evaluate(X, y)
    ratios = 0.5 * (y["action"] == "drug") / y["propensity"] + 0.5
    weights = ratios.groupby("episode").prod().clip(1e-20, 1e3).to_numpy()
    returns = y["reward"].groupby("episode").sum().to_numpy()
    draws = np.random.default_rng(1).integers(300, size=(4000, 300))
    values = sorted(np.average(returns[draw], weights=weights[draw]) for draw in draws)
    assert result.lower_bound == pytest.approx(values[200], abs=0.15 * np.std(values))


def test_predict_proba_is_the_mixture_and_needs_a_model_of_the_clinicians():
    X, y = ward(50, 0)
    evaluator = WISEvaluator(Fixed(new=1.0), DummyClassifier(), mixing=0.25).fit(X, y)
    share = (y["action"] == "drug").mean()
    assert evaluator.classes_.tolist() == ["drug", "new", "none"]
    assert_allclose(evaluator.predict_proba(X)[0], [0.75 * share, 0.25, 0.75 * (1 - share)])
    with pytest.raises(ValueError, match="behavior_policy"):
        WISEvaluator(DRUG, mixing=0.25).fit(X, y).predict_proba(X)


def test_without_propensities_the_default_model_removes_the_confounding():
    (X, y), (X_test, y_test) = (ward(2000, seed, steps=1) for seed in (0, 1))
    evaluator = WISEvaluator(DRUG).fit(X, y.drop(columns="propensity"))
    assert y_test.query("action == 'drug'")["reward"].mean() < 0.35
    result = evaluator.evaluate(X_test, y_test.drop(columns="propensity"))
    assert result.value == pytest.approx(0.5, abs=0.07)
    assert result.propensities_estimated
    with pytest.raises(ValueError, match="cross_fit_propensity"):
        wis_scorer()(DRUG, X, y.drop(columns="propensity"))


def test_zero_weights_are_an_error_to_evaluate_and_the_worst_score():
    X, y = ward(20, 0, steps=40)
    evaluator, worst = WISEvaluator(DRUG).fit(X, y), y["reward"].groupby("episode").sum().min()
    with pytest.raises(ValueError, match="mixing"):
        evaluator.evaluate(X, y)
    assert evaluator.score(X, y) == pytest.approx(worst)
    assert wis_scorer(statistic="lower_bound", return_range=(-99, 99))(DRUG, X, y) == -99


def test_weak_overlap_warns_and_gives_wide_finite_bounds():
    X, y = ward(30, 0, steps=3000)
    with pytest.warns(OverlapWarning, match="Weak overlap"):
        result = WISEvaluator(DRUG, mixing=0.5).fit(X, y).evaluate(X, y)
    assert (result.lower_bound, result.upper_bound) == pytest.approx(result.return_range, rel=1e-3)
    assert str(result).splitlines()[-1].startswith("A gain cannot be judged")


def test_training_episodes_are_refused_by_id_and_content(tmp_path):
    X, y = ward(60, 0)
    X_train, X_test, y_train, y_test = episode_train_test_split(X, y, random_state=0)
    evaluator = WISEvaluator(LogisticRegression()).fit(X_train, y_train)
    assert np.isfinite(evaluator.score(X_train, y_train))
    X_train.astype("float32").to_parquet(tmp_path / "X.parquet")
    one_leak = pd.concat([X_test, X_train[:3]]), pd.concat([y_test, y_train[:3]])
    reloaded = pd.read_parquet(tmp_path / "X.parquet"), y_train.assign(propensity=0.5)
    for data in [(X, y), one_leak, reloaded]:
        with pytest.raises(ValueError, match="episode_train_test_split"):
            evaluator.evaluate(*data)
    assert "not checked" not in str(evaluator.evaluate(*ward(60, 1)))  # same ids, new content
    frozen = WISEvaluator(FrozenEstimator(evaluator.policy_)).fit(X, y)
    assert "not checked" in " ".join(frozen.evaluate(X, y).assumptions)


def test_chance_coincidences_of_simple_episodes_are_not_taken_for_leaks():
    def trial(seed):
        values = np.random.default_rng(seed).integers(2, size=(400, 3))
        table = pd.DataFrame(values, columns=["x", "a", "r"]).assign(p=0.5)
        return make_trajectories(table, action="a", reward="r", propensity="p")

    evaluator = WISEvaluator(LogisticRegression()).fit(*trial(0))
    assert evaluator.evaluate(*trial(1)).n_episodes == 400
    with pytest.raises(ValueError, match="fitted on 400"):
        evaluator.evaluate(*trial(0))


def test_the_result_is_frozen_repeatable_and_states_its_terms():
    evaluator = WISEvaluator(LogisticRegression(), mixing=0.3).fit(*ward(80, 0))
    result = evaluator.evaluate(*ward(80, 1))
    assert pickle.loads(pickle.dumps(evaluator)).evaluate(*ward(80, 1)) == result
    assert pickle.loads(pickle.dumps(result)) == result
    assert clone(evaluator).fit(*ward(80, 0)).evaluate(*ward(80, 1)) == result
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.value = 1
    for phrase in ("mixing=0.3", "inferred from the data", "unmeasured confounding"):
        assert phrase in str(result)
        assert phrase in result._repr_html_()


def lose_the_sick(n_episodes, seed):
    """Severity persists, and after the first step sicker patients are lost more often."""
    table, rng = ward_table(n_episodes, seed, confounding=0.0), np.random.default_rng(seed)
    table["x0"] = table.groupby("stay")["x0"].transform("first")
    table["reward"] = 0.5 * (table["action"] == "drug") - table["x0"]
    lost = (table["hour"] > 0) & (rng.random(len(table)) < expit(table["x0"] - 1.5))
    table["done"] = (table["hour"] == 2) & ~lost
    return table[lost.groupby(table["stay"]).cumsum() - lost == 0]


@pytest.mark.parametrize("method", ["wis", "pdwis", "wdr", "fdr", "fqe"])
def test_censoring_weights_recover_the_value_that_complete_cases_miss(method):
    X, y = build(lose_the_sick(4000, 0), terminal="done")
    complete = y.groupby("episode").filter(lambda rows: rows["terminal"].any())
    assert 3 * complete["reward"].mean() > 1.4  # the truth is 0.75
    result = (
        WISEvaluator(DRUG, mixing=0.4, censoring="ipcw", method=method).fit(X, y).evaluate(X, y)
    )
    assert result.behavior_value == pytest.approx(0.75, abs=0.25)
    assert result.value == pytest.approx(1.05, abs=0.25)
    assert result.lower_bound < 1.05 < result.upper_bound


def test_censoring_needs_weights_or_a_horizon():
    X, y = build(lose_the_sick(1500, 0), terminal="done")
    with pytest.raises(ValueError, match=r"censored.*censoring='ipcw'.*horizon=1"):
        policy_value(DRUG, X, y)
    assert policy_value(DRUG, X, y, horizon=1) == pytest.approx(0.5, abs=0.12)


def test_compare_puts_every_method_beside_the_baselines():
    X, y = ward(1000, 0, steps=2, confounding=0.3)
    table = WISEvaluator(DRUG).fit(X, y).compare(X, y, {"mostly": Fixed(drug=0.8, none=0.2)})
    truth = {"clinicians": 0.5, "policy": 1, "mostly": 0.8, "random": 0.5}
    truth |= {"always drug": 1, "always none": 0}
    assert len(table) == 1 + 5 * 8
    assert_allclose(table["value"], table.index.get_level_values(0).map(truth), atol=0.2)


def test_the_gain_over_another_policy_is_paired():
    X, y = ward(2000, 0, steps=1, confounding=0.3)
    gain, lower, upper = WISEvaluator(DRUG).fit(X, y).gain_over(Fixed(drug=0.9, none=0.1), X, y)
    assert 0.02 < lower < gain < upper < 0.08  # the truth is 0.05


def test_subgroups_find_who_benefits():
    table = ward_table(3000, 0, steps=1, effect=0, confounding=0.3)
    table["sex"] = np.where(table["stay"] % 2, "f", "m")
    table["reward"] += 0.6 * ((table["action"] == "drug") & (table["sex"] == "f"))
    X, y = build(table)
    groups = WISEvaluator(DRUG).fit(X, y).evaluate_subgroups(X, y, "sex")
    assert_allclose(groups.loc[["f", "m"], "gain"], [0.3, 0], atol=0.05)
    assert (groups["gain_lower_bound"] > 0).tolist() == [True, False]


def test_several_rewards_are_weighed_and_traced():
    def trial(seed):
        table = ward_table(1500, seed, steps=1, confounding=0.0)
        return build(
            table.assign(comfort=-1.0 * (table["action"] == "drug")), reward=["reward", "comfort"]
        )

    train, test = trial(0), trial(1)
    evaluator = WISEvaluator(MultiRewardQLearner(preference=0.1)).fit(*train)
    assert evaluator.evaluate(*test).value == pytest.approx(0.9 * 0.5 - 0.1, abs=0.07)
    assert wis_scorer(preference=1.0)(evaluator.policy_, *test) == pytest.approx(-1)
    trace = trace_preferences(evaluator, *test, [0.1, 0.9])
    assert trace["reward"].tolist() == ["reward", "comfort"] * 2
    assert_allclose(trace["value"], [0.5, -1, 0, 0], atol=0.08)
    with pytest.raises(ValueError, match="preference="):
        policy_value(DRUG, *test)


def test_a_search_over_the_evaluator_prefers_the_better_policy():
    X, y = ward(300, 0)
    grid = {"policy": [DummyClassifier(), FittedQIteration(features="linear", random_state=0)]}
    search = GridSearchCV(WISEvaluator(None, mixing=0.5), grid, cv=EpisodeKFold(2)).fit(X, y)
    assert isinstance(search.best_params_["policy"], FittedQIteration)
    held_out = ward(300, 1)
    gain = evaluate_policy(search, *held_out).gain
    assert gain == search.best_estimator_.evaluate(*held_out).gain > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mixing": 1.5}, "mixing"),
        ({"clip": 1000}, "clip"),
        ({"bound": "exact"}, "bound"),
        ({"return_range": (0, 1)}, "Episode 1 has the return 3"),
        ({"bound": "bootstrap", "confidence_level": 0.9999}, "n_bootstrap of at least 10000"),
    ],
)
def test_bad_settings_are_named(options, message):
    X, y = build(BY_HAND)
    with pytest.raises(ValueError, match=message):
        WISEvaluator(DRUG, **options).fit(X, y).evaluate(X, y)


@pytest.mark.filterwarnings("ignore:Scoring failed", "ignore:One or more of the test scores")
def test_a_search_that_scored_nothing_is_not_evaluated_as_if_tuned():
    X, y = ward(60, 0)
    learner = FittedQIteration(features="linear", random_state=0)
    search = GridSearchCV(learner, {"l2_penalty": [1, 9]}, scoring=wis_scorer(), cv=EpisodeKFold(2))
    with pytest.raises(ValueError, match=r"could not score any candidate.*cross_fit_propensity"):
        WISEvaluator(search).fit(X, y.drop(columns="propensity"))


def test_a_classifier_that_meets_words_is_told_their_column():
    X, y = ward(60, 0)
    with pytest.raises(ValueError, match=r"\['site'\] hold categories.*OneHotEncoder"):
        WISEvaluator(LogisticRegression()).fit(X.assign(site="North"), y)
