"""Every preference at once equals one scalar backward induction per preference."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression

from skclinrl import MultiRewardQLearner, make_trajectories, make_trajectories_from_wide
from skclinrl.preferences import knots
from tests.preferences.reference import build, random_trial, scalar_q

PREFERENCES = [0, 1, *np.random.default_rng(0).random(4)]


def assert_exact(model, X, y, preferences=PREFERENCES, **options):
    for preference in preferences:
        expected = scalar_q(X, y, preference, **options)
        assert_allclose(model.decision_function(X, preference=preference), expected, 0, 1e-9)


@pytest.mark.parametrize("discrete", [False, True], ids=["continuous", "ties"])
@pytest.mark.parametrize("n_stages", [1, 2, 3, 4])
def test_equals_scalar_induction(n_stages, discrete):
    X, y = build(random_trial(200, n_stages, n_actions=4, discrete=discrete, seed=n_stages))
    assert_exact(MultiRewardQLearner(gamma=0.9).fit(X, y), X, y, gamma=0.9)


def test_q_need_not_be_convex():
    X, y = build(random_trial(60, 3, seed=3))
    X.iloc[0] = 6  # far out, where the regression weighs many patients negatively
    model = MultiRewardQLearner().fit(X, y)
    curves = model.preference_curves(X.iloc[:1])
    slopes = np.diff(curves, axis=0) / np.diff(curves.index)[:, None]
    assert np.diff(slopes, axis=0).min() < -0.01
    assert_exact(model, X, y, curves.index[:: len(curves) // 5])


def test_rounding_does_not_build_up_over_many_chunks(monkeypatch):
    monkeypatch.setattr(knots, "_CHUNK_ENTRIES", 2**12)
    X, y = build(random_trial(3000, 3, n_actions=5))
    model = MultiRewardQLearner().fit(X, y)
    assert 2000 < len(model.knots_[0]) < 5 * len(y)  # a sum over stages, not a product
    assert (np.diff(model.knots_[0]) > 0).all()
    assert_exact(model, X, y, [0.6, 0.999])


def test_rewards_of_very_different_size():
    table = random_trial(150, 3)
    X, y = build(table.assign(r0=table["r0"] * 1e6, r1=table["r1"] * 1e-2))
    model = MultiRewardQLearner().fit(X, y)
    for preference in (0.3, 1 - 1e-8, 1):
        size = (1 - preference) * 1e6 + 1e-2
        q = model.decision_function(X, preference=preference)
        assert_allclose(q, scalar_q(X, y, preference), 0, 1e-7 * size)


@pytest.mark.parametrize("n_rewards", [1, 3, 4])
def test_other_numbers_of_rewards(n_rewards):
    X, y = build(random_trial(100, 3, n_rewards=n_rewards))
    weights = np.random.default_rng(1).dirichlet(np.ones(n_rewards), 3)
    model = MultiRewardQLearner().fit(X, y)
    assert_exact(model, X, y, weights)
    assert_allclose(model.decision_function(X), scalar_q(X, y, np.ones(n_rewards) / n_rewards))


def test_weights_are_used_as_they_are():
    X, y = build(random_trial())
    assert_exact(MultiRewardQLearner().fit(X, y), X, y, [[3, 1]])


def test_feasible_actions_bind_the_future_too():
    X, y = build(random_trial(150, 3))
    model = MultiRewardQLearner(feasible=lambda X: {10: X["u"] > 0, 22: X["v"] > 0}).fit(X, y)
    allowed = np.ones((len(X), 9), dtype=bool)
    allowed[:, 3], allowed[:, 7] = X["u"] > 0, X["v"] > 0
    assert_exact(model, X, y, allowed=allowed)


@pytest.mark.parametrize("share", [0.3, 1.0])
def test_censored_rows_are_only_successors(share):
    table = random_trial(150, 3)
    last = table["t"] == table.groupby("id")["t"].transform("max")
    lost = last & (table["t"] > 0) & (np.random.default_rng(0).random(len(table)) < share)
    table.loc[lost, ["a", "r0", "r1"]] = np.nan
    X, y = build(table.assign(ended=last & ~lost), terminal="ended")
    model = MultiRewardQLearner().fit(X, y)
    modelled = X.index.get_level_values("step") < model.n_stages_
    assert model.n_stages_ == (2 if share == 1 else 3)
    assert_allclose(model.decision_function(X)[modelled], scalar_q(X, y, 0.5)[modelled])
    assert (model.decision_function(X)[~modelled] == 0).all()


def test_rank_deficient_designs():
    X, y = build(random_trial(14, 2, leaving=0.1))  # fewer patients than terms in each arm
    X = X.assign(twice=2 * X["u"], constant=0.1, square=X["u"] ** 2, product=X["u"] * X["v"])
    X = X.assign(cube=X["v"] ** 3)

    def regress(features, outcome, query):
        return LinearRegression().fit(features, outcome).predict(query)

    assert_exact(MultiRewardQLearner().fit(X, y), X, y, regress=regress)


def test_extrapolation_that_compounds_over_stages_is_reported():
    with pytest.warns(UserWarning, match="too few patients"):
        MultiRewardQLearner().fit(*build(random_trial(9, 12, leaving=0)))
    X, y = build(random_trial(9, 60, leaving=0))
    X.iloc[:, 1] = (
        X["u"] + np.where(y["action"] % 10, 1, 1e-6) * X["v"]
    )  # nearly collinear in one arm
    with pytest.raises(ValueError, match="overflow"):
        MultiRewardQLearner().fit(X, y)


def test_units_of_the_features_do_not_matter():
    X, y = build(random_trial())
    awkward = pd.DataFrame({"u": X["u"] * 1e-9, "v": X["v"] * 1e7 + 1e9, "w": X["v"] * 1e8})
    q = MultiRewardQLearner().fit(awkward, y).decision_function(awkward)
    assert_allclose(q, scalar_q(X, y, 0.5), atol=1e-9)


def test_a_column_that_is_empty_at_a_stage_is_not_used_there():
    X, y = build(random_trial())
    X["later"] = (X["u"] ** 2).where(X.index.get_level_values("step") == 1)
    model = MultiRewardQLearner().fit(X, y)
    assert_exact(model, X, y)
    assert "later" not in model.q_coefficients(0).index
    by_name = MultiRewardQLearner(main_features={0: ["u", "v"]}).fit(X.fillna(X["v"].shift()), y)
    assert_allclose(by_name.q_coefficients(0), model.q_coefficients(0))


def test_own_features_of_state_and_action():
    def terms(X, action, stage):
        given = action == 10 * stage + np.array([0, 2, 4])
        return np.column_stack([X["v"], np.outer(X["u"], given), np.tile(given, (len(X), 1))])

    X, y = build(random_trial(120, 3))
    own = MultiRewardQLearner(state_action_features=terms).fit(X, y)
    tailored = MultiRewardQLearner(tailoring_features=["u"]).fit(X, y)
    for preference in PREFERENCES:
        q = own.decision_function(X, preference=preference)
        assert_allclose(q, tailored.decision_function(X, preference=preference), atol=1e-9)
        by_reward = own.reward_values(X, preference=preference) @ [1 - preference, preference]
        assert_allclose(np.nan_to_num(by_reward, nan=-np.inf), q, atol=1e-9)
    slopes = tailored.q_coefficients(1)
    assert slopes.loc["v"].nunique() == 1
    assert slopes.loc["u"].nunique() == 3


def test_published_iqlearn_coefficients(real_data):
    table = pd.read_csv(real_data / "bmi" / "bmiData.csv")
    table["fall"] = -100 * (table["month12BMI"] / table["baselineBMI"] - 1)
    X, y = make_trajectories_from_wide(
        table,
        action=["A1", "A2"],
        reward="fall",
        baseline=["gender", "race", "parentBMI", "baselineBMI"],
        features={"month4BMI": [None, "month4BMI"]},
    )
    model = MultiRewardQLearner(
        main_features={1: ["gender", "parentBMI", "month4BMI"]},
        tailoring_features={0: ["gender", "parentBMI"], 1: ["parentBMI", "month4BMI"]},
    ).fit(X, y)
    published = [
        (
            [38.83160227, -0.70842181, 0.01415719, -0.26714110, -0.57425620],
            [4.5484118, 0.3189128, 0, -0.1501112, 0],
        ),
        (
            [41.2884512, -0.6489144, -0.1550899, -0.8206701],
            [-7.38708909, 0, 0.20223376, 0.02815973],
        ),
    ]
    for stage, (main, interactions) in enumerate(published):
        coef = model.q_coefficients(stage)
        assert_allclose(coef.mean(axis=1), main, 0, 1e-6)
        assert_allclose((coef["MR"] - coef["CD"]) / 2, interactions, 0, 1e-6)


@pytest.mark.parametrize("tol", [1e-1, 1e-3])
@pytest.mark.parametrize("tailoring", [None, ["u"]])
def test_pruning_keeps_its_promise(tol, tailoring):
    X, y = build(random_trial(800, 3, n_actions=4))
    exact, pruned = (
        MultiRewardQLearner(tol=t, tailoring_features=tailoring).fit(X, y) for t in (0, tol)
    )
    assert len(pruned.knots_[0]) < len(exact.knots_[0]) / 3
    offered = np.isfinite(exact.decision_function(X))
    errors = [
        exact.decision_function(X, preference=preference)[offered]
        - pruned.decision_function(X, preference=preference)[offered]
        for preference in exact.knots_[0][::40]
    ]
    assert 0 < np.abs(errors).max() <= tol


def test_too_many_knots_are_refused_and_pruning_is_offered():
    X, y = build(random_trial(300))
    with pytest.raises(ValueError, match=r"max_knots is 40.*tol"):
        MultiRewardQLearner(max_knots=40).fit(X, y)
    assert len(MultiRewardQLearner(max_knots=40, tol=0.05).fit(X, y).knots_[0]) <= 40


def test_reward_scaling():
    X, y = build(random_trial())
    totals = y.filter(like="reward").groupby("episode").sum().to_numpy()
    for choice, scale in [("std", totals.std(0)), ("range", np.ptp(totals, 0)), ([2, 5], [2, 5])]:
        model = MultiRewardQLearner(reward_scale=choice).fit(X, y)
        assert_allclose(model.reward_scale_, scale)
        assert_allclose(model.decision_function(X), scalar_q(X, y, 0.5 / np.array(scale)))
        in_units = model.reward_values(X, preference=0)[..., 0]
        assert_allclose(np.nan_to_num(in_units, nan=-np.inf), scalar_q(X, y, 0))
    assert_array_equal(MultiRewardQLearner().fit(X, y).reward_scale_, [1, 1])


def test_one_action_and_one_patient():
    X, y = make_trajectories(
        pd.DataFrame({"id": 1, "x": [1.0, 2.0], "a": "only", "r0": [1, 2], "r1": [0, 4]}),
        episode="id",
        action="a",
        reward=["r0", "r1"],
    )
    assert_allclose(MultiRewardQLearner().fit(X, y).decision_function(X), [[3.5], [3]])
