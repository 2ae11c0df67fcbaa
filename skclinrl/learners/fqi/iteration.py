"""The loop of fitted Q iteration, and its checks of convergence."""

import warnings
from dataclasses import dataclass, field

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skclinrl._runtime import progress
from skclinrl._typing import Array
from skclinrl.learners.fqi.backup import Maximiser, accumulate_backwards, value_range
from skclinrl.learners.fqi.solvers import Solver
from skclinrl.trajectories.view import Episodes

#: Iterations over which to judge whether the targets still move, or validation error still falls.
_PATIENCE = 10
#: A logged action this many standard errors below the best one ends a multi-step return.
_CUT_ERRORS = 3.0


class Transitions:
    """The logged rewards under a discount, with what they imply about any value."""

    def __init__(self, episodes: Episodes, gamma: float):
        self.decisions = episodes.decisions
        self.rewards = episodes.single_reward("FittedQIteration")
        self.discounts = gamma * (episodes.successors >= 0)
        self.returns = accumulate_backwards(self.rewards, self.discounts)
        rewards, last = self.rewards[self.decisions], episodes.successors[self.decisions] < 0
        self.low, self.high = value_range(rewards, last, gamma, episodes.lengths.max())
        #: The size of a difference in value that matters.
        self.scale = float(max(self.returns.std(), rewards.std())) or abs(rewards[0]) or 1.0
        if self.scale < 1e-6 * np.abs(rewards).max():  # constant but for rounding
            self.scale = float(np.abs(rewards).max())

    def targets(self, values: Array, traces: Array | None = None) -> Array:
        """Reward plus the successor's value; ``traces`` is the share of its own target instead."""
        if traces is None:
            return self.rewards + self.discounts * np.roll(values, -1)
        carry = self.discounts * np.roll(traces, -1)
        terms = self.rewards + (self.discounts - carry) * np.roll(values, -1)
        return accumulate_backwards(terms, carry)

    def excess(self, values: Array) -> Array:
        """How far each value lies outside the possible range, as a share of its width."""
        outside = np.maximum(values - self.high, self.low - values)
        return outside / max(self.high - self.low, self.scale)


@dataclass
class History:
    """What happened during the iterations."""

    td_errors: list[float] = field(default_factory=list)
    validation_errors: list[float] = field(default_factory=list)
    noise: float = 0.0  # the standard deviation of a target about its mean
    converged: bool = False


def _rms(values: Array) -> float:
    return float(np.sqrt(np.einsum("i,i", values, values) / len(values)))


def iterate(
    solver: Solver,
    maximiser: Maximiser,
    transitions: Transitions,
    targets: Array,
    *,
    pessimism: float,
    trace_decay: float,
    leverage: Array,
    cautious: bool,
    validation: Array | None,
    max_iter: int,
    tol: float,
    verbose: bool | int,
) -> History:
    """Alternate regression and backup from the first ``targets``, and warn if that goes wrong.

    ``leverage`` and ``validation``, a mask, have an entry per decision. If ``cautious``,
    successor values are held within the possible range.
    """
    history, decisions = History(), transitions.decisions
    training = slice(None) if validation is None else ~validation
    freedom = np.sqrt(max(1 - leverage.mean(), 0.1))
    checkpoint = targets
    for iteration in progress(range(1, max_iter + 1), "Fitted Q iteration", verbose):
        with np.errstate(over="ignore", invalid="ignore"):  # divergence is reported below
            solver.fit(targets)
            values, logged = maximiser(solver.tile_values, pessimism * history.noise)
        if not np.abs(transitions.excess(values)).max() < 1e6:
            raise ValueError(
                f"Fitted Q iteration diverged at iteration {iteration}: its values are far beyond "
                "what the rewards allow. Raise l2_penalty, lower gamma or learning_rate, or keep "
                "the default pessimism and min_support."
            )
        residuals = solver.residuals(targets, targets[decisions] - logged)
        history.noise = _rms(residuals) / freedom
        bounded = np.clip(values, transitions.low, transitions.high) if cautious else values
        previous, targets = targets, transitions.targets(bounded)
        errors = targets[decisions] - logged
        history.td_errors.append(_rms(errors[training]) ** 2)
        if trace_decay:
            shortfall = np.maximum(values[decisions] - logged, 0) ** 2
            margin = (_CUT_ERRORS * max(history.noise, 1e-6 * transitions.scale)) ** 2 * leverage
            traces = np.zeros(len(values))
            traces[decisions] = trace_decay * margin / (margin + shortfall)
            targets = transitions.targets(bounded, traces)

        if validation is not None:
            history.validation_errors.append(_rms(errors[validation]) ** 2)
            history.converged = _has_levelled(history.validation_errors, tol)
        else:
            change = _rms((targets - previous)[decisions])
            history.converged = change <= tol * transitions.scale
            if iteration % _PATIENCE == 0:
                # Trees, and rounding, leave a jitter that goes nowhere and never dies down.
                drift = _rms((targets - checkpoint)[decisions])
                history.converged |= drift < 2 * change < 0.1 * transitions.scale
                checkpoint = targets
        if history.converged and tol > 0:
            break
    _warn_of_trouble(transitions, values, history, cautious=cautious, tol=tol)
    return history


def _has_levelled(errors: list[float], tol: float) -> bool:
    recent, earlier = errors[-_PATIENCE:], errors[:-_PATIENCE]
    return bool(earlier) and min(recent) >= (1 - tol) * min(earlier)


def _warn_of_trouble(
    transitions: Transitions, values: Array, history: History, *, cautious: bool, tol: float
) -> None:
    excess = transitions.excess(values)
    # Any smooth fit overshoots a little near a bound. A cautious one cannot build on that.
    if np.mean(excess > (0.25 if cautious else 0.05)) > 0.05 or (excess.max() > 1 and not cautious):
        warnings.warn(
            f"The fitted values run from {values.min():.4g} to {values.max():.4g}, outside the "
            f"range that the rewards allow, {transitions.low:.4g} to {transitions.high:.4g}. Do "
            "not trust them: raise l2_penalty, pessimism or min_support, or lower gamma.",
            ConvergenceWarning,
            stacklevel=4,
        )
    elif tol > 0 and not history.converged:
        warnings.warn(
            f"Fitted Q iteration did not converge in {len(history.td_errors)} iterations. See "
            "td_history_, and raise max_iter or l2_penalty, or lower gamma.",
            ConvergenceWarning,
            stacklevel=4,
        )
