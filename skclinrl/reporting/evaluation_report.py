"""The report on a policy's evaluation."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from skclinrl._typing import Seed
from skclinrl.evaluation import PolicyEvaluation
from skclinrl.reporting.checks import BalanceDisplay, PropensityCalibrationDisplay, TDHistoryDisplay
from skclinrl.reporting.comparison import PolicyComparisonDisplay
from skclinrl.reporting.departures import ActionShareDisplay, DepartureDisplay
from skclinrl.reporting.inputs import policy_of
from skclinrl.reporting.markup import Figure, Html, bullets, facts, figures, note, section, tag
from skclinrl.reporting.provenance import settings_section
from skclinrl.reporting.weights import (
    BootstrapDisplay,
    CumulativeRatioDisplay,
    LogWeightDisplay,
    PropensityDisplay,
)
from skclinrl.trajectories.policies import final_step

#: By the labels of ``PolicyEvaluation.sections``.
MEANINGS = {
    "Episodes": "Courses of care, such as stays, on which the policy was evaluated.",
    "Decisions": "Moments at which a treatment was chosen.",
    "Value": "The mean outcome score (return) to expect under the policy. Higher is better.",
    "Clinicians": "The mean outcome score under the care that was really given.",
    "Gain": "The first minus the second. A gain counts only if its lower bound is above zero.",
    "Hidden confounding": "How far something unrecorded would have to shift the odds of each "
    "treatment. The nearer to 1, the more fragile the result.",
    "Effective sample size": "How many ordinary episodes the weighted ones are worth. Below about "
    "30, the estimate rests on a handful of patients.",
    "Mean weight": "Well below 1, the policy often does what these records never show.",
    "Largest weight's share": "How much of the estimate comes from a single episode.",
    "Weights clipped": "The share of episodes whose weight was limited. Limits steady the "
    "estimate, but bias it.",
    "Unsupported actions": "How often the policy picks a treatment to which the clinicians gave a "
    "chance of under 1%.",
    "Propensities": "The chances that the clinicians would choose what they chose: given with the "
    "data, as in a trial, or estimated by a model that may be wrong.",
    "Calibration error": "The mean gap between how often that model expects a choice and how often "
    "it was made. Near zero is good.",
    "Largest imbalance": "How far weighting shifts the patients' features. A shift beyond chance "
    "credits the policy with different patients, and not with better treatment.",
}


def _conclusion(result: PolicyEvaluation) -> str:
    if result.gain_shown:
        return (
            "In these records the policy does better than usual care by more than chance explains. "
            "That holds only if the records include all that guided the clinicians, so it is a "
            "reason for a prospective study, and no proof of benefit."
        )
    if "cannot be judged" in result.verdict:
        return (
            "These records cannot say whether the policy is better or worse than usual care. "
            "Do not rely on its estimate."
        )
    if result.gain_upper_bound < 0:
        return "In these records the policy does worse than usual care, beyond chance."
    return "The policy may be better than usual care, or worse: the difference could be chance."


def _verdict(result: PolicyEvaluation) -> Html:
    policy = "the policy"
    if result.mixing < 1:
        policy += f" making {100 * result.mixing:g}% of the decisions, and the clinicians the rest"
    numbers = (
        f"The mean outcome score was {result.behavior_value:.3g} under the clinicians. With "
        f"{policy}, it is estimated at {result.value:.3g}, and could plausibly be anywhere from "
        f"{result.lower_bound:.3g} to {result.upper_bound:.3g}. Higher is better."
    )
    return section(
        result.verdict, tag("p", _conclusion(result)), tag("p", numbers), style="verdict"
    )


def _balance_by_column(balance: pd.DataFrame) -> pd.DataFrame:
    """One line per column of X, because a text column's values may be names, ids or dates."""
    balance = balance[(balance != 0).any(axis=1)].sort_values("difference", key=abs)
    columns = pd.Index([str(name).partition("=")[0] for name in balance.index])
    names = np.where(columns.duplicated(keep=False), columns + " (worst level)", balance.index)
    return balance.set_axis(names)[~columns.duplicated(keep="last")]


def _estimate_figures(result: PolicyEvaluation, random_state: Seed) -> list[Figure]:
    plots: list[Figure] = [
        (
            "The gain and its bounds. A gain needs the whole bar to the right of the dashed line.",
            partial(PolicyComparisonDisplay.from_evaluation, result),
        ),
        (
            "The estimate on resamples of the patients. Several peaks mean that a few patients "
            "decide it. Resamples can understate the uncertainty.",
            partial(BootstrapDisplay.from_evaluation, result, random_state=random_state),
        ),
    ]
    if result.arrays.classes is not None:
        plots += [
            (
                "How often each treatment was given, and how often the policy would give it.",
                partial(ActionShareDisplay.from_evaluation, result),
            ),
            (
                "The changes that the policy would make most often.",
                partial(DepartureDisplay.from_evaluation, result),
            ),
        ]
    return plots


def _diagnostic_figures(result: PolicyEvaluation, estimator: Any) -> list[Figure]:
    plots: list[Figure] = [
        (
            "The weight of each episode. Those far to the right dominate the estimate.",
            partial(LogWeightDisplay.from_evaluation, result),
        ),
        (
            "How the most extreme weights build up. Each step is a decision on which the policy "
            "and the clinicians differ.",
            partial(CumulativeRatioDisplay.from_evaluation, result),
        ),
        (
            "How predictable the clinicians' choices are. Those near zero can get large weights.",
            partial(PropensityDisplay.from_evaluation, result),
        ),
    ]
    if result.diagnostics.calibration is not None:
        caption = "Calibration of the model of the clinicians. Points should lie on the diagonal."
        plots.append((caption, partial(PropensityCalibrationDisplay.from_evaluation, result)))
    if len(balance := _balance_by_column(result.diagnostics.balance)):
        caption = "Balance of the patients' features after weighting. Most bars should cross zero."
        plots.append((caption, BalanceDisplay(balance, max_rows=10).plot))
    if hasattr(final_step(policy_of(estimator))[0], "td_history_"):
        caption = (
            "The learner's error during fitting. It should level off, but need not reach zero."
        )
        plots.append((caption, partial(TDHistoryDisplay.from_estimator, estimator)))
    return plots


def evaluation_sections(
    result: PolicyEvaluation, estimator: Any, behavior_policy: Any, random_state: Seed
) -> list[Html]:
    """The verdict, and then the evidence for it."""
    rows = {
        heading: [(label, text, MEANINGS.get(label, "")) for label, text in part.items()]
        for heading, part in result.sections().items()
    }
    lengths = result.arrays.lengths
    span = f"{np.median(lengths):g}  (from {lengths.min():,} to {lengths.max():,})"
    rows["Cohort"].append(("Median steps", span, "Longer episodes are harder to evaluate."))
    weighting = note(
        "The records come from the clinicians. The policy is judged by giving more weight to the "
        "episodes in which they happened to act as it would. These checks show how well "
        "that works here."
    )
    return [
        _verdict(result),
        section("Cohort", facts(rows["Cohort"])),
        section(
            "Estimates", facts(rows["Estimates"]), figures(_estimate_figures(result, random_state))
        ),
        section(
            "Diagnostics",
            weighting,
            facts(rows["Diagnostics"]),
            figures(_diagnostic_figures(result, estimator)),
        ),
        section("Assumptions", bullets(result.assumptions)),
        settings_section(estimator, result.settings, behavior_policy),
    ]
