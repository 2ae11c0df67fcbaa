"""The model of the clinicians that is used when none is named."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import chdtrc
from sklearn.utils import Tags

from skclinrl._parameters import check_number
from skclinrl._runtime import as_generator
from skclinrl._typing import Array, Seed
from skclinrl.behavior.base import ActionModel, BehaviorPolicy
from skclinrl.behavior.decisions import Decisions, read_decisions
from skclinrl.behavior.selection import select_model
from skclinrl.preprocessing import SigmaScaler
from skclinrl.preprocessing.imputer import latest_known
from skclinrl.preprocessing.timeline import read_timeline
from skclinrl.trajectories.actions import match_labels
from skclinrl.trajectories.features import read_features
from skclinrl.trajectories.schema import has_episode_index

MAX_STAGES = 10  # longer episodes are taken to be a process, and not a protocol with stages
_FARTHEST = 1e4  # standard deviations


def compare_stages(steps: Array, actions: Array) -> tuple[bool, bool]:
    """Whether the actions' frequencies differ by stage, and whether even the choice does."""
    counts = np.zeros((steps.max() + 1, actions.max() + 1))
    np.add.at(counts, (steps, actions), 1)
    if min(counts.shape) < 2 or not counts.sum(axis=1).all():
        return False, False
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(steps)
    statistic = ((counts - expected) ** 2 / expected).sum()
    differ = chdtrc((counts.shape[0] - 1) * (counts.shape[1] - 1), statistic) < 1e-3
    # An action that was expected 7 times is absent by chance once in a thousand.
    withheld = expected[counts == 0]
    return bool(differ), bool(
        differ and (withheld.max(initial=0) > 7 or withheld.sum() > 1.5 * withheld.size)
    )


@dataclass(frozen=True)
class StagedModel:
    """One model per stage, for states that end in an indicator of each stage."""

    models: list[ActionModel]
    columns: list[Array]  # where each model's classes are among all the classes
    n_actions: int

    def _stages(self, states: Array) -> list[tuple[ActionModel, Array, Array, Array]]:
        features, indicators = np.split(states, [-len(self.models)], axis=1)
        stages = zip(self.models, self.columns, map(np.flatnonzero, indicators.T), strict=True)
        return [(model, own, rows, features[rows]) for model, own, rows in stages if len(rows)]

    def proba(self, states: Array) -> Array:
        proba = np.zeros((len(states), self.n_actions))
        for model, own, rows, features in self._stages(states):
            proba[np.ix_(rows, own)] = model.proba(features)
        return proba

    def dose_log_density(self, states: Array, actions: Array, doses: Array) -> Array:
        logs = np.empty(len(states))
        for model, own, rows, features in self._stages(states):
            logs[rows] = model.dose_log_density(
                features, match_labels(actions[rows], own), doses[rows]
            )
        return logs

    def doses(self, states: Array, actions: Array, rng: np.random.Generator | None) -> Array:
        stages = self._stages(states)
        doses = [m.doses(x, match_labels(actions[rows], own), rng) for m, own, rows, x in stages]
        return np.vstack(doses)[np.argsort(np.concatenate([stage[2] for stage in stages]))]


class DefaultBehaviorPolicy(BehaviorPolicy):
    """The best of logistic regression, boosting and the KDE, by held-out likelihood.

    Gaps get the episode's latest earlier value, and features are scaled. The candidates are
    compared on held-out patients, and the winner alone is fitted to all the data. Logistic
    regression chooses its penalty from the data, down to constant frequencies in a randomised
    trial, and keeps its place unless another is better by more than a standard error. With doses,
    the choice is between Gaussian regression and the KDE.

    In episodes of at most ten steps, the stage (the ``step`` level of the index) is a feature if
    the actions depend on it, and stages that offer different actions get a model each.

    Parameters
    ----------
    validation_fraction : float, default=0.25
        The share of patients on which the candidates are compared.
    random_state : int, default=0

    Attributes
    ----------
    classes_ : ndarray of shape (n_actions,)
    choice_ : str
        ``"logistic"``, ``"boosting"``, ``"kde"`` or ``"gaussian"``. With a model per stage,
        their choices joined by commas.
    scores_ : dict
        Each candidate's mean held-out log-likelihood; empty if the data are too few to compare.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 3))
    >>> treated = rng.logistic(size=1000) < 2 * X[:, 0]
    >>> DefaultBehaviorPolicy().fit(X, treated).choice_
    'logistic'
    """

    def __init__(self, *, validation_fraction: float = 0.25, random_state: Seed = 0):
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Choose a model and fit it.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            It may have gaps.
        y : DataFrame from :func:`make_trajectories`, or labels of shape (n_rows,)
        """
        check_number("validation_fraction", self.validation_fraction, 0, 1, strict=True)
        values = self._carry_forward(read_features(self, X, reset=True, allow_nan=True), X)
        decisions = read_decisions(y, X)
        gaps = np.isnan(values)
        self.flagged_ = np.flatnonzero(gaps.any(axis=0) & ~gaps.all(axis=0))
        self.scaler_ = SigmaScaler().set_output(transform="default").fit(values)
        self.n_stages_, separate = self._find_stages(X, decisions)
        states, rng = self._states(values, X)[decisions.rows], as_generator(self.random_state)
        if not separate:
            model, self.choice_, self.scores_ = select_model(
                states, decisions, self.validation_fraction, rng
            )
            return self._store(model, decisions)

        features, indicators = np.split(states, [-self.n_stages_], axis=1)
        stages = [(features[rows], decisions.subset(rows)) for rows in indicators.T > 0]
        models, choices, scores = zip(
            *(select_model(*stage, self.validation_fraction, rng) for stage in stages), strict=True
        )
        self.choice_ = ", ".join(choices)
        self.scores_ = {
            f"{name} at step {step}": score
            for step, stage in enumerate(scores)
            for name, score in stage.items()
        }
        columns = [match_labels(stage.classes, decisions.classes) for _, stage in stages]
        return self._store(StagedModel(list(models), columns, len(decisions.classes)), decisions)

    def _carry_forward(self, values: Array, X: Any) -> Array:
        """Gaps filled from earlier in the episode; those before a first value stay."""
        if not np.isnan(values).any():
            return values
        timeline = read_timeline(X, len(values), type(self).__name__)
        columns = np.ascontiguousarray(timeline.sort(values.T))
        return timeline.unsort(columns.take(latest_known(columns == columns, timeline.first))).T

    def _find_stages(self, X: Any, decisions: Decisions) -> tuple[int, bool]:
        """The number of stages to tell apart, if any, and whether each needs its own model."""
        if not has_episode_index(X):
            return 0, False
        steps = X.index.get_level_values("step").to_numpy(dtype=int)[decisions.rows]
        if not 0 < steps.max() < MAX_STAGES:
            return 0, False
        differ, separate = compare_stages(steps, decisions.actions)
        for dose in decisions.doses.T:
            quartiles = np.searchsorted(np.quantile(dose, [0.25, 0.5, 0.75]), dose)
            differ |= compare_stages(steps, np.unique(quartiles, return_inverse=True)[1])[0]
        return int(steps.max() + 1) * differ, separate

    def _states(self, values: Array, X: Any) -> Array:
        """Features in standard deviations, then flags for values not yet measured, then stages."""
        scaled = np.nan_to_num(3 * self.scaler_.transform(values), copy=False)
        blocks = [scaled.clip(-_FARTHEST, _FARTHEST), 2 * np.isnan(values[:, self.flagged_])]
        if self.n_stages_:
            if not has_episode_index(X):
                raise ValueError(
                    "The actions differ by stage, so X needs the index that make_trajectories "
                    'gave it. In a Pipeline, keep it with set_output(transform="pandas").'
                )
            steps = X.index.get_level_values("step").to_numpy().clip(max=self.n_stages_ - 1)
            blocks.append(2 * (steps[:, None] == np.arange(self.n_stages_)))
        return np.hstack(blocks)

    def _read_states(self, X: Any) -> Array:
        values = read_features(self, X, reset=False, allow_nan=True)
        return self._states(self._carry_forward(values, X), X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
