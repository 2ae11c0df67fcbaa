"""The whole workflow, inside scikit-learn's own tools."""

import subprocess
import sys

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, learning_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits

from skclinrl import (
    CarryForwardImputer,
    EpisodeKFold,
    FittedQIteration,
    KDEBehaviorPolicy,
    SigmaScaler,
    WISEvaluator,
    cross_fit_propensity,
    episode_train_test_split,
    wis_scorer,
)
from skclinrl._runtime import map_tiles, n_threads
from skclinrl.datasets import load_mimic_ventilation
from tests.problems import build, ward, ward_table

GRID = {"fittedqiteration__l2_penalty": [1, 10, 100]}


def pipeline():
    learner = FittedQIteration(n_components=32, random_state=0)
    return make_pipeline(CarryForwardImputer(), SigmaScaler(), learner)


def main_job(X, y, mixing):
    clinicians = make_pipeline(CarryForwardImputer(), SigmaScaler(), KDEBehaviorPolicy())
    y = cross_fit_propensity(clinicians, X, y)
    X_train, X_test, y_train, y_test = episode_train_test_split(X, y, test_size=0.3, random_state=0)
    search = GridSearchCV(pipeline(), GRID, scoring=wis_scorer(mixing=mixing), cv=EpisodeKFold(3))
    return WISEvaluator(search, mixing=mixing).fit(X_train, y_train).evaluate(X_test, y_test)


def test_the_main_job_shows_a_real_gain():
    X, y = ward(2500, 0, confounding=0.5)
    result = main_job(X, y.drop(columns="propensity"), 0.2)
    assert 0 < result.gain_lower_bound < 0.15 < result.gain_upper_bound  # 3 * 0.5 * 0.2 * 0.5


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("demo", ["mimic3_demo", "mimic4_demo"])
def test_the_mimic_demos_are_too_small_to_show_a_gain(real_data, demo):
    result = main_job(*load_mimic_ventilation(real_data / demo), 0.2)
    assert "cannot be judged" in result.verdict
    assert result.gain_lower_bound < 0


@pytest.mark.parametrize("scoring", [None, wis_scorer(mixing=0.5)], ids=["td", "wis"])
def test_searches_nest_and_run_in_parallel(scoring):
    X, y = ward(150, 0)

    def scores(n_jobs):
        search = GridSearchCV(pipeline(), GRID, scoring=scoring, cv=EpisodeKFold(2), n_jobs=n_jobs)
        return cross_val_score(search, X, y, cv=EpisodeKFold(2), error_score="raise")

    assert_allclose(scores(2), scores(None), rtol=1e-5)


@pytest.mark.filterwarnings("error")
def test_the_default_cv_scores_as_if_severed_episodes_were_absent():
    X, y = ward(41, 0, steps=7)
    learner = FittedQIteration(features="linear", random_state=0)

    def whole(rows):
        return rows[y.iloc[rows].groupby("episode")["reward"].transform("size") == 7]

    clean = [(whole(train), whole(test)) for train, test in KFold().split(X)]
    assert_allclose(cross_val_score(learner, X, y), cross_val_score(learner, X, y, cv=clean))
    assert np.isfinite(learning_curve(pipeline(), X, y, train_sizes=[0.5, 1.0])[2]).all()
    assert np.isfinite(cross_val_score(GridSearchCV(pipeline(), GRID), X, y, cv=3)).all()


def test_any_transformer_may_hand_a_learner_a_bare_array():
    policy = make_pipeline(PCA(2), FittedQIteration(random_state=0))
    result = WISEvaluator(policy).fit(*ward(800, 0, steps=1)).evaluate(*ward(800, 1, steps=1))
    assert result.value == pytest.approx(0.5, abs=0.1)


def test_results_on_a_dask_cluster_equal_the_serial_ones():
    from distributed import Client

    def study(n_jobs):
        X, y = ward(150, 0)
        y = cross_fit_propensity(LogisticRegression(), X, y, n_jobs=n_jobs)
        scoring = wis_scorer(mixing=0.5)
        search = GridSearchCV(pipeline(), GRID, scoring=scoring, cv=EpisodeKFold(2), n_jobs=n_jobs)
        evaluator = WISEvaluator(search, mixing=0.5, bound="bca", n_jobs=n_jobs, random_state=0)
        result = evaluator.fit(X, y).evaluate(*ward(300, 1))
        scores = evaluator.policy_.cv_results_["mean_test_score"]
        return [*y["propensity"], *scores, result.lower_bound, result.gain_lower_bound]

    local = {"host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=2, threads_per_worker=1, **local) as client:
        with joblib.parallel_config(backend="dask"):
            spread = study(-1)
        assert client.submit(n_threads).result() == 1
    assert_allclose(spread, study(None), rtol=1e-6)


def test_tiles_respect_thread_limits_and_never_nest_pools():
    with threadpool_limits(1):
        assert n_threads() == 1
    with threadpool_limits(2):
        assert map_tiles(lambda tile: (tile.start, n_threads()), 5, 2) == [(0, 1), (2, 1), (4, 1)]
        assert n_threads() == 2


def test_importing_loads_no_optional_or_heavy_package():
    heavy = {"cma", "duckdb", "matplotlib", "sklearn.ensemble", "tqdm"}
    code = "import sys, skclinrl, skclinrl.datasets, skclinrl.reporting; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert heavy.isdisjoint(loaded.stdout.split())


def test_a_sparse_encoder_and_numbered_columns_may_come_first():
    table = ward_table(200, 0).rename(columns={"x0": 0, "x1": 1}).round({0: 0, 1: 0})
    X, y = build(table, previous_action=True)
    sparse, dense = (
        make_pipeline(OneHotEncoder(sparse_output=flag), FittedQIteration(random_state=0)).fit(X, y)
        for flag in (True, False)
    )
    assert_allclose(sparse.decision_function(X), dense.decision_function(X))
