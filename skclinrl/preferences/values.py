"""Q-values, choices and coefficients at any preference, for a learner, a Pipeline or a search."""

from typing import Any

import numpy as np
import pandas as pd

from skclinrl._parameters import check_number
from skclinrl._typing import Array
from skclinrl.preferences.envelope import envelope_of_curves
from skclinrl.preferences.query import (
    exact_solution,
    fitted_learner,
    read_query,
    require_two_rewards,
    weights_at,
)


def q_values(model: Any, X: Any, *, preference: Any = None, stage: Any = None) -> pd.DataFrame:
    """Each action's Q at a preference, without a refit.

    Parameters
    ----------
    model : MultiRewardQLearner, or a Pipeline or search that ends in one
        Fitted. Each function of a model is also a method of the learner.
    X : DataFrame or array of shape (n_rows, n_features)
    preference : float or array-like of shape (n_rewards,), optional
        By default, the learner's own.
    stage : int or array-like of shape (n_rows,), optional
        By default, the ``step`` level of the index of ``X``.

    Returns
    -------
    DataFrame of shape (n_rows, n_classes)
        -inf where the stage does not offer an action, or ``feasible`` rules it out.

    Examples
    --------
    >>> from skclinrl import MultiRewardQLearner
    >>> from skclinrl.datasets import make_catie_like
    >>> X, y = make_catie_like(random_state=0)
    >>> q_values(MultiRewardQLearner().fit(X, y), X.iloc[:3], preference=0.2).shape
    (3, 10)
    """
    query = read_query(model, X, stage)
    return query.by_action(query.q(preference))


def best_actions(model: Any, X: Any, *, preference: Any = None, stage: Any = None) -> pd.Series:
    """``predict`` at any preference, also for a Pipeline or a search.

    The parameters are those of :func:`q_values`.

    Returns
    -------
    Series of shape (n_rows,)

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skclinrl import MultiRewardQLearner, SigmaScaler, datasets
    >>> X, y = datasets.make_catie_like(random_state=0)
    >>> model = make_pipeline(SigmaScaler(), MultiRewardQLearner()).fit(X, y)
    >>> [best_actions(model, X.iloc[:1], preference=p).item() for p in (0, 1)]
    ['A', 'E']
    """
    query = read_query(model, X, stage)
    labels = query.learner.classes_[query.q(preference).argmax(axis=1)]
    return pd.Series(labels, query.index, name="action")


def reward_values(model: Any, X: Any, *, preference: Any = None, stage: Any = None) -> Array:
    """Each reward's expected total after each action, if later choices follow the preference.

    The parameters are those of :func:`q_values`.

    Returns
    -------
    ndarray of shape (n_rows, n_classes, n_rewards)
        In the rewards' own units, and NaN where an action is not available. Dividing by
        ``reward_scale_`` and weighing by the preference gives Q.

    Examples
    --------
    >>> from skclinrl import MultiRewardQLearner
    >>> from skclinrl.datasets import make_catie_like
    >>> X, y = make_catie_like(random_state=0)
    >>> reward_values(MultiRewardQLearner().fit(X, y), X.iloc[:3], preference=0.2).shape
    (3, 10, 2)
    """
    query = read_query(model, X, stage)
    learner, first = query.learner, query.parts[0].step
    solved = exact_solution(learner, "reward_values").induct(weights_at(learner, preference), first)
    values = np.full((*query.shape, len(learner.reward_names_)), np.nan)
    for part in query.parts:
        rewards = part.states.product(solved[part.step - first][0]) * learner.reward_scale_
        values[part.cells] = np.where(part.states.allowed[..., None], rewards, np.nan)
    return values


def preference_curves(model: Any, X: Any, *, stage: Any = None) -> pd.DataFrame:
    """Q against the preference between two rewards, for one row or on average over several.

    The parameters are those of :func:`q_values`; all the rows must be at one stage.

    Returns
    -------
    DataFrame of shape (n_knots, n_actions)
        Indexed by the preference, with a column for each action that every row is allowed. The
        index holds every knot and every switch, so straight lines between the rows are exact,
        for each action and for their envelope, ``max(axis=1)``.

    Examples
    --------
    >>> from skclinrl import MultiRewardQLearner
    >>> from skclinrl.datasets import make_catie_like
    >>> X, y = make_catie_like(random_state=0)
    >>> curves = preference_curves(MultiRewardQLearner().fit(X, y), X.iloc[:1])
    >>> curves.idxmax(axis=1).loc[[0.0, 1.0]].tolist()
    ['A', 'E']
    """
    query = read_query(model, X, stage)
    require_two_rewards(query.learner, "preference_curves")
    part, solution = query.parts[0], query.learner._solution
    common = part.states.allowed.all(axis=0)
    if len(query.parts) > 1 or not common.any():
        raise ValueError(
            "preference_curves needs rows of one stage that share a feasible action. Select "
            "them, as in X.xs(0, level='step', drop_level=False), or pass a single row."
        )
    curves = solution.mean_curves(part.step, part.states)
    curves = curves._replace(values=curves.values[:, common])
    switches = envelope_of_curves(curves.knots, curves.values[None], solution.slack[[0, -1]]).low
    knots = np.union1d(curves.knots, switches)
    actions = pd.Index(query.learner.classes_[part.offered[common]], name="action")
    return pd.DataFrame(curves(knots), pd.Index(knots, name="preference"), actions)


def q_coefficients(model: Any, stage: int = 0, *, preference: Any = None) -> pd.DataFrame:
    """A stage's least-squares coefficients at a preference.

    Parameters
    ----------
    model : MultiRewardQLearner, or a Pipeline or search that ends in one
    stage : int, default=0
    preference : float or array-like of shape (n_rewards,), optional
        By default, the learner's own.

    Returns
    -------
    DataFrame of shape (n_terms, n_actions)
        Each action's own coefficients. With two actions coded -1 and +1, the main effects are the
        mean of the two columns and the interactions are half their difference.

    Examples
    --------
    >>> from skclinrl import MultiRewardQLearner
    >>> from skclinrl.datasets import make_catie_like
    >>> model = MultiRewardQLearner().fit(*make_catie_like(random_state=0))
    >>> q_coefficients(model, 1, preference=0).index.tolist()
    ['intercept', 'symptoms', 'bmi', 'age']
    """
    learner = fitted_learner(model)
    check_number("stage", stage, 0, learner.n_stages_ - 1, integer=True)
    solution = exact_solution(learner, "q_coefficients")
    design = solution.stages[stage].design
    terms, table = design.by_action(solution.coef(stage, weights_at(learner, preference)))
    return pd.DataFrame(table, pd.Index(terms, name="term"), pd.Index(design.labels, name="action"))
