"""How FittedQIteration answers, and what input it takes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skclinrl import FittedQIteration, action_evidence, near_equivalent_actions
from tests.learners.fqi_problems import PLAIN, bandit, chain, random_mdp

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def fitted():
    X, y, _ = bandit(lambda x: (0, 1, 0.99, 2), shares=[0.4, 0.3, 0.29, 0.01])
    return FittedQIteration(min_support=0.2, random_state=0).fit(X, y), X


def test_predictions_agree_and_avoid_the_unsupported_action(fitted):
    model, X = fitted
    scores = model.decision_function(X)
    assert scores.shape == (2000, 4) and np.isfinite(scores).all()
    np.testing.assert_array_equal(model.predict(X), scores.argmax(axis=1))
    np.testing.assert_array_equal(model.predict_proba(X), np.eye(4)[model.predict(X)])
    assert np.isin(model.predict(X), [1, 2]).mean() > 0.99


def test_softer_policies_follow_their_formulas(fitted):
    model, X = pickle.loads(pickle.dumps(fitted))
    evidence = model.action_evidence(X)
    scores = np.where(evidence.allowed, model.decision_function(X), -np.inf)
    proba = model.set_params(temperature=0.5).predict_proba(X)
    np.testing.assert_allclose(proba, softmax(scores / 0.5, axis=1), atol=1e-6)
    gain = np.where(evidence.allowed, evidence.advantage, evidence.advantage.clip(max=0))
    tilted = evidence.propensity * np.exp(3 * gain)
    proba = model.set_params(temperature=0, tilt=3).predict_proba(X)
    np.testing.assert_allclose(proba, tilted / tilted.sum(axis=1, keepdims=True), atol=1e-6)


def test_near_equivalent_actions_through_a_search():
    X, y, _ = bandit(lambda x: (0, 1, 1))
    pipeline = make_pipeline(StandardScaler(), FittedQIteration(random_state=0))
    search = GridSearchCV(pipeline, {"fittedqiteration__l2_penalty": [10, 1e6]}, cv=2).fit(X, y)
    assert search.best_params_ == {"fittedqiteration__l2_penalty": 10}
    for options in ({}, {"tolerance": 0.3}):
        sets = near_equivalent_actions(search, X, **options)
        assert sets.index.equals(X.index) and sets.columns.tolist() == [0, 1, 2]
        assert sets[0].mean() < 0.01 and sets[[1, 2]].mean().min() > 0.85
    assert (near_equivalent_actions(search, X, tolerance=0).sum(axis=1) == 1).all()
    assert action_evidence(search, X).advantage.shape == (2000, 3)


def test_standard_errors_match_the_spread_over_fresh_logs():
    probes, found = pd.DataFrame({"x": [-1.0, 0.0, 1.0]}), []
    for seed in range(40):
        X, y, _ = bandit(lambda x: (x, x), 600, shares=[0.8, 0.2], seed=seed)
        model = FittedQIteration(n_components=32, random_state=seed).fit(X, y)
        evidence = model.action_evidence(probes)
        found.append([evidence.advantage[:, 1], evidence.standard_error[:, 1]])
    advantages, errors = np.swapaxes(found, 0, 1)
    assert 0.6 < np.sqrt(np.mean(advantages**2)) / errors.mean() < 1.15


def test_own_propensities_follow_a_rule_that_is_not_linear():
    X, y, _ = bandit(lambda x: (0, 0), 5000)
    truth = 0.5 + 0.4 * np.cos(2 * X["x"])
    y["action"] = (np.random.default_rng(1).random(5000) < truth).astype(int)
    propensity = FittedQIteration(random_state=0).fit(X, y).action_evidence(X).propensity
    assert np.abs(propensity[:, 1] - truth).mean() < 0.03


def test_a_given_behaviour_policy_decides_support():
    X, y, _ = bandit(lambda x: (0, 1), shares=[0.9, 0.1])
    for strategy, expected in [("prior", 0), ("uniform", 1)]:
        clinicians = DummyClassifier(strategy=strategy)
        model = FittedQIteration(min_support=0.5, behavior_policy=clinicians, random_state=0)
        assert (model.fit(X, y).predict(X) == expected).mean() > 0.99


def test_a_feasibility_rule_may_read_the_step_and_overrides_support():
    X, y = chain(right=0.9)
    first = X.index.get_level_values("step") == 0

    def not_at_first(X):
        return {1: X.index.get_level_values("step") > 0}

    model = FittedQIteration(gamma=0.9, min_support=0.5, feasible=not_at_first, random_state=0)
    np.testing.assert_array_equal(model.fit(X, y).predict(X), ~first)
    assert not model.set_params(tilt=1).predict_proba(X)[first, 1].any()


@pytest.mark.parametrize("labels", [["b", "a", "c"], [10, -4, 7], [0.5, 2.5, 1.0]])
def test_labels_and_row_order_do_not_matter(labels):
    X, y = random_mdp()
    model = FittedQIteration(gamma=0.9, features="linear", **PLAIN)
    reference = clone(model).fit(X, y)
    order = np.random.default_rng(0).permutation(len(X))
    relabelled = y.assign(action=y["action"].map(dict(enumerate(labels))))
    model.fit(X.iloc[order], relabelled.iloc[order])
    assert model.predict(X).tolist() == [labels[int(a)] for a in reference.predict(X)]
    score = model.score(X.iloc[order], relabelled.iloc[order])
    assert score == pytest.approx(reference.score(X, y))


def test_score_uses_the_unpenalised_q_and_values_an_unseen_action_as_average():
    X, y, _ = bandit(lambda x: (0, 1, 2), shares=[0.7, 0.1, 0.2])
    seen = y["action"] < 2
    model = FittedQIteration(pessimism=5, random_state=0).fit(X[seen], y[seen])
    evidence = model.action_evidence(X)
    average = (evidence.propensity * evidence.q_values).sum(axis=1)
    q = np.column_stack([evidence.q_values, average])[np.arange(2000), y["action"]]
    assert model.score(X, y) == pytest.approx(-np.mean((y["reward"] - q) ** 2))


def test_the_policy_ignores_the_rewards_units():
    X, y = random_mdp(censor=False)
    model = FittedQIteration(random_state=0)
    q = model.fit(X, y).decision_function(X)
    for unit in (1e-6, 1e6):
        rescaled = model.fit(X, y.assign(reward=y["reward"] * unit)).decision_function(X)
        np.testing.assert_allclose(rescaled / unit, q, atol=1e-6)


@pytest.mark.parametrize("reward", [0.0, 0.1])
@pytest.mark.parametrize("n_rows", [1, 2, 50])
def test_degenerate_logs(reward, n_rows):
    X, y, _ = bandit(lambda x: (reward, reward), n_rows, noise=0)
    q = FittedQIteration(random_state=0).fit(X, y).decision_function(X)
    np.testing.assert_allclose(q, reward, atol=1e-9)


def test_a_fitted_model_holds_no_rows(fitted):
    assert len(pickle.dumps(fitted[0])) < 200_000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gamma": 1.1}, "gamma"),
        ({"min_support": 2}, "min_support"),
        ({"solver": "adam"}, "solver"),
        ({"max_iter": 0}, "max_iter"),
        ({"regressor": "forest"}, "regressor"),
        ({"regressor": Ridge(), "solver": "sgd"}, "replaces the solver"),
        ({"shared": True, "solver": "sgd"}, "shared"),
        ({"temperature": 1, "tilt": 1}, "set one"),
        ({"feasible": [0]}, "feasible"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        FittedQIteration(**settings).fit(*chain(20))


def test_gaps_name_the_imputer():
    X, y = chain(20)
    with pytest.raises(ValueError, match="CarryForwardImputer"):
        FittedQIteration().fit(X.where(X > 0), y)
