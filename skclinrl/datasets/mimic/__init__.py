"""The ventilation cohort, from the raw tables of MIMIC-III or MIMIC-IV."""

from skclinrl.datasets.mimic.loader import load_mimic_ventilation

__all__ = ["load_mimic_ventilation"]
