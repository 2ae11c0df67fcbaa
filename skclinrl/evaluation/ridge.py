"""Ridge regression per action, factorised once and solved for many targets."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, cholesky, lapack, solve_triangular

from skclinrl._runtime import map_tiles
from skclinrl._typing import Array
from skclinrl.evaluation.design import Design

MAX_FACTOR_BYTES = 4 * 2**30
_GRAM_ROWS = 4096
#: Keeps a singular system solvable, far below any penalty that changes an answer.
_MIN_PENALTY = 1e-10


def _factorise(gram: Array, penalty: float | Array) -> Array:
    """The lower Cholesky factor of ``gram`` plus a diagonal, which is at least its rounding."""
    system, diagonal = gram.copy().T, gram.diagonal()
    floor = 4 * len(gram) * np.finfo(float).eps * diagonal
    np.fill_diagonal(system, diagonal + np.maximum(penalty, floor))
    return cholesky(system, lower=True, overwrite_a=True, check_finite=False)


def _solve(factor: Array, vectors: Array) -> Array:
    if vectors.ndim == 1:  # twice as fast as the routine for matrices
        return blas.dtrsv(factor, blas.dtrsv(factor, vectors, lower=1), lower=1, trans=1)
    return lapack.dpotrs(factor, vectors, lower=1)[0]


def _weighted_features(design: Design, states: Array, weights: Array) -> Array:
    features = design.features(states)
    if (weights != 1).any():
        features *= np.sqrt(weights, dtype=features.dtype)[:, None]
    return features


def _gram(design: Design, states: Array, weights: Array, penalty: float) -> Array:
    """The weighted sum of the features' outer products over ``states``."""

    def work(chunk: slice) -> Array:
        gram = np.zeros((design.basis.n_outputs,) * 2)
        for start in range(chunk.start, chunk.stop, _GRAM_ROWS):
            rows = slice(start, min(start + _GRAM_ROWS, chunk.stop))
            features = _weighted_features(design, states[rows], weights[rows])
            # Single precision is twice as fast, and will do where the penalty hides its rounding.
            if 1e-5 * np.vdot(features, features) * np.sqrt(len(states) / len(features)) > penalty:
                features = features.astype(float, copy=False)
            gram += features.T @ features
        return gram

    parts = map_tiles(work, len(states), max(_GRAM_ROWS, -(-len(states) // 8)))
    return sum(parts, np.zeros((design.basis.n_outputs,) * 2))


def _inverse(
    design: Design, states: Array, weights: Array, penalty: Array
) -> Callable[[Array], Array]:
    """A function that applies the inverse of one action's penalised Gram matrix."""
    if not len(states):
        return lambda vector: vector / penalty
    if len(states) < 0.7 * len(penalty):
        features = _weighted_features(design, states, weights).astype(float, copy=False)
        # Woodbury's identity is cheaper for a rare action, but cancels if the penalty is slight.
        if penalty.min() > 1e-7 * np.vdot(features, features):
            scaled = features / np.sqrt(penalty)
            kernel = _factorise(scaled @ scaled.T, 1.0)
            features /= penalty
            return lambda vector: vector / penalty - _solve(kernel, features @ vector) @ features
    factor = _factorise(_gram(design, states, weights, penalty.min()), penalty)
    return lambda vector: _solve(factor, vector)


class StateRidge:
    """Ridge regression on the state alone, with a free intercept, over a design's decisions."""

    def __init__(self, design: Design, penalty: float, gram: Array | None = None):
        self.design = design
        self.counts = np.bincount(design.state_of_row[design.decisions], minlength=design.n_states)
        states = np.flatnonzero(self.counts)
        self.gram = _gram(design, states, self.counts[states], penalty) if gram is None else gram
        penalties = np.append(0, np.full(len(self.gram) - 1, max(penalty, _MIN_PENALTY)))
        self._factor = _factorise(self.gram, penalties)

    def solve(self, sums: Array) -> Array:
        """Coefficients from the sum over decisions of features times targets."""
        return _solve(self._factor, sums)

    def fitted(self, targets: Array) -> Array:
        """The fit to one target per row of the design, on each of those rows."""
        design, mean = self.design, targets[self.design.decisions].mean()
        coef = self.solve(design.action_sums(targets - mean)[0].sum(axis=0))
        return mean + design.predict(coef).astype(float)[design.state_of_row]

    def whiten(self, directions: Array) -> Array:
        """A matrix ``S`` with ``S @ S.T`` the inverse, if ``directions @ directions.T`` is I."""
        return solve_triangular(self._factor, directions, lower=True, trans=1, check_finite=False)


class ActionRidge:
    """One ridge regression per action on the features of a :class:`Design`.

    Without ``shared``, each action's fit is scikit-learn's ``Ridge(alpha=l2_penalty)`` on its own
    rows. With it, a :class:`StateRidge` is fitted first, and each action's coefficients are
    shrunk towards that fit instead of zero, so a rare action inherits the value of the state.

    Parameters
    ----------
    design : Design
    l2_penalty : float or ndarray of shape (n_outputs,)
    shared : StateRidge or float, optional
        A number stands for one whose penalty is that share of ``l2_penalty``.
    weights : ndarray of shape (n_rows,), optional
        Positive weights of the rows in their action's regression.
    """

    def __init__(
        self,
        design: Design,
        l2_penalty: float | Array,
        *,
        shared: StateRidge | float | None = None,
        weights: Array | None = None,
    ):
        width = design.basis.n_outputs
        self.design = design
        self.penalty = np.maximum(l2_penalty, np.full(width, _MIN_PENALTY))
        self.weights = np.ones(len(design.actions)) if weights is None else weights
        taken = design.action_states(self.weights)
        if sum(8 * width * min(width, 2 * len(states)) for states, _ in taken) > MAX_FACTOR_BYTES:
            raise ValueError(
                f"{design.n_actions} actions with {width} features each need more than "
                f"{MAX_FACTOR_BYTES >> 30} GB. Lower n_components, or merge rare actions."
            )

        def factorise(action: slice) -> Callable[[Array], Array]:
            states, totals = taken[action.start]
            return _inverse(design, states, totals, self.penalty)

        self._inverses = map_tiles(factorise, len(taken), 1)
        if shared is None:
            self._unit = self._solve_each(design.action_sums(self.weights)[0])
        elif not isinstance(shared, StateRidge):
            shared = StateRidge(design, shared * self.penalty.min())
        self.shared = shared

    def _solve_each(self, vectors: Array) -> Array:
        return np.stack([inverse(v) for inverse, v in zip(self._inverses, vectors, strict=True)])

    def solve(self, targets: Array) -> Array:
        """Coefficients of shape (n_outputs, n_actions), for one target per row of the design.

        Targets on rows without an action are ignored. An action without rows predicts the shared
        term, or else the mean target.
        """
        # Intercepts are free, so centring changes nothing but the rounding.
        mean = targets[self.design.decisions].mean()
        centred = targets - mean
        if self.shared is None:
            coef = self._solve_each(self.design.action_sums(self.weights * centred)[0])
            # Move each penalised intercept's prior mean until the penalty no longer pulls on it.
            unit = self._unit[:, 0]
            intercepts = np.divide(coef[:, 0], unit, out=np.zeros(len(unit)), where=unit != 0)
            coef -= intercepts[:, None] * self._unit
            coef[:, 0] += intercepts
        else:
            sums, weighted_sums = self.design.action_sums(centred, self.weights * centred)
            common = self.shared.solve(sums.sum(axis=0))
            coef = self._solve_each(weighted_sums + self.penalty * common)
        coef[:, 0] += mean
        return coef.T
