import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skclinrl import CarryForwardImputer, SigmaScaler
from tests.preprocessing.frames import frame


def clean_features(n, seed):
    rng = np.random.default_rng(seed)
    rare = np.arange(n) == 3
    return np.column_stack(
        [
            rng.normal(80, 15, n).round(),
            rng.normal(7.4, 0.05, n),
            rng.lognormal(0, 1, n),
            rng.lognormal(4, 1.5, n).round(),
            rng.exponential(2, n),
            rng.standard_t(3, n),
            rare,
            rare * 2 + (np.arange(n) == 5),
            (rare | (rng.random(n) < 0.02)) * rng.lognormal(0, 1, n),
            rng.choice([0, 0.5, 100], n, p=[0.6, 0.3, 0.1]),
        ]
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n", [30, 1000, 50_000])
@pytest.mark.parametrize("seed", range(5))
def test_clean_data_gets_exactly_the_three_sigma_map(n, seed):
    X = clean_features(n, seed)
    expected = StandardScaler().fit_transform(X) / 3
    scaler = SigmaScaler()
    np.testing.assert_allclose(scaler.fit_transform(X), expected, atol=1e-9)
    np.testing.assert_allclose(scaler.transform(X), expected, atol=1e-9)
    np.testing.assert_allclose(scaler.inverse_transform(expected), X, atol=1e-6)


@pytest.mark.parametrize("n", [30, 1000, 50_000])
@pytest.mark.parametrize("error", [2_222_222, -2_222_222, 1e300])
def test_one_wild_reading_changes_nothing_else(n, error):
    X = clean_features(n, 0)[:, :8]
    with pytest.warns(UserWarning, match="1 in 'x0'"):
        scaled = SigmaScaler().fit_transform(np.vstack([X, np.full(8, error)]))
    expected = StandardScaler().fit_transform(X) / 3
    np.testing.assert_allclose(scaled[:-1], expected, atol=1e-9)
    np.testing.assert_allclose(scaled[-1], expected.max(0) if error > 0 else expected.min(0))


def test_errors_of_several_sizes_do_not_hide_each_other():
    rates = np.random.default_rng(0).normal(80, 15, 2000)
    with pytest.warns(UserWarning, match="4 in"):
        scaler = SigmaScaler().fit(np.append(rates, [9999, 86101, 999999, 2222222])[:, None])
    assert scaler.scale_[0] == pytest.approx(3 * rates.std())


def test_a_carried_error_does_not_wreck_a_linear_model():
    rng = np.random.default_rng(0)
    rates = rng.normal(80, 15, 1000)
    recorded = rates.copy()
    recorded[100], recorded[101:110] = 2_222_222, np.nan
    X = frame({"rate": recorded}, np.arange(1000) // 20)
    model = make_pipeline(CarryForwardImputer(), SigmaScaler(), LinearRegression())
    with pytest.warns(UserWarning, match="10 in 'rate'"):
        model.fit(X, rates)
    assert model.score(X, rates) > 0.85
    assert 60 < model.predict(frame({"rate": [5e6]}, [1]))[0] < 140


def test_gaps_constants_and_empty_columns():
    X = pd.DataFrame({0: [1, np.nan, 3], 1: [0.3, 0.1 + 0.2, 0.3], 2: np.nan}, index=list("abc"))
    expected = pd.DataFrame({0: [-1 / 3, np.nan, 1 / 3], 1: 0.0, 2: np.nan}, index=list("abc"))
    pd.testing.assert_frame_equal(SigmaScaler().fit_transform(X), expected)
