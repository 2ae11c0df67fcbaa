"""How much the logs can say about each action in a state."""

import numpy as np

from skclinrl._typing import Array
from skclinrl.evaluation.ridge import StateRidge
from skclinrl.learners.fqi.states import States
from skclinrl.preprocessing.basis import Standardiser

#: The penalty of the regression that gives propensities.
PENALTY = 1.0
#: Leverages come from this many random directions, which keeps the fitted model small.
_SKETCH = 64
_MIN_PROPENSITY = 1e-6
_BATCH = 512
_CHECK_ROWS = 4096


def softmax(logits: Array) -> Array:
    """Rows of probabilities, overwriting ``logits``."""
    logits -= logits.max(axis=1, keepdims=True)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=1, keepdims=True)
    return logits


def _fit_logistic(
    states: Array, actions: Array, n_actions: int, n_rows: int, rng: np.random.Generator
) -> Array:
    """A multinomial logistic fit by a fixed budget of Adam steps, whatever the data's size."""
    coef = np.zeros((states.shape[1], n_actions), np.float32)
    coef[0] = np.log((np.bincount(actions, minlength=n_actions) + 0.1) / len(actions))
    mean, square = np.zeros_like(coef), np.zeros_like(coef)
    n_steps = int(np.clip(n_rows // 50, 30, 400))
    for step in range(1, n_steps + 1):
        batch = rng.integers(len(states), size=_BATCH) if len(states) > _BATCH else slice(None)
        errors = softmax(states[batch] @ coef)
        errors[np.arange(len(errors)), actions[batch]] -= 1
        gradient = states[batch].T @ errors / len(errors)
        gradient[1:] += coef[1:] * (2 / n_rows)
        mean += 0.1 * (gradient - mean)
        square += 0.01 * (gradient**2 - square)
        rate = 0.2 * (1 - step / (n_steps + 1)) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        coef -= rate * mean / (np.sqrt(square) + 1e-6)
    return coef


def _sketch(ridge: StateRidge, rng: np.random.Generator) -> Array:
    """A narrow matrix that maps features to a vector whose squared norm is their leverage."""
    width = len(ridge.gram)
    if width <= _SKETCH:
        return ridge.whiten(np.eye(width))
    return ridge.whiten(rng.choice([-1, 1], (width, _SKETCH)) / np.sqrt(_SKETCH))


def _leverage(features: Array, sketch: Array) -> Array:
    projected = features @ sketch.astype(features.dtype)
    return np.einsum("ij,ij->i", projected, projected)


class SupportModel:
    """The clinicians' propensities, and the leverage of each state.

    Unless the user supplies them, propensities are a logistic fit, which follows sticky
    treatments, plus a least-squares fit of its errors on the basis, which follows everything
    else. Leverage is about one over the number of logged decisions in similar states, to which
    ``shrinkage``, a ridge penalty, adds.

    Attributes
    ----------
    absorbed : float
        The share of the noise that a fit on the basis takes for signal.
    """

    def __init__(
        self, ridge: StateRidge, states: States, shrinkage: float, rng: np.random.Generator
    ):
        own = _sketch(ridge, rng)
        self.absorbed = float(np.vdot(own, ridge.gram @ own)) / len(ridge.design.decisions)
        self.sketch = own
        if shrinkage > PENALTY:
            self.sketch = _sketch(StateRidge(ridge.design, shrinkage, ridge.gram), rng)
        if states.propensity is None:
            self._fit_propensities(ridge, states.values, own, rng)

    def _fit_propensities(
        self, ridge: StateRidge, values: Array, sketch: Array, rng: np.random.Generator
    ) -> None:
        design = ridge.design
        rows = rng.choice(design.decisions, min(len(design.decisions), 100_000), replace=False)
        self.standardise = Standardiser(values[rows[:10_000]])
        self.logistic = _fit_logistic(
            self.standardise(values[rows]),
            design.actions[rows],
            design.n_actions,
            len(design.decisions),
            rng,
        )

        def expected_sums(tile: slice, features: Array) -> Array:
            expected = self._logistic(values[design.row_of_state[tile]], design.dtype)
            expected *= ridge.counts[tile, None]
            return features.T @ expected

        observed = design.action_sums(np.ones(len(values)))[0].T
        self.correction = ridge.solve(observed - sum(design.map(expected_sums), np.float64(0)))

        # Keep only as much of the correction as predicts decisions that it has not seen.
        rows = rows[:_CHECK_ROWS]
        rows = rows[np.argsort(design.state_of_row[rows])]
        features = design.features(design.state_of_row[rows])
        errors = -self._logistic(values[rows], design.dtype)
        errors[np.arange(len(rows)), design.actions[rows]] += 1
        unseen = features @ self.correction.astype(features.dtype)
        unseen -= _leverage(features, sketch)[:, None] * errors
        agreement, size = np.vdot(errors, unseen), np.vdot(unseen, unseen)
        self.correction *= np.clip(agreement / size, 0, 1) if size > 0 else 0

    def _logistic(self, values: Array, dtype: type) -> Array:
        return softmax(self.standardise(values, dtype) @ self.logistic)

    def propensity(self, states: States, features: Array) -> Array:
        """Each action's probability, never quite zero: (n_rows, n_actions)."""
        if states.propensity is not None:
            proba = states.propensity.astype(features.dtype)
        else:
            smooth = self._logistic(states.values, features.dtype.type)
            proba = np.maximum(
                smooth + features @ self.correction.astype(features.dtype), 0.02 * smooth
            )
        np.maximum(proba, _MIN_PROPENSITY, out=proba)
        proba /= proba.sum(axis=1, keepdims=True)
        return proba

    def leverage(self, features: Array) -> Array:
        """The variance of a state's fitted value, per unit of noise variance: (n_rows,)."""
        return _leverage(features, self.sketch)


def advantage_spread(propensity: Array, leverage: Array) -> Array:
    """The standard error of each advantage, per unit of noise.

    Of n similar decisions, n * p took the action, so its mean less the mean of all has variance
    1 / (n * p) - 1 / n.
    """
    return np.sqrt(leverage[:, None] * (1 / propensity - 1))


def restrict(
    propensity: Array, spread: Array, feasible: Array | None, min_support: float
) -> tuple[Array, Array]:
    """Which actions may be chosen, and how much less certain each is than the likeliest.

    The likeliest feasible action is always allowed and never penalised.
    """
    if feasible is not None:
        propensity = np.where(feasible, propensity, -1)
    rows, likeliest = np.arange(len(propensity)), propensity.argmax(axis=1)
    allowed = propensity >= min_support * propensity[rows, likeliest, None]
    return allowed, spread - spread[rows, likeliest, None]
