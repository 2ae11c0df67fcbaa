"""A simulated two-stage drug trial with two rewards, and its true values.

Only the outline follows the CATIE schizophrenia trial. The drugs and all the numbers are invented.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from skclinrl._parameters import check_number
from skclinrl._runtime import as_generator
from skclinrl._typing import Array, Seed
from skclinrl.evaluation.rewards import preference_weights
from skclinrl.trajectories.policies import action_probabilities, draw_actions
from skclinrl.trajectories.schema import INDEX_LEVELS
from skclinrl.trajectories.table import make_trajectories

_FEATURES = ["symptoms", "bmi", "age"]
_MEAN, _SD = np.array([75.0, 30.0, 40.0]), np.array([17.0, 5.0, 11.0])
#: How far one unit of each reward lowers the features: 10 points of symptoms, 1 of BMI.
_FALL = np.array([[10.0, 0, 0], [0, 1.0, 0]])
_NOISE = 0.8
_DRUGS = np.array([list("ABCDE"), list("FGHIJ")], dtype=object)
#: Mean reward by stage, drug and reward: an intercept and slopes on the standardised features.
_EFFECTS = np.array(
    [
        [
            [[1.3, 0.6, 0, 0], [-1.3, 0, 0.1, 0.1]],
            [[0.9, 0.5, 0, 0.1], [-0.2, 0, 0.2, 0]],
            [[0.4, 0.3, 0, 0], [-0.5, 0, 0.1, 0]],
            [[0.5, 0.3, 0, -0.2], [0.1, 0, 0.1, 0]],
            [[0.2, 0.1, 0, 0], [0.7, 0, 0.3, 0]],
        ],
        [
            [[1.0, 0.6, 0, 0], [-1.0, 0, 0, 0]],
            [[0.7, 0.3, 0, 0], [-0.2, 0, 0.1, 0]],
            [[0.4, 0.2, 0, 0.2], [0.2, 0, 0.1, 0]],
            [[0.1, 0.2, 0, 0], [-0.3, 0, 0.1, 0]],
            [[0.0, 0.1, 0, 0], [0.5, 0, 0.3, 0]],
        ],
    ]
)


def _mean_rewards(stage: int, features: Array) -> Array:
    """(n, 5 drugs, 2 rewards)."""
    terms = np.column_stack([np.ones(len(features)), (features - _MEAN) / _SD])
    return (terms @ _EFFECTS[stage].reshape(10, 4).T).reshape(-1, 5, 2)


def _chance_of_switching(features: Array) -> Array:
    """Patients whose symptoms stay high are likelier to ask for a second drug."""
    return expit((features[:, 0] - 65) / 20)


def _outcomes(stage: int, features: Array, drugs: Array, rng: np.random.Generator) -> Array:
    means = _mean_rewards(stage, features)[np.arange(len(drugs)), drugs]
    return means + rng.normal(0, _NOISE, means.shape)


class CatieSimulator:
    """The simulated trial behind :func:`make_catie_like`, with its true values.

    Examples
    --------
    >>> simulator = CatieSimulator()
    >>> X, y = simulator.sample(100, random_state=0)
    >>> simulator.q_values(X.iloc[:1], preference=1).idxmax(axis=1).item()
    'E'
    """

    reward_names = ("symptom_relief", "weight_control")

    def sample(
        self, n_episodes: int = 1460, *, random_state: Seed = None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A randomized trial, as ``X`` and ``y`` with true propensities."""
        return self._run(None, n_episodes, random_state)

    def value(
        self, policy: Any = None, *, n_episodes: int = 100_000, random_state: Seed = 0
    ) -> pd.Series:
        """Each reward's mean total under a fitted policy (by default, random drugs), by rollout."""
        _, y = self._run(policy, n_episodes, random_state)
        return pd.Series(
            {name: y[f"reward:{name}"].sum() / n_episodes for name in self.reward_names}
        )

    def q_values(self, X: pd.DataFrame, *, preference: Any = None) -> pd.DataFrame:
        """The true optimal Q of each drug for rows of ``X``, and -inf where it is not offered.

        The second stage is exact. The first is by quadrature, to about 0.001.
        """
        weights = preference_weights(preference, 2)
        features, second = X[_FEATURES].to_numpy(), X.index.get_level_values("step") > 0
        q = np.full((len(X), 10), -np.inf)
        q[second, 5:] = _mean_rewards(1, features[second]) @ weights
        means = _mean_rewards(0, features[~second])
        expected = (features[~second, None] - means @ _FALL).reshape(-1, 3)
        nodes, masses = np.polynomial.hermite_e.hermegauss(12)
        future = np.zeros(len(expected))
        for i, j in np.ndindex(len(nodes), len(nodes)):
            after = expected - _NOISE * nodes[[i, j]] @ _FALL
            best = (_mean_rewards(1, after) @ weights).max(axis=1)
            future += masses[i] * masses[j] / (2 * np.pi) * _chance_of_switching(after) * best
        q[~second, :5] = means @ weights + future.reshape(-1, 5)
        return pd.DataFrame(q, X.index, pd.Index(_DRUGS.ravel(), name="action"))

    def _run(
        self, policy: Any, n_episodes: int, random_state: Seed
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        check_number("n_episodes", n_episodes, 1, integer=True)
        rng = as_generator(random_state)
        features = _MEAN + _SD * np.clip(rng.normal(size=(n_episodes, 3)), -2, 2.5)
        patients, history = np.arange(n_episodes), []
        for stage in range(2):
            steps = np.full(len(patients), stage)
            index = pd.MultiIndex.from_arrays([patients, steps, steps], names=INDEX_LEVELS)
            history.append(pd.DataFrame(features, index, _FEATURES))
            proba = np.full((len(patients), 5), 0.2)
            if policy is not None:
                X = pd.concat(history)[_FEATURES]
                proba = action_probabilities(policy, X, _DRUGS[stage])[len(X) - len(patients) :]
                if not np.allclose(proba.sum(axis=1), 1):
                    raise ValueError(
                        f"At stage {stage} the policy must pick among {_DRUGS[stage]}."
                    )
            drugs = draw_actions(proba, rng)
            rewards = _outcomes(stage, features, drugs, rng)
            history[-1][list(self.reward_names)] = rewards
            history[-1]["drug"] = _DRUGS[stage, drugs]
            history[-1]["propensity"] = proba[np.arange(len(drugs)), drugs]
            features = features - rewards @ _FALL
            stays = rng.random(len(patients)) < _chance_of_switching(features)
            features, patients = features[stays], patients[stays]
        return make_trajectories(
            pd.concat(history).reset_index(),
            episode="episode",
            time="time",
            action="drug",
            reward=list(self.reward_names),
            features=_FEATURES,
            propensity="propensity",
        )


def make_catie_like(
    n_episodes: int = 1460, *, random_state: Seed = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A **simulated** antipsychotic trial: symptom relief against weight, over two stages.

    Each patient is randomized to one of the drugs A to E. About half then ask to switch, and are
    randomized to one of F to J. A relieves symptoms most and adds most weight, E is the opposite,
    and C and I are poor at both. It holds no real patient and says nothing about real drugs.
    :class:`CatieSimulator` gives the true Q-values, and the true value of any policy.

    Parameters
    ----------
    n_episodes : int, default=1460
        The number of patients.
    random_state : int, optional

    Returns
    -------
    X : DataFrame
        ``symptoms`` (a score), ``bmi`` and ``age`` before each decision.
    y : DataFrame
        The drug, its true propensity, and the rewards ``symptom_relief`` (the fall in the score, in
        tens of points) and ``weight_control`` (the fall in BMI).

    Examples
    --------
    >>> X, y = make_catie_like(random_state=0)
    >>> y.groupby("step")["action"].nunique().tolist()
    [5, 5]
    """
    return CatieSimulator().sample(n_episodes, random_state=random_state)
