"""The one validated view of ``y`` that serves every estimator."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from skclinrl._typing import Array
from skclinrl.trajectories.columns import read_labels, read_numbers, refuse
from skclinrl.trajectories.schema import (
    DOSE_PREFIX,
    REWARD_PREFIX,
    episode_order,
    has_episode_index,
    level_codes,
    locator,
    prefixed_columns,
)

#: Contiguous folds, even nested, cut episodes in this many places at most.
_EXPECTED_CUTS = 4
_MAX_CUTS = 10
MAX_ACTIONS = 1024


@dataclass(frozen=True, eq=False)
class Episodes:
    """The whole episodes of ``y``, in order of episode and step.

    Arrays marked (n,) have an entry per kept row. A censored episode's last row is kept as a
    successor state: its action is -1, its rewards and doses are 0, and its propensity is 1.
    """

    rows: Array  # (n,) position in X and y
    steps: Array  # (n,)
    actions: Array  # (n,) position in classes
    classes: Array  # sorted labels; the single label 0 if every action is continuous
    doses: Array  # (n, n_doses)
    dose_names: tuple[str, ...]
    rewards: Array  # (n, n_rewards)
    reward_names: tuple[str, ...]
    propensity: Array | None  # (n,)
    propensity_estimated: bool
    offsets: Array  # (n_episodes + 1,) episode i is offsets[i]:offsets[i + 1]
    ids: pd.Index  # (n_episodes,)
    patients: Array  # (n_episodes,) codes from 0; one per episode if y names no patients
    censored: Array  # (n_episodes,)
    n_severed: int  # episodes left out because some of their rows are absent

    @property
    def n_episodes(self) -> int:
        return len(self.ids)

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    @cached_property
    def episode_of_row(self) -> Array:
        return np.repeat(np.arange(self.n_episodes), self.lengths)

    @cached_property
    def decisions(self) -> Array:
        """Positions of the kept rows that have an action and a reward."""
        return np.flatnonzero(self.actions >= 0)

    @cached_property
    def successors(self) -> Array:
        """Position of the next kept row in the episode, or -1 on its last row."""
        following = np.arange(1, len(self.rows) + 1)
        following[self.offsets[1:] - 1] = -1
        return following

    def take(self, data: Any) -> Any:
        """The kept rows of ``X``, ``y`` or anything aligned with them; no copy if that is all."""
        return select_rows(data, self.rows)

    def single_reward(self, user: str) -> Array:
        """The reward, of shape (n,), for a ``user`` that cannot weigh several."""
        if len(self.reward_names) > 1:
            raise ValueError(
                f"y has several rewards {list(self.reward_names)}, but {user} needs one. Use "
                "MultiRewardQLearner, or pass one reward to make_trajectories."
            )
        return self.rewards[:, 0]

    def require_discrete(self, user: str) -> None:
        """Refuse continuous actions on behalf of ``user``."""
        if self.dose_names:
            raise ValueError(
                f"{user} needs discrete actions, but {list(self.dose_names)} are continuous. "
                "Bin them, or use CMAESPolicySearch or AdvantageWeightedRegression."
            )

    def with_rows(self, kept: Array) -> "Episodes":
        """Select from the per-row arrays alone; the caller replaces the per-episode ones."""
        return replace(
            self,
            rows=self.rows[kept],
            steps=self.steps[kept],
            actions=self.actions[kept],
            doses=self.doses[kept],
            rewards=self.rewards[kept],
            propensity=None if self.propensity is None else self.propensity[kept],
        )

    def subset(self, keep: Array) -> "Episodes":
        """The episodes marked in ``keep``, with the same classes. ``rows`` still index ``X``."""
        return replace(
            self.with_rows(keep[self.episode_of_row]),
            offsets=np.append(0, np.cumsum(self.lengths[keep])),
            ids=self.ids[keep],
            patients=pd.factorize(self.patients[keep], sort=True)[0],
            censored=self.censored[keep],
        )


def count_rows(data: Any) -> int:
    """Also for sparse matrices, which have no length."""
    return data.shape[0] if hasattr(data, "shape") else len(data)


def take_rows(data: Any, rows: Array) -> Any:
    """Rows by position, from a frame, a series or an array."""
    if hasattr(data, "iloc"):
        return data.iloc[rows]
    return (data.tocsr() if sparse.issparse(data) else np.asarray(data))[rows]


def select_rows(data: Any, rows: Array) -> Any:
    """Like :func:`take_rows`, but ``data`` itself if that is every row in order."""
    everything = count_rows(data) == len(rows) and np.array_equal(rows, np.arange(len(rows)))
    return data if everything else take_rows(data, rows)


def _reward_columns(y: pd.DataFrame) -> list[str]:
    return ["reward"] if "reward" in y.columns else prefixed_columns(y, REWARD_PREFIX)


def check_outcomes(
    y: pd.DataFrame, decided: Array, source_names: Mapping[str, Hashable] | None = None
) -> dict[str, Array]:
    """The rewards, doses and propensity of ``y``, checked on the rows marked ``decided``."""
    locate = locator(y)
    doses = prefixed_columns(y, DOSE_PREFIX)
    remedies = dict.fromkeys(_reward_columns(y), "Use 0 where nothing followed the action.")
    remedies |= dict.fromkeys(doses, "Use 0 where no dose was given.")
    if "propensity" in y.columns:
        remedies["propensity"] = "Fill it in, or estimate them all with cross_fit_propensity."
    outcomes = {}
    for name, remedy in remedies.items():
        column = y[name] if source_names is None else y[name].rename(source_names[name])
        outcomes[name] = values = read_numbers(column, locate)
        refuse(np.isnan(values) & decided, column, locate, "is missing", remedy)
        if name == "propensity":
            impossible = (values <= 0) if doses else (values <= 0) | (values > 1)
            remedy = "Give the probability of the action that was taken: above 0 and at most 1."
            refuse(impossible & decided, column, locate, "is an impossible propensity", remedy)
    return outcomes


def check_aligned(X: Any, y: Any) -> None:
    """Require that ``X`` and ``y`` hold the same rows in the same order, as far as they show."""
    n_rows = count_rows(X)
    if n_rows != len(y):
        raise ValueError(f"X has {n_rows} rows but y has {len(y)}. Select the same rows of both.")
    if has_episode_index(X) and has_episode_index(y) and not X.index.is_(y.index):
        for level in ("episode", "step"):
            (ours, our_values), (theirs, their_values) = (
                level_codes(data.index, level) for data in (X, y)
            )
            if not np.array_equal(their_values.get_indexer(our_values)[ours], theirs):
                raise ValueError("X and y have different indexes. Align them: X.loc[y.index].")


def _check_layout(y: Any) -> None:
    remedy = "Build both with X, y = make_trajectories(table, action=..., reward=...)"
    if y is None:
        raise ValueError(f"This requires y to be passed, but the target y is None. {remedy}.")
    if not isinstance(y, pd.DataFrame) or not has_episode_index(y):
        raise ValueError(
            "y must be a DataFrame of actions and rewards, indexed by episode, step and time, "
            f"not a plain {type(y).__name__}. {remedy}."
        )
    missing = [name for name in ("terminal", "n_steps") if name not in y.columns]
    if "action" not in y.columns and not prefixed_columns(y, DOSE_PREFIX):
        missing.append("action")
    if not _reward_columns(y):
        missing.append("reward")
    if missing:
        raise ValueError(f"y lacks the column(s) {missing}. {remedy}, and keep all its columns.")
    if y.empty:
        raise ValueError("y has no rows.")


def _whole_episodes(y: pd.DataFrame, rows: Array, steps: Array, starts: Array) -> Array:
    """Which episodes have all their rows. Raises if rows were shuffled before a split."""
    ends = np.append(starts[1:], len(rows)) - 1
    jumps = np.diff(steps, prepend=-1)
    jumps[starts] = steps[starts] + 1
    if (jumps == 0).any():
        raise ValueError(
            f"y holds {locator(y)(rows[np.argmin(jumps)])} twice. Give each episode its own id "
            "before joining data sets, and resample through make_trajectories."
        )
    cuts = np.add.reduceat(jumps != 1, starts, dtype=np.intp)
    cuts += steps[ends] != y["n_steps"].to_numpy()[rows[ends]] - 1
    n_cuts, whole = cuts.sum(), cuts == 0
    if n_cuts > _EXPECTED_CUTS or not whole.any():
        found = (
            f"{np.sum(~whole)} episode(s) lack some of their rows, the first near "
            f"{locator(y)(rows[starts[np.argmin(whole)]])}"
        )
        remedy = (
            "Split with cv=EpisodeKFold(...) or episode_train_test_split, and remove rows "
            "before make_trajectories."
        )
        if n_cuts > _MAX_CUTS or not whole.any():
            raise ValueError(f"{found}, as after a split that shuffles rows. {remedy}")
        warnings.warn(f"{found}; they are left out. {remedy}", stacklevel=4)
    return whole


def read_episodes(y: Any, X: Any = None) -> Episodes:
    """Validate ``y``, in any row order, and check that ``X`` lines up with it.

    The few episodes that a contiguous split severs are left out.
    """
    _check_layout(y)
    if X is not None:
        check_aligned(X, y)
    order, episodes, steps = episode_order(y.index)
    rows = np.arange(len(y)) if order is None else order
    starts = np.flatnonzero(np.diff(episodes, prepend=-1))
    whole = _whole_episodes(y, rows, steps, starts)
    lengths = np.diff(starts, append=len(rows))
    ids = level_codes(y.index, "episode")[1][episodes[starts[whole]]]
    if not whole.all():
        kept = np.repeat(whole, lengths)
        rows, steps = rows[kept], steps[kept]
    offsets = np.append(0, np.cumsum(lengths[whole]))
    last_rows = rows[offsets[1:] - 1]
    censored = ~y["terminal"].to_numpy(dtype=bool)[last_rows]

    decided = np.zeros(len(y), dtype=bool)
    decided[rows] = True
    decided[last_rows[censored]] = False
    if not decided.any():
        raise ValueError("y holds no decisions: every row is censored. Check `terminal`.")
    outcomes = check_outcomes(y, decided)
    actions, classes = _encode_actions(y, decided)

    def stack(names: list[str], blank: float = 0.0) -> Array:
        values = np.empty((len(rows), len(names)))
        for i, name in enumerate(names):
            values[:, i] = outcomes[name][rows]
        values[offsets[1:][censored] - 1] = blank
        return values

    rewards, doses = _reward_columns(y), prefixed_columns(y, DOSE_PREFIX)
    known = "propensity" in outcomes
    patients = np.arange(len(ids))
    if "patient" in y.columns:
        patients = patient_codes(y.iloc[last_rows])
    return Episodes(
        rows=rows,
        steps=steps,
        actions=actions[rows],
        classes=classes,
        doses=stack(doses),
        dose_names=tuple(name.removeprefix(DOSE_PREFIX) for name in doses),
        rewards=stack(rewards),
        reward_names=tuple(name.removeprefix(REWARD_PREFIX) for name in rewards),
        propensity=stack(["propensity"], 1.0)[:, 0] if known else None,
        propensity_estimated=known and bool(np.any(y.get("propensity_estimated", False))),
        offsets=offsets,
        ids=ids,
        patients=patients,
        censored=censored,
        n_severed=int(np.sum(~whole)),
    )


def _encode_actions(y: pd.DataFrame, decided: Array) -> tuple[Array, Array]:
    if "action" not in y.columns:
        return np.where(decided, 0, -1), np.array([0])
    column, locate = y["action"], locator(y)
    codes, labels = read_labels(column, locate)
    refuse((codes < 0) & decided, column, locate, "is missing", "Fill in the action.")
    seen = np.bincount(codes[decided], minlength=len(labels)) > 0
    if seen.sum() > MAX_ACTIONS:
        raise ValueError(
            f"Column 'action' has {seen.sum()} distinct values; the limit is {MAX_ACTIONS}. Bin "
            "them, or declare doses with make_trajectories(..., continuous=...)."
        )
    return np.where(decided, (np.cumsum(seen) - 1)[codes], -1), labels.to_numpy()[seen]


def patient_codes(data: Any) -> Array:
    """For each row, a code from 0 for its patient, or for its episode if no patient is named."""
    if "patient" in getattr(data, "columns", ()):
        codes, _ = read_labels(data["patient"], locator(data))
        refuse(codes < 0, data["patient"], locator(data), "is missing", "Fill in the id.")
        return codes
    codes, _ = level_codes(data.index, "patient" if "patient" in data.index.names else "episode")
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
