"""Build ``X`` and ``y`` from irregular measurements, treatment intervals and outcomes."""

import warnings
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from skclinrl._parameters import check_choice
from skclinrl._typing import Array
from skclinrl.trajectories import columns as read
from skclinrl.trajectories.clock import TICKS_PER_HOUR, duration_ticks
from skclinrl.trajectories.decisions import (
    Decisions,
    at_times,
    latest_readings,
    merge_intervals,
    on_grid,
    treatment_chosen,
)
from skclinrl.trajectories.event_tables import Clock, EventTable
from skclinrl.trajectories.table import Names, as_list, make_trajectories

#: Each treatment's merged courses: episodes, starts and ends.
Courses: TypeAlias = dict[Hashable, tuple[Array, Array, Array]]


def make_trajectories_from_events(
    measurements: pd.DataFrame,
    treatments: pd.DataFrame,
    outcomes: pd.DataFrame,
    *,
    episodes: pd.DataFrame | None = None,
    decisions: str = "grid",
    interval: Any = None,
    episode: Hashable = "episode",
    time: Hashable = "time",
    variable: Hashable | None = "variable",
    value: Hashable = "value",
    treatment: Hashable = "treatment",
    start: Hashable = "start",
    end: Hashable = "end",
    reward: Names = "reward",
    static: Names | None = None,
    patient: Hashable | None = None,
    terminal: Hashable | None = None,
    previous_action: bool = True,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Turn tables of timed events into ``X`` and ``y``, with one row per decision.

    A row's *features* are the latest readings since the decision before it and strictly before
    its own time, else NaN, for :class:`CarryForwardImputer` to fill. Simultaneous numbers are
    averaged. Its *action* has a 1 for each treatment that begins before the next decision, or is
    still running then. So pushes count, and starts and stops are both dated to the decision
    before them: no feature comes from after the start of its action. Its *reward* is the sum of
    the outcomes after it, up to and including the time of the next decision.

    Parameters
    ----------
    measurements : DataFrame
        With the columns ``episode``, ``time``, ``variable`` and ``value``.
    treatments : DataFrame
        With ``episode``, ``treatment``, ``start`` and ``end``. A push may end when it starts.
    outcomes : DataFrame
        With ``episode``, ``reward`` and ``time``. Those after an episode's end go to its last
        decision. Without ``time``, each episode has exactly one, its final outcome.
    episodes : DataFrame, optional
        One row per episode, with ``episode``, ``start`` and ``end``. By default an episode runs
        from its first measurement or treatment to its last.
    decisions : {"grid", "changes"}, default="grid"
        A decision every ``interval``, or whenever a treatment starts or stops. The second hides
        every decision to change nothing, and its rows' times depend on the actions.
    interval : number or duration, optional
        The grid's step. By default an hour for datetimes and durations, and 1 for numbers.
    episode, time, variable, value, treatment, start, end : name
        The columns' names. With ``variable=None``, ``measurements`` has a column per feature.
    reward : name or list of names, default="reward"
    static : name or list of names, optional
        Columns of ``episodes`` that were known at the start, to add as features.
    patient : name, optional
        The column of ``episodes`` that groups the episodes of one person.
    terminal : name, optional
        The column of ``episodes`` that is false where follow-up, and not the episode, ended.
        These get a last row at their ``end``, which serves only as a successor state.
    previous_action : bool, default=True
        Add ``previous_<treatment>`` features: the action on the row before or, on a first row,
        what was already running.

    Returns
    -------
    X, y : DataFrame
        As from :func:`make_trajectories`. Several treatments give joint labels.

    Examples
    --------
    >>> labs = pd.DataFrame({"episode": 1, "time": [0, 1.5, 3], "ph": [7.1, 7.3, 7.4]})
    >>> drugs = pd.DataFrame({"episode": [1], "treatment": "propofol", "start": 1.2, "end": 1.3})
    >>> outcomes = pd.DataFrame({"episode": [1], "reward": 1})
    >>> X, y = make_trajectories_from_events(labs, drugs, outcomes, variable=None)
    >>> X.join(y[["action", "reward"]]).reset_index("time").reset_index(drop=True)
       time   ph  previous_propofol  action  reward
    0   0.0  NaN                0.0       0     0.0
    1   1.0  7.1                0.0       1     0.0
    2   2.0  7.3                1.0       0     1.0
    """
    check_choice("decisions", decisions, ["grid", "changes"])
    if decisions == "changes" and interval is not None:
        raise ValueError("interval is the step of a grid. Leave it out with decisions='changes'.")
    rewards, described = as_list(reward), [*as_list(static), *as_list(patient)]
    long = [] if variable is None else [variable, value]
    measured = EventTable.read("measurements", measurements, episode, [time, *long])
    given = EventTable.read("treatments", treatments, episode, [treatment, start, end])
    results = EventTable.read("outcomes", outcomes, episode, rewards)
    if episodes is not None:
        cohort = _read_cohort(episodes, episode, [start, end, *described, *as_list(terminal)])
        ids = cohort.ids
    elif described or terminal is not None:
        raise ValueError("static, patient and terminal name columns of episodes. Pass that table.")
    else:
        ids = _ids_of_events(measured, given)
    measured, given, results = measured.among(ids), given.among(ids), results.among(ids)

    clock = Clock()
    moments = clock.read(measured, time)
    courses = _read_courses(given, clock, treatment, start, end)
    ended = np.ones(len(ids), dtype=bool)
    if episodes is None:
        opens, closes = _spans_of_events(measured.episodes, moments, courses)
    else:
        opens, closes = clock.read(cohort, start), clock.read(cohort, end)
        problem, remedy = "is not after the start", "Correct it, or leave the episode out."
        read.refuse(closes <= opens, cohort.rows[end], cohort.locate, problem, remedy)
        if terminal is not None:
            ended = read.read_terminal(cohort.rows[terminal], ended, cohort.locate)
    rows = _decide(decisions, interval, clock, opens, closes, courses, ended)
    last = np.zeros(len(rows), dtype=bool)
    last[rows.offsets[1:] - 1] = True
    censored = last & ~ended[rows.episodes]

    columns = [(episode, ids.array.take(rows.episodes)), (time, clock.write(rows.times))]
    for name, positions, values in _variables(measured, variable, value, [episode, time]):
        feature = _latest(rows, measured.episodes[positions], moments[positions], values)
        columns.append((name, feature))
    columns += [(name, cohort.rows[name].array.take(rows.episodes)) for name in described]
    for name, course in courses.items():
        chosen, previous = treatment_chosen(rows, closes, *course)
        columns.append((name, pd.arrays.IntegerArray(chosen.astype(np.int64), censored)))
        columns += [(f"previous_{name}", previous)] * bool(previous_action)
    columns += _rewards(results, rewards, time, clock, rows, ended)
    columns += [(name, last & ~censored) for name in as_list(terminal)]
    return make_trajectories(
        _assemble(columns),
        episode=episode,
        time=time,
        action=list(courses),
        reward=rewards,
        terminal=terminal,
        patient=patient,
    )


def _read_cohort(episodes: pd.DataFrame, episode: Hashable, needed: list) -> EventTable:
    """The table of episodes, in order of id."""
    cohort = EventTable.read("episodes", episodes, episode, needed)
    if cohort.rows.empty:
        raise ValueError("episodes has no rows.")
    column, remedy = cohort.rows[episode], "Give each episode one row."
    read.refuse(column.duplicated().to_numpy(), column, cohort.locate, "repeats an id", remedy)
    order = np.argsort(cohort.episodes)
    return EventTable(cohort.what, cohort.rows.iloc[order], cohort.episodes[order], cohort.ids)


def _ids_of_events(measured: EventTable, given: EventTable) -> pd.Index:
    if measured.rows.empty:
        raise ValueError("measurements has no rows.")
    if len(given.ids) and measured.ids.intersection(given.ids).empty:
        given.among(measured.ids)  # raises, showing an id of each
    return measured.ids.union(given.ids) if len(given.ids) else measured.ids


def _read_courses(
    given: EventTable, clock: Clock, treatment: Hashable, start: Hashable, end: Hashable
) -> Courses:
    remedy = "Use the start for a push, and the episode's end for a treatment that never stopped."
    starts, ends = clock.read(given, start), clock.read(given, end, remedy)
    read.refuse(ends < starts, given.rows[end], given.locate, "is before the start", remedy)
    codes, names = given.labels(treatment)
    if names.empty:
        raise ValueError("treatments has no rows, so there is no action to learn.")
    masks = {name: codes == code for code, name in enumerate(names)}
    return {n: merge_intervals(given.episodes[m], starts[m], ends[m]) for n, m in masks.items()}


def _spans_of_events(episodes: Array, moments: Array, courses: Courses) -> tuple[Array, Array]:
    """Each episode's first and last event. One that ends in a push lasts a moment longer."""
    owners, times = [episodes], [moments]
    for given, starts, ends in courses.values():
        just_after = np.nextafter(starts, np.inf) if starts.dtype.kind == "f" else starts + 1
        owners += [given, given]
        times += [starts, np.maximum(ends, just_after)]
    events = pd.Series(np.concatenate(times)).groupby(np.concatenate(owners))
    return events.min().to_numpy(), events.max().to_numpy()


def _decide(
    decisions: str,
    interval: Any,
    clock: Clock,
    opens: Array,
    closes: Array,
    courses: Courses,
    ended: Array,
) -> Decisions:
    """The rows' times, with one more at the end of each censored episode."""
    if decisions == "grid":
        step: float = TICKS_PER_HOUR if clock.dated else 1
        if interval is not None and not (step := duration_ticks("interval", interval, clock.dated)):
            raise ValueError(f"interval must be above zero; got {interval!r}.")
        grid = on_grid(opens, closes, step)
        if ended.all():
            return grid
        pairs = [(grid.episodes, grid.times)]
    else:
        pairs = [(np.arange(len(opens)), opens)]
        for episodes, *edges in courses.values():
            for times in edges:
                inside = (times > opens[episodes]) & (times < closes[episodes])
                pairs.append((episodes[inside], times[inside]))
    pairs.append((np.flatnonzero(~ended), closes[~ended]))
    return at_times(*map(np.concatenate, zip(*pairs, strict=True)))


def _variables(
    measured: EventTable, variable: Hashable | None, value: Hashable, keys: list
) -> Iterator[tuple[Hashable, Array, Any]]:
    """Each feature's name, and the positions and values of its readings."""
    if variable is None:
        names = [name for name in measured.rows.columns if name not in keys]
        read.require_columns(measured.rows, names, measured.what)
    else:
        codes, names = measured.labels(variable)
    for code, name in enumerate(names):
        if variable is None:
            positions, column = np.arange(len(measured.rows)), measured.rows[name]
        else:
            positions = np.flatnonzero(codes == code)
            column = read.plain(measured.rows[value].iloc[positions]).rename(name)
        part = EventTable(measured.what, column, measured.episodes[positions], measured.ids)
        values = read.read_feature(column, part.locate)
        known = np.asarray(pd.notna(values))
        yield name, positions[known], values[known]


def _latest(rows: Decisions, episodes: Array, times: Array, values: Any) -> Any:
    """A feature's column. Simultaneous readings give their mean, or the last word in order."""
    readings, targets = latest_readings(rows, episodes, times)
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            totals = np.bincount(targets, values[readings], minlength=len(rows))
            return totals / np.bincount(targets, minlength=len(rows))
    codes, levels = pd.Series(values[readings]).factorize(sort=True)
    chosen = np.full(len(rows), -1)
    np.maximum.at(chosen, targets, codes)
    return pd.api.extensions.take(levels.values, chosen, allow_fill=True)


def _rewards(
    results: EventTable, names: list, time: Hashable, clock: Clock, rows: Decisions, ended: Array
) -> list[tuple[Hashable, Array]]:
    if time in results.rows.columns:
        targets = rows.first_from(results.episodes, clock.read(results, time)) - 1
        unfollowed = ~ended[results.episodes] & (targets == rows.offsets[results.episodes + 1] - 1)
        kept = (targets >= rows.offsets[results.episodes]) & ~unfollowed
        if not kept.all():
            warnings.warn(
                f"Left out {np.sum(~kept)} outcome(s) that came no later than the first decision, "
                f"or after follow-up ended, the first in {results.locate(int(kept.argmin()))}.",
                stacklevel=3,
            )
    else:
        counts = np.bincount(results.episodes, minlength=len(ended))
        if (wrong := (counts != 1) & ended).any():
            raise ValueError(
                f"outcomes has no column {time!r}, so each episode needs one final outcome, but "
                f"episode {read.show(results.ids[wrong.argmax()])} has {counts[wrong.argmax()]}."
            )
        targets, kept = rows.offsets[results.episodes + 1] - 1, ended[results.episodes]
    results, totals = results.where(kept), []
    for name in names:
        column, remedy = results.rows[name], "Use 0 where nothing happened."
        values = read.read_numbers(column, results.locate)
        read.refuse(np.isnan(values), column, results.locate, "is missing", remedy)
        totals.append((name, np.bincount(targets[kept], values, minlength=len(rows))))
    return totals


def _assemble(columns: list[tuple[Hashable, Any]]) -> pd.DataFrame:
    for name, count in Counter(name for name, _ in columns).items():
        if count > 1:
            raise ValueError(
                f"{name!r} names more than one of: a variable, a treatment, a static feature, a "
                "reward or another column. Rename one."
            )
    return pd.DataFrame(dict(columns), copy=False)
