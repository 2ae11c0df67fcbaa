import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skclinrl
from skclinrl import CarryForwardImputer, EpisodeKFold, MultiRewardQLearner, SigmaScaler
from skclinrl.datasets import CatieSimulator, make_catie_like
from tests.preferences.reference import build, random_trial


@pytest.fixture(scope="module")
def catie():
    X, y = make_catie_like(400, random_state=0)
    return X, y, MultiRewardQLearner().fit(X, y)


def test_only_offered_actions_are_chosen(catie):
    X, y, model = catie
    second = X.index.get_level_values("step") == 1
    assert_array_equal(
        np.isfinite(model.decision_function(X)), second[:, None] ^ (np.arange(10) < 5)
    )
    assert_array_equal(model.predict_proba(X), model.predict(X)[:, None] == model.classes_)
    counts = pd.crosstab(y.index.get_level_values("step"), y["action"].to_numpy())
    assert_array_equal(model.action_counts_, counts)


def test_the_learned_policy_is_nearly_the_best():
    simulator = CatieSimulator()
    X, y = simulator.sample(random_state=0)
    fresh = simulator.sample(1500, random_state=1)[0].xs(0, level="step", drop_level=False)
    model = MultiRewardQLearner().fit(X, y)
    for preference in (0.1, 0.9):
        weights = [1 - preference, preference]
        best = simulator.q_values(fresh, preference=preference).max(axis=1).mean()
        ours = simulator.value(model.set_params(preference=preference), n_episodes=10_000) @ weights
        assert ours == pytest.approx(best, abs=0.08)
        assert ours > simulator.value(n_episodes=10_000) @ weights + 0.4


def test_the_simulated_trial():
    X, y = make_catie_like(random_state=0)
    assert y["n_steps"].groupby("episode").first().value_counts().between(600, 860).all()
    assert y.index.get_level_values("episode").nunique() == 1460
    assert (y["propensity"] == 0.2).all()
    assert_frame_equal(X, make_catie_like(random_state=0)[0])
    assert "simulated" in make_catie_like.__doc__.splitlines()[0]


def test_the_stage_comes_from_the_index_or_the_argument(catie):
    X, _, model = catie
    steps, flat = X.index.get_level_values("step"), X.reset_index(drop=True)
    assert_array_equal(model.predict(flat, stage=steps), model.predict(X))
    assert set(model.predict(X, stage=1)) <= set("FGHIJ")
    with pytest.raises(ValueError, match=r'set_output\(transform="pandas"\)'):
        model.predict(flat)
    for stage in (2, -1, 0.5):
        with pytest.raises(ValueError, match="stages 0 to 1"):
            model.predict(X, stage=stage)
    X, y = build(random_trial(n_stages=1))
    assert len(MultiRewardQLearner().fit(X.to_numpy(), y).preference_ranges(X.to_numpy())) >= len(X)


def test_shuffled_rows_clone_and_pickle(catie):
    X, y, model = catie
    order = np.random.default_rng(0).permutation(len(X))
    again = pickle.loads(pickle.dumps(clone(model).fit(X.iloc[order], y.iloc[order])))
    assert_frame_equal(again.preference_ranges(X), model.preference_ranges(X))


@pytest.mark.parametrize(
    "name",
    ["q_values", "preference_ranges", "ever_best", "switch_margins", "compare_actions"],
)
def test_functions_see_through_pipelines_and_searches(catie, name):
    X, y, model = catie
    pipeline = make_pipeline(CarryForwardImputer(), SigmaScaler(), MultiRewardQLearner())
    search = GridSearchCV(pipeline, {"multirewardqlearner__gamma": [1.0]}, cv=EpisodeKFold(2))
    rows, function = X.xs(1, level="step", drop_level=False), getattr(skclinrl, name)
    assert_frame_equal(function(search.fit(X, y), rows), getattr(model, name)(rows))


def test_a_transformer_that_drops_the_index(catie):
    X, y, model = catie
    pipeline = make_pipeline(StandardScaler(), MultiRewardQLearner()).fit(X, y)
    with pytest.raises(ValueError, match="set_output"):
        pipeline.predict(X)
    assert_array_equal(skclinrl.best_actions(pipeline, X), model.predict(X))
    assert pipeline.score(X, y) == pytest.approx(model.score(X, y))
    aids = [skclinrl.decision_aid(m, X, "bmi", confidence_level=None) for m in (pipeline, model)]
    assert_frame_equal(*aids)


def test_score_is_the_wis_value(catie):
    X, y, _ = catie
    model = MultiRewardQLearner(preference=0.25, reward_scale=[1, 2]).fit(X, y)
    weights = ((y["action"] == model.predict(X)) / y["propensity"]).groupby("episode").prod()
    returns = y.filter(like="reward").groupby("episode").sum() @ [0.75, 0.125]
    assert model.score(X, y) == pytest.approx(np.average(returns, weights=weights))


def test_a_plain_search_without_propensities():
    X, y = build(random_trial(300, n_actions=2))
    X["later"] = (X["u"] ** 2).where(X.index.get_level_values("step") == 1)
    grid = {"main_features": [[], None]}
    search = GridSearchCV(MultiRewardQLearner(), grid, cv=2, error_score="raise").fit(X, y)
    assert search.best_params_ == {"main_features": None}


def test_categories_are_chosen_by_their_column_name():
    X, y = build(random_trial())
    X["site"] = np.where(X["v"] > 0, "north", "south")
    coef = (
        MultiRewardQLearner(main_features="u", tailoring_features="site").fit(X, y).q_coefficients()
    )
    assert coef.index.tolist() == ["intercept", "u", "site=north", "site=south"]
    assert_allclose(coef.loc["u"], coef.loc["u", 0])


def test_gaps_name_the_column_the_episode_and_the_imputer(catie):
    X, y, model = catie
    gappy = X.copy()
    gappy.loc[(7, 0, 0), "bmi"] = np.nan
    for call in (lambda: clone(model).fit(gappy, y), lambda: model.predict(gappy)):
        with pytest.raises(ValueError, match=r"'bmi'.*episode 7, step 0.*CarryForwardImputer"):
            call()
    row = gappy["bmi"].isna().argmax()
    with pytest.raises(ValueError, match=f"'x1' is missing .* at row {row}\\."):
        clone(model).fit(gappy.to_numpy(), y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preference": 1.5}, "preference must be"),
        ({"gamma": 2}, "gamma must be"),
        ({"reward_scale": [1, 0]}, "reward_scale must be"),
        ({"main_features": ["weight"]}, "names 'weight'"),
        ({"main_features": [["bmi"], ["age"]]}, "columns by stage"),
        ({"tailoring_features": {2: ["bmi"]}}, "A stage in tailoring_features"),
        ({"state_action_features": lambda X, a, t: X["bmi"]}, "returned shape"),
        ({"state_action_features": print, "main_features": []}, "only one"),
        ({"feasible": lambda X: dict.fromkeys("ABCDE", False)}, "none of the stage's actions"),
    ],
)
def test_bad_parameters(catie, options, message):
    with pytest.raises(ValueError, match=message):
        MultiRewardQLearner(**options).fit(*catie[:2])


def test_the_wrong_model(catie):
    with pytest.raises(NotFittedError):
        MultiRewardQLearner().predict(catie[0])
    with pytest.raises(TypeError, match="MultiRewardQLearner"):
        skclinrl.preference_ranges(StandardScaler(), catie[0])
