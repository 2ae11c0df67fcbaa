import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import KFold

from skclinrl.trajectories.view import read_episodes
from tests.problems import build, ward, ward_table


def test_shuffled_rows_are_read_in_episode_order():
    X, y = ward(20, 0)
    order = np.random.default_rng(0).permutation(len(y))
    episodes = read_episodes(y.iloc[order], X.iloc[order])
    assert_array_equal(episodes.rewards[:, 0], y["reward"])
    assert_array_equal(episodes.classes[episodes.actions], y["action"])
    pd.testing.assert_frame_equal(episodes.take(X.iloc[order]), X)


def test_a_censored_row_is_only_a_successor():
    table = ward_table(2, 0).assign(done=[0, 0, 0, 0, 0, 1])
    table.loc[2, ["action", "reward", "p"]] = ["only here", 99.0, np.nan]
    episodes = read_episodes(build(table, terminal="done")[1])
    assert episodes.censored.tolist() == [True, False]
    assert episodes.decisions.tolist() == [0, 1, 3, 4, 5]
    assert episodes.successors.tolist() == [1, 2, -1, 4, 5, -1]
    assert episodes.rewards[2, 0] == 0
    assert "only here" not in episodes.classes


@pytest.mark.filterwarnings("error")
def test_contiguous_folds_lose_only_the_severed_episodes():
    _, y = ward(20, 0, steps=7)
    for split in KFold(3).split(y):
        for rows in split:
            counts = y.iloc[rows].groupby("episode").size()
            episodes = read_episodes(y.iloc[rows])
            assert episodes.ids.tolist() == counts.index[counts == 7].tolist()
            assert episodes.n_severed == (counts < 7).sum()


def test_scattered_gaps_are_announced_and_shuffled_splits_refused():
    _, y = ward(40, 0, steps=7)
    with pytest.warns(UserWarning, match="6 episode.*left out"):
        assert read_episodes(y.drop(y.index[3:40:7])).n_episodes == 34
    train, _ = next(KFold(3, shuffle=True, random_state=0).split(y))
    with pytest.raises(ValueError, match="EpisodeKFold"):
        read_episodes(y.iloc[train])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda y: y["reward"].to_numpy(), "make_trajectories"),
        (lambda y: y["reward"], "make_trajectories"),
        (lambda y: y.reset_index(), "make_trajectories"),
        (lambda y: y[["action", "reward"]], "keep all its columns"),
        (lambda y: pd.concat([y, y]), "episode 0, step 0 twice"),
        (lambda y: y.assign(propensity=0.0), "'propensity' is an impossible.*episode 0"),
        (lambda y: y.assign(propensity=1.5), "'propensity' is an impossible"),
        (lambda y: y.assign(reward=np.inf), "'reward' is infinite"),
        (lambda y: y.assign(reward=y["reward"].shift()), "'reward' is missing at episode 0"),
    ],
)
def test_a_spoiled_y_is_refused(spoil, message):
    with pytest.raises(ValueError, match=message):
        read_episodes(spoil(ward(5, 0)[1]))


def test_misaligned_x_is_refused():
    X, y = ward(5, 0)
    with pytest.raises(ValueError, match="different indexes"):
        read_episodes(y, X.iloc[::-1])
    with pytest.raises(ValueError, match="14 rows"):
        read_episodes(y, X.to_numpy()[1:])
