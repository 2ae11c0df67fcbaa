import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from skclinrl.datasets import DosingSimulator, make_dosing


def test_layout_and_repeatability():
    X, y = make_dosing(50, random_state=0)
    assert "action" not in y and y["terminal"].sum() == 50 and y["n_steps"].max() == 12
    pd.testing.assert_frame_equal(y, make_dosing(50, random_state=0)[1])
    before = y["dose:heparin"].groupby("episode").shift(fill_value=0)
    np.testing.assert_allclose(X["previous_heparin"], before)


@pytest.mark.parametrize("bolus", [False, True])
def test_propensities_are_the_densities_of_the_logged_actions(bolus):
    # Under true densities, the ratio of any other density to them has a mean of 1.
    X, y = make_dosing(3000, bolus=bolus, random_state=1)
    centre = DosingSimulator(bolus=bolus).clinicians.predict(X)["dose:heparin"]
    other = norm.pdf(y["dose:heparin"], centre + 0.5, 1.2) / (1 + bolus)
    assert np.mean(other / y["propensity"]) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("bolus", [False, True])
def test_rollouts_agree_with_the_log(bolus):
    simulator = DosingSimulator(bolus=bolus)
    _, y = simulator.sample(4000, random_state=2)
    logged = y["reward"].sum() / 4000
    assert simulator.value() == pytest.approx(logged, abs=0.2)
    assert simulator.value(simulator.clinicians) == pytest.approx(logged, abs=0.2)


class Rule:
    def __init__(self, rate):
        self.rate = rate

    def predict(self, X):
        return pd.DataFrame({"dose:heparin": self.rate(X)}, index=X.index)

    def sample(self, X, random_state=None):
        return self.predict(X)


def test_the_clinicians_are_good_but_improvable():
    simulator = DosingSimulator()
    clinicians = simulator.value()
    assert all(simulator.value(Rule(lambda X, r=r: r)) < clinicians - 1 for r in (0, 15, 17, 19))

    def titrate(X):
        step = (0.95 / np.log(X["aptt"].clip(35) / 30)) ** 0.4
        first = 18 / X["creatinine"] ** 0.25
        return first.where(X["previous_heparin"] == 0, step * X["previous_heparin"])

    assert simulator.value(Rule(titrate)) > clinicians + 0.8
