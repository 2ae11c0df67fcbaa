"""Correct a model of the clinicians that is too sure, or not sure enough."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from sklearn.utils.validation import check_is_fitted, validate_data

from skclinrl._typing import Array
from skclinrl.behavior.bandwidths import sharpen
from skclinrl.behavior.base import TINY, BehaviorPolicy
from skclinrl.behavior.cross_fitting import fit_behavior, patient_folds
from skclinrl.behavior.decisions import read_decisions
from skclinrl.trajectories.policies import action_probabilities
from skclinrl.trajectories.view import read_episodes, take_rows

_MAX_CELLS = 2_000_000  # probabilities on which the two parameters are fitted
_LOG_TEMPERATURES = (-3.0, 4.0)


def recalibrate(proba: Array, frequencies: Array, temperature: float, shrinkage: float) -> Array:
    """Mix ``proba`` with the overall ``frequencies``, then temper its ratio to them."""
    mixed = (1 - shrinkage) * proba + shrinkage * frequencies
    return sharpen(np.log(mixed), np.log(frequencies), 1 / temperature).clip(TINY)


def fit_calibration(proba: Array, actions: Array, frequencies: Array) -> tuple[float, float]:
    """The temperature and shrinkage under which held-out ``actions`` are likeliest."""
    logged = np.arange(len(actions)), actions

    def loss(logs: Array) -> float:
        return -np.log(recalibrate(proba, frequencies, *np.exp(logs))[logged]).mean()

    least = -np.log(len(actions) + 1)  # one decision's worth
    start = [0.0, max(least, -4.0)]
    found = minimize(loss, start, method="L-BFGS-B", bounds=[_LOG_TEMPERATURES, (least, 0)])
    temperature, shrinkage = np.exp(found.x)
    return float(temperature), float(shrinkage)


@dataclass(frozen=True)
class _Recalibrated:
    estimator: Any
    classes: Array
    frequencies: Array
    temperature: float
    shrinkage: float

    def proba(self, X: Any) -> Array:
        proba = action_probabilities(self.estimator, X, self.classes)
        return recalibrate(proba, self.frequencies, self.temperature, self.shrinkage)


class CalibratedBehaviorPolicy(BehaviorPolicy):
    """A model of discrete actions, with its confidence corrected on held-out patients.

    The model's probabilities are mixed with the actions' overall frequencies, which removes hard
    zeros, and their ratio to those frequencies is raised to the power ``1 / temperature``. Both
    amounts maximise the out-of-fold likelihood. The model is then fitted to all the data.

    Parameters
    ----------
    model : estimator
        A model of the clinicians, or any classifier, alone or in a Pipeline.
    cv : int, splitter or iterable of (train, test), optional
        As for :func:`cross_fit_propensity`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_actions,)
    estimator_ : estimator
        The model, fitted to all the data.
    temperature_ : float
        Above 1 if the model was too sure.
    shrinkage_ : float
        The weight of the overall frequencies.

    Examples
    --------
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from skclinrl.datasets import make_ventilation
    >>> X, y = make_ventilation(6, random_state=0)
    >>> forest = RandomForestClassifier(5, random_state=0)
    >>> bool(CalibratedBehaviorPolicy(forest).fit(X, y).predict_proba(X).min() > 0)
    True
    """

    def __init__(self, model: Any, *, cv: Any = None):
        self.model = model
        self.cv = cv

    def fit(self, X: Any, y: Any) -> Self:
        """Calibrate and fit, on the ``X`` and ``y`` of :func:`make_trajectories`."""
        episodes = read_episodes(y, X)
        episodes.require_discrete(type(self).__name__)
        self.estimator_ = fit_behavior(self.model, X, y, episodes)
        validate_data(self, X, skip_check_array=True)
        stride = 1 + len(episodes.rows) * len(episodes.classes) // _MAX_CELLS
        probas, actions = [], []
        for train, test in patient_folds(self.cv, X, y, episodes):
            fitted = fit_behavior(self.model, take_rows(X, train), y.iloc[train])
            used = test.decisions[::stride]
            probas.append(action_probabilities(fitted, test.take(X), test.classes)[used])
            actions.append(test.actions[used])
        decisions = read_decisions(y, X)
        frequencies = np.bincount(decisions.actions) / len(decisions)
        found = fit_calibration(np.vstack(probas), np.concatenate(actions), frequencies)
        self.temperature_, self.shrinkage_ = found
        model = _Recalibrated(self.estimator_, decisions.classes, frequencies, *found)
        return self._store(model, decisions)

    def _read_states(self, X: Any) -> Any:
        check_is_fitted(self)
        return X
