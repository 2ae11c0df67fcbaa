import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from skclinrl import (
    CalibratedBehaviorPolicy,
    GroupedBehaviorPolicy,
    KDEBehaviorPolicy,
    cross_fit_propensity,
    make_trajectories,
)
from skclinrl.behavior.calibration import fit_calibration, recalibrate
from tests.behavior.cohorts import binary_cohort, divergence


@pytest.mark.parametrize("temperature", [0.4, 3.0])
def test_undoes_a_known_temperature(temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(10_000, 3))
    actions = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    distorted, frequencies = softmax(temperature * logits, axis=1), np.ones(3) / 3
    mended = recalibrate(distorted, frequencies, *fit_calibration(distorted, actions, frequencies))
    assert np.abs(mended - softmax(logits, axis=1)).mean() < 0.01


@pytest.mark.parametrize(
    ("model", "limit"),
    [
        (LogisticRegression(C=0.001), 0.01),
        (KDEBehaviorPolicy(bandwidth=2.0), 0.02),
        (RandomForestClassifier(10, random_state=0), 0.09),
    ],
)
def test_calibration_mends_timid_and_rash_models(model, limit):
    train, test = (binary_cohort(1500, lambda x: 2 * x[:, 0], seed, n_steps=5) for seed in (0, 1))
    calibrated = CalibratedBehaviorPolicy(model).fit(*train)
    assert divergence(pickle.loads(pickle.dumps(calibrated)), *test) < limit


def two_schools(shifts):
    """Two physicians who read the same sign in opposite ways, and a locum."""
    rng = np.random.default_rng(0)
    stay, sign = np.arange(1200) // 4, rng.normal(size=1200)
    physician = np.where((np.arange(1200) if shifts else stay) % 2, "Ada", "Bo").astype(object)
    physician[:8], physician[8:12] = "locum", None
    drug = rng.logistic(size=1200) < np.where(physician == "Ada", 2, -2) * sign
    table = pd.DataFrame({"stay": stay, "physician": physician, "sign": sign, "reward": 0})
    table["drug"], table["person"] = drug + 0.5, stay // 2
    table.loc[0, "drug"] = 9.0
    return make_trajectories(
        table, episode="stay", action="drug", reward="reward", patient="person"
    )


@pytest.mark.parametrize("shifts", [False, True])
@pytest.mark.parametrize("model", [None, LogisticRegression(), KDEBehaviorPolicy()])
def test_each_physician_gets_a_model_and_the_rest_the_pool(model, shifts):
    X, y = two_schools(shifts)
    grouped = GroupedBehaviorPolicy(model, by="physician").fit(X, y)
    new = pd.DataFrame({"physician": ["Ada", "Bo", "locum", "new", None], "sign": 1.0})
    proba = grouped.predict_proba(new)
    assert list(grouped.estimators_) == ["Ada", "Bo"]
    np.testing.assert_allclose(proba[:2, 1], [0.88, 0.12], atol=0.08)
    np.testing.assert_allclose(proba[2:], grouped.pooled_.predict_proba(new[["sign"]][2:]))
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    assert (proba > 0).all()


def test_grouped_models_cross_fit_and_name_a_missing_column():
    X, y = two_schools(shifts=True)
    model = GroupedBehaviorPolicy(LogisticRegression(), by="physician")
    assert np.log(cross_fit_propensity(model, X, y)["propensity"]).mean() > -0.55
    with pytest.raises(ValueError, match="Did you mean 'physician'"):
        model.set_params(by="physicain").fit(X, y)
