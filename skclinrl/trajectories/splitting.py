"""Splits that keep each episode, and each patient, on one side."""

from collections.abc import Iterator
from math import ceil
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from skclinrl._parameters import check_number
from skclinrl._runtime import as_generator
from skclinrl._typing import Array, Seed
from skclinrl.trajectories.schema import has_episode_index
from skclinrl.trajectories.view import check_aligned, patient_codes, take_rows


def _patients(X: Any, y: Any) -> Array:
    if y is not None and X is not None:
        check_aligned(X, y)
    for data in (y, X):
        if has_episode_index(data):
            return patient_codes(data)
    raise ValueError("Splitting by episode needs the y that make_trajectories returns.")


def assign_folds(patients: Array, n_splits: int, rng: np.random.Generator | None = None) -> Array:
    """A fold for each entry of ``patients`` (codes from 0), dealt in turn or at random."""
    n_patients = int(patients.max()) + 1
    if n_patients < n_splits:
        raise ValueError(
            f"Cannot split {n_patients} patient(s) or episode(s) into {n_splits} folds. "
            "Use fewer folds or more data."
        )
    folds = np.arange(n_patients) % n_splits
    return (folds if rng is None else rng.permutation(folds))[patients]


class EpisodeKFold(BaseCrossValidator):
    """K-fold splits that never part an episode or a patient.

    Both are read from ``y``, so it needs no ``groups``, and it nests.

    Parameters
    ----------
    n_splits : int, default=5
    shuffle : bool, default=False
        Deal patients to folds at random, instead of in turn by id.
    random_state : int, optional
        Used when ``shuffle`` is true.

    Examples
    --------
    >>> import pandas as pd
    >>> from skclinrl import make_trajectories
    >>> table = pd.DataFrame({"stay": [1, 1, 2, 3], "drug": 0, "reward": 0.0})
    >>> X, y = make_trajectories(table, episode="stay", action="drug", reward="reward")
    >>> [test.tolist() for _, test in EpisodeKFold(3).split(X, y)]
    [[0, 1], [2], [3]]
    """

    def __init__(self, n_splits: int = 5, *, shuffle: bool = False, random_state: Seed = None):
        self.n_splits = n_splits
        self.shuffle = shuffle
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of folds."""
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """Yield the row positions of each training and test set."""
        check_number("n_splits", self.n_splits, 2, integer=True)
        if groups is not None:
            raise ValueError("EpisodeKFold takes no groups: use make_trajectories(patient=...).")
        rng = as_generator(self.random_state) if self.shuffle else None
        folds = assign_folds(_patients(X, y), self.n_splits, rng)
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)


def hold_out(patients: Array, size: float, rng: np.random.Generator) -> Array:
    """Mark the entries of ``patients`` (codes from 0) in a random share, or number, of them."""
    n_patients = int(patients.max()) + 1
    n_held = int(size) if isinstance(size, Integral) else ceil(round(size * n_patients, 9))
    if not 0 < n_held < n_patients:
        raise ValueError(
            f"Holding out {size!r} of {n_patients} patient(s) or episode(s) leaves one side "
            "empty. Give a share between 0 and 1, or a smaller count, or use more data."
        )
    return (rng.permutation(n_patients) < n_held)[patients]


def episode_train_test_split(
    X: Any, y: Any, *, test_size: float = 0.25, random_state: Seed = None
) -> tuple[Any, Any, Any, Any]:
    """Split at random by patient, or by episode if ``y`` names no patients.

    Parameters
    ----------
    X, y : DataFrame
        From :func:`make_trajectories`.
    test_size : float or int, default=0.25
        The share, or the number, of patients to hold out.
    random_state : int, optional

    Returns
    -------
    X_train, X_test, y_train, y_test : DataFrame
        Rows keep their order.
    """
    check_number("test_size", test_size, 0, strict=True)
    held = hold_out(_patients(X, y), test_size, as_generator(random_state))
    train, test = np.flatnonzero(~held), np.flatnonzero(held)
    return take_rows(X, train), take_rows(X, test), take_rows(y, train), take_rows(y, test)
