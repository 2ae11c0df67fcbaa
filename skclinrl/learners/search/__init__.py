"""Learners of stochastic policies."""
