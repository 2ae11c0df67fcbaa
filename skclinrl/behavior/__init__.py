"""Models of the clinicians, and cross-fitted propensities."""
