"""The adaptive interval of Laber, Lizotte, Qian, Pelham and Murphy (2014).

Near a tie, part of the estimate's error depends on the true contrasts between the later actions,
which no resample can mimic. The interval takes the worst case over a box round their estimates.
With several later stages, each adds its own worst case, weighed through the fitted choices.
"""

from dataclasses import dataclass

import numpy as np

from skclinrl._runtime import map_tiles
from skclinrl._typing import Array
from skclinrl.preferences.resampling import Fitted
from skclinrl.preferences.ties import near_ties, tie_margins

BOX_RADIUS = 2.58  # standard errors
_STEP_LENGTHS = np.geomspace(0.8, 0.05, 10).tolist()
_TILE_ENTRIES = 2**17
_RULED_OUT = -1e30  # finite, so that it survives a matrix product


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


def _maximum_gain(theirs: Array, shift: Array) -> tuple[Array, Array, Array]:
    """How the maximum over axis 0 grows with ``shift``, and where each of the two maxima lies."""
    ours = theirs + shift
    our_top, their_top = ours.max(axis=0), theirs.max(axis=0)
    return our_top - their_top, ours == our_top, theirs == their_top


@dataclass(frozen=True, eq=False)
class KinkTerm:
    """One later stage's part in a resample's error, as a function of the true contrasts.

    If those lie at x in the box [-1, 1]^d, a state that is near a tie contributes
    ``max(q* + Dx) - max(q + Dx) - max(q*) + max(q)``, where q is the fit and q* the resample's.
    The weighted sum over states is piecewise linear in x, and not convex. It is searched in single
    precision, with each state's Q measured from its maximum.
    """

    link: Fitted
    rows: Array  # one for each distinct state
    state_of_row: Array
    q: Array  # (n_actions, n_states, 1)
    axes: Array  # (n_actions, n_states, d): D
    margins: Array  # for near_ties
    moves: Array  # (n_blocks, width, n_bootstrap): the resamples' coefficients minus the fit's
    starts: Array  # (d, k): the centre of the box, then points inside it and on its faces

    @classmethod
    def of(
        cls, link: Fitted, covariance: Array, resampled: Array, rng: np.random.Generator
    ) -> "KinkTerm":
        states = link.stage.states
        key = np.hstack([states.features.reshape(len(states.allowed), -1), states.allowed])
        _, rows, state_of_row = np.unique(key, axis=0, return_index=True, return_inverse=True)
        states = states.take(rows)
        margins = tie_margins(states, covariance, np.log(np.log(max(link.n_patients, 3))))
        q = states.q(link.coef[..., None])
        q = np.maximum(q - q.max(axis=1, keepdims=True), _RULED_OUT)
        axes = states.product(_box(link, covariance))
        # Few states make a landscape of plateaus, which needs many starts and can afford them.
        n_starts = int(np.clip(2**14 // q.size, 8, 128))
        starts = rng.uniform(-1, 1, (axes.shape[2], n_starts)) * np.linspace(0, 3, n_starts)
        return cls(
            link,
            rows,
            state_of_row.ravel(),
            _actions_first(q),
            _actions_first(axes),
            margins.astype(np.float32),
            resampled - link.coef[..., None],
            np.clip(starts, -1, 1).astype(np.float32),
        )

    def merge(self, weights: Array) -> Array:
        """Weights on the stage's rows, (m, n_rows), as weights on its distinct states."""
        return np.array([np.bincount(self.state_of_row, row) for row in weights], np.float32)

    def draws(self, which: Array | slice, states: Array | slice) -> tuple[Array, Array, Array]:
        """For some resamples and states: ``q* - q``, nearness to a tie, ``max(q*) - max(q)``."""
        chosen = self.link.stage.states.take(self.rows[states])
        shift = _actions_first(chosen.product(self.moves[..., which]))
        q = self.q[:, states] + shift
        return shift, near_ties(q, self.margins[..., states]), q.max(axis=0)

    def survey(self, weights: Array) -> tuple[Array, Array]:
        """The largest sum among the starts, for each row of ``weights`` and each resample.

        Returns the sums and the positions of the starts that gave them, both (m, n_bootstrap).
        """
        states = np.flatnonzero(weights.any(axis=0))
        weights, theirs = weights[:, states], self.q[:, states] + self.axes[:, states] @ self.starts
        theirs -= theirs.max(axis=0)

        def work(tile: slice) -> tuple[Array, Array]:
            shift, near, observed = self.draws(tile, states)
            best = np.zeros((len(weights), near.shape[1]))  # at the centre
            where = np.zeros(best.shape, dtype=np.intp)
            for start in range(1, self.starts.shape[1]):
                gain = (theirs[..., start, None] + shift).max(axis=0)
                sums = weights @ ((gain - observed) * near)
                where[sums > best] = start
                np.maximum(best, sums, out=best)
            return best, where

        tiles = map_tiles(work, self.moves.shape[2], self._tile(states))
        best, where = map(np.hstack, zip(*tiles, strict=True))
        return best, where

    def climb(self, weights: Array, which: Array, starts: Array) -> Array:
        """The largest sum met on an ascent from each of ``starts``, in resamples ``which``."""
        states = np.flatnonzero(weights)
        affine = np.concatenate([self.axes[:, states], self.q[:, states]], axis=2)
        affine = affine.reshape(-1, affine.shape[2])

        def work(tile: slice) -> Array:
            shift, near, observed = self.draws(which[tile], states)
            pull = weights[states, None] * near
            at = np.pad(self.starts[:, starts[tile]], [(0, 1), (0, 0)], constant_values=1)
            best, momentum = np.full(near.shape[1], -np.inf), np.zeros_like(at[:-1])
            for length in _STEP_LENGTHS:
                gain, ours, theirs = _maximum_gain((affine @ at).reshape(shift.shape), shift)
                best = np.maximum(best, np.einsum("sk,sk->k", pull, gain - observed))
                slopes = (ours.view(np.int8) - theirs.view(np.int8)) * pull
                momentum = momentum / 2 + affine[:, :-1].T @ slopes.reshape(len(affine), len(best))
                steepest = np.abs(momentum).max(axis=0, initial=1e-30)
                at[:-1] = np.clip(at[:-1] + length * momentum / steepest, -1, 1)
            return best

        return np.concatenate(map_tiles(work, len(which), self._tile(states)))

    def _tile(self, states: Array) -> int:
        return max(8, _TILE_ENTRIES // max(len(self.q) * len(states), 1))


def _actions_first(values: Array) -> Array:
    return np.ascontiguousarray(values.transpose(1, 0, 2), dtype=np.float32)


def upper_quantiles(
    errors: Array, terms: list[KinkTerm], weights: list[Array], tail: float
) -> Array:
    """For each row of ``errors``, the ``1 - tail`` quantile of it plus each term's largest sum.

    Every resample tries all the starts. Only those near the tail can move the quantile, so only
    they climb on from their best start.
    """
    weights = [term.merge(on_rows) for term, on_rows in zip(terms, weights, strict=True)]
    surveys = [term.survey(merged) for term, merged in zip(terms, weights, strict=True)]
    bounds = errors + sum(sums for sums, _ in surveys)
    n_climbers = int(np.ceil(4 * tail * errors.shape[1]))
    for row, bound in enumerate(bounds if terms else ()):
        which = np.argsort(-bound)[:n_climbers]
        for term, merged, (sums, starts) in zip(terms, weights, surveys, strict=True):
            climbed = term.climb(merged[row], which, starts[row, which])
            bound[which] += np.maximum(climbed - sums[row, which], 0)
    return np.quantile(bounds, 1 - tail, axis=1)
