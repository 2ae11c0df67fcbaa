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
#: What the steps of an average episode cost in all, as a share of the returns' spread.
_IMPATIENCE = 0.02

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
    to last beyond ``longest`` steps, and one that never ends has no final reward.
    """

    def highest(rewards: Array) -> float:
        running = rewards[~last].max(initial=-np.inf)
        final = rewards[last].max(initial=-np.inf)
        if gamma < 1:
            return float(max(final, running / (1 - gamma)))
        if last.all():
            return float(final)
        return float(max(final, 0) + max(running, 0) * longest)

    return -highest(-rewards) + 0.0, highest(rewards)


class Transitions:
    """The logged rewards under a discount, with what they imply about any value.

    If ``impatient`` and undiscounted, each step that does not end the episode pays a small toll.
    """

    def __init__(self, episodes: Episodes, gamma: float, *, impatient: bool = False):
        self.decisions = episodes.decisions
        self.censored = np.flatnonzero(episodes.actions < 0)
        self.rewards = episodes.single_reward("FittedQIteration")
        # Censored episodes may be pieces of one, so their lengths are no limit.
        longest = len(self.rewards) if episodes.censored.any() else int(episodes.lengths.max())
        self.discounts = gamma * (episodes.successors >= 0)
        self.returns = accumulate_backwards(self.rewards, self.discounts)
        rewards, last = self.rewards[self.decisions], episodes.successors[self.decisions] < 0
        self.low, self.high = value_range(rewards, last, gamma, longest)
        self.endless = gamma == 1 and not last.any()
        #: The size of a difference in value that matters.
        self.scale = float(max(self.returns.std(), rewards.std()))
        if self.scale <= 1e-9 * np.abs(rewards).max():  # constant, but for rounding
            self.scale = float(np.abs(rewards).max()) or 1.0
        self.largest = max(-self.low, self.high, self.scale)
        # Undiscounted, putting off a sure outcome ties with taking it, and can be chosen for ever.
        self.toll = 0.0
        if impatient and gamma == 1:
            self.toll = _IMPATIENCE * self.scale / episodes.lengths.mean()

    def targets(self, values: Array, trace_decay: float = 0.0) -> Array:
        """Reward plus the successor's value, or for a share ``trace_decay`` its own target."""
        following = (1 - trace_decay) * np.roll(values, -1) - self.toll
        terms = self.rewards + self.discounts * following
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
    Without ``support``, every action is allowed and none is penalised.

    Attributes
    ----------
    overlap : ndarray of shape (n_decisions,)
        The chance that the clinicians would have done something else, or a little more.
    """

    def __init__(
        self, design: Design, states: States, support: SupportModel | None, min_support: float
    ):
        self.design = design
        if support is None:
            everything = np.arange(design.n_actions)
            tiles = (slice(start, None) for start in range(0, design.n_states, design.tile))
            self._tiles = tuple(_TileChoices(everything, design.actions_in(t), None) for t in tiles)
            self.overlap = np.ones(len(design.decisions))
            return

        def prepare(tile: slice, features: Array) -> tuple[_TileChoices, Array]:
            logged, here = design.actions_in(tile), states.take(design.row_of_state[tile])
            propensity = support.propensity(here, features)
            spread = advantage_spread(propensity, support.leverage(features))
            allowed, doubt = restrict(propensity, spread, here.feasible, min_support)
            actions = np.union1d(np.flatnonzero(allowed.any(axis=0)), logged)
            doubt = np.where(allowed.T[actions], doubt.T[actions], np.inf)
            choices = _TileChoices(actions, np.searchsorted(actions, logged), doubt)
            return choices, propensity.T[logged]

        self._tiles, chosen = zip(*design.map(prepare), strict=True)
        self.overlap = np.maximum(1 - design.at_decisions(list(chosen)), _MIN_OVERLAP, dtype=float)

    def __call__(self, q_values: TileValues, penalty: Array) -> tuple[Array, Array]:
        """The best penalised value on each row, and Q of the logged action at each decision.

        ``penalty`` is each action's price for a unit of doubt.
        """
        design = self.design
        # Zero times an infinite doubt is undefined.
        price: Array = np.maximum(penalty, 1e-30).astype(design.dtype)[:, None]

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
