"""Build ``X`` and ``y`` from a table with one row per decision."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from skclinrl._typing import Array
from skclinrl.trajectories import columns as read
from skclinrl.trajectories.actions import join_actions, spell
from skclinrl.trajectories.schema import DOSE_PREFIX, INDEX_LEVELS, REWARD_PREFIX, locator
from skclinrl.trajectories.view import check_outcomes

Names: TypeAlias = Hashable | Sequence[Hashable]


def as_list(names: Any) -> list[Any]:
    """One name, several or None as a list."""
    if names is None:
        return []
    return list(names) if pd.api.types.is_list_like(names) else [names]


def make_trajectories(
    table: pd.DataFrame,
    *,
    action: Names,
    reward: Names,
    episode: Hashable | None = None,
    time: Hashable | None = None,
    features: Names | None = None,
    propensity: Hashable | None = None,
    terminal: Hashable | None = None,
    patient: Hashable | None = None,
    previous_action: bool = False,
    continuous: Names | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Turn a table with one row per decision into ``X`` and ``y``.

    A row's features are what was known before its action; its reward is what followed.

    Parameters
    ----------
    table : DataFrame
        It is not changed. Completely empty rows are left out, with a warning.
    action : name or list of names
        Several discrete columns give joint labels; :func:`split_actions` undoes that.
    reward : name or list of names
        One reward becomes ``y["reward"]``, several become ``y["reward:<name>"]``.
    episode : name, optional
        Without it, each row is a one-step episode.
    time : name, optional
        Numbers, datetimes or durations. Without it, the row order holds.
    features : list of names, optional
        By default, every column that no other argument names.
    propensity : name, optional
        The probability (for doses, the density) that the logged action had.
    terminal : name, optional
        True where an episode really ended; by default, on every last row. A last row where it
        is false is censored: only its features are used, so the rest may be empty.
    patient : name, optional
        Groups the episodes of one person, for splitting and resampling.
    previous_action : bool, default=False
        Add the treatment in force to the features, as ``previous_<name>`` columns that are zero
        on an episode's first row.
    continuous : name or list of names, optional
        The columns of ``action`` that are doses. They become ``y["dose:<name>"]``.

    Returns
    -------
    X, y : DataFrame
        Sorted, with the same index of ``episode``, ``step`` and ``time``.

    Examples
    --------
    >>> table = pd.DataFrame({"stay": [7, 7, 9], "hour": [4, 0, 0], "ph": [7.3, 7.1, 7.4],
    ...                       "drug": ["b", "a", "a"], "reward": [1, 0, 1]})
    >>> X, y = make_trajectories(table, episode="stay", time="hour", action="drug", reward="reward")
    >>> y.reset_index()
       episode  step  time action  reward  terminal  n_steps
    0        7     0     0      a     0.0     False        2
    1        7     1     4      b     1.0      True        2
    2        9     0     0      a     1.0      True        1
    """
    actions, rewards, doses = as_list(action), as_list(reward), as_list(continuous)
    roles = [*actions, *rewards, *as_list(propensity), *as_list(terminal)]
    keys = [name for name in (episode, time, patient) if name is not None]
    read.require_columns(table, [*roles, *keys])
    if features is None:
        features = [name for name in table.columns if name not in roles + keys]
    features = as_list(features)
    read.require_columns(table, features)
    _check_roles(actions, rewards, doses, roles + features)
    table = read.drop_empty_rows(table, rewards[0])
    if table.empty:
        raise ValueError("table has no rows.")

    order, index, lengths = _sort_rows(table, episode, time)
    y = pd.DataFrame(index=index)
    locate = locator(y)

    def column(name: Hashable) -> pd.Series:
        values = table[name].array
        return pd.Series(values if order is None else values.take(order), name=name, copy=False)

    last = np.zeros(len(index), dtype=bool)
    last[np.cumsum(lengths) - 1] = True
    ended = last if terminal is None else read.read_terminal(column(terminal), last, locate)
    decided = ~last | ended

    discrete = {n: read.read_labels(column(n), locate) for n in actions if n not in doses}
    for name, (codes, _) in discrete.items():
        remedy = "Record 'no treatment' as an action of its own, such as 0 or 'none given'."
        if (codes < 0).any():
            read.refuse((codes < 0) & decided, column(name), locate, "is missing", remedy)
    if discrete:
        codes, labels = (
            join_actions(discrete) if len(discrete) > 1 else next(iter(discrete.values()))
        )
        y["action"] = pd.api.extensions.take(labels.array, codes, allow_fill=True)

    stored = {f"{DOSE_PREFIX}{name}": name for name in doses}
    stored |= {f"{REWARD_PREFIX}{n}" if len(rewards) > 1 else "reward": n for n in rewards}
    if propensity is not None:
        stored["propensity"] = propensity
    for target, name in stored.items():
        y[target] = read.read_numbers(column(name), locate)
    check_outcomes(y, decided, source_names=stored)
    y["terminal"] = ended
    y["n_steps"] = np.repeat(lengths, lengths)
    if patient is not None:
        y["patient"] = _read_patient(column(patient), last, locate)

    values = {name: read.read_feature(column(name), locate) for name in features}
    if previous_action:
        given = {name: y[f"{DOSE_PREFIX}{name}"].to_numpy() for name in doses}
        for name, in_force in _previous_actions(discrete, given, last).items():
            if name in values:
                raise ValueError(f"previous_action=True adds a column {name!r}. Rename yours.")
            values[name] = in_force
    return pd.DataFrame(values, index=index), y


def _check_roles(actions: list, rewards: list, doses: list, used: list) -> None:
    if not actions or not rewards:
        raise ValueError("action and reward must each name at least one column.")
    for name in doses:
        if name not in actions:
            raise ValueError(f"continuous names {name!r}, so list it in action as well.")
    for name, count in Counter(used).items():
        if count > 1:
            raise ValueError(
                f"Column {name!r} is named twice among action, reward, propensity, terminal and "
                "features. Give it one role: features must be known before the action."
            )


def _sort_rows(
    table: pd.DataFrame, episode: Hashable | None, time: Hashable | None
) -> tuple[Array | None, pd.MultiIndex, Array]:
    """The order of the rows (None if sorted), their index, and the episodes' lengths."""
    n_rows = len(table)
    if episode is None:
        episodes, ids = np.arange(n_rows), pd.Index(np.arange(n_rows))
    else:
        episodes, ids = read.read_ids(table[episode], lambda row: f"row {table.index[row]}")

    def locate(row: int) -> str:
        return f"episode {read.show(ids[episodes[row]])}"

    key = episodes
    if time is not None:
        times = read.read_times(table[time], locate)
        moments, clock = read.read_labels(times, locate)
        read.refuse(moments < 0, times, locate, "is missing", "Fill it in or remove the row.")
        if clock.dtype.kind == "f":
            read.read_numbers(times, locate)  # refuses infinities
        key = episodes * len(clock) + moments
    order = None
    if (key[1:] < key[:-1]).any():
        order = np.argsort(key, kind="stable" if time is None else None)
        key, episodes = key[order], episodes[order]
    lengths = np.bincount(episodes)
    steps = np.arange(n_rows) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    step_values = pd.Index(np.arange(lengths.max()))
    if time is None:
        moments, clock = steps, step_values
    else:
        moments = key - episodes * len(clock)
        repeated = np.append(False, key[1:] == key[:-1])
        if repeated.any():
            remedy = "Merge duplicate rows, so that each decision has its own time."
            shown = pd.Series(clock[moments], name=time)
            read.refuse(repeated, shown, locate, "repeats a time", remedy)
    index = pd.MultiIndex(
        [ids, step_values, clock],
        [episodes, steps, moments],
        names=INDEX_LEVELS,
        verify_integrity=False,
    )
    return order, index, lengths


def _read_patient(column: pd.Series, last: Array, locate: read.Locator) -> Any:
    codes, ids = read.read_ids(column, locate)
    changes = np.append(False, (codes[1:] != codes[:-1]) & ~last[:-1])
    remedy = "Give each patient's episodes ids of their own."
    read.refuse(changes, column, locate, "changes within an episode", remedy)
    return ids.array.take(codes)


def _previous_actions(
    discrete: dict[Hashable, tuple[Array, pd.Index]], doses: dict[Hashable, Array], last: Array
) -> dict[str, Array]:
    """Indicators of each action column's value on the row before, and the doses there."""
    current = {f"previous_{name}": dose for name, dose in doses.items()}
    for name, (codes, labels) in discrete.items():
        spelled = [spell(label) for label in labels]
        if set(spelled) <= {"0", "1"}:
            current[f"previous_{name}"] = np.array([text == "1" for text in spelled])[codes]
        else:
            current |= {f"previous_{name}={text}": codes == i for i, text in enumerate(spelled)}
    return {name: np.roll(np.where(last, 0.0, values), 1) for name, values in current.items()}
