import numpy as np
import pytest
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits

from skclinrl.evaluation import design as design_module
from skclinrl.evaluation.design import Design
from skclinrl.evaluation.ridge import ActionRidge
from skclinrl.preprocessing.basis import fit_basis


def problem(kind, n_rows=900, n_components=64):
    """Four actions from common to rare, a fifth without rows, and some rows without an action."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 30 if kind == "linear" else 3))
    if kind == "one-hot":
        X = np.eye(6)[rng.integers(6, size=n_rows)]
    actions = rng.choice([-1, 0, 1, 2, 3], n_rows, p=[0.1, 0.5, 0.3, 0.08, 0.02])
    features = "rbf" if kind == "rbf" else "linear"
    basis = fit_basis(features, X, X, n_components=n_components, random_state=0)
    targets = 5 + X[:, 0] * actions + rng.normal(size=n_rows)
    return Design(basis, X, X, actions, 5), basis.transform(X, np.float64)[:, 1:], targets


def fitted(design, targets, *args, **kwargs):
    return design.predict(ActionRidge(design, *args, **kwargs).solve(targets))[design.state_of_row]


@pytest.mark.parametrize("kind", ["linear", "one-hot", "rbf"])
@pytest.mark.parametrize("alpha", [1e-6, 1, 1e4])
def test_each_action_is_scikit_learns_ridge(kind, alpha):
    design, features, targets = problem(kind)
    q = fitted(design, targets, alpha)
    for action in range(4):
        own = design.actions == action
        peer = Ridge(alpha, solver="svd").fit(features[own], targets[own])
        np.testing.assert_allclose(q[:, action], peer.predict(features), atol=1e-3 * alpha**-0.1)
    np.testing.assert_allclose(q[:, 4], targets[design.actions >= 0].mean())


@pytest.mark.parametrize("kind", ["linear", "one-hot", "rbf"])
def test_a_shared_fit_is_a_state_ridge_plus_weighted_ridges_on_its_residuals(kind):
    design, features, targets = problem(kind)
    weights = np.random.default_rng(1).uniform(0.1, 1, len(targets))
    q = fitted(design, targets, 10.0, shared=0.1, weights=weights)
    decided = design.actions >= 0
    state = Ridge(1.0).fit(features[decided], targets[decided]).predict(features)
    full = np.column_stack([np.ones(len(features)), features])
    for action in range(4):
        own = design.actions == action
        peer = Ridge(10.0, fit_intercept=False).fit(full[own], (targets - state)[own], weights[own])
        np.testing.assert_allclose(q[:, action], state + peer.predict(full), atol=1e-8)
    np.testing.assert_allclose(q[:, 4], state, atol=1e-8)


def test_repeated_states_are_held_once():
    assert problem("one-hot")[0].n_states == 6


@pytest.mark.parametrize(
    "budgets",
    [
        {},
        {"EXACT_CACHE_BYTES": 0},
        {"EXACT_CACHE_BYTES": 0, "CACHE_BYTES": 2**20},
        {"CACHE_BYTES": 0},
    ],
)
def test_single_precision_and_memory_budgets_leave_the_answer(monkeypatch, budgets):
    for name, size in budgets.items():
        monkeypatch.setattr(design_module, name, size)
    design, features, targets = problem("rbf", 5000, 256)
    assert design.dtype is np.float32
    own = design.actions == 0
    peer = Ridge(10.0).fit(features[own], targets[own]).predict(features)
    np.testing.assert_allclose(fitted(design, targets, 10.0)[:, 0], peer, atol=1e-3)


def test_threads_do_not_change_the_answer():
    design, _, targets = problem("rbf", 5000, 256)
    answers = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            answers.append(fitted(design, targets, 10.0, shared=0.1))
    np.testing.assert_allclose(*answers, atol=1e-5)
