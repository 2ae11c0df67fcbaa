"""The Bellman backup: from a fitted Q-function to the next regression's targets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.linalg.blas import dtbsv

from skclinrl._typing import Array
from skclinrl.evaluation.design import Design
from skclinrl.learners.fqi.states import States
from skclinrl.learners.fqi.support import SupportModel, advantage_spread, restrict
from skclinrl.trajectories.view import Episodes

_MIN_OVERLAP = 0.05

#: Q at (a tile of states, their features, some actions), of shape (n_actions, n_states).
TileValues: TypeAlias = Callable[[slice, Array, Array], Array]


def accumulate_backwards(terms: Array, carry: Array) -> Array:
    """Solve ``total[i] = terms[i] + carry[i] * total[i + 1]``, as a bidiagonal system."""
    band = np.empty((len(terms), 2))
    band[1:, 0] = -carry[:-1]
    return dtbsv(1, band.T, terms, diag=1)


def value_range(rewards: Array, last: Array, gamma: float, longest: int) -> tuple[float, float]:
    """The lowest and the highest return that the logged rewards allow.

    ``last`` marks the decisions that ended an episode. Without discounting, no episode is taken
    to last beyond ``longest`` steps.
    """

    def highest(rewards: Array) -> float:
        running = rewards[~last].max(initial=-np.inf)
        final = rewards[last].max(initial=-np.inf)
        if gamma < 1:
            return float(max(final, running / (1 - gamma)))
        return float((final if last.any() else 0) + max(running, 0) * longest)

    return -highest(-rewards) + 0.0, highest(rewards)


class Transitions:
    """The logged rewards under a discount, with what they imply about any value."""

    def __init__(self, episodes: Episodes, gamma: float):
        self.decisions = episodes.decisions
        self.censored = np.flatnonzero(episodes.actions < 0)
        self.rewards = episodes.single_reward("FittedQIteration")
        self.discounts = gamma * (episodes.successors >= 0)
        self.returns = accumulate_backwards(self.rewards, self.discounts)
        rewards, last = self.rewards[self.decisions], episodes.successors[self.decisions] < 0
        self.low, self.high = value_range(rewards, last, gamma, episodes.lengths.max())
        #: The size of a difference in value that matters.
        self.scale = float(max(self.returns.std(), rewards.std())) or abs(rewards[0]) or 1.0
        if self.scale < 1e-6 * np.abs(rewards).max():  # constant but for rounding
            self.scale = float(np.abs(rewards).max())

    def targets(self, values: Array, trace_decay: float = 0.0) -> Array:
        """Reward plus the successor's value, or for a share ``trace_decay`` its own target."""
        terms = self.rewards + (1 - trace_decay) * self.discounts * np.roll(values, -1)
        if not trace_decay:
            return terms
        # A censored row has no target of its own, only a value.
        terms[self.censored] = values[self.censored]
        return accumulate_backwards(terms, trace_decay * self.discounts)

    def excess(self, values: Array) -> Array:
        """How far each value lies outside the possible range, as a share of its width."""
        outside = np.maximum(values - self.high, self.low - values)
        return outside / max(self.high - self.low, self.scale)


@dataclass(frozen=True)
class _TileChoices:
    actions: Array  # those that some state of the tile allows or logged
    logged: Array  # the positions among them of the logged ones
    doubt: Array | None  # (n_actions, n_states) the penalty per unit; infinite if ruled out


class Maximiser:
    """Takes the penalised maximum over each logged state's allowed actions.

    A tile computes Q only for the actions that it can use, which with sticky treatments are few.

    Attributes
    ----------
    overlap : ndarray of shape (n_decisions,)
        The chance that the clinicians would have done something else, or a little more.
    mean_leverage : float
    """

    def __init__(self, design: Design, states: States, support: SupportModel, min_support: float):
        self.design = design
        leverage = np.empty(design.n_states, design.dtype)

        def prepare(tile: slice, features: Array) -> tuple[_TileChoices, Array]:
            logged, here = design.actions_in(tile), states.take(design.row_of_state[tile])
            propensity = support.propensity(here, features)
            leverage[tile] = support.leverage(features)
            spread = advantage_spread(propensity, leverage[tile])
            allowed, doubt = restrict(propensity, spread, here.feasible, min_support)
            actions = np.union1d(np.flatnonzero(allowed.any(axis=0)), logged)
            doubt = np.where(allowed.T[actions], doubt.T[actions], np.inf)
            choices = _TileChoices(actions, np.searchsorted(actions, logged), doubt)
            return choices, propensity.T[logged]

        self._tiles, chosen = zip(*design.map(prepare), strict=True)
        self.overlap = np.maximum(1 - design.at_decisions(list(chosen)), _MIN_OVERLAP, dtype=float)
        self.mean_leverage = float(leverage[design.state_of_row[design.decisions]].mean())

    def __call__(self, q_values: TileValues, penalty: Array) -> tuple[Array, Array]:
        """The best penalised value on each row, and Q of the logged action at each decision.

        ``penalty`` is each action's price for a unit of doubt.
        """
        design = self.design
        # Zero times an infinite doubt is undefined.
        price = np.maximum(penalty, 1e-30).astype(design.dtype)[:, None]

        def work(tile: slice, features: Array) -> tuple[Array, Array]:
            choices = self._tiles[tile.start // design.tile]
            q = q_values(tile, features, choices.actions)
            logged = q[choices.logged]
            if choices.doubt is not None:
                q -= price[choices.actions] * choices.doubt
            return q.max(axis=0), logged

        best, logged = zip(*design.map(work), strict=True)
        return (
            np.concatenate(best, dtype=float)[design.state_of_row],
            design.at_decisions(list(logged)),
        )
