"""What a model of the clinicians learns from: each decision's action, and whose it was."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from skclinrl._typing import Array
from skclinrl.trajectories.columns import read_labels, refuse
from skclinrl.trajectories.schema import has_episode_index, locator
from skclinrl.trajectories.view import MAX_ACTIONS, check_aligned, patient_codes, read_episodes


@dataclass(frozen=True, eq=False)
class Decisions:
    """The rows that have an action. Every class occurs, and so does every patient code."""

    rows: Array  # (n,) position in X and y
    actions: Array  # (n,) position in classes
    classes: Array
    doses: Array  # (n, n_doses)
    dose_names: tuple[str, ...]
    patients: Array  # (n,) codes from 0

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> Array:
        return self.classes[self.actions]

    @property
    def n_patients(self) -> int:
        return int(self.patients.max()) + 1

    def subset(self, keep: Array | slice) -> "Decisions":
        """The decisions that ``keep`` selects, with only the classes that occur among them."""
        seen, actions = _renumber(self.actions[keep])
        return replace(
            self,
            rows=self.rows[keep],
            actions=actions,
            classes=self.classes[seen],
            doses=self.doses[keep],
            patients=_renumber(self.patients[keep])[1],
        )


def _renumber(codes: Array) -> tuple[Array, Array]:
    occurs = np.bincount(codes) > 0
    return np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[codes]


def is_trajectory_frame(y: Any) -> bool:
    """Whether ``y`` is meant as the frame of ``make_trajectories``, as opposed to labels."""
    return isinstance(y, pd.DataFrame) and y.shape[1] > 1


def read_decisions(y: Any, X: Any) -> Decisions:
    """Read the frame of ``make_trajectories``, or plain labels.

    With labels, patients come from the index of ``y`` or ``X``; failing that, each row is one.
    """
    if is_trajectory_frame(y):
        episodes = read_episodes(y, X)
        decided = episodes.decisions
        return Decisions(
            rows=episodes.rows[decided],
            actions=episodes.actions[decided],
            classes=episodes.classes,
            doses=episodes.doses[decided],
            dose_names=episodes.dose_names,
            patients=_renumber(episodes.patients[episodes.episode_of_row[decided]])[1],
        )
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, pd.DataFrame):
        y = y.iloc[:, 0]
    labels = (y if isinstance(y, pd.Series) else pd.Series(column_or_1d(y))).rename("action")
    check_aligned(X, labels)
    actions, classes = read_labels(labels, locator(labels))
    remedy = "Fill in the action, or pass the whole y of make_trajectories if rows are censored."
    refuse(actions < 0, labels, locator(labels), "is missing", remedy)
    if classes.dtype.kind == "f":
        refuse(np.isinf(classes)[actions], labels, locator(labels), "is infinite", remedy)
    if len(classes) > MAX_ACTIONS:
        raise ValueError(
            f"y has {len(classes)} distinct actions; the limit is {MAX_ACTIONS}. Bin them, or "
            "declare doses with make_trajectories(..., continuous=...)."
        )
    rows = np.arange(len(labels))
    indexed = [data for data in (labels, X) if has_episode_index(data)]
    patients = patient_codes(indexed[0]) if indexed else rows
    return Decisions(rows, actions, classes.to_numpy(), np.empty((len(rows), 0)), (), patients)
