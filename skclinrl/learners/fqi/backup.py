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
    propensity, leverage : ndarray of shape (n_decisions,)
        Of the logged action and its state; only with a ``support`` model.
    """

    def __init__(
        self, design: Design, states: States, support: SupportModel | None, min_support: float
    ):
        self.design = design
        leverage = np.empty(design.n_states)

        def prepare(tile: slice, features: Array) -> tuple[_TileChoices, Array]:
            logged, rows = design.actions_in(tile), design.row_of_state[tile]
            if support is None:
                if states.feasible is None:
                    return _TileChoices(np.arange(design.n_actions), logged, None), logged
                allowed, doubt, chosen = states.feasible[rows], np.float32(0), logged
            else:
                here = states.take(rows)
                propensity = support.propensity(here, features)
                leverage[tile] = support.leverage(features)
                spread = advantage_spread(propensity, leverage[tile].astype(design.dtype))
                allowed, doubt = restrict(propensity, spread, here.feasible, min_support)
                chosen = propensity.T[logged]
            actions = np.union1d(np.flatnonzero(allowed.any(axis=0)), logged)
            doubt = np.where(allowed, doubt, np.float32(np.inf)).T[actions]
            return _TileChoices(actions, np.searchsorted(actions, logged), doubt), chosen

        self._tiles, chosen = zip(*design.map(prepare), strict=True)
        if support is not None:
            self.propensity = design.at_decisions(list(chosen))
            self.leverage = leverage[design.state_of_row[design.decisions]]

    def __call__(self, q_values: TileValues, penalty: float) -> tuple[Array, Array]:
        """The best penalised value on each row, and Q of the logged action at each decision."""
        design = self.design
        penalty = max(float(penalty), 1e-30)  # zero times an infinite doubt is undefined

        def work(tile: slice, features: Array) -> tuple[Array, Array]:
            choices = self._tiles[tile.start // design.tile]
            q = q_values(tile, features, choices.actions)
            logged = q[choices.logged]
            if choices.doubt is not None:
                q -= penalty * choices.doubt
            return q.max(axis=0), logged

        best, logged = zip(*design.map(work), strict=True)
        return (
            np.concatenate(best, dtype=float)[design.state_of_row],
            design.at_decisions(list(logged)),
        )
