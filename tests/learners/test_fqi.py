"""What FittedQIteration learns, against independent truth."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from skclinrl import CarryForwardImputer, FittedQIteration, make_trajectories
from skclinrl.datasets import ICUSepsis, VentilationSimulator, load_icu_sepsis, make_ventilation
from tests.learners.fqi_problems import (
    PLAIN,
    bandit,
    chain,
    episodes,
    random_mdp,
    states,
    value_iteration,
    weaning,
)

pytestmark = pytest.mark.filterwarnings("error")
TABULAR = {"features": OneHotEncoder(), "l2_penalty": 1e-8, **PLAIN}


@pytest.mark.parametrize("censor", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        TABULAR,
        TABULAR | {"l2_penalty": 0},
        TABULAR | {"shared": True},
        {"regressor": DecisionTreeRegressor(), "tol": 1e-7, **PLAIN},
        TABULAR | {"regressor": LinearRegression(fit_intercept=False), "tol": 1e-7},
    ],
)
def test_plain_fqi_is_value_iteration(settings, censor):
    X, y = random_mdp(censor=censor)
    model = FittedQIteration(gamma=0.9, **settings).fit(X, y)
    expected = value_iteration(X, y, 0.9)
    np.testing.assert_allclose(model.decision_function(states()), expected, atol=1e-5)
    assert model.converged_
    assert model.score(X, y) == pytest.approx(-model.td_history_[-1])


def test_plain_fqi_is_a_loop_over_ridge():
    X, y = random_mdp(censor=False)
    X = X.to_numpy() * [1, 10] + np.random.default_rng(0).normal(size=(len(X), 2))
    model = FittedQIteration(gamma=0.8, features="linear", max_iter=7, tol=0, **PLAIN).fit(X, y)
    q = np.zeros((len(X), 3))
    for _ in range(7):
        targets = y["reward"] + 0.8 * ~y["terminal"] * np.roll(q.max(axis=1), -1)
        members = [(y["action"] == action).to_numpy() for action in range(3)]
        q = np.column_stack([Ridge(10).fit(X[own], targets[own]).predict(X) for own in members])
    np.testing.assert_allclose(model.decision_function(X), q, atol=1e-9)
    assert model.n_iter_ == len(model.td_history_) == 7


def test_feasible_actions_bind_the_bellman_maximum():
    X, y = random_mdp()
    banned = value_iteration(X, y, 0.9)[2].argmax()
    allowed = np.ones((5, 3), bool)
    allowed[2, banned] = False
    model = FittedQIteration(gamma=0.9, feasible=lambda X: {banned: X["state"] != 2}, **TABULAR)
    evidence = model.fit(X, y).action_evidence(states())
    np.testing.assert_allclose(evidence.q_values, value_iteration(X, y, 0.9, allowed), atol=1e-5)
    np.testing.assert_array_equal(evidence.allowed, allowed)
    assert model.predict(states())[2] != banned


def test_full_traces_give_the_logged_returns_and_bootstrap_at_censoring():
    X, y = chain(limit=3, censor=True)
    model = FittedQIteration(gamma=0.9, trace_decay=1, **TABULAR).fit(X, y)
    q, state = model.decision_function(states()), X["state"].to_numpy().astype(int)
    last = np.asarray(y.index.get_level_values("step") == y["n_steps"] - 1)
    censored, returns = last & ~y["terminal"].to_numpy(), y["reward"].to_numpy().copy()
    returns[censored] = q.max(axis=1)[state[censored]]
    for row in np.flatnonzero(~last)[::-1]:
        returns[row] += 0.9 * returns[row + 1]
    table = y.assign(state=state, total=returns)[~censored]
    np.testing.assert_allclose(q, table.pivot_table("total", "state", "action"), atol=1e-5)


@pytest.mark.parametrize("shares", [None, [0.8, 0.1, 0.1]])
@pytest.mark.parametrize(
    "means", [lambda x: (0, 0.5, 0.2), lambda x: (0, x, -x - 0.3), lambda x: (0, np.sin(2 * x), -1)]
)
def test_defaults_solve_bandits(means, shares):
    X, y, truth = bandit(means, shares=shares)
    model = FittedQIteration(random_state=0).fit(X, y)
    assert np.mean(model.predict(X) == truth.argmax(axis=1)) > 0.88


def test_pessimism_and_support_each_resist_a_lucky_rare_action():
    rewards = np.append(np.tile([-1.0, 1.0], 500), [0.9, -0.3, 0.6])
    table = pd.DataFrame({"x": 0, "action": [0] * 1000 + [1] * 3, "reward": rewards})
    X, y = make_trajectories(table, action="action", reward="reward")
    chosen = [
        FittedQIteration(random_state=0, **settings).fit(X, y).predict(X[:1])[0]
        for settings in (PLAIN, {"pessimism": 0}, {"min_support": 0})
    ]
    assert chosen == [1, 0, 0]


@pytest.mark.parametrize("options", [{}, {"right": 0.25}, {"limit": 30, "censor": True}])
@pytest.mark.parametrize("settings", [{}, {"gamma": 0.9, "solver": "sgd"}])
def test_defaults_cross_a_chain(options, settings):
    model = FittedQIteration(random_state=0, **settings).fit(*chain(**options))
    assert model.predict(states()).all()


@pytest.mark.parametrize("chance", [0.2, 0.03])
def test_free_waiting_does_not_go_on_for_ever(chance):
    model = FittedQIteration(random_state=0).fit(*weaning(chance))
    assert model.predict(states(2)).tolist() == [0, 1]


def test_a_support_rule_that_forbids_stopping_is_reported():
    with pytest.warns(UserWarning, match="never takes an action"):
        FittedQIteration(min_support=0.5, random_state=0).fit(*weaning(0.2))


def test_episodes_of_3000_steps_converge_undiscounted():
    def step(state, rng):
        action = rng.integers(2)
        return action, float(action == state), rng.integers(2)

    model = FittedQIteration(random_state=0).fit(*episodes(step, lambda rng: 0, 6, 3000))
    assert model.predict(states(2)).tolist() == [0, 1]
    assert model.n_iter_ < 200


def test_defaults_beat_the_clinicians_on_sepsis():
    pytest.importorskip("icu_sepsis")
    X, y = load_icu_sepsis(5000, random_state=7)
    model = FittedQIteration(random_state=0).fit(X, y.drop(columns="propensity"))
    assert ICUSepsis().value(model) > 0.80


def test_defaults_beat_the_clinicians_on_ventilation():
    policy = make_pipeline(CarryForwardImputer(), FittedQIteration(random_state=0))
    policy.fit(*make_ventilation(300, random_state=7))
    simulator = VentilationSimulator(max_steps=200)
    assert simulator.value(policy, n_episodes=200) > simulator.value(n_episodes=400) + 0.2


def test_sgd_nears_the_exact_solution_and_stops_on_validation():
    X, y = random_mdp()
    model = FittedQIteration(gamma=0.5, solver="sgd", random_state=0, **TABULAR).fit(X, y)
    expected = value_iteration(X, y, 0.5)
    np.testing.assert_allclose(model.decision_function(states()), expected, atol=0.25)
    assert len(model.validation_history_) == model.n_iter_ < 100


def test_sgd_starts_below_the_returns_so_a_rare_action_is_not_overrated():
    X, y, _ = bandit(lambda x: (-3, -3), shares=[0.998, 0.002])
    model = FittedQIteration(solver="sgd", random_state=0, **PLAIN).fit(X, y)
    assert not model.predict(X).any()


def test_a_regressor_may_refuse_a_rare_action():
    X, y, _ = bandit(lambda x: (x, 0, -5), 500, noise=0.1)
    y["action"] = np.where(np.arange(500) < 2, 2, y["action"] % 2)
    q = FittedQIteration(regressor=KNeighborsRegressor(), **PLAIN).fit(X, y).decision_function(X)
    np.testing.assert_allclose(q[:, 2], y["reward"].iloc[:2].mean())


def test_divergence_is_reported():
    # A state that only ever doubles, the textbook case of divergence under least squares.
    table = pd.DataFrame({"id": np.arange(60) // 2, "x": np.arange(30).repeat(2), "action": 0})
    table["x"] *= np.tile([1, 2], 30)
    table = table.assign(reward=table["x"] / 60, ended=False)
    X, y = make_trajectories(
        table, episode="id", action="action", reward="reward", terminal="ended"
    )
    with pytest.warns(ConvergenceWarning, match="outside the range that the rewards allow"):
        model = FittedQIteration(gamma=0.9, features="linear", **PLAIN).fit(X, y)
    assert not model.converged_
    assert np.isfinite(model.decision_function(X)).all()
    with pytest.warns(ConvergenceWarning, match="Every episode is censored"):
        FittedQIteration(max_iter=5).fit(X, y)


def test_overflow_is_an_error_and_too_few_iterations_a_warning():
    with pytest.raises(ValueError, match="diverged"):
        FittedQIteration(solver="sgd", learning_rate=1e3, random_state=0).fit(*chain())
    with pytest.warns(ConvergenceWarning, match="did not converge in 2"):
        FittedQIteration(max_iter=2, random_state=0).fit(*chain())
