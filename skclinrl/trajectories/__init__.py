"""Tables and events to ``(X, y)``, the validated view of ``y``, and splitters."""

from skclinrl.trajectories.actions import split_actions
from skclinrl.trajectories.splitting import EpisodeKFold, episode_train_test_split
from skclinrl.trajectories.table import make_trajectories

__all__ = ["EpisodeKFold", "episode_train_test_split", "make_trajectories", "split_actions"]
