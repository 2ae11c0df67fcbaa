"""Tables of evaluations: across policies and methods, subgroups, and preferences."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from skclinrl._parameters import check_choice
from skclinrl._runtime import progress
from skclinrl._typing import Array
from skclinrl.evaluation.cohort import Cohort
from skclinrl.evaluation.inference import infer
from skclinrl.evaluation.settings import METHODS, MODEL_TRUSTING, Settings
from skclinrl.evaluation.weighting import Weighting
from skclinrl.evaluation.weights import effective_sample_size, relative_weights
from skclinrl.trajectories.columns import read_labels, refuse, require_columns
from skclinrl.trajectories.policies import final_step
from skclinrl.trajectories.schema import locator

_VALUE = ("value", "lower_bound", "upper_bound")
_GAIN = ("gain", "gain_lower_bound", "gain_upper_bound")
_COLUMNS = [*_VALUE, *_GAIN, "effective_sample_size"]
_MODEL_METHODS = ("wdr", "dr", *MODEL_TRUSTING)
_MAX_MODELLED_CONSTANTS = 10
MAX_SUBGROUPS = 100


@dataclass(frozen=True, eq=False)
class _FixedPolicy:
    """The same distribution in every state."""

    classes_: Array
    proba: Array

    def predict_proba(self, X: Any) -> Array:
        return np.tile(self.proba, (len(X), 1))


@dataclass(frozen=True, eq=False)
class _AtPreference:
    """A learner of several rewards, acting at one preference."""

    learner: Any
    preference: Any

    @property
    def classes_(self) -> Array:
        return self.learner.classes_

    def predict_proba(self, X: Any) -> Array:
        learner, X = final_step(self.learner, X)
        return learner.predict_proba(X, preference=self.preference)


def _row(weighting: Weighting, method: str) -> list[float]:
    size = effective_sample_size(relative_weights(weighting.clipped_log_weights))
    if not weighting.has_weight:
        return [np.nan] * len(_VALUE + _GAIN) + [size]
    gain = (0.0, 0.0, 0.0)
    if not weighting.is_clinicians:
        gain = infer(weighting, Weighting(weighting.cohort), method)
    return [*infer(weighting, None, method), *gain, size]


def compare(
    cohort: Cohort, policies: dict[str, Any], methods: Sequence[str] | None, baselines: bool
) -> pd.DataFrame:
    """See :meth:`WISEvaluator.compare`."""
    classes, doses = cohort.episodes.classes, bool(cohort.episodes.dose_names)
    if methods is None:
        methods = [method for method in METHODS if not (doses and method in _MODEL_METHODS)]
    methods = [methods] if isinstance(methods, str) else methods
    for method in methods:
        check_choice("method", method, METHODS)
    plan = [("clinicians", None, ["mean"]), *((name, p, methods) for name, p in policies.items())]
    if baselines and not doses:
        uniform = np.full(len(classes), 1 / len(classes))
        plan.append(("random", _FixedPolicy(classes, uniform), methods))
        if len(classes) > _MAX_MODELLED_CONSTANTS:
            methods = [method for method in methods if method not in _MODEL_METHODS] or ["wis"]
        for label, certain in zip(classes, np.eye(len(classes)), strict=True):
            plan.append((f"always {label}", _FixedPolicy(classes, certain), methods))
    if len({name for name, _, _ in plan}) < len(plan):
        raise ValueError("Name the policies other than 'clinicians', 'random' and 'always ...'.")
    rows: dict[tuple[str, str], list[float]] = {}
    for name, policy, its_methods in progress(plan, "Policies", cohort.settings.verbose):
        weighting = Weighting(cohort, policy)
        rows |= {(name, method): _row(weighting, method) for method in its_methods}
    index = pd.MultiIndex.from_tuples(rows, names=["policy", "method"])
    return pd.DataFrame(rows.values(), index, _COLUMNS)


def by_subgroup(cohort: Cohort, policy: Any, by: Any) -> pd.DataFrame:
    """See :meth:`WISEvaluator.evaluate_subgroups`."""
    X, episodes, settings = cohort.X, cohort.episodes, cohort.settings
    if np.ndim(by) == 0:
        require_columns(X, [by], "X")
        by = X[by]
    if len(by) != len(X):
        raise ValueError(f"by has {len(by)} values for {len(X)} rows. Give one for each row of X.")
    if isinstance(by, pd.Series) and hasattr(X, "iloc") and by.index.names == X.index.names:
        by = by.reindex(X.index)
    first = pd.Series(by).iloc[episodes.rows[episodes.offsets[:-1]]]
    codes, groups = read_labels(first, locator(first))
    refuse(codes < 0, first, locator(first), "is missing", "Give these a group of their own.")
    if len(groups) > MAX_SUBGROUPS:
        raise ValueError(
            f"by has {len(groups)} values; the limit is {MAX_SUBGROUPS}. Bin it, with pd.cut."
        )
    settings = replace(
        settings,
        confidence_level=1 - (1 - settings.confidence_level) / len(groups),
        n_bootstrap=settings.n_bootstrap * len(groups),
        return_range=settings.return_range or _proper(cohort.return_range),
    )
    rows = [
        _row(Weighting(cohort.subset(codes == code, settings), policy), settings.method)
        for code in range(len(groups))
    ]
    table = pd.DataFrame(rows, groups.rename(first.name), _COLUMNS)
    return table.assign(n_episodes=np.bincount(codes))


def _proper(limits: tuple[float, float]) -> tuple[float, float] | None:
    return limits if limits[0] < limits[1] else None


def trace_preferences(
    model: Any,
    X: Any,
    y: pd.DataFrame,
    preferences: Any = None,
    *,
    behavior_policy: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """Each reward's held-out value under the policy learnt for each preference.

    Parameters
    ----------
    model : fitted :class:`MultiRewardQLearner`, alone or in a Pipeline, a search or an evaluator
        An evaluator also supplies its settings and its model of the clinicians.
    X, y : DataFrame
        Held-out episodes with several rewards.
    preferences : list, optional
        By default 0, 0.1, ..., 1, for two rewards.
    behavior_policy : fitted policy, optional
        By default ``y["propensity"]``, or else the default model, cross-fitted on these data.
    **options
        Parameters of :class:`WISEvaluator`, such as ``mixing`` or ``method``.

    Returns
    -------
    DataFrame
        One line per ``preference`` and ``reward``, with the value, the gain over the clinicians
        and their bounds, in that reward's own units.
    """
    if hasattr(model, "_held_out"):
        cohort, model = model._held_out(X, y), model.policy_
        settings = replace(cohort.settings, **options)
    else:
        settings = Settings(**options)
        cohort = Cohort(X, y, settings, behavior_policy=behavior_policy, policy=model)
    names = cohort.episodes.reward_names
    if len(names) < 2 or (preferences is None and len(names) > 2):
        raise ValueError(
            f"y has the reward(s) {list(names)}. Tracing needs at least two, and with more than "
            "two a list of preference vectors."
        )
    # One range cannot describe every reward, so each is taken from the data.
    settings = replace(settings, return_range=None)
    cohorts = [cohort.with_reward(weights, settings) for weights in np.eye(len(names))]
    rows = []
    for preference in np.arange(11) / 10 if preferences is None else preferences:
        label = preference if np.ndim(preference) == 0 else tuple(preference)
        for name, single in zip(names, cohorts, strict=True):
            weighting = Weighting(single, _AtPreference(model, preference))
            rows.append([label, name, *_row(weighting, settings.method)])
    return pd.DataFrame(rows, columns=["preference", "reward", *_COLUMNS])
