"""Each patient's best action at every preference, without visiting every knot.

Over a stretch of knots, Q stays within a known distance of its chord. Where one action leads at
both ends by more than that, it leads throughout, convex or not. Other stretches are halved, so a
patient costs about the logarithm of the number of knots for each switch.
"""

import numpy as np

from skclinrl._runtime import map_tiles
from skclinrl._typing import Array
from skclinrl.preferences.design import States
from skclinrl.preferences.envelope import Ranges, envelope_between, join, tidy, upper_envelope
from skclinrl.preferences.least_squares import LeastSquares
from skclinrl.preferences.piecewise import Curves, chord_deviations, node_knots

_TILE_ENTRIES = 2**18


def best_ranges(states: States, coef: Curves, fit: LeastSquares, slack: Array) -> Ranges:
    """The sorted ranges of each row. ``slack`` is the width of a tie at preferences 0 and 1."""
    deviations = chord_deviations(Curves(coef.knots, fit.whiten(coef.values)))
    tile = max(64, _TILE_ENTRIES // (states.allowed.shape[1] * states.features.shape[2]))

    def work(rows: slice) -> Ranges:
        part = without_twins(states.take(rows))
        found = _search(part, coef, deviations, fit, slack, 4 * tile)
        return found._replace(rows=found.rows + rows.start)

    return join(map_tiles(work, len(states.allowed), tile))


def without_twins(states: States) -> States:
    """Rule out actions with the very features of an earlier one: no bound could part the two."""
    if not states.shared:
        return states
    allowed = states.allowed.copy()
    for action in range(1, allowed.shape[1]):
        same = (states.features[:, :action] == states.features[:, [action]]).all(axis=2)
        allowed[:, action] &= ~(same & allowed[:, :action]).any(axis=1)
    return States(states.features, allowed)


def _search(
    states: States,
    coef: Curves,
    deviations: list[Array],
    fit: LeastSquares,
    slack: Array,
    batch: int,
) -> Ranges:
    rows = np.arange(len(states.allowed))
    left, right = states.q(coef.values[[0, -1]].transpose(1, 2, 0)).transpose(2, 0, 1)
    if len(coef.knots) == 2:
        return tidy([upper_envelope(left, right, np.broadcast_to(slack, (len(rows), 2)))])

    reach = fit.reach(states) * states.allowed
    pieces = []
    pending = [(len(deviations) - 1, rows, np.zeros_like(rows), left, right)]
    while pending:
        level, rows, nodes, left, right = pending.pop()
        start, middle, stop = node_knots(nodes, level, len(coef.knots))
        ends = coef.knots[np.column_stack([start, stop])]
        error = reach[rows] * deviations[level][nodes]

        leader = np.arange(len(rows)), left.argmax(axis=1)
        lead = np.minimum(left[leader][:, None] - left, right[leader][:, None] - right)
        lead[leader] = np.inf
        clear = (lead - error).min(axis=1) > error[leader] + slack.max()
        pieces.append(Ranges(rows[clear], ends[clear, 0], leader[1][clear]))
        straight = ~clear & (error.max(axis=1) <= slack.min())
        if straight.any():
            lines = left[straight], right[straight]
            pieces.append(envelope_between(rows[straight], ends[straight], *lines, slack))

        split = np.flatnonzero(~clear & ~straight)
        for first in range(0, len(split), batch):
            part = split[first : first + batch]
            centre = np.einsum(
                "nap,nap->na", states.features[rows[part]], coef.values[middle[part]]
            )
            centre[~states.allowed[rows[part]]] = -np.inf
            two = middle[part] < stop[part]
            pending.append(
                (
                    level - 1,
                    np.concatenate([rows[part], rows[part[two]]]),
                    np.concatenate([2 * nodes[part], 2 * nodes[part[two]] + 1]),
                    np.vstack([left[part], centre[two]]),
                    np.vstack([centre, right[part[two]]]),
                )
            )
    return tidy(pieces)
