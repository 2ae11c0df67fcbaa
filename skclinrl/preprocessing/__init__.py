"""Transformers that prepare features without looking ahead or across episodes."""

from skclinrl.preprocessing.imputer import CarryForwardImputer
from skclinrl.preprocessing.scaler import SigmaScaler

__all__ = ["CarryForwardImputer", "SigmaScaler"]
