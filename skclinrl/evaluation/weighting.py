"""A policy's importance weights on a cohort, and the estimates that they give."""

from functools import cached_property
from typing import Any

import numpy as np

from skclinrl._typing import Array
from skclinrl.evaluation import estimators
from skclinrl.evaluation.balance import Balance, assess_balance
from skclinrl.evaluation.cohort import Cohort
from skclinrl.evaluation.estimators import Estimate
from skclinrl.evaluation.fitted_q import FittedQ, fitted_q_evaluation
from skclinrl.evaluation.weights import (
    Clip,
    absolute_weights,
    clip_log_weights,
    episode_sums,
    mixed_log_ratios,
)
from skclinrl.trajectories.policies import (
    log_of_chosen,
    logged_log_probability,
    own_decisions,
)

_FROM_WEIGHTS = {
    "is": estimators.importance_sampling,
    "wis": estimators.weighted_importance_sampling,
    "pdis": estimators.per_decision_importance_sampling,
    "pdwis": estimators.per_decision_weighted_importance_sampling,
}
_FROM_MODEL = {
    "dr": estimators.doubly_robust,
    "wdr": estimators.weighted_doubly_robust,
    "fdr": estimators.fading_doubly_robust,
}
#: For each method, the unbiased one that is a plain mean over episodes.
_UNBIASED = {"wis": "is", "pdwis": "pdis", "wdr": "dr"}


class Weighting:
    """The mixture of ``policy`` and the clinicians on a cohort; without a policy, the clinicians.

    Attributes
    ----------
    share : ndarray of shape (n_rows,)
        The chance that the policy, and not the clinicians, makes each decision.
    proba : ndarray of shape (n_rows, n_actions), or None for doses and for the clinicians
        The policy's own distribution over the logged actions.
    log_ratios : ndarray of shape (n_rows,)
        Of the mixture to the clinicians, without censoring.
    """

    def __init__(self, cohort: Cohort, policy: Any = None):
        self.cohort, self.is_clinicians = cohort, policy is None
        episodes, mixing = cohort.episodes, cohort.settings.mixing
        self.proba: Array | None = None
        if policy is None:
            self.share, self.log_policy = np.zeros(len(episodes.rows)), cohort.log_propensity
        elif episodes.dose_names:
            self.share = np.full(len(episodes.rows), mixing)
            self.log_policy = logged_log_probability(policy, cohort.X, episodes)
        else:
            share, self.proba = own_decisions(policy, episodes.take(cohort.X), episodes.classes)
            self.share, self.log_policy = (
                mixing * share,
                log_of_chosen(self.proba, episodes.actions),
            )
        self.log_ratios = mixed_log_ratios(self.log_policy, cohort.log_propensity, self.share)

    @cached_property
    def log_weights(self) -> Array:
        """Of each whole episode, with censoring and without clipping."""
        cohort = self.cohort
        return episode_sums(self.log_ratios + cohort.log_censoring, cohort.episodes.lengths)

    @property
    def clipped_log_weights(self) -> Array:
        """As the estimates use them. Clipping never revives a censored episode."""
        clipped = clip_log_weights(self.log_weights, self._clip)
        return np.where(self.cohort.episodes.censored, -np.inf, clipped)

    @property
    def _clip(self) -> Clip:
        clip = None if self.is_clinicians else self.cohort.settings.clip
        return (0, clip[1]) if clip is not None and self.cohort.episodes.censored.any() else clip

    @property
    def has_weight(self) -> bool:
        """Whether any episode could have come from the policy."""
        return bool(np.isfinite(self.clipped_log_weights).any())

    @cached_property
    def balance(self) -> Balance:
        return assess_balance(self.cohort, self.log_ratios)

    @property
    def _own_proba(self) -> Array:
        if self.proba is None:
            raise ValueError("With continuous actions, method must be wis, is, pdwis or pdis.")
        return self.share[:, None] * self.proba

    @cached_property
    def _fitted_q(self) -> FittedQ:
        cohort, episodes = self.cohort, self.cohort.episodes
        return fitted_q_evaluation(
            cohort.features.to_numpy(),
            episodes.actions,
            cohort.rewards,
            episodes.lengths,
            self._own_proba,
            log_ratios=self.log_ratios,
            patients=episodes.patients,
            gamma=cohort.settings.gamma,
        )

    def estimate(self, method: str) -> Estimate:
        """The value by one of the methods. The clinicians' is always their mean return."""
        if method == "fqe" and not self.is_clinicians:
            return self._fitted_q.estimate
        return self._estimate("wis" if self.is_clinicians else method, self._clip)

    def unbiased_terms(self, method: str) -> tuple[Array, Array, float]:
        """Each episode's term in the unbiased form of ``method``, and its weight.

        Also returns the term that an episode of weight zero would have. Weights so large that
        they should never have been seen are cut, which only adds to the missing weight.
        """
        limit = (0, 1e3 * self.cohort.episodes.n_episodes)
        method = "is" if self.is_clinicians else _UNBIASED.get(method, method)
        terms = self._estimate(method, limit).numerators.sum(axis=1)
        unweighted = self._fitted_q.estimate.value if method == "dr" else 0.0
        return terms, absolute_weights(clip_log_weights(self.log_weights, limit)), unweighted

    def _estimate(self, method: str, clip: Clip) -> Estimate:
        cohort = self.cohort
        data = self.log_ratios + cohort.log_censoring, cohort.rewards, cohort.episodes.lengths
        if method in _FROM_WEIGHTS:
            return _FROM_WEIGHTS[method](*data, gamma=cohort.settings.gamma, clip=clip)
        q, own, _ = self._fitted_q
        # The logged action stands in for the clinicians' share, so their full policy is not needed.
        deferred = 1 - self._own_proba.sum(axis=1)
        v = own + deferred * np.exp(cohort.log_censoring) * q
        return _FROM_MODEL[method](*data, q, v, gamma=cohort.settings.gamma, clip=clip)
