"""The estimator."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from skclinrl._parameters import check_choice, check_number
from skclinrl._typing import Array
from skclinrl.evaluation.rewards import preference_weights
from skclinrl.preferences import aid, elicitation, intervals, values
from skclinrl.preferences.design import ColumnDesign, FunctionDesign, named_columns
from skclinrl.preferences.exact import TIE, ExactSolution
from skclinrl.preferences.grid import GridSolution
from skclinrl.preferences.query import index_steps, read_query
from skclinrl.preferences.stages import Design, arrange_stages
from skclinrl.trajectories.features import (
    Learner,
    column_names,
    encoded_names,
    read_features,
)
from skclinrl.trajectories.policies import feasible_mask
from skclinrl.trajectories.view import Episodes, count_rows, read_episodes


def _reward_scale(choice: Any, episodes: Episodes) -> Array:
    """What each reward is divided by."""
    n_rewards = len(episodes.reward_names)
    if choice is None:
        return np.ones(n_rewards)
    if isinstance(choice, str):
        check_choice("reward_scale", choice, ("std", "range"))
        totals = np.add.reduceat(episodes.rewards, episodes.offsets[:-1])
        totals = totals if episodes.censored.all() else totals[~episodes.censored]
        scale = totals.std(axis=0) if choice == "std" else np.ptp(totals, axis=0)
        return np.where(scale > TIE * np.abs(totals).max(axis=0), scale, 1.0)
    scale = np.array(choice, dtype=float)
    if scale.shape != (n_rewards,) or not (np.isfinite(scale) & (scale > 0)).all():
        raise ValueError(
            "reward_scale must be None, 'std', 'range' or a positive number for each of "
            f"{list(episodes.reward_names)}; got {choice!r}."
        )
    return scale


class MultiRewardQLearner(Learner):
    """Q-learning over the stages of a trial, for every trade-off between the rewards at once.

    By default each stage and action has a least-squares fit with an intercept. With two rewards
    the coefficients are piecewise linear in the preference, and are kept exactly, at their knots.
    With more, any preference is solved exactly from the stored factors.

    A row's stage is its ``step``, and a stage offers the actions that were taken there. A column
    that is empty throughout a stage is not used at that stage. A patient who leaves earns nothing
    more. A censored row counts at its predicted value, or at 0 beyond the last decision.

    Parameters
    ----------
    preference : float or array-like of shape (n_rewards,), optional
        Used where a call names none. With two rewards, the weight on the second; with more, a
        weight for each. By default all weigh the same.
    gamma : float, default=1.0
        The discount from one stage to the next.
    main_features, tailoring_features : list of columns, or dict of lists by stage, optional
        The columns that a stage uses (by default all), and those whose effect differs by action
        (by default all that it uses). Tailoring features have a main effect too, and the intercept
        always differs by action.
    state_action_features : callable, optional
        ``f(X, action, stage)`` returns the features of those rows under that action, of shape
        (n_rows, n_terms). Each stage is then one regression on them, with no intercept added.
    feasible : callable, optional
        ``f(X)`` returns a dict or DataFrame of booleans by action label. Actions that it does not
        name are always allowed.
    reward_scale : {"std", "range"} or array-like of shape (n_rewards,), optional
        Divide each reward by this, or by that spread of its totals over complete episodes. By
        default rewards keep their units.
    tol : float, default=0.0
        Prune knots, such that Q errs by at most this on every training row, at every stage and
        preference. 0 keeps them all.
    max_knots : int, default=1_000_000
        Refuse a stage that needs more. Each patient adds a knot for each switch at a later stage.
    regressor : regressor, optional
        Use clones of it instead of least squares, on a grid of preferences with linear
        interpolation. This is approximate, and gives no intervals.
    n_preferences : int, default=11
        That grid's points along each edge of the simplex.
    n_jobs : int, optional
        joblib workers, for the grid and for resampling.
    verbose : bool, default=False

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The actions of all the stages.
    reward_names_ : tuple of str
    reward_scale_ : ndarray of shape (n_rewards,)
        What each reward is divided by.
    n_stages_ : int
    action_counts_ : DataFrame of shape (n_stages, n_classes)
        Training decisions by stage and action.
    knots_ : list of ndarray
        For each stage, the preferences between which Q is linear. Empty with 3 or more rewards.

    Notes
    -----
    The fitted object holds the training features and rewards, without ids, for the intervals.

    Examples
    --------
    >>> from skclinrl.datasets import make_catie_like
    >>> X, y = make_catie_like(random_state=0)
    >>> model = MultiRewardQLearner().fit(X, y)
    >>> [model.predict(X.iloc[:1], preference=p).item() for p in (0, 1)]
    ['A', 'E']
    >>> model.preference_ranges(X).columns.tolist()
    ['action', 'low', 'high']
    """

    categories_: dict[int, list[Any]]
    n_features_in_: int

    def __init__(
        self,
        *,
        preference: Any = None,
        gamma: float = 1.0,
        main_features: Any = None,
        tailoring_features: Any = None,
        state_action_features: Callable[[Any, Any, int], Any] | None = None,
        feasible: Callable[[Any], Any] | None = None,
        reward_scale: Any = None,
        tol: float = 0.0,
        max_knots: int = 1_000_000,
        regressor: Any = None,
        n_preferences: int = 11,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ):
        self.preference = preference
        self.gamma = gamma
        self.main_features = main_features
        self.tailoring_features = tailoring_features
        self.state_action_features = state_action_features
        self.feasible = feasible
        self.reward_scale = reward_scale
        self.tol = tol
        self.max_knots = max_knots
        self.regressor = regressor
        self.n_preferences = n_preferences
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: pd.DataFrame) -> "MultiRewardQLearner":
        """Fit every stage, from the last to the first.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        y : DataFrame
            From :func:`make_trajectories` or :func:`make_trajectories_from_wide`.
        """
        features = read_features(self, X, reset=True, allow_nan=True)
        episodes = read_episodes(y, X)
        self._check_parameters(episodes)
        scale = _reward_scale(self.reward_scale, episodes)
        rewards = episodes.rewards / scale
        feasible = feasible_mask(self.feasible, X, episodes.classes)
        choose_design = partial(self._choose_design, column_names(X, self.n_features_in_), features)
        stages = arrange_stages(X, features, episodes, rewards, feasible, choose_design)
        size = np.sum([np.abs(stage.rewards).max(axis=0, initial=0) for stage in stages], axis=0)
        solution: ExactSolution | GridSolution
        if self.regressor is None:
            solution = ExactSolution(stages, self.gamma, TIE * size).fit(
                tol=self.tol, max_knots=self.max_knots, verbose=self.verbose
            )
        else:
            solution = GridSolution(stages, self.gamma, TIE * size).fit(
                self.regressor,
                n_preferences=self.n_preferences,
                n_jobs=self.n_jobs,
                verbose=self.verbose,
            )
        self._solution, self.reward_scale_ = solution, scale
        self.classes_, self.reward_names_ = episodes.classes, episodes.reward_names
        self.n_stages_ = sum(len(stage.taken) > 0 for stage in stages)
        self.knots_ = [solution.knots(step) for step in range(self.n_stages_) if len(scale) <= 2]
        return self

    @property
    def action_counts_(self) -> pd.DataFrame:
        """Training decisions by stage and action."""
        counts = [
            np.bincount(stage.offered[stage.taken], minlength=len(self.classes_))
            for stage in self._solution.stages[: self.n_stages_]
        ]
        table = pd.DataFrame(np.array(counts), columns=self.classes_)
        return table.rename_axis(index="stage", columns="action")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_solution")

    def _check_parameters(self, episodes: Episodes) -> None:
        episodes.require_discrete(type(self).__name__)
        preference_weights(self.preference, len(episodes.reward_names))
        check_number("gamma", self.gamma, 0, 1)
        check_number("tol", self.tol, 0)
        check_number("max_knots", self.max_knots, 2, integer=True)
        check_number("n_preferences", self.n_preferences, 2, integer=True)
        for name in ("main_features", "tailoring_features"):
            choice = getattr(self, name)
            if choice is not None and self.state_action_features is not None:
                raise ValueError(f"state_action_features replaces {name}. Give only one of them.")
            for stage in choice if isinstance(choice, Mapping) else ():
                check_number(f"A stage in {name}", stage, 0, episodes.steps.max(), integer=True)

    def _choose_design(
        self, names: list[Any], features: Array, stage: int, labels: Array, rows: Array
    ) -> Design:
        if self.state_action_features is not None:
            return FunctionDesign(labels, self.state_action_features, stage)
        main = named_columns("main_features", self.main_features, stage, names)
        tailoring = named_columns("tailoring_features", self.tailoring_features, stage, names)
        main = np.ones(len(names), dtype=bool) if main is None else main
        tailoring = main if tailoring is None or len(labels) == 1 else tailoring
        widths = [len(self.categories_.get(position, [0])) for position in range(len(names))]
        filled = ~np.isnan(features.take(rows, axis=0)).all(axis=0)
        columns = np.flatnonzero(np.repeat(main | tailoring, widths) & filled)
        encoded = encoded_names(names, self.categories_)
        used = [encoded[column] for column in columns]
        return ColumnDesign(labels, columns, used, np.repeat(tailoring, widths)[columns])

    def decision_function(self, X: Any, *, preference: Any = None, stage: Any = None) -> Array:
        """Q of shape (n_rows, n_classes), with -inf for actions that are not available.

        The parameters are those of :func:`q_values`.
        """
        return read_query(self, X, stage).q(preference)

    def predict(self, X: Any, *, preference: Any = None, stage: Any = None) -> Array:
        """The best available action for each row; of tied ones, the first in ``classes_``."""
        best = self.decision_function(X, preference=preference, stage=stage).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any, *, preference: Any = None, stage: Any = None) -> Array:
        """The greedy policy, of shape (n_rows, n_classes): 1 for the action of :meth:`predict`."""
        best = self.decision_function(X, preference=preference, stage=stage).argmax(axis=1)
        return (best[:, None] == np.arange(len(self.classes_))).astype(float)

    def score(self, X: Any, y: pd.DataFrame) -> float:
        """The policy's undiscounted WIS value at ``preference``."""
        from skclinrl.evaluation import policy_value

        if index_steps(X) is None and index_steps(y) is not None and count_rows(X) == len(y):
            X = pd.DataFrame(X).set_axis(y.index)  # y knows the stages that a transformer dropped
        return policy_value(self, X, y)

    # Each of these functions takes the model first, so it serves as the method too.
    q_values = values.q_values
    best_actions = values.best_actions
    reward_values = values.reward_values
    preference_curves = values.preference_curves
    q_coefficients = values.q_coefficients
    preference_ranges = elicitation.preference_ranges
    ever_best = elicitation.ever_best
    switch_margins = elicitation.switch_margins
    compare_actions = intervals.compare_actions
    decision_aid = aid.decision_aid
