import numpy as np
import pytest
from numpy.testing import assert_allclose

from skclinrl import split_actions
from skclinrl.datasets import VentilationSimulator, make_ventilation
from skclinrl.trajectories.actions import match_labels

SIMULATOR = VentilationSimulator()
CLASSES = SIMULATOR.clinicians.classes_


@pytest.fixture(scope="module")
def logs():
    return make_ventilation(500, random_state=0)


def test_the_cohort_is_shaped_like_the_papers(logs):
    X, y = logs
    decisions = split_actions(y["action"])
    assert 90 < len(X) / 500 < 115
    assert 50 < y["action"].nunique() < 80
    assert (y.loc[~y["terminal"], "reward"] == 0).all()
    assert X.iloc[:, :15].isna().mean().between(0.05, 0.9).all()
    previous = decisions.groupby("episode").shift().dropna()
    assert_allclose(X.iloc[:, 18:].loc[previous.index], previous)


def test_the_reward_counts_reintubations(logs):
    X, y = logs
    restarts = (split_actions(y["action"])["ventilated"] > X["previous_ventilated"]).groupby(
        "episode"
    )
    penalties = 0.8 - restarts.sum() - y["reward"].groupby("episode").sum()
    assert set(penalties.round(9)) == {0, 2}


def test_propensities_are_true_and_follow_from_the_features(logs):
    X, y = logs
    proba, actions = SIMULATOR.clinicians.predict_proba(X), match_labels(y["action"], CLASSES)
    assert_allclose(proba[np.arange(len(y)), actions], y["propensity"])
    expected = proba.sum(axis=0)
    assert (
        abs(np.bincount(actions, minlength=len(CLASSES)) - expected) < 5 * expected**0.5 + 2
    ).all()


def test_rollouts_of_the_clinicians_match_their_logs(logs):
    value = SIMULATOR.value(SIMULATOR.clinicians, n_episodes=400, random_state=1)
    assert value == pytest.approx(logs[1]["reward"].sum() / 500, abs=0.2)


class ExtubateAfter:
    """Counts the rows it is shown, so it needs each episode's whole history."""

    classes_ = CLASSES[:2]

    def __init__(self, n_rows):
        self.n_rows = n_rows

    def predict_proba(self, X):
        return np.eye(2)[(X.groupby("episode").cumcount() < self.n_rows).astype(int)]


def test_a_policy_with_a_long_memory_is_shown_its_history():
    # Never extubating scores -1.2; a policy that saw 32 rows at most would never extubate.
    assert_allclose(SIMULATOR.returns(ExtubateAfter(999), n_episodes=5), -1.2)
    assert SIMULATOR.value(ExtubateAfter(150), n_episodes=30) > -0.5
