"""Direct policy search."""

from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from skclinrl._parameters import check_choice, check_number
from skclinrl._runtime import as_generator, progress
from skclinrl._typing import Array, Seed
from skclinrl.learners.search.base import HeadPolicy, Log
from skclinrl.learners.search.critic import StateValues, fit_advantage_model
from skclinrl.learners.search.evolution import SearchSpace, generations
from skclinrl.learners.search.objectives import Objective, StepwiseGain, ValueBound, WeightedReturn
from skclinrl.learners.search.population import Departures
from skclinrl.trajectories.splitting import hold_out
from skclinrl.trajectories.view import Episodes

#: With fewer patients than this, none are held out.
_MIN_PATIENTS = 20


class SearchProblem(NamedTuple):
    """Where to search, what to maximise, and how to judge the result."""

    space: SearchSpace
    training: Objective
    validation: Callable[[Array], Array]


def _validation_episodes(episodes: Episodes, share: float, rng: np.random.Generator) -> Array:
    """Mark the episodes of a random share of the patients who have a decision."""
    present = episodes.actions[episodes.offsets[:-1]] >= 0
    patients = np.unique(episodes.patients[present], return_inverse=True)[1]
    held = np.zeros(episodes.n_episodes, dtype=bool)
    if share and patients.max() + 1 >= _MIN_PATIENTS:
        held[present] = hold_out(patients, share, rng)
    return held


class CMAESPolicySearch(HeadPolicy):
    """A stochastic policy found by CMA-ES, for discrete, continuous and mixed actions.

    The search starts from the clinicians' policy and tilts it. Every generation is scored in one
    pass over the training patients, and the result is the generation's mean that did best on
    validation patients, or the start if none beat it. A censored episode's return is completed
    by the estimated value of its last state.

    Parameters
    ----------
    sigma : float, default=0.5
        The first step size: about the standard deviation of a candidate's log importance weights,
        whatever the horizon and the units.
    features : "rbf", "linear" or transformer, default="rbf"
        What the head sees of a state. ``"rbf"`` is the columns, random Fourier features, and any
        products of two columns that the clinicians' decisions clearly depend on.
    n_components : int, default=32
        The number of Fourier features.
    head : {"factored", "independent", "softmax"}, default="factored"
        For joint actions, ``"factored"`` has a sigmoid per binary column and a softmax per other
        column, renormalised over the logged combinations. ``"independent"`` does not renormalise,
        so ``classes_`` holds every combination. ``"softmax"`` has an output per label, as single
        columns always do. Each dose has a Gaussian.
    behavior_policy : estimator, optional
        A model of the clinicians. By default ``y["propensity"]``, or else
        :class:`DefaultBehaviorPolicy`.
    mixing : float, default=1.0
        The objective and ``score`` value ``mixing * policy + (1 - mixing) * clinicians``.
        ``predict_proba`` is the policy alone.
    objective : {"lower_bound", "wis"}, default="lower_bound"
        ``"wis"`` is the weighted importance sampling value, which a search inflates by putting
        all weight on a few lucky episodes. ``"lower_bound"`` penalises that.
    gamma : float, default=1.0
        The discount per step.
    trace_decay : float, default=0.95
        The critic's lambda. Lower values have less noise, but trust the features to hold the
        whole state: where they do not, the policy can end up worse than the clinicians'.
    population_size : int, default=24
    max_iter : int, default=100
        The most generations in a run.
    n_restarts : int, default=0
        Further runs from the start, each with twice the population of the one before.
    validation_fraction : float, default=0.2
        The share of patients held out. With 0, or under 20 patients, the objective on the
        training patients decides instead.
    n_iter_no_change : int, default=10
        A run stops after this many generations without improvement.
    tol : float, default=1e-3
        The least improvement, in standard deviations of the return.
    verbose : bool, default=False
    random_state : int, optional

    Attributes
    ----------
    classes_ : ndarray of shape (n_actions,)
        The discrete actions; ``[0]`` if there are only doses.
    coef_ : ndarray of shape (n_outputs, n_features)
    behavior_policy_ : estimator or None
        None where ``y["propensity"]`` was used.
    n_iter_ : int
        Generations, over all runs.
    training_scores_ : ndarray of shape (n_iter,)
        The best objective in each generation. The search has seen these data: it is no guarantee.
    validation_scores_ : ndarray of shape (n_iter,)
        The held-out gain of each generation's mean over the start or, for ``"wis"``, its value.

    Examples
    --------
    >>> from skclinrl.datasets import DosingSimulator
    >>> simulator = DosingSimulator()
    >>> X, y = simulator.sample(300, random_state=0)
    >>> policy = CMAESPolicySearch(random_state=0).fit(X, y)
    >>> list(policy.predict(X).columns)
    ['dose:heparin']
    >>> simulator.value(policy) > simulator.value() + 0.2
    True
    """

    def __init__(
        self,
        *,
        sigma: float = 0.5,
        features: Any = "rbf",
        n_components: int = 32,
        head: str = "factored",
        behavior_policy: Any = None,
        mixing: float = 1.0,
        objective: str = "lower_bound",
        gamma: float = 1.0,
        trace_decay: float = 0.95,
        population_size: int = 24,
        max_iter: int = 100,
        n_restarts: int = 0,
        validation_fraction: float = 0.2,
        n_iter_no_change: int = 10,
        tol: float = 1e-3,
        verbose: bool | int = False,
        random_state: Seed = None,
    ):
        self.sigma = sigma
        self.features = features
        self.n_components = n_components
        self.head = head
        self.behavior_policy = behavior_policy
        self.mixing = mixing
        self.objective = objective
        self.gamma = gamma
        self.trace_decay = trace_decay
        self.population_size = population_size
        self.max_iter = max_iter
        self.n_restarts = n_restarts
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> "CMAESPolicySearch":
        """Search for a policy, given ``X`` and ``y`` from :func:`make_trajectories`."""
        self._check_parameters()
        rng = as_generator(self.random_state)
        log = self._read_log(X, y, rng)
        tilt = self._search(self._pose(log, rng), rng)
        self.coef_, self.offsets_ = log.start.coef + tilt, log.start.offsets
        return self

    def score(self, X: Any, y: Any) -> float:
        """The weighted importance sampling value of the policy, at ``mixing``."""
        return self._value(X, y, self.mixing)

    def _check_parameters(self) -> None:
        check_number("sigma", self.sigma, 0, strict=True)
        check_number("mixing", self.mixing, 0, 1)
        check_choice("objective", self.objective, ("lower_bound", "wis"))
        check_number("population_size", self.population_size, 4, integer=True)
        check_number("n_restarts", self.n_restarts, 0, integer=True)
        check_number("n_iter_no_change", self.n_iter_no_change, 1, integer=True)
        if self.validation_fraction != 0:
            check_number("validation_fraction", self.validation_fraction, 0, 1, strict=True)

    def _pose(self, log: Log, rng: np.random.Generator) -> SearchProblem:
        episodes, decided = log.episodes, log.episodes.decisions
        held = _validation_episodes(episodes, self.validation_fraction, rng)
        fitted = ~held[episodes.episode_of_row]
        critic = StateValues(log.values, episodes, fitted, self.gamma, self.trace_decay, rng)
        discounts = float(self.gamma) ** episodes.steps
        advantages = (discounts * critic.advantages())[decided] * log.corrections
        outcomes = np.where(episodes.actions >= 0, episodes.rewards[:, 0], critic.values)
        returns = np.add.reduceat(discounts * outcomes, episodes.offsets[:-1])
        plain = self.objective == "wis"
        if not plain:  # what the first state foretells is only noise when comparing policies
            prognosis = critic.values[episodes.offsets[:-1]]
            returns -= prognosis - prognosis.mean()

        def select(rows: Array) -> tuple[Departures, Array, Array, Array]:
            own, lengths = np.unique(episodes.episode_of_row[decided[rows]], return_counts=True)
            departures = Departures(log.decisions[rows], log.start)
            return (
                departures,
                np.append(0, np.cumsum(lengths)),
                log.log_mismatch[rows],
                returns[own],
            )

        rows = fitted[decided]
        model = fit_advantage_model(log.decisions[rows], log.start, advantages[rows])
        training = (WeightedReturn if plain else ValueBound)(*select(rows), self.mixing)
        space = SearchSpace(model, len(training.returns))
        if not held.any():
            return SearchProblem(space, training, training)
        if plain:
            return SearchProblem(space, training, WeightedReturn(*select(~rows), self.mixing))
        gain = StepwiseGain(*select(~rows)[:2], advantages[~rows], self.mixing)
        return SearchProblem(space, training, gain)

    def _search(self, problem: SearchProblem, rng: np.random.Generator) -> Array:
        """The tilt that does best on validation, among the start and each generation's mean."""
        space, training, validation = problem
        rounding = 1e-9 * np.abs(training.returns).max()
        margin = self.tol * training.returns.std() + rounding
        best = space.tilts(np.zeros((1, space.size)))[0]
        best_score = validation(best[None])[0]
        history = []
        for restart in range(self.n_restarts + 1):
            run = generations(training, space, self.sigma, self.population_size << restart, rng)
            run = islice(run, self.max_iter)
            record, stalled = -np.inf, 0
            for tilt, claimed in progress(run, "Policy search", self.verbose, self.max_iter):
                score = validation(tilt[None])[0]
                history.append((claimed, score))
                if score > best_score + rounding:
                    best, best_score = tilt, score
                record, stalled = (score, 0) if score > record + margin else (record, stalled + 1)
                if stalled >= self.n_iter_no_change:
                    break
        self.training_scores_, self.validation_scores_ = np.reshape(history, (-1, 2)).T
        self.n_iter_ = len(history)
        return best
