"""What all models of the clinicians share: prediction, densities, sampling and the score."""

from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from skclinrl._runtime import as_generator
from skclinrl._typing import Array, Seed
from skclinrl.behavior.decisions import Decisions, read_decisions
from skclinrl.trajectories.actions import match_labels
from skclinrl.trajectories.features import read_features
from skclinrl.trajectories.policies import draw_actions
from skclinrl.trajectories.schema import DOSE_PREFIX
from skclinrl.trajectories.view import take_rows

TINY = np.finfo(float).tiny


class ActionModel(Protocol):
    """The arithmetic behind an estimator: a fitted distribution of actions, on plain arrays."""

    def proba(self, states: Array) -> Array:
        """Probabilities of the discrete actions, of shape (n, n_classes)."""

    def dose_log_density(self, states: Array, actions: Array, doses: Array) -> Array:
        """Log density of the doses given the discrete action, which is -1 if it is unknown."""

    def doses(self, states: Array, actions: Array, rng: np.random.Generator | None) -> Array:
        """Doses given the discrete action: drawn with ``rng``, or else their mean."""


def log_likelihoods(
    model: ActionModel, states: Array, actions: Array, doses: Array, n_fitted: int
) -> Array:
    """Log probability or density of each row's action.

    An action that ``n_fitted`` decisions never showed (code -1, or probability 0) gets the
    chance that the next decision is the first of its kind, 1 / (n_fitted + 1).
    """
    chosen = model.proba(states)[np.arange(len(actions)), actions]
    logs = np.log(np.where((actions >= 0) & (chosen > 0), chosen, 1 / (n_fitted + 1)))
    return logs + model.dose_log_density(states, actions, doses) if doses.shape[1] else logs


class BehaviorPolicy(BaseEstimator):
    """Base of estimators whose ``fit`` stores an :class:`ActionModel` as ``model_``."""

    model_: Any

    def _read_states(self, X: Any) -> Any:
        return read_features(self, X, reset=False)

    def _store(self, model: Any, decisions: Decisions) -> Self:
        self.model_ = model
        self.classes_ = decisions.classes
        self.dose_names_ = decisions.dose_names
        self.n_decisions_ = len(decisions)
        return self

    def predict_proba(self, X: Any) -> Array:
        """Probability of each of ``classes_``, of shape (n_rows, n_actions)."""
        states = self._read_states(X)
        return self.model_.proba(states)

    def predict(self, X: Any) -> Any:
        """The likeliest action of each row; with doses, a DataFrame that adds their mean."""
        actions = self._act(X, None)
        return actions if self.dose_names_ else actions["action"].to_numpy()

    def sample(self, X: Any, random_state: Seed = None) -> pd.DataFrame:
        """Draw an action for each row, as a DataFrame with the action columns of ``y``."""
        return self._act(X, as_generator(random_state))

    def _act(self, X: Any, rng: np.random.Generator | None) -> pd.DataFrame:
        states = self._read_states(X)
        proba = self.model_.proba(states)
        actions = proba.argmax(axis=1) if rng is None else draw_actions(proba, rng)
        columns = {}
        if not self.dose_names_ or self.classes_.tolist() != [0]:
            columns["action"] = self.classes_[actions]
        if self.dose_names_:
            names = [DOSE_PREFIX + name for name in self.dose_names_]
            columns |= dict(zip(names, self.model_.doses(states, actions, rng).T, strict=True))
        return pd.DataFrame(columns, index=X.index if isinstance(X, pd.DataFrame) else None)

    def log_density(self, X: Any, doses: Any, labels: Any = None) -> Array:
        """Joint log density of doses and discrete actions.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
        doses : array-like of shape (n_rows, n_doses)
        labels : array-like of shape (n_rows,), optional
            The discrete part of each action, if there is one.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        states = self._read_states(X)
        if labels is None and len(self.classes_) == 1:
            labels = np.repeat(self.classes_, len(states))
        if np.shape(labels) != (len(states),):
            raise ValueError(f"labels must hold a discrete action for each of {len(states)} rows.")
        return self._log_likelihoods(states, labels, np.asarray(doses, dtype=float))

    def score(self, X: Any, y: Any) -> float:
        """Mean log-likelihood of the logged actions.

        An action that was absent from the n training decisions counts as 1 / (n + 1).
        """
        states, decisions = self._read_states(X), read_decisions(y, X)
        states = take_rows(states, decisions.rows)
        return float(self._log_likelihoods(states, decisions.labels, decisions.doses).mean())

    def _log_likelihoods(self, states: Array, labels: Any, doses: Array) -> Array:
        doses = doses[:, None] if doses.ndim == 1 else doses
        if doses.shape != (len(states), len(self.dose_names_)) or not np.isfinite(doses).all():
            raise ValueError(
                f"Each of the {len(states)} rows needs a finite value for each of the doses "
                f"{list(self.dose_names_)}; got an array of shape {doses.shape}."
            )
        actions = match_labels(labels, self.classes_)
        return log_likelihoods(self.model_, states, actions, doses, self.n_decisions_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
