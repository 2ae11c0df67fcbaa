"""Checks of what a display or a report is given."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from skclinrl._typing import Array
from skclinrl.evaluation import PolicyEvaluation, WISEvaluator
from skclinrl.preferences.aid import read_groups
from skclinrl.preferences.query import fitted_learner, index_steps
from skclinrl.reporting.labels import action_names
from skclinrl.trajectories.policies import final_step
from skclinrl.trajectories.view import take_rows

Evaluations: TypeAlias = PolicyEvaluation | Mapping[Any, PolicyEvaluation]


def check_evaluation(result: Any) -> PolicyEvaluation:
    """``result``, if it is one."""
    if not isinstance(result, PolicyEvaluation):
        raise TypeError(
            f"This needs the result of evaluator.evaluate(X, y); got {type(result).__name__}."
        )
    return result


def named_evaluations(results: Evaluations) -> dict[Any, PolicyEvaluation]:
    """One result or several, by name, which must share the clinicians' value."""
    named = results if isinstance(results, Mapping) and results else {"policy": results}
    checked = {name: check_evaluation(result) for name, result in named.items()}
    baselines = [result.behavior_value for result in checked.values()]
    if not np.allclose(baselines, baselines[0]):
        raise ValueError(
            "These results disagree on the clinicians' value, so they cannot share a figure. "
            "Evaluate every policy on the same episodes, with the same gamma and rewards."
        )
    return checked


def policy_of(model: Any) -> Any:
    """The fitted policy of an evaluator, also inside a search; any other model as it is."""
    evaluator, _ = final_step(model)
    return getattr(evaluator, "policy_", model) if isinstance(evaluator, WISEvaluator) else model


@dataclass(frozen=True, eq=False)
class StageRows:
    """The rows of ``X`` at one stage of a trial, as the learner sees them."""

    learner: Any
    stage: int
    X: Any  # all the rows, as given
    seen: Any  # all the rows, after a Pipeline's earlier steps
    rows: Array

    @classmethod
    def read(cls, model: Any, X: Any, stage: int | None) -> "StageRows":
        """By default the earliest stage. Without a ``step`` level, all rows are at ``stage``."""
        evaluator, inner = final_step(model, X)
        # All the rows go through a Pipeline, whose steps may look back along an episode.
        learner, seen = fitted_learner(policy_of(model)), final_step(policy_of(evaluator), inner)[1]
        steps = index_steps(X)
        if steps is None:
            if stage is None and learner.n_stages_ > 1:
                raise ValueError("X has no 'step' index level, so pass stage=... for its rows.")
            steps = np.full(len(X), stage or 0)
        stage = int(steps.min(initial=learner.n_stages_)) if stage is None else stage
        if stage not in steps:
            raise ValueError(f"X has no rows at stage {stage}; it has {np.unique(steps).tolist()}.")
        return cls(learner, stage, X, seen, np.flatnonzero(steps == stage))

    @cached_property
    def names(self) -> dict[str, str]:
        """Readable names by label, both as text, for the actions that the stage offers."""
        counts = self.learner.action_counts_
        names = pd.Series(action_names(counts.columns), counts.columns.map(str))
        return names[counts.loc[self.stage].to_numpy() > 0].to_dict()

    def ask(self, method: str, members: Any = slice(None), **options: Any) -> Any:
        """Call one of the learner's methods on these rows, or on some of them."""
        rows = take_rows(self.seen, self.rows[members])
        return getattr(self.learner, method)(rows, stage=self.stage, **options)

    def groups(self, groups: Any, n_groups: int) -> tuple[Array, pd.Index]:
        """Each row's group and the groups' names, as in :func:`decision_aid`."""
        return read_groups(self.X, groups, self.rows, n_groups)
