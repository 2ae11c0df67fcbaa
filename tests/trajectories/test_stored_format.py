"""Files written by earlier releases must open whole. Never regenerate them."""

from pathlib import Path

import pandas as pd

from skclinrl import split_actions
from skclinrl.trajectories.view import read_episodes


def test_format_1():
    X, y = (pd.read_parquet(Path(__file__).parent / "format_1" / f"{n}.parquet") for n in "Xy")
    episodes = read_episodes(y, X)
    assert episodes.ids.tolist() == ["a", "b"]
    assert episodes.patients.tolist() == [0, 0]
    assert episodes.censored.tolist() == [False, True]
    assert episodes.actions.tolist() == [1, 0, 1, -1]
    assert split_actions(episodes.classes).to_dict("list") == {"drug": ["y|z", "x"], "on": [0, 1]}
    assert (episodes.dose_names, episodes.doses[:3, 0].tolist()) == (("rate",), [0.5, 0, 1.5])
    assert episodes.reward_names == ("relief", "harm")
    assert episodes.rewards[:3].tolist() == [[0, 0], [1, -1], [2, 0]]
    assert (episodes.propensity[:3].tolist(), episodes.propensity_estimated) == (
        [0.5, 0.25, 2],
        True,
    )
