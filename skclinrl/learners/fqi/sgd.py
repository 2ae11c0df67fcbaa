"""The one-layer Q-network of Jagannatha, Thomas and Yu (2018), trained by mini-batch SGD."""

from collections.abc import Callable

import numpy as np

from skclinrl._typing import Array
from skclinrl.evaluation.design import Design
from skclinrl.learners.fqi.backup import Transitions
from skclinrl.learners.fqi.solvers import LinearSolver

#: The share of the learning rate to use at each epoch, counted from 0.
SCHEDULES: dict[str, Callable[[int], float]] = {
    "constant": lambda epoch: 1.0,
    "invscaling": lambda epoch: (1 + epoch / 10) ** -0.5,
    "exponential": lambda epoch: 0.97**epoch,
}
_CHUNK_ROWS = 8192


class SGDSolver(LinearSolver):
    """One output per action; each call of ``fit`` is one epoch on fixed targets.

    Biases start negative and below every logged return, because the Bellman maximum never
    corrects an action that it overrates and that is rarely taken.
    """

    default_max_iter = 100

    def __init__(
        self,
        design: Design,
        training: Array,
        transitions: Transitions,
        *,
        l2_penalty: float,
        learning_rate: float,
        schedule: str,
        batch_size: int | None,
        rng: np.random.Generator,
    ):
        self.design, self.training, self.rng = design, training, rng
        self.batch_size = batch_size or int(np.clip(len(training) // 200, 4, 256))
        squared_norm = sum(design.map(lambda _, f: float(np.vdot(f, f)))) / design.n_states
        # Dividing by the features' mean squared norm makes the rate independent of their units.
        self.rate, self.schedule = learning_rate / squared_norm, SCHEDULES[schedule]
        self.decay = l2_penalty / len(training)
        self.epoch = 0
        # Variance scaling: the weights move a first output by about a tenth of the returns' scale.
        shape = (design.n_actions, design.basis.n_outputs)
        spread = 0.1 * transitions.scale / np.sqrt(squared_norm)
        self.coef = rng.normal(0, spread, shape).astype(design.dtype)
        self.coef[:, 0] = min(transitions.returns.min(), 0) - transitions.scale

    def fit(self, targets: Array) -> None:
        rate = self.rate * self.schedule(self.epoch)
        self.epoch += 1
        order = self.rng.permutation(self.training)
        chunk = self.batch_size * max(1, _CHUNK_ROWS // self.batch_size)
        for start in range(0, len(order), chunk):
            rows = order[start : start + chunk]
            states, positions = np.unique(self.design.state_of_row[rows], return_inverse=True)
            features = self.design.features(states)
            actions, wanted = self.design.actions[rows], targets[rows].astype(features.dtype)
            for first in range(0, len(rows), self.batch_size):
                batch = slice(first, first + self.batch_size)
                self._step(features[positions[batch]], actions[batch], wanted[batch], rate)

    def _step(self, features: Array, actions: Array, targets: Array, rate: float) -> None:
        errors = np.zeros((len(self.coef), len(actions)), features.dtype)
        predicted = np.einsum("ij,ij->i", features, self.coef[actions])
        errors[actions, np.arange(len(actions))] = (targets - predicted) * (rate / self.batch_size)
        self.coef += errors @ features
        self.coef[:, 1:] /= 1 + rate * self.decay * len(actions) / self.batch_size
