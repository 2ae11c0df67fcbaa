import numpy as np
import pandas as pd


def frame(columns, episodes, times=None):
    """An X with the usual index, from rows that are in order."""
    steps = pd.Series(episodes).groupby(np.asarray(episodes)).cumcount()
    levels = [episodes, steps, steps if times is None else times]
    index = pd.MultiIndex.from_arrays(levels, names=["episode", "step", "time"])
    return pd.DataFrame(columns, index=range(len(index))).set_axis(index)


def random_frame(seed, n_episodes=6, missing=0.5):
    rng = np.random.default_rng(seed)
    episodes = np.repeat(np.arange(n_episodes) * 3, rng.integers(1, 9, n_episodes))
    values = rng.normal(size=(len(episodes), 2))
    values[rng.random(values.shape) < missing] = np.nan
    times = np.cumsum(rng.integers(1, 4, len(episodes)))
    return frame({"a": values[:, 0], "b": values[:, 1]}, episodes, times)
