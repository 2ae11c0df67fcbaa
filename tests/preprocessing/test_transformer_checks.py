"""The checks of names and output containers, which check_estimator leaves out."""

import pytest
from sklearn.utils import estimator_checks

from skclinrl import CarryForwardImputer, HistoryFeatures, SigmaScaler


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "transformer",
    [CarryForwardImputer(add_indicator=True, add_elapsed=True), HistoryFeatures(), SigmaScaler()],
    ids=lambda transformer: type(transformer).__name__,
)
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_global_output_transform_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
def test_scikit_learn_check(transformer, check):
    getattr(estimator_checks, check)(type(transformer).__name__, transformer)
