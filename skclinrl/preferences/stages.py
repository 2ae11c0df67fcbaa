"""A trial's rows, arranged by stage."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from skclinrl._typing import Array
from skclinrl.preferences.design import ColumnDesign, FunctionDesign, States
from skclinrl.trajectories.schema import locator
from skclinrl.trajectories.view import Episodes

Design: TypeAlias = ColumnDesign | FunctionDesign


@dataclass(frozen=True, eq=False)
class Stage:
    """One stage's training rows: its n decisions, sorted by action, and then its censored rows."""

    design: Design
    offered: Array  # (n_actions,) positions in classes_
    states: States  # decisions and censored rows
    taken: Array  # (n,) position in offered
    rewards: Array  # (n, n_rewards)
    successors: Array  # (n,) row of the next stage's states, or -1
    patients: Array  # (n,)

    @property
    def blocks(self) -> list[slice]:
        """The decisions that each block of coefficients is fitted on."""
        if self.states.shared:
            return [slice(0, len(self.taken))]
        edges = np.searchsorted(self.taken, np.arange(len(self.offered) + 1))
        return [slice(start, stop) for start, stop in pairwise(edges)]

    @property
    def logged_features(self) -> Array:
        """The features of each decision's state and action."""
        if self.states.shared:
            return self.states.features[np.arange(len(self.taken)), self.taken]
        return self.states.features[: len(self.taken), 0]

    @property
    def parents(self) -> Array:
        """For each row of the next stage, the decision that led to it."""
        continuing = np.flatnonzero(self.successors >= 0)
        parents = np.empty_like(continuing)
        parents[self.successors[continuing]] = continuing
        return parents

    def continuation(self, values: Array) -> Array:
        """For each decision, its successor's row of ``values``, or zero if the patient left."""
        following = values[self.successors]
        following[self.successors < 0] = 0
        return following


def allowed_actions(feasible: Array | None, offered: Array, X: Any, rows: Array) -> Array:
    """Which of a stage's actions the user's mask allows on ``rows`` of ``X``."""
    if feasible is None:
        return np.ones((len(rows), len(offered)), dtype=bool)
    allowed = feasible[np.ix_(rows, offered)]
    if not allowed.any(axis=1).all():
        place = locator(X)(rows[np.argmin(allowed.any(axis=1))])
        raise ValueError(f"feasible allows none of the stage's actions at {place}. Allow one.")
    return allowed


def arrange_stages(
    X: Any,
    values: Array,
    episodes: Episodes,
    rewards: Array,
    feasible: Array | None,
    choose_design: Callable[[int, Array, Array], Design],
) -> list[Stage]:
    """Split the rows by step. ``choose_design`` takes a stage, its labels and its rows of ``X``.

    If the last step holds only censored rows, it becomes a stage without decisions, whose Q is 0.
    """
    n_classes = len(episodes.classes)
    key = episodes.steps * (n_classes + 1) + episodes.actions % (n_classes + 1)  # censored last
    order = np.argsort(key.astype(np.min_scalar_type(key.max())), kind="stable")
    edges = np.append(0, np.cumsum(np.bincount(episodes.steps)))
    position = np.full(len(order) + 1, -1)  # within its stage; the extra entry maps -1 to -1
    position[order] = np.arange(len(order)) - edges[episodes.steps[order]]

    stages: list[Stage] = []
    for step, (start, stop) in enumerate(pairwise(edges)):
        members = order[start:stop]
        decisions = members[episodes.actions[members] >= 0]
        offered, taken = np.unique(episodes.actions[decisions], return_inverse=True)
        design: Design
        if len(decisions):
            design = choose_design(step, episodes.classes[offered], episodes.rows[decisions])
        else:
            offered = np.arange(n_classes)
            design = ColumnDesign(episodes.classes, offered[:0], [], np.ones(0, dtype=bool))
        rows = episodes.rows[members]
        states = States(design.build(X, values, rows), allowed_actions(feasible, offered, X, rows))
        successors = position[episodes.successors[decisions]]
        patients = episodes.patients[episodes.episode_of_row[decisions]]
        stages.append(
            Stage(design, offered, states, taken, rewards[decisions], successors, patients)
        )
    return stages
