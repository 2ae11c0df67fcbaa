"""The estimator that fits a policy and evaluates it on held-out episodes."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from skclinrl._typing import Array, Seed
from skclinrl.behavior.cross_fitting import fit_behavior
from skclinrl.evaluation import comparisons
from skclinrl.evaluation.cohort import Cohort
from skclinrl.evaluation.evaluate import evaluate_weighting, warn_of_weak_evidence
from skclinrl.evaluation.fingerprints import Fingerprints
from skclinrl.evaluation.inference import BoundedEstimate, infer
from skclinrl.evaluation.result import PolicyEvaluation
from skclinrl.evaluation.scorers import score_weighting
from skclinrl.evaluation.settings import Settings
from skclinrl.evaluation.weighting import Weighting
from skclinrl.evaluation.weights import Clip
from skclinrl.trajectories.policies import (
    action_probabilities,
    all_classes,
    call_final_step,
    fit_policy,
    is_frozen,
    own_decisions,
)
from skclinrl.trajectories.view import read_episodes

_NOT_CHECKED = "The policy is frozen, so it was not checked that these episodes are new to it."


class WISEvaluator(BaseEstimator):
    """Fit a policy, then estimate its value on held-out episodes, with bounds and diagnostics.

    Parameters
    ----------
    policy : estimator
        Anything with ``classes_`` and ``predict_proba``. ``fit`` fits a clone; wrap a fitted one
        in ``FrozenEstimator`` to keep it.
    behavior_policy : estimator, optional
        The model of the clinicians, also cloned. By default ``y["propensity"]`` if present, else
        a :class:`DefaultBehaviorPolicy`.
    mixing : float, default=1.0
        Value ``mixing * policy + (1 - mixing) * clinicians``, mixed at every decision.
    gamma : float, default=1.0
        The discount per step.
    clip : (float, float), optional
        Limits on the weights. They bias the estimate; the first two bounds below ignore them.
    method : {"wis", "is", "pdwis", "pdis", "wdr", "dr", "fdr", "fqe"}, default="wis"
        Importance sampling of whole episodes or per decision, or doubly robust, each weighted or
        not; doubly robust with fading weights; or fitted Q evaluation. The last four cross-fit a
        model of Q.
    bound : {"likelihood", "betting", "bootstrap", "bca", "t"}, default="likelihood"
        Empirical likelihood and the finite-sample betting bound allow for weights that the sample
        has not seen. The other three do not, and fail when weights have a tail.
    return_range : (float, float), optional
        The worst and the best possible return. By default, those observed.
    confidence_level : float, default=0.95
        Of each one-sided bound.
    n_bootstrap : int, default=1000
    censoring : {None, "ipcw"}, default=None
        "ipcw" weights by the inverse probability of staying under observation.
    horizon : int, optional
        Count only this many steps. Censored episodes need this or ``censoring``.
    preference : float or array-like, optional
        How to weigh several rewards. By default, the policy's own ``preference``.
    n_jobs : int, optional
        Resample through joblib, instead of in threads.
    verbose : bool, default=False
    random_state : int, optional
        For the bootstrap. The default bound is not random.

    Attributes
    ----------
    policy_ : estimator
    behavior_policy_ : estimator or None
        None where ``y["propensity"]`` serves.
    classes_ : ndarray

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skclinrl import episode_train_test_split
    >>> from skclinrl.datasets import load_icu_sepsis
    >>> X, y = load_icu_sepsis(300, random_state=0)
    >>> X_train, X_test, y_train, y_test = episode_train_test_split(X, y, random_state=0)
    >>> policy = LogisticRegression(C=0.01)
    >>> evaluator = WISEvaluator(policy, mixing=0.1).fit(X_train, y_train)
    >>> evaluator.evaluate(X_test, y_test).verdict
    'A gain is not shown: ...'
    """

    def __init__(
        self,
        policy: Any,
        behavior_policy: Any = None,
        *,
        mixing: float = 1.0,
        gamma: float = 1.0,
        clip: Clip = None,
        method: str = "wis",
        bound: str = "likelihood",
        return_range: tuple[float, float] | None = None,
        confidence_level: float = 0.95,
        n_bootstrap: int = 1000,
        censoring: str | None = None,
        horizon: int | None = None,
        preference: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Seed = None,
    ):
        self.policy = policy
        self.behavior_policy = behavior_policy
        self.mixing = mixing
        self.gamma = gamma
        self.clip = clip
        self.method = method
        self.bound = bound
        self.return_range = return_range
        self.confidence_level = confidence_level
        self.n_bootstrap = n_bootstrap
        self.censoring = censoring
        self.horizon = horizon
        self.preference = preference
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: pd.DataFrame) -> Self:
        """Fit the policy and, where one is needed, the model of the clinicians."""
        Settings.of(self)
        episodes = read_episodes(y, X)
        validate_data(self, X, skip_check_array=True)
        self.policy_ = fit_policy(self.policy, X, y, episodes)
        self.behavior_policy_ = None
        if self.behavior_policy is not None or episodes.propensity is None:
            self.behavior_policy_ = fit_behavior(self.behavior_policy, X, y, episodes)
        self.fingerprints_ = None if is_frozen(self.policy) else Fingerprints.of(X, episodes)
        return self

    @property
    def classes_(self) -> Array:
        """The actions of the policy and, in a mixture, of the clinicians."""
        check_is_fitted(self)
        if self.mixing == 1 or self.behavior_policy_ is None:
            return np.asarray(self.policy_.classes_)
        return all_classes(self.policy_, self.behavior_policy_)

    def predict_proba(self, X: Any) -> Array:
        """The mixture that is valued, of shape (n_rows, n_classes)."""
        classes = self.classes_
        if self.mixing == 1:
            return action_probabilities(self.policy_, X, classes)
        if self.behavior_policy_ is None:
            raise ValueError(
                "With mixing < 1, predictions need a model of the clinicians, and y['propensity'] "
                "covers only the logged actions. Pass behavior_policy, or predict with policy_."
            )
        share, own = own_decisions(self.policy_, X, classes)
        share = self.mixing * share[:, None]
        return share * own + (1 - share) * action_probabilities(self.behavior_policy_, X, classes)

    def predict(self, X: Any) -> Array:
        """The mixture's likeliest action."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def score(self, X: Any, y: pd.DataFrame) -> float:
        """The estimated value, or the worst return if every weight is zero."""
        return score_weighting(Weighting(self._cohort(X, y), self.policy_))

    def evaluate(self, X: Any, y: pd.DataFrame) -> PolicyEvaluation:
        """Evaluate the policy on episodes that it was not fitted on."""
        weighting = Weighting(self._held_out(X, y), self.policy_)
        notes = [_NOT_CHECKED] * (self.fingerprints_ is None)
        result = evaluate_weighting(weighting, self.method, *notes)
        warn_of_weak_evidence(result)
        return result

    def gain_over(self, other: Any, X: Any, y: pd.DataFrame) -> BoundedEstimate:
        """The paired gain over another fitted policy, mixed with the clinicians in the same way."""
        cohort = self._held_out(X, y)
        return infer(Weighting(cohort, self.policy_), Weighting(cohort, other), self.method)

    def compare(
        self,
        X: Any,
        y: pd.DataFrame,
        others: dict[str, Any] | None = None,
        *,
        methods: Any = None,
        baselines: bool = True,
    ) -> pd.DataFrame:
        """Every estimator on several policies, beside the clinicians and simple baselines.

        Parameters
        ----------
        X, y : DataFrame
            Held out from all the policies; only this evaluator's own can be checked.
        others : dict of fitted policies by name, optional
        methods : list of str, optional
            By default, all that apply.
        baselines : bool, default=True
            Add a random policy and each constant action. The models of Q are not fitted for the
            constant actions if there are more than ten.

        Returns
        -------
        DataFrame
            Indexed by ``policy`` and ``method``; NaN where every weight is zero. Each row's bounds
            hold on their own, so confirm the best of many rows on fresh data.
        """
        policies = {"policy": self.policy_} | (others or {})
        return comparisons.compare(self._held_out(X, y), policies, methods, baselines)

    def evaluate_subgroups(self, X: Any, y: pd.DataFrame, by: Any) -> pd.DataFrame:
        """The value and the gain in each subgroup, with bounds that hold for all at once.

        Parameters
        ----------
        X, y : DataFrame
        by : column of ``X``, or array-like of shape (n_rows,)
            An episode belongs to the group on its first row, before any treatment could change it.
        """
        return comparisons.by_subgroup(self._held_out(X, y), self.policy_, by)

    def _cohort(self, X: Any, y: pd.DataFrame) -> Cohort:
        check_is_fitted(self)
        logged = self.behavior_policy is None and "propensity" in getattr(y, "columns", ())
        model = None if logged else self.behavior_policy_
        return Cohort(X, y, Settings.of(self), behavior_policy=model, policy=self.policy_)

    def _held_out(self, X: Any, y: pd.DataFrame) -> Cohort:
        check_is_fitted(self)
        if self.fingerprints_ is not None:
            self.fingerprints_.refuse_reuse(X, read_episodes(y, X))
        return self._cohort(X, y)


def evaluate_policy(model: Any, X: Any, y: pd.DataFrame) -> PolicyEvaluation:
    """:meth:`WISEvaluator.evaluate`, for an evaluator inside a fitted Pipeline or search."""
    return call_final_step(model, "evaluate", X, y)
