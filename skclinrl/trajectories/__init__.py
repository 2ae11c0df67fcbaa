"""Tables and events to ``(X, y)``, the validated view of ``y``, and splitters."""

from skclinrl.trajectories.actions import split_actions
from skclinrl.trajectories.events import make_trajectories_from_events
from skclinrl.trajectories.splitting import EpisodeKFold, episode_train_test_split
from skclinrl.trajectories.table import make_trajectories
from skclinrl.trajectories.wide import make_trajectories_from_wide

__all__ = [
    "EpisodeKFold",
    "episode_train_test_split",
    "make_trajectories",
    "make_trajectories_from_events",
    "make_trajectories_from_wide",
    "split_actions",
]
