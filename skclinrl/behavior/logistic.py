"""Multinomial ridge regression that chooses its own penalty.

Arrays of logits have a row per level and a column per decision, which keeps reductions over a
few levels fast.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from skclinrl._runtime import map_tiles
from skclinrl._typing import Array

_PENALTIES = np.logspace(-1, 9, 81)
#: The share of the features' log evidence given up for a weaker penalty. Shrinkage that is best
#: for prediction leaves confounding behind; where there is no evidence, nothing is given up.
_UNDERSMOOTHING = 0.1
_TILE = 2**16


def softmax_columns(logits: Array) -> Array:
    """Turn each column of ``logits`` into probabilities, in place; returns the log normalisers."""
    peaks = logits.max(axis=0)
    logits -= peaks
    totals = np.exp(logits, out=logits).sum(axis=0)
    logits /= totals
    return peaks + np.log(totals)


def choose_penalty(scores: Array, curvatures: Array) -> float:
    """A ridge penalty from the marginal likelihood, in its quadratic approximation at zero.

    ``scores`` and ``curvatures`` are the log-likelihood's first and second derivatives in
    uncorrelated coefficients. The result is infinite if they show no effect beyond chance.
    """
    scores, curvatures, penalties = scores.ravel(), curvatures.ravel(), _PENALTIES[:, None]
    terms = scores**2 / (curvatures + penalties) - np.log1p(curvatures / penalties)
    evidence = terms.sum(axis=1) / 2
    best = int(evidence.argmax())
    if evidence[best] < 1:
        return np.inf
    weakest = np.argmax(evidence >= (1 - _UNDERSMOOTHING) * evidence[best])
    return max(_PENALTIES[weakest], _PENALTIES[best] / 10)


@dataclass(frozen=True)
class LinearLogits:
    coef: Array  # (n_levels, n_features)
    intercept: Array  # (n_levels, 1)

    def __call__(self, features: Array) -> Array:
        return self.coef @ features.T + self.intercept


def _minimise(design: Array, levels: Array, offsets: Array, penalties: Array) -> Array:
    """Penalised maximum likelihood, for a ``design`` (n_columns, n) with orthogonal rows."""
    n_levels, n_rows = offsets.shape
    counts = np.bincount(levels, minlength=n_levels)
    spreads = counts * (1 - counts / n_rows) + 1
    # In these units the Hessian is near the identity, so few steps are needed.
    units = 1 / np.sqrt(np.outer(spreads, (design**2).mean(axis=1)) + penalties)

    def objective(position: Array) -> tuple[float, Array]:
        coef = position.reshape(units.shape) * units
        single = coef.astype(np.float32)

        def work(tile: slice) -> tuple[float, Array]:
            logits = single @ design[:, tile] + offsets[:, tile]
            logged = (levels[tile], np.arange(logits.shape[1]))
            fit = logits[logged].sum(dtype=float)
            loss = softmax_columns(logits).sum(dtype=float) - fit
            logits[logged] -= 1
            return loss, logits @ design[:, tile].T

        losses, gradients = zip(*map_tiles(work, n_rows, max(_TILE // n_levels, 4096)), strict=True)
        gradient = np.sum(gradients, axis=0, dtype=float) + penalties * coef
        return sum(losses) + (penalties * coef**2).sum() / 2, (gradient * units).ravel()

    # A gradient of 0.01 is a hundredth of a standard error.
    options = {"maxiter": 200, "gtol": 0.01, "ftol": 1e-8, "maxcor": 20}
    found = minimize(objective, np.zeros(units.size), jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(units.shape) * units


def fit_logits(features: Array, levels: Array, offsets: Array) -> LinearLogits:
    """Linear logits to add to ``offsets`` (n_levels, n), which may be -inf for impossible levels.

    ``features`` (n, n_features) are on comparable scales, since all meet the same penalty.
    """
    n_levels, n_rows = offsets.shape
    mean = features.mean(axis=0, dtype=float)
    centred = features - mean.astype(np.float32)
    variances, axes = np.linalg.eigh((centred.T @ centred).astype(float) / n_rows)
    varies = variances > 1e-6
    variances, axes = variances[varies], axes[:, varies]
    design = np.ones((1 + len(variances), n_rows), dtype=np.float32)
    np.matmul(axes.T.astype(np.float32), centred.T, out=design[1:])

    intercept = _minimise(design[:1], levels, offsets, np.zeros(1))
    offsets = offsets + intercept.astype(np.float32)
    proba = offsets.copy()
    softmax_columns(proba)
    curvatures = (proba * (1 - proba)) @ design[1:].T ** 2
    proba[levels, np.arange(n_rows)] -= 1
    # Two levels share one set of free coefficients, whose prior variance is twice either's.
    free, factor = (1, 2) if n_levels == 2 else (n_levels, 1)
    scores = (proba[:free] @ design[1:].T).astype(float)
    penalty = factor * choose_penalty(scores, curvatures[:free].astype(float))
    if np.isinf(penalty):
        return LinearLogits(np.zeros((n_levels, len(mean))), intercept)
    found = _minimise(design, levels, offsets, np.append(0, np.full(len(variances), penalty)))
    coef = found[:, 1:] @ axes.T
    return LinearLogits(coef, intercept + found[:, :1] - coef @ mean[:, None])
