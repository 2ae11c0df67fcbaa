"""Backward induction for every preference between two rewards at once.

A stage's coefficients are a linear map of the next stage's, and that map changes only where some
patient's best action switches. There the patient's value changes slope, which adds one hinge to
the coefficients. So the knots are the next stage's plus the switches, and one sweep along them
finds the coefficients at all of them, in time linear in their number.
"""

from collections.abc import Iterator

import numpy as np

from skclinrl._runtime import progress
from skclinrl._typing import Array
from skclinrl.preferences.design import States, place_in_blocks
from skclinrl.preferences.envelope import Ranges
from skclinrl.preferences.least_squares import LeastSquares
from skclinrl.preferences.piecewise import Curves, needed_knots
from skclinrl.preferences.ranges import best_ranges
from skclinrl.preferences.stages import Stage

_CHUNK_ENTRIES = 2**19
_RUN = 16  # hinges that are summed by one small matrix product


def trace_stages(
    stages: list[Stage],
    fits: list[LeastSquares],
    *,
    gamma: float,
    slack: Array,
    tol: float,
    max_knots: int,
    verbose: bool | int,
) -> list[Curves]:
    """Each stage's coefficients, (n_knots, n_blocks, width), as functions of the preference."""
    tolerances = _pruning_tolerances(stages, fits, gamma, tol) if tol else None
    traced: list[Curves] = []
    for step in progress(range(len(stages) - 1, -1, -1), "Stages", verbose):
        stage, fit = stages[step], fits[step]
        immediate = Curves(np.array([0.0, 1.0]), fit.solve(stage.rewards).transpose(2, 0, 1))
        if not traced:
            traced.append(immediate)
            continue
        later, following = traced[-1], stages[step + 1].states
        ranges = best_ranges(following, later, fits[step + 1], slack)
        if not tol and len(later.knots) + len(ranges.low) > max_knots:
            _check_size(len(np.union1d(later.knots, ranges.low)), max_knots, step, tol)
        ends = immediate.values.reshape(2, -1)
        kept: list[Curves] = []
        for knots, future in _sweep(stage, fit, following, later, ranges):
            future *= gamma
            future += (np.column_stack([1 - knots, knots]) @ ends).reshape(future.shape)
            chunk = Curves(knots, future)
            if tolerances is not None and len(knots) > 2:
                needed = needed_knots(Curves(knots, fit.whiten(chunk.values)), tolerances[step])
                chunk = Curves(knots[needed], chunk.values[needed])
            kept.append(chunk)
            _check_size(sum(len(part.knots) for part in kept), max_knots, step, tol)
        traced.append(Curves(*map(np.concatenate, zip(*kept, strict=True))))
    return traced[::-1]


def _check_size(n_knots: int, max_knots: int, step: int, tol: float) -> None:
    if n_knots > max_knots:
        raise ValueError(
            f"Stage {step} needs at least {n_knots:,} knots, and max_knots is {max_knots:,}. Set "
            f"tol above {tol} to prune them (Q then errs by at most tol), or raise max_knots."
        )


def _sweep(
    stage: Stage, fit: LeastSquares, following: States, later: Curves, ranges: Ranges
) -> Iterator[tuple[Array, Array]]:
    """Chunks of knots, each with the regression of the next stage's value at those knots."""
    if len(later.knots) == 2:  # straight lines: their two ends can stand in for all the features
        following = States(following.product(later.values.transpose(1, 2, 0)), following.allowed)
        later = Curves(later.knots, np.eye(2))
    opens = ranges.opens_row
    first_choices = following.joint(ranges.rows[opens], ranges.actions[opens])
    transfer = fit.solve(stage.continuation(first_choices)).reshape(-1, first_choices.shape[1]).T
    del first_choices

    # The later knots join the switches as points where an action gives way to itself.
    switches = np.flatnonzero(~opens)
    padding = np.ones(-(len(switches) + len(later.knots)) % _RUN)  # to fill the last run
    points = np.concatenate([ranges.low[switches], later.knots, padding])
    idle = np.zeros(len(points) - len(switches), dtype=np.intp)
    order = np.argsort(points)
    after, before = (np.concatenate([at, idle])[order] for at in (switches, switches - 1))
    points = points[order]
    distinct = np.append(points[1:] > points[:-1], True)

    parents, influence, blocks = stage.parents, fit.block_influence(), fit.block_of_row
    n_runs = max(1, _CHUNK_ENTRIES // max(transfer.size, _RUN * sum(transfer.shape)))
    for start in range(0, len(points), n_runs * _RUN):
        chunk = slice(start, start + n_runs * _RUN)
        rows = ranges.rows[after[chunk]]
        change = following.joint(rows, ranges.actions[after[chunk]])
        change -= following.joint(rows, ranges.actions[before[chunk]])
        effect = place_in_blocks(influence[parents[rows]], blocks[parents[rows]], len(fit.blocks))
        coef = later(points[chunk]).reshape(len(rows), -1)
        values, transfer = running_products(coef, change, effect, transfer)
        keep = distinct[chunk]
        if keep.any():
            yield points[chunk][keep], values[keep].reshape(-1, *fit.to_coef.shape[:2])


def running_products(
    coef: Array, change: Array, effect: Array, start: Array
) -> tuple[Array, Array]:
    """``coef[k] @ M[k]`` for each k, and the last ``M``.

    ``M[k] = M[k - 1] + outer(change[k], effect[k])``, from ``start``. It is only formed once in
    each run of rows. Nothing is extrapolated along a slope, so rounding does not compound.
    """
    coef, change, effect = (a.reshape(-1, _RUN, a.shape[1]) for a in (coef, change, effect))
    change = change.transpose(0, 2, 1)
    maps = np.cumsum(np.concatenate([start[None], change @ effect]), axis=0)
    hinges = coef @ change
    hinges *= np.tri(_RUN)
    values = hinges @ effect
    values += coef @ maps[:-1]
    return values.reshape(-1, values.shape[2]), maps[-1]


def _pruning_tolerances(
    stages: list[Stage], fits: list[LeastSquares], gamma: float, tol: float
) -> list[Array]:
    """How far each block may move in its basis, if no training row's Q is to err by over ``tol``.

    A stage spends half of its allowance on its own knots. The other half covers the next stage's
    error, which a regression on n rows magnifies at most ``sqrt(n) * reach`` times.
    """
    tolerances, allowance = [], tol
    for stage, fit in zip(stages, fits, strict=True):
        reach = fit.reach(stage.states).reshape(-1, len(fit.blocks)).max(axis=0)
        tolerances.append(allowance / 2 / np.maximum(reach, np.finfo(float).tiny ** 0.5))
        magnification = gamma * np.max(reach * np.sqrt([b.stop - b.start for b in fit.blocks]))
        allowance /= max(2 * magnification, 1)
    return tolerances
