"""Simulators with known truth, and loaders."""
