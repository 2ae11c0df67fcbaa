"""Sums of Gaussian kernels by action, exact or from an importance sample.

Points are measured in bandwidths here, so the kernel is ``exp(-|x - z|**2 / 2)``. Its exponent
is one matrix product of ``[x, 1, -|x|**2 / 2]`` and ``[z, log weight - |z|**2 / 2, 1]``.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from skclinrl._runtime import map_tiles
from skclinrl._typing import Array
from skclinrl.behavior.panels import Panels

_TILE_ROWS = 256
_TILE_COLUMNS = 512  # a tile of float32 kernel values stays in the processor's cache
_WIDE_TILE = 2**20  # values in a tile that spans all the points
#: Up to this squared distance from the centre, a float32 exponent is good to about 3e-5.
_FLOAT32_REACH = 200.0
#: Exponents are raised by this, to use more of float32's range,
_HEADROOM = 30.0
#: and kept above this, since denormal results would almost double the time of ``exp``.
_FLOOR = -80.0
#: What that floor adds is negligible beside a sum above this, even for an action's smallest leak.
_FAINT = 1e-14
_FARTHEST = 1e100


def distinct_rows(values: Array) -> tuple[Array, Array]:
    """The position of one example of each distinct row, and each row's number among those."""
    # 64-bit hashes: the chance of any collision among ten million rows is 3e-6.
    hashes = np.zeros(len(values), dtype=np.uint64)
    for column in values.T:
        hashes = pd.util.hash_array(hashes ^ (column + 0.0).view(np.uint64))
    numbers, distinct = pd.factorize(hashes)
    examples = np.empty(len(distinct), dtype=np.intp)
    examples[numbers] = np.arange(len(values))
    return examples, numbers


def squared_norms(points: Array) -> Array:
    return np.einsum("ij,ij->i", points, points)


def query_terms(queries: Array) -> Array:
    """The left factor of the exponent, of shape (n_queries, n_dimensions + 2)."""
    ones = np.ones(len(queries), dtype=queries.dtype)
    return np.column_stack([queries, ones, -0.5 * squared_norms(queries)])


def point_terms(points: Array, log_weights: Array) -> Array:
    """The right factor of the exponent, of shape (n_points, n_dimensions + 2)."""
    ones = np.ones(len(points), dtype=points.dtype)
    return np.column_stack([points, log_weights - 0.5 * squared_norms(points), ones])


class Neighbourhood:
    """Weighted points, sorted by action, among which every action occurs."""

    def __init__(self, points: Array, log_weights: Array, actions: Array, centre: Array):
        self.centre, self.actions = centre, actions
        self.terms = point_terms(points - centre, log_weights)
        self.starts = np.flatnonzero(np.diff(actions, prepend=-1))

    @cached_property
    def single_terms(self) -> Array:
        with np.errstate(over="ignore"):
            return self.terms.astype(np.float32)

    def log_sums(self, queries: Array, every_action: bool) -> Array:
        """Log of each action's kernel sum, of shape (n_queries, n_actions).

        Sums that are negligible beside a row's total may be inexact, unless
        ``every_action`` is needed.
        """
        left = query_terms(queries - self.centre)
        near = left[:, -1] > -_FLOAT32_REACH / 2
        left[:, -1] += _HEADROOM
        sums = np.empty((len(left), len(self.starts)))
        if near.any():
            sums[near] = self._sums(left[near].astype(np.float32), self.single_terms)
        if not near.all():
            sums[~near] = self._sums(left[~near], self.terms)
        trusted = (sums.min(axis=1) if every_action else sums.max(axis=1)) > _FAINT
        trusted &= np.isfinite(sums).all(axis=1)
        logs = np.log(sums)
        for rows in self._wide_tiles(np.flatnonzero(~trusted)):
            logs[rows] = self._shifted_log_sums(left[rows])
        return logs - _HEADROOM

    def _sums(self, left: Array, right: Array) -> Array:
        """The fast path: float32 exponentials, summed by action one cached tile at a time."""
        width = _TILE_COLUMNS * _TILE_ROWS // len(left)
        sums = np.zeros((len(self.starts), len(left)))
        columns = np.ascontiguousarray(left.T)
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            for start in range(0, len(right), width):
                kernel = (right[start : start + width] @ columns).astype(np.float32, copy=False)
                np.exp(kernel.clip(_FLOOR, -_FLOOR, out=kernel), out=kernel)
                actions = self.actions[start : start + width]
                first, last = actions[0], actions[-1] + 1
                members = np.arange(first, last)[:, None] == actions
                sums[first:last] += members.astype(np.float32) @ kernel
        return sums.T

    def _shifted_log_sums(self, left: Array) -> Array:
        """The safe path: each action's largest exponent is taken out first, so none underflows."""
        exponents = left[:, :-1] @ self.terms[:, :-1].T
        peaks = np.maximum.reduceat(exponents, self.starts, axis=1)
        exponents -= np.repeat(peaks, np.diff(self.starts, append=len(self.terms)), axis=1)
        kernel = np.exp(exponents.clip(_FLOOR, 0).astype(np.float32))
        return np.log(np.add.reduceat(kernel, self.starts, axis=1)) + peaks + left[:, -1:]

    def _wide_tiles(self, rows: Array) -> Iterator[Array]:
        height = max(1, _WIDE_TILE // len(self.terms))
        return (rows[start : start + height] for start in range(0, len(rows), height))

    def shares(self, queries: Array, log_action_weights: Array) -> Iterator[tuple[Array, Array]]:
        """Tiles of rows, and each point's share of their kernel mass with actions reweighted."""
        left = query_terms(queries - self.centre)
        for rows in self._wide_tiles(np.arange(len(left))):
            exponents = left[rows, :-1] @ self.terms[:, :-1].T
            exponents += log_action_weights[rows][:, self.actions]
            exponents -= exponents.max(axis=1, keepdims=True)
            kernel = np.exp(exponents.clip(_FLOOR, 0).astype(np.float32)).astype(float)
            yield rows, kernel / kernel.sum(axis=1, keepdims=True)


class KernelSums:
    """Training states, ready for kernel sums by action.

    ``scales`` holds the reciprocal of each column's bandwidth. With ``merge``, a state that
    repeats with the same action is kept once, with a weight. If more than ``max_exact`` points
    remain, each query meets only the panel of its region.
    """

    def __init__(
        self,
        states: Array,
        actions: Array,
        scales: Array,
        max_exact: int | None,
        rng: np.random.Generator,
        merge: bool = True,
    ):
        self.used = np.flatnonzero(scales)
        self.scales = scales[self.used]
        self.origin = np.median(states[:: 1 + len(states) // 2000, self.used], axis=0)
        points = self._rescale(states)
        self.rows: Array = np.arange(len(points))
        counts: Array = np.ones(len(points))
        if merge:
            self.rows, numbers = distinct_rows(np.column_stack([points, actions]))
            counts = np.bincount(numbers)
        order = np.argsort(actions[self.rows], kind="stable")
        self.rows = self.rows[order]  # the training row behind each point
        self.points, self.actions = points[self.rows], actions[self.rows]
        del points  # before the panels take their share of memory
        self.log_weights = np.log(counts[order])
        self.panels = None
        if max_exact is not None and len(self.rows) > max_exact:
            self.panels = Panels(self.points, self.log_weights, self.actions, rng)

    def _rescale(self, states: Array) -> Array:
        with np.errstate(over="ignore"):
            points = states[:, self.used].astype(float, copy=False)
            points -= self.origin
            points *= self.scales
        return points.clip(-_FARTHEST, _FARTHEST, out=points)

    def _visit(
        self,
        queries: Array,
        work: Callable[[Neighbourhood, Array, Array], None],
        label: str | None = None,
    ) -> None:
        """Call ``work(neighbourhood, its training rows, positions)`` on tiles of queries."""
        panels = self.panels
        if panels is None:
            centre = np.zeros(len(self.used))
            everything = Neighbourhood(self.points, self.log_weights, self.actions, centre)
            # Rows that need a float64 product go together, so that few tiles are mixed.
            order = np.argsort(squared_norms(queries) >= _FLOAT32_REACH, kind="stable")
            map_tiles(
                lambda tile: work(everything, self.rows, order[tile]),
                len(queries),
                _TILE_ROWS,
                progress_label=label,
            )
            return
        regions = panels.group(queries)

        def visit_region(tile: slice) -> None:
            region, positions = regions[tile.start]
            members, log_weights = panels.members[region], panels.log_weights[region]
            panel = Neighbourhood(
                self.points[members], log_weights, self.actions[members], panels.centres[region]
            )
            for part in np.array_split(positions, 1 + len(positions) // _TILE_ROWS):
                work(panel, self.rows[members], part)

        map_tiles(visit_region, len(regions), 1, progress_label=label)

    def log_sums(self, states: Array, every_action: bool, label: str | None = None) -> Array:
        """Log of each action's kernel sum at each state, of shape (n_states, n_actions)."""
        queries = self._rescale(states)
        examples, numbers = distinct_rows(queries)
        queries = queries[examples]
        logs = np.empty((len(queries), self.actions[-1] + 1))

        def work(neighbourhood: Neighbourhood, _: Array, positions: Array) -> None:
            logs[positions] = neighbourhood.log_sums(queries[positions], every_action)

        self._visit(queries, work, label)
        return logs if len(logs) == len(states) else logs[numbers]

    def look_up(
        self, states: Array, log_action_weights: Array, values: Array, draws: Array | None
    ) -> Array:
        """The kernel-weighted mean of the training rows' ``values``, which must not be merged.

        With ``draws`` from [0, 1), the values of one row picked with those weights instead.
        """
        queries = self._rescale(states)
        found = np.empty((len(queries), values.shape[1]))

        def work(neighbourhood: Neighbourhood, rows: Array, positions: Array) -> None:
            candidates = values[rows]
            tiles = neighbourhood.shares(queries[positions], log_action_weights[positions])
            for tile, shares in tiles:
                if draws is None:
                    found[positions[tile]] = shares @ candidates
                else:
                    below = shares.cumsum(axis=1)[:, :-1] <= draws[positions[tile], None]
                    found[positions[tile]] = candidates[below.sum(axis=1)]

        self._visit(queries, work)
        return found
