"""Rows that a fitted learner is asked about, split by stage."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from skclinrl._typing import Array
from skclinrl.evaluation.rewards import preference_weights
from skclinrl.preferences.design import States
from skclinrl.preferences.exact import ExactSolution, settle_ties
from skclinrl.preferences.stages import allowed_actions
from skclinrl.trajectories.columns import show
from skclinrl.trajectories.features import read_features
from skclinrl.trajectories.policies import feasible_mask, final_step
from skclinrl.trajectories.schema import locator


class Part(NamedTuple):
    """The rows that are at one stage."""

    step: int
    rows: Array  # positions in X
    offered: Array  # positions in classes_
    states: States

    @property
    def cells(self) -> tuple[Array, ...]:
        """This part's place in an array of shape (n_rows, n_classes)."""
        return np.ix_(self.rows, self.offered)


@dataclass(frozen=True, eq=False)
class Query:
    learner: Any
    index: pd.Index
    parts: list[Part]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.index), len(self.learner.classes_)

    def q(self, preference: Any) -> Array:
        """Q of shape (n_rows, n_classes), with -inf where an action is not available."""
        solution, weights = self.learner._solution, weights_at(self.learner, preference)
        q = np.full(self.shape, -np.inf)
        for part in self.parts:
            q[part.cells] = solution.q(part.step, part.states, weights)
        return settle_ties(q, solution.slack @ weights)

    def by_action(self, values: Array) -> pd.DataFrame:
        """A frame with the rows' index and a column per action."""
        return pd.DataFrame(values, self.index, pd.Index(self.learner.classes_, name="action"))


def fitted_learner(model: Any) -> Any:
    """The fitted MultiRewardQLearner inside any Pipelines and searches."""
    learner, _ = final_step(model)
    if not hasattr(learner, "preference_ranges"):
        raise TypeError(
            "This needs a fitted MultiRewardQLearner, alone or at the end of a Pipeline or a "
            f"search; got {type(learner).__name__}."
        )
    check_is_fitted(learner)
    return learner


def weights_at(learner: Any, preference: Any) -> Array:
    """The weight of each scaled reward at ``preference``, or else at the learner's own."""
    preference = learner.preference if preference is None else preference
    return preference_weights(preference, len(learner.reward_names_))


def exact_solution(learner: Any, user: str, remedy: str = "") -> ExactSolution:
    """The least-squares solution, which ``user`` cannot do without."""
    if not isinstance(learner._solution, ExactSolution):
        raise ValueError(f"{user} needs the least-squares model. Fit with regressor=None{remedy}.")
    return learner._solution


def require_two_rewards(learner: Any, user: str) -> None:
    """Refuse a learner whose preferences do not lie on a line."""
    if len(learner.reward_names_) > 2:
        raise ValueError(
            f"{user} needs two rewards, but there are {len(learner.reward_names_)}. Use "
            "ever_best(model, X), or q_values(model, X, preference=[...])."
        )


def index_steps(X: Any) -> Array | None:
    """The ``step`` level of the index, if there is one."""
    index: Any = getattr(X, "index", None)
    return (
        index.get_level_values("step").to_numpy() if "step" in getattr(index, "names", ()) else None
    )


def _read_steps(X: Any, stage: Any, n_rows: int, learner: Any) -> Array:
    n_stages = len(learner._solution.stages)
    steps = index_steps(X) if stage is None else np.asarray(stage)
    if steps is None:
        if learner.n_stages_ > 1:
            raise ValueError(
                "The stage of these rows is unknown, because X has no 'step' index level. Pass "
                'stage=..., or keep the index in a Pipeline with set_output(transform="pandas").'
            )
        steps = np.array(0)
    if steps.shape not in ((), (n_rows,)) or steps.dtype.kind not in "iuf":
        raise ValueError(f"stage must be one integer, or one for each of the {n_rows} rows.")
    steps = np.broadcast_to(steps, n_rows)
    unknown = ~((steps >= 0) & (steps < n_stages) & (steps % 1 == 0))
    if unknown.any():
        row = int(unknown.argmax())
        raise ValueError(
            f"There is no model for stage {show(steps[row])}, at {locator(X)(row)}: the training "
            f"data have stages 0 to {learner.n_stages_ - 1}, numbered like the 'step' level."
        )
    return steps.astype(np.intp)


def read_query(model: Any, X: Any, stage: Any) -> Query:
    """Pass ``X`` through the steps before the learner, check it, and split it by stage."""
    learner = fitted_learner(model)
    _, seen = final_step(model, X)
    values = read_features(learner, seen, reset=False, allow_nan=True)
    steps = _read_steps(X, stage, len(values), learner)
    feasible = feasible_mask(learner.feasible, seen, learner.classes_)
    parts = []
    for step in np.flatnonzero(np.bincount(steps)).tolist():
        rows, fitted = np.flatnonzero(steps == step), learner._solution.stages[step]
        allowed = allowed_actions(feasible, fitted.offered, X, rows)
        states = States(fitted.design.build(seen, values, rows), allowed)
        parts.append(Part(step, rows, fitted.offered, states))
    index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(values))
    return Query(learner, index, parts)
