"""Simulators with known truth, and loaders."""

from skclinrl.datasets.catie import CatieSimulator, make_catie_like
from skclinrl.datasets.dosing import DosingSimulator, make_dosing
from skclinrl.datasets.mimic import load_mimic_ventilation
from skclinrl.datasets.sepsis import ICUSepsis, load_icu_sepsis
from skclinrl.datasets.ventilation import VentilationSimulator, make_ventilation

__all__ = [
    "CatieSimulator",
    "DosingSimulator",
    "ICUSepsis",
    "VentilationSimulator",
    "load_icu_sepsis",
    "load_mimic_ventilation",
    "make_catie_like",
    "make_dosing",
    "make_ventilation",
]
