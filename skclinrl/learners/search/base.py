"""What policy search and the actor-critic share: reading the log, and acting as a policy."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from skclinrl._parameters import check_choice, check_number
from skclinrl._runtime import as_generator
from skclinrl._typing import Array, Seed
from skclinrl.behavior import DefaultBehaviorPolicy
from skclinrl.behavior.cross_fitting import behavior_probabilities
from skclinrl.evaluation import policy_value
from skclinrl.learners.search.features import PolicyFeatures
from skclinrl.learners.search.heads import HEADS, Distribution, Head, make_head
from skclinrl.learners.search.likelihood import Decisions, Parameters, fit_weighted, state_blind
from skclinrl.trajectories.actions import match_labels
from skclinrl.trajectories.features import Learner, read_features
from skclinrl.trajectories.policies import (
    action_probabilities,
    draw_actions,
    fit_policy,
)
from skclinrl.trajectories.schema import DOSE_PREFIX
from skclinrl.trajectories.view import Episodes, read_episodes

#: The information matrices hold outputs * features**2 numbers, several times over.
MAX_INFORMATION_BYTES = 2**30
MAX_ROW_BYTES = 2**33
#: An action that a model rules out keeps this chance, so that logits stay finite.
_LEAST_PROBABILITY = 1e-25


def _check_size(head: Head, n_rows: int, n_features: int) -> None:
    if 8 * head.n_outputs * n_features**2 > MAX_INFORMATION_BYTES:
        raise ValueError(
            f"{head.n_outputs} outputs with {n_features} features each need more than "
            f"{MAX_INFORMATION_BYTES >> 30} GB. Use fewer features, or name the action's columns "
            "separately in make_trajectories."
        )
    if 4 * n_rows * (n_features + len(head.classes)) > MAX_ROW_BYTES:
        raise ValueError(
            f"{n_rows} rows with {n_features} features and {len(head.classes)} actions need more "
            f"than {MAX_ROW_BYTES >> 30} GB. Use fewer features, or a sample of the patients."
        )


@dataclass(frozen=True, eq=False)
class Log:
    """The training data. Arrays marked (n,) have an entry for each of ``decisions``."""

    episodes: Episodes
    values: Array  # the validated X, on every kept row of the episodes
    decisions: Decisions
    start: Parameters  # the clinicians, as nearly as the head can follow them
    log_behavior: Array  # (n,) of the logged action
    log_mismatch: Array  # (n,) the start's log density minus that

    @property
    def corrections(self) -> Array:
        """(n,) weights under which the logged actions look drawn from the start.

        They are cut off at the root of their number, where bias and variance balance.
        """
        return np.exp(np.minimum(self.log_mismatch, np.log(len(self.decisions)) / 2))


class HeadPolicy(Learner):
    """A stochastic policy: a head on state features, times a model of the clinicians if any."""

    features: Any
    n_components: int
    head: str
    behavior_policy: Any
    gamma: float
    trace_decay: float
    max_iter: int
    tol: float
    coef_: Array
    offsets_: Array

    def _read_log(self, X: Any, y: Any, rng: np.random.Generator) -> Log:
        """Validate the data, and fit everything that describes the clinicians."""
        check_choice("head", self.head, HEADS)
        check_number("gamma", self.gamma, 0, 1)
        check_number("trace_decay", self.trace_decay, 0, 1)
        check_number("max_iter", self.max_iter, 0, integer=True)
        check_number("tol", self.tol, 0)
        episodes = read_episodes(y, X)
        episodes.single_reward(type(self).__name__)
        values = episodes.take(read_features(self, X, reset=True))
        self.head_ = head = make_head(self.head, episodes)
        self.classes_ = head.classes
        self.features_ = PolicyFeatures(
            self.features, episodes.take(X), values, self.n_components, rng
        )
        _check_size(head, len(values), self.features_.basis.n_outputs)
        self.behavior_policy_ = self._fit_behavior(X, y, episodes, rng)
        return self._imitate(X, values, episodes)

    def _imitate(self, X: Any, values: Array, episodes: Episodes) -> Log:
        """Find the starting policy: the behaviour model where it can be tilted, else a clone."""
        kept, decided = episodes.take(X), episodes.decisions
        actions = match_labels(episodes.classes, self.classes_)[episodes.actions]
        rows = decided if len(decided) < len(actions) else slice(None)
        decisions = self._decisions(kept, values, actions, episodes.doses)[rows]
        log_behavior = log_propensity = None
        if self.behavior_policy_ is None and episodes.propensity is not None:
            log_behavior = np.log(episodes.propensity[rows])
            log_propensity = None if episodes.propensity_estimated else log_behavior
        elif decisions.log_prior is None:
            log_behavior = behavior_probabilities(self.behavior_policy_, X, episodes)[0][rows]

        start = state_blind(decisions)
        if decisions.log_prior is None:
            start = fit_weighted(decisions, log_propensity=log_propensity)
        # A model that the user chose is the start as it stands; any other may be refined.
        users_own = decisions.log_prior is not None and self.behavior_policy is not None
        if not users_own and (n_added := self.features_.add_interactions(decisions, start)):
            decisions = replace(decisions, features=self.features_.transform(kept, values)[rows])
            start = start._replace(coef=np.pad(start.coef, ((0, 0), (0, n_added))))
            start = fit_weighted(decisions, None, start, log_propensity)
        log_start = decisions.log_density(start)
        log_behavior = log_start if log_behavior is None else log_behavior
        return Log(episodes, values, decisions, start, log_behavior, log_start - log_behavior)

    def _fit_behavior(self, X: Any, y: Any, episodes: Episodes, rng: np.random.Generator) -> Any:
        model = self.behavior_policy
        if model is None and episodes.propensity is None:
            model = DefaultBehaviorPolicy(random_state=int(rng.integers(2**31)))
        return None if model is None else fit_policy(model, X, y, episodes)

    def _decisions(self, X: Any, values: Array, actions: Array, doses: Array) -> Decisions:
        head, log_prior = self.head_, None
        if not (self.behavior_policy_ is None or head.n_doses or head.independent):
            proba = action_probabilities(self.behavior_policy_, X, head.classes)
            log_prior = np.maximum(proba, _LEAST_PROBABILITY, dtype=np.float32)
            np.log(log_prior, out=log_prior)
        features = self.features_.transform(X, values)
        standard = head.standardise(doses).astype(np.float32)
        return Decisions(head, features, actions, standard, log_prior)

    def _states(self, X: Any) -> Decisions:
        """``X`` as decisions whose actions are yet to be filled in."""
        values = read_features(self, X, reset=False)
        doses = np.zeros((len(values), self.head_.n_doses))
        return self._decisions(X, values, np.zeros(len(values), np.intp), doses)

    @property
    def _parameters(self) -> Parameters:
        return Parameters(self.coef_, self.offsets_)

    def _proba(self, states: Decisions) -> Array:
        proba = np.empty((len(states), len(self.classes_)))

        def fill(rows: slice, _: Decisions, policy: Distribution) -> None:
            proba[rows] = (policy.proba / policy.proba.sum(axis=0, dtype=float)).T

        states.map(fill, self._parameters)
        return proba

    def _act(self, X: Any, rng: np.random.Generator | None) -> pd.DataFrame:
        """Drawn actions, or the likeliest without ``rng``, in the action columns of ``y``."""
        states = self._states(X)
        head, proba = self.head_, self._proba(states)
        actions = proba.argmax(axis=1) if rng is None else draw_actions(proba, rng)
        columns = {"action": head.classes[actions]} if head.has_labels else {}
        if head.n_doses:
            states.actions[:] = actions
            moments = states.map(lambda _, __, p: (p.mean, p.log_spread), self._parameters)
            doses, log_spread = np.concatenate(moments, axis=2, dtype=float)
            if rng is not None:
                doses += np.exp(log_spread) * rng.standard_normal(doses.shape)
            doses = (doses.T * head.dose_scale + head.dose_centre).T
            doses = doses.clip(head.dose_low[:, actions], head.dose_high[:, actions])
            columns |= {DOSE_PREFIX + name: doses[i] for i, name in enumerate(head.dose_names)}
        return pd.DataFrame(columns, index=X.index if isinstance(X, pd.DataFrame) else None)

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of ``classes_``, of shape (n_rows, n_actions)."""
        return self._proba(self._states(X))

    def predict(self, X: Any) -> Any:
        """The likeliest action: labels or, with doses, a DataFrame of the action columns of ``y``.

        Values and scores are those of the stochastic policy, which :meth:`sample` follows.
        """
        actions = self._act(X, None)
        return actions if self.head_.n_doses else actions["action"].to_numpy()

    def sample(self, X: Any, random_state: Seed = None) -> pd.DataFrame:
        """Draw an action for each row, as a DataFrame with the action columns of ``y``.

        A dose beyond those logged with its action is brought back to the nearest one.
        """
        return self._act(X, as_generator(random_state))

    def log_density(self, X: Any, doses: Any, labels: Any = None) -> Array:
        """The log density of whole actions, of shape (n_rows,).

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        doses : array of shape (n_rows, n_doses)
            Where a discrete action always came with the same dose, that dose is certain.
        labels : array of shape (n_rows,), optional
            The discrete part of each action, if there is one.
        """
        states = self._states(X)
        head = self.head_
        doses = np.asarray(doses, dtype=float)
        doses = doses[:, None] if doses.ndim == 1 else doses
        if doses.shape != (len(states), head.n_doses):
            expected = (len(states), head.n_doses)
            raise ValueError(f"doses must have shape {expected}; got {doses.shape}.")
        if head.has_labels:
            if labels is None or len(labels) != len(states):
                raise ValueError("labels must give the discrete action of each row of X.")
            states.actions[:] = match_labels(labels, head.classes)
        states.doses[:] = head.standardise(doses)
        low, high = head.dose_low[:, states.actions].T, head.dose_high[:, states.actions].T
        possible = (states.actions >= 0) & ((low < high) | np.isclose(doses, low)).all(axis=1)
        return np.where(possible, states.log_density(self._parameters), -np.inf)

    def _value(self, X: Any, y: Any, mixing: float) -> float:
        logged = self.behavior_policy is None and "propensity" in getattr(y, "columns", ())
        behavior = None if logged else self.behavior_policy_
        return policy_value(self, X, y, behavior_policy=behavior, mixing=mixing, gamma=self.gamma)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")
