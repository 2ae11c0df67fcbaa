"""Build ``X`` and ``y`` from a trial's table with one row per patient."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from skclinrl._typing import Array
from skclinrl.trajectories import columns as read
from skclinrl.trajectories.table import Names, as_list, make_trajectories


def make_trajectories_from_wide(
    table: pd.DataFrame,
    *,
    action: Sequence[Hashable],
    reward: Hashable | Mapping[Hashable, Names],
    baseline: Names | None = None,
    features: Mapping[Hashable, Sequence[Hashable | None]] | None = None,
    episode: Hashable | None = None,
    time: Sequence[Hashable] | None = None,
    propensity: float | Sequence[Hashable | float] | None = None,
    terminal: Hashable | None = None,
    previous_action: bool = False,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Turn a table with one row per patient, and columns for each stage, into ``X`` and ``y``.

    Only the columns that you name become features, because a wide table does not show which of
    them were known before each decision.

    Parameters
    ----------
    table : DataFrame
        It is not changed.
    action : list of names
        The treatment at each stage. It is empty at the stages after a patient has left.
    reward : name, or dict by the reward's name
        A single column is a final outcome, earned at each patient's last stage. In the dict, a
        list gives each stage's column instead, or None where nothing is earned.
    baseline : name or list of names, optional
        Features that are known from the start.
    features : dict of lists, optional
        For each changing feature, the column that holds its value *before* each stage's action, or
        None where it has none. It is NaN at those stages.
    episode : name, optional
        The patient's id. By default, the row's position.
    time : list of names, optional
        When each stage began.
    propensity : float or list, optional
        The probability of the treatment received: one number, or a number or name per stage.
    terminal : name, optional
        False where the outcome of a patient's last stage is unknown. That stage is then censored:
        only its features are used.
    previous_action : bool, default=False
        Add indicators of the treatment at the stage before to the features.

    Returns
    -------
    X, y : DataFrame
        As from :func:`make_trajectories`, with a row for each stage that a patient reached.

    Examples
    --------
    >>> table = pd.DataFrame({"age": [30, 50], "a1": ["x", "y"], "mid": [4.0, None],
    ...                       "a2": ["z", None], "outcome": [7.0, 9.0]})
    >>> X, y = make_trajectories_from_wide(table, action=["a1", "a2"], reward="outcome",
    ...                                    baseline="age", features={"mid": [None, "mid"]})
    >>> X.join(y[["action", "reward"]]).droplevel("time")
                   age  mid action  reward
    episode step
    0       0     30.0  NaN      x     0.0
            1     30.0  4.0      z     7.0
    1       0     50.0  NaN      y     9.0
    """
    actions, fixed = as_list(action), as_list(baseline)
    rewards = reward if isinstance(reward, Mapping) else {"reward": reward}
    changing = {} if features is None else features
    _check_layout(actions, reward, changing)
    chances = [propensity] * len(actions) if isinstance(propensity, Real) else propensity
    staged = [(name, names) for name, names in rewards.items() if is_list_like(names)]
    _check_lengths(
        len(actions), [*staged, *changing.items(), ("time", time), ("propensity", chances)]
    )
    named = [*actions, *fixed, episode, terminal, *as_list(time)]
    named += [name for names in (*rewards.values(), *changing.values()) for name in as_list(names)]
    named += [name for name in as_list(chances) if not isinstance(name, Real)]
    read.require_columns(table, [name for name in named if name is not None])
    _check_roles(actions, rewards, fixed, changing)
    table = read.drop_empty_rows(table, actions[0])
    ids = _read_episode_ids(table, episode)

    def locate(row: int) -> str:
        return f"episode {read.show(ids[row])}"

    reached = _stages_reached(table, actions, locate)  # (n_stages, n_patients)
    last = reached & ~np.vstack([reached[1:], np.zeros(len(table), dtype=bool)])
    decided = reached
    if terminal is not None:
        ended = read.read_flags(table[terminal], locate)
        read.refuse(np.isnan(ended), table[terminal], locate, "is missing", "Use True or False.")
        decided = reached & (~last | (ended == 1))

    stage, patient = np.nonzero(reached)
    everywhere = {name: [name] * len(actions) for name in fixed}
    long = {
        name: _stack_feature(table, as_list(names), reached, locate)
        for name, names in (everywhere | dict(changing)).items()
    }
    feature_names = list(long)
    for name, names in rewards.items():
        long[name] = _staged_reward(table, names, reached, last, decided, locate)[reached]

    roles = {
        "action": _stack([table[name] for name in actions], reached),
        "episode": ids[patient],
        "time": stage if time is None else _stack([table[name] for name in time], reached),
        "terminal": (last & decided)[reached],
    }
    if chances is not None:
        given = [
            np.full(len(table), c) if isinstance(c, Real) else table[c] for c in as_list(chances)
        ]
        roles["propensity"] = _stack(given, reached)
    keys = {role: _free_name(role, long) for role in roles}
    frame = pd.DataFrame(long | {keys[role]: values for role, values in roles.items()})
    if time is not None:
        _check_time_order(frame[keys["time"]], stage, patient, locate)
    return make_trajectories(
        frame, reward=list(rewards), features=feature_names, previous_action=previous_action, **keys
    )


def _check_layout(actions: list, reward: Any, features: Any) -> None:
    if not actions or None in actions:
        raise ValueError("action must name the treatment's column at each stage.")
    if not isinstance(reward, Mapping) and is_list_like(reward):
        raise ValueError(
            "A list of rewards could mean stages or different rewards. Use a dict: "
            "{'relief': ['relief1', 'relief2']} by stage, or {'relief': 'relief', 'weight': "
            "'weight'} for final outcomes."
        )
    if not isinstance(features, Mapping):
        raise ValueError(
            "features must be a dict, such as {'score': ['score0', 'score1']}. List the columns "
            "that never change in baseline."
        )


def _check_lengths(n_stages: int, lists: list[tuple[Hashable, Any]]) -> None:
    for name, entries in lists:
        if entries is not None and len(as_list(entries)) != n_stages:
            raise ValueError(f"{name!r} needs a list with an entry for each of {n_stages} stages.")


def _check_roles(actions: list, rewards: Mapping, fixed: list, changing: Mapping) -> None:
    """Refuse clashing names, and features that are only known after their stage's decision."""
    for name, count in Counter([*fixed, *changing, *rewards]).items():
        if count > 1:
            raise ValueError(f"{name!r} names two of the features and rewards. Rename one.")
    for stage in range(len(actions)):
        future = actions[stage:]
        for names in rewards.values():
            future = future + (as_list(names)[stage:] if is_list_like(names) else [names])
        for name in [*fixed, *(as_list(names)[stage] for names in changing.values())]:
            if name is not None and name in future:
                raise ValueError(
                    f"Column {name!r} is a feature at stage {stage}, but is an action or a reward "
                    "of that stage or a later one. Features must be known before the action."
                )


def _read_episode_ids(table: pd.DataFrame, episode: Hashable | None) -> pd.Index:
    if episode is None:
        return pd.Index(np.arange(len(table)))

    def locate(row: int) -> str:
        return f"row {table.index[row]}"

    codes, ids = read.read_ids(table[episode], locate)
    remedy = "Give each patient one row, or use make_trajectories for one row per decision."
    read.refuse(pd.Index(codes).duplicated(), table[episode], locate, "repeats an id", remedy)
    return ids[codes]


def _stages_reached(table: pd.DataFrame, actions: list, locate: read.Locator) -> Array:
    reached = np.array([read.plain(table[name]).notna().to_numpy() for name in actions])
    remedy = "Record 'no treatment' as an action of its own, or remove the patient."
    for stage, name in enumerate(actions):
        needed = reached[stage:].any(axis=0) | (stage == 0)
        read.refuse(needed & ~reached[stage], table[name], locate, "is missing", remedy)
    return reached


def _staged_reward(
    table: pd.DataFrame,
    names: Any,
    reached: Array,
    last: Array,
    decided: Array,
    locate: read.Locator,
) -> Array:
    """What each patient earned at each stage, from a final outcome or from a column per stage."""
    if not is_list_like(names):
        due: Any = (last & decided).any(axis=0)
        return last * _read_reward(table[names], reached[0], due, locate)
    amounts = np.zeros(reached.shape)
    for stage, name in enumerate(names):
        if name is not None:
            amounts[stage] = _read_reward(table[name], reached[stage], decided[stage], locate)
    return amounts


def _read_reward(column: pd.Series, reached: Array, due: Array, locate: read.Locator) -> Array:
    amounts = read.read_numbers(column, locate)
    remedy = "Fill it in, or mark the patient's last stage as censored with `terminal`."
    read.refuse(np.isnan(amounts) & due, column, locate, "is missing", remedy)
    amounts = np.nan_to_num(amounts)
    problem = "has a reward for a stage that the patient did not reach"
    remedy = "Add it to the patient's last stage, or name the column alone as a final outcome."
    read.refuse((amounts != 0) & ~reached, column, locate, problem, remedy)
    return amounts


def _stack(columns: list[Any], reached: Array) -> Any:
    """One column from each stage's, where None is a stage without values."""
    starts = np.append(0, np.cumsum(reached.sum(axis=1)))
    parts = []
    for stage, column in enumerate(columns):
        if column is not None:
            part = pd.Series(pd.Series(column).array[reached[stage]])
            parts.append(read.plain(part).set_axis(range(*starts[stage : stage + 2])).dropna())
    filled = [part for part in parts if len(part)] or [pd.Series(dtype=float)]
    if any(part.dtype.kind == "i" for part in filled):  # gaps turn a column's 1 into 1.0
        filled = [
            p.astype(int) if p.dtype.kind == "f" and (p % 1 == 0).all() else p for p in filled
        ]
    return pd.concat(filled).reindex(range(starts[-1])).array


def _stack_feature(table: pd.DataFrame, names: list, reached: Array, locate: read.Locator) -> Any:
    columns = {name: read.read_feature(table[name], locate) for name in set(names) - {None}}
    stacked = _stack([columns.get(name) for name in names], reached)
    if any(isinstance(column, pd.Categorical) for column in columns.values()):
        return pd.Categorical(np.asarray(stacked))  # numbered categories must not become numbers
    return stacked


def _check_time_order(times: pd.Series, stage: Array, patient: Array, locate: read.Locator) -> None:
    """make_trajectories sorts by time, which must not reorder the stages."""
    order = np.lexsort((stage, patient))

    def place(row: int) -> str:
        return f"{locate(patient[order[row]])}, stage {stage[order[row]]}"

    times = times.iloc[order]
    moments, _ = read.read_labels(read.read_times(times, place), place)
    early = (np.diff(moments, prepend=0) <= 0) & (stage[order] > 0) & (moments >= 0)
    read.refuse(early, times, place, "is not after the stage before", "Correct the time.")


def _free_name(name: str, taken: Mapping) -> str:
    """``name``, or a variant that is not among the user's own."""
    return _free_name(f"{name}_", taken) if name in taken else name
