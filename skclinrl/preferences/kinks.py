"""Allowing for near ties at a later stage, where the maximum over actions has a kink.

The two corrections are the adaptive bound (Laber, Lizotte, Qian, Pelham and Murphy, 2014) and a
smaller resample (Chakraborty, Laber and Zhao, 2013). With more than two actions, a patient is near
a tie if any rival is near the best action.
"""

from dataclasses import dataclass

import numpy as np

from skclinrl._runtime import map_tiles
from skclinrl._typing import Array
from skclinrl.preferences.design import States
from skclinrl.preferences.resampling import Fitted, sandwich

BOX_RADIUS = 2.58  # standard errors
_CHI2_999 = 10.827566170662733  # the 0.999 quantile, with one degree of freedom
_XI = 0.1
_N_STARTS, _N_CLIMBS = 128, 16
_TILE_ENTRIES = 2**17


def gap_variances(states: States, covariance: Array) -> Array:
    """The variance of the gap between each two actions' Q, (n_rows, n_actions, n_actions)."""
    n_rows, n_actions = states.allowed.shape
    rows = np.arange(n_rows)
    variances = np.zeros((n_rows, n_actions, n_actions))
    for one, other in zip(*np.triu_indices(n_actions, 1), strict=True):
        gap = states.joint(rows, np.full(n_rows, one)) - states.joint(rows, np.full(n_rows, other))
        variances[:, one, other] = np.einsum("np,np->n", gap @ covariance, gap)
    return variances + variances.transpose(0, 2, 1)


def near_ties(q: Array, limits: Array) -> Array:
    """Whether a rival's squared gap to the best action is under its limit, (n_rows, m).

    ``q`` has shape (n_rows, n_actions, m), and ``limits`` that of :func:`gap_variances`.
    """
    limits = limits[np.arange(len(q))[:, None], q.argmax(axis=1)].transpose(0, 2, 1)
    return (np.square(q.max(axis=1, keepdims=True) - q) < limits).any(axis=1)


def resample_size(chain: list[Fitted]) -> int:
    """The m of m-out-of-n, from the share of decisions that lead on to a near tie."""
    tied = np.zeros(len(chain[-1].stage.states.allowed), dtype=bool)
    for earlier, link in zip(chain[-2::-1], chain[:0:-1], strict=True):
        states = link.stage.states
        limits = _CHI2_999 * gap_variances(states, sandwich(link))
        tied = earlier.stage.continuation(
            tied | near_ties(states.q(link.coef[..., None]), limits)[:, 0]
        )
        tied = np.pad(tied, (0, len(earlier.stage.states.allowed) - len(tied)))
    share = tied.sum() / len(chain[0].patients)
    n_patients = int(chain[0].patients.max()) + 1
    return int(n_patients ** ((1 + _XI * (1 - share)) / (1 + _XI)) + 1e-9)


def _box(link: Fitted, covariance: Array) -> Array:
    """Coefficients (n_blocks, width, d) along the axes of the box round the action contrasts.

    The axes follow the contrasts' correlation, so that the origin of a feature does not matter.
    """
    n_blocks, width = link.coef.shape
    if link.stage.states.shared:
        features = link.stage.states.features
        embed = np.eye(width)[:, (features != features[:, :1]).any(axis=(0, 1))]
        contrasts = embed.T
    else:
        embed = np.eye(n_blocks * width)[:, width:]
        contrasts = embed.T - np.tile(np.eye(width, n_blocks * width), (n_blocks - 1, 1))
    covariance = contrasts @ covariance @ contrasts.T
    errors = np.sqrt(np.maximum(np.diag(covariance), 0))
    free = errors > 0
    spread, axes = np.linalg.eigh(covariance[free][:, free] / np.outer(errors[free], errors[free]))
    root = errors[free, None] * (axes * np.sqrt(np.maximum(spread, 0))) @ axes.T
    return (BOX_RADIUS * embed[:, free] @ root).reshape(n_blocks, width, free.sum())


@dataclass(frozen=True, eq=False)
class KinkTerm:
    """The part of a resample's error that depends on the unknown true contrasts at the last stage.

    If those lie at x in the box [-1, 1]^d, a state that is near a tie contributes
    ``max(q* + Dx) - max(q + Dx) - max(q*) + max(q)``, where q is the fit and q* the resample's.
    The weighted sum over states is piecewise linear in x, and not convex.
    """

    states: States  # the distinct ones
    state_of_row: Array
    q: Array  # (n_states, n_actions)
    axes: Array  # (n_states, n_actions, d): D
    limits: Array  # for near_ties
    resampled: Array  # (n_blocks, width, n_bootstrap)

    @classmethod
    def of(cls, last: Fitted, resampled: Array, n_patients: int) -> "KinkTerm":
        states, covariance = last.stage.states, sandwich(last)
        key = np.hstack([states.features.reshape(len(states.allowed), -1), states.allowed])
        _, first, state_of_row = np.unique(key, axis=0, return_index=True, return_inverse=True)
        states = states.take(first)
        limits = np.log(np.log(max(n_patients, 3))) * gap_variances(states, covariance)
        q, axes = states.q(last.coef[..., None])[..., 0], states.product(_box(last, covariance))
        return cls(states, state_of_row.ravel(), q, axes, limits, resampled)

    def draws(self, which: Array | slice) -> tuple[Array, Array, Array]:
        """For some resamples: q*, which states are near a tie, and ``max(q*) - max(q)``."""
        q = self.states.q(self.resampled[..., which])
        return q, near_ties(q, self.limits), q.max(axis=1) - self.q.max(axis=1)[:, None]

    def survey(self, weights: Array, starts: Array) -> tuple[Array, Array]:
        """The largest sum among ``starts`` (d, k) for each row of ``weights`` and each resample.

        Returns the sums and the positions of the starts that gave them, both (m, n_bootstrap).
        """
        moves = self.axes @ starts
        moves -= (self.q[..., None] + moves).max(axis=1, keepdims=True)

        def work(tile: slice) -> tuple[Array, Array]:
            q, near, observed = self.draws(tile)
            best = np.zeros((len(weights), near.shape[1]))  # the centre of the box, start 0
            where = np.zeros(best.shape, dtype=np.intp)
            for start in range(1, starts.shape[1]):
                sums = weights @ (((q + moves[..., [start]]).max(axis=1) - observed) * near)
                where[sums > best] = start
                np.maximum(best, sums, out=best)
            return best, where

        tiles = map_tiles(work, self.resampled.shape[2], max(1, _TILE_ENTRIES // self.q.size))
        best, where = map(np.hstack, zip(*tiles, strict=True))
        return best, where

    def climb(self, weights: Array, which: Array, x: Array) -> Array:
        """The largest sum met on ascents from ``x`` (d, k), one for each resample in ``which``."""
        flat = self.axes.reshape(self.q.size, len(x))

        def work(tile: slice) -> Array:
            q, near, observed = self.draws(which[tile])
            pull, at = weights[:, None] * near, x[:, tile]
            best, momentum = np.full(near.shape[1], -np.inf), np.zeros_like(at)
            for length in np.geomspace(0.7, 0.03, _N_CLIMBS):
                moves = (flat @ at).reshape(q.shape)
                ours, theirs = q + moves, self.q[..., None] + moves
                tops = ours.max(axis=1, keepdims=True), theirs.max(axis=1, keepdims=True)
                best = np.maximum(best, (pull * ((tops[0] - tops[1])[:, 0] - observed)).sum(axis=0))
                slopes = (
                    np.subtract(ours == tops[0], theirs == tops[1], dtype=float) * pull[:, None]
                )
                momentum = momentum / 2 + flat.T @ slopes.reshape(len(flat), -1)
                steepest = np.abs(momentum).max(axis=0)
                at = np.clip(at + length * momentum / np.where(steepest > 0, steepest, 1), -1, 1)
            return best

        return np.concatenate(map_tiles(work, len(which), max(1, _TILE_ENTRIES // self.q.size)))

    def upper_quantiles(self, errors: Array, weights: Array, tail: float, starts: Array) -> Array:
        """For each row, the ``1 - tail`` quantile of ``errors`` plus the largest weighted sum.

        Every resample tries all the starts. Only those near the tail can move the quantile, so
        only they climb on from their best start.
        """
        merged = np.array([np.bincount(self.state_of_row, row, len(self.q)) for row in weights])
        extra, where = self.survey(merged, starts)
        bounds = errors + extra
        n_climbers = int(np.ceil(4 * tail * errors.shape[1]))
        for row in range(len(bounds) if len(starts) else 0):
            which = np.argsort(-bounds[row])[:n_climbers]
            climbed = self.climb(merged[row], which, starts[:, where[row, which]])
            bounds[row, which] = errors[row, which] + np.maximum(climbed, extra[row, which])
        return np.quantile(bounds, 1 - tail, axis=1)

    def starts(self, rng: np.random.Generator) -> Array:
        """Points of the box, (d, k): its centre, then points inside it and on its faces."""
        points = rng.uniform(-1, 1, (self.axes.shape[2], _N_STARTS))
        return np.clip(points * np.linspace(0, 3, _N_STARTS), -1, 1)
