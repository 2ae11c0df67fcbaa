import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from skclinrl import EpisodeKFold
from skclinrl.trajectories.policies import action_probabilities, feasible_mask, fit_policy
from tests.problems import Fixed, build, ward, ward_table


@pytest.mark.parametrize("labels", [(0.5, 2.5), (3, 40), (False, True), ("a", "b")])
def test_a_classifier_learns_the_same_policy_under_any_labels(labels):
    table = ward_table(60, 0)
    X, y = build(table.assign(action=np.where(table["action"] == "drug", *labels)))
    search = GridSearchCV(LogisticRegression(), {"C": [1.0]}, cv=EpisodeKFold(2))
    fitted = fit_policy(search, X, y)
    expected = LogisticRegression().fit(X, table["action"]).predict_proba(X)
    assert_allclose(action_probabilities(fitted, X, np.array(labels)), expected)
    assert set(fitted.predict(X)) == set(labels)


def test_actions_are_matched_by_label():
    X, _ = ward(1, 0, steps=1)
    policy = Fixed(none=0.2, other=0.1, drug=0.7)
    assert_allclose(
        action_probabilities(policy, X, np.array(["drug", "new", "none"])), [[0.7, 0, 0.2]]
    )
    with pytest.raises(ValueError, match="cannot match"):
        action_probabilities(policy, X, np.array([0, 1]))
    with pytest.raises(ValueError, match="not a distribution at episode 0"):
        action_probabilities(Fixed(drug=0.7, none=0.7), X, np.array(["drug"]))


def test_feasible_rules_name_actions_or_give_a_full_mask():
    X, classes = pd.DataFrame({"x": [0, 1]}), np.array(["a", "b"], dtype=object)
    mask = feasible_mask(lambda X: {"b": X["x"] > 0, "absent": False}, X, classes)
    assert_array_equal(mask, [[True, False], [True, True]])
    with pytest.raises(ValueError, match="allows no logged action at row 0"):
        feasible_mask(lambda X: np.zeros((2, 2)), X, classes)
