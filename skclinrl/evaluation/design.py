"""The features of logged states, held once each and visited in tiles."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from skclinrl._runtime import map_tiles
from skclinrl._typing import Array
from skclinrl.behavior.kernel_sums import distinct_rows
from skclinrl.preprocessing.basis import Basis, slice_rows
from skclinrl.trajectories.view import take_rows

T = TypeVar("T")

#: Past this many bytes, bounded features are cached as 16-bit integers, to 2e-5 of their range.
EXACT_CACHE_BYTES = 2**29
#: Past this many, features are computed again on each visit, which about doubles a fit's time.
CACHE_BYTES = 2**31
_PROBE_ROWS = 8192
#: Below this many values single precision would save no time worth having.
_SINGLE_PRECISION_VALUES = 2**20


def merge_states(values: Array) -> tuple[Array, Array]:
    """A row for each distinct state and each row's state; all rows, if few of them repeat."""
    probe = values[:_PROBE_ROWS]
    found = distinct_rows(probe)
    if len(found[0]) >= 0.8 * len(probe):
        return np.arange(len(values)), np.arange(len(values))
    return found if len(probe) == len(values) else distinct_rows(values)


class _FeatureStore:
    """The basis at some rows of ``inputs``: cached as far as memory allows, else recomputed."""

    def __init__(self, basis: Basis, inputs: Any, rows: Array, dtype: type):
        self.basis, self.dtype = basis, dtype
        self.step: Array | None = None
        stored: np.dtype = np.dtype(dtype)
        large = len(rows) * basis.n_outputs * stored.itemsize > EXACT_CACHE_BYTES
        if large and dtype is np.float32 and basis.bounds is not None:
            self.step, stored = (basis.bounds / 32767).astype(dtype), np.dtype(np.int16)
        n_tiles = CACHE_BYTES // (basis.tile * basis.n_outputs * stored.itemsize)
        self.cache = np.empty((min(n_tiles * basis.tile, len(rows)), basis.n_outputs), stored)
        self.uncached = take_rows(inputs, rows[len(self.cache) :])

        def fill(tile: slice) -> None:
            features = basis.transform(take_rows(inputs, rows[tile]), dtype)
            self.cache[tile] = features if self.step is None else np.rint(features / self.step)

        map_tiles(fill, len(self.cache), basis.tile)

    def _cached(self, states: slice | Array) -> Array:
        if self.step is None:
            return self.cache[states]
        features: Array = self.cache[states].astype(self.dtype)
        features *= self.step
        return features

    def tile(self, states: slice) -> Array:
        start, stop = states.start - len(self.cache), states.stop - len(self.cache)
        if start < 0:
            return self._cached(states)
        return self.basis.transform(slice_rows(self.uncached, slice(start, stop)), self.dtype)

    def take(self, states: Array) -> Array:
        n_cached = int(np.searchsorted(states, len(self.cache)))
        cached = self._cached(states[:n_cached])
        if n_cached == len(states):
            return cached
        inputs = take_rows(self.uncached, states[n_cached:] - len(self.cache))
        return np.vstack([cached, self.basis.transform(inputs, self.dtype)])


class Design:
    """The basis at each distinct state, with the rows' actions (-1 where there is none).

    States are ordered by action, so that a tile rarely holds more than one. ``distinct`` is the
    result of :func:`merge_states`, if that is at hand; ``precise`` forbids single precision.

    Attributes
    ----------
    state_of_row : ndarray of shape (n_rows,)
    row_of_state : ndarray of shape (n_states,)
    """

    def __init__(
        self,
        basis: Basis,
        X: Any,
        values: Array,
        actions: Array,
        n_actions: int,
        *,
        distinct: tuple[Array, Array] | None = None,
        precise: bool = False,
    ):
        self.basis, self.actions, self.n_actions = basis, actions, n_actions
        examples, states = distinct or merge_states(values)
        order = np.argsort(actions[examples].astype(np.int16), kind="stable")
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order))
        self.row_of_state, self.state_of_row = examples[order], rank[states]
        self.n_states, self.tile = len(order), basis.tile
        large = self.n_states * basis.n_outputs > _SINGLE_PRECISION_VALUES
        self.dtype: type = np.float32 if large and not precise else np.float64
        self._store = _FeatureStore(basis, basis.inputs(X, values), self.row_of_state, self.dtype)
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
        n_lines = len(self._line_actions)
        self._gather = sparse.csr_array(
            (np.ones(n_lines), (self._line_actions, np.arange(n_lines))), (self.n_actions, n_lines)
        )

    def _blocks(self, weights: Array) -> Array:
        size = len(self._line_actions) * self.tile
        return np.bincount(self._slots, weights[self.decisions], size).reshape(-1, self.tile)

    def features(self, states: Array) -> Array:
        """The basis at ``states``, given in increasing order, as a new array."""
        return self._store.take(states)

    def map(self, work: Callable[[slice, Array], T]) -> list[T]:
        """Call ``work(states, features)`` on each tile of states, on all cores."""
        return map_tiles(lambda tile: work(tile, self._store.tile(tile)), self.n_states, self.tile)

    def predict(self, coef: Array) -> Array:
        """``features @ coef`` at each distinct state. Index it with ``state_of_row`` for rows."""
        coef = coef.astype(self.dtype)
        return np.concatenate(self.map(lambda _, features: features @ coef))

    def _lines(self, tile: slice) -> slice:
        return slice(*self._first_line[tile.start // self.tile :][:2])

    def actions_in(self, tile: slice) -> Array:
        """The actions that were taken in a tile's states, in order."""
        return self._line_actions[self._lines(tile)]

    def at_decisions(self, blocks: list[Array]) -> Array:
        """Pick each decision's entry from one block per tile, of ``actions_in`` by states."""
        last = np.zeros((len(blocks[-1]), self.tile), blocks[-1].dtype)
        last[:, : blocks[-1].shape[1]] = blocks[-1]
        return np.concatenate([*blocks[:-1], last]).ravel()[self._slots]

    def action_sums(self, *weights: Array) -> Array:
        """Each action's sum of weight times features: (len(weights), n_actions, n_outputs)."""
        blocks: Array = np.stack([self._blocks(w) for w in weights], axis=1, dtype=self.dtype)

        def work(tile: slice, features: Array) -> Array:
            block = blocks[self._lines(tile)].reshape(-1, self.tile)[:, : len(features)]
            if len(block) <= 2:  # products with vectors do not repack the features
                return (block[:, None] @ features)[:, 0]
            return block @ features

        lines = np.concatenate(self.map(work)).reshape(len(blocks), -1)
        return (self._gather @ lines).reshape(self.n_actions, len(weights), -1).swapaxes(0, 1)

    def action_states(self, weights: Array) -> list[tuple[Array, Array]]:
        """For each action, the states in which it was taken, in order, and their total weights."""
        totals = self._blocks(weights)
        found = []
        for action in range(self.n_actions):
            own = np.flatnonzero(self._line_actions == action)
            lines, within = np.nonzero(totals[own])
            states = self._line_tiles[own[lines]] * self.tile + within
            found.append((states, totals[own[lines], within]))
        return found
