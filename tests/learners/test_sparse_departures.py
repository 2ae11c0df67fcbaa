import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline

from skclinrl import (
    FittedQIteration,
    SigmaScaler,
    SparseDepartures,
    WISEvaluator,
    list_departures,
    policy_value,
)
from tests.problems import build, ward_table


def crises(seed):
    """The drug matters only in a crisis, which comes on a tenth of the rows."""
    table = ward_table(400, seed, steps=30, effect=0, confounding=0.0)
    table["crisis"] = np.random.default_rng(seed).random(len(table)) < 0.1
    table["reward"] += 3.0 * (table["crisis"] & (table["action"] == "drug"))
    return build(table)


@pytest.fixture(scope="module")
def model():
    learner = FittedQIteration(features="linear", gamma=0.5, random_state=0)
    return make_pipeline(SigmaScaler(), SparseDepartures(learner, budget=2)).fit(*crises(0))


def test_it_departs_only_where_it_matters_and_within_the_budget(model):
    X, _ = crises(1)
    listed = list_departures(model, X)
    assert listed.groupby("episode").size().max() == 2
    assert len(listed) > 400
    assert X.loc[listed.index, "crisis"].all()
    assert set(listed["action"]) == {"drug"}
    assert_array_equal(model.predict_proba(X)[:, 0] == 1, X.index.isin(listed.index))


def test_departures_ignore_row_order_and_the_future(model):
    X, _ = crises(1)
    listed = list_departures(model, X).index
    assert (
        list_departures(model, X.sample(frac=1, random_state=0)).sort_index().index.equals(listed)
    )
    early = list_departures(model, X.query("step < 10")).index
    assert early.equals(listed[listed.get_level_values("step") < 10])


def test_only_departures_carry_weight(model):
    X, y = crises(1)
    departs = X.index.isin(list_departures(model, X).index)
    ratios = ((y["action"] == "drug") / y["propensity"]).where(departs, 1.0)
    weights, returns = ratios.groupby("episode").prod(), y["reward"].groupby("episode").sum()
    assert policy_value(model, X, y) == pytest.approx(np.average(returns, weights=weights))
    assert WISEvaluator(model).fit(*crises(0)).evaluate(X, y).gain_shown


def test_a_budget_needs_the_episode_index():
    X, y = crises(0)
    model = SparseDepartures(FittedQIteration(features="linear")).fit(X.to_numpy(), y)
    with pytest.raises(ValueError, match="set_output"):
        model.predict(X.to_numpy())
