"""Piecewise-linear functions of the preference, held as their values at shared knots.

Stretches of knots form a binary tree: node ``j`` of level ``l`` runs from knot ``j * 2**l`` to
knot ``(j + 1) * 2**l``, or to the last one.
"""

from typing import NamedTuple

import numpy as np

from skclinrl._typing import Array


class Curves(NamedTuple):
    """Functions that are straight between ``knots``, which rise strictly."""

    knots: Array  # (n_knots,)
    values: Array  # (n_knots, ...)

    def __call__(self, preferences: Array) -> Array:
        """The values at each of ``preferences``."""
        piece = np.searchsorted(self.knots[1:-1], preferences, side="right")
        return self.chord(piece, piece + 1, preferences)

    def chord(self, start: Array, stop: Array, preferences: Array) -> Array:
        """The straight lines from knots ``start`` to knots ``stop``, at ``preferences``."""
        share = (preferences - self.knots[start]) / (self.knots[stop] - self.knots[start])
        share = share.reshape(-1, *[1] * (self.values.ndim - 1))
        return (1 - share) * self.values[start] + share * self.values[stop]


def node_knots(nodes: Array, level: int, n_knots: int) -> tuple[Array, Array, Array]:
    """The first, middle and last knot of each node. A node with one child ends at its middle."""
    start, width = nodes << level, 1 << level
    return (
        start,
        np.minimum(start + width // 2, n_knots - 1),
        np.minimum(start + width, n_knots - 1),
    )


def chord_deviations(curves: Curves) -> list[Array]:
    """For each level, how far the curves can be from their chord within each node.

    ``curves.values`` has shape (n_knots, n_blocks, n_coefficients), distance is Euclidean within
    a block, and each level's result has shape (n_nodes, n_blocks). By the triangle inequality, a
    node strays no further than its children do plus its middle knot does.
    """
    n_knots, n_blocks, _ = curves.values.shape
    levels = [np.zeros((n_knots - 1, n_blocks))]
    while len(levels[-1]) > 1:
        children = np.maximum.reduceat(levels[-1], np.arange(0, len(levels[-1]), 2))
        start, middle, stop = node_knots(np.arange(len(children)), len(levels), n_knots)
        bend = curves.values[middle] - curves.chord(start, stop, curves.knots[middle])
        levels.append(children + np.sqrt(np.einsum("kbp,kbp->kb", bend, bend)))
    return levels


def needed_knots(curves: Curves, tolerances: Array) -> Array:
    """A mask of the knots that keep each block within its entry of ``tolerances``, everywhere."""
    n_knots = len(curves.knots)
    needed = np.zeros(n_knots, dtype=bool)
    needed[[0, -1]] = True
    # A node's bound is at least its children's, so the nodes that split form a subtree.
    for level, deviations in enumerate(chord_deviations(curves)):
        split = np.flatnonzero((deviations > tolerances).any(axis=1))
        needed[node_knots(split, level, n_knots)[1]] = True
    return needed
