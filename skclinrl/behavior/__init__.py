"""Models of the clinicians, and cross-fitted propensities."""

from skclinrl.behavior.calibration import CalibratedBehaviorPolicy
from skclinrl.behavior.cross_fitting import cross_fit_propensity
from skclinrl.behavior.default import DefaultBehaviorPolicy
from skclinrl.behavior.grouped import GroupedBehaviorPolicy
from skclinrl.behavior.kde import KDEBehaviorPolicy

__all__ = [
    "CalibratedBehaviorPolicy",
    "DefaultBehaviorPolicy",
    "GroupedBehaviorPolicy",
    "KDEBehaviorPolicy",
    "cross_fit_propensity",
]
