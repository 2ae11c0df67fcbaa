"""One table of checks over all the estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

import skclinrl
from skclinrl import (
    AdvantageWeightedRegression,
    CalibratedBehaviorPolicy,
    CarryForwardImputer,
    CMAESPolicySearch,
    DefaultBehaviorPolicy,
    FittedQIteration,
    GroupedBehaviorPolicy,
    HistoryFeatures,
    KDEBehaviorPolicy,
    MultiRewardQLearner,
    SafeImprovement,
    SigmaScaler,
    SparseDepartures,
    WISEvaluator,
    make_trajectories,
)
from tests.problems import build, ward, ward_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def small_fqi():
    return FittedQIteration(n_components=16, random_state=0)


TRANSFORMERS = [CarryForwardImputer(), SigmaScaler(), HistoryFeatures()]
LEARNERS = [
    small_fqi(),
    CMAESPolicySearch(max_iter=3, random_state=0),
    AdvantageWeightedRegression(random_state=0),
    MultiRewardQLearner(),
    SparseDepartures(small_fqi()),
    SafeImprovement(small_fqi(), LogisticRegression(), random_state=0),
    WISEvaluator(small_fqi()),
]
BEHAVIOR_MODELS = [
    KDEBehaviorPolicy(),
    DefaultBehaviorPolicy(),
    CalibratedBehaviorPolicy(LogisticRegression()),
    GroupedBehaviorPolicy(LogisticRegression(), by="site"),
]


class OneStepEpisodes(BaseEstimator):
    """Gives scikit-learn's checks a plain target: each row becomes an episode, rewarded by it."""

    def __init__(self, estimator):
        self.estimator = estimator

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags

    def _episodes(self, y):
        if y is None:
            return None
        table = pd.DataFrame({"reward": np.asarray(y, dtype=float).ravel(), "p": 0.5})
        table["action"] = np.arange(len(table)) % 2
        return make_trajectories(table, action="action", reward="reward", propensity="p")[1]

    def fit(self, X, y):
        self.estimator_ = clone(self.estimator).fit(X, self._episodes(y))
        self.n_features_in_ = self.estimator_.n_features_in_
        return self

    def predict(self, X):
        return getattr(self, "estimator_", self.estimator).predict(X)

    def predict_proba(self, X):
        return getattr(self, "estimator_", self.estimator).predict_proba(X)

    def score(self, X, y):
        return self.estimator_.score(X, self._episodes(y))


def expected_failures(estimator):
    if not isinstance(estimator, OneStepEpisodes):
        return {}
    reason = "once sparse input is accepted, it reads tags that only classifiers have"
    failures = {f"check_estimator_sparse_{kind}": reason for kind in ("array", "matrix")}
    if isinstance(estimator.estimator, SafeImprovement):
        failures["check_fit2d_1sample"] = "it refuses, but speaks of patients instead of samples"
    return failures


@parametrize_with_checks(
    [*TRANSFORMERS, KDEBehaviorPolicy(), *map(OneStepEpisodes, LEARNERS)],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_table_holds_every_public_estimator():
    public = [getattr(skclinrl, name) for name in skclinrl.__all__]
    estimators = {cls for cls in public if isinstance(cls, type) and issubclass(cls, BaseEstimator)}
    assert estimators == {type(e) for e in TRANSFORMERS + LEARNERS + BEHAVIOR_MODELS}


def clean_table():
    return ward_table(120, 0).assign(site=lambda table: table["stay"] % 2)


@pytest.fixture(scope="module", params=LEARNERS + BEHAVIOR_MODELS, ids=lambda e: type(e).__name__)
def fitted(request):
    return clone(request.param).fit(*build(clean_table()))


def test_it_is_a_policy_but_no_classifier(fitted):
    X, y = build(clean_table())
    proba = fitted.predict_proba(X)
    assert fitted.classes_.tolist() == ["drug", "none"]
    assert_allclose(proba.sum(axis=1), 1, atol=1e-6)
    assert (fitted.predict(X) == fitted.classes_[proba.argmax(axis=1)]).all()
    assert np.isfinite(fitted.score(X, y))
    assert not is_classifier(fitted)
    assert_allclose(pickle.loads(pickle.dumps(fitted)).predict_proba(X), proba)


def test_row_order_dtypes_and_parquet_change_nothing(fitted, tmp_path):
    table = clean_table()
    expected = fitted.predict_proba(build(table)[0])
    table = table.convert_dtypes().astype({"action": "category", "stay": "category"})
    table["hour"] = pd.Timestamp("2100-01-01") + pd.to_timedelta(table["hour"], unit="h")
    X, y = build(table.sample(frac=1, random_state=0))
    order = np.random.default_rng(0).permutation(len(X))
    for name, frame in (("X", X), ("y", y)):
        frame.iloc[order].to_parquet(tmp_path / name)
    shuffled = [pd.read_parquet(tmp_path / name) for name in "Xy"]
    before = [frame.copy() for frame in shuffled]
    assert_allclose(clone(fitted).fit(*shuffled).predict_proba(X), expected, atol=1e-4)
    for frame, original in zip(shuffled, before, strict=True):
        pd.testing.assert_frame_equal(frame, original)


@pytest.mark.parametrize("learner", LEARNERS, ids=lambda e: type(e).__name__)
def test_learners_name_what_is_wrong(learner):
    X, y = ward(40, 0)
    with pytest.raises(ValueError, match="make_trajectories"):
        clone(learner).fit(X, y["reward"].to_numpy())
    rows = np.sort(np.random.default_rng(0).permutation(len(X))[:80])
    with pytest.raises(ValueError, match="EpisodeKFold"):
        clone(learner).fit(X.iloc[rows], y.iloc[rows])
    if not isinstance(learner, SafeImprovement):  # its classifier meets the gap first
        with pytest.raises(ValueError, match=r"'x1'.*episode 1.*CarryForwardImputer"):
            clone(learner).fit(X.assign(x1=X["x1"].mask(np.arange(len(X)) == 4)), y)
