"""The approximation that makes the KDE's time linear in the number of rows.

Space is cut into a fixed number of regions. Each region keeps a *panel*: a fixed-size sample of
the training points, in which those that matter most there are certain to be, and the others
stand in for the points left out, weighted by the reciprocal of their chance of being drawn. The
kernel sums from a panel are therefore unbiased, for every action and at every state.
"""

from collections.abc import Callable

import numpy as np

from skclinrl._runtime import map_tiles
from skclinrl._typing import Array

N_REGIONS = 256
PANEL_SIZE = 12_000
_POINTS_PER_REGION = 64  # the sample that places the regions
_UNIFORM_SHARE = 0.05  # of each panel, for states unlike the rest of their region
_REACH = 1e3  # in bandwidths; keeps squares well within float32


def _reduce_closeness(reduce: Callable[..., Array], points: Array, centres: Array) -> Array:
    """Reduce ``(|point|**2 - |point - centre|**2) / 2`` over the centres."""
    offsets = 0.5 * (centres**2).sum(axis=1)

    def work(tile: slice) -> Array:
        return reduce(points[tile] @ centres.T - offsets, axis=1)

    return np.concatenate(map_tiles(work, len(points), 2048))


def nearest_centres(points: Array, centres: Array) -> Array:
    """The position of the centre nearest to each point."""
    return _reduce_closeness(np.argmax, points, centres)


def place_regions(points: Array, n_regions: int, rng: np.random.Generator) -> Array:
    """The centres of at most ``n_regions`` k-means clusters."""
    sample = points[rng.permutation(len(points))[: n_regions * _POINTS_PER_REGION]]
    centres = sample[:n_regions]
    for _ in range(6):
        nearest = nearest_centres(sample, centres)
        order = np.argsort(nearest)
        _, starts, sizes = np.unique(nearest[order], return_index=True, return_counts=True)
        centres = np.add.reduceat(sample[order], starts) / sizes[:, None]
    return centres


def draw_panel(log_relevance: Array, starts: Array, size: int, phase: float) -> tuple[Array, Array]:
    """Systematic sample of about ``size`` points sorted by action, and their chances.

    An action's part of the panel grows with the square root of its mass, which serves rare
    actions, whose weights in an evaluation are the largest, better than proportional parts.
    """
    counts = np.diff(starts, append=len(log_relevance))
    peaks = np.maximum.reduceat(log_relevance, starts)
    relevance = np.exp((log_relevance - np.repeat(peaks, counts)).clip(-60, 0))
    masses = np.add.reduceat(relevance, starts).astype(float)
    parts = np.sqrt(masses * np.exp(peaks - peaks.max()))
    parts *= size / parts.sum()
    base = np.maximum(_UNIFORM_SHARE * size / len(log_relevance), 2 / counts).astype(np.float32)
    chances = relevance * np.repeat((parts / masses).astype(np.float32), counts)
    for _ in range(4):  # what the points that are certain cannot use goes to the others
        shortfall = size / chances.clip(0, 1).sum()
        if shortfall < 1.15:
            break
        chances *= shortfall**1.5
    chances += np.repeat(base, counts)
    chances.clip(0, 1, out=chances)
    passed = (np.cumsum(chances, dtype=float) + phase).astype(np.int32)
    members = np.flatnonzero(np.diff(passed, prepend=np.int32(0)))
    return members.astype(np.int32), chances[members]


class Panels:
    """Regions of space and their panels, for weighted points that are sorted by action."""

    def __init__(
        self,
        points: Array,
        log_weights: Array,
        actions: Array,
        rng: np.random.Generator,
        n_regions: int = N_REGIONS,
        size: int = PANEL_SIZE,
    ):
        if max(points.max(initial=0), -points.min(initial=0)) > _REACH:  # a copy can be gigabytes
            points = points.clip(-_REACH, _REACH)
        self.centres = centres = place_regions(points, n_regions, rng)
        # A point's relevance to a region falls with how much farther that centre is than its
        # own. So a rare state's few neighbours stay together, however far from any centre.
        offsets = -0.5 * (centres**2).sum(axis=1)
        nearest = _reduce_closeness(np.max, points, centres)
        # Regions that are wide, in bandwidths, need a longer reach; the constants are empirical.
        softness = 1 + np.median(np.einsum("ij,ij->i", points, points) - 2 * nearest) / 7
        left = np.column_stack([centres, offsets, np.ones(len(centres))]).astype(np.float32)
        right = np.empty((len(points), left.shape[1]), dtype=np.float32)
        np.divide(points, softness, out=right[:, :-2])
        right[:, -2], right[:, -1] = 1 / softness, log_weights - nearest / softness
        starts = np.flatnonzero(np.diff(actions, prepend=-1))
        phases = rng.random(len(left))

        def draw(tile: slice) -> list[tuple[Array, Array]]:
            pairs = zip(left[tile] @ right.T, phases[tile], strict=True)
            return [draw_panel(relevance, starts, size, phase) for relevance, phase in pairs]

        panels = [panel for tile in map_tiles(draw, len(left), 16) for panel in tile]
        self.members = [members for members, _ in panels]
        self.log_weights = [
            (log_weights[members] - np.log(chances)).astype(np.float32)
            for members, chances in panels
        ]

    def group(self, queries: Array) -> list[tuple[int, Array]]:
        """Each region that holds any of the queries, with their positions."""
        nearest = nearest_centres(queries, self.centres)
        order = np.argsort(nearest, kind="stable")
        regions, starts = np.unique(nearest[order], return_index=True)
        return list(zip(regions.tolist(), np.split(order, starts[1:]), strict=True))
