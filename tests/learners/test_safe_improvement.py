import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from skclinrl import SafeImprovement, policy_value
from tests.problems import Fixed, ward

DRUG, NONE = Fixed(drug=1.0, none=0.0), Fixed(drug=0.0, none=1.0)


@pytest.mark.parametrize("known", [True, False])
def test_a_clear_gain_is_certified_and_real(known):
    X, y = ward(3000, 0, steps=2, confounding=0.5)
    safe = SafeImprovement(random_state=0).fit(X, y if known else y.drop(columns="propensity"))
    assert safe.certified_
    true_gain = 2 * 0.5 * (safe.predict_proba(X)[:, 0].mean() - 0.5)
    assert true_gain > safe.evaluation_.gain_lower_bound - 0.03 > 0
    assert safe.evaluation_.n_episodes == 1500


def test_the_better_of_several_candidates_is_the_one_tested():
    safe = SafeImprovement([NONE, DRUG], DummyClassifier(), random_state=0)
    assert safe.fit(*ward(1500, 0, steps=1, confounding=0.0)).candidate_.learner is DRUG


def test_without_a_gain_it_is_the_clinicians_policy_and_says_so():
    X, y = ward(400, 0)
    safe = SafeImprovement(NONE, LogisticRegression(), random_state=0).fit(X, y)
    assert not safe.certified_
    assert "clinicians' policy is kept" in safe.verdict_
    assert_allclose(safe.predict_proba(X), safe.behavior_policy_.predict_proba(X))
    assert policy_value(safe, X, y) == pytest.approx(y["reward"].sum() / 400)


def test_a_useless_drug_is_rarely_certified():
    def certified(seed):
        safe = SafeImprovement(behavior_policy=LogisticRegression(), random_state=seed)
        return safe.fit(*ward(400, seed, steps=1, effect=0)).certified_

    assert np.sum([certified(seed) for seed in range(20)]) <= 2
