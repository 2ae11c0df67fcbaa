"""Plots in scikit-learn's style, and the HTML report. Only drawing imports matplotlib."""

from skclinrl.reporting.checks import BalanceDisplay, PropensityCalibrationDisplay, TDHistoryDisplay
from skclinrl.reporting.choices import DecisionAidDisplay, PreferenceValueDisplay
from skclinrl.reporting.comparison import PolicyComparisonDisplay
from skclinrl.reporting.departures import ActionShareDisplay, DepartureDisplay
from skclinrl.reporting.report import write_report
from skclinrl.reporting.tradeoffs import (
    PreferenceCurveDisplay,
    PreferenceRangeDisplay,
    RewardPlaneDisplay,
)
from skclinrl.reporting.weights import (
    BootstrapDisplay,
    CumulativeRatioDisplay,
    LogWeightDisplay,
    PropensityDisplay,
)

__all__ = [
    "ActionShareDisplay",
    "BalanceDisplay",
    "BootstrapDisplay",
    "CumulativeRatioDisplay",
    "DecisionAidDisplay",
    "DepartureDisplay",
    "LogWeightDisplay",
    "PolicyComparisonDisplay",
    "PreferenceCurveDisplay",
    "PreferenceRangeDisplay",
    "PreferenceValueDisplay",
    "PropensityCalibrationDisplay",
    "PropensityDisplay",
    "RewardPlaneDisplay",
    "TDHistoryDisplay",
    "write_report",
]
