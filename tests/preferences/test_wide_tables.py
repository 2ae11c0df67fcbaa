import io

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from examples.ctn0030_decision_aid import load_trial
from skclinrl import make_trajectories, make_trajectories_from_wide

WIDE = """id,sex,s0,a1,r1,s1,a2,r2,final,day1,day2,p2,ended
9,f,1.5,1,3,2.5,2,4,10,2020-01-01,2020-02-01,0.25,true
4,m,0.5,2,5,0.7,,,20,2020-01-05,,,true
6,f,2.5,1,7,3.5,3,,,2020-01-09,2020-03-01,0.25,false
"""
LONG = """id,day,sex,s,a,r,final,p,ended
4,2020-01-05,m,0.5,2,5,20,0.5,true
6,2020-01-09,f,2.5,1,7,0,0.5,false
6,2020-03-01,f,3.5,3,0,0,0.25,false
9,2020-01-01,f,1.5,1,3,0,0.5,false
9,2020-02-01,f,2.5,2,4,10,0.25,true
"""
OPTIONS = {
    "action": ["a1", "a2"],
    "reward": {"r": ["r1", "r2"], "final": "final"},
    "baseline": "sex",
    "features": {"s": ["s0", "s1"]},
    "episode": "id",
    "time": ["day1", "day2"],
    "propensity": [0.5, "p2"],
    "terminal": "ended",
    "previous_action": True,
}


@pytest.mark.parametrize(
    "resave",
    [
        lambda table: table,
        lambda table: table.convert_dtypes(),
        lambda table: table.astype({"a1": "category", "a2": "category", "s0": str}),
        lambda table: table.set_axis([5, 5, 5]),
    ],
)
def test_equals_the_long_table(resave):
    table = resave(pd.read_csv(io.StringIO(WIDE)))
    before = table.copy()
    X, y = make_trajectories_from_wide(table, **OPTIONS)
    expected = make_trajectories(
        pd.read_csv(io.StringIO(LONG)).rename(columns={"a": "action"}),
        episode="id",
        time="day",
        action="action",
        reward=["r", "final"],
        propensity="p",
        terminal="ended",
        previous_action=True,
    )
    assert_frame_equal(X.astype({"sex": object}), expected[0].astype({"sex": object}))
    assert_frame_equal(y, expected[1])
    assert_frame_equal(table, before)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"a1": [1, None, 1]}, {}, "'a1' is missing at episode 4"),
        ({"r2": [None, None, None]}, {}, "'r2' is missing at episode 9"),
        ({"r2": [4, 1, None]}, {}, "'r2' has a reward for a stage that the patient did not reach"),
        ({"id": [1, 1, 2]}, {}, "repeats an id"),
        ({"day2": ["2019-01-01", None, "2020-03-01"]}, {}, "not after the stage before.*episode 9"),
        ({"s1": ["1", "2", "high"]}, {}, "'s1' is not a number"),
        ({}, {"reward": ["r1", "r2"]}, "Use a dict"),
        ({}, {"features": ["s0"]}, "baseline"),
        ({}, {"features": {"s": ["s0"]}}, "each of 2 stages"),
        ({}, {"baseline": "r1"}, "known before the action"),
        ({}, {"features": {"sex": ["s0", "s1"]}}, "names two"),
        ({}, {"baseline": "Sex"}, "Did you mean 'sex'"),
    ],
)
def test_mistakes_are_named(change, options, message):
    table = pd.read_csv(io.StringIO(WIDE)).assign(**change)
    with pytest.raises(ValueError, match=message):
        make_trajectories_from_wide(table, **OPTIONS | options)


def test_features_may_be_named_like_roles_and_a_stage_may_be_empty():
    table = pd.DataFrame({"time": [3, 4], "a1": ["x", "y"], "a2": [np.nan, " "], "out": [1, 2]})
    X, y = make_trajectories_from_wide(table, action=["a1", "a2"], reward="out", baseline="time")
    assert X["time"].tolist() == [3, 4]
    assert y["reward"].tolist() == [1, 2]


def test_numbered_categories_stay_categories():
    table = pd.read_csv(io.StringIO(WIDE)).astype({"s0": "category", "s1": "category"})
    X, _ = make_trajectories_from_wide(table, **OPTIONS)
    assert X["s"].cat.categories.tolist() == [0.5, 1.5, 2.5, 3.5]


def test_the_real_trial(real_data):
    _, y = load_trial(real_data / "ctn0030")
    assert y.groupby("step").size().tolist() == [653, 360]
