import numpy as np
import pytest

from skclinrl import policy_value
from skclinrl.datasets import ICUSepsis, load_icu_sepsis


class Uniform:
    classes_ = np.arange(25)

    def predict_proba(self, X):
        return np.full((len(X), 25), 0.04)


class Likeliest:
    classes_ = np.arange(25)

    def predict_proba(self, X):
        return np.eye(25)[ICUSepsis.clinicians.predict_proba(X).argmax(axis=1)]


def test_exact_values_are_the_published_ones():
    sepsis = ICUSepsis()
    assert sepsis.value() == pytest.approx(0.7818, abs=5e-5)
    assert sepsis.value(sepsis.clinicians) == pytest.approx(0.7818, abs=5e-5)
    assert sepsis.value(Uniform()) == pytest.approx(0.7801, abs=5e-5)


def test_logs_agree_with_the_exact_values():
    X, y = load_icu_sepsis(10_000, random_state=0)
    assert y["reward"].sum() / 10_000 == pytest.approx(0.7818, abs=0.015)
    truth = ICUSepsis().value(Likeliest(), mixing=0.2)
    assert policy_value(Likeliest(), X, y, mixing=0.2) == pytest.approx(truth, abs=0.02)
