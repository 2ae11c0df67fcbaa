"""Transformers that prepare features without looking ahead or across episodes."""

from skclinrl.preprocessing.history import HistoryFeatures
from skclinrl.preprocessing.imputer import CarryForwardImputer
from skclinrl.preprocessing.scaler import SigmaScaler

__all__ = ["CarryForwardImputer", "HistoryFeatures", "SigmaScaler"]
