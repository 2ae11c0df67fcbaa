import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

from skclinrl import CMAESPolicySearch
from skclinrl.learners.search.cmaes import _validation_episodes
from skclinrl.trajectories.view import read_episodes
from tests.learners.search_problems import (
    chance_of_investing,
    delayed_table,
    one_step,
    share_right,
    threshold_table,
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_components", [8, 400])  # a full and a diagonal covariance
def test_is_repeatable_and_leaves_no_trace(n_components, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    X, y = one_step(threshold_table(300))
    before = np.random.get_state()  # noqa: NPY002
    first, again, other = (
        CMAESPolicySearch(n_components=n_components, max_iter=12, random_state=seed).fit(X, y)
        for seed in (0, 0, 1)
    )
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002
    assert_array_equal(first.coef_, again.coef_)
    assert not np.array_equal(first.coef_, other.coef_)
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


def test_threads_do_not_change_the_result():
    X, y = one_step(threshold_table(12_000))
    fits = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            fits.append(CMAESPolicySearch(max_iter=3, random_state=0).fit(X, y))
    np.testing.assert_allclose(*(fit.predict_proba(X) for fit in fits), atol=1e-3)


def test_thousands_of_parameters():
    table = threshold_table(4000)
    table["drug"] = 10 * table["drug"] + np.random.default_rng(0).integers(10, size=4000)
    X, y = one_step(table.assign(p=table["p"] / 10))
    search = CMAESPolicySearch(n_components=128, max_iter=10, random_state=0).fit(X, y)
    assert search.coef_.size > 2500
    assert np.mean((search.predict(X) >= 10) == (X["x"] > 0)) > 0.8


def test_on_pure_noise_wis_claims_a_gain_and_the_bound_far_less():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(6000, 4))).add_prefix("x")
    table = table.assign(stay=table.index // 20, drug=rng.integers(2, size=6000), p=0.5)
    X, y = one_step(table.assign(reward=rng.normal(size=6000) / np.sqrt(20)), episode="stay")
    options = {"validation_fraction": 0, "max_iter": 60, "random_state": 0}
    wis = CMAESPolicySearch(objective="wis", **options).fit(X, y)
    bound = CMAESPolicySearch(**options).fit(X, y)

    def effective_size(policy):
        proba = policy.predict_proba(X)[np.arange(6000), y["action"]]
        weights = proba.reshape(-1, 20).prod(axis=1)
        return weights.sum() ** 2 / np.sum(weights**2)

    assert wis.score(X, y) > 1 and effective_size(wis) < 3
    assert bound.training_scores_.max() < 0.5 and effective_size(bound) > 30


@pytest.mark.parametrize("mixing", [1.0, 0.5])
def test_the_wis_objective_is_the_score(mixing):
    X, y = delayed_table(200)
    search = CMAESPolicySearch(
        objective="wis", mixing=mixing, gamma=0.9, validation_fraction=0, max_iter=4, random_state=0
    ).fit(X, y)
    assert search.validation_scores_.max() == pytest.approx(search.score(X, y), abs=1e-5)


def test_wis_completes_censored_returns():
    search = CMAESPolicySearch(objective="wis", random_state=0).fit(*delayed_table(censor=0.8))
    assert chance_of_investing(search) > 0.8


def test_stops_on_validation_and_keeps_the_best_generation():
    X, y = one_step(threshold_table(300))
    search = CMAESPolicySearch(max_iter=1000, n_iter_no_change=4, tol=0, random_state=0).fit(X, y)
    best = search.validation_scores_.argmax() + 1
    assert search.n_iter_ == best + 4 == len(search.training_scores_)
    assert_array_equal(search.coef_.copy(), search.set_params(max_iter=best).fit(X, y).coef_)


def test_restarts_add_runs():
    X, y = one_step(threshold_table())
    once = CMAESPolicySearch(max_iter=6, random_state=0).fit(X, y)
    thrice = CMAESPolicySearch(max_iter=6, n_restarts=2, random_state=0).fit(X, y)
    assert thrice.n_iter_ == 18
    assert_array_equal(thrice.validation_scores_[:6], once.validation_scores_)
    assert share_right(thrice) > 0.75


def test_validation_keeps_patients_whole():
    _, y = one_step(threshold_table(300).assign(who=lambda t: t.index % 50), patient="who")
    held = _validation_episodes(read_episodes(y), 0.2, np.random.default_rng(0))
    assert y["patient"][held].nunique() == 10
    assert not set(y["patient"][held]) & set(y["patient"][~held])


@pytest.mark.parametrize(
    ("name", "value"),
    [("sigma", 0), ("mixing", 2), ("objective", "is"), ("validation_fraction", 1)],
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        CMAESPolicySearch(**{name: value}).fit(*one_step(threshold_table(30)))
