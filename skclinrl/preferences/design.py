"""The features of state and action on which one stage's Q is regressed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from skclinrl._typing import Array
from skclinrl.trajectories.columns import show
from skclinrl.trajectories.features import check_finite, column_names
from skclinrl.trajectories.table import as_list
from skclinrl.trajectories.view import take_rows


@dataclass(frozen=True, eq=False)
class States:
    """Rows of one stage, ready to be multiplied by coefficients.

    Either each action has its own block of coefficients and all share the features, or all share
    one block and each has its own features.
    """

    features: Array  # (n_rows, 1 or n_actions, n_coefficients)
    allowed: Array  # (n_rows, n_actions)

    @property
    def shared(self) -> bool:
        """Whether the actions share one block of coefficients."""
        return self.features.shape[1] > 1

    def take(self, rows: Array | slice) -> "States":
        return States(self.features[rows], self.allowed[rows])

    def mean(self) -> "States":
        """The average row, which is allowed what every row is."""
        return States(self.features.mean(axis=0)[None], np.atleast_2d(self.allowed.all(axis=0)))

    def product(self, coef: Array) -> Array:
        """(n_rows, n_actions, m) from m sets of coefficients, (n_blocks, n_coefficients, m)."""
        _, width, m = coef.shape
        flat = self.features.reshape(-1, width) @ coef.transpose(1, 0, 2).reshape(width, -1)
        return flat.reshape(*self.allowed.shape, m)

    def q(self, coef: Array) -> Array:
        """Like :meth:`product`, with -inf for the actions that are not allowed."""
        values = self.product(coef)
        values[~self.allowed] = -np.inf
        return values

    def joint(self, rows: Array, actions: Array) -> Array:
        """The features of (row, action) pairs, laid out like all the blocks side by side."""
        if self.shared:
            return self.features[rows, actions]
        return place_in_blocks(self.features[rows, 0], actions, self.allowed.shape[1])


def place_in_blocks(vectors: Array, blocks: Array, n_blocks: int) -> Array:
    """Each vector in its block of a row that is otherwise zero."""
    n_rows, width = vectors.shape
    placed = np.zeros((n_rows, n_blocks, width))
    placed[np.arange(n_rows), blocks] = vectors
    return placed.reshape(n_rows, n_blocks * width)


def _check_rows(features: Array, names: Sequence[Any], X: Any, rows: Array) -> None:
    """Refuse gaps in the features of ``rows``, naming their place in the whole of ``X``."""
    if not np.isfinite(features).all():
        whole = np.zeros((rows.max() + 1, features.shape[1]))
        whole[rows] = features
        check_finite(whole, names, X)


@dataclass(frozen=True, eq=False)
class ColumnDesign:
    """An intercept and columns of ``X``, of which the tailoring ones differ by action."""

    labels: Array  # the stage's actions
    columns: Array  # positions among the encoded columns
    column_names: list[str]
    tailoring: Array  # a mask over columns
    has_intercept = True

    def build(self, X: Any, values: Array, rows: Array) -> Array:
        """The features of ``rows``, from the encoded ``values`` of ``X``."""
        state = np.ones((len(rows), 1 + len(self.columns)))
        state[:, 1:] = values.take(rows, axis=0)[:, self.columns]
        _check_rows(state[:, 1:], self.column_names, X, rows)
        if self.tailoring.all():
            return state[:, None]
        contrasts = self._coding()[:, :, None] * state[:, None, None, self._tailored()]
        shape = (len(rows), len(self.labels), -1)
        main = np.repeat(state[:, None], len(self.labels), axis=1)
        return np.concatenate([main, contrasts.reshape(shape)], axis=2)

    def by_action(self, coef: Array) -> tuple[list[str], Array]:
        """The terms' names, and each action's coefficient of each, (n_terms, n_actions)."""
        names = ["intercept", *self.column_names]
        if self.tailoring.all():
            return names, coef.T
        table = np.repeat(coef[:, : len(names)], len(self.labels), axis=0)
        contrasts = coef[0, len(names) :].reshape(-1, self._tailored().sum())
        table[:, self._tailored()] += self._coding() @ contrasts
        return names, table.T

    def _tailored(self) -> Array:
        return np.append(True, self.tailoring)

    def _coding(self) -> Array:
        """Effects that sum to zero: with two actions, -1 and +1."""
        n_contrasts = len(self.labels) - 1
        return np.vstack([-np.ones(n_contrasts), np.eye(n_contrasts)])


@dataclass(frozen=True, eq=False)
class FunctionDesign:
    """The user's own features of state and action."""

    labels: Array
    function: Callable[[Any, Any, int], Any]
    stage: int
    has_intercept = False

    def build(self, X: Any, values: Array, rows: Array) -> Array:
        """The features of ``rows`` of ``X``."""
        chosen = take_rows(X, rows)
        blocks: list[Array] = []
        for label in self.labels.tolist():
            answer = self.function(chosen, label, self.stage)
            block = np.asarray(answer, dtype=float)
            width = (blocks[0] if blocks else block).shape[-1:]
            if block.shape != (len(rows), *width) or block.ndim != 2:
                raise ValueError(
                    f"state_action_features returned shape {block.shape} for action {show(label)} "
                    f"at stage {self.stage}. It needs a row for each of the {len(rows)} rows, and "
                    "the same columns for every action of a stage."
                )
            _check_rows(block, column_names(answer, block.shape[1]), X, rows)
            blocks.append(block)
        return np.stack(blocks, axis=1)

    def by_action(self, coef: Array) -> tuple[list[str], Array]:
        """The terms' names, and their coefficients, which are the same for every action."""
        names = [f"feature{i}" for i in range(coef.shape[1])]
        return names, np.repeat(coef.T, len(self.labels), axis=1)


def named_columns(parameter: str, choice: Any, stage: int, names: Sequence[Any]) -> Array | None:
    """A mask of the columns of ``X`` that ``choice`` names for a stage; None if it is silent."""
    if isinstance(choice, Mapping):
        choice = choice.get(stage)
    if choice is None:
        return None
    mask = np.zeros(len(names), dtype=bool)
    for name in as_list(choice):
        if isinstance(name, list | tuple) and name not in names:
            raise ValueError(f"For columns by stage, give {parameter} as {{0: [...], 1: [...]}}.")
        if name in names:
            mask[names.index(name)] = True
        elif isinstance(name, Integral) and 0 <= int(name) < len(names):
            mask[int(name)] = True
        else:
            raise ValueError(
                f"{parameter} names {name!r}, but the columns of X are {list(names[:30])}. In a "
                'Pipeline, keep the names with set_output(transform="pandas").'
            )
    return mask
