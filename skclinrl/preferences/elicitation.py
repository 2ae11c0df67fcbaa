"""From actions to the preferences that favour them, and from an answer to a preference."""

from typing import Any

import numpy as np
import pandas as pd

from skclinrl.preferences.envelope import Ranges, join
from skclinrl.preferences.query import (
    Query,
    fitted_learner,
    read_query,
    require_two_rewards,
    weights_at,
)
from skclinrl.preferences.simplex import best_somewhere


def _ranges(query: Query) -> Ranges:
    """The sorted ranges of all the rows, with actions as positions in ``classes_``."""
    pieces = []
    for part in query.parts:
        found = query.learner._solution.ranges(part.step, part.states)
        pieces.append(Ranges(part.rows[found.rows], found.low, part.offered[found.actions]))
    ranges = join(pieces)
    return ranges.take(np.argsort(ranges.rows, kind="stable"))


def preference_ranges(model: Any, X: Any, *, stage: Any = None) -> pd.DataFrame:
    """The preferences between two rewards at which each action is best, for each row.

    The parameters are those of :func:`q_values`.

    Returns
    -------
    DataFrame with columns ``action``, ``low`` and ``high``
        One line per range, under the row's own index, in row order and then by ``low``. A row's
        ranges tile [0, 1]. Before the last stage an action may have more than one.

    Examples
    --------
    >>> import pandas as pd
    >>> from skclinrl import MultiRewardQLearner, make_trajectories
    >>> table = pd.DataFrame({"age": 40, "drug": ["a", "b", "c"], "relief": [8, 5, 4],
    ...                       "weight": [5, 6, 4]})
    >>> X, y = make_trajectories(table, action="drug", reward=["relief", "weight"])
    >>> preference_ranges(MultiRewardQLearner().fit(X, y), pd.DataFrame({"age": [40]}))
      action   low  high
    0      a  0.00  0.75
    0      b  0.75  1.00
    """
    query = read_query(model, X, stage)
    require_two_rewards(query.learner, "preference_ranges")
    ranges = _ranges(query)
    columns = {"action": query.learner.classes_[ranges.actions], "low": ranges.low}
    return pd.DataFrame(columns | {"high": ranges.high}, query.index[ranges.rows])


def ever_best(model: Any, X: Any, *, stage: Any = None) -> pd.DataFrame:
    """Whether each action is the best one at some preference, for any number of rewards.

    The parameters are those of :func:`q_values`. Of actions that are tied everywhere, only the
    first counts, as in ``predict``.

    Returns
    -------
    DataFrame of bool, of shape (n_rows, n_classes)
        False for the actions that are never best, or not available.

    Notes
    -----
    The answer is exact for two rewards, and at the last stage for more. At earlier stages with
    three or more, False is proved by branch and bound, and an action that comes too close to call
    in 2,000 cells counts as True. With ``regressor`` and three or more, only the grid is tried.

    Examples
    --------
    >>> import pandas as pd
    >>> from skclinrl import MultiRewardQLearner, make_trajectories
    >>> table = pd.DataFrame({"age": 40, "drug": list("abcd"), "relief": [9, 0, 0, 2],
    ...                       "weight": [0, 9, 0, 2], "sleep": [0, 0, 9, 2]})
    >>> X, y = make_trajectories(table, action="drug", reward=["relief", "weight", "sleep"])
    >>> ever_best(MultiRewardQLearner().fit(X, y), X).iloc[0].to_dict()
    {'a': True, 'b': True, 'c': True, 'd': False}
    """
    query = read_query(model, X, stage)
    best = np.zeros(query.shape, dtype=bool)
    if len(query.learner.reward_names_) <= 2:
        ranges = _ranges(query)
        best[ranges.rows, ranges.actions] = True
    else:
        for part in query.parts:
            best[part.cells] = best_somewhere(query.learner._solution, part.step, part.states)
    return query.by_action(best)


def switch_margins(
    model: Any, X: Any, *, preference: Any = None, stage: Any = None
) -> pd.DataFrame:
    """How near each row's choice is to switching.

    The parameters are those of :func:`q_values`.

    Returns
    -------
    DataFrame of shape (n_rows, 6)
        ``action`` is the choice, and ``lead`` its Q minus that of the ``runner_up``. With two
        rewards, the nearest preference at which the choice changes is ``switch_at``, at that
        ``distance``, and ``switch_to`` takes over there. If nothing does, the distance is inf.
        With more rewards the last three columns are left out.

    Examples
    --------
    >>> import pandas as pd
    >>> from skclinrl import MultiRewardQLearner, make_trajectories
    >>> table = pd.DataFrame({"age": 40, "drug": ["a", "b"], "relief": [8, 5], "weight": [5, 6]})
    >>> X, y = make_trajectories(table, action="drug", reward=["relief", "weight"])
    >>> model = MultiRewardQLearner().fit(X, y)
    >>> switch_margins(model, pd.DataFrame({"age": [40]}), preference=0.5)
      action runner_up  lead switch_to  switch_at  distance
    0      a         b   1.0         b       0.75      0.25
    """
    query = read_query(model, X, stage)
    q, rows = query.q(preference), np.arange(len(query.index))
    best, top = q.argmax(axis=1), q.max(axis=1)
    q[rows, best] = -np.inf
    lead = top - q.max(axis=1)

    def labels(positions: Any, known: Any) -> Any:
        return pd.Series(query.learner.classes_).reindex(np.where(known, positions, -1)).array

    runner_up = labels(q.argmax(axis=1), np.isfinite(lead))
    columns = {"action": labels(best, True), "runner_up": runner_up, "lead": lead}
    weights = weights_at(query.learner, preference)
    if len(weights) <= 2:
        ranges, here = _ranges(query), weights[-1] / weights.sum()
        nearest = np.clip(here, ranges.low, ranges.high)
        distance = np.where(ranges.actions == best[ranges.rows], np.inf, np.abs(nearest - here))
        closest = np.lexsort((distance, ranges.rows))[ranges.opens_row]
        switches = np.isfinite(distance[closest])
        columns["switch_to"] = labels(ranges.actions[closest], switches)
        columns["switch_at"] = np.where(switches, nearest[closest], np.nan)
        columns["distance"] = distance[closest]
    return pd.DataFrame(columns, query.index)


def preference_from_indifference(first: Any, second: Any, *, model: Any = None) -> Any:
    """The preference of someone who finds two outcomes equally good.

    Parameters
    ----------
    first, second : array-like of shape (2,), or (n_rewards - 1, n_rewards)
        The two outcomes, in the rewards' own units. More than two rewards need more answers: one
        pair of outcomes per row.
    model : MultiRewardQLearner, or a Pipeline or search that ends in one, optional
        Needed if it scales its rewards, so that the preference is on its scale.

    Returns
    -------
    float, or ndarray of shape (n_rewards,) for three or more rewards

    Examples
    --------
    Someone would give up 3 points of the first reward for 1 point of the second:

    >>> preference_from_indifference((8, 5), (5, 6))
    0.75
    """
    ones, others = (np.atleast_2d(np.asarray(outcome, dtype=float)) for outcome in (first, second))
    n_rewards = ones.shape[1] if model is None else len(fitted_learner(model).reward_names_)
    shape = (max(n_rewards - 1, 1), max(n_rewards, 2))
    if not (ones.shape == others.shape == shape and np.isfinite([ones, others]).all()):
        raise ValueError(
            f"Give {shape[0]} pair(s) of outcomes, each with {shape[1]} finite rewards; got shapes "
            f"{np.shape(first)} and {np.shape(second)}."
        )
    gaps = (ones - others) / (1 if model is None else fitted_learner(model).reward_scale_)
    if np.linalg.matrix_rank(gaps) < len(gaps):
        raise ValueError("These answers fit many preferences. Compare outcomes that differ more.")
    system = np.vstack([gaps, np.ones(n_rewards)])
    solvable = np.linalg.matrix_rank(system) == n_rewards
    weights = np.linalg.solve(system, np.eye(n_rewards)[-1]) if solvable else -np.ones(1)
    if weights.min() < -1e-12:
        raise ValueError(
            "No preference fits: indifference needs a gain in one reward to pay for a loss in "
            "another. Check that higher is better for every reward."
        )
    weights = np.clip(weights, 0, 1)
    return float(weights[1]) if n_rewards == 2 else weights
