"""The decision aid: patient groups by bands of preference."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from skclinrl._parameters import check_number
from skclinrl._runtime import as_generator
from skclinrl._typing import Array, Seed
from skclinrl.preferences.design import States
from skclinrl.preferences.envelope import envelope_of_curves
from skclinrl.preferences.exact import settle_ties
from skclinrl.preferences.intervals import IntervalMaker
from skclinrl.preferences.piecewise import Curves
from skclinrl.preferences.query import exact_solution, index_steps, read_query
from skclinrl.trajectories.columns import plain, refuse, require_columns, show
from skclinrl.trajectories.schema import locator
from skclinrl.trajectories.view import take_rows

MAX_GROUPS = 100
_POINTS_PER_BAND = 25


def _cut(values: Array, n_groups: int) -> tuple[Array, list[str]]:
    """Codes and names of groups of about equal size, cut at round numbers."""
    cuts = np.quantile(values, np.arange(1, n_groups) / n_groups, method="lower")
    spread = np.ptp(np.quantile(values, [0.25, 0.75])) or values.std()
    cuts = np.unique(cuts.round(-int(np.floor(np.log10(spread / n_groups / 2)))))
    ends = [np.format_float_positional(cut, trim="-") for cut in cuts]
    names = [f"over {low}, up to {high}" for low, high in pairwise(ends)]
    names = [f"up to {ends[0]}", *names, f"over {ends[-1]}"]
    filled, codes = np.unique(np.searchsorted(cuts, values), return_inverse=True)
    return codes, [names[group] for group in filled]


def read_groups(X: Any, groups: Any, rows: Array, n_groups: int) -> tuple[Array, pd.Index]:
    """A code for each of ``rows``, and the groups' names."""
    if groups is None:
        return np.zeros(len(rows), dtype=np.intp), pd.Index(["all patients"], name="group")
    if not pd.api.types.is_list_like(groups):
        require_columns(X, [groups], "X")
        groups = X[groups]
    elif isinstance(groups, pd.Series) and isinstance(X, pd.DataFrame):
        groups = groups if groups.index.equals(X.index) else groups.reindex(X.index)
    if len(groups) != len(X):
        raise ValueError(f"groups has {len(groups)} entries, but X has {len(X)} rows.")
    column = pd.Series(groups).iloc[rows]
    column = column.rename("group" if column.name is None else column.name)
    remedy = "Give every patient a group, in a column of X or in a Series with its index."
    refuse(
        plain(column).isna().to_numpy(), column, locator(take_rows(X, rows)), "is missing", remedy
    )
    if column.dtype.kind in "iuf" and column.nunique() > n_groups:
        codes, names = _cut(column.to_numpy(dtype=float), n_groups)
    else:
        codes, names = pd.factorize(column, sort=True)
    if len(names) > MAX_GROUPS:
        raise ValueError(
            f"groups makes {len(names)} groups; the limit is {MAX_GROUPS}. Merge some."
        )
    return codes, pd.Index(list(names), name=column.name)


def _bands(reward_names: list[str], strong: float) -> dict[tuple[str, str], tuple[Array, Array]]:
    """The weights at both ends of each band. Bands run from equal weights to a single reward."""
    n_rewards = len(reward_names)
    equal = np.full(n_rewards, 1 / n_rewards)
    if n_rewards == 1:
        return {(reward_names[0], "any"): (equal, equal)}
    bands = {}
    for name, only in zip(reward_names, np.eye(n_rewards), strict=True):
        border = np.where(only, strong, (1 - strong) / (n_rewards - 1))
        bands[name, "strong"], bands[name, "mild"] = (border, only), (equal, border)
    order = [0, 1, 3, 2] if n_rewards == 2 else range(len(bands))  # two rewards read as a scale
    return dict(list(bands.items())[i] for i in order)


def _best_within(solution: Any, step: int, states: States, ends: tuple[Array, Array]) -> Array:
    """The actions whose average Q is the highest somewhere in a band."""
    common = np.flatnonzero(states.allowed.all(axis=0))
    if len(ends[0]) == 2:
        curves = solution.mean_curves(step, states)
        curves = Curves(curves.knots, curves.values[:, common])
        ranges = envelope_of_curves(curves.knots, curves.values[None], solution.slack)
        low, high = sorted(end[1] for end in ends)
        return common[ranges.actions[(ranges.low < high - 1e-12) & (ranges.high > low + 1e-12)]]
    points = np.linspace(*ends, _POINTS_PER_BAND)
    q = np.array([solution.q(step, states, weights).mean(axis=0) for weights in points])
    return settle_ties(q, solution.slack.min()).argmax(axis=1)


def decision_aid(
    model: Any,
    X: Any,
    groups: Any = None,
    *,
    stage: int | None = None,
    n_groups: int = 3,
    strong: float = 0.75,
    confidence_level: float | None = 0.95,
    method: str = "auto",
    n_bootstrap: int = 1000,
    random_state: Seed = None,
) -> pd.DataFrame:
    """A table of the actions to consider, by group of patients and strength of preference.

    A cell names the action with the highest average Q in the group, at the middle of the band.
    After "or" come, by falling Q, the actions that take over elsewhere in the band and those that
    an interval at its middle cannot separate from the first. Only actions that are feasible for
    everyone in the group are named. Bands suit rewards of like size: see ``reward_scale``.

    Parameters
    ----------
    model : MultiRewardQLearner, or a Pipeline or search that ends in one
    X : DataFrame or array of shape (n_rows, n_features)
        The patients to summarise.
    groups : column name, Series or array-like of shape (n_rows,), optional
        By default all the patients form one group.
    stage : int, optional
        The rows at this step are used; by default, the earliest. If ``X`` has no ``step`` level,
        this is the stage of all its rows.
    n_groups : int, default=3
        Numeric ``groups`` with more values than this are cut at quantiles.
    strong : float, default=0.75
        A preference for a reward is mild from equal weights up to this weight, and then strong.
        With three or more rewards the others share the rest equally, and switches are sought at
        25 points of each band.
    confidence_level : float or None, default=0.95
        None leaves out the intervals, so that "or" marks switches alone.
    method, n_bootstrap, random_state
        As in :func:`compare_actions`.

    Returns
    -------
    DataFrame of str, of shape (n_groups, 2 * n_rewards)
        The columns have two levels, ``reward`` and ``preference``.

    Examples
    --------
    >>> from skclinrl import MultiRewardQLearner
    >>> from skclinrl.datasets import make_catie_like
    >>> X, y = make_catie_like(random_state=0)
    >>> aid = decision_aid(MultiRewardQLearner().fit(X, y), X, "symptoms", random_state=0)
    >>> aid.shape, aid["symptom_relief", "strong"].iloc[-1]
    ((3, 4), 'A')
    """
    check_number("n_groups", n_groups, 2, MAX_GROUPS, integer=True)
    check_number("strong", strong, 0.5, 1, strict=True)
    steps, rows = index_steps(X), np.arange(len(X))
    if steps is not None and len(steps):
        stage = steps.min() if stage is None else stage
        rows = np.flatnonzero(steps == stage)
        if not len(rows):
            raise ValueError(f"X has no rows at stage {stage}; it has {np.unique(steps).tolist()}.")
    # All the rows go through a Pipeline, whose steps may look back along an episode.
    query = read_query(model, X, stage if steps is None else None)
    part = next(part for part in query.parts if stage is None or part.step == stage)
    learner, solution = query.learner, query.learner._solution
    codes, names = read_groups(X, groups, rows, n_groups)
    members = [part.states.take(codes == code) for code in range(len(names))]
    for name, states in zip(names, members, strict=True):
        if not states.allowed.all(axis=0).any():
            raise ValueError(
                f"No action is feasible for everyone in group {show(name)}. Choose groups that "
                "follow the feasibility rule."
            )
    maker = None
    if confidence_level is not None:
        exact_solution(learner, "Weighing the evidence", ", or pass confidence_level=None")
        rng = as_generator(random_state)
        maker = IntervalMaker(
            method, confidence_level, n_bootstrap, rng, learner.n_jobs, learner.verbose
        )

    labels = np.array([str(label) for label in learner.classes_[part.offered].tolist()])
    cells = {}
    for band, ends in _bands(list(learner.reward_names_), strong).items():
        weights = np.mean(ends, axis=0)
        q = np.array([solution.q(part.step, states, weights).mean(axis=0) for states in members])
        q = settle_ties(q, solution.slack @ weights)
        named = q == q.max(axis=1, keepdims=True)
        for group, states in enumerate(members):
            named[group, _best_within(solution, part.step, states, ends)] = True
        group_of, rivals = np.nonzero(np.isfinite(q) & ~named)
        if maker is not None and len(rivals):
            means = States(np.vstack([states.mean().features for states in members]), named)
            gaps = means.joint(group_of, q.argmax(axis=1)[group_of]) - means.joint(group_of, rivals)
            named[group_of, rivals] = maker.lower_bounds(solution, part.step, weights, gaps)[0] <= 0
        ranked = zip(np.argsort(-q, axis=1, kind="stable"), named, strict=True)
        cells[band] = [" or ".join(labels[order[keep[order]]]) for order, keep in ranked]
    return pd.DataFrame(cells, names).rename_axis(columns=["reward", "preference"])
