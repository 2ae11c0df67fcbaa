"""Fit and query anything that has ``classes_`` and ``predict_proba`` as a policy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skclinrl._typing import Array
from skclinrl.trajectories.actions import match_labels
from skclinrl.trajectories.columns import show
from skclinrl.trajectories.features import find_categories
from skclinrl.trajectories.schema import locator
from skclinrl.trajectories.view import Episodes, count_rows, read_episodes, take_rows


class RelabelledClassifier(BaseEstimator):
    """A classifier fitted on codes, because it would refuse labels such as 0.5 and 2.5."""

    def __init__(self, classifier: Any):
        self.classifier = classifier

    def fit(self, X: Any, y: pd.Series) -> "RelabelledClassifier":
        self.classes_, codes = np.unique(y, return_inverse=True)
        self.classifier_ = clone(self.classifier).fit(X, pd.Series(codes, index=y.index))
        return self

    def predict_proba(self, X: Any) -> Array:
        return self.classifier_.predict_proba(X)

    def predict(self, X: Any) -> Array:
        return self.classes_[self.classifier_.predict(X)]


def is_frozen(model: Any) -> bool:
    """Whether fitting leaves the policy as it is: frozen, or a plain object without ``fit``."""
    if isinstance(model, Pipeline):
        return is_frozen(model[-1])
    return isinstance(model, FrozenEstimator) or not hasattr(model, "fit")


def fit_policy(model: Any, X: Any, y: pd.DataFrame, episodes: Episodes | None = None) -> Any:
    """A fitted clone of ``model``. Classifiers get the action labels; our estimators get ``y``."""
    if isinstance(model, FrozenEstimator) or not hasattr(model, "fit"):
        return model
    if not (hasattr(model, "__sklearn_tags__") and is_classifier(model)):
        fitted = clone(model, safe=False)
        fitted.fit(X, y)
        return _check_search(fitted)
    episodes = read_episodes(y, X) if episodes is None else episodes
    episodes.require_discrete(f"The classifier {type(model).__name__}")
    rows = episodes.rows[episodes.decisions]
    # The index lets a search inside the classifier split with EpisodeKFold.
    index = (y.set_index("patient", append=True) if "patient" in y.columns else y).index[rows]
    labels = pd.Series(episodes.classes[episodes.actions[episodes.decisions]], index, name="action")
    if labels.dtype.kind == "f" and (episodes.classes % 1 != 0).any():
        model = RelabelledClassifier(model)
    try:
        fitted = clone(model).fit(take_rows(X, rows), labels)
    except ValueError as error:
        if "could not convert string" not in str(error) or not (worded := find_categories(X)):
            raise
        raise ValueError(
            f"The classifier needs numbers, but {[X.columns[i] for i in worded]} hold categories. "
            "Encode them before it, with scikit-learn's OneHotEncoder or pandas.get_dummies."
        ) from error
    return _check_search(fitted)


def _check_search(fitted: Any) -> Any:
    """scikit-learn turns a scorer's errors into NaN, and then calls the first candidate best."""
    if np.isnan(getattr(fitted, "best_score_", 0.0)):
        raise ValueError(
            "The search could not score any candidate, so it chose none. wis_scorer needs "
            "y = cross_fit_propensity(model, X, y); for another cause, set error_score='raise'."
        )
    return fitted


def final_step(model: Any, X: Any = None) -> tuple[Any, Any]:
    """The estimator inside any Pipelines, searches and frozen wrappers, and ``X`` as it sees it."""
    while True:
        if isinstance(model, FrozenEstimator):
            model = model.estimator
        elif isinstance(model, Pipeline):
            for _, step in model.steps[:-1]:
                if X is not None and step is not None and step != "passthrough":
                    X = step.transform(X)
            model = model[-1]
        elif hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        else:
            return model, X


def call_final_step(model: Any, method: str, X: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a method that Pipelines and searches do not forward."""
    estimator, X = final_step(model, X)
    if not hasattr(estimator, method):
        raise TypeError(
            f"{type(estimator).__name__} has no method {method!r}. Pass a fitted estimator that "
            "has one, alone or at the end of a Pipeline or a search."
        )
    return getattr(estimator, method)(X, *args, **kwargs)


def predict_distribution(policy: Any, X: Any) -> Array:
    """``predict_proba``, checked to be a distribution over ``classes_`` in every row."""
    if not hasattr(policy, "predict_proba"):
        raise TypeError(f"A policy needs classes_ and predict_proba; got {policy!r}.")
    proba = np.asarray(policy.predict_proba(X), dtype=float)
    if proba.shape != (count_rows(X), len(policy.classes_)):
        raise ValueError(
            f"predict_proba returned shape {proba.shape}; it needs a row for each of the "
            f"{count_rows(X)} rows and a column for each of the {len(policy.classes_)} classes_."
        )
    valid = np.abs(proba @ np.ones(proba.shape[1]) - 1) < 1e-4
    if not valid.all() or proba.min() < 0:
        row = int(np.argmin(valid & (proba >= 0).all(axis=1)))
        raise ValueError(
            f"predict_proba of {type(policy).__name__} is not a distribution at "
            f"{locator(X)(row)}. Its rows must be non-negative and sum to 1."
        )
    return proba


def align_actions(values: Array, labels: Any, classes: Array) -> Array:
    """Reorder columns from ``labels`` to ``classes``, with zeros for classes that are absent."""
    positions = match_labels(classes, labels)
    if np.array_equal(positions, np.arange(values.shape[1])):
        return values
    return np.where(positions >= 0, values[:, positions], 0)


def action_probabilities(policy: Any, X: Any, classes: Array) -> Array:
    """The policy's probability of each of ``classes``, matched by label.

    Rows sum to less than 1 where the policy gives mass to other actions.
    """
    proba = predict_distribution(policy, X)
    ours, theirs = (np.asarray(c, dtype=object)[0] for c in (classes, policy.classes_))
    if isinstance(ours, str) != isinstance(theirs, str):
        raise ValueError(
            f"The policy's actions, such as {show(theirs)}, cannot match the logged ones, such "
            f"as {show(ours)}. Fit it on the labels in y['action']."
        )
    return align_actions(proba, policy.classes_, classes)


def all_classes(*policies: Any) -> Array:
    """The sorted labels that any of the fitted policies knows."""
    labels = [pd.Index(np.asarray(policy.classes_)) for policy in policies]
    return labels[0].append(labels[1:]).unique().sort_values().to_numpy()


def own_decisions(policy: Any, X: Any, classes: Array) -> tuple[Array, Array]:
    """The chance that the policy decides each row itself, and its distribution when it does.

    A policy that leaves some decisions to the clinicians says so through ``predict_departure``,
    which returns both. Its model of the clinicians then plays no part in its value.
    """
    estimator, _ = final_step(policy)
    if not hasattr(estimator, "predict_departure"):
        return np.ones(count_rows(X)), action_probabilities(policy, X, classes)
    share, proba = call_final_step(policy, "predict_departure", X)
    return share, align_actions(proba, estimator.classes_, classes)


def log_of_chosen(proba: Array, actions: Array) -> Array:
    """The log probability of each row's action; 0 on censored rows, whose action is -1."""
    with np.errstate(divide="ignore"):
        return np.where(actions >= 0, np.log(proba[np.arange(len(actions)), actions]), 0.0)


def logged_log_probability(policy: Any, X: Any, episodes: Episodes) -> Array:
    """The log probability, or density, of the logged action on each kept row of ``episodes``.

    A policy over doses has ``log_density(X, doses, labels)``, where ``doses`` has a column per
    dose and ``labels`` holds the discrete part of each action.
    """
    X = episodes.take(X)
    if not episodes.dose_names:
        return log_of_chosen(action_probabilities(policy, X, episodes.classes), episodes.actions)
    labels = episodes.classes[episodes.actions]
    density = call_final_step(policy, "log_density", X, episodes.doses, labels)
    return np.where(episodes.actions >= 0, density, 0.0)


def draw_actions(proba: Array, rng: np.random.Generator) -> Array:
    """One column position per row, drawn with that row's probabilities."""
    cumulative = np.cumsum(proba, axis=1)
    return (cumulative <= rng.random((len(proba), 1)) * cumulative[:, -1:]).sum(axis=1)


def feasible_mask(feasible: Callable[[Any], Any] | None, X: Any, classes: Array) -> Array | None:
    """Which of ``classes`` a user's rule allows in each row of ``X``; None without a rule.

    The rule returns a DataFrame or a dict of booleans by action label, in which an action that is
    not named is always allowed, or an array with a column for each of ``classes``.
    """
    if feasible is None:
        return None
    answer = feasible(X)
    mask = np.ones((count_rows(X), len(classes)), dtype=bool)
    if isinstance(answer, pd.DataFrame | dict):
        positions = match_labels(list(answer), classes)
        if len(positions) and (positions < 0).all() and len(classes) > 1:
            ours = isinstance(classes[0], str)
            if any(isinstance(label, str) != ours for label in answer):
                raise ValueError(f"feasible must name actions as in y, such as {show(classes[0])}.")
        for label, position in zip(answer, positions, strict=True):
            if position >= 0:
                mask[:, position] = np.asarray(answer[label], dtype=bool)
    elif np.shape(answer) == mask.shape:
        mask = np.asarray(answer, dtype=bool)
    else:
        raise ValueError(
            f"feasible returned shape {np.shape(answer)}, not {mask.shape}. Return a DataFrame "
            "with action labels as columns, which also works when a fold lacks an action."
        )
    if not mask.any(axis=1).all():
        row = int(np.argmin(mask.any(axis=1)))
        raise ValueError(f"feasible allows no logged action at {locator(X)(row)}. Allow one.")
    return mask
