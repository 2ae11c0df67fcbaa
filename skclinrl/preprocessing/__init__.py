"""Imputation, scaling and features that respect episodes."""
