import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from skclinrl import (
    CarryForwardImputer,
    EpisodeKFold,
    KDEBehaviorPolicy,
    SigmaScaler,
    cross_fit_propensity,
    make_trajectories,
)
from skclinrl.behavior.cross_fitting import repair_zeros
from skclinrl.datasets import load_mimic_ventilation
from tests.behavior.cohorts import binary_cohort, dose_cohort


@pytest.fixture
def cohort():
    return binary_cohort(300, lambda x: x[:, 0], seed=0, n_steps=7)


def test_equals_cross_val_predict_in_any_row_order(cohort):
    order = np.random.default_rng(0).permutation(300)
    X, y = (frame.iloc[order] for frame in cohort)
    before = y.copy()
    found = cross_fit_propensity(LogisticRegression(), X, y, cv=3)
    proba = cross_val_predict(
        LogisticRegression(), X, y["action"], cv=EpisodeKFold(3), method="predict_proba"
    )
    np.testing.assert_allclose(found["propensity"], proba[np.arange(300), y["action"]])
    np.testing.assert_allclose(found["likeliest_propensity"], proba.max(axis=1))
    assert found["propensity_estimated"].all()
    assert found.index.equals(y.index)
    pd.testing.assert_frame_equal(y, before)


def test_parallel_equals_serial(cohort):
    model = KDEBehaviorPolicy()
    serial, parallel = (cross_fit_propensity(model, *cohort, cv=2, n_jobs=n) for n in (1, 2))
    pd.testing.assert_frame_equal(serial, parallel)


def test_refuted_zeros_get_the_rate_at_which_they_are_refuted():
    proba = np.array([[1, 0, 0]] * 4 + [[0.3, 0.7, 0]])
    repaired = repair_zeros(proba, np.array([0, 0, 0, 1, 1]))
    np.testing.assert_allclose(repaired[:4], [[0.8, 0.2, 0]] * 4)
    assert repaired[4].tolist() == [0.3, 0.7, 0]
    assert repair_zeros(proba, np.array([0, 0, 0, -1, 1])) is proba


def test_a_trees_zeros_give_weights_that_average_to_about_one():
    X, y = binary_cohort(3000, lambda x: 2 * x[:, 0], seed=0)
    found = cross_fit_propensity(DecisionTreeClassifier(random_state=0), X, y)
    assert (0.5 / found["propensity"]).mean() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("model", [None, KDEBehaviorPolicy(), LogisticRegression()])
def test_absent_actions_and_censored_rows(model):
    table = pd.DataFrame({"stay": np.arange(12) // 3, "x": np.arange(12.0), "reward": 0.0})
    table["drug"] = [0.5] * 4 + [2.5] + [0.5] * 6 + [None]
    table["ended"] = np.isin(np.arange(12), [2, 5, 8])
    X, y = make_trajectories(
        table, episode="stay", action="drug", reward="reward", terminal="ended"
    )
    propensity = cross_fit_propensity(model, X, y)["propensity"].to_numpy()
    assert ((propensity > 0) & (propensity <= 1)).all()
    assert propensity[4] == pytest.approx(1 / 4)
    assert propensity[-1] == 1


def test_refuses_splits_that_leak_or_leave_rows_out(cohort):
    X, y = cohort
    with pytest.raises(ValueError, match=r"splits an episode.*EpisodeKFold"):
        cross_fit_propensity(None, X, y, cv=KFold(3))
    folds = list(EpisodeKFold(3).split(X, y))
    with pytest.raises(ValueError, match="exactly one test set"):
        cross_fit_propensity(None, X, y, cv=folds[:2])
    patients = y.assign(patient=y.index.get_level_values("episode") // 2)
    with pytest.raises(ValueError, match="patient"):
        cross_fit_propensity(None, X, patients, cv=folds)
    found = cross_fit_propensity(LogisticRegression(), X, patients, cv=GroupKFold(3))
    assert found["propensity"].between(0.01, 0.99).all()


def test_doses_get_densities():
    X, y = dose_cohort(600, lambda x: x[:, 0], seed=0, mixed=True)
    found = cross_fit_propensity(None, X, y, cv=3)
    assert "likeliest_propensity" not in found
    assert np.abs(np.log(found["propensity"] / y["propensity"])).mean() < 0.2


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kde", [False, True])
def test_mimic_demo(real_data, kde):
    X, y = load_mimic_ventilation(real_data / "mimic4_demo")
    model = make_pipeline(CarryForwardImputer(), SigmaScaler(), KDEBehaviorPolicy())
    propensity = cross_fit_propensity(model if kde else None, X, y, cv=2)["propensity"]
    frequencies = y["action"].map(y["action"].value_counts(normalize=True))
    assert propensity.min() > 0
    assert np.log(propensity).mean() > np.log(frequencies).mean() + 0.5
