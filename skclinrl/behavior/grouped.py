"""One model of the clinicians for each physician or site."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted, validate_data

from skclinrl._parameters import check_number
from skclinrl._typing import Array
from skclinrl.behavior.base import BehaviorPolicy
from skclinrl.behavior.cross_fitting import fit_behavior, takes_labels
from skclinrl.behavior.decisions import read_decisions
from skclinrl.trajectories.actions import match_labels
from skclinrl.trajectories.columns import plain, read_labels, require_columns
from skclinrl.trajectories.policies import action_probabilities
from skclinrl.trajectories.schema import locator
from skclinrl.trajectories.view import Episodes, read_episodes


@dataclass(frozen=True)
class _Router:
    """Sends each row to its group's model, or to the pooled one."""

    by: Hashable
    estimators: dict[Any, Any]
    sizes: Array
    pooled: Any
    classes: Array

    def proba(self, X: pd.DataFrame) -> Array:
        groups = match_labels(plain(X[self.by]), list(self.estimators))
        features = X.drop(columns=[self.by])
        proba = action_probabilities(self.pooled, features, self.classes).copy()
        for group, model in enumerate(self.estimators.values()):
            if len(rows := np.flatnonzero(groups == group)):
                own = action_probabilities(model, features.iloc[rows], self.classes)
                # The pool counts as one more decision, so an action new to a group is possible.
                proba[rows] = own + (proba[rows] - own) / (self.sizes[group] + 1)
        return proba


class GroupedBehaviorPolicy(BehaviorPolicy):
    """One model of discrete actions for each physician or site, and a pooled one for the rest.

    Small groups, new groups and rows without a group get the pooled model. If the group changes
    within episodes, put :class:`CarryForwardImputer` before this estimator, since each group's
    model sees only its own rows.

    Parameters
    ----------
    model : estimator or None
        A model of the clinicians, or any classifier, alone or in a Pipeline. None means
        :class:`DefaultBehaviorPolicy`.
    by : name
        The column of ``X`` that holds the group. The models do not see it.
    min_group_size : int, default=200
        The decisions that a group needs for a model of its own.

    Attributes
    ----------
    classes_ : ndarray of shape (n_actions,)
    estimators_ : dict
        The fitted model of each group that is large enough.
    pooled_ : estimator
        The model fitted to all groups.

    Examples
    --------
    >>> from skclinrl import make_trajectories
    >>> table = pd.DataFrame({"site": ["north", "south"] * 200, "age": 60, "reward": 0})
    >>> table["drug"] = [1, 0, 1, 0, 1, 0, 0, 1] * 50
    >>> X, y = make_trajectories(table, action="drug", reward="reward")
    >>> GroupedBehaviorPolicy(None, by="site").fit(X, y).predict_proba(X[:2]).round(2).tolist()
    [[0.25, 0.75], [0.75, 0.25]]
    """

    def __init__(self, model: Any, by: Hashable, *, min_group_size: int = 200):
        self.model = model
        self.by = by
        self.min_group_size = min_group_size

    def fit(self, X: pd.DataFrame, y: pd.DataFrame) -> Self:
        """Fit every model, on the ``X`` and ``y`` of :func:`make_trajectories`."""
        check_number("min_group_size", self.min_group_size, 1, integer=True)
        require_columns(X, [self.by], "X")
        validate_data(self, X, skip_check_array=True)
        episodes = read_episodes(y, X)
        episodes.require_discrete(type(self).__name__)
        decisions, features = read_decisions(y, X), X.drop(columns=[self.by])
        groups, names = read_labels(X[self.by], locator(X))
        sizes = np.bincount(groups[decisions.rows] + 1, minlength=len(names) + 1)[1:]
        large = np.flatnonzero(sizes >= self.min_group_size)
        self.pooled_ = fit_behavior(self.model, features, y, episodes)
        self.estimators_ = {
            name: self._fit_group(features, y, episodes, groups[episodes.rows] == group)
            for name, group in zip(names[large].tolist(), large, strict=True)
        }
        router = _Router(self.by, self.estimators_, sizes[large], self.pooled_, decisions.classes)
        return self._store(router, decisions)

    def _fit_group(self, X: pd.DataFrame, y: pd.DataFrame, episodes: Episodes, own: Array) -> Any:
        """Fit to the kept rows marked ``own``, which need not be whole episodes."""
        actions = np.where(own, episodes.actions, -1)
        if self.model is not None and takes_labels(self.model):
            return fit_behavior(self.model, X, y, replace(episodes, actions=actions))
        rows = episodes.rows[actions >= 0]
        # The index tells the model whose decisions these are.
        indexed = y.set_index("patient", append=True) if "patient" in y.columns else y
        return fit_behavior(self.model, X.iloc[rows], indexed["action"].iloc[rows])

    def _read_states(self, X: Any) -> Any:
        check_is_fitted(self)
        require_columns(X, [self.by], "X")
        return X
