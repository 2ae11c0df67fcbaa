"""Ridge regression per action, factorised once and solved for many targets."""

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular

from skclinrl._runtime import map_tiles
from skclinrl._typing import Array
from skclinrl.evaluation.design import Design

MAX_FACTOR_BYTES = 4 * 2**30
_GRAM_ROWS = 4096
#: Keeps a singular system solvable, far below any penalty that changes an answer.
_MIN_PENALTY = 1e-10


def _factorise(gram: Array, penalty: float | Array) -> Array:
    """The lower Cholesky factor of ``gram`` plus a diagonal, which is at least its rounding."""
    diagonal = gram.diagonal()
    floor = 4 * len(gram) * np.finfo(float).eps * diagonal
    np.fill_diagonal(gram, diagonal + np.maximum(penalty, floor))
    return cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)


class _ManyStates:
    """Applies the inverse of one action's ``gram + penalty * I`` through its Cholesky factor."""

    def __init__(self, gram: Array, penalty: float):
        self.factor, self.penalty = _factorise(gram, penalty), penalty

    def solve(self, vectors: Array) -> Array:
        return cho_solve((self.factor, True), vectors, check_finite=False)

    def smoother(self) -> Array:
        """``inverse @ gram``; only its lower triangle is valid."""
        return np.eye(len(self.factor)) - self.penalty * lapack.dpotri(self.factor, lower=True)[0]


class _FewStates:
    """The same by Woodbury's identity, for an action seen in fewer states than it has features."""

    def __init__(self, features: Array, penalty: float):
        factor = _factorise(features @ features.T, penalty)
        self.root = solve_triangular(factor, features, lower=True, check_finite=False)
        self.penalty = penalty

    def solve(self, vectors: Array) -> Array:
        return (vectors - self.root.T @ (self.root @ vectors)) / self.penalty

    def smoother(self) -> Array:
        return self.root.T @ self.root


def _weighted_features(design: Design, states: Array, counts: Array) -> Array:
    features = design.features(states)
    if counts.max(initial=1) > 1:
        features = features * np.sqrt(counts)[:, None]
    return features


def gram_matrix(design: Design, states: Array, counts: Array, penalty: float) -> Array:
    """The sum of the features' outer products over ``states``, each taken ``counts`` times."""
    gram = np.zeros((design.basis.n_outputs,) * 2)
    for start in range(0, len(states), _GRAM_ROWS):
        chunk = slice(start, start + _GRAM_ROWS)
        features = _weighted_features(design, states[chunk], counts[chunk])
        # Single precision is twice as fast, and will do where the penalty hides its rounding.
        if 1e-4 * np.vdot(features, features) * np.sqrt(len(states) / len(features)) > penalty:
            features = features.astype(float, copy=False)
        gram += features.T @ features
    return gram


class ActionRidge:
    """One ridge regression per action on the features of a :class:`Design`.

    Without ``shared``, each action's fit is scikit-learn's ``Ridge(alpha=l2_penalty)`` on its own
    rows. With it, each action's coefficients are shrunk towards a common vector instead of zero,
    so a rare action inherits the value of the state. That vector has a free intercept and the
    penalty ``shared * l2_penalty``.
    """

    def __init__(self, design: Design, l2_penalty: float, *, shared: float | None = None):
        self.design, self.penalty = design, max(float(l2_penalty), _MIN_PENALTY)
        width, taken = design.basis.n_outputs, design.action_states()
        if sum(8 * width * min(width, len(states)) for states, _ in taken) > MAX_FACTOR_BYTES:
            raise ValueError(
                f"{design.n_actions} actions with {width} features each need more than "
                f"{MAX_FACTOR_BYTES >> 30} GB. Lower n_components, or merge rare actions."
            )
        self._systems = map_tiles(lambda a: self._system(*taken[a.start]), len(taken), 1)
        self._shared = None
        if shared is None:
            self._unit = self._solve_each(design.action_sums(np.ones(len(design.actions))))
        else:
            # Eliminating each action's own coefficients leaves this system for the common ones.
            schur = np.zeros((width, width))
            for system in self._systems:
                schur += system.smoother()
            self._shared = _factorise(schur.T, np.append(0, np.full(width - 1, shared)))

    def _system(self, states: Array, counts: Array) -> _ManyStates | _FewStates:
        if len(states) < 0.7 * self.design.basis.n_outputs:
            features = _weighted_features(self.design, states, counts).astype(float, copy=False)
            if self.penalty > 1e-7 * np.vdot(features, features):  # else the subtraction cancels
                return _FewStates(features, self.penalty)
        return _ManyStates(gram_matrix(self.design, states, counts, self.penalty), self.penalty)

    def _solve_each(self, vectors: Array) -> Array:
        return np.stack([s.solve(v) for s, v in zip(self._systems, vectors, strict=True)])

    def solve(self, targets: Array) -> Array:
        """Coefficients of shape (n_outputs, n_actions), for one target per row of the design.

        Targets on rows without an action are ignored. An action without rows predicts the shared
        term, or else the mean target.
        """
        # Intercepts are free, so centring changes nothing but the rounding.
        mean = targets[self.design.decisions].mean()
        coef = self._solve_each(self.design.action_sums(targets - mean))
        if self._shared is None:
            unit = self._unit[:, 0]
            intercepts = np.divide(coef[:, 0], unit, out=np.zeros(len(unit)), where=unit != 0)
            coef -= intercepts[:, None] * self._unit
            coef[:, 0] += intercepts
        else:
            common = cho_solve((self._shared, True), coef.sum(axis=0), check_finite=False)
            coef += self.penalty * np.stack([system.solve(common) for system in self._systems])
        coef[:, 0] += mean
        return coef.T
