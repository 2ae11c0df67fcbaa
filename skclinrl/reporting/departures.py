"""Where a policy differs from the clinicians. Joint actions are read one column at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from skclinrl._parameters import check_number
from skclinrl._typing import Array
from skclinrl.evaluation import PolicyEvaluation
from skclinrl.reporting.display import (
    BLUE,
    RED,
    Display,
    add_legend,
    label_axes,
    name_rows,
    say,
)
from skclinrl.reporting.inputs import check_evaluation
from skclinrl.trajectories.actions import is_joint, spell, split_actions


def _by_column(result: PolicyEvaluation) -> Iterator[tuple[str, list[str], Array, Array]]:
    """For each action column: a prefix, its values, their logged shares, and the joint shares of
    the logged value (rows) and the policy's (columns). Doses give nothing.
    """
    arrays = check_evaluation(result).arrays
    if arrays.classes is None or arrays.departures is None:
        return
    counts, shares = arrays.action_counts, arrays.departures / result.n_decisions
    columns = {"": pd.Series(arrays.classes).map(str)}
    if is_joint(arrays.classes):
        columns = {
            f"{name}: ": part.map(spell) for name, part in split_actions(arrays.classes).items()
        }
    for prefix, column in columns.items():
        codes, values = pd.factorize(column, sort=True)
        member = np.eye(len(values))[codes]
        yield prefix, list(values), counts @ member / result.n_decisions, member.T @ shares @ member


@dataclass(eq=False, repr=False)
class ActionShareDisplay(Display):
    """How often the clinicians take each action, and how often the policy would in their place.

    The policy is the mixture that was valued, in the states that the clinicians reached.

    Parameters
    ----------
    shares : DataFrame
        By action: the shares of decisions, under ``clinicians`` and ``policy``.
    max_rows : int, default=12
        Only the actions whose shares differ most are drawn.
    """

    shares: pd.DataFrame
    max_rows: int = 12

    @classmethod
    def from_evaluation(
        cls, result: PolicyEvaluation, *, max_rows: int = 12, ax: Any = None
    ) -> Self:
        """Plot the result of :meth:`WISEvaluator.evaluate`."""
        check_number("max_rows", max_rows, 1, integer=True)
        rows = {}
        for prefix, values, logged, joint in _by_column(result):
            pairs = zip(values, logged, joint.sum(axis=0), strict=True)
            if prefix and values == ["0", "1"]:  # "off" is the rest, so it says nothing new
                rows[prefix.removesuffix(": ")] = list(pairs)[1][1:]
            else:
                rows |= {prefix + value: (theirs, ours) for value, theirs, ours in pairs}
        shares = pd.DataFrame(list(rows.values()), list(rows), ["clinicians", "policy"], float)
        return cls(shares, max_rows).plot(ax)

    def _row_height(self) -> float:
        return 0.3

    def _draw(self, ax: Any) -> None:
        gaps = (self.shares["policy"] - self.shares["clinicians"]).abs()
        shown = 100 * self.shares.loc[gaps.nlargest(self.max_rows).index]
        omitted = {"that differ less": len(gaps) - len(shown)}
        label_axes(ax, "Share of decisions (%)", "Action", omitted=omitted)
        if shown.empty:
            return say(ax, "This figure needs discrete actions.")
        rows = name_rows(ax, shown.index)
        theirs = ax.barh(rows - 0.2, shown["clinicians"], 0.36, fill=False, hatch="////", ec=RED)
        ours = ax.barh(rows + 0.2, shown["policy"], 0.36, color=BLUE)
        add_legend(ax, [theirs, ours], shown.columns)


@dataclass(eq=False, repr=False)
class DepartureDisplay(Display):
    """The commonest changes, from what the clinicians did to what the policy would do.

    The policy is the mixture that was valued, in the states that the clinicians reached.

    Parameters
    ----------
    changes : Series
        By change, its share of all the decisions.
    max_rows : int, default=12
    """

    changes: pd.Series
    max_rows: int = 12

    @classmethod
    def from_evaluation(
        cls, result: PolicyEvaluation, *, max_rows: int = 12, ax: Any = None
    ) -> Self:
        """Plot the result of :meth:`WISEvaluator.evaluate`."""
        check_number("max_rows", max_rows, 1, integer=True)
        changes = {
            f"{prefix}{values[logged]} → {values[ours]}": joint[logged, ours]
            for prefix, values, _, joint in _by_column(result)
            for logged, ours in np.argwhere(joint > 0)
            if logged != ours
        }
        return cls(pd.Series(changes, dtype=float), max_rows).plot(ax)

    def _draw(self, ax: Any) -> None:
        shown = 100 * self.changes.nlargest(self.max_rows)
        omitted = {"rarer changes": len(self.changes) - len(shown)}
        label_axes(ax, "Share of decisions (%)", "Clinicians → policy", omitted=omitted)
        if shown.empty:
            return say(ax, "The policy makes no change between discrete actions.")
        ax.barh(name_rows(ax, shown.index), shown, 0.7, color=BLUE)
