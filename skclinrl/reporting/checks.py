"""Checks of the models behind an estimate: calibration, balance and convergence."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from skclinrl._parameters import check_number
from skclinrl._typing import Array
from skclinrl.evaluation import PolicyEvaluation
from skclinrl.reporting.display import (
    BLUE,
    GUIDE,
    ORANGE,
    Display,
    add_legend,
    label_axes,
    name_rows,
    say,
    whole_numbers,
)
from skclinrl.reporting.inputs import check_evaluation, policy_of
from skclinrl.trajectories.policies import final_step


@dataclass(eq=False, repr=False)
class PropensityCalibrationDisplay(Display):
    """How often the clinicians took their likeliest action, against how often the model says.

    Parameters
    ----------
    calibration : DataFrame or None
        ``Diagnostics.calibration``.
    """

    calibration: pd.DataFrame | None

    @classmethod
    def from_evaluation(cls, result: PolicyEvaluation, *, ax: Any = None) -> Self:
        """Plot the result of :meth:`WISEvaluator.evaluate`."""
        return cls(check_evaluation(result).diagnostics.calibration).plot(ax)

    def _draw(self, ax: Any) -> None:
        label_axes(ax, "Predicted chance of the likeliest action", "Share of times it was taken")
        if (table := self.calibration) is None:
            return say(ax, "Calibration needs a model of the clinicians over discrete actions.")
        (diagonal,) = ax.plot([0, 1], [0, 1], **GUIDE)
        ax.plot(table["predicted"], table["observed"], color=BLUE, linewidth=1)
        areas = 12 + 150 * table["count"] / table["count"].max()
        points = ax.scatter(table["predicted"], table["observed"], areas, color=BLUE)
        add_legend(ax, [points, diagonal], ["larger for more decisions", "perfect calibration"])


@dataclass(eq=False, repr=False)
class BalanceDisplay(Display):
    """How far weighting moves each feature's mean. With the right propensities, not beyond chance.

    Parameters
    ----------
    balance : DataFrame
        ``Diagnostics.balance``.
    max_rows : int, default=15
        Only the features that move most are drawn.
    """

    balance: pd.DataFrame
    max_rows: int = 15

    @classmethod
    def from_evaluation(
        cls, result: PolicyEvaluation, *, max_rows: int = 15, ax: Any = None
    ) -> Self:
        """Plot the result of :meth:`WISEvaluator.evaluate`."""
        check_number("max_rows", max_rows, 1, integer=True)
        return cls(check_evaluation(result).diagnostics.balance, max_rows).plot(ax)

    def _draw(self, ax: Any) -> None:
        shown = self.balance.sort_values("difference", key=abs, ascending=False)
        shown = shown.head(self.max_rows)
        rows = name_rows(ax, shown.index)
        reach = np.nan_to_num(2 * shown["standard_error"].to_numpy(), posinf=0)
        bars = ax.errorbar(shown["difference"], rows, xerr=reach, fmt="o", color=BLUE, ms=4)
        ax.axvline(0, **GUIDE)
        ax.locator_params(axis="x", nbins=5)
        add_legend(ax, [bars], ["± 2 standard errors"])
        omitted = {"that move less": len(self.balance) - len(shown)}
        label_axes(ax, "Shift in the mean, in standard deviations", "Feature", omitted=omitted)


@dataclass(eq=False, repr=False)
class TDHistoryDisplay(Display):
    """The mean squared temporal-difference error at each iteration of fitted Q iteration.

    Parameters
    ----------
    training : ndarray of shape (n_iter,)
    validation : ndarray of shape (n_iter,) or (0,)
    """

    training: Array
    validation: Array

    @classmethod
    def from_estimator(cls, model: Any, *, ax: Any = None) -> Self:
        """Plot a fitted :class:`FittedQIteration`, also in a Pipeline, a search or an evaluator."""
        learner, _ = final_step(policy_of(model))
        if not hasattr(learner, "td_history_"):
            raise TypeError(f"This needs a fitted FittedQIteration; got {type(learner).__name__}.")
        return cls(learner.td_history_, learner.validation_history_).plot(ax)

    def _draw(self, ax: Any) -> None:
        lines = {}
        curves = (
            ("training", self.training, BLUE, "-"),
            ("validation", self.validation, ORANGE, "--"),
        )
        for name, errors, color, dashes in curves:
            if len(errors):
                style = {"color": color, "linestyle": dashes, "marker": "." * (len(errors) < 30)}
                (lines[name],) = ax.plot(np.arange(len(errors)) + 1, errors, **style)
        errors = np.append(self.training, self.validation)
        if errors.max() > 100 * errors.min() > 0:
            ax.set_yscale("log")
        ax.set_xlim(0, len(self.training) + 1)
        whole_numbers(ax.xaxis)
        add_legend(ax, list(lines.values()), lines)
        label_axes(ax, "Iteration", "Mean squared TD error")
