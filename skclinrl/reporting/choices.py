"""What a preference leads to: the decision aid, and each reward's held-out value."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Self

import numpy as np
import pandas as pd

from skclinrl._parameters import check_choice
from skclinrl.evaluation import trace_preferences
from skclinrl.preferences import decision_aid
from skclinrl.reporting.display import (
    COLORS,
    GREY,
    MARKERS,
    Display,
    add_legend,
    label_axes,
    name_columns,
    name_rows,
)
from skclinrl.reporting.inputs import StageRows, policy_of
from skclinrl.reporting.labels import fit_names, named_actions, printable
from skclinrl.reporting.tradeoffs import color_of, label_preference, style_numbers

_CELL_WIDTH, _CELL_LINES = 20, 4


def aid_choices(model: Any, rows: StageRows, groups: Any, **options: Any) -> pd.DataFrame:
    """:func:`decision_aid`, with a list of readable names in each cell, the best first."""
    aid = decision_aid(policy_of(model), rows.X, groups, stage=rows.stage, **options)
    return aid.map(lambda cell: [rows.names[label] for label in named_actions(cell, rows.names)])


def _cell_text(names: list[str]) -> str:
    """Whole names, the best first, while there is room."""
    if len(line := printable(" or ".join(names))) <= _CELL_WIDTH:
        return line
    shown = fit_names([names[0], *(f"or {name}" for name in names[1:])], _CELL_WIDTH)
    n_lines = np.cumsum([1 + name.count("\n") for name in shown])
    n_shown = max(1, int((n_lines <= _CELL_LINES).sum()))
    return "\n".join(shown[:n_shown] + [f"or {len(names) - n_shown} more"] * (n_shown < len(names)))


@dataclass(eq=False, repr=False)
class DecisionAidDisplay(Display):
    """The actions to consider, by group of patients and strength of preference.

    A strip under each cell has the colours of the actions that it names.

    Parameters
    ----------
    choices : DataFrame
        Like :func:`decision_aid`, with a list of names in each cell.
    actions : list of str
        All those on offer, so that each keeps its colour.
    """

    choices: pd.DataFrame
    actions: Sequence[str]

    @classmethod
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        groups: Any = None,
        *,
        stage: int | None = None,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Plot :func:`decision_aid`, which explains the parameters and takes the ``options``."""
        rows = StageRows.read(model, X, stage)
        return cls(aid_choices(model, rows, groups, **options), list(rows.names.values())).plot(ax)

    def figure_size(self) -> tuple[float, float]:
        n_rows, n_columns = self.choices.shape
        n_lines = 1 + max(_cell_text(cell).count("\n") for cell in self.choices.to_numpy().flat)
        return 2.2 + 1.45 * n_columns, 1.1 + n_rows * (0.3 + 0.19 * n_lines)

    def _draw(self, ax: Any) -> None:
        cells = self.choices.to_numpy()
        numbers = style_numbers(self.actions, (cell[0] for cell in cells.flat))
        for (row, column), cell in np.ndenumerate(cells):
            ax.bar(column, 0.9, 0.96, row - 0.45, color=GREY, alpha=0.2)
            width, colors = 0.96 / len(cell), [color_of(numbers.get(name)) for name in cell]
            lefts = column - 0.48 + width * np.arange(len(cell))
            ax.bar(lefts, 0.12, width, row + 0.33, align="edge", color=colors)
            ax.text(column, row - 0.05, _cell_text(cell), ha="center", va="center", size="small")
        name_rows(ax, self.choices.index)
        bands = [f"{fit_names([name], _CELL_WIDTH)[0]}\n({how})" for name, how in self.choices]
        name_columns(ax, bands)
        ax.set_xlim(-0.5, len(bands) - 0.5)
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)
        label_axes(ax, "What matters most to the patient", self.choices.index.name)


@dataclass(eq=False, repr=False)
class PreferenceValueDisplay(Display):
    """Each reward's held-out value under the policy for each preference, with its bounds.

    Parameters
    ----------
    trace : DataFrame
        From :func:`trace_preferences`.
    reward : str, optional
        Draw only this one, which suits rewards in unlike units.
    """

    trace: pd.DataFrame
    reward: str | None = None

    @classmethod
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        y: pd.DataFrame,
        preferences: Any = None,
        *,
        reward: str | None = None,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Plot :func:`trace_preferences`, which explains the parameters and takes ``options``."""
        return cls(trace_preferences(model, X, y, preferences, **options), reward).plot(ax)

    def _draw(self, ax: Any) -> None:
        rewards, handles = list(self.trace["reward"].unique()), {}
        check_choice("reward", self.reward, [None, *rewards])
        vectors = self.trace["preference"].dtype == object
        for reward, color, marker in zip(rewards, cycle(COLORS), cycle(MARKERS)):
            if self.reward not in (None, reward):
                continue
            part = self.trace[self.trace["reward"] == reward]
            part = part if vectors else part.sort_values("preference")
            x = np.arange(len(part)) if vectors else part["preference"]
            ax.fill_between(x, part["lower_bound"], part["upper_bound"], fc=color, alpha=0.2)
            (handles[reward],) = ax.plot(x, part["value"], color=color, marker=marker, ms=4)
            baseline = (part["value"] - part["gain"]).mean()
            handles[f"clinicians' {reward}"] = ax.axhline(baseline, color=color, linestyle="--")
        add_legend(ax, list(handles.values()), handles)
        if vectors:
            names = [", ".join(f"{w:.2g}" for w in np.ravel(p)) for p in part["preference"]]
            name_columns(ax, names, rotation=30, ha="right")
            label_axes(ax, f"Weights on {', '.join(rewards)}", "Held-out value, with bounds")
        else:
            label_preference(ax, rewards, "Held-out value, with bounds")
