"""The rows of ``X``, with what the user's own rules say about each."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skclinrl._typing import Array
from skclinrl.evaluation.design import merge_states
from skclinrl.trajectories.view import take_rows


@dataclass(frozen=True, eq=False)
class States:
    values: Array  # (n, n_columns) X as numbers
    inputs: Any  # (n, ...) X as the basis takes it
    propensity: Array | None  # (n, n_actions) from the user's behaviour policy
    feasible: Array | None  # (n, n_actions)

    def take(self, rows: Array) -> "States":
        """The states at the given positions."""
        values = self.values[rows]
        return States(
            values,
            values if self.inputs is self.values else take_rows(self.inputs, rows),
            None if self.propensity is None else self.propensity[rows],
            None if self.feasible is None else self.feasible[rows],
        )

    def distinct(self) -> tuple[Array, Array]:
        """As :func:`merge_states`. A rule may read the step, so its answers must agree too."""
        answers = [
            np.einsum("ij,j->i", answer, np.random.default_rng(0).random(answer.shape[1]))
            for answer in (self.propensity, self.feasible)
            if answer is not None
        ]
        return merge_states(np.column_stack([self.values, *answers]) if answers else self.values)
