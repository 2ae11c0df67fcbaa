"""An off-policy actor-critic."""

from typing import Any

import numpy as np

from skclinrl._parameters import check_number
from skclinrl._runtime import as_generator, progress
from skclinrl._typing import Array, Seed
from skclinrl.learners.search.base import HeadPolicy, Log
from skclinrl.learners.search.critic import StateValues, fit_advantage_model
from skclinrl.learners.search.heads import Distribution
from skclinrl.learners.search.likelihood import Decisions, fit_weighted

_MAX_LOG_RATIO = 3.0


def expected_advantages(log: Log, advantages: Array) -> Array:
    """Each logged action's advantage with the luck of its own episode regressed out."""
    model = fit_advantage_model(log.decisions, log.start, log.corrections * advantages)
    coef = model.coef.astype(np.float32)

    def work(_: slice, tile: Decisions, policy: Distribution) -> Array:
        return np.sum(tile.scores(policy) * (coef @ tile.features.T), axis=0)

    return np.concatenate(log.decisions.map(work, log.start))


def advantage_weights(advantages: Array, temperature: float, max_weight: float) -> Array:
    """Exponential weights of standardised advantages, capped, with a mean of 1."""
    exponents = advantages / (temperature * (advantages.std() or 1))
    weights = np.exp(np.clip(exponents, -30, np.log(max_weight)))
    return weights / weights.mean()


def supported_ratios(log_ratios: Array, horizon: float) -> Array:
    """Ratios for the boldest mixture of the actor and the clinicians that the data can evaluate.

    That is where their product over an episode has a variance near 1. Cutting the ratios off at 1
    instead would shorten the traces, and so lean on values that hidden state makes wrong.
    """
    ratios = np.exp(np.minimum(log_ratios, _MAX_LOG_RATIO))
    ratios /= ratios.mean()
    return 1 + (ratios - 1) / np.sqrt(max(1, horizon * ratios.var()))


class AdvantageWeightedRegression(HeadPolicy):
    """An off-policy actor-critic for discrete, continuous and mixed actions.

    The critic estimates how much better than usual each logged action was. The actor imitates the
    clinicians, with more weight on their better actions, so it keeps to what they really do. The
    two take turns. A censored episode ends in the estimated value of its last state.

    Parameters
    ----------
    temperature : float, default=0.5
        An action's weight is ``exp(advantage / temperature)``, with advantages in their own
        standard deviations. Higher values stay nearer to the clinicians.
    max_weight : float, default=20.0
        The cap on that weight.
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
    gamma : float, default=1.0
        The discount per step.
    trace_decay : float, default=0.95
        The critic's lambda. Lower values have less noise, but trust the features to hold the
        whole state: where they do not, the policy can end up worse than the clinicians'.
    max_iter : int, default=3
        The most turns. With 0, the policy imitates the clinicians.
    tol : float, default=0.05
        Stop when the weights, whose mean is 1, change by less than this on average.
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

    Examples
    --------
    >>> from skclinrl.datasets import DosingSimulator
    >>> simulator = DosingSimulator()
    >>> X, y = simulator.sample(300, random_state=0)
    >>> policy = AdvantageWeightedRegression(random_state=0).fit(X, y)
    >>> list(policy.predict(X).columns)
    ['dose:heparin']
    >>> simulator.value(policy) > simulator.value() + 0.2
    True
    """

    def __init__(
        self,
        *,
        temperature: float = 0.5,
        max_weight: float = 20.0,
        features: Any = "rbf",
        n_components: int = 32,
        head: str = "factored",
        behavior_policy: Any = None,
        gamma: float = 1.0,
        trace_decay: float = 0.95,
        max_iter: int = 3,
        tol: float = 0.05,
        verbose: bool | int = False,
        random_state: Seed = None,
    ):
        self.temperature = temperature
        self.max_weight = max_weight
        self.features = features
        self.n_components = n_components
        self.head = head
        self.behavior_policy = behavior_policy
        self.gamma = gamma
        self.trace_decay = trace_decay
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> "AdvantageWeightedRegression":
        """Learn a policy from ``X`` and ``y``, as :func:`make_trajectories` returns them."""
        check_number("temperature", self.temperature, 0, strict=True)
        check_number("max_weight", self.max_weight, 1)
        rng = as_generator(self.random_state)
        log = self._read_log(X, y, rng)
        episodes, decided = log.episodes, log.episodes.decisions
        everyone = np.ones(len(log.values), dtype=bool)
        critic = StateValues(log.values, episodes, everyone, self.gamma, self.trace_decay, rng)
        actor, weights, ratios = log.start, np.ones(len(decided)), np.ones(len(log.values))
        self.n_iter_ = 0
        for _ in progress(range(self.max_iter), "Actor-critic", self.verbose):
            advantages = expected_advantages(log, critic.advantages(ratios)[decided])
            previous = weights
            weights = advantage_weights(advantages, self.temperature, self.max_weight)
            actor = fit_weighted(log.decisions, weights, actor)
            self.n_iter_ += 1
            if np.abs(weights - previous).mean() <= self.tol:
                break
            log_ratios = log.decisions.log_density(actor) - log.log_behavior
            ratios[decided] = supported_ratios(log_ratios, len(decided) / episodes.n_episodes)
        self.coef_, self.offsets_ = actor
        return self

    def score(self, X: Any, y: Any) -> float:
        """The weighted importance sampling value of the policy."""
        return self._value(X, y, 1.0)
