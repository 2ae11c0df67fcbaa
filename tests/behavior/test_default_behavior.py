import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from skclinrl import DefaultBehaviorPolicy, KDEBehaviorPolicy, make_trajectories
from skclinrl.behavior.decisions import read_decisions
from skclinrl.behavior.logistic import LogLinearProblem
from skclinrl.behavior.regression import RegressionModel
from skclinrl.datasets import load_icu_sepsis, make_ventilation
from tests.behavior.cohorts import binary_cohort, divergence, dose_cohort

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("n_actions", [2, 4])
def test_solver_matches_scikit_learn(n_actions):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(60, 3)) @ rng.normal(size=(3, 3)) + 1
    state_of_row = np.arange(900) % 60
    logits = states[state_of_row] @ rng.normal(size=(3, n_actions)) / 2
    actions = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    problem = LogLinearProblem(states, state_of_row, actions, np.arange(n_actions))
    problem.solve()
    peer = LogisticRegression(C=1 / problem.penalties[0], tol=1e-8, max_iter=1000)
    peer.fit(states[state_of_row], actions)
    coef = problem.solution()[1]
    if n_actions > 2:  # a shift of every action's coefficients changes nothing
        coef -= coef.mean(axis=0)
    np.testing.assert_allclose(coef, peer.coef_, atol=0.01)


def test_a_randomised_trial_gets_nearly_constant_propensities():
    spreads = []
    for seed in range(6):
        X, y = binary_cohort(1000, lambda x: 0 * x[:, 0] - 0.5, seed, n_features=18)
        spreads.append(DefaultBehaviorPolicy().fit(X, y).predict_proba(X)[:, 1].std())
    assert np.mean(spreads) < 0.015  # unpenalised regression gives 0.065


def test_strong_confounding_is_not_shrunk():
    X, y = binary_cohort(2000, lambda x: 0.4 * x.sum(axis=1), seed=0, n_features=18)
    model = DefaultBehaviorPolicy().fit(X, y)
    residuals = y["action"] - model.predict_proba(X)[:, 1]
    severity = X.sum(axis=1) / np.sqrt(18)
    assert model.choice_ == "logistic"
    assert abs(residuals @ severity) < 0.25 * np.linalg.norm(residuals * severity)


@pytest.mark.parametrize(
    "logit", [lambda x: 2 * x[:, 0] * x[:, 1], lambda x: 4.0 * (np.abs(x[:, 0]) > 0.7) - 2]
)
def test_nonlinear_rules_get_a_flexible_model(logit):
    model = DefaultBehaviorPolicy().fit(*binary_cohort(2000, logit, seed=0))
    assert model.choice_ == max(model.scores_, key=model.scores_.get) != "logistic"
    assert divergence(model, *binary_cohort(4000, logit, seed=1)) < 0.04


def test_boosting_finds_thresholds():
    def logit(x):
        return 2.0 * (x[:, :3] > 0).sum(axis=1) - 3 + x[:, 3]

    X, y = binary_cohort(6000, logit, seed=0)
    model = DefaultBehaviorPolicy().fit(X, y)
    assert model.choice_ == "boosting"
    assert divergence(model, *binary_cohort(6000, logit, seed=1)) < 0.02


def test_the_treatment_in_force_may_switch_the_rule():
    rng = np.random.default_rng(0)
    states = np.column_stack([rng.normal(size=(4000, 3)), rng.random((4000, 2)) < 0.3])
    chance = expit(np.where(states[:, 4], -2 * states[:, 0], states[:, 1]))
    model = RegressionModel(states, read_decisions(rng.random(4000) < chance, states))
    assert [column for column, _ in model.switches] == [4]
    assert np.abs(model.proba(states)[:, 1] - chance).mean() < 0.025


def test_joint_actions_with_gaps_in_any_row_order():
    X, y = make_ventilation(80, random_state=0)
    order = np.random.default_rng(0).permutation(len(X))
    model = DefaultBehaviorPolicy().fit(X.iloc[order], y.iloc[order])
    np.testing.assert_allclose(model.predict_proba(X.iloc[order]), model.predict_proba(X)[order])
    assert divergence(model, *make_ventilation(80, random_state=1)) < 0.04


def staged_trial(first, second):
    rng = np.random.default_rng(0)
    drugs = np.column_stack([rng.choice(first, 600), rng.choice(second, 600)]).ravel()
    table = pd.DataFrame({"id": np.arange(1200) // 2, "age": rng.normal(size=1200), "drug": drugs})
    return make_trajectories(table.assign(r=0), episode="id", action="drug", reward="r")


def test_stages_with_different_actions():
    X, y = staged_trial(["a", "b"], ["b", "c", "d"])
    model = DefaultBehaviorPolicy().fit(X, y)
    expected = np.array([[1 / 2, 1 / 2, 0, 0], [0, 1 / 3, 1 / 3, 1 / 3]])
    proba = model.predict_proba(X[:2])
    np.testing.assert_allclose(proba, expected, atol=0.06)
    assert (proba[expected == 0] == 0).all()
    with pytest.raises(ValueError, match="set_output"):
        model.predict_proba(X.reset_index(drop=True))


def test_stages_with_different_frequencies():
    X, y = staged_trial([0, 1], [0, 1, 1, 1, 1])
    proba = DefaultBehaviorPolicy().fit(X, y).predict_proba(X[:2])
    np.testing.assert_allclose(proba[:, 1], [0.5, 0.8], atol=0.06)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(
    ("mean", "choice", "limit"),
    [(lambda x: x.sum(axis=1), "gaussian", 0.01), (lambda x: np.abs(2 * x[:, 0]), "kde", 0.15)],
)
def test_doses(mean, choice, limit, mixed):
    model = DefaultBehaviorPolicy().fit(*dose_cohort(1500, mean, 0, mixed))
    X, y = dose_cohort(1500, mean, 1, mixed)
    assert model.choice_ == choice
    assert divergence(model, X, y) < limit
    drawn = model.sample(X, random_state=0)
    assert set(drawn.columns) == {"action", "dose:rate"} & set(y.columns)
    assert drawn["dose:rate"].std() == pytest.approx(y["dose:rate"].std(), rel=0.1)


@pytest.mark.parametrize("estimator", [DefaultBehaviorPolicy, KDEBehaviorPolicy])
@pytest.mark.parametrize(
    "labels", [[5], [5] * 150, [True, False], [0.5, 2.5, 2.5], list("abcdef"), [3] * 149 + [70]]
)
@pytest.mark.parametrize("n_steps", [1, 1000])
def test_tiny_cohorts_and_odd_labels(estimator, labels, n_steps):
    n_rows = len(labels)
    table = pd.DataFrame({"stay": np.arange(n_rows) // n_steps, "x": np.arange(n_rows) % 7})
    table = table.assign(unit="icu", drug=labels, reward=0)
    X, y = make_trajectories(table, episode="stay", action="drug", reward="reward")
    model = estimator().fit(X, y)
    proba = model.predict_proba(X)
    assert model.classes_.tolist() == sorted(set(labels))
    assert (proba > 0).all()
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    assert set(model.predict(X)) <= set(labels)


@pytest.mark.parametrize("estimator", [DefaultBehaviorPolicy, KDEBehaviorPolicy])
@pytest.mark.parametrize("doses", [[1.0], [1.0, 2.0], [3.0] * 200, [0.0] * 190 + [5.0] * 10])
def test_degenerate_doses_have_finite_densities(estimator, doses):
    table = pd.DataFrame({"x": np.arange(len(doses)), "rate": doses, "reward": 0})
    X, y = make_trajectories(table, action="rate", continuous="rate", reward="reward")
    assert np.isfinite(estimator().fit(X, y).log_density(X, y["dose:rate"] + 1)).all()


def test_gaps_that_first_appear_in_prediction_are_carried_forward():
    X, y = binary_cohort(600, lambda x: 2 * x[:, 0], seed=0, n_steps=20)
    model = DefaultBehaviorPolicy().fit(X, y)
    gappy = X[:2].copy()
    gappy.iloc[1] = np.nan
    np.testing.assert_allclose(*model.predict_proba(gappy))


def test_kernels_that_only_tie_with_the_regression_are_blended_with_it():
    model = DefaultBehaviorPolicy().fit(*load_icu_sepsis(3000, random_state=0))
    X, y = load_icu_sepsis(3000, random_state=1)
    assert model.choice_ == "kde"
    assert np.log(y["propensity"]).mean() - model.score(X, y) < 0.056  # the regression: 0.063
