"""Off-policy values as scores, for searches and for estimators' ``score`` methods."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from skclinrl._parameters import check_choice
from skclinrl.evaluation.cohort import Cohort
from skclinrl.evaluation.inference import infer
from skclinrl.evaluation.settings import Settings
from skclinrl.evaluation.weighting import Weighting

_STATISTICS = ("value", "lower_bound", "gain_lower_bound")


def score_weighting(weighting: Weighting, statistic: str = "value") -> float:
    """One number from an evaluation; the worst possible where every weight is zero."""
    method = weighting.cohort.settings.method
    if not weighting.has_weight:
        worst, best = weighting.cohort.return_range
        return worst - best if statistic == "gain_lower_bound" else worst
    if statistic == "value":
        return weighting.estimate(method).value
    comparator = Weighting(weighting.cohort) if statistic == "gain_lower_bound" else None
    return infer(weighting, comparator, method).lower_bound


def policy_value(
    policy: Any, X: Any, y: pd.DataFrame, *, behavior_policy: Any = None, **options: Any
) -> float:
    """The estimated value of a fitted policy, without bounds or diagnostics.

    Parameters
    ----------
    policy : fitted policy, Pipeline or search
    X, y : DataFrame
    behavior_policy : fitted policy, optional
        By default ``y["propensity"]``, or else the default model, cross-fitted on these data.
    **options
        Parameters of :class:`WISEvaluator`, such as ``mixing``, ``gamma`` or ``method``.

    Returns
    -------
    float
        The worst return if every weight is zero.
    """
    cohort = Cohort(X, y, Settings(**options), behavior_policy=behavior_policy, policy=policy)
    return score_weighting(Weighting(cohort, policy))


@dataclass(frozen=True)
class _Scorer:
    statistic: str
    settings: Settings

    def __call__(self, estimator: Any, X: Any, y: pd.DataFrame) -> float:
        if isinstance(y, pd.DataFrame) and "propensity" not in y.columns:
            raise ValueError(
                "This scorer reads y['propensity'], so that all candidates meet the same weights. "
                "Add it with y = cross_fit_propensity(model, X, y), or with "
                "make_trajectories(..., propensity=...) if it is known."
            )
        cohort = Cohort(X, y, self.settings, policy=estimator)
        return score_weighting(Weighting(cohort, estimator), self.statistic)


def wis_scorer(*, mixing: float = 1.0, statistic: str = "value", **options: Any) -> _Scorer:
    """A scorer for ``GridSearchCV`` that values each candidate on the held-out episodes.

    It reads ``y["propensity"]``. A candidate whose weights are all zero gets the worst return.

    Parameters
    ----------
    mixing : float, default=1.0
        Value ``mixing * policy + (1 - mixing) * clinicians``.
    statistic : {"value", "lower_bound", "gain_lower_bound"}, default="value"
        A bound prefers candidates that the data can vouch for.
    **options
        Other parameters of :class:`WISEvaluator`. ``method="wdr"``, for example, scores by the
        weighted doubly robust estimate.

    Examples
    --------
    >>> from skclinrl.datasets import VentilationSimulator
    >>> simulator = VentilationSimulator()
    >>> X, y = simulator.sample(20, random_state=0)
    >>> value = wis_scorer()(simulator.clinicians, X, y)
    >>> bool(abs(value - y["reward"].sum() / 20) < 1e-9)
    True
    """
    check_choice("statistic", statistic, _STATISTICS)
    return _Scorer(statistic, Settings(mixing=mixing, **options))
