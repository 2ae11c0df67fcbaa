"""Return a learnt policy only if held-out patients show that it is better."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted, validate_data

from skclinrl._parameters import check_choice, check_number
from skclinrl._runtime import as_generator, progress
from skclinrl._typing import Array, Seed
from skclinrl.behavior.cross_fitting import fit_behavior
from skclinrl.evaluation.cohort import Cohort
from skclinrl.evaluation.evaluate import evaluate_weighting
from skclinrl.evaluation.inference import infer
from skclinrl.evaluation.settings import Settings
from skclinrl.evaluation.weighting import Weighting
from skclinrl.learners.deferring import DeferringPolicy
from skclinrl.learners.fqi import FittedQIteration
from skclinrl.learners.nudges import Mixture, Nudge, gentler_versions
from skclinrl.trajectories.policies import (
    action_probabilities,
    all_classes,
    fit_policy,
    own_decisions,
)
from skclinrl.trajectories.splitting import episode_train_test_split
from skclinrl.trajectories.view import read_episodes

#: A candidate is expected to pass if its gain is this many times the test's margin of error.
_CUSHION = 2.5
#: Noisy advantages and rare actions add more to a test's margin than to the gain.
_STEADY_FQI: dict[str, Any] = {"l2_penalty": 30.0, "min_support": 0.1}


class _Part(NamedTuple):
    X: Any
    y: pd.DataFrame

    def split(self, share: float, rng: np.random.Generator) -> tuple["_Part", "_Part"]:
        parts = episode_train_test_split(self.X, self.y, test_size=share, random_state=rng)
        return _Part(*parts[::2]), _Part(*parts[1::2])


class SafeImprovement(DeferringPolicy):
    """Learn on some patients, test once on the rest, and change nothing unless a gain is shown.

    Each candidate is tried as it is and in three gentler versions, which leave most decisions to
    the clinicians. The learning patients choose the one with the largest gain that is likely to be
    confirmed. Only that one meets the test patients, so a policy that is no better is certified at
    most ``1 - confidence_level`` of the time. Refitting until one passes voids that.

    Parameters
    ----------
    candidates : estimator or list of estimators, optional
        By default, ``FittedQIteration(l2_penalty=30, min_support=0.1)``. Actions must be discrete.
    behavior_policy : estimator, optional
        The model of the clinicians, by default a :class:`DefaultBehaviorPolicy`. Unless one is
        given, ``y["propensity"]`` is preferred for the weights.
    test_size : float, default=0.5
        The share of patients kept for the test.
    validation_fraction : float, default=0.3
        The share of the learning patients that compares the candidates, which are then refitted.
    gamma, method, return_range, confidence_level, censoring, horizon
        As in :class:`WISEvaluator`.
    bound : {"likelihood", "betting"}, default="likelihood"
    verbose : bool, default=False
    random_state : int, optional

    Attributes
    ----------
    certified_ : bool
        If false, this estimator is the clinicians' policy.
    verdict_ : str
        Which of the two it is, and why.
    evaluation_ : PolicyEvaluation or None
        The test; None if no test episode could have come from the candidate.
    candidate_ : policy
        The one that was tested. Its ``learner`` is the fitted estimator.
    behavior_policy_ : estimator
    classes_ : ndarray

    Examples
    --------
    >>> from skclinrl import make_trajectories
    >>> table = pd.DataFrame({"age": 60, "drug": [*"ab"] * 200, "cured": [0, 1] * 200, "p": 0.5})
    >>> X, y = make_trajectories(table, action="drug", reward="cured", propensity="p")
    >>> safe = SafeImprovement(random_state=0).fit(X, y)
    >>> safe.certified_, safe.predict(X[:1]).tolist()
    (True, ['b'])
    """

    def __init__(
        self,
        candidates: Any = None,
        behavior_policy: Any = None,
        *,
        test_size: float = 0.5,
        validation_fraction: float = 0.3,
        gamma: float = 1.0,
        method: str = "wis",
        bound: str = "likelihood",
        return_range: tuple[float, float] | None = None,
        confidence_level: float = 0.95,
        censoring: str | None = None,
        horizon: int | None = None,
        verbose: bool = False,
        random_state: Seed = None,
    ):
        self.candidates = candidates
        self.behavior_policy = behavior_policy
        self.test_size = test_size
        self.validation_fraction = validation_fraction
        self.gamma = gamma
        self.method = method
        self.bound = bound
        self.return_range = return_range
        self.confidence_level = confidence_level
        self.censoring = censoring
        self.horizon = horizon
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: pd.DataFrame) -> Self:
        """Choose a candidate, and test it."""
        check_number("test_size", self.test_size, 0, 1, strict=True)
        check_number("validation_fraction", self.validation_fraction, 0, 1, strict=True)
        check_choice("bound", self.bound, ("likelihood", "betting"))
        settings = Settings.of(self)
        episodes = read_episodes(y, X)
        episodes.require_discrete(type(self).__name__)
        validate_data(self, X, skip_check_array=True)
        rng = as_generator(self.random_state)
        learning, test = _Part(episodes.take(X), episodes.take(y)).split(self.test_size, rng)
        candidates = self.candidates
        if candidates is None:
            seed = int(rng.integers(2**31))
            candidates = FittedQIteration(gamma=self.gamma, random_state=seed, **_STEADY_FQI)
        candidates = candidates if isinstance(candidates, list | tuple) else [candidates]
        if not candidates:
            raise ValueError("candidates is empty. Give at least one estimator.")

        given = self.behavior_policy
        self.behavior_policy_ = fit_behavior(given, *learning)
        model = None if given is None and "propensity" in y.columns else self.behavior_policy_
        training, validation = learning.split(self.validation_fraction, rng)
        estimator, level = self._choose(
            candidates,
            training,
            Cohort(*validation, settings, behavior_policy=model),
            len(validation.y) / len(test.y),
        )
        self.candidate_ = self._versions(estimator, learning)[level]
        self.classes_ = all_classes(self.candidate_, self.behavior_policy_)

        weighting = Weighting(Cohort(*test, settings, behavior_policy=model), self.candidate_)
        result = evaluate_weighting(weighting, self.method) if weighting.has_weight else None
        self.evaluation_, self.certified_ = result, result is not None and result.gain_shown
        reason = result.verdict if result else "A gain cannot be judged: every weight is zero."
        kept = "new policy is certified" if self.certified_ else "clinicians' policy is kept"
        self.verdict_ = f"{reason} The {kept}."
        return self

    def _choose(
        self, candidates: Any, training: _Part, validation: Cohort, size_ratio: float
    ) -> tuple[Any, int]:
        """The estimator and its version with the most gain to spare, or else the best chance."""
        merits = {}
        for position, estimator in enumerate(progress(candidates, "Candidates", self.verbose)):
            for level, version in enumerate(self._versions(estimator, training)):
                weighting = Weighting(validation, version)
                if not weighting.has_weight:
                    continue
                gain, lower, _ = infer(weighting, Weighting(validation), self.method)
                spare = gain - _CUSHION * (gain - lower) * np.sqrt(size_ratio)
                # Without clear evidence, the gentlest version has the best chance.
                chance = gain / (gain - lower) if gain > lower else 0.0
                merits[position, level] = (max(spare, 0), -level, chance)
        position, level = max(merits, key=merits.__getitem__, default=(0, 0))
        return candidates[position], level

    def _versions(self, estimator: Any, part: _Part) -> list[Nudge | Mixture]:
        episodes = read_episodes(part.y)
        learner = fit_policy(estimator, *part, episodes)
        return gentler_versions(learner, part.X, episodes.n_episodes, self.behavior_policy_)

    def predict_departure(self, X: Any) -> tuple[Array, Array]:
        """The chance of overruling the clinicians, 0 unless certified, and the policy if so."""
        check_is_fitted(self)
        share, own = own_decisions(self.candidate_, X, self.classes_)
        return share * self.certified_, own

    def _clinicians(self, X: Any) -> Array:
        return action_probabilities(self.behavior_policy_, X, self.classes_)
