"""The public estimator: it validates, assembles the parts, and stores the result."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from skclinrl._parameters import check_choice, check_number
from skclinrl._runtime import as_generator
from skclinrl._typing import Array, Seed
from skclinrl.evaluation.design import Design
from skclinrl.evaluation.ridge import ActionRidge, StateRidge
from skclinrl.learners.fqi import support
from skclinrl.learners.fqi.backup import Maximiser
from skclinrl.learners.fqi.iteration import Transitions, iterate
from skclinrl.learners.fqi.policy import QPolicyMixin
from skclinrl.learners.fqi.sgd import SCHEDULES, SGDSolver
from skclinrl.learners.fqi.solvers import RegressorSolver, RidgeSolver, Solver
from skclinrl.preprocessing.basis import fit_basis
from skclinrl.trajectories.features import read_features
from skclinrl.trajectories.policies import fit_policy
from skclinrl.trajectories.splitting import hold_out
from skclinrl.trajectories.view import Episodes, read_episodes

K = dict(shared=0.1, floor=0.05, broad=0.5, nc=256, wp=1)


class FittedQIteration(QPolicyMixin, BaseEstimator):
    """Learn a policy by repeated regression on the Bellman equation."""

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
        pessimism: float = 0.5,
        min_support: float = 0.05,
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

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
        transitions = Transitions(episodes, self.gamma)
        rng = as_generator(self.random_state)
        self.classes_ = episodes.classes
        self.behavior_policy_ = None
        if self.behavior_policy is not None:
            self.behavior_policy_ = fit_policy(self.behavior_policy, X, y, episodes)

        X, values = episodes.take(X), episodes.take(values)
        states = self._states(X, values, values)
        design = self._design(X, values, episodes, states.distinct(), rng)
        states = replace(states, inputs=self.basis_.inputs(X, values))
        state_ridge = StateRidge(design, support.PENALTY)
        self.support_ = support.SupportModel(design, states, state_ridge, rng)
        maximiser = Maximiser(design, states, self.support_, self.min_support)

        targets = transitions.returns if self._cautious else transitions.rewards
        validation = None
        solver: Solver
        if self.regressor is not None:
            basis = None if self._automatic_features else self.basis_
            solver = RegressorSolver(self.regressor, design, states, basis, state_ridge, rng)
        elif self.solver == "sgd":
            validation = self._validation_decisions(episodes, rng)
            solver = self._sgd(design, transitions, state_ridge, validation, rng)
            targets = transitions.targets(maximiser(solver.tile_values, 0)[0])
        else:
            solver = RidgeSolver(self._ridge(design, state_ridge, maximiser))

        self.trace_decay_ = self._trace_decay(episodes)
        history = iterate(
            solver,
            maximiser,
            transitions,
            targets,
            pessimism=self.pessimism,
            trace_decay=self.trace_decay_,
            leverage=maximiser.leverage,
            cautious=self._cautious,
            validation=validation,
            max_iter=self.max_iter or solver.default_max_iter,
            tol=self._tolerance(solver),
            verbose=self.verbose,
        )
        self.q_function_ = solver.q_function()
        self.td_history_ = np.array(history.td_errors)
        self.validation_history_ = np.array(history.validation_errors)
        self.n_iter_, self.converged_ = len(history.td_errors), history.converged
        self.noise_ = history.noise
        self.value_range_, self._scale = (transitions.low, transitions.high), transitions.scale
        return self

    @property
    def _automatic_features(self) -> bool:
        return isinstance(self.features, str) and self.features == "auto"

    def _design(
        self,
        X: Any,
        values: Array,
        episodes: Episodes,
        distinct: tuple[Array, Array],
        rng: np.random.Generator,
    ) -> Design:
        n_components, n_states = self.n_components, len(distinct[0])
        if n_components is None:
            # States that recur can be told apart one by one, and more features then cost little.
            recur = 128 < n_states <= min(4096, len(values) / 4)
            n_components = 1024 if recur and len(self.classes_) <= 256 else K["nc"]
        self.basis_ = fit_basis(
            "rbf" if self._automatic_features else self.features,
            X,
            values,
            n_components=n_components,
            length_scale=self.length_scale,
            random_state=rng,
        )
        design = Design(
            self.basis_,
            X,
            values,
            episodes.actions,
            len(self.classes_),
            distinct=distinct,
            precise=self.l2_penalty < 1e-2,  # too little to damp single precision's rounding
        )
        self._precision = design.dtype
        return design

    def _ridge(self, design: Design, state_ridge: StateRidge, maximiser: Maximiser) -> ActionRidge:
        if not (self._cautious if self.shared is None else self.shared):
            return ActionRidge(design, self.l2_penalty)
        penalty = K["shared"] * self.l2_penalty
        gram = (
            state_ridge.gram if penalty >= support.PENALTY or design.dtype is np.float64 else None
        )
        penalties = np.full(design.basis.n_outputs, float(self.l2_penalty))
        penalties[: design.basis.n_broad] *= design.n_actions ** K["broad"]
        weights = np.ones(len(design.actions))
        weights[design.decisions] = np.maximum(1 - maximiser.propensity, K["floor"]) ** K["wp"]
        return ActionRidge(
            design, penalties, shared=StateRidge(design, penalty, gram), weights=weights
        )

    def _validation_decisions(self, episodes: Episodes, rng: np.random.Generator) -> Array | None:
        if self.validation_fraction == 0:
            return None
        patients = episodes.patients[episodes.episode_of_row[episodes.decisions]]
        return hold_out(pd.factorize(patients)[0], float(self.validation_fraction), rng)

    def _sgd(
        self,
        design: Design,
        transitions: Transitions,
        state_ridge: StateRidge,
        validation: Array | None,
        rng: np.random.Generator,
    ) -> SGDSolver:
        return SGDSolver(
            design,
            design.decisions if validation is None else design.decisions[~validation],
            bias=min(transitions.returns.min(), 0) - transitions.scale,
            scale=transitions.scale,
            squared_norm=float(state_ridge.gram.trace()) / len(design.decisions),
            l2_penalty=self.l2_penalty,
            learning_rate=self.learning_rate,
            schedule=self.learning_rate_schedule,
            batch_size=self.batch_size,
            rng=rng,
        )

    def _trace_decay(self, episodes: Episodes) -> float:
        if self.trace_decay is not None:
            return self.trace_decay
        if not self._cautious:
            return 0.0
        # About ten backups then span the horizon, so errors have few steps to build up over.
        ending = max(1 / episodes.lengths.mean(), 1 - self.gamma)
        return float(np.clip(1 - 10 * ending, 0, 0.95))

    def _tolerance(self, solver: Solver) -> float:
        if self.tol is not None:
            return self.tol
        return 1e-7 if isinstance(solver, RidgeSolver) and not self._cautious else 1e-3
