"""Fit a head to logged decisions by weighted maximum likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.optimize import minimize

from skclinrl._runtime import map_tiles
from skclinrl._typing import Array
from skclinrl.learners.search.heads import Distribution, Head

T = TypeVar("T")

_TILE_VALUES = 2**17
_BATCH_ROWS = 2**16
#: The information only shapes steps and shrinkage, so this many rows are enough to estimate it.
_INFORMATION_ROWS = 65_536
#: A weak pull towards zero, which keeps perfectly predictable decisions finite.
_PENALTY = 0.02
#: A standard deviation that follows the state too freely collapses onto single doses.
_SPREAD_PENALTY = 10.0
#: Below 1, so that mass on actions which the clinicians never take still costs likelihood.
_CONTROL_SHARE = 0.8
_MAX_LOG_RATIO = 3.0
#: Iterations between renewals of the preconditioner, which changes most at first.
_ROUNDS = (8, 16, 60)


class Parameters(NamedTuple):
    """A policy, given its head."""

    coef: Array  # (n_outputs, n_features)
    offsets: Array  # (1 + 2 * n_doses, n_actions)


@dataclass(frozen=True, eq=False)
class Decisions:
    """Logged decisions as a head sees them."""

    head: Head
    features: Array  # (n, n_features) single precision; the first is the constant 1
    actions: Array  # (n,) position in head.classes
    doses: Array  # (n_doses, n) in standard units
    log_prior: Array | None = None  # (n, n_actions) from a model of the clinicians

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, rows: slice | Array) -> "Decisions":
        prior = None if self.log_prior is None else self.log_prior[rows]
        return Decisions(
            self.head, self.features[rows], self.actions[rows], self.doses[:, rows], prior
        )

    def distribution(self, parameters: Parameters) -> Distribution:
        outputs = parameters.coef.astype(self.features.dtype) @ self.features.T
        prior = None if self.log_prior is None else self.log_prior.T
        return self.head.distribution(outputs, parameters.offsets, self.actions, prior)

    def scores(self, policy: Distribution) -> Array:
        return self.head.scores(policy, self.actions, self.doses)

    def map(
        self, work: Callable[[slice, "Decisions", Distribution], T], parameters: Parameters
    ) -> list[T]:
        """Call ``work(rows, decisions, policy)`` on each tile, on all cores."""

        def visit(rows: slice) -> T:
            tile = self[rows]
            return work(rows, tile, tile.distribution(parameters))

        width = max(len(self.head.classes), self.features.shape[1])
        return map_tiles(visit, len(self), max(256, _TILE_VALUES // width))

    def total(
        self,
        work: Callable[[slice, "Decisions", Distribution], tuple[Any, ...]],
        parameters: Parameters,
    ) -> list[Any]:
        """The sums over tiles of what ``work`` returns, in double precision."""
        totals: Any = repeat(np.float64(0))
        for first in range(0, len(self), _BATCH_ROWS):  # so that few results are held at once

            def shifted(rows: slice, *tile: Any, first: int = first) -> tuple[Any, ...]:
                return work(slice(first + rows.start, first + rows.stop), *tile)

            for parts in self[first : first + _BATCH_ROWS].map(shifted, parameters):
                totals = [np.add(a, b, dtype=float) for a, b in zip(totals, parts, strict=False)]
        return totals

    def log_density(self, parameters: Parameters) -> Array:
        """The log density of each logged action, with doses in the user's units."""
        tiles = self.map(lambda _, t, policy: t.head.log_density(policy, t.doses), parameters)
        return np.concatenate(tiles, dtype=float)


def information_blocks(decisions: Decisions, parameters: Parameters) -> Array:
    """The Fisher information of each output's coefficients: (n_outputs, n_features, n_features)."""
    n_rows, width = decisions.features.shape
    if n_rows > _INFORMATION_ROWS:
        drawn = np.random.default_rng(0).choice(n_rows, _INFORMATION_ROWS, replace=False)
        decisions = decisions[np.sort(drawn)]
    information = decisions.map(lambda _, t, policy: t.head.information(policy), parameters)
    roots = np.sqrt(np.hstack(information))
    blocks = np.empty((len(roots), width, width))

    def fill(output: slice) -> None:
        weighted = decisions.features * roots[output].T
        blocks[output] = weighted.T @ weighted

    map_tiles(fill, len(roots), 1)
    return blocks * (n_rows / len(decisions))


def log_likelihood(
    decisions: Decisions, parameters: Parameters, weights: Array, log_propensity: Array | None
) -> list[Any]:
    """The weighted log-likelihood, and its gradients in the coefficients and the offsets.

    With true propensities, most of each row's ratio of policy to propensity is subtracted. Its
    mean is 1 for any policy, and it cancels the noise of which action happened to be drawn.
    """
    head = decisions.head
    own_logits = not head.independent and decisions.log_prior is None

    def work(rows: slice, tile: Decisions, policy: Distribution) -> tuple[float, Array, Array]:
        weight, log_density = weights[rows], head.log_density(policy, tile.doses)
        value = np.sum(log_density * weight, dtype=float)
        if log_propensity is not None:
            log_ratios = log_density - log_propensity[rows]
            # Past the limit the exponential goes on as its tangent, so no row takes over.
            ratios = _CONTROL_SHARE * np.exp(np.minimum(log_ratios, _MAX_LOG_RATIO))
            value -= np.sum(
                ratios * np.maximum(1 + log_ratios - _MAX_LOG_RATIO, 1) - _CONTROL_SHARE
            )
            weight = (weight - ratios).astype(weight.dtype)
        scores = tile.scores(policy) * weight
        by_action = [weight, *scores[head.n_logits :]]
        offsets = np.stack([np.bincount(tile.actions, s, len(head.classes)) for s in by_action])
        offsets[0] = offsets[0] - policy.proba @ weight if own_logits else 0
        return value, scores @ tile.features, offsets

    return decisions.total(work, parameters)


def state_blind(decisions: Decisions) -> Parameters:
    """The policy that takes each action as often as it was logged, whatever the state."""
    head = decisions.head
    offsets = np.zeros((1 + 2 * head.n_doses, len(head.classes)))
    if not head.independent:
        offsets[0] = np.log(np.bincount(decisions.actions, minlength=len(head.classes)) + 0.5)
    return Parameters(np.zeros((head.n_outputs, decisions.features.shape[1])), offsets)


def fit_weighted(
    decisions: Decisions,
    weights: Array | None = None,
    start: Parameters | None = None,
    log_propensity: Array | None = None,
) -> Parameters:
    """The policy under which the logged actions are likeliest, each counted by its weight.

    Weights should have a mean near 1. Without them this clones the clinicians, and true
    propensities then make the clone more exact.
    """
    weights = (np.ones(len(decisions)) if weights is None else weights).astype(np.float32)
    parameters = state_blind(decisions) if start is None else start
    for n_iterations in _ROUNDS:
        parameters, converged = _ascend(
            decisions, weights, log_propensity, parameters, n_iterations
        )
        if converged:
            break
    return parameters


def _ascend(
    decisions: Decisions,
    weights: Array,
    log_propensity: Array | None,
    start: Parameters,
    n_iterations: int,
) -> tuple[Parameters, bool]:
    """L-BFGS steps from ``start``, in coordinates where the curvature there is near 1."""
    head, centre = decisions.head, state_blind(decisions)
    penalty = np.full((head.n_outputs, start.coef.shape[1]), _PENALTY)
    penalty[head.n_logits + head.n_doses :, 1:] = _SPREAD_PENALTY
    blocks = information_blocks(decisions, start)
    curvatures, axes = np.linalg.eigh(blocks + penalty[:, None] * np.eye(penalty.shape[1]))
    roots = axes / np.sqrt(curvatures.clip(_PENALTY))[:, None]
    counts = np.bincount(decisions.actions, weights, len(head.classes))
    per_row = np.append(1, blocks[head.n_logits :, 0, 0] / len(decisions))
    offset_roots = 1 / np.sqrt(np.outer(per_row, counts) + 1)

    def unpack(point: Array) -> Parameters:
        coef, offsets = np.split(point, [start.coef.size])
        return Parameters(
            start.coef + np.einsum("kfg,kg->kf", roots, coef.reshape(start.coef.shape)),
            start.offsets + offset_roots * offsets.reshape(offset_roots.shape),
        )

    def loss(point: Array) -> tuple[float, Array]:
        parameters = unpack(point)
        value, coef, offsets = log_likelihood(decisions, parameters, weights, log_propensity)
        moved = parameters.offsets - centre.offsets
        value -= (np.sum(penalty * parameters.coef**2) + _PENALTY * np.sum(moved**2)) / 2
        coef = np.einsum("kfg,kf->kg", roots, coef - penalty * parameters.coef)
        offsets = offset_roots * (offsets - _PENALTY * moved)
        # Measured per row, the loss may be near zero, where L-BFGS's tolerance is absolute.
        return -value / len(decisions), -np.append(coef, offsets) / len(decisions)

    options = {"maxiter": n_iterations, "ftol": 1e-5, "gtol": 0, "maxcor": 20}
    origin = np.zeros(start.coef.size + start.offsets.size)
    result = minimize(loss, origin, jac=True, method="L-BFGS-B", options=options)
    return unpack(result.x), result.nit < n_iterations
