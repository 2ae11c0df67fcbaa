"""Which actions are best somewhere among the preferences over three or more rewards."""

from collections import deque

import numpy as np

from skclinrl._typing import Array
from skclinrl.preferences.design import States
from skclinrl.preferences.exact import TIE, ExactSolution, settle_ties
from skclinrl.preferences.grid import GridSolution
from skclinrl.preferences.ranges import without_twins

MAX_CELLS = 2000
_PROGRAMS_PER_CALL = 200


def best_somewhere(solution: ExactSolution | GridSolution, step: int, states: States) -> Array:
    """A mask of shape (n_rows, n_actions)."""
    if isinstance(solution, GridSolution):
        best = np.zeros_like(states.allowed)
        for point in solution.models:
            best[np.arange(len(best)), solution.at_point(step, states, point).argmax(axis=1)] = True
        return best
    states = without_twins(states)
    if step < len(solution.stages) - 1:
        return _subdivide(solution, step, states)
    corners = states.q(solution.fits[step].solve(solution.stages[step].rewards))
    return on_top_somewhere(corners, solution.slack)


def _units(slack: Array) -> Array:
    """The size of each reward. Dividing by it only renames preferences, and evens the search."""
    return np.where(slack > 0, slack / TIE, 1)


def on_top_somewhere(corners: Array, slack: Array) -> Array:
    """Which planes, given at the corners as (n_rows, n_actions, n_rewards), are ever on top."""
    n_rows, n_actions, n_rewards = corners.shape
    allowed = np.isfinite(corners[..., 0])
    corners = np.where(allowed[..., None], corners, 0) / _units(slack)
    best, open_question = np.zeros_like(allowed), allowed.copy()
    for weights in np.eye(n_rewards) + 1e-3, np.ones((1, n_rewards)), 1.001 - np.eye(n_rewards):
        q = np.where(allowed[..., None], corners @ weights.T, -np.inf)
        best[np.arange(n_rows)[:, None], settle_ties(q, TIE).argmax(axis=1)] = True
    rivals = np.zeros((n_rows, n_actions, n_actions), dtype=bool)
    for action in range(n_actions):
        gaps = corners[:, [action]] - corners
        never_ahead, never_behind = (gaps <= TIE).all(axis=2), (gaps >= -TIE).all(axis=2)
        rivals[:, action] = allowed & ~never_behind
        covered = allowed & never_ahead & (~never_behind | (np.arange(n_actions) < action))
        open_question[:, action] &= ~covered.any(axis=1)
    rows, actions = np.nonzero(open_question & ~best)
    for start in range(0, len(rows), _PROGRAMS_PER_CALL):
        pairs = tuple(part[start : start + _PROGRAMS_PER_CALL] for part in (rows, actions))
        gaps = corners[pairs][:, None] - corners[pairs[0]]
        best[pairs] = _largest_leads(np.where(rivals[pairs][..., None], gaps, 1)) > 1e-9
    return best


def _largest_leads(gaps: Array) -> Array:
    """``max_w min_b gaps[i, b] @ w`` over the simplex for each i, as one linear program."""
    from scipy.optimize import linprog
    from scipy.sparse import block_diag

    n_programs, n_actions, n_rewards = gaps.shape
    lead = np.tile(np.append(np.zeros(n_rewards), 1), n_programs)
    result = linprog(
        -lead,
        A_ub=block_diag(list(np.dstack([-gaps, np.ones((n_programs, n_actions))]))),
        b_ub=np.zeros(n_programs * n_actions),
        A_eq=block_diag(list((1 - lead).reshape(n_programs, 1, -1))),
        b_eq=np.ones(n_programs),
        bounds=np.column_stack([np.where(lead, -np.inf, 0), np.full(len(lead), np.inf)]),
    )
    return result.x[n_rewards :: n_rewards + 1]


def _bracket(solution: ExactSolution, first: int, corners: Array) -> tuple[Array, Array]:
    """Bound a stage's coefficients over a cell of preferences, whose corners are the columns.

    Returns coefficients (n_blocks, width, n_corners) and radii in the basis (n_blocks, n_corners).
    Interpolated between the corners, the true coefficients lie within the radius of these.
    """
    coef = radius = np.zeros(0)
    for step in range(len(solution.stages) - 1, first - 1, -1):
        stage, fit = solution.stages[step], solution.fits[step]
        outcome = stage.rewards @ corners
        doubt = np.zeros_like(outcome)
        if coef.size:
            following = solution.stages[step + 1].states
            q, error = following.q(coef), np.zeros(1)
            if radius.any():
                error = solution.fits[step + 1].reach(following)[..., None] * radius
            # A maximum of planes lies below its interpolation, and above any one of them.
            upper = (q + error).max(axis=1)
            lower = (q - error)[np.arange(len(q)), (q - error).sum(axis=2).argmax(axis=1)]
            outcome += solution.gamma * stage.continuation(upper + lower) / 2
            doubt = solution.gamma * stage.continuation(upper - lower) / 2
        coef, radius = fit.solve(outcome), fit.block_norms(doubt)
    return coef, radius


def _subdivide(solution: ExactSolution, step: int, states: States) -> Array:
    """Branch and bound for an earlier stage, whose Q is neither linear nor convex.

    An action is dropped from a cell where another surely beats it throughout, and confirmed where
    it wins at the centre. Whatever is open after ``MAX_CELLS`` cells counts as possibly best.
    """
    reach, units = solution.fits[step].reach(states), _units(solution.slack)
    best = np.zeros_like(states.allowed)
    cells: deque[tuple[Array, ...]] = deque([(np.eye(len(units)), *np.nonzero(states.allowed))])
    for _ in range(MAX_CELLS):
        corners, rows, actions = cells.popleft()
        rows, actions = (part[~best[rows, actions]] for part in (rows, actions))
        if len(rows):
            coef, radius = _bracket(solution, step, corners / units[:, None])
            q, error = states.take(rows).q(coef), reach[rows, :, None] * radius
            own = np.arange(len(rows)), actions
            others = (q + error).mean(axis=2)
            others[own] = -np.inf
            wins = (q - error)[own].mean(axis=1) > others.max(axis=1) + TIE
            best[rows[wins], actions[wins]] = True
            beaten = (q - error > (q + error)[own][:, None]).all(axis=2).any(axis=1)
            rows, actions = (part[~wins & ~beaten] for part in (rows, actions))
        if len(rows):
            cells.extend((half, rows, actions) for half in _halves(corners))
        if not cells:
            break
    for _, rows, actions in cells:
        best[rows, actions] = True
    return best


def _halves(corners: Array) -> list[Array]:
    """Cut a cell at the middle of its longest edge."""
    lengths = np.square(corners[:, :, None] - corners[:, None]).sum(axis=0)
    edge = list(np.unravel_index(lengths.argmax(), lengths.shape))
    halves = [corners.copy(), corners.copy()]
    for half, end in zip(halves, edge, strict=True):
        half[:, end] = corners[:, edge].mean(axis=1)
    return halves
