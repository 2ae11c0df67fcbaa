"""Recognise episodes that a policy was fitted on, without keeping any of their data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.util import hash_array
from scipy.special import gammainc

from skclinrl._typing import Array
from skclinrl.evaluation.weights import episode_sums
from skclinrl.trajectories.actions import spell
from skclinrl.trajectories.columns import plain, show
from skclinrl.trajectories.features import densify
from skclinrl.trajectories.view import Episodes

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
#: How often independent episodes, which by chance repeat an id and its content, may be refused.
_FALSE_ALARMS = 1e-6


def _hash(values: Any) -> Array:
    """Equal values hash alike whatever their dtype; floats are compared in single precision."""
    values = plain(pd.Series(values))
    if values.dtype.kind in "biuf":
        with np.errstate(over="ignore"):
            single = values.to_numpy(dtype=np.float32)
        return np.where(np.isnan(single), np.float32(np.inf), single + 0).view(np.uint32)
    codes, distinct = pd.factorize(values)
    return hash_array(np.array([*map(str, distinct), ""], dtype=object))[codes]


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Hashes of each episode's id and of its content."""

    ids: Array
    contents: Array

    @classmethod
    def of(cls, X: Any, episodes: Episodes) -> "Fingerprints":
        X = episodes.take(densify(X))
        features = [column for _, column in pd.DataFrame(X).items()]
        outcomes = [*episodes.rewards.T, *episodes.doses.T]
        rows = np.where(episodes.actions >= 0, _hash(episodes.classes)[episodes.actions], 0)
        rows = rows.astype(np.uint64)
        for column in [episodes.steps, *features, *outcomes]:
            rows *= _MULTIPLIER
            rows += _hash(column)
        contents = episode_sums(hash_array(rows, categorize=False), episodes.lengths)
        ids = episodes.ids.to_numpy()
        if ids.dtype.kind not in "iu":
            ids = np.array([spell(label) for label in episodes.ids], dtype=object)
        return cls(hash_array(ids.astype(str).astype(object), categorize=False), contents)

    def refuse_reuse(self, X: Any, episodes: Episodes) -> None:
        """Raise if ``episodes`` repeat these in id and content, more than chance would."""
        new = Fingerprints.of(X, episodes)
        positions = pd.Index(self.ids).get_indexer(new.ids)
        shared = positions >= 0
        repeated = shared & (self.contents[positions] == new.contents)
        if not repeated.any():
            return
        # Short episodes with few possible values coincide in data sets that both count from 0.
        known = np.sort(self.contents)
        twins = known.searchsorted(new.contents, "right") - known.searchsorted(new.contents)
        expected = (twins - repeated)[shared].sum() / max(len(known) - 1, 1)
        if repeated.sum() == shared.sum() or gammainc(repeated.sum(), expected) < _FALSE_ALARMS:
            raise ValueError(
                f"The policy was fitted on {repeated.sum()} of these episodes, such as episode "
                f"{show(episodes.ids[repeated.argmax()])}, so its value on them would be too "
                "hopeful. Evaluate on held-out ones, from episode_train_test_split."
            )
