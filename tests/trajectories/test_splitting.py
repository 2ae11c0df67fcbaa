import numpy as np
import pytest

from skclinrl import EpisodeKFold, episode_train_test_split
from tests.problems import build, ward, ward_table


@pytest.mark.parametrize("seed", range(5))
def test_folds_partition_the_rows_and_never_part_a_patient(seed):
    rng = np.random.default_rng(seed)
    table = ward_table(40, seed)
    table["who"] = rng.choice(list("abcdefghijkl"), 40)[table["stay"]]
    X, y = build(table, patient="who")
    y = y.iloc[rng.permutation(len(y))]
    splits = list(EpisodeKFold(4, shuffle=seed > 1, random_state=seed).split(np.asarray(X), y))
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(y)))
    for train, test in splits:
        assert len(train) + len(test) == len(y)
        assert set(y["patient"].iloc[train]).isdisjoint(y["patient"].iloc[test])


def test_train_test_split_takes_shares_or_counts_and_repeats():
    X, y = ward(50, 0)
    X_train, X_test, y_train, y_test = episode_train_test_split(X, y, test_size=0.3, random_state=1)
    assert (len(y_train), len(y_test)) == (105, 45)
    assert X_test.index.equals(y_test.index)
    assert X_train.index.unique("episode").intersection(y_test.index.unique("episode")).empty
    assert episode_train_test_split(X, y, test_size=15, random_state=1)[3].equals(y_test)
    assert not episode_train_test_split(X, y, test_size=15, random_state=2)[3].equals(y_test)


def test_impossible_splits_are_refused():
    X, y = ward(3, 0)
    with pytest.raises(ValueError, match="3 patient"):
        list(EpisodeKFold(4).split(X, y))
    with pytest.raises(ValueError, match="one side empty"):
        episode_train_test_split(X, y, test_size=3)
    with pytest.raises(ValueError, match="make_trajectories"):
        list(EpisodeKFold(2).split(X.to_numpy(), y["reward"].to_numpy()))
