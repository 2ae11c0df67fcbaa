"""Put a weighting's estimates, bounds, diagnostics and assumptions together."""

import warnings

import numpy as np
from scipy import sparse

from skclinrl._typing import Array
from skclinrl.evaluation.cohort import Cohort
from skclinrl.evaluation.diagnostics import diagnose
from skclinrl.evaluation.inference import infer
from skclinrl.evaluation.result import EvaluationArrays, PolicyEvaluation
from skclinrl.evaluation.sensitivity import sensitivity
from skclinrl.evaluation.settings import MODEL_TRUSTING
from skclinrl.evaluation.weighting import Weighting


class OverlapWarning(UserWarning):
    """The logged episodes say little about the policy, or its weights look wrong."""


def _assumptions(cohort: Cohort) -> list[str]:
    settings, episodes = cohort.settings, cohort.episodes
    notes = ["No unmeasured confounding: X holds all that shaped both treatment and outcome."]
    if settings.return_range is None:
        worst, best = cohort.return_range
        notes.append(
            f"return_range was inferred from the data as ({worst:.4g}, {best:.4g}); state it if "
            "worse or better returns are possible."
        )
    if len(episodes.reward_names) > 1:
        terms = zip(cohort.reward_weights, episodes.reward_names, strict=True)
        notes.append(f"The reward is {' + '.join(f'{w:.3g} {name}' for w, name in terms)}.")
    if settings.horizon is not None:
        notes.append(f"Only the rewards of each episode's first {settings.horizon} steps count.")
    if episodes.censored.any():
        notes.append(
            f"{episodes.censored.sum()} censored episode(s) are made up for by reweighting, which "
            "assumes that the recorded history explains who was lost."
        )
    if episodes.n_severed:
        notes.append(f"{episodes.n_severed} episode(s) with rows missing were left out.")
    if settings.method in MODEL_TRUSTING:
        notes.append("The value rests on a model of Q; the bounds are the doubly robust ones.")
    return notes


def _departures(weighting: Weighting) -> Array | None:
    if weighting.proba is None:
        return None
    episodes = weighting.cohort.episodes
    rows, shape = episodes.decisions, weighting.proba.shape[::-1]
    logged, share = episodes.actions[rows], weighting.share[rows]
    own = sparse.csr_array((share, (logged, rows)), shape=shape) @ weighting.proba
    return own + np.diag(np.bincount(logged, 1 - share, shape[0]))


def evaluate_weighting(weighting: Weighting, method: str, *notes: str) -> PolicyEvaluation:
    """The full result for one policy; ``notes`` join its assumptions."""
    cohort, episodes = weighting.cohort, weighting.cohort.episodes
    clinicians = Weighting(cohort)
    value, gain = infer(weighting, None, method), infer(weighting, clinicians, method)
    return PolicyEvaluation(
        value=value.estimate,
        lower_bound=value.lower_bound,
        upper_bound=value.upper_bound,
        behavior_value=clinicians.estimate(method).value,
        gain=gain.estimate,
        gain_lower_bound=gain.lower_bound,
        gain_upper_bound=gain.upper_bound,
        diagnostics=diagnose(weighting),
        sensitivity=sensitivity(weighting, gain.estimate, gain.lower_bound),
        return_range=cohort.return_range,
        n_episodes=episodes.n_episodes,
        n_patients=int(episodes.patients.max()) + 1,
        n_decisions=len(episodes.decisions),
        propensities_estimated=cohort.estimated,
        assumptions=(*_assumptions(cohort), *notes),
        settings=cohort.settings,
        arrays=EvaluationArrays(
            log_ratios=weighting.log_ratios,
            propensity=np.exp(cohort.log_propensity[episodes.decisions]),
            lengths=episodes.lengths,
            log_weights=weighting.log_weights,
            returns=cohort.returns,
            estimate=weighting.estimate(method).by_patient(episodes.patients),
            classes=None if episodes.dose_names else episodes.classes,
            action_counts=np.bincount(
                episodes.actions[episodes.decisions], minlength=len(episodes.classes)
            ),
            departures=_departures(weighting),
        ),
    )


def warn_of_weak_evidence(result: PolicyEvaluation) -> None:
    """Warn, as from the user's call, of weak overlap and of imbalance."""
    messages = []
    if problem := result.diagnostics.overlap_problem:
        messages.append(f"Weak overlap: {problem}. Lower mixing, or keep nearer the clinicians.")
    if result.diagnostics.unbalanced:
        feature = result.diagnostics.balance["difference"].abs().idxmax()
        messages.append(
            f"The propensities leave the weighted features unbalanced, most of all {feature!r}. "
            "Try another behavior_policy."
        )
    if messages:
        warnings.warn(" ".join(messages), OverlapWarning, stacklevel=3)
