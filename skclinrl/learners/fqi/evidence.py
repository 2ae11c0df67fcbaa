"""What a fitted Q-function says about each action, and the choices that follow from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from skclinrl._typing import Array
from skclinrl.learners.fqi.support import softmax
from skclinrl.trajectories.policies import call_final_step


@dataclass(frozen=True, eq=False)
class ActionEvidence:
    """What the logs say about each action. All but ``classes`` have shape (n_rows, n_actions).

    Attributes
    ----------
    classes : ndarray of shape (n_actions,)
        The action of each column.
    q_values : ndarray
        The fitted Q, with no penalty and nothing ruled out.
    advantage : ndarray
        Q less its mean under the clinicians' policy.
    standard_error : ndarray
        Of the advantage, from the number of similar decisions and the action's share of them. It
        covers sampling noise, not a wrong model or unmeasured confounding.
    propensity : ndarray
        The clinicians' policy, as the learner estimated or was given it.
    allowed : ndarray of bool
        Whether the action is feasible and meets ``min_support``.
    """

    classes: Array
    q_values: Array
    advantage: Array
    standard_error: Array
    propensity: Array
    allowed: Array


@dataclass(frozen=True, eq=False)
class Assessment:
    """One tile of rows as the policy sees it, in arrays of shape (n_rows, n_actions)."""

    q_values: Array
    propensity: Array
    standard_error: Array
    allowed: Array
    feasible: Array | None
    penalty: Array
    noise_of_state: Array  # the standard error of Q, had every similar decision taken the action

    def scores(self) -> Array:
        """The penalised Q; minus infinity where an action is ruled out."""
        return np.where(self.allowed, self.q_values - self.penalty, -np.inf)

    def best(self) -> Array:
        return self.scores().argmax(axis=1)

    def state_values(self) -> Array:
        """The mean of Q under the clinicians' policy."""
        return np.einsum("ij,ij->i", self.propensity, self.q_values)

    def advantage(self) -> Array:
        return self.q_values - self.state_values()[:, None]

    def finite_scores(self, margin: float) -> Array:
        """The scores, with ruled-out actions at least ``margin`` below every allowed one."""
        lowest = np.where(self.allowed, self.q_values - self.penalty, np.inf).min(axis=1)
        below = np.minimum(self.q_values, lowest[:, None] - margin)
        return np.where(self.allowed, self.q_values - self.penalty, below)

    def probabilities(self, temperature: float, tilt: float | None) -> Array:
        if tilt is not None:
            advantage = self.advantage()
            # An action without support may lose probability, but never gain by its advantage.
            advantage = np.where(self.allowed, advantage, np.minimum(advantage, 0))
            logits = np.log(self.propensity) + tilt * advantage
            if self.feasible is not None:
                logits[~self.feasible] = -np.inf
            return softmax(logits)
        if temperature > 0:
            return softmax(self.scores() / temperature)
        return (self.best()[:, None] == np.arange(self.q_values.shape[1])).astype(float)

    def within(self, tolerance: float) -> Array:
        """The allowed actions whose score is within ``tolerance`` of the best."""
        scores = self.scores()
        return scores >= scores.max(axis=1, keepdims=True) - tolerance

    def not_shown_worse(self, n_errors: float) -> Array:
        """The allowed actions whose Q is within ``n_errors`` standard errors of the chosen one."""
        chosen = np.arange(len(self.q_values)), self.best(), None
        variance = self.noise_of_state**2 / self.propensity
        error = np.sqrt(variance + variance[chosen])
        return self.allowed & (self.q_values >= self.q_values[chosen] - n_errors * error)


def action_evidence(model: Any, X: Any) -> ActionEvidence:
    """Each action's advantage, its standard error and its propensity.

    Parameters
    ----------
    model : fitted FittedQIteration, or a Pipeline or search that ends in one
    X : DataFrame or array of shape (n_rows, n_features)

    Returns
    -------
    ActionEvidence

    Examples
    --------
    >>> from skclinrl import FittedQIteration, make_trajectories
    >>> table = pd.DataFrame({"age": 60, "drug": ["a", "b"] * 500, "cured": [0, 1] * 500})
    >>> X, y = make_trajectories(table, action="drug", reward="cured")
    >>> action_evidence(FittedQIteration(random_state=0).fit(X, y), X[:1]).advantage.round(1)
    array([[-0.5,  0.5]])
    """
    return call_final_step(model, "action_evidence", X)


def near_equivalent_actions(
    model: Any, X: Any, *, tolerance: float | None = None, confidence_level: float = 0.95
) -> pd.DataFrame:
    """The set of actions that are about as good as the recommended one, in each row.

    Parameters
    ----------
    model : fitted FittedQIteration, or a Pipeline or search that ends in one
    X : DataFrame or array of shape (n_rows, n_features)
    tolerance : float, optional
        The loss, in units of ``decision_function``, that does not matter. By default the set
        holds the actions that the data do not show to be worse.
    confidence_level : float, default=0.95
        Of that one-sided comparison; unused with ``tolerance``.

    Returns
    -------
    DataFrame of bool, of shape (n_rows, n_actions)
        With the index of ``X`` and a column per action. Ruled-out actions are never in the set.

    Examples
    --------
    >>> from skclinrl import FittedQIteration, make_trajectories
    >>> table = pd.DataFrame({"age": 60, "drug": [*"abc"] * 99, "relief": [0, 0.95, 1] * 99})
    >>> X, y = make_trajectories(table, action="drug", reward="relief")
    >>> model = FittedQIteration(random_state=0).fit(X, y)
    >>> near_equivalent_actions(model, X, tolerance=0.1).iloc[0].to_dict()
    {'a': False, 'b': True, 'c': True}
    """
    sets = call_final_step(
        model, "near_equivalent_actions", X, tolerance=tolerance, confidence_level=confidence_level
    )
    # A transformer on the way may have dropped the index.
    return sets.set_axis(X.index) if isinstance(X, pd.DataFrame) else sets
