"""Q-functions from any regressor: fitted on a grid of preferences, and interpolated between."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from skclinrl._runtime import progress
from skclinrl._typing import Array
from skclinrl.preferences.design import States
from skclinrl.preferences.envelope import Ranges, envelope_of_curves, join
from skclinrl.preferences.piecewise import Curves
from skclinrl.preferences.stages import Stage

MAX_GRID_POINTS = 5000
_TILE_ENTRIES = 2**21

#: A grid point, as the running totals of its weights in grid steps, without the last total.
Point = tuple[int, ...]


def point_weights(point: Point, n_steps: int) -> Array:
    """The weight of each reward at a grid point."""
    return np.diff([0, *point, n_steps]) / n_steps


def surrounding_points(weights: Array, n_steps: int) -> list[tuple[Point, float]]:
    """The corners of the grid cell that holds ``weights``, with shares that average to it.

    Cells are those of Freudenthal's triangulation: round the running totals down, then raise them
    one at a time, the largest remainder first.
    """
    totals = np.minimum(np.cumsum(weights)[:-1], 1) * n_steps
    point = np.floor(totals).astype(int)
    remainders = totals - point
    order = np.argsort(remainders, kind="stable")[::-1]
    corners = [tuple(point.tolist())]
    for axis in order:
        point[axis] += 1
        corners.append(tuple(point.tolist()))
    shares = -np.diff([1, *remainders[order], 0])
    return [pair for pair in zip(corners, shares, strict=True) if pair[1] > 1e-12]


def _inputs(stage: Stage, features: Array) -> Array:
    """A regressor brings its own intercept."""
    return features[:, 1:] if stage.design.has_intercept and features.shape[1] > 1 else features


def _predict(stage: Stage, models: list[Any], states: States) -> Array:
    q = np.zeros(states.allowed.shape)
    for action in range(states.allowed.shape[1] if models else 0):
        model = models[0 if states.shared else action]
        q[:, action] = model.predict(_inputs(stage, states.features[:, action * states.shared]))
    return np.where(states.allowed, q, -np.inf)


def _induct(regressor: Any, stages: list[Stage], weights: Array, gamma: float) -> list[list[Any]]:
    """Each stage's fitted regressors at one preference."""
    fitted: list[list[Any]] = []
    for step in range(len(stages) - 1, -1, -1):
        stage = stages[step]
        outcome = stage.rewards @ weights
        if fitted:
            value = _predict(stages[step + 1], fitted[-1], stages[step + 1].states).max(axis=1)
            outcome += gamma * stage.continuation(value)
        inputs, blocks = _inputs(stage, stage.logged_features), stage.blocks if len(outcome) else []
        fitted.append([clone(regressor).fit(inputs[rows], outcome[rows]) for rows in blocks])
    return fitted[::-1]


@dataclass(eq=False)
class GridSolution:
    """A scalar backward induction at each point of an even grid over the preferences."""

    stages: list[Stage]
    gamma: float
    slack: Array  # (n_rewards,) the width of a tie in each reward

    def fit(
        self, regressor: Any, *, n_preferences: int, n_jobs: int | None, verbose: bool | int
    ) -> "GridSolution":
        self.n_steps, n_free = n_preferences - 1, len(self.slack) - 1
        n_points = comb(self.n_steps + n_free, n_free)
        if n_points > MAX_GRID_POINTS:
            raise ValueError(
                f"n_preferences={n_preferences} with {n_free + 1} rewards makes a grid of "
                f"{n_points:,} points; the limit is {MAX_GRID_POINTS:,}. Lower n_preferences."
            )
        points = list(combinations_with_replacement(range(n_preferences), n_free))[::-1]
        fitted = Parallel(n_jobs=n_jobs)(
            delayed(_induct)(regressor, self.stages, point_weights(point, self.n_steps), self.gamma)
            for point in progress(points, "Preferences", verbose)
        )
        self.models = dict(zip(points, fitted, strict=True))
        return self

    def at_point(self, step: int, states: States, point: Point) -> Array:
        return _predict(self.stages[step], self.models[point][step], states)

    def q(self, step: int, states: States, weights: Array) -> Array:
        """Q at one preference, (n_rows, n_actions)."""
        corners = surrounding_points(weights / weights.sum(), self.n_steps)
        parts = [share * self.at_point(step, states, point) for point, share in corners]
        return weights.sum() * np.sum(parts, axis=0)

    def knots(self, step: int) -> Array:
        return np.linspace(0, 1, max(len(self.models), 2))

    def _at_knots(self, step: int, states: States) -> Array:
        values = np.stack([self.at_point(step, states, point) for point in self.models], axis=1)
        return values if len(self.models) > 1 else values[:, [0, 0]]

    def mean_curves(self, step: int, states: States) -> Curves:
        """The rows' average Q against the preference, for the actions that all are allowed."""
        return Curves(self.knots(step), self._at_knots(step, states).mean(axis=0))

    def ranges(self, step: int, states: States) -> Ranges:
        n_rows, n_actions = states.allowed.shape
        tile = max(1, _TILE_ENTRIES // (len(self.models) * n_actions))
        pieces = []
        for start in range(0, n_rows, tile):
            values = self._at_knots(step, states.take(slice(start, start + tile)))
            found = envelope_of_curves(self.knots(step), values, self.slack[[0, -1]])
            pieces.append(found._replace(rows=found.rows + start))
        return join(pieces)
