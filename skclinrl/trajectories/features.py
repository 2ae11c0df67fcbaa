"""The one gate through which ``X`` becomes a matrix of floats."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from skclinrl._typing import Array
from skclinrl.trajectories.actions import match_labels
from skclinrl.trajectories.columns import is_text, plain, read_numbers, refuse
from skclinrl.trajectories.schema import locator

#: The levels of each categorical column, by the column's position.
Categories: TypeAlias = dict[int, list[Any]]

MAX_LEVELS = 500
MAX_DENSE_CELLS = 500_000_000


class Learner(BaseEstimator):
    """Base of the learners, which need ``y`` and take any transformer's output, even sparse."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        return tags


def is_categorical(column: pd.Series) -> bool:
    """Whether a feature holds categories or words, as opposed to numbers."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    return is_text(column) and any(isinstance(v, str) for v in plain(column).dropna().unique())


def find_categories(X: Any) -> Categories:
    """The levels that occur in each categorical column of a frame."""
    categories: Categories = {}
    for position, dtype in enumerate(getattr(X, "dtypes", ()) if hasattr(X, "iloc") else ()):
        if dtype.kind not in "biuf" and is_categorical(column := X.iloc[:, position]):
            levels = sorted(plain(column).dropna().unique().tolist(), key=str)
            if len(levels) > MAX_LEVELS:
                raise ValueError(
                    f"Column {column.name!r} has {len(levels)} distinct non-numeric values; the "
                    f"limit is {MAX_LEVELS}. Convert it to numbers, or leave it out of features."
                )
            categories[position] = levels
    return categories


def densify(X: Any) -> Any:
    """``X``, as an array if it is a sparse matrix."""
    if not sparse.issparse(X):
        return X
    if X.shape[0] * X.shape[1] > MAX_DENSE_CELLS:
        raise ValueError(
            f"A sparse X of shape {X.shape} passes the limit of {MAX_DENSE_CELLS:,} cells. "
            "Reduce its columns first, for example with TruncatedSVD."
        )
    return X.toarray()


def encode_features(X: Any, categories: Categories) -> Array:
    """Floats, with one indicator per level in place of each categorical column.

    Gaps stay NaN, and a level that is not in ``categories`` sets no indicator. The result may
    share memory with ``X``, so never write to it.
    """
    if not isinstance(X, pd.DataFrame):
        if not categories:
            return check_array(X, dtype=np.float64, ensure_all_finite=False)
        X = pd.DataFrame(X)
    if 0 in X.shape:
        raise ValueError(f"X needs at least one row and one feature; its shape is {X.shape}.")
    dtypes = X.dtypes.tolist()
    if not categories and all(dtype.kind in "biuf" for dtype in dtypes):
        nullable = any(not isinstance(dtype, np.dtype) for dtype in dtypes)
        return X.to_numpy(dtype=float, na_value=np.nan) if nullable else X.to_numpy(dtype=float)
    blocks = []
    for position, (_, column) in enumerate(X.items()):
        if position in categories:
            levels, column = categories[position], plain(column)
            block = (match_labels(column, levels)[:, None] == np.arange(len(levels))).astype(float)
            block[column.isna().to_numpy()] = np.nan
            blocks.append(block)
        else:
            blocks.append(read_numbers(column, locator(X))[:, None])
    return np.hstack(blocks)


def encoded_names(names: Sequence[Any], categories: Categories) -> list[str]:
    """The name of each column that :func:`encode_features` returns."""
    encoded: list[str] = []
    for position, name in enumerate(names):
        levels = categories.get(position)
        encoded += [str(name)] if levels is None else [f"{name}={level}" for level in levels]
    return encoded


def column_names(X: Any, n_columns: int) -> list[Any]:
    """A frame's column names, or scikit-learn's x0, x1, ... for an array."""
    return list(X.columns) if hasattr(X, "columns") else [f"x{i}" for i in range(n_columns)]


def check_finite(values: Array, names: Sequence[Any], X: Any, *, allow_nan: bool = False) -> None:
    """Refuse infinities, and gaps unless allowed, naming the column and the episode in ``X``."""
    bad = np.isinf(values) if allow_nan else ~np.isfinite(values)
    if bad.any():
        position = int(bad.any(axis=0).argmax())
        column = pd.Series(values[:, position], name=names[position])
        remedy = "Correct the value, or replace it with NaN."
        refuse(np.isinf(values[:, position]), column, locator(X), "is infinite", remedy)
        remedy = "Put CarryForwardImputer() first in the Pipeline."
        refuse(bad[:, position], column, locator(X), "is missing (NaN)", remedy)


def read_features(estimator: Any, X: Any, *, reset: bool, allow_nan: bool = False) -> Array:
    """Validate ``X`` for an estimator, and return it as :func:`encode_features` does.

    With ``reset``, as in ``fit``, this sets ``n_features_in_``, ``feature_names_in_`` and
    ``categories_``; otherwise it checks ``X`` against them.
    """
    if isinstance(estimator, Learner):
        X = densify(X)
    if reset:
        estimator.categories_ = find_categories(X)
    else:
        check_is_fitted(estimator)
    if not isinstance(X, pd.DataFrame) and not estimator.categories_:
        X = encode_features(X, {})
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    values = encode_features(X, estimator.categories_)
    names = encoded_names(column_names(X, estimator.n_features_in_), estimator.categories_)
    check_finite(values, names, X, allow_nan=allow_nan)
    return values
