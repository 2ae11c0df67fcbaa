"""The regression step of fitted Q iteration, by exact ridge or by any regressor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyRegressor

from skclinrl._typing import Array
from skclinrl.evaluation.design import Design
from skclinrl.evaluation.ridge import ActionRidge, StateRidge
from skclinrl.learners.fqi.states import States
from skclinrl.learners.fqi.support import PENALTY
from skclinrl.preprocessing.basis import Basis

#: A regressor may refuse an action with fewer rows than this, which then predicts its mean.
_FEW_ROWS = 20
#: The shared state term's penalty, as a share of ``l2_penalty``.
_STATE_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class LinearQ:
    """Q as a linear function of the basis."""

    coef: Array  # (n_outputs, n_actions)

    def __call__(self, states: States, features: Array) -> Array:
        # The intercept can dwarf the differences between actions, so it keeps double precision.
        return features[:, 1:] @ self.coef[1:].astype(features.dtype) + self.coef[0]


@dataclass(frozen=True, eq=False)
class RegressorQ:
    """Q as one regressor per action, on the basis or, without one, on the state's own columns."""

    regressors: list[Any]
    basis: Basis | None

    def columns(self, states: States) -> Array:
        return states.values if self.basis is None else self.basis.columns(states.inputs)

    def __call__(self, states: States, features: Array) -> Array:
        columns = self.columns(states)
        return np.column_stack([regressor.predict(columns) for regressor in self.regressors])


class Solver(ABC):
    """Fits Q to targets, again and again, on the rows of a design."""

    default_max_iter: int

    @abstractmethod
    def fit(self, targets: Array) -> None:
        """Fit to one target per row."""

    @abstractmethod
    def tile_values(self, tile: slice, features: Array, actions: Array) -> Array:
        """The fitted Q, of shape (len(actions), n_states in the tile), as a new array."""

    @abstractmethod
    def q_function(self) -> LinearQ | RegressorQ:
        """The fitted Q, free of the training data."""

    def residuals(self, targets: Array, errors: Array) -> Array:
        """What to measure the targets' noise by, given the fit's own ``errors``."""
        return errors


class LinearSolver(Solver):
    """A solver whose Q is linear in the design's features."""

    coef: Array  # (n_actions, n_outputs)

    def tile_values(self, tile: slice, features: Array, actions: Array) -> Array:
        return self.coef[actions].astype(features.dtype) @ features.T

    def q_function(self) -> LinearQ:
        return LinearQ(self.coef.T.astype(float))


class RidgeSolver(LinearSolver):
    """Exact ridge regression, factorised once."""

    default_max_iter = 1000

    def __init__(self, ridge: ActionRidge):
        self.ridge = ridge

    def fit(self, targets: Array) -> None:
        self.coef = self.ridge.solve(targets).T


def shared_ridge(
    state_ridge: StateRidge,
    l2_penalty: float,
    *,
    trend_penalty: float,
    trace_decay: float,
    overlap: Array,
) -> ActionRidge:
    """A lightly penalised value of the state, plus each action's heavily penalised advantage."""
    design = state_ridge.design
    penalties = np.full(design.basis.n_outputs, float(l2_penalty))
    penalties[: design.basis.n_broad] = trend_penalty
    # A target that sums k steps has k times the noise, which local features would follow.
    penalties[design.basis.n_broad :] /= max(1 - trace_decay, 0.01)
    # Where an action was a foregone conclusion, its rows hold no comparison with the others: they
    # would only pass the state term's errors off as an advantage.
    weights = np.ones(len(design.actions))
    weights[design.decisions] = overlap
    state_penalty = _STATE_SHARE * l2_penalty
    # The Gram matrix is only as precise as the penalty that it was computed for needs.
    gram = state_ridge.gram if state_penalty >= PENALTY else None
    shared = StateRidge(design, state_penalty, gram)
    return ActionRidge(design, penalties, shared=shared, weights=weights)


class RegressorSolver(Solver):
    """A fresh clone of a regressor for each action, at each iteration."""

    default_max_iter = 100

    def __init__(
        self,
        regressor: Any,
        design: Design,
        states: States,
        basis: Basis | None,
        state_ridge: StateRidge,
        rng: np.random.Generator,
    ):
        if not hasattr(regressor, "predict") or not hasattr(regressor, "get_params"):
            raise ValueError(f"regressor must be a scikit-learn regressor; got {regressor!r}.")
        # One seed for all iterations: fresh noise at each would keep Q from settling.
        unseeded = {
            name: int(rng.integers(2**31))
            for name, value in regressor.get_params().items()
            if name.split("__")[-1] == "random_state" and value is None
        }
        self.regressor = clone(regressor).set_params(**unseeded)
        self.design, self.state_ridge = design, state_ridge
        self.fitted = RegressorQ([], basis)
        self.columns = self.fitted.columns(states.take(design.row_of_state))
        self.rows = [np.flatnonzero(design.actions == a) for a in range(design.n_actions)]

    def _fit_action(self, rows: Array, targets: Array) -> tuple[Any, Array]:
        data = self.columns[self.design.state_of_row[rows]], targets[rows]
        try:
            regressor = clone(self.regressor).fit(*data)
            return regressor, regressor.predict(self.columns)
        except ValueError:
            if len(rows) >= _FEW_ROWS or len(rows) == max(map(len, self.rows)):
                raise
        regressor = DummyRegressor().fit(*data)
        return regressor, regressor.predict(self.columns)

    def fit(self, targets: Array) -> None:
        regressors, values = zip(*(self._fit_action(r, targets) for r in self.rows), strict=True)
        self.fitted = RegressorQ(list(regressors), self.fitted.basis)
        self.values = np.array(values, dtype=float)

    def tile_values(self, tile: slice, features: Array, actions: Array) -> Array:
        return self.values[actions, tile]

    def q_function(self) -> RegressorQ:
        return self.fitted

    def residuals(self, targets: Array, errors: Array) -> Array:
        # A forest can reproduce its targets, and its own errors would then claim no noise at all.
        return (targets - self.state_ridge.fitted(targets))[self.design.decisions]
