"""Policies, or subgroups, side by side with their bounds."""

from dataclasses import dataclass
from itertools import cycle
from typing import Any, Self

import numpy as np
import pandas as pd

from skclinrl._parameters import check_choice, check_number
from skclinrl.reporting.display import (
    CLINICIANS,
    COLORS,
    MARKERS,
    Display,
    add_legend,
    label_axes,
    name_rows,
)
from skclinrl.reporting.inputs import Evaluations, named_evaluations
from skclinrl.reporting.labels import action_names

_COLUMNS = {
    "value": ["value", "lower_bound", "upper_bound"],
    "gain": ["gain", "gain_lower_bound", "gain_upper_bound"],
}
_AXIS = {"value": "Mean return", "gain": "Gain over the clinicians"}
_ALWAYS = "always "


@dataclass(eq=False, repr=False)
class PolicyComparisonDisplay(Display):
    """Each policy's value, or its gain over the clinicians, between its lower and upper bounds.

    Parameters
    ----------
    table : DataFrame
        From :meth:`WISEvaluator.compare` or :meth:`WISEvaluator.evaluate_subgroups`.
    statistic : {"gain", "value"}, default="gain"
        The gain is paired, so its bounds are the ones that say whether a policy is better.
    max_rows : int, default=12
        Beyond this, the constant actions with the fewest effective episodes are left out.
    """

    table: pd.DataFrame
    statistic: str = "gain"
    max_rows: int = 12

    @classmethod
    def from_evaluation(
        cls, result: Evaluations, *, statistic: str = "gain", ax: Any = None
    ) -> Self:
        """Plot one result, or a dict of results on the same episodes by name."""
        results, columns = named_evaluations(result), [*_COLUMNS["value"], *_COLUMNS["gain"]]
        rows = [[getattr(one, column) for column in columns] for one in results.values()]
        names = pd.Index(list(results), name="policy", tupleize_cols=False)
        return cls(pd.DataFrame(rows, names, columns), statistic).plot(ax)

    @classmethod
    def from_estimator(
        cls,
        evaluator: Any,
        X: Any,
        y: pd.DataFrame,
        others: dict[str, Any] | None = None,
        *,
        methods: Any = None,
        baselines: bool = True,
        statistic: str = "gain",
        max_rows: int = 12,
        ax: Any = None,
    ) -> Self:
        """Plot :meth:`WISEvaluator.compare`, by default for the evaluator's own method."""
        methods = [evaluator.method] if methods is None else methods
        table = evaluator.compare(X, y, others, methods=methods, baselines=baselines)
        return cls(table, statistic, max_rows).plot(ax)

    def _by_method(self) -> dict[str, pd.DataFrame]:
        if "method" not in self.table.index.names:
            return {"estimate and bounds": self.table}
        methods = self.table.index.unique("method").drop("mean", errors="ignore")
        return {method: self.table.xs(method, level="method") for method in methods}

    def _row_height(self) -> float:
        return 0.2 + 0.1 * len(self._by_method())

    def _shown(self, first: pd.DataFrame) -> tuple[pd.Index, list[str]]:
        """The rows to draw, in order, and their names."""
        constant = np.array([str(name).startswith(_ALWAYS) for name in first.index])
        if "effective_sample_size" not in first or not constant.any():
            return first.index, list(first.index)
        named, sizes = first.index[~constant], first["effective_sample_size"][constant]
        kept = sizes[sizes > 0].nlargest(max(self.max_rows - len(named), 0)).index
        actions = action_names(name.removeprefix(_ALWAYS) for name in sizes.index)
        names = dict(zip(sizes.index, actions, strict=True))
        return named.append(kept), [*named, *(_ALWAYS + names[name] for name in kept)]

    def _draw(self, ax: Any) -> None:
        check_choice("statistic", self.statistic, _COLUMNS)
        check_number("max_rows", self.max_rows, 1, integer=True)
        tables = self._by_method()
        first = max(tables.values(), key=len)
        shown, names = self._shown(first)
        rows, handles = name_rows(ax, names), {}
        shifts = (np.arange(len(tables)) - (len(tables) - 1) / 2) * 0.8 / len(tables)
        for method, shift, color, marker in zip(tables, shifts, cycle(COLORS), cycle(MARKERS)):
            middle, low, high = tables[method].reindex(shown)[_COLUMNS[self.statistic]].T.to_numpy()
            ax.hlines(rows + shift, low, high, color=color, linewidth=2)
            style = {"color": color, "marker": marker, "markersize": 5}
            ax.plot(middle, rows + shift, linestyle="", **style)
            (handles[method],) = ax.plot([], [], **style)
        for row in rows[first["value"].reindex(shown).isna()]:
            place = ax.get_yaxis_transform()
            ax.text(0.02, row, "no matching episode", size="small", va="center", transform=place)
        baseline = (self.table["value"] - self.table["gain"]).dropna()
        if self.statistic == "gain":
            handles["clinicians"] = ax.axvline(0, **CLINICIANS)
        elif len(baseline) and np.allclose(baseline, baseline.iloc[0]):  # subgroups have their own
            handles["clinicians"] = ax.axvline(baseline.iloc[0], **CLINICIANS)
        ax.locator_params(axis="x", nbins=6)
        add_legend(ax, list(handles.values()), handles)
        omitted = {"constant actions": len(first) - len(shown)}
        kind = first.index.name if len(shown) > 1 and first.index.name != "policy" else None
        label_axes(ax, _AXIS[self.statistic], kind or "", omitted=omitted)
