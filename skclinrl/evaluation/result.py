"""The result of an evaluation, and how it reads."""

import textwrap
from dataclasses import dataclass, field
from html import escape

from skclinrl._typing import Array
from skclinrl.evaluation.diagnostics import Diagnostics
from skclinrl.evaluation.estimators import Estimate
from skclinrl.evaluation.sensitivity import Sensitivity
from skclinrl.evaluation.settings import BOUNDS, METHODS, Settings

_FEW_PATIENTS = 30


@dataclass(frozen=True, eq=False)
class EvaluationArrays:
    """The numbers behind a result, for plots. They hold no identifiers."""

    log_ratios: Array  # (n_rows,) in order of episode and step
    propensity: Array  # (n_decisions,) of the logged actions
    lengths: Array  # (n_episodes,)
    log_weights: Array  # (n_episodes,) before clipping
    returns: Array  # (n_episodes,)
    estimate: Estimate  # by patient, ready for `bootstrap`
    classes: Array | None  # None for doses
    action_counts: Array  # (n_classes,) how often each action was logged
    departures: Array | None  # (n_classes, n_classes) the policy's mass, by the logged action


@dataclass(frozen=True, kw_only=True)
class PolicyEvaluation:
    """A policy's estimated value, its gain over the clinicians, and how far to trust them.

    Print it for a summary that ends in a verdict.

    Attributes
    ----------
    value, lower_bound, upper_bound : float
        For the mixture that ``mixing`` describes. Each bound is one-sided.
    behavior_value : float
        The clinicians' mean return on the same episodes.
    gain, gain_lower_bound, gain_upper_bound : float
        The paired difference of the two values.
    diagnostics : Diagnostics
    sensitivity : Sensitivity
    return_range : (float, float)
    n_episodes, n_patients, n_decisions : int
    propensities_estimated : bool
    assumptions : tuple of str
    settings : Settings
        The evaluator's parameters.
    arrays : EvaluationArrays
    """

    value: float
    lower_bound: float
    upper_bound: float
    behavior_value: float
    gain: float
    gain_lower_bound: float
    gain_upper_bound: float
    diagnostics: Diagnostics
    sensitivity: Sensitivity
    return_range: tuple[float, float]
    n_episodes: int
    n_patients: int
    n_decisions: int
    propensities_estimated: bool
    assumptions: tuple[str, ...]
    settings: Settings = field(compare=False)
    arrays: EvaluationArrays = field(compare=False)

    @property
    def effective_sample_size(self) -> float:
        """The number of equally weighted episodes that would be as precise."""
        return self.diagnostics.effective_sample_size

    @property
    def mixing(self) -> float:
        """The share of decisions that the policy makes; the clinicians make the rest."""
        return self.settings.mixing

    @property
    def confidence_level(self) -> float:
        """Of each one-sided bound."""
        return self.settings.confidence_level

    def _obstacle(self) -> str | None:
        if self.diagnostics.overlap_problem:
            return f"the policy strays too far from the data: {self.diagnostics.overlap_problem}"
        if self.diagnostics.unbalanced:
            return "the propensities leave the weighted features unbalanced"
        if self.n_patients < _FEW_PATIENTS:
            return f"there is too little data: only {self.n_patients} patient(s)"
        return None

    @property
    def gain_shown(self) -> bool:
        """Whether the gain's lower bound is above zero, and can be trusted."""
        protected = self.settings.bound in ("likelihood", "betting")
        return self.gain_lower_bound > 0 and (protected or self._obstacle() is None)

    @property
    def verdict(self) -> str:
        """One sentence: a gain is shown, is not shown, or cannot be judged, and why."""
        level = f"{100 * self.confidence_level:g}% confidence"
        if self.gain_shown:
            return (
                f"A gain is shown: with {level}, the policy beats the clinicians by at least "
                f"{self.gain_lower_bound:.3g}."
            )
        if obstacle := self._obstacle():
            return f"A gain cannot be judged, because {obstacle}."
        if self.gain_upper_bound < 0:
            return f"A gain is not shown: with {level}, the policy is worse than the clinicians."
        return (
            f"A gain is not shown: the data allow anything from {self.gain_lower_bound:+.3g} to "
            f"{self.gain_upper_bound:+.3g}."
        )

    def sections(self) -> dict[str, dict[str, str]]:
        """The summary's tables as text, by heading and then by label."""
        checks, settings = self.diagnostics, self.settings
        estimates = {
            "Policy valued": "the policy as given (mixing=1)"
            if self.mixing == 1
            else f"a mixture, {self.mixing:g} policy + {1 - self.mixing:g} clinicians "
            f"(mixing={self.mixing:g})",
            "Value": f"{self.value:.4g}  (bounds {self.lower_bound:.4g} to {self.upper_bound:.4g})",
            "Clinicians": f"{self.behavior_value:.4g}",
            "Gain": f"{self.gain:+.3g}  (bounds {self.gain_lower_bound:+.3g} to "
            f"{self.gain_upper_bound:+.3g})",
            "Method": METHODS[settings.method],
            "Bounds": f"{BOUNDS[settings.bound]}, each one-sided at "
            f"{100 * self.confidence_level:g}%",
        }
        if self.gain_shown:
            estimates["Hidden confounding"] = (
                f"an odds ratio of {self.sensitivity.to_erase_gain:.3g} could erase the gain, and "
                f"{self.sensitivity.to_erase_lower_bound:.3g} its bound"
            )
        cohort = {"Episodes": self.n_episodes, "Patients": self.n_patients}
        cohort["Decisions"] = self.n_decisions
        diagnostics = {
            "Effective sample size": f"{checks.effective_sample_size:,.1f}",
            "Mean weight": f"{checks.mean_weight:.3g}  (should be near 1)",
            "Largest weight's share": _percent(checks.largest_weight_share),
            "Weights clipped": _percent(checks.clipped_share),
            "Unsupported actions": _percent(checks.unsupported_mass),
            "Propensities": "estimated" if self.propensities_estimated else "given",
            "Calibration error": _percent(checks.calibration_error),
            "Largest imbalance": f"{checks.largest_imbalance:.2g} sd"
            + "  (more than chance explains)" * checks.unbalanced,
        }
        return {
            "Cohort": {label: f"{count:,}" for label, count in cohort.items()},
            "Estimates": estimates,
            "Diagnostics": diagnostics,
        }

    def __repr__(self) -> str:
        lines = []
        for heading, rows in self.sections().items():
            lines += [heading, *(f"  {label:<24}{text}" for label, text in rows.items())]
        lines.append("Assumptions")
        for text in self.assumptions:
            lines.append(textwrap.fill(text, 98, initial_indent="  - ", subsequent_indent="    "))
        return "\n".join([*lines, self.verdict])

    def _repr_html_(self) -> str:
        cell = '<td style="text-align:left">{}</td>'
        rows = "".join(
            f'<tr><th colspan="2" style="text-align:left">{heading}</th></tr>'
            + "".join(f"<tr>{cell.format(escape(k))}{cell.format(escape(v))}</tr>" for k, v in body)
            for heading, body in ((name, part.items()) for name, part in self.sections().items())
        )
        notes = "".join(f"<li>{escape(text)}</li>" for text in self.assumptions)
        return (
            f"<p><strong>{escape(self.verdict)}</strong></p><table>{rows}</table><ul>{notes}</ul>"
        )


def _percent(share: float | None) -> str:
    return "not available" if share is None else f"{share:.1%}"
