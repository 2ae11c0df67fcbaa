"""The figures of Lizotte (2011): which action is best at each preference between rewards."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from skclinrl._parameters import check_number
from skclinrl.preferences.aid import MAX_GROUPS
from skclinrl.reporting.display import (
    BLUE,
    COLORS,
    GREY,
    GUIDE,
    INK,
    MARKERS,
    Display,
    add_legend,
    label_axes,
    name_rows,
)
from skclinrl.reporting.inputs import StageRows
from skclinrl.reporting.labels import printable

_DASHES = ("-", "--", "-.", ":")


def style_numbers(actions: Iterable[str], important: Iterable[str]) -> dict[str, int]:
    """A style for each action that a legend names.

    While there are colours enough, every action keeps its own from figure to figure. Beyond that,
    only the ``important`` ones are named, and the rest are grey.
    """
    named = list(actions)
    if len(named) > len(COLORS):
        named = list(dict.fromkeys(important))[: len(COLORS)]
    return {action: number for number, action in enumerate(named)}


def color_of(number: int | None) -> str:
    """The colour of one of :func:`style_numbers`."""
    return GREY if number is None else COLORS[number]


def label_preference(ax: Any, rewards: Sequence[str], y: Any) -> None:
    """Label an axis that runs from caring only about one reward to only about the other."""
    ax.set_xlim(0, 1)
    label_axes(ax, f"Preference: weight on {rewards[-1]}", y, aside=f"(the rest on {rewards[0]})")


def _best_ranges(curves: pd.DataFrame) -> pd.DataFrame:
    """``action``, ``low`` and ``high`` along the envelope of :func:`preference_curves`."""
    knots, values = curves.index.to_numpy(), curves.to_numpy()
    best = (values[:-1] + values[1:]).argmax(axis=1)
    starts = np.flatnonzero(np.diff(best, prepend=-1))
    ends = np.append(knots[starts[1:]], knots[-1])
    return pd.DataFrame(
        {"action": curves.columns[best[starts]], "low": knots[starts], "high": ends}
    )


def _widest_first(ranges: pd.DataFrame) -> pd.Index:
    widths = (ranges["high"] - ranges["low"]).groupby(ranges["action"]).sum()
    return widths.sort_values(ascending=False).index


def _curves(rows: StageRows, members: Any = slice(None)) -> pd.DataFrame:
    return rows.ask("preference_curves", members).rename(columns=lambda a: rows.names[str(a)])


def _frontier(points: pd.DataFrame) -> list[str]:
    """The points that are best for some positive weighting of the two axes, from left to right."""
    hull: list[tuple[str, float, float]] = []
    for name, x, y in sorted(points.itertuples(name=None), key=lambda point: point[1:]):
        while hull and hull[-1][2] <= y:
            hull.pop()
        while len(hull) > 1:
            (_, x0, y0), (_, x1, y1) = hull[-2:]
            if (x1 - x0) * (y - y0) < (y1 - y0) * (x - x0):
                break
            hull.pop()
        hull.append((name, x, y))
    return [name for name, _, _ in hull]


def _add_action_legend(ax: Any, handles: dict[Any, Any], **others: Any) -> None:
    """The key None stands for all the grey actions."""
    order = sorted(handles, key=lambda action: action is None)
    names = ["other actions" if action is None else action for action in order]
    add_legend(ax, [*map(handles.get, order), *others.values()], [*names, *others])


@dataclass(eq=False, repr=False)
class RewardPlaneDisplay(Display):
    """Each action's expected totals of two rewards. A line joins those that no mixture beats.

    Parameters
    ----------
    values : DataFrame of shape (n_actions, 2)
        A column for each reward, in its own units.
    """

    values: pd.DataFrame

    @classmethod
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        *,
        stage: int | None = None,
        preference: Any = None,
        rewards: Sequence[str] | None = None,
        ax: Any = None,
    ) -> Self:
        """Plot the mean over the rows of ``X`` at a stage, for the actions that all may take.

        Parameters
        ----------
        model : fitted :class:`MultiRewardQLearner`, alone or in a Pipeline, search or evaluator
        X : DataFrame or array of shape (n_rows, n_features)
        stage : int, optional
            By default the earliest in ``X``.
        preference : float or array-like, optional
            The one that later decisions follow; by default, the learner's own.
        rewards : pair of str, optional
            By default the first two.
        ax : matplotlib Axes, optional
        """
        rows = StageRows.read(model, X, stage)
        names = list(rows.learner.reward_names_)
        pair = names[:2] if rewards is None else list(rewards)
        if len(set(pair) & set(names)) != 2 or len(pair) != 2:
            raise ValueError(f"This needs two of the model's rewards, {names}; got {pair}.")
        means = rows.ask("reward_values", preference=preference).mean(axis=0)
        values = pd.DataFrame(means, rows.learner.classes_, names).dropna()[pair]
        if values.empty:
            raise ValueError("No action is feasible for all these rows. Pass fewer, or one.")
        return cls(values.rename(index=lambda action: rows.names[str(action)])).plot(ax)

    def _draw(self, ax: Any) -> None:
        frontier = _frontier(self.values)
        spread = np.linspace(0, len(frontier) - 1, len(COLORS)).round().astype(int)
        numbers, handles = style_numbers(self.values.index, [frontier[i] for i in spread]), {}
        ax.plot(*self.values.loc[frontier].to_numpy().T, **GUIDE)
        for action, x, y in self.values.itertuples(name=None):
            number = numbers.get(action)
            style: dict[str, Any] = {"marker": ".", "zorder": 1}
            if number is not None:
                style = {"marker": MARKERS[number], "ms": 9, "mec": INK, "mew": 0.5}
            (point,) = ax.plot(x, y, linestyle="", color=color_of(number), **style)
            handles[None if number is None else action] = point
        _add_action_legend(ax, handles)
        ax.margins(0.08)
        label_axes(ax, *(f"Expected {reward}" for reward in self.values.columns))


@dataclass(eq=False, repr=False)
class PreferenceCurveDisplay(Display):
    """Each action's Q against the preference between two rewards, under their upper envelope.

    Parameters
    ----------
    curves : DataFrame
        From :func:`preference_curves`.
    rewards : pair of str
    """

    curves: pd.DataFrame
    rewards: Sequence[str]

    @classmethod
    def from_estimator(
        cls, model: Any, X: Any, *, stage: int | None = None, ax: Any = None
    ) -> Self:
        """Plot the mean over the rows of ``X`` at ``stage``, by default its earliest."""
        rows = StageRows.read(model, X, stage)
        return cls(_curves(rows), rows.learner.reward_names_).plot(ax)

    def _draw(self, ax: Any) -> None:
        ranges, knots = _best_ranges(self.curves), self.curves.index.to_numpy()
        numbers = style_numbers(self.curves.columns, _widest_first(ranges))
        (envelope,) = ax.plot(knots, self.curves.max(axis=1), color=INK, alpha=0.2, linewidth=8)
        handles: dict[Any, Any] = {}
        for action, curve in self.curves.items():
            number = numbers.get(action)
            style: dict[str, Any] = {"linewidth": 0.5, "zorder": 1}
            if number is not None:
                style = {"linestyle": _DASHES[number % len(_DASHES)], "linewidth": 1.8}
            (line,) = ax.plot(knots, curve.to_numpy(), color=color_of(number), **style)
            handles[None if number is None else action] = line
        for switch in ranges["low"].iloc[1:] if len(ranges) <= len(COLORS) else ():
            ax.axvline(switch, **GUIDE | {"linewidth": 0.7})
        _add_action_legend(ax, handles, envelope=envelope)
        label_preference(ax, self.rewards, "Q: expected weighted reward")


@dataclass(eq=False, repr=False)
class PreferenceRangeDisplay(Display):
    """The preferences at which each action is best, across a feature of the patients.

    Parameters
    ----------
    ranges : DataFrame
        ``action``, ``low`` and ``high``, indexed by the group of patients.
    rewards : pair of str
    actions : list of str
        All those on offer, so that each keeps its colour.
    """

    ranges: pd.DataFrame
    rewards: Sequence[str]
    actions: Sequence[str]

    @classmethod
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        feature: Any,
        *,
        stage: int | None = None,
        n_groups: int = 8,
        ax: Any = None,
    ) -> Self:
        """Plot the action with the highest mean Q in each group of patients.

        Parameters
        ----------
        model, X, stage, ax
            As in :meth:`RewardPlaneDisplay.from_estimator`.
        feature : column name, Series or array-like of shape (n_rows,)
        n_groups : int, default=8
            A numeric feature with more values than this is cut at quantiles.
        """
        check_number("n_groups", n_groups, 2, MAX_GROUPS, integer=True)
        rows = StageRows.read(model, X, stage)
        codes, groups = rows.groups(feature, n_groups)
        parts = [_best_ranges(_curves(rows, codes == code)) for code in range(len(groups))]
        ranges = pd.concat(parts).set_axis(groups.repeat([len(part) for part in parts]))
        return cls(ranges, rows.learner.reward_names_, list(rows.names.values())).plot(ax)

    def _row_height(self) -> float:
        return 0.28

    def _draw(self, ax: Any) -> None:
        codes, groups = pd.factorize(self.ranges.index)
        numbers, handles = style_numbers(self.actions, _widest_first(self.ranges)), {}
        name_rows(ax, groups)
        for action, part in self.ranges.assign(row=codes).groupby("action"):
            number = numbers.get(action)
            style = {"color": color_of(number), "edgecolor": "white"}
            widths = part["high"] - part["low"]
            bars = ax.barh(part["row"], widths, 0.94, part["low"], linewidth=0.5, **style)
            handles[None if number is None else action] = bars
            # Names that fit go on the bars too, so that colour is not the only cue.
            names = np.where(widths > 0.03 + 0.02 * len(str(action)), printable(action), "")
            ink = "white" if style["color"] == BLUE else "black"
            ax.bar_label(bars, names, label_type="center", fontsize="small", color=ink)
        _add_action_legend(ax, handles)
        label_preference(ax, self.rewards, self.ranges.index.name)
