"""Choose among models of the clinicians by their likelihood on held-out patients."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from skclinrl._typing import Array
from skclinrl.behavior.bandwidths import MAX_ITER, Smoothing, learn_smoothing
from skclinrl.behavior.base import ActionModel, log_likelihoods
from skclinrl.behavior.decisions import Decisions
from skclinrl.behavior.kde import MAX_EXACT_ROWS, ConditionalKDE
from skclinrl.behavior.prior import fit_prior
from skclinrl.behavior.regression import RegressionModel
from skclinrl.trajectories.actions import match_labels
from skclinrl.trajectories.splitting import hold_out

Fitter: TypeAlias = Callable[[Array, Decisions, np.random.Generator], ActionModel]

_MAX_ROWS = 20_000  # candidates are compared on about this many decisions
_MIN_ROWS = 100  # with fewer decisions, or fewer patients, a comparison is noise
_MIN_PATIENTS = 4
_AUDITION_STEPS = 40


def _fit_kde(
    states: Array, decisions: Decisions, rng: np.random.Generator, audition: bool
) -> ActionModel:
    n_columns = states.shape[1] + len(decisions.dose_names)
    given = Smoothing(
        np.full(n_columns, np.nan),
        np.nan if len(decisions.classes) > 1 else 0.0,
        1.0 if decisions.dose_names else np.nan,
    )
    max_iter = _AUDITION_STEPS if audition else MAX_ITER
    smoothing, _ = learn_smoothing(states, decisions, given, np.arange(n_columns), max_iter, rng)
    prior = None
    if not audition and not decisions.dose_names:
        prior, smoothing = fit_prior(states, decisions, smoothing, np.nan, True, rng)
    return ConditionalKDE(states, decisions, smoothing, MAX_EXACT_ROWS, rng, prior, wide_tails=True)


def _candidates(decisions: Decisions, audition: bool) -> dict[str, Fitter]:
    """The candidates by name, simplest first."""
    simplest = "gaussian" if decisions.dose_names else "logistic"
    candidates: dict[str, Fitter] = {simplest: lambda x, d, _: RegressionModel(x, d)}
    if not decisions.dose_names:
        candidates["boosting"] = RegressionModel
    candidates["kde"] = partial(_fit_kde, audition=audition)
    return candidates


def _sample_patients(decisions: Decisions, rng: np.random.Generator) -> Array:
    """Mark about ``_MAX_ROWS`` decisions: whole patients, thinned if their stays are very long."""
    share = _MAX_ROWS / len(decisions)
    patient_share = max(share, 200 / decisions.n_patients)
    chosen = rng.permutation(decisions.n_patients) < patient_share * decisions.n_patients
    keep = chosen[decisions.patients]
    return keep & (rng.random(len(keep)) < _MAX_ROWS / keep.sum())


def _held_out_likelihoods(
    states: Array, decisions: Decisions, fraction: float, rng: np.random.Generator
) -> tuple[dict[str, Array], Array]:
    """Each candidate's log-likelihood of each held-out decision, and those decisions' patients."""
    keep = _sample_patients(decisions, rng)
    states, decisions = states[keep], decisions.subset(keep)
    n_held = int(np.clip(round(fraction * decisions.n_patients), 1, decisions.n_patients - 1))
    held = hold_out(decisions.patients, n_held, rng)
    train, test = decisions.subset(~held), decisions.subset(held)
    actions = match_labels(test.classes, train.classes)[test.actions]
    likelihoods = {
        name: log_likelihoods(
            fit(states[~held], train, rng), states[held], actions, test.doses, len(train)
        )
        for name, fit in _candidates(decisions, audition=True).items()
    }
    if not decisions.dose_names:
        # The fitted KDE leans on the regression as far as that helps; an even blend previews it.
        blended = np.logaddexp(likelihoods["kde"], likelihoods["logistic"]) - np.log(2)
        likelihoods["kde"] = max(likelihoods["kde"], blended, key=np.sum)
    return likelihoods, test.patients


def _assured_gain(gains: Array, patients: Array) -> float:
    """The total of ``gains`` less its standard error, with patients as the independent units."""
    deviations = np.bincount(patients, gains - gains.mean())
    return gains.sum() - np.sqrt((deviations**2).sum())


def select_model(
    states: Array, decisions: Decisions, fraction: float, rng: np.random.Generator
) -> tuple[ActionModel, str, dict[str, float]]:
    """The winner, fitted to all the decisions; its name; and every candidate's held-out score."""
    candidates = _candidates(decisions, audition=False)
    choice = simplest = next(iter(candidates))
    scores = {}
    has_choice = len(decisions.classes) > 1 or decisions.dose_names
    if has_choice and len(decisions) >= _MIN_ROWS and decisions.n_patients >= _MIN_PATIENTS:
        likelihoods, patients = _held_out_likelihoods(states, decisions, fraction, rng)
        scores = {name: float(values.mean()) for name, values in likelihoods.items()}
        better = [
            name
            for name, values in likelihoods.items()
            if _assured_gain(values - likelihoods[simplest], patients) > 1
        ]
        choice = max(better, key=scores.__getitem__, default=simplest)
    return candidates[choice](states, decisions, rng), choice, scores
