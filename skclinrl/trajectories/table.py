"""Build ``X`` and ``y`` from a table with one row per decision."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from skclinrl._runtime import map_tiles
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
    rows = _SortedRows(table, order, index)
    last = np.zeros(len(index), dtype=bool)
    last[np.cumsum(lengths) - 1] = True
    ended = last
    if terminal is not None:
        ended = read.read_terminal(rows.column(terminal), last, rows.locate)
    decided = ~last | ended

    discrete = {name: _read_action(rows, name, decided) for name in actions if name not in doses}
    y: dict[str, Any] = {}
    if discrete:
        codes, labels = (
            join_actions(discrete) if len(discrete) > 1 else next(iter(discrete.values()))
        )
        y["action"] = pd.api.extensions.take(labels.values, rows.sort(codes), allow_fill=True)
    stored = {f"{DOSE_PREFIX}{name}": name for name in doses}
    stored |= {f"{REWARD_PREFIX}{n}" if len(rewards) > 1 else "reward": n for n in rewards}
    if propensity is not None:
        stored["propensity"] = propensity
    for target, name in stored.items():
        y[target] = read.read_numbers(rows.column(name), rows.locate)
    y |= {"terminal": ended, "n_steps": np.repeat(lengths, lengths)}
    if patient is not None:
        y["patient"] = _read_patient(rows.column(patient), last, rows.locate)
    outcomes = pd.DataFrame(y, index=index)
    check_outcomes(outcomes, decided, source_names=stored)

    in_force = {}
    if previous_action:
        discrete = {name: (rows.sort(codes), labels) for name, (codes, labels) in discrete.items()}
        in_force = _previous_actions(discrete, {n: y[f"{DOSE_PREFIX}{n}"] for n in doses}, last)
    return _read_features(rows, features, in_force), outcomes


@dataclass(frozen=True)
class _SortedRows:
    """A table, read in order of episode and time one column at a time."""

    table: pd.DataFrame
    order: Array | None  # None if the table is sorted
    index: pd.MultiIndex

    def sort(self, values: Any) -> Any:
        return values if self.order is None else values.take(self.order)

    def column(self, name: Hashable) -> pd.Series:
        return pd.Series(self.sort(self.table[name].array), name=name, copy=False)

    def locate(self, row: int) -> str:
        """Describes a sorted row."""
        return locator(self)(row)

    def locate_source(self, row: int) -> str:
        """Describes a row of the table as it came."""
        return self.locate(row if self.order is None else int(np.argmax(self.order == row)))


def _read_action(rows: _SortedRows, name: Hashable, decided: Array) -> tuple[Array, pd.Index]:
    """Codes, in the table's own order, and labels."""
    codes, labels = read.read_labels(rows.table[name], rows.locate_source)
    read.warn_of_near_twins(labels, name)
    if codes.min() < 0:
        remedy = "Record 'no treatment' as an action of its own, such as 0 or 'none given'."
        missing = (rows.sort(codes) < 0) & decided
        read.refuse(missing, rows.column(name), rows.locate, "is missing", remedy)
    return codes, labels


def _read_features(rows: _SortedRows, names: list, in_force: dict[str, Array]) -> pd.DataFrame:
    """``X``, with its numbers sorted straight into one block, which later steps need not copy."""
    values = {name: read.read_feature(rows.table[name], rows.locate_source) for name in names}
    if taken := [name for name in in_force if name in values]:
        raise ValueError(f"previous_action=True adds a column {taken[0]!r}. Rename yours.")
    numeric = [name for name in names if isinstance(values[name], np.ndarray)]
    block = np.empty((len(numeric) + len(in_force), len(rows.index)))
    order = np.arange(len(rows.index)) if rows.order is None else rows.order

    def gather(tile: slice) -> None:
        for name, out in zip(numeric[tile], block[tile], strict=True):
            values[name].take(order, out=out, mode="clip")  # the default mode would buffer `out`

    map_tiles(gather, len(numeric), max(1, 2**17 // len(order)))
    for out, previous in zip(block[len(numeric) :], in_force.values(), strict=True):
        out[:] = previous
    X = pd.DataFrame(block.T, index=rows.index, columns=[*numeric, *in_force], copy=False)
    for position, name in enumerate(names):
        if not isinstance(values[name], np.ndarray):
            X.insert(position, name, values[name].take(order))
    # scikit-learn refuses a frame in which only some of the names are strings.
    return X.rename(columns=str) if len({isinstance(name, str) for name in X.columns}) > 1 else X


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
        key, order = _stable_sort(key)
    lengths = np.bincount(episodes)
    episodes = np.repeat(np.arange(len(ids)), lengths)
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


def _stable_sort(key: Array) -> tuple[Array, Array]:
    """The sorted keys and their order. Sorting numbers is several times faster than argsort."""
    bits = len(key).bit_length()
    if int(key.max()).bit_length() + bits > 63:
        order = np.argsort(key, kind="stable")
        return key[order], order
    packed = np.sort((key << bits) | np.arange(len(key)))
    return packed >> bits, packed & ((1 << bits) - 1)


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
