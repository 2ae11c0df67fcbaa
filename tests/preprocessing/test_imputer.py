import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from skclinrl import CarryForwardImputer, SigmaScaler
from tests.preprocessing.frames import frame, random_frame

nan = np.nan


def slow_impute(X, max_age):
    """Filled values and elapsed times, one cell at a time."""
    filled, elapsed = X.copy(), X.copy()
    for j, name in enumerate(X):
        for i, (episode, _, time) in enumerate(X.index):
            past = X[name].sort_index().loc[episode].droplevel("step").loc[:time]
            known = past.dropna()
            age = time - (known.index[-1] if len(known) else past.index[0])
            fresh = len(known) and age <= max_age
            filled.iloc[i, j] = known.iloc[-1] if fresh else X[name].median()
            elapsed.iloc[i, j] = age
    return filled, elapsed


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("max_age", [None, 0, 3])
def test_equals_a_slow_reference_on_shuffled_rows(seed, max_age):
    X = random_frame(seed).sample(frac=1, random_state=seed)
    before = X.copy()
    result = CarryForwardImputer(
        max_age=max_age, add_indicator=True, add_elapsed=True
    ).fit_transform(X)
    filled, elapsed = slow_impute(X, np.inf if max_age is None else max_age)
    added = [X.isna().astype(float).add_suffix("_missing"), elapsed.add_suffix("_elapsed")]
    pd.testing.assert_frame_equal(result, pd.concat([filled, *added], axis=1))
    pd.testing.assert_frame_equal(X, before)


def test_long_columns_equal_a_grouped_forward_fill():
    X = random_frame(0, n_episodes=30_000)
    expected = X.groupby("episode").ffill().fillna(X.median())
    pd.testing.assert_frame_equal(CarryForwardImputer().fit(X).transform(X), expected)


def test_leading_gaps_come_from_training_alone():
    imputer = CarryForwardImputer().fit(frame({"a": [1, 2, 2222222], "empty": nan}, [1, 1, 1]))
    severed = frame({"a": [9, 8, nan, 7, nan], "empty": [5, nan, nan, 4, nan]}, [3, 3, 4, 4, 4])[1:]
    assert imputer.transform(severed).to_numpy().tolist() == [[8, 0], [2, 0], [7, 4], [7, 4]]


@pytest.mark.parametrize("zone", [None, "Europe/London"])
def test_datetimes_take_durations_and_give_hours(zone):
    times = pd.Timestamp("2150-03-01", tz=zone) + pd.to_timedelta([0, 30, 120, 121, 200], "min")
    X = frame({"a": [1, nan, nan, nan, 5], "b": [2, nan, nan, nan, 0]}, [1] * 5, times)
    result = CarryForwardImputer(max_age={"a": "2h"}, add_elapsed=True).fit_transform(X)
    assert result["a"].tolist() == [1, 1, 1, 3, 5]
    assert result["b"].tolist() == [2, 2, 2, 2, 0]
    np.testing.assert_allclose(result["a_elapsed"], [0, 0.5, 2, 121 / 60, 0])
    for bare in (2, "2"):
        with pytest.raises(ValueError, match="has no unit"):
            CarryForwardImputer(max_age=bare).fit(X)


@pytest.mark.parametrize(
    ("max_age", "message"), [("2h", "plain numbers"), (-1, "max_age"), ({"z": 1}, "X lacks")]
)
def test_bad_max_age(max_age, message):
    with pytest.raises(ValueError, match=message):
        CarryForwardImputer(max_age=max_age).fit(random_frame(0))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_categories_are_carried_and_pass_the_scaler(dtype):
    def build(modes, episodes):
        n = pd.array([1, None, 3, 5][: len(modes)], dtype="Int64")
        return frame({"mode": pd.Series(modes, dtype=dtype), "n": n}, episodes)

    pipeline = make_pipeline(CarryForwardImputer(add_indicator=True), SigmaScaler())
    pipeline.fit(build(["ac", "ps", "ps", None], [1, 1, 2, 2]))
    X = build(["new", None, None, "ac"], [1, 1, 2, 2])
    result = pipeline.transform(X[::-1])
    assert result["mode"].tolist() == ["ac", "ps", "new", "new"]
    assert str(result["mode"].dtype) == str(X["mode"].dtype)
    assert list(result) == ["mode", "n", "mode_missing", "n_missing"]
    assert pipeline.transform(build([None], [7]))["mode"].tolist() == ["ps"]


def test_nullable_and_boolean_columns():
    X = frame({"flag": pd.array([True, None, False]), "n": pd.array([None, 2, None])}, [1, 1, 1])
    assert CarryForwardImputer().fit_transform(X).to_numpy().tolist() == [[1, 2], [1, 2], [0, 2]]


def test_without_an_index_it_warns_and_carries_nothing():
    with pytest.warns(UserWarning, match="no episode index"):
        result = CarryForwardImputer().fit_transform(np.array([[1], [nan], [5]]))
    assert result.tolist() == [[1], [3], [5]]


def test_infinity_names_the_column_and_the_episode():
    with pytest.raises(ValueError, match=r"'a' is infinite.*episode 8"):
        CarryForwardImputer().fit(frame({"a": [1, np.inf]}, [7, 8]))


def test_added_names_may_not_collide():
    with pytest.raises(ValueError, match="a_missing"):
        CarryForwardImputer(add_indicator=True).fit_transform(
            frame({"a": [1, nan], "a_missing": 0}, [1, 1])
        )


def test_set_output_clone_and_pickle():
    X = random_frame(1)
    imputer = CarryForwardImputer(add_elapsed=True)
    expected = imputer.fit_transform(X)
    wrapped = pickle.loads(pickle.dumps(clone(imputer).set_output(transform="pandas").fit(X)))
    pd.testing.assert_frame_equal(wrapped.transform(X), expected)
    assert list(wrapped.get_feature_names_out()) == list(expected)
