"""What the step-by-step simulators share: logging episodes, and rolling out any policy."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from skclinrl._parameters import check_number
from skclinrl._runtime import as_generator
from skclinrl._typing import Array, Seed
from skclinrl.trajectories.policies import draw_actions, final_step, own_decisions
from skclinrl.trajectories.schema import DOSE_PREFIX, INDEX_LEVELS
from skclinrl.trajectories.table import make_trajectories
from skclinrl.trajectories.view import take_rows

#: Arrays by name, each with one entry per running episode.
Batch: TypeAlias = dict[str, Array]


class LoggedProcess(ABC):
    """Episodes that can be logged under the clinicians.

    Actions are batches keyed by the action columns of ``y``: "action" and "dose:<name>".
    """

    feature_names: tuple[str, ...]

    @abstractmethod
    def _admit(self, n_episodes: int, rng: np.random.Generator) -> Batch:
        """The first state. Its "features" entry is always the next row of ``X``."""

    @abstractmethod
    def _prescribe(self, state: Batch, rng: np.random.Generator) -> tuple[Batch, Array]:
        """The clinicians' actions, and their propensities."""

    @abstractmethod
    def _advance(
        self, state: Batch, actions: Batch, step: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Move ``state`` on by a step; return the rewards and which episodes ended."""

    def sample(
        self, n_episodes: int, *, random_state: Seed = None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Log episodes under the clinicians, as ``X`` and ``y`` with true propensities."""
        check_number("n_episodes", n_episodes, 1, integer=True)
        rng = as_generator(random_state)
        state = self._admit(n_episodes, rng) | {"episode": np.arange(n_episodes)}
        log: list[Batch] = []
        while len(state["episode"]):
            actions, propensity = self._prescribe(state, rng)
            row = {"features": state["features"].copy(), "episode": state["episode"]}
            reward, ended = self._advance(state, actions, len(log), rng)
            log.append(row | actions | {"propensity": propensity, "reward": reward})
            state = {name: values[~ended] for name, values in state.items()}
        features = np.concatenate([row.pop("features") for row in log])
        table = pd.DataFrame(features, columns=list(self.feature_names), copy=False)
        for name in log[0]:
            table[name.removeprefix(DOSE_PREFIX)] = np.concatenate([row[name] for row in log])
        return make_trajectories(
            table,
            episode="episode",
            action=[name.removeprefix(DOSE_PREFIX) for name in actions],
            continuous=[name.removeprefix(DOSE_PREFIX) for name in actions if name != "action"],
            reward="reward",
            propensity="propensity",
        )


class Simulator(LoggedProcess):
    """Episodes that can also be replayed under any policy."""

    def returns(
        self,
        policy: Any = None,
        *,
        mixing: float = 1.0,
        n_episodes: int = 4000,
        random_state: Seed = 0,
    ) -> Array:
        """The total reward of each of ``n_episodes`` fresh episodes; see :meth:`value`."""
        check_number("mixing", mixing, 0, 1)
        check_number("n_episodes", n_episodes, 1, integer=True)
        rng = as_generator(random_state)
        actor = None if policy is None else _Actor(policy, *self.sample(30, random_state=0))
        state = self._admit(n_episodes, rng) | {"episode": np.arange(n_episodes)}
        totals = np.zeros(n_episodes)
        history: list[tuple[Array, Array]] = []
        while len(running := state["episode"]):
            actions, _ = self._prescribe(state, rng)
            history.append((running, state["features"].copy()))
            asked = np.flatnonzero(rng.random(len(running)) < mixing)
            if actor is not None and len(asked):
                choices, decides = actor.act(history, running[asked], rng)
                for name, chosen in choices.items():
                    actions[name][asked[decides]] = chosen[decides]
            reward, ended = self._advance(state, actions, len(history) - 1, rng)
            totals[running] += reward
            state = {name: values[~ended] for name, values in state.items()}
        return totals

    def value(
        self,
        policy: Any = None,
        *,
        mixing: float = 1.0,
        n_episodes: int = 4000,
        random_state: Seed = 0,
    ) -> float:
        """The true value of a policy, by rollout.

        Parameters
        ----------
        policy : fitted policy, Pipeline or search, optional
            It gets ``X`` as logged, gaps and earlier rows included. By default, the clinicians.
        mixing : float, default=1.0
            The share of decisions that the policy makes; the clinicians make the rest.
        n_episodes : int, default=4000
            The standard error is that of a mean of this many :meth:`returns`.
        random_state : int, default=0
        """
        totals = self.returns(
            policy, mixing=mixing, n_episodes=n_episodes, random_state=random_state
        )
        return float(totals.mean())


class _Actor:
    """Asks a policy for its next actions, showing it only as much history as it uses.

    Passing whole histories at every step is quadratic. The rows that matter are found by trial:
    the shortest window on which the policy answers as it does on whole logged episodes.
    """

    def __init__(self, policy: Any, X: pd.DataFrame, y: pd.DataFrame):
        self.policy, self.columns = policy, X.columns
        self.doses = any(name.startswith(DOSE_PREFIX) for name in y.columns)
        estimator, seen = final_step(policy, X)
        # Counting departures here saves showing a policy with a budget its whole history.
        self.budget, self.spent = getattr(estimator, "budget", None), Counter[int]()
        if self.budget is not None:
            self.policy = policy = deepcopy(policy)
            estimator = final_step(policy)[0].set_params(budget=None)
        steps = X.index.get_level_values("step").to_numpy()
        self.rowwise = _memory(partial(self._answer, estimator), seen, steps, (1,)) == 1
        self.window = _memory(
            lambda rows: self._answer(*final_step(policy, rows)), X, steps, (1, 4, 8, 16, 32)
        )

    def _answer(self, estimator: Any, X: Any) -> Array:
        if self.doses:
            return estimator.predict(X).select_dtypes("number").to_numpy(dtype=float)
        share, proba = own_decisions(estimator, X, estimator.classes_)
        return share[:, None] * proba

    def act(
        self, history: list[tuple[Array, Array]], episodes: Array, rng: np.random.Generator
    ) -> tuple[Batch, Array]:
        """The actions for ``episodes``, and which of them the policy does not leave alone."""
        steps = np.arange(len(history))[-(self.window or len(history)) :]
        rows = [history[step][1][history[step][0].searchsorted(episodes)] for step in steps]
        index = pd.MultiIndex.from_product([episodes, steps])
        index = pd.MultiIndex(
            [*index.levels, steps], [*index.codes, index.codes[1]], names=INDEX_LEVELS
        )
        X = pd.DataFrame(np.stack(rows, axis=1).reshape(len(index), -1), index, self.columns)
        estimator, X = final_step(self.policy, X)
        latest: Any = np.arange(len(steps) - 1, len(index), len(steps))
        if self.rowwise:
            X, latest = take_rows(X, latest), slice(None)
        if self.doses:
            drawn = estimator.sample(X, random_state=rng)
            choices = {name: column.to_numpy()[latest] for name, column in drawn.items()}
            return choices, np.ones(len(episodes), dtype=bool)
        classes = np.asarray(estimator.classes_)
        share, proba = (values[latest] for values in own_decisions(estimator, X, classes))
        decides = rng.random(len(share)) < share
        if self.budget is not None:
            self.spent.update(episodes[decides].tolist())
            decides &= np.array([self.spent[e] <= self.budget for e in episodes.tolist()])
        return {"action": classes[draw_actions(proba, rng)]}, decides


def _memory(
    answer: Callable[[Any], Array], X: Any, steps: Array, windows: tuple[int, ...]
) -> int | None:
    """The first of ``windows`` whose rows suffice to reproduce ``answer``, or None."""
    whole = answer(X)
    probes = np.unique(np.linspace(0, steps.max(), 40).astype(int))
    for window in windows:
        for step in probes[::-1]:
            shown = np.flatnonzero((steps > step - window) & (steps <= step))
            partial_answer = answer(take_rows(X, shown))[steps[shown] == step]
            if not np.allclose(partial_answer, whole[steps == step], atol=1e-4):
                break
        else:
            return window
    return None
