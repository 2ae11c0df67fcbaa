"""Off-policy evaluation: weights, estimators, bounds and diagnostics."""
