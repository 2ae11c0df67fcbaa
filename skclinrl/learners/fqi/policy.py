"""Everything that a fitted :class:`FittedQIteration` answers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from skclinrl._parameters import check_number
from skclinrl._runtime import map_tiles
from skclinrl._typing import Array
from skclinrl.learners.fqi.backup import Transitions
from skclinrl.learners.fqi.evidence import ActionEvidence, Assessment
from skclinrl.learners.fqi.solvers import LinearQ, RegressorQ
from skclinrl.learners.fqi.states import States
from skclinrl.learners.fqi.support import SupportModel, advantage_spread, restrict
from skclinrl.preprocessing.basis import Basis
from skclinrl.trajectories.actions import match_labels
from skclinrl.trajectories.features import read_features
from skclinrl.trajectories.policies import action_probabilities, feasible_mask
from skclinrl.trajectories.view import read_episodes

_REGRESSOR_TILE = 2**14


class QPolicyMixin:
    """Acts on a fitted Q-function, within what is feasible and supported."""

    gamma: float
    pessimism: float
    min_support: float
    feasible: Callable[[Any], Any] | None
    temperature: float
    tilt: float | None

    classes_: Array
    basis_: Basis
    q_function_: LinearQ | RegressorQ
    support_: SupportModel
    behavior_policy_: Any
    noise_: Array
    value_range_: tuple[float, float]
    _precision: type
    _scale: float

    @property
    def _cautious(self) -> bool:
        return self.pessimism > 0 or self.min_support > 0

    def _check_softness(self) -> None:
        check_number("temperature", self.temperature, 0)
        if self.tilt is not None:
            check_number("tilt", self.tilt, 0)
            if self.temperature > 0:
                raise ValueError("temperature and tilt are two ways to soften the policy; set one.")

    def _states(self, X: Any, values: Array, inputs: Any) -> States:
        given = self.behavior_policy_
        propensity = None if given is None else action_probabilities(given, X, self.classes_)
        return States(values, inputs, propensity, feasible_mask(self.feasible, X, self.classes_))

    def _assess(self, states: States, dtype: type) -> Assessment:
        features = self.basis_.transform(states.inputs, dtype)
        propensity = self.support_.propensity(states, features)
        leverage = self.support_.leverage(features)
        spread = advantage_spread(propensity, leverage)
        allowed, doubt = restrict(propensity, spread, states.feasible, self.min_support)
        return Assessment(
            q_values=self.q_function_(states, features),
            propensity=propensity,
            standard_error=self.noise_ * spread,
            allowed=allowed,
            feasible=states.feasible,
            penalty=self.pessimism * self.noise_ * doubt,
            noise_of_state=self.noise_ * np.sqrt(leverage)[:, None],
        )

    def _answer(self, X: Any, question: Callable[[Assessment], Array]) -> Array:
        """Put ``question`` to each distinct row of ``X``, in tiles."""
        values = read_features(self, X, reset=False)
        states = self._states(X, values, self.basis_.inputs(X, values))
        examples, state_of_row = states.distinct()
        linear = isinstance(self.q_function_, LinearQ)
        tile = self.basis_.tile if linear else _REGRESSOR_TILE
        dtype = self._precision if len(examples) > tile else np.float64

        def ask(rows: slice) -> Array:
            return question(self._assess(states.take(examples[rows]), dtype))

        first = ask(slice(tile))
        answers = np.empty((len(examples), *first.shape[1:]), first.dtype)
        answers[:tile] = first

        def fill(rows: slice) -> None:
            rows = slice(rows.start + tile, rows.stop + tile)
            answers[rows] = ask(rows)

        map_tiles(fill, len(examples) - tile, tile)
        return answers if len(examples) == len(values) else answers[state_of_row]

    def decision_function(self, X: Any) -> Array:
        """The Q-values that the policy maximises, of shape (n_rows, n_actions).

        For plain FQI they are the fitted Q. Otherwise each is less its pessimism penalty, and a
        row whose best value is impossible is moved into ``value_range_``. Ruled-out actions stand
        below all others, but stay finite. :meth:`action_evidence` has the untouched Q.
        """

        def question(assessment: Assessment) -> Array:
            scores = assessment.finite_scores(1e-3 * self._scale)
            if self._cautious:
                best = scores.max(axis=1, keepdims=True)
                scores += np.clip(best, *self.value_range_) - best
            return scores

        return self._answer(X, question)

    def predict(self, X: Any) -> Array:
        """The label of the likeliest action under :meth:`predict_proba`, of shape (n_rows,)."""
        if self.tilt is None:
            best = self._answer(X, Assessment.best)
        else:
            best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Array:
        """The policy, of shape (n_rows, n_actions): greedy, unless ``temperature`` or ``tilt``."""
        self._check_softness()
        return self._answer(X, lambda a: a.probabilities(self.temperature, self.tilt))

    def action_evidence(self, X: Any) -> ActionEvidence:
        """Each action's advantage, standard error and propensity; see :func:`action_evidence`."""

        def question(a: Assessment) -> Array:
            parts = a.q_values, a.advantage(), a.standard_error, a.propensity, a.allowed
            return np.stack(parts, axis=1)

        q_values, advantage, error, propensity, allowed = self._answer(X, question).swapaxes(0, 1)
        propensity /= propensity.sum(axis=1, keepdims=True)  # in double precision
        return ActionEvidence(self.classes_, q_values, advantage, error, propensity, allowed > 0)

    def near_equivalent_actions(
        self, X: Any, *, tolerance: float | None = None, confidence_level: float = 0.95
    ) -> pd.DataFrame:
        """The actions about as good as the best; see :func:`near_equivalent_actions`."""
        if tolerance is None:
            check_number("confidence_level", confidence_level, 0.5, 1, strict=True)
            sets = self._answer(X, lambda a: a.not_shown_worse(ndtri(confidence_level)))
        else:
            check_number("tolerance", tolerance, 0)
            sets = self._answer(X, lambda a: a.within(tolerance))
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(sets, index, pd.Index(self.classes_, name="action"))

    def score(self, X: Any, y: pd.DataFrame) -> float:
        """Minus the mean squared one-step TD error of the unpenalised Q.

        The successor's value is that of the action that the greedy policy takes there. An action
        that was not seen in training is valued as the clinicians' average action. TD error cannot
        choose ``gamma``, ``pessimism`` or ``min_support``; use :func:`wis_scorer` for those.
        """

        def question(a: Assessment) -> Array:
            chosen = a.q_values[np.arange(len(a.q_values)), a.best()]
            return np.column_stack([a.q_values, chosen, a.state_values()])

        episodes = read_episodes(y, X)
        episodes.require_discrete(type(self).__name__)
        answers, decisions = self._answer(X, question), episodes.decisions
        # An unseen action matches at -1, the last column.
        actions = match_labels(episodes.classes, self.classes_)[episodes.actions[decisions]]
        transitions = Transitions(episodes, self.gamma)
        targets = transitions.targets(answers[episodes.rows, -2])[decisions]
        return -float(np.mean((targets - answers[episodes.rows[decisions], actions]) ** 2))
