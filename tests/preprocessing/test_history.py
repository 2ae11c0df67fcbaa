import numpy as np
import pandas as pd
import pytest

from skclinrl import HistoryFeatures
from tests.preprocessing.frames import frame, random_frame

HISTORY = HistoryFeatures(lags=[1, 3], windows=[2, 50], trends=3)


@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("seed", range(3))
def test_equals_a_slow_reference_on_shuffled_rows(seed, missing):
    X = random_frame(seed, missing=missing)
    shuffled = X.sample(frac=1, random_state=seed)
    result = HISTORY.fit_transform(shuffled)
    assert result.index.equals(shuffled.index)
    for (episode, step, _), row in result.iterrows():
        past = X.loc[episode, "b"].droplevel("step").iloc[: step + 1]
        recent = past.tail(3).dropna()
        slope = np.polyfit(recent.index, recent, 1)[0] if len(recent) > 1 else 0
        expected = [past.iloc[-1], past.tail(2).iloc[0], past.tail(4).iloc[0]]
        expected += [past.tail(2).mean(), past.mean(), slope]
        np.testing.assert_allclose(row.filter(regex="^b"), expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(10))
def test_the_future_and_other_episodes_change_nothing(seed):
    X = random_frame(seed, missing=0.2)
    episode, step, _ = X.index[np.random.default_rng(seed).integers(len(X))]
    past = X.eval(f"episode == {episode} and step <= {step}").to_numpy()
    expected = HISTORY.fit_transform(X)[past]
    X.loc[~past] = 1e15
    pd.testing.assert_frame_equal(HISTORY.fit_transform(X)[past], expected, check_exact=True)
    pd.testing.assert_frame_equal(HISTORY.transform(X[past]), expected, check_exact=True)


def test_datetimes_chosen_columns_and_categories():
    times = pd.Timestamp("2150") + pd.to_timedelta([0, 30, 120], "min")
    X = frame({"mode": list("aab"), "rate": [60, 61, 64], "age": 70}, [1, 1, 1], times)
    result = HistoryFeatures(lags=None, windows=(), columns=["rate"]).fit_transform(X)
    assert list(result) == ["mode", "rate", "age", "rate_trend4"]
    np.testing.assert_allclose(result["rate_trend4"], [0, 2, 2])
    assert HistoryFeatures().fit_transform(X).shape == (3, 9)


def test_a_constant_has_a_trend_of_exactly_zero():
    X = frame({"age": 71.3}, [1] * 9, np.cumsum(np.random.default_rng(0).random(9)))
    assert not HistoryFeatures().fit_transform(X)["age_trend4"].any()


@pytest.mark.parametrize(
    "options", [{"lags": -1}, {"windows": 1}, {"trends": 2.5}, {"columns": "z"}]
)
def test_bad_parameters(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        HistoryFeatures(**options).fit(random_frame(0))
