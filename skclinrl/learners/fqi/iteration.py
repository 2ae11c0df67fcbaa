"""The loop of fitted Q iteration, and its checks of convergence."""

import warnings
from dataclasses import dataclass, field

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skclinrl._runtime import progress
from skclinrl._typing import Array
from skclinrl.learners.fqi.backup import Maximiser, Transitions
from skclinrl.learners.fqi.solvers import Solver

#: Iterations over which to judge whether the targets still move, or validation error still falls.
_PATIENCE = 10
#: An action's noise is pooled with all the others' as if they were this many rows of its own.
_POOLED_ROWS = 20
_REMEDY = "Raise l2_penalty, pessimism or min_support, or lower gamma or learning_rate."


@dataclass
class History:
    """What happened during the iterations."""

    noise: Array  # (n_actions,) the standard deviation of a target about its mean
    td_errors: list[float] = field(default_factory=list)
    validation_errors: list[float] = field(default_factory=list)
    converged: bool = False


def _rms(values: Array) -> float:
    return float(np.sqrt(np.einsum("i,i", values, values) / len(values)))


class _NoiseMeter:
    """Measures each action's noise where it was a real choice, which is where it matters."""

    def __init__(self, maximiser: Maximiser, absorbed: float):
        design = maximiser.design
        self.actions, self.weights = design.actions[design.decisions], maximiser.overlap
        self.totals = np.bincount(self.actions, self.weights, design.n_actions)
        self.freedom = max(1 - absorbed, 0.1)

    def __call__(self, residuals: Array) -> Array:
        squares = np.bincount(self.actions, self.weights * residuals**2, len(self.totals))
        pooled = squares.sum() / self.totals.sum()
        variance = (squares + _POOLED_ROWS * pooled) / (self.totals + _POOLED_ROWS)
        return np.sqrt(variance / self.freedom)


def iterate(
    solver: Solver,
    maximiser: Maximiser,
    transitions: Transitions,
    targets: Array,
    *,
    pessimism: float,
    trace_decay: float,
    absorbed: float,
    cautious: bool,
    validation: Array | None,
    max_iter: int,
    tol: float,
    verbose: bool | int,
) -> History:
    """Alternate regression and backup from the first ``targets``, and warn if that goes wrong.

    ``validation`` marks the decisions that the solver holds out. If ``cautious``,
    successor values are held within the possible range, and steady convergence is extrapolated.
    """
    history, decisions = History(np.zeros(maximiser.design.n_actions)), transitions.decisions
    training = slice(None) if validation is None else ~validation
    measure_noise = _NoiseMeter(maximiser, absorbed)
    # A policy that only waits lowers its own value by the toll at each step: wait for that.
    settled = tol * transitions.scale
    if transitions.toll:
        settled = min(settled, 0.2 * transitions.toll / max(1 - trace_decay, 0.01))
    checkpoint, step = targets, np.zeros(len(targets))
    for iteration in progress(range(1, max_iter + 1), "Fitted Q iteration", verbose):
        with np.errstate(over="ignore", invalid="ignore"):  # divergence is reported below
            solver.fit(targets)
            values, logged = maximiser(solver.tile_values, pessimism * history.noise)
        size = np.maximum(values.max(), -values.min()) / transitions.largest
        if not size < 1e15:
            raise ValueError(f"Fitted Q iteration diverged at iteration {iteration}. {_REMEDY}")
        history.noise = measure_noise(solver.residuals(targets, targets[decisions] - logged))
        bounded = np.clip(values, transitions.low, transitions.high) if cautious else values
        previous, targets = targets, transitions.targets(bounded)
        errors = targets[decisions] - logged
        history.td_errors.append(_rms(errors[training]) ** 2)
        if trace_decay:
            targets = transitions.targets(bounded, trace_decay)

        if validation is not None:
            history.validation_errors.append(_rms(errors[validation]) ** 2)
            history.converged = _has_levelled(history.validation_errors, tol)
        else:
            change = _rms((targets - previous)[decisions])
            history.converged = change <= settled
            if iteration % _PATIENCE == 0:
                # Trees, and rounding, leave a jitter that goes nowhere and never dies down.
                drift = _rms((targets - checkpoint)[decisions])
                history.converged |= drift < 2 * change < 0.1 * transitions.scale
                checkpoint = targets
        if (history.converged and tol > 0) or size > 1e4:
            break
        if cautious and validation is None:
            earlier, step = step, targets - previous
            to_come = _steps_to_come(earlier[decisions], step[decisions])
            if to_come:
                targets = targets + min(to_come, transitions.scale / change) * step
    _warn_of_trouble(transitions, values, history, cautious=cautious, tol=tol)
    return history


def _steps_to_come(earlier: Array, step: Array) -> float:
    """Once steps shrink by a steady ratio, what the rest add up to, as a multiple of the last.

    This is Aitken's extrapolation. Over long episodes it saves thousands of iterations.
    """
    size = np.einsum("i,i", earlier, earlier)
    ratio = np.einsum("i,i", earlier, step) / size if size else 0.0
    if 0 < ratio < 1 and _rms(step - ratio * earlier) < 0.2 * (1 - ratio) * _rms(step):
        return float(ratio / (1 - ratio))
    return 0.0


def _has_levelled(errors: list[float], tol: float) -> bool:
    recent, earlier = errors[-_PATIENCE:], errors[:-_PATIENCE]
    return bool(earlier) and min(recent) >= (1 - tol) * min(earlier)


def _warn_of_trouble(
    transitions: Transitions, values: Array, history: History, *, cautious: bool, tol: float
) -> None:
    excess = transitions.excess(values)
    # Any smooth fit overshoots a little near a bound. A cautious one cannot build on that.
    widespread = np.mean(excess > (0.25 if cautious else 0.05)) > 0.05
    if transitions.endless:
        problem = (
            "Every episode is censored, so with gamma=1 returns have no end and Q is not defined. "
            "Set gamma below 1."
        )
    elif widespread or excess.max() > (100 if cautious else 1):
        problem = (
            f"The fitted values run from {values.min():.4g} to {values.max():.4g}, outside the "
            f"range that the rewards allow, {transitions.low:.4g} to {transitions.high:.4g}: they "
            f"are diverging or extrapolating. {_REMEDY}"
        )
    elif tol > 0 and not history.converged:
        problem = (
            f"Fitted Q iteration did not converge in {len(history.td_errors)} iterations. See "
            "td_history_, and raise max_iter or l2_penalty, or lower gamma."
        )
    else:
        return
    warnings.warn(problem, ConvergenceWarning, stacklevel=4)
