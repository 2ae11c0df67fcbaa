"""The features of logged states, held once each and visited in tiles."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from skclinrl._runtime import map_tiles
from skclinrl._typing import Array
from skclinrl.preprocessing.basis import Basis, slice_rows
from skclinrl.trajectories.view import take_rows

T = TypeVar("T")

#: Features past this many bytes are computed again on each visit.
CACHE_BYTES = 2**29
_PROBE_ROWS = 8192
#: Below this many values single precision would save no time worth having.
_SINGLE_PRECISION_VALUES = 2**24


def distinct_rows(values: Array) -> tuple[Array, Array]:
    """A row for each distinct state and each row's state; all rows, if few of them repeat."""
    multipliers = np.random.default_rng(0).integers(2**63, size=values.shape[1], dtype=np.uint64)

    def hashes(rows: slice) -> Array:
        bits = np.ascontiguousarray(values[rows], dtype=float).view(np.uint64)
        return (bits ^ (bits >> np.uint64(31))) @ (multipliers | np.uint64(1))

    probe = hashes(slice(_PROBE_ROWS))
    if len(pd.unique(probe)) < 0.8 * len(probe):
        states, distinct = pd.factorize(np.concatenate(map_tiles(hashes, len(values), 4096)))
        examples = np.empty(len(distinct), dtype=np.intp)
        examples[states] = np.arange(len(states))

        def no_collision(rows: slice) -> bool:
            return np.array_equal(values[rows], values[examples[states[rows]]])

        if all(map_tiles(no_collision, len(values), 4096)):
            return examples, states
    return np.arange(len(values)), np.arange(len(values))


class Design:
    """The basis at each distinct state, with the rows' actions (-1 where there is none).

    States are ordered by action, so that a tile rarely holds more than one.

    Attributes
    ----------
    state_of_row : ndarray of shape (n_rows,)
    row_of_state : ndarray of shape (n_states,)
    """

    def __init__(self, basis: Basis, X: Any, values: Array, actions: Array, n_actions: int):
        self.basis, self.actions, self.n_actions = basis, actions, n_actions
        examples, states = distinct_rows(values)
        order = np.argsort(actions[examples].astype(np.int16), kind="stable")
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order))
        self.row_of_state, self.state_of_row = examples[order], rank[states]
        self.n_states, self.tile = len(order), basis.tile
        large = self.n_states * basis.n_outputs > _SINGLE_PRECISION_VALUES
        self.dtype = np.dtype(np.float32 if large else basis.dtype)

        inputs = basis.inputs(X, values)
        n_cached = CACHE_BYTES // (self.tile * basis.n_outputs * self.dtype.itemsize) * self.tile
        self._cache = np.empty((min(n_cached, self.n_states), basis.n_outputs), self.dtype)
        self._uncached = take_rows(inputs, self.row_of_state[len(self._cache) :])

        def fill(tile: slice) -> None:
            self._cache[tile] = basis.transform(take_rows(inputs, self.row_of_state[tile]))

        map_tiles(fill, len(self._cache), self.tile)
        self._index_tiles()

    def _index_tiles(self) -> None:
        """Give each row a slot in its tile's dense block of (actions present) by (states)."""
        self.decisions = np.flatnonzero(self.actions >= 0)
        tiles, within = np.divmod(self.state_of_row[self.decisions], self.tile)
        lines = tiles * self.n_actions + self.actions[self.decisions]
        n_tiles = -(-self.n_states // self.tile)
        present = np.bincount(lines, minlength=n_tiles * self.n_actions) > 0
        self._slots = (np.cumsum(present) - 1)[lines] * self.tile + within
        self._line_tiles, self._line_actions = np.divmod(np.flatnonzero(present), self.n_actions)
        self._first_line = np.searchsorted(self._line_tiles, np.arange(n_tiles + 1))

    def _blocks(self, weights: Array) -> Array:
        size = len(self._line_actions) * self.tile
        return np.bincount(self._slots, weights[self.decisions], size).reshape(-1, self.tile)

    def features(self, states: Array) -> Array:
        """The basis at ``states``, given in increasing order."""
        n_cached = int(np.searchsorted(states, len(self._cache)))
        cached = self._cache[states[:n_cached]]
        if n_cached == len(states):
            return cached
        inputs = take_rows(self._uncached, states[n_cached:] - len(self._cache))
        return np.vstack([cached, self.basis.transform(inputs)], dtype=self.dtype)

    def map(self, work: Callable[[slice, Array], T]) -> list[T]:
        """Call ``work(states, features)`` on each tile of states, on all cores."""
        n_cached = len(self._cache)

        def visit(tile: slice) -> T:
            if tile.start < n_cached:
                return work(tile, self._cache[tile])
            inputs = slice_rows(self._uncached, slice(tile.start - n_cached, tile.stop - n_cached))
            return work(tile, self.basis.transform(inputs).astype(self.dtype, copy=False))

        return map_tiles(visit, self.n_states, self.tile)

    def predict(self, coef: Array) -> Array:
        """``features @ coef`` at each distinct state. Index it with ``state_of_row`` for rows."""
        coef = coef.astype(self.dtype)
        return np.concatenate(self.map(lambda _, features: features @ coef))

    def action_sums(self, weights: Array) -> Array:
        """For each action, the sum over its rows of weight times features: (n_actions, width)."""
        blocks = self._blocks(weights).astype(self.dtype, copy=False)

        def work(tile: slice, features: Array) -> Array:
            index = tile.start // self.tile
            first, last = self._first_line[index : index + 2]
            return blocks[first:last, : len(features)] @ features

        lines = np.concatenate(self.map(work))
        return np.stack(
            [lines[self._line_actions == a].sum(axis=0, dtype=float) for a in range(self.n_actions)]
        )

    def action_states(self) -> list[tuple[Array, Array]]:
        """For each action, the states in which it was taken, in order, and how often."""
        counts = self._blocks(np.ones(len(self.actions)))
        found = []
        for action in range(self.n_actions):
            own = np.flatnonzero(self._line_actions == action)
            lines, within = np.nonzero(counts[own])
            states = self._line_tiles[own[lines]] * self.tile + within
            found.append((states, counts[own[lines], within]))
        return found
