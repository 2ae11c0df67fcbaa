"""Propensities from a model that did not see the patient."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed

from skclinrl._runtime import progress
from skclinrl._typing import Array
from skclinrl.behavior.base import TINY
from skclinrl.behavior.default import DefaultBehaviorPolicy
from skclinrl.trajectories.policies import (
    action_probabilities,
    fit_policy,
    is_frozen,
    log_of_chosen,
    logged_log_probability,
)
from skclinrl.trajectories.schema import locator
from skclinrl.trajectories.splitting import EpisodeKFold
from skclinrl.trajectories.view import Episodes, patient_codes, read_episodes, take_rows


def repair_zeros(proba: Array, actions: Array) -> Array:
    """Replace the zeros that the logged ``actions`` refute by the rate at which they do so.

    Among the rows where the model rules an action out, the share in which it was taken anyway is
    the maximum-likelihood estimate of its probability there. Rows that gain probability are
    normalised again; all others, and zeros that are never refuted, stay exactly as they were.
    """
    decided = np.flatnonzero(actions >= 0)
    refuted = actions[decided][proba[decided, actions[decided]] == 0]
    if not len(refuted):
        return proba
    columns, n_refuted = np.unique(refuted, return_counts=True)
    zeros = proba[:, columns] == 0
    added = zeros * (n_refuted / zeros[decided].sum(axis=0))
    totals = 1 + added.sum(axis=1, keepdims=True)
    repaired = proba / totals
    repaired[:, columns] += added / totals
    return repaired


def _probabilities(model: Any, X: Any, episodes: Episodes) -> Array:
    proba = action_probabilities(model, episodes.take(X), episodes.classes)
    return repair_zeros(proba, episodes.actions)


def behavior_probabilities(model: Any, X: Any, episodes: Episodes) -> tuple[Array, Array | None]:
    """Apply a fitted model of the clinicians, so that no logged action has probability zero.

    Returns the log propensity of each kept row (0 on censored ones), and the probabilities of
    ``episodes.classes`` on those rows, which are None for doses. See :func:`repair_zeros`.
    """
    if not episodes.dose_names:
        proba = _probabilities(model, X, episodes)
        return log_of_chosen(proba, episodes.actions), proba
    log_density = logged_log_probability(model, X, episodes)
    if not np.isfinite(log_density).all():
        row = episodes.rows[np.argmin(np.isfinite(log_density))]
        raise ValueError(
            f"The behaviour model gives no positive, finite density to the dose at "
            f"{locator(X)(row)}. Use one that covers every dose, such as DefaultBehaviorPolicy."
        )
    return log_density, None


def fit_behavior(model: Any, X: Any, y: pd.DataFrame, episodes: Episodes | None = None) -> Any:
    """``fit_policy``, with the default model for None and no error for a lone action."""
    if model is None:
        model = DefaultBehaviorPolicy()
    elif takes_labels(model):
        episodes = read_episodes(y, X) if episodes is None else episodes
        if np.ptp(episodes.actions[episodes.decisions]) == 0 and not episodes.dose_names:
            model = DummyClassifier()  # most classifiers would refuse
    return fit_policy(model, X, y, episodes)


def takes_labels(model: Any) -> bool:
    """Whether ``model`` is a classifier that is still to be fitted."""
    return not is_frozen(model) and hasattr(model, "__sklearn_tags__") and is_classifier(model)


def _fit_fold(model: Any, X: Any, y: pd.DataFrame, train: Array, test: Episodes) -> Array:
    """The propensity and the likeliest action's probability on the kept rows of ``test``."""
    fitted = fit_behavior(model, take_rows(X, train), y.iloc[train])
    if test.dose_names:
        return np.exp(behavior_probabilities(fitted, X, test)[0]).clip(TINY)[None]
    proba = _probabilities(fitted, X, test)
    found = np.stack([proba[np.arange(len(proba)), test.actions], proba.max(axis=1)])
    return np.where(test.actions >= 0, found.clip(max=1), 1.0)


def patient_folds(
    cv: Any, X: Any, y: pd.DataFrame, episodes: Episodes
) -> list[tuple[Array, Episodes]]:
    """Each fold's training rows and test episodes, checked to keep patients apart."""
    patients = patient_codes(y)
    n_patients = int(patients.max()) + 1
    if cv is None:
        cv = min(5, max(n_patients, 2))
    cv = EpisodeKFold(int(cv)) if isinstance(cv, Integral) else check_cv(cv)
    takes_groups = get_routing_for_object(cv).consumes("split", ["groups"])
    folds, times_tested = [], np.zeros(len(y), dtype=int)
    remedy = "Use cv=EpisodeKFold(...), or a number of folds."
    for split in cv.split(X, y, patients) if takes_groups else cv.split(X, y):
        train, test = (np.arange(len(y))[rows] for rows in split)
        tested = np.bincount(patients[test], minlength=n_patients)
        parted = (tested > 0) & (tested < np.bincount(patients))
        parted[patients[train]] |= tested[patients[train]] > 0
        if parted.any():
            row = int(parted[patients].argmax())
            raise ValueError(
                f"cv splits an episode or a patient, near {locator(y)(row)}, "
                f"so the model would see the decisions that it has to predict. {remedy}"
            )
        times_tested[test] += 1
        keep = tested[patients[episodes.rows[episodes.offsets[:-1]]]] > 0
        if keep.any():
            folds.append((train, episodes.subset(keep)))
    if (times_tested != 1).any():
        raise ValueError(f"cv must put every row in exactly one test set. {remedy}")
    return folds


def cross_fit_propensity(
    model: Any,
    X: Any,
    y: pd.DataFrame,
    *,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: bool | int = False,
) -> pd.DataFrame:
    """Estimate each logged action's probability with a model fitted on other patients.

    Where a model gives probability zero to an action that was taken, as trees do and as any
    model does for an action absent from its training fold, those zeros are replaced by the rate
    at which that action was taken despite them. Other probabilities are the model's own.

    Parameters
    ----------
    model : estimator or None
        A model of the clinicians, or any classifier, alone or in a Pipeline or a search. None
        means :class:`DefaultBehaviorPolicy`.
    X, y : DataFrame
        From :func:`make_trajectories`, in any row order.
    cv : int, splitter or iterable of (train, test), optional
        It must keep each patient in one fold. By default, five folds, or one per patient if
        there are fewer.
    n_jobs : int, optional
        Folds to fit at once, through joblib.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    DataFrame
        A copy of ``y`` with ``propensity`` (a density for doses, and 1 on censored rows),
        ``propensity_estimated`` and, for discrete actions, ``likeliest_propensity``, the largest
        probability of any action on that row.

    Examples
    --------
    >>> from skclinrl import make_trajectories
    >>> table = pd.DataFrame({"age": 60, "drug": ["a", "b", "b", "b"] * 25, "reward": 0})
    >>> X, y = make_trajectories(table, action="drug", reward="reward")
    >>> cross_fit_propensity(None, X, y)["propensity"].round(2).tolist()[:2]
    [0.25, 0.75]
    """
    if isinstance(y, pd.DataFrame):  # old propensities are replaced, so they need not be valid
        stale = ["propensity", "propensity_estimated", "likeliest_propensity"]
        y = y.drop(columns=stale, errors="ignore")
    episodes = read_episodes(y, X)
    folds = patient_folds(cv, X, y, episodes)
    results = Parallel(n_jobs=n_jobs, return_as="generator")(
        delayed(_fit_fold)(model, X, y, train, test) for train, test in folds
    )
    names = ["propensity"] if episodes.dose_names else ["propensity", "likeliest_propensity"]
    # Rows of severed episodes, which every estimator leaves out, stay empty.
    columns = np.full((len(names), len(y)), np.nan)
    for result, (_, test) in zip(
        progress(results, "Cross-fitting", verbose, len(folds)), folds, strict=True
    ):
        columns[:, test.rows] = result
    return y.assign(**dict(zip(names, columns, strict=True)), propensity_estimated=True)
