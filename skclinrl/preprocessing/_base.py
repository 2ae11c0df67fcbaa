"""What the transformers share: numbers in, categories alongside, and a frame for a frame."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from skclinrl._runtime import map_tiles
from skclinrl._typing import Array
from skclinrl.trajectories.features import (
    check_finite,
    column_names,
    encode_features,
    find_categories,
)

T = TypeVar("T")

_CELLS_PER_TILE = 2**17


def map_columns(work: Callable[[slice], T], columns: Array) -> list[T]:
    """Call ``work`` on slices of ``columns`` (n_columns, n_rows): one by one if they are long."""
    return map_tiles(work, len(columns), max(1, _CELLS_PER_TILE // columns.shape[1]))


class ColumnwiseTransformer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """A transformer that keeps each column in its place, and may add more after them."""

    def _read(self, X: Any, *, reset: bool) -> Array:
        """``X`` as read-only floats of shape (n_columns, n_rows); categorical columns are 0."""
        if reset:
            self.categorical_ = list(find_categories(X))
        else:
            check_is_fitted(self)
        if not isinstance(X, pd.DataFrame):
            X = np.asarray(X) if self.categorical_ else encode_features(X, {})
        validate_data(self, X, reset=reset, skip_check_array=True)
        numbers = X
        if self.categorical_:
            numbers = pd.DataFrame(X).copy(deep=False)
            for position in self.categorical_:
                numbers.isetitem(position, np.zeros(len(X)))
        values = X if isinstance(numbers, np.ndarray) else encode_features(numbers, {})
        check_finite(values, column_names(X, values.shape[1]), X, allow_nan=True)
        return np.ascontiguousarray(values.T)

    def _categories(self, X: Any) -> dict[int, pd.Series]:
        """The categorical columns of ``X``, by position."""
        return {position: pd.DataFrame(X).iloc[:, position] for position in self.categorical_}

    def _write(self, X: Any, columns: Array, categories: Mapping[int, pd.Series]) -> Any:
        """Undo :meth:`_read`, giving a frame with the index of ``X`` if that is a frame."""
        framed = isinstance(X, pd.DataFrame)
        if not framed and not categories:
            return columns.T
        frame = pd.DataFrame(columns.T, index=X.index if framed else None, copy=False)
        for position, column in categories.items():
            frame.isetitem(position, pd.Series(column.array, frame.index, column.dtype, copy=True))
        if not framed:
            return frame.to_numpy()
        as_fitted = hasattr(self, "feature_names_in_") == isinstance(X.columns[0], str)
        unchanged = as_fitted and len(columns) == X.shape[1]
        frame.columns = X.columns if unchanged else self.get_feature_names_out()
        return frame

    def _append_names(self, names: Array, added: list[str]) -> Array:
        if taken := sorted(set(names) & set(added)):
            raise ValueError(f"{type(self).__name__} adds the column(s) {taken}. Rename yours.")
        return np.array([*names, *added], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
