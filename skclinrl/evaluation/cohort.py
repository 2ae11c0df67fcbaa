"""Logged episodes with everything that an evaluation needs before it meets a policy."""

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from skclinrl._typing import Array
from skclinrl.behavior.cross_fitting import behavior_probabilities, cross_fit_propensity
from skclinrl.evaluation.censoring import censoring_log_ratios, cut_at_horizon, require_complete
from skclinrl.evaluation.rewards import discount, reward_weights
from skclinrl.evaluation.settings import Settings
from skclinrl.evaluation.weights import episode_sums
from skclinrl.preprocessing import CarryForwardImputer
from skclinrl.trajectories.columns import show
from skclinrl.trajectories.features import (
    MAX_LEVELS,
    column_names,
    densify,
    encode_features,
    encoded_names,
    find_categories,
    is_categorical,
)
from skclinrl.trajectories.view import read_episodes


class Cohort:
    """Episodes, their rewards, and the clinicians' probability of each logged action.

    Those come from a fitted ``behavior_policy``, else from ``y``, else from the default model,
    cross-fitted. ``policy`` only supplies the preference between several rewards.
    """

    def __init__(
        self,
        X: Any,
        y: pd.DataFrame,
        settings: Settings,
        *,
        behavior_policy: Any = None,
        policy: Any = None,
    ):
        episodes = read_episodes(y, X)
        if behavior_policy is None and episodes.propensity is None:
            y = cross_fit_propensity(None, X, y)
            episodes = read_episodes(y)
        if settings.horizon is not None:
            episodes = cut_at_horizon(episodes, settings.horizon)
        if settings.censoring is None:
            require_complete(episodes)
        self.X, self.settings, self.episodes = X, settings, episodes

        self.behavior_proba: Array | None = None
        self.likeliest: Array | None = None
        if behavior_policy is not None:
            self.log_propensity, self.behavior_proba = behavior_probabilities(
                behavior_policy, X, episodes
            )
        elif episodes.propensity is not None:
            self.log_propensity = np.log(episodes.propensity)
            if "likeliest_propensity" in y.columns:
                self.likeliest = y["likeliest_propensity"].to_numpy(dtype=float)[episodes.rows]
        self.estimated = behavior_policy is not None or episodes.propensity_estimated

        self._weigh_rewards(reward_weights(episodes, settings.preference, policy))

    def _weigh_rewards(self, weights: Array) -> None:
        self.reward_weights, self.rewards = weights, self.episodes.rewards @ weights
        self.discounted = discount(self.rewards, self.episodes.steps, self.settings.gamma)
        self.returns = episode_sums(self.discounted, self.episodes.lengths)

    def with_reward(self, weights: Array, settings: Settings) -> "Cohort":
        """The same episodes and propensities, with the rewards weighed differently."""
        other = copy(self)
        other.settings = settings
        other._weigh_rewards(weights)
        return other

    def subset(self, keep: Array, settings: Settings) -> "Cohort":
        """The episodes marked in ``keep``, with the models fitted on all of them."""
        other, kept = copy(self), keep[self.episodes.episode_of_row]
        other.episodes = self.episodes.subset(keep)
        for name in ("log_propensity", "log_censoring", "behavior_proba", "likeliest"):
            values = getattr(self, name)
            setattr(other, name, None if values is None else values[kept])
        vars(other).pop("features", None)
        return other.with_reward(self.reward_weights, settings)

    @cached_property
    def log_censoring(self) -> Array:
        """What censoring adds to each row's log ratio."""
        if not self.episodes.censored.any():
            return np.zeros(len(self.rewards))
        return censoring_log_ratios(self.features.to_numpy(), self.episodes)

    @property
    def return_range(self) -> tuple[float, float]:
        """The worst and the best possible return: as given, or else as observed."""
        complete = ~self.episodes.censored
        if not complete.any():
            raise ValueError("Every episode is censored. Set horizon to a step that some reach.")
        if self.settings.return_range is None:
            return float(self.returns[complete].min()), float(self.returns[complete].max())
        worst, best = map(float, self.settings.return_range)
        outside = complete & (np.abs(self.returns - self.returns.clip(worst, best)) > 1e-6)
        if outside.any():
            first = int(outside.argmax())
            raise ValueError(
                f"Episode {show(self.episodes.ids[first])} has the return {self.returns[first]:g}, "
                f"outside return_range={self.settings.return_range}. Widen it, or check 'reward'."
            )
        return worst, best

    @cached_property
    def features(self) -> pd.DataFrame:
        """The kept rows of ``X`` without gaps, standardised, with wild values reined in."""
        episodes = self.episodes
        X = episodes.take(densify(self.X))
        if isinstance(X, pd.DataFrame):
            X = X.iloc[:, [i for i, dtype in enumerate(X.dtypes) if _is_usable(X, i, dtype)]]
        if np.shape(X)[1] == 0:
            return pd.DataFrame({"constant": np.zeros(len(X))})
        categories = find_categories(X)
        values = encode_features(X, categories)
        names = encoded_names(column_names(X, np.shape(X)[1]), categories)
        if not np.isfinite(values).all():
            levels = [episodes.episode_of_row, episodes.steps]
            index = pd.MultiIndex.from_arrays(levels, names=["episode", "step"])
            gapped = pd.DataFrame(np.where(np.isinf(values), np.nan, values), index)
            values = CarryForwardImputer().fit_transform(gapped).to_numpy()
        low, high = np.quantile(values[:: 1 + len(values) // 20_000], [0.01, 0.99], axis=0)
        reach = np.where(high > low, 2 * (high - low), np.inf)
        values = np.clip(values, low - reach, high + reach)
        values -= values.mean(axis=0)
        spread = np.sqrt(np.einsum("ij,ij->j", values, values) / len(values))
        values /= np.where(spread > 1e-12 * np.abs(high), spread, np.inf)
        return pd.DataFrame(values, columns=names, copy=False)


def _is_usable(X: pd.DataFrame, position: int, dtype: Any) -> bool:
    """False for dates and free text, which a user's own Pipeline may turn into features."""
    if dtype.kind in "biufmM":
        return dtype.kind in "biuf"
    column = X.iloc[:, position]
    return not is_categorical(column) or column.nunique() <= MAX_LEVELS
