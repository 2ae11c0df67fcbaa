"""What policies share that leave some decisions to the clinicians."""

from abc import ABC, abstractmethod
from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator

from skclinrl._typing import Array
from skclinrl.evaluation import policy_value


class DeferringPolicy(BaseEstimator, ABC):
    """Evaluators and simulators let the real clinicians make the decisions that it leaves alone.

    Only ``predict_proba`` and ``predict`` need a model of them.
    """

    classes_: Array

    @abstractmethod
    def predict_departure(self, X: Any) -> tuple[Array, Array]:
        """The chance of departing on each row, and the distribution over ``classes_`` if so."""

    @abstractmethod
    def _clinicians(self, X: Any) -> Array:
        """The clinicians' modelled probability of each of ``classes_``."""

    def predict_proba(self, X: Any) -> Array:
        """The departures mixed with a model of the clinicians, of shape (n_rows, n_actions)."""
        share, own = self.predict_departure(X)
        return share[:, None] * own + (1 - share[:, None]) * self._clinicians(X)

    def predict(self, X: Any) -> Array:
        """The likeliest action under :meth:`predict_proba`."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Any, y: pd.DataFrame) -> float:
        """The value by weighted importance sampling."""
        return policy_value(self, X, y)
