"""The figures of Jagannatha, Thomas and Yu (2018): propensities, weights and resampled values."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Self

import numpy as np

from skclinrl._parameters import check_number
from skclinrl._typing import Array, Seed
from skclinrl.evaluation import PolicyEvaluation, bootstrap
from skclinrl.reporting.display import (
    BLUE,
    CLINICIANS,
    COLORS,
    GUIDE,
    ORANGE,
    RED,
    SKY,
    Display,
    add_legend,
    bin_edges,
    label_axes,
    say,
    whole_numbers,
)
from skclinrl.reporting.inputs import Evaluations, check_evaluation, named_evaluations

_NO_WEIGHT = "Every episode has a weight of zero."


@dataclass(eq=False, repr=False)
class PropensityDisplay(Display):
    """The clinicians' probability of each held-out action, against a uniform guess.

    Parameters
    ----------
    propensity : ndarray of shape (n_decisions,)
    n_actions : int or None
        None for doses, whose propensities are densities.
    """

    propensity: Array
    n_actions: int | None

    @classmethod
    def from_evaluation(cls, result: PolicyEvaluation, *, ax: Any = None) -> Self:
        """Plot the result of :meth:`WISEvaluator.evaluate`."""
        arrays = check_evaluation(result).arrays
        n_actions = None if arrays.classes is None else len(arrays.classes)
        return cls(arrays.propensity, n_actions).plot(ax)

    def _draw(self, ax: Any) -> None:
        discrete = self.n_actions is not None
        edges = np.linspace(0, 1, 51) if discrete else bin_edges(self.propensity)
        ax.hist(self.propensity.clip(max=edges[-1]), edges, color=SKY)
        if self.n_actions is not None:
            line = ax.axvline(1 / self.n_actions, **GUIDE | {"color": RED, "linewidth": 2})
            add_legend(ax, [line], [f"uniform guess, 1/{self.n_actions}"])
        kind = "probability" if discrete else "density"
        label_axes(ax, f"Clinicians' {kind} of the action taken", "Decisions")
        whole_numbers(ax.yaxis)


@dataclass(eq=False, repr=False)
class LogWeightDisplay(Display):
    """The episodes' log importance weights. A long right tail means that a few episodes decide.

    Parameters
    ----------
    log_weights : ndarray of shape (n_episodes,)
        Before clipping; -inf for a weight of zero.
    clip : (float, float), optional
    """

    log_weights: Array
    clip: tuple[float, float] | None = None

    @classmethod
    def from_evaluation(cls, result: PolicyEvaluation, *, ax: Any = None) -> Self:
        """Plot the result of :meth:`WISEvaluator.evaluate`."""
        return cls(check_evaluation(result).arrays.log_weights, result.settings.clip).plot(ax)

    def _draw(self, ax: Any) -> None:
        finite = self.log_weights[np.isfinite(self.log_weights)]
        omitted = {"of weight zero": len(self.log_weights) - len(finite)}
        label_axes(ax, "Natural log of the episode's weight", "Episodes", omitted=omitted)
        if not len(finite):
            return say(ax, _NO_WEIGHT)
        edges = bin_edges(finite)
        ax.hist(finite, edges, color=SKY)
        lines = {"weight 1": ax.axvline(0, **GUIDE)}
        for limit in () if self.clip is None else self.clip:
            if limit > 0 and edges[0] < np.log(limit) < edges[-1]:
                lines[f"clipped at {limit:g}"] = ax.axvline(np.log(limit), color=RED)
        add_legend(ax, list(lines.values()), lines)
        whole_numbers(ax.yaxis)


@dataclass(eq=False, repr=False)
class BootstrapDisplay(Display):
    """The estimated value on resamples of the patients, against the clinicians' mean return.

    Resamples cannot show weights that the sample never met, so the default bounds may be wider.

    Parameters
    ----------
    resamples : dict of ndarray of shape (n_bootstrap,), by policy
        NaN where a resample has no weight.
    behavior_value : float
    """

    resamples: Mapping[Any, Array]
    behavior_value: float

    @classmethod
    def from_evaluation(
        cls,
        result: Evaluations,
        *,
        n_bootstrap: int = 1000,
        random_state: Seed = 0,
        ax: Any = None,
    ) -> Self:
        """Plot one result, or a dict of results on the same episodes by name."""
        check_number("n_bootstrap", n_bootstrap, 1, integer=True)
        results = named_evaluations(result)
        resamples = {
            name: bootstrap(one.arrays.estimate, n_bootstrap, random_state=random_state)
            for name, one in results.items()
        }
        return cls(resamples, next(iter(results.values())).behavior_value).plot(ax)

    def _draw(self, ax: Any) -> None:
        pooled = np.concatenate(list(self.resamples.values()))
        edges, opacity = bin_edges(pooled), 1 if len(self.resamples) == 1 else 0.6
        handles = [
            ax.stairs(np.histogram(values, edges)[0], edges, fill=True, color=color, alpha=opacity)
            for values, color in zip(self.resamples.values(), cycle((SKY, *COLORS[1:4], BLUE)))
        ]
        handles.append(ax.axvline(self.behavior_value, **CLINICIANS))
        add_legend(ax, handles, [*self.resamples, "clinicians' mean"])
        omitted = {"without weight": int(np.isnan(pooled).sum())}
        label_axes(ax, "Estimated mean return", "Resamples", omitted=omitted)


@dataclass(eq=False, repr=False)
class CumulativeRatioDisplay(Display):
    """How the weight builds up, step by step, in the episodes where it ends highest and lowest.

    Parameters
    ----------
    highest, lowest : list of ndarray
        Each episode's cumulative log ratios, the most extreme first.
    n_zero : int, default=0
        The episodes of weight zero, which are not ranked.
    """

    highest: list[Array]
    lowest: list[Array]
    n_zero: int = 0

    @classmethod
    def from_evaluation(
        cls, result: PolicyEvaluation, *, n_episodes: int = 2, ax: Any = None
    ) -> Self:
        """Plot ``n_episodes`` episodes from each extreme."""
        check_number("n_episodes", n_episodes, 1, integer=True)
        arrays = check_evaluation(result).arrays
        order, ends = np.argsort(-arrays.log_weights, kind="stable"), np.cumsum(arrays.lengths)
        order = order[np.isfinite(arrays.log_weights[order])]
        highest, lowest = (
            [arrays.log_ratios[ends[i] - arrays.lengths[i] : ends[i]].cumsum() for i in episodes]
            for episodes in (order[:n_episodes], order[n_episodes:][::-1][:n_episodes])
        )
        return cls(highest, lowest, len(ends) - len(order)).plot(ax)

    def _draw(self, ax: Any) -> None:
        lines = {}
        sides = ("highest", self.highest, BLUE, "^"), ("lowest", self.lowest, ORANGE, "v")
        for side, paths, color, marker in sides:
            for path in paths:
                style = {"color": color, "marker": marker, "markevery": [len(path)]}
                (lines[f"{side} weights"],) = ax.plot(np.append(0, path), linewidth=1.2, **style)
        if lines:
            ax.axhline(0, **GUIDE)
            whole_numbers(ax.xaxis)
        else:
            say(ax, _NO_WEIGHT)
        add_legend(ax, list(lines.values()), lines)
        omitted = {"of weight zero": self.n_zero}
        label_axes(ax, "Decisions so far", "Log of the cumulative ratio", omitted=omitted)
