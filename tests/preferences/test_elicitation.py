import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

from skclinrl import MultiRewardQLearner, make_trajectories, preference_from_indifference
from skclinrl.preferences import ranges as range_search
from skclinrl.preferences.grid import point_weights, surrounding_points
from tests.preferences.reference import build, random_trial, scalar_q


def one_stage(*outcomes):
    """A model whose actions 0, 1, ... have exactly these rewards, and a row to ask it about."""
    table = pd.DataFrame(outcomes).add_prefix("r")
    X, y = make_trajectories(
        table.assign(a=table.index, x=0), action="a", reward=list(table.columns)
    )
    return MultiRewardQLearner().fit(X, y), X.iloc[:1]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tailoring_features": ["u"]},
        {"tol": 0.01},
        {"feasible": lambda X: {0: X["u"] > 0, 12: X["v"] > 0}},
        {"regressor": DecisionTreeRegressor(max_depth=2, random_state=0), "n_preferences": 4},
    ],
    ids=["default", "tailored", "pruned", "feasible", "trees"],
)
@pytest.mark.parametrize("discrete", [False, True], ids=["continuous", "ties"])
def test_ranges_tile_the_preferences_and_agree_with_predict(options, discrete, monkeypatch):
    monkeypatch.setattr(range_search, "_TILE_ENTRIES", 1)
    X, y = build(random_trial(150, 3, n_actions=4, discrete=discrete))
    model = MultiRewardQLearner(**options).fit(X, y)
    X = X.sample(frac=1, random_state=0)
    ranges = model.preference_ranges(X)
    assert list(ranges.columns) == ["action", "low", "high"]
    assert ranges.index.unique().equals(X.index)
    opens, closes = (~ranges.index.duplicated(keep=keep) for keep in ("first", "last"))
    assert (ranges["low"][opens] == 0).all()
    assert (ranges["high"][closes] == 1).all()
    assert_array_equal(ranges["low"][~opens], ranges["high"][~closes])
    assert (ranges["action"][~opens].to_numpy() != ranges["action"][~closes].to_numpy()).all()
    assert (ranges["high"] - ranges["low"] > 1e-9).all()
    for preference in np.random.default_rng(0).random(12):
        inside = ranges[(ranges["low"] <= preference) & (preference < ranges["high"])]
        assert_array_equal(inside["action"], model.predict(X, preference=preference))


def test_the_search_finds_every_range_that_a_visit_to_each_knot_finds():
    X, y = build(random_trial(100, 3, n_actions=5, seed=2))
    model = MultiRewardQLearner().fit(X, y)
    far_out = 20 * X.xs(0, level="step", drop_level=False).iloc[:40]
    ranges = model.preference_ranges(far_out)
    for key in far_out.index:
        curves = model.preference_curves(far_out.loc[[key]])
        best = curves.rolling(2).mean().iloc[1:].idxmax(axis=1)
        assert ranges.loc[[key], "action"].tolist() == best[best != best.shift()].tolist()


def test_lines_through_one_point_and_ties_at_the_ends_leave_no_slivers():
    model, row = one_stage((0.3, 0.1), (0.2, 0.2), (0.1, 0.3), (0.3, 0.0), (0.1, 0.3))
    ranges = model.preference_ranges(row)
    assert ranges["action"].tolist() == [0, 2]
    assert_allclose(ranges["high"], [0.5, 1])
    assert model.ever_best(row).iloc[0].tolist() == [True, False, True, False, False]


def test_an_action_can_be_never_best_without_being_dominated():
    model, row = one_stage((1, 0), (0, 1), (0.4, 0.4))
    assert model.ever_best(row).iloc[0].tolist() == [True, True, False]
    # The last wins only round (0.6, 0.3, 0.1), and the one before it only nearly does.
    model, row = one_stage((1, 0, 0), (0, 2, 0), (0, 0, 6), (0.5, 0.99, 0), (0.334, 0.667, 2))
    assert model.ever_best(row).iloc[0].tolist() == [True, True, True, False, True]


def test_ever_best_with_three_rewards_agrees_with_a_fine_grid():
    X, y = build(random_trial(70, 3, n_rewards=3, n_actions=4))
    model, X = MultiRewardQLearner().fit(X, y), X.iloc[:40]
    claimed = model.ever_best(X).to_numpy()
    seen = np.zeros_like(claimed)
    for weights in np.random.default_rng(0).dirichlet([0.5] * 3, 300):
        seen |= model.predict_proba(X, preference=weights) > 0
    assert (claimed >= seen).all()
    assert claimed.sum() <= 1.1 * seen.sum() < 0.9 * np.isfinite(model.decision_function(X)).sum()
    with pytest.raises(ValueError, match="ever_best"):
        model.preference_ranges(X)


def test_switch_margins():
    X, y = build(random_trial(60, n_actions=4))
    model = MultiRewardQLearner(preference=0.4).fit(X, y)
    margins = model.switch_margins(X)
    q = np.sort(scalar_q(X, y, 0.4), axis=1)
    assert_allclose(margins["lead"], q[:, -1] - q[:, -2])
    assert_array_equal(margins["action"], model.predict(X))
    steady = np.isinf(margins["distance"])
    assert_array_equal(steady, model.ever_best(X).sum(axis=1) == 1)
    assert steady.any()
    assert margins.loc[steady, "switch_to"].isna().all()
    for key, margin in margins[~steady].head(10).iterrows():
        beyond = np.sign(margin["switch_at"] - 0.4) * 1e-7
        assert model.predict(X.loc[[key]], preference=margin["switch_at"] - beyond) == margin.action
        after = model.predict(X.loc[[key]], preference=margin["switch_at"] + beyond)
        assert after == margin["switch_to"]


def test_preference_from_indifference():
    assert preference_from_indifference((8, 5), (5, 14)) == pytest.approx(0.25)
    weights = preference_from_indifference([(1, 0, 0), (0, 1, 0)], [(0, 2, 0), (0, 0, 2)])
    assert_allclose(weights, np.array([4, 2, 1]) / 7)
    model = MultiRewardQLearner(reward_scale=[1, 3]).fit(*build(random_trial()))
    assert preference_from_indifference((8, 5), (5, 14), model=model) == pytest.approx(0.5)
    for other, message in [
        ((7, 4), "No preference"),
        ((7, 3), "No preference"),
        ((8, 5), "many preferences"),
        ((1, 2, 3), "pair"),
    ]:
        with pytest.raises(ValueError, match=message):
            preference_from_indifference((8, 5), other)


@pytest.mark.parametrize("n_rewards", [1, 2, 3, 5])
def test_grid_cells_average_to_the_preference(n_rewards):
    rng = np.random.default_rng(0)
    for weights in [*rng.dirichlet(np.ones(n_rewards), 20), *np.eye(n_rewards)]:
        corners = [(point_weights(point, 4), s) for point, s in surrounding_points(weights, 4)]
        assert_allclose(sum(share * corner for corner, share in corners), weights, atol=1e-11)
        assert all(
            corner.min() >= 0 and abs(corner - weights).max() <= 0.25 for corner, _ in corners
        )


@pytest.mark.parametrize("on_grid", [[1.0], [0.75, 0.25], [0.5, 0.25, 0.25]])
def test_any_regressor_is_exact_on_its_grid(on_grid):
    tree = DecisionTreeRegressor(max_depth=2, min_samples_leaf=5, random_state=0)

    def regress(features, outcome, query):
        return tree.fit(features, outcome).predict(query)

    X, y = build(random_trial(n_rewards=len(on_grid)))
    model = MultiRewardQLearner(regressor=tree, n_preferences=5, gamma=0.8).fit(X, y)
    expected = scalar_q(X, y, on_grid, gamma=0.8, regress=regress)
    assert_allclose(model.decision_function(X, preference=on_grid), expected)
    assert (model.ever_best(X).to_numpy() >= model.predict_proba(X, preference=on_grid)).all()


def test_a_finer_grid_comes_closer():
    X, y = build(random_trial())
    first = X.index.get_level_values("step") == 0
    exact = scalar_q(X, y, 0.43)[first, :3]
    errors = []
    for size in (3, 21):
        model = MultiRewardQLearner(regressor=LinearRegression(), n_preferences=size).fit(X, y)
        errors.append(
            np.abs(model.decision_function(X[first], preference=0.43)[:, :3] - exact).max()
        )
    assert errors[1] < errors[0] / 5
    with pytest.raises(ValueError, match="regressor=None"):
        model.compare_actions(X)
    with pytest.raises(ValueError, match="Lower n_preferences"):
        model.set_params(n_preferences=10**6).fit(X, y)
