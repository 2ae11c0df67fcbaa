"""Simulators with known truth, and loaders."""

from skclinrl.datasets.sepsis import ICUSepsis, load_icu_sepsis
from skclinrl.datasets.ventilation import VentilationSimulator, make_ventilation

__all__ = ["ICUSepsis", "VentilationSimulator", "load_icu_sepsis", "make_ventilation"]
