"""A simulated heparin infusion. Its numbers are invented, not clinical evidence."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from skclinrl._parameters import check_number
from skclinrl._runtime import as_generator
from skclinrl._typing import Array, Seed
from skclinrl.datasets.simulation import Batch, Simulator
from skclinrl.trajectories.schema import DOSE_PREFIX

_RATE = f"{DOSE_PREFIX}heparin"  # units per kg and hour
_FEATURES = ("aptt", "creatinine", "age", "weight", "previous_heparin")
_UNTREATED_APTT, _LOW, _HIGH = 30.0, 60.0, 100.0  # seconds
_RATE_SPREAD = 2.0


class DosingClinicians:
    """The policy that logs the simulated infusions: a timid nomogram, followed loosely."""

    def __init__(self, bolus: bool):
        self.bolus = bolus
        self.classes_ = np.arange(1 + bolus)

    def predict_proba(self, X: Any) -> Array:
        if not self.bolus:
            return np.ones((len(X), 1))
        chance = 0.05 + 0.6 * expit((40 - np.asarray(X)[:, 0]) / 6)
        return np.column_stack([1 - chance, chance])

    def _usual_rate(self, X: Any, boluses: Array) -> Array:
        aptt, *_, previous = np.asarray(X).T
        # They start everybody alike, whatever the kidneys and the age, and correct too gently.
        adjusted = 0.8 * previous + 3.5 + 7.0 * np.log(74 / aptt)
        return np.where(previous > 0, adjusted, 16.0).clip(8, 30) - boluses

    def _frame(self, X: Any, boluses: Array, rates: Array) -> pd.DataFrame:
        columns = {"action": boluses, _RATE: rates} if self.bolus else {_RATE: rates}
        return pd.DataFrame(columns, index=getattr(X, "index", None))

    def log_density(self, X: Any, doses: Array, labels: Array) -> Array:
        boluses = np.asarray(labels, dtype=int)
        deviations = (np.asarray(doses)[:, 0] - self._usual_rate(X, boluses)) / _RATE_SPREAD
        chance = self.predict_proba(X)[np.arange(len(X)), boluses]
        return np.log(chance / (_RATE_SPREAD * np.sqrt(2 * np.pi))) - deviations**2 / 2

    def predict(self, X: Any) -> pd.DataFrame:
        boluses = self.predict_proba(X).argmax(axis=1)
        return self._frame(X, boluses, self._usual_rate(X, boluses))

    def sample(self, X: Any, random_state: Seed = None) -> pd.DataFrame:
        rng = as_generator(random_state)
        boluses = (rng.random(len(X)) >= self.predict_proba(X)[:, 0]).astype(int)
        return self._frame(X, boluses, rng.normal(self._usual_rate(X, boluses), _RATE_SPREAD))


class DosingSimulator(Simulator):
    """Titration of a heparin infusion, with known truth.

    The clotting time (aPTT) follows the infusion rate with a lag. Older patients and those with
    weak kidneys respond more, and part of the response is hidden. A step earns 1 if the next aPTT
    is between 60 and 100 seconds. A bleed, likelier above that range, or a clot, likelier below
    it, costs 2 and ends the episode. Clinicians see nothing that is not in ``X``.

    Parameters
    ----------
    bolus : bool, default=False
        Also decide at each step whether to give a bolus, which makes the action mixed.
    max_steps : int, default=12

    Examples
    --------
    >>> simulator = DosingSimulator(bolus=True)
    >>> X, y = simulator.sample(20, random_state=0)
    >>> list(y.columns[:2])
    ['action', 'dose:heparin']
    >>> 0 < simulator.value() < 12
    True
    """

    feature_names = _FEATURES

    def __init__(self, *, bolus: bool = False, max_steps: int = 12):
        check_number("max_steps", max_steps, 1, integer=True)
        self.bolus, self.max_steps = bolus, max_steps
        self.clinicians = DosingClinicians(bool(bolus))
        self.return_range = (-2.0, float(max_steps))

    def _admit(self, n_episodes: int, rng: np.random.Generator) -> Batch:
        creatinine = np.exp(rng.normal(0.1, 0.4, n_episodes)).round(2)
        age = rng.normal(66, 14, n_episodes).clip(18, 95).round()
        weight = rng.normal(80, 16, n_episodes).clip(40).round(1)
        response = 0.25 * np.log(creatinine) + 0.006 * (age - 66) + 0.002 * (weight - 80)
        aptt = _UNTREATED_APTT * np.exp(rng.normal(0, 0.1, n_episodes))
        return {
            "features": np.column_stack([aptt, creatinine, age, weight, np.zeros(n_episodes)]),
            "sensitivity": 0.052 * np.exp(response + rng.normal(0, 0.2, n_episodes)),
            "effect": np.zeros(n_episodes),
        }

    def _prescribe(self, state: Batch, rng: np.random.Generator) -> tuple[Batch, Array]:
        drawn = self.clinicians.sample(state["features"], rng)
        actions = {str(name): column.to_numpy(copy=True) for name, column in drawn.items()}
        boluses = actions.get("action", np.zeros(len(drawn)))
        density = self.clinicians.log_density(state["features"], actions[_RATE][:, None], boluses)
        return actions, np.exp(density)

    def _advance(
        self, state: Batch, actions: Batch, step: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        rate = actions[_RATE].clip(0, 60)
        n = len(rate)
        delivered = 0.7 * rate + 5.0 * actions.get("action", 0)
        state["effect"] = 0.3 * state["effect"] + state["sensitivity"] * delivered
        aptt = np.minimum(_UNTREATED_APTT * np.exp(state["effect"] + rng.normal(0, 0.08, n)), 200)
        state["features"][:, 0], state["features"][:, -1] = aptt, rate
        hazard = 0.002 + 0.06 * expit((aptt - 120) / 10) + 0.02 * expit((45 - aptt) / 5)
        harmed = rng.random(n) < hazard
        reward = np.where(harmed, -2.0, (aptt >= _LOW) & (aptt <= _HIGH))
        return reward, harmed | (step + 1 >= self.max_steps)


def make_dosing(
    n_episodes: int = 1000, *, bolus: bool = False, random_state: Seed = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Simulate heparin infusions, logged under good but improvable clinicians.

    :class:`DosingSimulator` describes the model, and gives any policy's true value.

    Parameters
    ----------
    n_episodes : int, default=1000
    bolus : bool, default=False
        Add a discrete decision, 1 for a bolus, as ``y["action"]``.
    random_state : int, optional

    Returns
    -------
    X : DataFrame of shape (about 11 * n_episodes, 5)
        The aPTT, creatinine, age, weight and the rate in force.
    y : DataFrame
        The rate ``"dose:heparin"``, the reward, and the true density as the propensity.

    Examples
    --------
    >>> X, y = make_dosing(10, random_state=0)
    >>> list(X.columns)
    ['aptt', 'creatinine', 'age', 'weight', 'previous_heparin']
    """
    return DosingSimulator(bolus=bolus).sample(n_episodes, random_state=random_state)
