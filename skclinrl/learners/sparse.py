"""Follow the clinicians, except in a few states where the evidence is strong."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted, validate_data

from skclinrl._parameters import check_number
from skclinrl._typing import Array, Seed
from skclinrl.learners.deferring import DeferringPolicy
from skclinrl.learners.fqi import FittedQIteration, action_evidence
from skclinrl.trajectories.policies import call_final_step, fit_policy
from skclinrl.trajectories.schema import episode_order, has_episode_index
from skclinrl.trajectories.view import count_rows, read_episodes


class SparseDepartures(DeferringPolicy):
    """Depart from the clinicians at most ``budget`` times per episode, where the case is strongest.

    An action qualifies when the lower bound on its advantage is above zero. Qualifying rows are
    ranked by that bound per unit of noise that the departure adds to importance weights, and the
    bar is set so that training episodes average at most ``budget`` of them. Few departures keep
    the weights mild however long the episodes are, and give clinicians a short list to review.

    Parameters
    ----------
    learner : estimator, optional
        A :class:`FittedQIteration`, the default, or a Pipeline or search that ends in one.
    budget : int or None, default=5
        The most departures in an episode. They are counted over the rows that ``X`` holds, so pass
        each episode from its start, with its index. None lifts the limit.
    confidence_level : float, default=0.95
        Of the one-sided bound on each advantage.
    random_state : int, optional
        For the default learner.

    Attributes
    ----------
    learner_ : estimator
    threshold_ : float
        The strength of evidence that a departure needs.
    classes_ : ndarray

    Examples
    --------
    >>> from skclinrl import make_trajectories
    >>> table = pd.DataFrame({"ill": [0, 0, 1, 1] * 99, "drug": [*"abab"] * 99})
    >>> table["relief"] = (table["ill"] == 1) & (table["drug"] == "b")
    >>> X, y = make_trajectories(table, action="drug", reward="relief")
    >>> listed = SparseDepartures(random_state=0).fit(X, y).list_departures(X)
    >>> set(listed["action"]), set(X.loc[listed.index, "ill"])
    ({'b'}, {1.0})
    """

    def __init__(
        self,
        learner: Any = None,
        *,
        budget: int | None = 5,
        confidence_level: float = 0.95,
        random_state: Seed = None,
    ):
        self.learner = learner
        self.budget = budget
        self.confidence_level = confidence_level
        self.random_state = random_state

    def fit(self, X: Any, y: pd.DataFrame) -> Self:
        """Fit the learner, and set the bar for departing."""
        if self.budget is not None:
            check_number("budget", self.budget, 0, integer=True)
        check_number("confidence_level", self.confidence_level, 0.5, 1)
        episodes = read_episodes(y, X)
        learner = self.learner
        if learner is None:
            learner = FittedQIteration(random_state=self.random_state)
        self.learner_ = fit_policy(learner, X, y, episodes)
        validate_data(self, X, skip_check_array=True)
        self.classes_ = np.asarray(self.learner_.classes_)
        self.threshold_, self._one_step = 0.0, episodes.lengths.max() == 1
        if self.budget is not None:
            strengths = self._cases(episodes.take(X))["strength"].to_numpy()
            allowance = self.budget * episodes.n_episodes
            if allowance < len(strengths):
                # Just under the cut, so that states which tie there still depart.
                cut = -np.partition(-strengths, allowance)[allowance]
                self.threshold_ = max(float(cut), 0.0) * (1 - 1e-4)
        return self

    def _cases(self, X: Any) -> pd.DataFrame:
        """The best case for departing on each row."""
        evidence = action_evidence(self.learner_, X)
        bound = evidence.advantage - ndtri(self.confidence_level) * evidence.standard_error
        propensity = evidence.propensity.clip(1e-6, 0.99)
        strength = np.where(evidence.allowed, bound * np.sqrt(propensity / (1 - propensity)), -1)
        best = np.arange(len(strength)), strength.argmax(axis=1)
        return pd.DataFrame(
            {
                "action": best[1],
                "usual_action": evidence.propensity.argmax(axis=1),
                "propensity": evidence.propensity[best],
                "advantage": evidence.advantage[best],
                "standard_error": evidence.standard_error[best],
                "strength": strength[best],
            }
        )

    def _departures(self, X: Any) -> pd.DataFrame:
        """The cases that depart, indexed by row position."""
        check_is_fitted(self)
        cases = self._cases(X)
        departs = cases["strength"].to_numpy() > self.threshold_
        if self.budget is None:
            return cases[departs]
        if not has_episode_index(X):
            if self._one_step:
                return cases[departs & (self.budget > 0)]
            raise ValueError(
                "The budget is per episode, so X needs its episode index. Call "
                'set_output(transform="pandas") on the Pipeline, or pass it as the learner.'
            )
        order, episodes, _ = episode_order(X.index)
        rows = np.arange(count_rows(X)) if order is None else order
        spent = pd.Series(departs[rows]).groupby(episodes).cumsum().to_numpy()
        return cases.iloc[np.sort(rows[departs[rows] & (spent <= self.budget)])]

    def predict_departure(self, X: Any) -> tuple[Array, Array]:
        """1 on the rows that depart and 0 elsewhere, and the action taken there, one-hot."""
        departures = self._departures(X)
        share, actions = np.zeros(count_rows(X)), np.zeros(count_rows(X), dtype=np.intp)
        share[departures.index], actions[departures.index] = 1, departures["action"]
        return share, np.eye(len(self.classes_))[actions]

    def _clinicians(self, X: Any) -> Array:
        return action_evidence(self.learner_, X).propensity

    def list_departures(self, X: Any) -> pd.DataFrame:
        """The rows on which the policy departs; see :func:`list_departures`."""
        listed = self._departures(X).drop(columns="strength")
        labels = {name: self.classes_[listed[name]] for name in ("action", "usual_action")}
        index = X.index[listed.index] if isinstance(X, pd.DataFrame) else listed.index
        return listed.assign(**labels).set_axis(index)


def list_departures(model: Any, X: Any) -> pd.DataFrame:
    """The states in which a :class:`SparseDepartures` policy does not leave it to the clinicians.

    Parameters
    ----------
    model : fitted SparseDepartures, or a Pipeline or search that ends in one
    X : DataFrame

    Returns
    -------
    DataFrame
        With those rows' index: the ``action``, the clinicians' likeliest ``usual_action``, and the
        action's ``propensity``, ``advantage`` and ``standard_error``. The two actions are equal
        where the departure is to rule out the clinicians' other choices.
    """
    return call_final_step(model, "list_departures", X)
