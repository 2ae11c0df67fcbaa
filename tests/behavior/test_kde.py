import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.base import is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from statsmodels.nonparametric.kernel_density import KDEMultivariateConditional
from threadpoolctl import threadpool_limits

from skclinrl import CarryForwardImputer, EpisodeKFold, KDEBehaviorPolicy, make_trajectories
from skclinrl.behavior.bandwidths import Likelihood, Smoothing
from skclinrl.behavior.decisions import read_decisions
from skclinrl.behavior.panels import Panels
from skclinrl.behavior.prior import Prior
from skclinrl.datasets import make_ventilation
from tests.behavior.cohorts import binary_cohort, divergence, dose_cohort

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "error::RuntimeWarning")


def peer_density(outcomes, states, outcome_types, state_types, bandwidths, at_outcomes, at_states):
    peer = KDEMultivariateConditional(outcomes, states, outcome_types, state_types, bw=bandwidths)
    return peer.pdf(at_outcomes, at_states)


def peer_proba(states, actions, types, bandwidths, leak, queries):
    """statsmodels counts a column's levels in its training data, as we do."""
    columns = [
        peer_density(
            actions, states, "u", types, [leak, *bandwidths], np.full(len(queries), a), queries
        )
        for a in np.unique(actions)
    ]
    return np.column_stack(columns)


def formula(states, actions, bandwidths, leak, queries):
    weights = softmax(-0.5 * (((queries[:, None] - states) / bandwidths) ** 2).sum(axis=2), axis=1)
    same = actions[:, None] == np.unique(actions)
    return weights @ np.where(same, 1 - leak, leak / (same.shape[1] - 1))


@pytest.mark.parametrize("leak", [0.0, 0.1])
@pytest.mark.parametrize("width", [0.07, 0.3, 2.0])
@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e7, [1e-2, 1, 300])])
def test_matches_statsmodels(width, leak, offset, unit):
    rng = np.random.default_rng(0)
    states, queries = (offset + unit * rng.uniform(-1, 1, (n, 3)) for n in (700, 25))
    actions, bandwidths = rng.integers(4, size=700), width * np.ones(3) * unit
    model = KDEBehaviorPolicy(bandwidth=bandwidths, action_bandwidth=leak).fit(states, actions)
    expected = peer_proba(states, actions, "ccc", bandwidths, leak, queries)
    np.testing.assert_allclose(model.predict_proba(queries), expected, rtol=1e-4)


def test_categorical_features_match_statsmodels():
    rng = np.random.default_rng(1)
    codes = np.column_stack([rng.integers(3, size=300), rng.normal(size=300)])
    X = pd.DataFrame({"unit": np.array(["a", "b", "c"])[codes[:, 0].astype(int)], "x": codes[:, 1]})
    actions = (codes[:, 0] + rng.integers(2, size=300)).astype(int)
    model = KDEBehaviorPolicy(bandwidth=[0.2, 0.4], action_bandwidth=0.05).fit(X, actions)
    expected = peer_proba(codes, actions, "uc", [0.2, 0.4], 0.05, codes[:20])
    np.testing.assert_allclose(model.predict_proba(X[:20]), expected, rtol=1e-4)
    np.testing.assert_allclose(model.bandwidth_, [0.2, 0.4])


@pytest.mark.parametrize("seed", range(25))
def test_matches_the_formula_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    n_features, n_actions = rng.integers(1, 30), rng.integers(2, 40)
    states = rng.standard_t(4, (1200, n_features)).round(rng.integers(0, 4))  # some repeat
    queries = np.vstack([states[:100], states[100:300] + rng.normal(0, 0.1, (200, n_features))])
    actions = rng.geometric(3 / (n_actions + 3), 1200)
    bandwidths = 10 ** rng.uniform(-2.5, 0.5) * rng.uniform(0.5, 2, n_features)
    leak = rng.choice([0, 1e-7, 0.1])
    model = KDEBehaviorPolicy(bandwidth=bandwidths, action_bandwidth=leak).fit(states, actions)
    expected = formula(states, actions, bandwidths, leak, queries)
    np.testing.assert_allclose(model.predict_proba(queries), expected, rtol=1e-4, atol=1e-290)


def test_mixed_density_matches_statsmodels():
    X, y = dose_cohort(300, lambda x: x[:, 0], seed=0, mixed=True)
    model = KDEBehaviorPolicy(bandwidth=0.6, action_bandwidth=0.1, dose_bandwidth=0.3).fit(X, y)
    outcomes = np.column_stack([y["dose:rate"], y["action"] == "yes"])
    states, widths = X.to_numpy(), [0.3, 0.1, 0.6, 0.6, 0.6]
    expected = peer_density(outcomes, states, "cu", "ccc", widths, outcomes[:20], states[:20])
    found = model.log_density(X[:20], y[["dose:rate"]][:20], y["action"][:20])
    np.testing.assert_allclose(np.exp(found), expected, rtol=1e-4)


@pytest.mark.parametrize("max_exact_rows", [None, 100])
def test_samples_follow_the_density(max_exact_rows):
    X, y = dose_cohort(400, lambda x: x[:, 0], seed=0, mixed=True)
    model = KDEBehaviorPolicy(action_bandwidth=0.2, max_exact_rows=max_exact_rows).fit(X, y)
    drawn, grid = model.sample(X.iloc[[0] * 4000], random_state=0), np.linspace(-8, 10, 600)
    for label in model.classes_:
        mass = np.exp(model.log_density(X.iloc[[0] * 600], grid, [label] * 600)) * np.diff(grid)[0]
        doses = drawn.loc[drawn["action"] == label, "dose:rate"]
        mean = mass @ grid / mass.sum()
        assert len(doses) / 4000 == pytest.approx(mass.sum(), abs=0.03)
        assert doses.mean() == pytest.approx(mean, abs=0.1)
        assert doses.var() == pytest.approx(mass @ (grid - mean) ** 2 / mass.sum(), rel=0.15)
        if (usual := model.predict(X[:1]))["action"].item() == label:
            assert usual["dose:rate"].item() == pytest.approx(mean, abs=1e-3)


@pytest.mark.parametrize("bandwidth", ["auto", 1e-6, 1.0])
@pytest.mark.parametrize("max_exact_rows", [None, 10])
def test_stays_positive_for_constant_features_and_far_states(bandwidth, max_exact_rows):
    rng = np.random.default_rng(0)
    states = np.column_stack([rng.normal(size=60), np.full(60, 7.0)])
    model = KDEBehaviorPolicy(bandwidth=bandwidth, max_exact_rows=max_exact_rows)
    model.fit(states, states[:, 0] > 0)
    proba = model.predict_proba(
        [[0, 7], [1e6, 7], [-1e6, 7], [-1e30, 7], [1, -1e5], [1e300, 1e300]]
    )
    assert (proba > 0).all()
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    assert proba[1, 1] > 0.5 > proba[2, 1]


def test_identical_states_give_the_frequencies():
    model = KDEBehaviorPolicy().fit(np.ones((400, 2)), [0, 1, 1, 1] * 100)
    np.testing.assert_allclose(model.predict_proba([[1, 1], [5, 0]]), [[0.25, 0.75]] * 2, atol=0.02)
    assert len(model.model_.states.points) == 2


@pytest.mark.parametrize("doses", [False, True])
def test_gradient_matches_differences_of_the_score(doses):
    X, y = (dose_cohort if doses else binary_cohort)(40, lambda x: x[:, 0], 0, True if doses else 3)
    decisions = read_decisions(y, X)
    likelihood = Likelihood(np.hstack([X, decisions.doses], dtype=np.float32), decisions)
    block = next(likelihood.sampled_blocks(np.random.default_rng(0)))
    block = type(block)(np.arange(5), block.points[block.points >= 5], block.log_weights[5:])
    likelihood.counts = np.bincount(decisions.actions[5:])

    def score(point):
        model = KDEBehaviorPolicy(
            bandwidth=1 / point[:3],
            dose_bandwidth=1 / point[3] if doses else "auto",
            action_bandwidth=point[-2],
            sharpness=1 if doses else point[-1],
        )
        return 5 * model.fit(X[5:], y[5:]).score(X[:5], y[:5])

    point = np.array([1.2, 0.5, 0.8, *[1.5] * doses, 0.1, 1 if doses else 1.7])
    expected = [(score(point + h) - score(point - h)) / 0.01 for h in 0.005 * np.eye(len(point))]
    found = likelihood.gradient(block, Smoothing(point[:-2], *point[-2:]))
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_irrelevant_features_drop_out_whatever_the_units():
    X, y = binary_cohort(2000, lambda x: 2 * x[:, 0] * x[:, 1], seed=0, n_features=12)
    units = np.logspace(-3, 3, 12)
    model = KDEBehaviorPolicy().fit(X * units + 50, y)
    widths = model.bandwidth_ / units
    assert widths[:2].max() < 0.7
    assert widths[2:].min() > 2
    X, y = binary_cohort(4000, lambda x: 2 * x[:, 0] * x[:, 1], seed=1, n_features=12)
    assert divergence(model, X * units + 50, y) < 0.015


def test_sharpness_undoes_the_pull_towards_the_frequencies():
    train, test = (binary_cohort(2000, lambda x: 0.4 * x.sum(axis=1), s, 18) for s in (0, 1))
    plain, sharp = (KDEBehaviorPolicy(sharpness=s, prior_weight=0).fit(*train) for s in (1, "auto"))
    assert divergence(sharp, *test) < divergence(plain, *test) / 2


@pytest.mark.parametrize("roles", [{"episode": "person"}, {"episode": "stay", "patient": "person"}])
def test_a_patients_own_rows_do_not_choose_the_bandwidth(roles):
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(60), 10)
    table = pd.DataFrame({"person": person, "stay": np.arange(600), "reward": 0})
    table["weight"], table["drug"] = rng.normal(size=60)[person], rng.integers(2, size=60)[person]
    X, y = make_trajectories(table, action="drug", reward="reward", features=["weight"], **roles)
    by_patient = KDEBehaviorPolicy().fit(X, y)
    by_row = KDEBehaviorPolicy().fit(X.to_numpy(), y["action"].to_numpy())
    assert by_patient.bandwidth_[0] > 4 * by_row.bandwidth_[0]


def test_the_prior_keeps_weights_bounded_where_neighbours_are_few():
    X, y = make_ventilation(100, random_state=0)
    X_test, y_test = make_ventilation(60, random_state=1)
    seen = y_test["action"].isin(y["action"]).to_numpy()
    mean_ratios = []
    for weight in (0, "auto"):
        model = make_pipeline(CarryForwardImputer(), KDEBehaviorPolicy(prior_weight=weight))
        proba = model.fit(X, y).predict_proba(X_test)[seen]
        logged = np.searchsorted(model.classes_, y_test["action"][seen])
        mean_ratios.append(np.mean(y_test["propensity"][seen] / proba[range(len(proba)), logged]))
    assert mean_ratios[1] < 1.1 < mean_ratios[0]


def test_learns_dose_bandwidths():
    train, test = (dose_cohort(1500, lambda x: np.abs(2 * x[:, 0]), seed) for seed in (0, 1))
    assert divergence(KDEBehaviorPolicy().fit(*train), *test) < 0.08


def test_a_learnt_dose_density_has_wide_tails_and_integrates_to_one():
    X, y = dose_cohort(300, lambda x: x[:, 0], seed=0)
    grid = np.linspace(-40, 40, 4001)
    states = X.iloc[np.zeros(len(grid), dtype=int)]
    log_density = KDEBehaviorPolicy().fit(X, y).log_density(states, grid)
    assert np.exp(log_density).sum() * 0.02 == pytest.approx(1, abs=1e-3)
    assert log_density[abs(grid) < 10].min() > -20  # a Gaussian kernel would give about -300


def test_panels_are_unbiased_for_every_action():
    rng = np.random.default_rng(0)
    points, actions = rng.normal(size=(3000, 2)) * 3, np.repeat([0, 1, 2], [2800, 190, 10])
    kernel, totals = np.exp(-0.5 * (points**2).sum(axis=1)), []
    for _ in range(100):
        panels = Panels(points, np.zeros(3000), actions, rng, n_regions=4, size=300)
        [(region, _)] = panels.group(np.zeros((1, 2)))
        members = panels.members[region]
        assert len(members) < 450
        weights = kernel[members] * np.exp(panels.log_weights[region])
        totals.append(np.bincount(actions[members], weights))
    np.testing.assert_allclose(np.mean(totals, axis=0), np.bincount(actions, kernel), rtol=0.08)


def test_approximation_is_close_even_for_rare_states():
    X, y = binary_cohort(40_000, lambda x: 2 * x[:, 0], seed=0, n_features=3)
    X["rare"] = np.arange(40_000) < 30
    labels = np.where(X["rare"], 1, y["action"])
    settings = {"bandwidth": [0.3, 1, 1, 0.1], "action_bandwidth": 0.001}
    exact, sampled = (
        KDEBehaviorPolicy(max_exact_rows=limit, **settings).fit(X, labels) for limit in (None, 1000)
    )
    assert exact.exact_
    assert not sampled.exact_
    proba = sampled.predict_proba(X[:500])
    np.testing.assert_allclose(proba, exact.predict_proba(X[:500]), atol=0.02)
    np.testing.assert_allclose(sampled.predict_proba(X[40:45]), proba[40:45], rtol=1e-4)


def test_is_repeatable_on_any_number_of_threads():
    X, y = binary_cohort(4500, lambda x: x[:, 0], seed=0, n_steps=5)
    results = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            results.append(KDEBehaviorPolicy(max_iter=5).fit(X, y).predict_proba(X[:600]))
    np.testing.assert_allclose(*results, rtol=1e-4)


def test_scores_unseen_actions_and_searches():
    X, y = binary_cohort(300, lambda x: 3 * x[:, 0], seed=0, n_features=1, n_steps=3)
    search = GridSearchCV(KDEBehaviorPolicy(), {"bandwidth": [0.3, 30]}, cv=EpisodeKFold(3))
    model = pickle.loads(pickle.dumps(search.fit(X, y).best_estimator_))
    assert model.bandwidth == 0.3
    assert not is_classifier(model)
    assert model.score(X, y.assign(action=9)) == pytest.approx(-np.log(301))


@pytest.mark.parametrize(
    "setting",
    [
        {"bandwidth": 0},
        {"bandwidth": [1, 2, 3]},
        {"bandwidth": "wide"},
        {"action_bandwidth": 2},
        {"sharpness": 0.5},
        {"prior_weight": -1},
        {"max_exact_rows": 0},
    ],
)
def test_refuses_bad_settings(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        KDEBehaviorPolicy(**setting).fit([[0, 1], [1, 0]], [0, 1])


def test_the_prior_covers_actions_that_its_sample_missed():
    states = np.arange(100.0)[:, None]
    decisions = read_decisions([0, 1] * 49 + [2, 2], states)
    assert Prior(states, decisions, np.arange(50), 1.0).proba(states)[-1, 2] > 1e-3
