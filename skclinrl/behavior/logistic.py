"""Log-linear models of an action, which choose their own ridge penalties.

An action's logit is its own intercept plus an *effect* of the state for each of its *traits*: the
levels of its columns for a joint label, and otherwise the action itself. Arrays of logits have a
row per action and a column per decision, which keeps reductions over a few actions fast.
"""

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from skclinrl._runtime import map_tiles
from skclinrl._typing import Array
from skclinrl.trajectories.actions import is_joint, split_actions

_PENALTIES = np.logspace(-1, 9, 81)
#: The share of the features' log evidence given up for a weaker penalty. Shrinkage that is best
#: for prediction leaves confounding behind; where there is no evidence, nothing is given up.
_UNDERSMOOTHING = 0.1
#: The most variable traits may get trees and interactions; rare ones have too few cases for that.
MAX_FLEXIBLE_TRAITS = 8
_MAX_SWITCHES = 2


def action_traits(classes: Array) -> tuple[Array, Array]:
    """Indicators of shape (n_actions, n_traits), and the action column of each trait.

    For joint labels, these are far fewer than the combinations, and what is learnt from common
    combinations carries over to rare ones.
    """
    columns = [np.arange(len(classes))]
    if len(classes) > 2 and is_joint(classes):
        columns = [pd.factorize(part)[0] for _, part in split_actions(classes).astype(str).items()]
    # Of two levels, one indicator says it all.
    blocks = [codes[:, None] == np.arange(codes.max() < 2, codes.max() + 1) for codes in columns]
    widths = [block.shape[1] for block in blocks]
    return np.hstack(blocks).astype(np.float32), np.repeat(np.arange(len(blocks)), widths)


def tile_size(n_actions: int) -> int:
    """Decisions whose logits fit in the processor's cache together."""
    return max(2**16 // n_actions, 512)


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


class LogLinearProblem:
    """Penalised maximum likelihood, given features on comparable scales.

    Each row of ``features`` is a distinct state, and ``state_of_row`` says where each of
    ``actions`` was taken. ``offsets`` (n_traits, n_states) are added to the linear effects.
    """

    def __init__(self, features: Array, state_of_row: Array, actions: Array, classes: Array):
        self.traits, self.columns = action_traits(classes)
        self.visits = np.bincount(state_of_row).astype(np.float32)
        self.counts = np.bincount(actions)
        self.observed = np.zeros((len(self.columns), len(features)), dtype=np.float32)
        for observed, trait in zip(self.observed, self.traits.T, strict=True):
            observed[:] = np.bincount(state_of_row, trait[actions])
        self.mean = self.visits @ features / len(actions)
        centred = features - self.mean
        variances, axes = np.linalg.eigh(centred.T * self.visits @ centred / len(actions))
        self.variances, self.axes = variances[variances > 1e-8], axes[:, variances > 1e-8]
        design = centred @ self.axes  # uncorrelated columns
        self.design, self.observed_moments = design.astype(np.float32), self.observed @ design
        self.intercepts = np.log(self.counts / len(actions))
        self.coef = np.zeros((len(self.columns), len(self.variances)))
        self.offsets = np.zeros_like(self.observed)
        self.penalties = self._choose_penalties()

    def _predict(self, intercepts: Array, coef: Array, tile: slice) -> tuple[Array, Array]:
        """Probabilities of shape (n_actions, states in the tile), and their log normalisers."""
        effects = coef.astype(np.float32) @ self.design[tile].T + self.offsets[:, tile]
        logits = self.traits @ effects
        logits += intercepts.astype(np.float32)[:, None]
        return logits, softmax_columns(logits)

    def residuals(self) -> tuple[Array, Array]:
        """The residual and the variance of each trait's count, both (n_traits, n_states)."""

        def work(tile: slice) -> Array:
            return self.traits.T @ self._predict(self.intercepts, self.coef, tile)[0]

        chances = np.hstack(map_tiles(work, len(self.visits), tile_size(len(self.counts))))
        variances = (chances * (1 - chances)).clip(1e-6)
        return self.observed - self.visits * chances, self.visits * variances

    def _choose_penalties(self) -> Array:
        """One for each trait, shared within an action column."""
        residuals, variances = self.residuals()
        scores = (residuals @ self.design).astype(float)
        curvatures = np.outer(variances.sum(axis=1, dtype=float), self.variances)
        penalties = np.empty(len(self.columns))
        for column in np.unique(self.columns):
            own = self.columns == column
            penalties[own] = choose_penalty(scores[own], curvatures[own])
        return penalties

    def _loss(self, intercepts: Array, coef: Array) -> tuple[float, Array, Array]:
        """Minus the log-likelihood, up to a constant, and its gradient in both arguments."""
        # The large terms below cancel only if both see the same rounded parameters.
        intercepts, coef = intercepts.astype(np.float32), coef.astype(np.float32)

        def work(tile: slice) -> tuple[float, Array, Array]:
            proba, normalisers = self._predict(intercepts, coef, tile)
            visits = self.visits[tile]
            moments = (self.traits.T @ proba * visits) @ self.design[tile]
            return normalisers @ visits.astype(float), proba @ visits, moments

        tiles = map_tiles(work, len(self.visits), tile_size(len(self.counts)))
        total, counts, moments = (np.sum(p, axis=0, dtype=float) for p in zip(*tiles, strict=True))
        loss = total - self.counts @ intercepts - (self.observed_moments * coef).sum()
        return float(loss), counts - self.counts, moments - self.observed_moments

    def solve(self) -> None:
        """Move ``intercepts`` and ``coef`` to the optimum, from where they are."""
        n_actions = len(self.counts)
        curvatures = np.outer(self.residuals()[1].sum(axis=1, dtype=float), self.variances)
        # In these units the Hessian is near the identity, so few steps are needed. An infinite
        # penalty gives a unit of zero, which holds its coefficients there.
        units = np.append(self.counts, curvatures + self.penalties[:, None]) ** -0.5
        penalties = np.nan_to_num(self.penalties, posinf=0)[:, None]
        start = np.append(self.intercepts, self.coef)

        def unpack(position: Array) -> tuple[Array, Array]:
            values = start + units * position
            return values[:n_actions], values[n_actions:].reshape(self.coef.shape)

        def objective(position: Array) -> tuple[float, Array]:
            intercepts, coef = unpack(position)
            loss, by_intercept, by_coef = self._loss(intercepts, coef)
            gradient = np.append(by_intercept, by_coef + penalties * coef)
            return loss + (penalties * coef**2).sum() / 2, units * gradient

        # A gradient of 0.02 is a fiftieth of a standard error.
        options = {"maxiter": 150, "gtol": 0.02, "ftol": 2e-7, "maxcor": 30}
        found = minimize(objective, 0 * start, jac=True, method="L-BFGS-B", options=options)
        self.intercepts, self.coef = unpack(found.x)

    def solution(self) -> tuple[Array, Array]:
        """Intercepts (n_actions,) and coefficients (n_traits, n_features) on the raw features."""
        coef = self.coef @ self.axes.T
        return self.intercepts - self.traits @ (coef @ self.mean), coef


def find_switches(states: Array, problem: LogLinearProblem) -> list[tuple[int, float]]:
    """Two-valued columns on whose sides the solved ``problem`` needs different slopes.

    Clinicians start a treatment for other reasons than they stop it, so the treatment in force
    often switches the rule. A column qualifies if a score test says that its interactions would
    improve predictions. Returns the best few, each with the midpoint between its values.
    """
    low, high = states.min(axis=0), states.max(axis=0)
    candidates = np.flatnonzero(((states == low) | (states == high)).all(axis=0) & (low < high))
    if not len(candidates):
        return []
    residuals, variances = problem.residuals()
    sides = states[:, candidates] == high[candidates]
    sides ^= sides.mean(axis=0) > 0.5  # the smaller side is cheaper to sum over
    design = np.column_stack([problem.design, np.ones(len(states), dtype=np.float32)])
    traits = np.argsort(-variances.sum(axis=1))[:MAX_FLEXIBLE_TRAITS]
    gains = np.zeros(len(candidates))
    for residual, variance in zip(residuals[traits], variances[traits], strict=True):
        weighted, ridge = design * np.sqrt(variance)[:, None], 4 * np.eye(design.shape[1])
        curvature, score = weighted.T @ weighted + ridge, residual @ design
        for i, side in enumerate(sides.T):
            block = weighted[side]
            inner = block.T @ block
            # What the main effects could absorb is taken out of both derivatives.
            absorbed = np.linalg.solve(curvature, inner).T
            own_score = residual[side] @ design[side] - absorbed @ score
            gains[i] += own_score @ np.linalg.solve(inner - absorbed @ inner + ridge, own_score)
    n_added = design.shape[1] * len(problem.columns)
    best = np.argsort(-gains)[:_MAX_SWITCHES]
    best = best[gains[best] > 2 * n_added + 10]  # Akaike's criterion, and a margin for the search
    return [(int(column), (low[column] + high[column]) / 2) for column in candidates[best]]
