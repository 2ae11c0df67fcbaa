import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from skclinrl.preprocessing.basis import fit_basis

VALUES = np.random.default_rng(0).normal(size=(300, 4))


def rbf(values, **settings):
    return fit_basis("rbf", values, values, random_state=0, **settings)


def test_fourier_features_approximate_a_mixture_of_gaussian_kernels():
    basis = rbf(VALUES, n_components=8000)
    local = basis.transform(VALUES[:40])[:, basis.n_broad :]
    standardised = (VALUES[:40] - VALUES.mean(axis=0)) / VALUES.std(axis=0)
    squares = ((standardised[:, None] - standardised) ** 2).sum(axis=2)
    scales = 2 * np.geomspace(0.35, 1.4, 200)
    kernel = np.exp(-squares[..., None] / (2 * scales**2)).mean(axis=2)
    np.testing.assert_allclose(local @ local.T, kernel, atol=0.05)


def test_units_do_not_matter():
    rescaled = VALUES * [1e-6, 1, 50, 1e4] + [0, 1e9, -3, 7]
    np.testing.assert_allclose(
        rbf(rescaled).transform(rescaled), rbf(VALUES).transform(VALUES), atol=1e-4
    )


def test_a_rare_indicator_and_a_constant_leave_the_other_columns_their_weight():
    values = np.column_stack([VALUES[:, 0], np.arange(300) == 0, np.full(300, 0.1)])
    head = rbf(values).transform(values)[:, :4]
    assert np.ptp(head[:, 2]) < np.ptp(head[:, 1])
    assert not head[:, 3].any()


def test_wild_states_stay_within_the_bounds():
    basis = rbf(VALUES)
    assert (np.abs(basis.transform(VALUES * 1e30)) <= basis.bounds * (1 + 1e-6)).all()


@pytest.mark.parametrize("features", ["rbf", "linear", FunctionTransformer(np.square)])
def test_projection_in_tiles_equals_the_full_product(features):
    values = np.tile(VALUES, (10, 1))
    basis = pickle.loads(pickle.dumps(fit_basis(features, values, values)))
    coef = np.random.default_rng(1).normal(size=(basis.n_outputs, 3))
    full = basis.transform(values)
    assert (full[:, 0] == 1).all()
    np.testing.assert_allclose(basis.project(values, coef), full @ coef, atol=1e-4)


def test_a_transformer_gets_the_frame_and_may_return_a_sparse_matrix():
    X = pd.DataFrame({"ward": ["a", "b", "a"], "age": [1.0, 2.0, 3.0]})
    encoder = make_column_transformer((OneHotEncoder(), ["ward"]), sparse_threshold=1)
    basis = fit_basis(encoder, X, np.zeros((3, 3)))
    np.testing.assert_array_equal(basis.columns(basis.inputs(X, None)), [[1, 0], [0, 1], [1, 0]])
    assert not hasattr(encoder, "transformers_")


@pytest.mark.parametrize(
    ("features", "settings", "message"),
    [
        ("cubic", {}, "features must be"),
        ("rbf", {"n_components": 0}, "n_components"),
        ("rbf", {"n_components": 10**6}, "the limit is"),
        (FunctionTransformer(lambda x: x * np.nan), {}, "returned NaN"),
    ],
)
def test_bad_settings_are_named(features, settings, message):
    with pytest.raises(ValueError, match=message):
        fit_basis(features, VALUES, VALUES, **settings)
