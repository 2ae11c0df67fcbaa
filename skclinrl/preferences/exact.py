"""Least-squares Q-functions, exact at every preference."""

import warnings
from dataclasses import dataclass

import numpy as np

from skclinrl._typing import Array
from skclinrl.preferences.design import States
from skclinrl.preferences.envelope import Ranges
from skclinrl.preferences.knots import trace_stages
from skclinrl.preferences.least_squares import LeastSquares
from skclinrl.preferences.piecewise import Curves
from skclinrl.preferences.ranges import best_ranges
from skclinrl.preferences.stages import Stage

#: Q-values that differ by less than this share of the rewards' size are tied.
TIE = 1e-12


def settle_ties(q: Array, slack: float | Array) -> Array:
    """Raise values within ``slack`` of their row's best to it, so rounding picks no winner."""
    best = q.max(axis=1, keepdims=True)
    return np.where(q >= best - slack, best, q)


@dataclass(eq=False)
class ExactSolution:
    """The factorised regressions and, for up to two rewards, their coefficients at the knots."""

    stages: list[Stage]
    gamma: float
    slack: Array  # (n_rewards,) the width of a tie in each reward

    def fit(self, *, tol: float, max_knots: int, verbose: bool | int) -> "ExactSolution":
        self.fits = [LeastSquares.of(stage) for stage in self.stages]
        self._check_stability()
        self.traced: list[Curves] = []
        if len(self.slack) == 1:
            for coef, _ in self.induct(np.ones(1)):
                self.traced.append(Curves(np.array([0.0, 1.0]), np.array([coef[..., 0]] * 2)))
        elif len(self.slack) == 2:
            self.traced = trace_stages(
                self.stages,
                self.fits,
                gamma=self.gamma,
                slack=self.slack,
                tol=tol,
                max_knots=max_knots,
                verbose=verbose,
            )
        return self

    def _check_stability(self) -> None:
        """An arm with hardly more patients than terms extrapolates, and the stages compound it."""
        width = max(fit.basis.shape[1] for fit in self.fits)
        if all(rows.stop - rows.start > 3 * width for fit in self.fits for rows in fit.blocks):
            return
        weights = np.ones(len(self.slack))
        with np.errstate(over="ignore", invalid="ignore"):
            largest = np.max(
                [np.abs(outcomes @ weights).max(initial=0) for _, outcomes in self.induct(weights)]
            )
        advice = (
            "because some actions have too few patients at a stage for a regression of their own. "
            "Use fewer main_features or tailoring_features, or FittedQIteration for long episodes."
        )
        if not largest < 1e150:
            raise ValueError(f"The Q-values overflow, {advice}")
        if largest > 100 * self.slack.sum() / TIE:
            message = f"Q-values reach {largest:.3g}, far beyond any total of the rewards, {advice}"
            warnings.warn(message, stacklevel=4)

    def induct(self, weights: Array, first: int = 0) -> list[tuple[Array, Array]]:
        """Backward induction at one preference, on the stored factors, for stages from ``first``.

        Each stage gives its coefficients (n_blocks, width, n_rewards) and the outcomes that they
        were fitted to (n, n_rewards): each reward apart, when later choices follow ``weights``.
        """
        solved: list[tuple[Array, Array]] = []
        for step in range(len(self.stages) - 1, first - 1, -1):
            stage, outcomes = self.stages[step], self.stages[step].rewards
            if solved:
                following = self.stages[step + 1].states
                rewards = following.product(solved[-1][0])
                q = np.where(following.allowed, rewards @ weights, -np.inf)
                best = settle_ties(q, self.slack @ weights).argmax(axis=1)
                outcomes = outcomes + self.gamma * stage.continuation(
                    rewards[np.arange(len(best)), best]
                )
            solved.append((self.fits[step].solve(outcomes), outcomes))
        return solved[::-1]

    def coef(self, step: int, weights: Array) -> Array:
        """A stage's coefficients at one preference, (n_blocks, width)."""
        if self.traced:
            return weights.sum() * self.traced[step](weights[-1:] / weights.sum())[0]
        return self.solve(step, weights)

    def solve(self, step: int, weights: Array) -> Array:
        """Like :meth:`coef`, but from the stored factors, so never pruned."""
        return self.induct(weights, step)[0][0] @ weights

    def q(self, step: int, states: States, weights: Array) -> Array:
        """Q at one preference, (n_rows, n_actions)."""
        return states.q(self.coef(step, weights)[..., None])[..., 0]

    def knots(self, step: int) -> Array:
        return self.traced[step].knots

    def mean_curves(self, step: int, states: States) -> Curves:
        """The rows' average Q against the preference, for the actions that all are allowed."""
        knots, coef = self.traced[step]
        return Curves(knots, states.mean().q(coef.transpose(1, 2, 0))[0].T)

    def ranges(self, step: int, states: States) -> Ranges:
        return best_ranges(states, self.traced[step], self.fits[step], self.slack[[0, -1]])
