"""The public estimator: it validates, assembles the parts, and stores the result."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from skclinrl._parameters import check_choice, check_number
from skclinrl._runtime import as_generator
from skclinrl._typing import Array, Seed
from skclinrl.evaluation.design import Design
from skclinrl.evaluation.ridge import ActionRidge, StateRidge
from skclinrl.learners.fqi import support
from skclinrl.learners.fqi.backup import Maximiser, Transitions
from skclinrl.learners.fqi.iteration import iterate
from skclinrl.learners.fqi.policy import QPolicyMixin
from skclinrl.learners.fqi.sgd import SCHEDULES, SGDSolver
from skclinrl.learners.fqi.solvers import RegressorSolver, RidgeSolver, Solver, shared_ridge
from skclinrl.learners.fqi.states import States
from skclinrl.learners.fqi.trends import survey_trends
from skclinrl.preprocessing.basis import Basis, fit_basis
from skclinrl.trajectories.features import Learner, read_features
from skclinrl.trajectories.policies import fit_policy
from skclinrl.trajectories.splitting import hold_out
from skclinrl.trajectories.view import Episodes, read_episodes

#: States recur if each is seen this often on average, and there are at most so many of them.
_RECURRENCES, _MAX_RECURRING = 4, 4096
#: Up to this horizon, one-step backups are the default.
_SHORT_HORIZON = 20
#: A penalty below this would not damp the rounding errors of single precision.
_SLIGHT_PENALTY = 0.1


class FittedQIteration(QPolicyMixin, Learner):
    """Learn a policy by repeated regression on the Bellman equation.

    The defaults are cautious: Q is a state term shared by all actions plus a shrunken advantage,
    and the policy leaves the clinicians' likeliest action only as far as the logs support.
    ``pessimism=0, min_support=0`` is plain FQI: from Q = 0, one ``Ridge(alpha=l2_penalty)`` per
    action on one-step targets.

    Parameters
    ----------
    gamma : float, default=1.0
        The discount per step. At 1, unless FQI is plain, each step pays a slight toll (2% of the
        returns' spread over an average episode), so that waiting for ever never ties with ending.
    features : {"auto", "rbf", "linear"} or transformer, default="auto"
        ``"rbf"`` is the standardised columns plus random Fourier features of them; ``"linear"``
        is the columns as they are. A transformer must treat each row on its own. ``"auto"`` is
        ``"rbf"``, except that a ``regressor`` gets the columns as they are.
    n_components : int, optional
        The number of Fourier features: by default 256, or 1,024 for many recurring states.
    length_scale : float, default=1.0
        Multiplies the length scales that ``"rbf"`` takes from the data.
    regressor : scikit-learn regressor, optional
        Cloned for each action and iteration, in place of ``solver``.
    solver : {"ridge", "sgd"}, default="ridge"
        Exact ridge regression, or a one-layer network that trains for an epoch per iteration.
    l2_penalty : float, default=10.0
        Ridge's ``alpha``. A shared state term gets a tenth of it. Advantages get more for
        multi-step targets, and for trends across all states unless those are clear.
    pessimism : float, default=1.0
        Each action's Q is lowered by this many standard errors of its advantage, counted from
        those of the clinicians' likeliest action.
    min_support : float, default=0.01
        Rules out actions whose propensity is below this share of the likeliest feasible one's.
    shared : bool, optional
        Whether the ridge solver has a shared state term. By default it does, except in plain FQI.
    trace_decay : float, optional
        Peng's lambda: the share of a target that follows the logged episode instead of the
        Bellman maximum. By default 0, but up to 0.95 over horizons beyond 20 steps, unless states
        recur, actions have clear effects or FQI is plain. Above 0, Q values a mixture of the policy
        and the clinicians.
    behavior_policy : classifier or policy, optional
        The model of the clinicians, cloned and fitted on ``X``. By default a quick built-in one.
    feasible : callable, optional
        Takes ``X`` as this estimator gets it, and returns a DataFrame or dict of booleans by action
        label; actions that it does not name are feasible. It binds the Bellman maximum too.
    temperature : float, default=0.0
        Above 0, ``predict_proba`` is a softmax of ``decision_function`` over allowed actions.
    tilt : float, optional
        If given, the policy is the clinicians' times ``exp(tilt * advantage)``, over feasible
        actions. Neither this nor ``temperature`` needs a refit.
    max_iter : int, optional
        By default 1,000 for ``"ridge"``, otherwise 100.
    tol : float, optional
        Stop when the targets move by less than this share of the returns' spread: by default
        1e-3, or 1e-7 for plain ridge. With 0, all ``max_iter`` iterations run.
    learning_rate : float, default=0.5
        For ``"sgd"``, relative to the features' mean squared norm.
    learning_rate_schedule : {"invscaling", "exponential", "constant"}, default="invscaling"
    batch_size : int, optional
        For ``"sgd"``; by default 4 to 256, by the number of rows.
    validation_fraction : float, default=0.1
        The share of patients that ``"sgd"`` holds out. It stops when their TD error has not
        fallen by the share ``tol`` in ten epochs.
    verbose : bool, default=False
    random_state : int, optional

    Attributes
    ----------
    classes_ : ndarray of shape (n_actions,)
    td_history_, validation_history_ : ndarray of shape (n_iter,)
        The mean squared TD error after each iteration, on training and on held-out rows. The
        second is empty without the latter.
    n_iter_ : int
    converged_ : bool
    value_range_ : tuple of float
        The returns that the logged rewards allow. Values well outside it give a warning, and
        overflow an error.
    trace_decay_ : float
    noise_ : ndarray of shape (n_actions,)
        The standard deviation of each action's targets about Q.

    See Also
    --------
    action_evidence, near_equivalent_actions

    Examples
    --------
    >>> from skclinrl import make_trajectories
    >>> rng = np.random.default_rng(0)
    >>> table = pd.DataFrame({"fever": rng.normal(size=500), "drug": rng.choice([*"ab"], 500)})
    >>> table["relief"] = np.where(table["drug"] == "a", table["fever"], 0)
    >>> X, y = make_trajectories(table, action="drug", reward="relief")
    >>> policy = FittedQIteration(random_state=0).fit(X, y)
    >>> policy.predict(pd.DataFrame({"fever": [1.0, -1.0]})).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        *,
        gamma: float = 1.0,
        features: Any = "auto",
        n_components: int | None = None,
        length_scale: float = 1.0,
        regressor: Any = None,
        solver: str = "ridge",
        l2_penalty: float = 10.0,
        pessimism: float = 1.0,
        min_support: float = 0.01,
        shared: bool | None = None,
        trace_decay: float | None = None,
        behavior_policy: Any = None,
        feasible: Callable[[Any], Any] | None = None,
        temperature: float = 0.0,
        tilt: float | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        learning_rate: float = 0.5,
        learning_rate_schedule: str = "invscaling",
        batch_size: int | None = None,
        validation_fraction: float = 0.1,
        verbose: bool | int = False,
        random_state: Seed = None,
    ):
        self.gamma = gamma
        self.features = features
        self.n_components = n_components
        self.length_scale = length_scale
        self.regressor = regressor
        self.solver = solver
        self.l2_penalty = l2_penalty
        self.pessimism = pessimism
        self.min_support = min_support
        self.shared = shared
        self.trace_decay = trace_decay
        self.behavior_policy = behavior_policy
        self.feasible = feasible
        self.temperature = temperature
        self.tilt = tilt
        self.max_iter = max_iter
        self.tol = tol
        self.learning_rate = learning_rate
        self.learning_rate_schedule = learning_rate_schedule
        self.batch_size = batch_size
        self.validation_fraction = validation_fraction
        self.verbose = verbose
        self.random_state = random_state

    def _check_parameters(self) -> None:
        check_number("gamma", self.gamma, 0, 1)
        check_number("l2_penalty", self.l2_penalty, 0)
        check_number("pessimism", self.pessimism, 0)
        check_number("min_support", self.min_support, 0, 1)
        check_number("learning_rate", self.learning_rate, 0, strict=True)
        check_number("validation_fraction", self.validation_fraction, 0, 1)
        check_choice("solver", self.solver, ("ridge", "sgd"))
        check_choice("shared", self.shared, (None, True, False))
        check_choice("learning_rate_schedule", self.learning_rate_schedule, SCHEDULES)
        if self.trace_decay is not None:
            check_number("trace_decay", self.trace_decay, 0, 1)
        if self.tol is not None:
            check_number("tol", self.tol, 0)
        for name in ("max_iter", "batch_size"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 1, integer=True)
        if self.regressor is not None and self.solver == "sgd":
            raise ValueError("regressor replaces the solver; leave out one of the two.")
        if self.shared and (self.regressor is not None or self.solver == "sgd"):
            raise ValueError("shared=True needs solver='ridge' and no regressor.")
        if self.feasible is not None and not callable(self.feasible):
            raise ValueError("feasible must be a function of X that says which actions it allows.")
        self._check_softness()

    def fit(self, X: Any, y: pd.DataFrame) -> "FittedQIteration":
        """Fit Q to logged episodes.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        y : DataFrame
            From :func:`make_trajectories`, with discrete actions and one reward.
        """
        self._check_parameters()
        values = read_features(self, X, reset=True)
        episodes = read_episodes(y, X)
        episodes.require_discrete(type(self).__name__)
        transitions = Transitions(episodes, self.gamma, impatient=self._cautious)
        rng = as_generator(self.random_state)
        self.classes_ = episodes.classes
        self.behavior_policy_ = None
        if self.behavior_policy is not None:
            self.behavior_policy_ = fit_policy(self.behavior_policy, X, y, episodes)

        X, values = episodes.take(X), np.ascontiguousarray(episodes.take(values))
        states = self._states(X, values, values)
        distinct = states.distinct()
        recurring = len(distinct[0]) <= min(_MAX_RECURRING, len(values) / _RECURRENCES)
        self.basis_ = self._fit_basis(X, values, len(distinct[0]) if recurring else 0, rng)
        states = replace(states, inputs=self.basis_.inputs(X, values))
        design = Design(
            self.basis_,
            X,
            values,
            episodes.actions,
            len(self.classes_),
            distinct=distinct,
            precise=self.l2_penalty < _SLIGHT_PENALTY,
        )
        state_ridge = StateRidge(design, support.PENALTY)
        # An action with propensity p is shrunk as all would be by l2_penalty / (p * (1 - p)).
        shrinkage = 4 * self.l2_penalty if self.regressor is None else 0
        self.support_ = support.SupportModel(state_ridge, states, shrinkage, rng)
        restricted = self._cautious or self.shared or self.feasible is not None
        maximiser = Maximiser(
            design, states, self.support_ if restricted else None, self.min_support
        )

        trends = survey_trends(state_ridge, transitions, maximiser.overlap, self.l2_penalty, rng)
        self.trace_decay_ = self._choose_trace_decay(episodes, recurring or trends.clear)

        # The logged returns start a cautious fit at the clinicians' values, however long the stays.
        targets = transitions.returns if self._cautious else transitions.rewards
        validation = None
        solver: Solver
        if self.regressor is not None:
            basis = None if self._automatic_features else self.basis_
            solver = RegressorSolver(self.regressor, design, states, basis, state_ridge, rng)
        elif self.solver == "sgd":
            validation = self._hold_out(episodes, rng)
            solver = SGDSolver(
                design,
                design.decisions if validation is None else design.decisions[~validation],
                transitions,
                l2_penalty=self.l2_penalty,
                learning_rate=self.learning_rate,
                schedule=self.learning_rate_schedule,
                batch_size=self.batch_size,
                rng=rng,
            )
            values, _ = maximiser(solver.tile_values, np.zeros(design.n_actions))
            targets = transitions.targets(values)
        elif self._cautious if self.shared is None else self.shared:
            solver = RidgeSolver(
                shared_ridge(
                    state_ridge,
                    self.l2_penalty,
                    trend_penalty=trends.penalty,
                    trace_decay=self.trace_decay_,
                    overlap=maximiser.overlap,
                )
            )
        else:
            solver = RidgeSolver(ActionRidge(design, self.l2_penalty))

        exact = isinstance(solver, RidgeSolver) and not self._cautious
        history = iterate(
            solver,
            maximiser,
            transitions,
            targets,
            pessimism=self.pessimism,
            trace_decay=self.trace_decay_,
            absorbed=self.support_.absorbed,
            cautious=self._cautious,
            validation=validation,
            max_iter=self.max_iter or solver.default_max_iter,
            tol=(1e-7 if exact else 1e-3) if self.tol is None else self.tol,
            verbose=self.verbose,
        )
        self.q_function_ = solver.q_function()
        self.td_history_ = np.array(history.td_errors)
        self.validation_history_ = np.array(history.validation_errors)
        self.n_iter_, self.converged_ = len(history.td_errors), history.converged
        self.noise_, self._precision = history.noise, design.dtype
        self.value_range_, self._scale = (transitions.low, transitions.high), transitions.scale
        if self.gamma == 1 and self._cautious:
            self._warn_if_endless(states, episodes, rng)
        return self

    @property
    def _automatic_features(self) -> bool:
        return isinstance(self.features, str) and self.features == "auto"

    def _fit_basis(
        self, X: Any, values: Array, n_recurring: int, rng: np.random.Generator
    ) -> Basis:
        # States that recur can be told apart one by one, and many features then cost little.
        check_number("length_scale", self.length_scale, 0, strict=True)
        n_components = 1024 if n_recurring > 128 and len(self.classes_) <= 256 else 256
        return fit_basis(
            "rbf" if self._automatic_features else self.features,
            X,
            values,
            n_components=n_components if self.n_components is None else self.n_components,
            length_scale=self.length_scale * (0.3 if n_recurring else 1),
            random_state=rng,
        )

    def _choose_trace_decay(self, episodes: Episodes, easy: bool) -> float:
        if self.trace_decay is not None:
            return self.trace_decay
        if easy or not self._cautious:
            return 0.0
        # Where states must be generalised over, each backup adds an error that the maximum keeps.
        ending = max(1 / episodes.lengths.mean(), 1 - self.gamma)
        return float(np.clip(1 - (_SHORT_HORIZON * ending) ** 2, 0, 0.95))

    def _warn_if_endless(
        self, states: States, episodes: Episodes, rng: np.random.Generator
    ) -> None:
        endings = episodes.actions[episodes.offsets[1:] - 1][~episodes.censored]
        if len(episodes.rows) == episodes.n_episodes or len(endings) < 20:
            return
        # States near an ending are where the policy is likeliest to agree with one.
        rows = (episodes.offsets[1:] - 1)[rng.permutation(episodes.n_episodes)[:512]]
        if not np.isin(self._assess(states.take(rows), self._precision).best(), endings).any():
            warnings.warn(
                "The policy never takes an action after which a logged episode ended, so it may "
                "treat for ever. Lower min_support or pessimism, or give each step a cost.",
                stacklevel=3,
            )

    def _hold_out(self, episodes: Episodes, rng: np.random.Generator) -> Array | None:
        if self.validation_fraction == 0:
            return None
        patients = episodes.patients[episodes.episode_of_row[episodes.decisions]]
        return hold_out(pd.factorize(patients)[0], float(self.validation_fraction), rng)
