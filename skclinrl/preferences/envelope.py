"""Upper envelopes of straight lines, for many patients at once."""

from typing import NamedTuple

import numpy as np

from skclinrl._typing import Array


def _changes(values: Array) -> Array:
    return np.concatenate([[True], values[1:] != values[:-1]])


class Ranges(NamedTuple):
    """Where each row's best action begins. A range ends where the row's next one begins."""

    rows: Array
    low: Array
    actions: Array

    @property
    def opens_row(self) -> Array:
        """Whether each range is its row's first. Needs sorted ranges, as :func:`tidy` gives."""
        return _changes(self.rows)

    @property
    def high(self) -> Array:
        high = np.ones(len(self.low))
        np.copyto(high[:-1], self.low[1:], where=self.rows[1:] == self.rows[:-1])
        return high

    def take(self, keep: Array) -> "Ranges":
        return Ranges(self.rows[keep], self.low[keep], self.actions[keep])


def join(pieces: list[Ranges]) -> Ranges:
    """The pieces one after another."""
    if len(pieces) == 1:
        return pieces[0]
    return Ranges(*map(np.concatenate, zip(*pieces, strict=True)))


def tidy(pieces: list[Ranges]) -> Ranges:
    """Sort by row and preference, drop empty ranges, and merge neighbours with one action."""
    ranges = join(pieces)
    ranges = ranges.take(np.lexsort((ranges.low, ranges.rows)))
    ranges = ranges.take(ranges.high > ranges.low)
    return ranges.take(ranges.opens_row | _changes(ranges.actions))


def upper_envelope(left: Array, right: Array, slack: Array) -> Ranges:
    """Walk along the top of each row's lines, from 0 to 1. The ranges come unsorted.

    ``left`` and ``right``, of shape (n_rows, n_actions), are the lines' values at 0 and 1, and
    -inf for actions that are not allowed. Values closer than ``slack``, of shape (n_rows, 2) for
    the two ends, are tied, so that rounding makes no slivers. Of equal lines the first wins.
    """
    running = np.ascontiguousarray(np.isfinite(left).T)  # actions first: reductions are faster
    left, right = (np.where(running, np.ascontiguousarray(end.T), 0.0) for end in (left, right))
    rows, at = np.arange(len(slack)), np.zeros(len(slack))
    pieces = []
    while True:
        here = np.where(running, (1 - at) * left + at * right, -np.inf)
        tied = here >= here.max(axis=0) - (1 - at) * slack[:, 0] - at * slack[:, 1]
        finish = np.where(tied, right, -np.inf)
        best = (finish >= finish.max(axis=0) - slack[:, 1]).argmax(axis=0)
        pieces.append(Ranges(rows, at, best))

        columns = np.arange(len(rows))
        lead, gain = np.maximum(left[best, columns] - left, 0), right - right[best, columns]
        running &= gain > slack[:, 1]  # only a line that ends higher can take over
        crossing = np.divide(lead, lead + gain, out=np.ones_like(lead), where=running).min(axis=0)
        keep = np.flatnonzero(crossing < 1)
        if not len(keep):
            return join(pieces)
        rows, at, slack = rows[keep], np.maximum(crossing, at)[keep], slack.take(keep, axis=0)
        left, right, running = (values.take(keep, axis=1) for values in (left, right, running))


def envelope_between(rows: Array, ends: Array, left: Array, right: Array, slack: Array) -> Ranges:
    """:func:`upper_envelope` for lines that run between preferences ``ends``, of shape (n, 2).

    ``slack`` is the width of a tie at preferences 0 and 1.
    """
    found = upper_envelope(left, right, slack[0] * (1 - ends) + slack[1] * ends)
    start, stop = ends.take(found.rows, axis=0).T
    low = start + found.low * (stop - start)
    return Ranges(rows[found.rows], low, found.actions).take(low < stop)


def envelope_of_curves(knots: Array, values: Array, slack: Array) -> Ranges:
    """The envelopes of piecewise-linear ``values``, of shape (n_rows, n_knots, n_actions)."""
    n_rows, n_knots, n_actions = values.shape
    rows = np.repeat(np.arange(n_rows), n_knots - 1)
    ends = np.tile(np.column_stack([knots[:-1], knots[1:]]), (n_rows, 1))
    left, right = (part.reshape(-1, n_actions) for part in (values[:, :-1], values[:, 1:]))
    return tidy([envelope_between(rows, ends, left, right, slack)])
