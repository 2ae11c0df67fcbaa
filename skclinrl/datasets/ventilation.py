"""A simulated cohort of ventilated patients. Its numbers are invented, not clinical evidence."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from skclinrl._parameters import check_number
from skclinrl._typing import Array, Seed
from skclinrl.datasets.simulation import Batch, Simulator
from skclinrl.preprocessing import CarryForwardImputer
from skclinrl.trajectories.actions import join_actions, match_labels
from skclinrl.trajectories.policies import draw_actions

# name: normal value, unit of spread, chance of a reading per step, and how many units it moves
# with the hidden lung function, agitation, sedation, airway injury and breathing unaided.
_SIGNS = {
    "arterial_ph": (7.38, 0.05, 0.2, (0.7, 0.0, -0.3, 0.0, -0.3)),
    "fio2": (45.0, 8.0, 0.5, (-1.0, 0.0, 0.0, 0.0, 0.0)),
    "o2_flow": (5.0, 1.0, 0.3, (-0.6, 0.0, 0.0, 0.0, 0.6)),
    "peep_set": (8.0, 1.5, 0.4, (-0.9, 0.0, 0.0, 0.0, 0.0)),
    "plateau_pressure": (20.0, 3.0, 0.25, (-0.4, 0.0, 0.0, 1.2, 0.0)),
    "mean_airway_pressure": (11.0, 2.0, 0.4, (-0.6, 0.2, 0.0, 0.6, 0.0)),
    "paco2": (41.0, 5.0, 0.2, (-0.6, -0.2, 0.5, 0.0, 0.4)),
    "sbp": (118.0, 14.0, 0.9, (0.1, 0.9, -0.4, 0.0, 0.0)),
    "dbp": (60.0, 8.0, 0.9, (0.0, 0.7, -0.3, 0.0, 0.0)),
    "peak_insp_pressure": (23.0, 3.5, 0.4, (-0.3, 0.2, 0.0, 1.5, 0.0)),
    "mbp": (78.0, 9.0, 0.9, (0.1, 0.8, -0.4, 0.0, 0.0)),
    "spont_rr": (15.0, 3.0, 0.5, (0.0, 0.2, -1.2, 0.0, 0.0)),
    "rr": (20.0, 3.0, 0.9, (-0.3, 0.8, -0.2, 0.0, 0.8)),
    "tidal_volume": (480.0, 60.0, 0.4, (0.6, 0.0, -0.3, -0.3, 0.0)),
    "spo2": (95.0, 1.2, 0.9, (0.7, 0.0, 0.0, 0.0, -1.0)),
}
_NORMAL, _UNIT, _READ_CHANCE, _LOADINGS = map(np.array, zip(*_SIGNS.values(), strict=True))
_N_SIGNS = len(_SIGNS)
_ROUND = 8  # every sign is read at least this often

# name: calming effect, sedation that it leaves behind, and the clinicians' liking for it.
_DRUGS = {
    "propofol": (1.0, 0.05, -1.0),
    "fentanyl": (0.6, 0.06, -1.4),
    "midazolam": (0.9, 0.24, -2.0),
    "dexmedetomidine": (0.7, 0.0, -3.2),
    "lorazepam": (0.6, 0.24, -3.2),
    "morphine": (0.4, 0.10, -3.0),
}
_CALMING, _LINGERING, _LIKING = map(np.array, zip(*_DRUGS.values(), strict=True))
_DECISIONS = (*_DRUGS, "ventilated")

# Clinicians give at most four sedatives on the ventilator, and two off it.
_ALL = np.array(list(product((0, 1), repeat=len(_DECISIONS))))
_USED = _ALL[:, :-1].sum(axis=1) <= 2 + 2 * _ALL[:, -1]
_ALL_LABELS = join_actions(
    {name: (_ALL[:, i], pd.Index([0, 1])) for i, name in enumerate(_DECISIONS)}
)[1].to_numpy()
_COMBINATIONS, _LABELS = _ALL[_USED].astype(float), _ALL_LABELS[_USED]
_READING = np.linalg.pinv(_LOADINGS)  # how clinicians infer the hidden state from the signs


def _clinicians_proba(known: Array) -> Array:
    """Their probability of each combination, from the latest value of every feature."""
    lungs, agitation, _, _, unaided = _READING @ ((known[:, :_N_SIGNS] - _NORMAL) / _UNIT).T
    previous, ventilated = known[:, -len(_DECISIONS) :], known[:, -1]
    logits = np.empty_like(previous)
    # They keep up what is running, and sedate the agitated and the sick more deeply.
    need = 0.9 * agitation - 0.3 * lungs
    logits[:, :-1] = _LIKING - 0.9 + 4.4 * previous[:, :-1] + need[:, None]
    # They extubate a little early, and take no account of lingering sedation.
    logits[:, -1] = np.where(ventilated, 3.7 - 3.2 * lungs, -5.0 + 3.5 * unaided - 0.8 * lungs)
    n_drugs, on = _COMBINATIONS[:, :-1].sum(axis=1), _COMBINATIONS[:, -1]
    reluctance = 0.25 * n_drugs * (n_drugs - 1) + 1.2 * n_drugs * (1 - on)
    return softmax(np.clip(logits, -7, 7) @ _COMBINATIONS.T - reluctance, axis=1)


class VentilationClinicians:
    """The policy that logs the simulated episodes. It takes ``X`` as logged, or imputed."""

    classes_ = _LABELS

    def predict_proba(self, X: pd.DataFrame) -> Array:
        known = np.asarray(X, dtype=float)
        if np.isnan(known).any():
            known = CarryForwardImputer().fit_transform(X).to_numpy()
        return _clinicians_proba(known)


class VentilationSimulator(Simulator):
    """Sedation and weaning from a ventilator, with known truth.

    Hidden lung function recovers at each patient's own pace, more slowly under too much or too
    little sedation. Extubating a patient who is weak or still sedated leads to respiratory
    failure, and then to reintubation or death; staying on the ventilator risks pneumonia. The
    only reward comes last: 0.8 minus the failed extubations, and minus 2 for death or for
    running out of time, but never below -9.2. Clinicians see nothing that is not in ``X``.

    Parameters
    ----------
    max_steps : int, default=300
        Episodes end here at the latest. The mean length is about 100.

    Examples
    --------
    >>> simulator = VentilationSimulator()
    >>> X, y = simulator.sample(20, random_state=0)
    >>> -9.2 <= simulator.value(simulator.clinicians, n_episodes=20) <= 0.8
    True
    """

    feature_names = (
        *_SIGNS,
        "weight",
        "age",
        "gender",
        *(f"previous_{name}" for name in _DECISIONS),
    )
    clinicians = VentilationClinicians()
    return_range = (-9.2, 0.8)

    def __init__(self, *, max_steps: int = 300):
        check_number("max_steps", max_steps, 1, integer=True)
        self.max_steps = max_steps

    def _admit(self, n_episodes: int, rng: np.random.Generator) -> Batch:
        known = np.zeros((n_episodes, len(self.feature_names)))
        gender, age = rng.integers(2, size=n_episodes), rng.normal(64, 15, n_episodes).clip(18, 90)
        weight = rng.normal(72 + 12 * gender, 14).clip(40)
        known[:, _N_SIGNS : _N_SIGNS + 3] = np.column_stack([weight.round(1), age.round(), gender])
        known[:, -1] = 1
        state = {name: np.zeros(n_episodes) for name in ("sedation", "failures", "strain", "calm")}
        state |= {
            "known": known,
            "lungs": rng.normal(-1.6, 0.5, n_episodes),
            "pace": 0.04 * np.exp(rng.normal(0, 0.2, n_episodes) - 0.008 * (age - 64)),
            "restlessness": rng.normal(1.0, 0.5, n_episodes),
        }
        state["agitation"] = state["restlessness"].copy()
        self._chart(state, 0, rng)
        return state

    def _chart(self, state: Batch, step: int, rng: np.random.Generator) -> None:
        hidden = [state[name] for name in ("lungs", "agitation", "sedation", "failures", "strain")]
        known = state["known"]
        noise = rng.normal(0, 0.35, (len(known), _N_SIGNS))
        signs = _NORMAL + _UNIT * (np.column_stack(hidden) @ _LOADINGS.T + noise)
        read = (rng.random(signs.shape) < _READ_CHANCE) | (step % _ROUND == 0)
        known[:, :_N_SIGNS] = np.where(read, signs, known[:, :_N_SIGNS])
        state["features"] = known.copy()
        state["features"][:, :_N_SIGNS][~read] = np.nan

    def _prescribe(self, state: Batch, rng: np.random.Generator) -> tuple[Batch, Array]:
        proba = _clinicians_proba(state["known"])
        chosen = draw_actions(proba, rng)
        return {"action": _LABELS[chosen]}, proba[np.arange(len(chosen)), chosen]

    def _advance(
        self, state: Batch, actions: Batch, step: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        chosen = match_labels(actions["action"], _ALL_LABELS)
        if (chosen < 0).any():
            raise ValueError(f"The policy's actions must be labels such as {_LABELS[0]!r}.")
        drugs, on, n = _ALL[chosen, :-1], _ALL[chosen, -1], len(chosen)
        state["failures"] += on * (1 - state["known"][:, -1])
        state["known"][:, -len(_DECISIONS) :] = _ALL[chosen]

        state["sedation"] = 0.88 * state["sedation"] + drugs @ _LINGERING
        state["restlessness"] += 0.1 * (1 - state["restlessness"]) + rng.normal(0, 0.2, n)
        provoked = state["restlessness"] * (0.3 + 0.7 * on) - drugs @ _CALMING
        state["agitation"] = 0.5 * (state["agitation"] + provoked)
        hindrance = 0.35 * state["agitation"].clip(0) ** 2 + 0.3 * state["sedation"]
        pneumonia = on * (rng.random(n) < 0.004)
        state["lungs"] += state["pace"] * np.exp(-hindrance) + rng.normal(0, 0.05, n) - pneumonia
        state["lungs"] = state["lungs"].clip(-3, 3)

        # Off the ventilator a patient may start to tire, which only reintubation stops.
        reserve = state["lungs"] - 0.9 * state["sedation"]
        tiring = (state["strain"] > 0) | (rng.random(n) < 0.2 * expit(-2.5 * reserve - 0.3))
        state["strain"] = (1 - on) * tiring * (state["strain"] + 0.8).clip(max=3)
        state["calm"] = (1 - on) * ~tiring * (state["calm"] + 1)

        hazard = 0.001 * on * np.exp(-0.3 * state["lungs"]) + 0.15 * (state["strain"] > 2.5)
        died = rng.random(n) < hazard
        discharged = ~died & (state["calm"] >= 12) & (rng.random(n) < 0.2)
        ended = died | discharged | (step + 1 >= self.max_steps)
        self._chart(state, step + 1, rng)
        outcome = np.maximum(0.8 - state["failures"] - 2.0 * ~discharged, self.return_range[0])
        return np.where(ended, outcome, 0.0), ended


def make_ventilation(
    n_episodes: int = 1000, *, random_state: Seed = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Simulate stays on a ventilator, logged under good but improvable clinicians.

    :class:`VentilationSimulator` describes the model, and gives any policy's true value.

    Parameters
    ----------
    n_episodes : int, default=1000
    random_state : int, optional

    Returns
    -------
    X : DataFrame of shape (about 100 * n_episodes, 25)
        18 features, with gaps where nothing was measured, and the 7 decisions in force.
    y : DataFrame
        Joint labels of six sedatives and ventilation, the reward and the true propensity.

    Examples
    --------
    >>> X, y = make_ventilation(10, random_state=0)
    >>> X.shape[1]
    25
    """
    return VentilationSimulator().sample(n_episodes, random_state=random_state)
