"""Heads: how the outputs of a linear model become a distribution over actions.

The outputs are, in order, the logits of the discrete decisions, the mean of each dose and the log
of its standard deviation. Arrays here have rows on their last axis, which vectorises best.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from skclinrl._typing import Array
from skclinrl.behavior.logistic import action_traits
from skclinrl.trajectories.actions import is_joint, join_actions, match_labels, split_actions
from skclinrl.trajectories.view import MAX_ACTIONS, Episodes

HEADS = ("factored", "independent", "softmax")
#: A dose's log standard deviation stays this near that of all logged doses.
_LOG_SPREAD_LIMITS = (-6.0, 3.0)
_LOG_ROOT_TWO_PI = 0.5 * float(np.log(2 * np.pi))


class Distribution(NamedTuple):
    """A policy in some states, with its doses given one discrete action in each."""

    proba: Array  # (n_actions, n)
    log_proba: Array  # (n,) of that action
    mean: Array  # (n_doses, n) in standard units
    log_spread: Array  # (n_doses, n)
    varies: Array  # (n_doses, n) false where the action leaves no dose to choose

    def deviations(self, doses: Array) -> Array:
        """How many standard deviations each dose is from its mean."""
        return (doses - self.mean) * np.exp(-self.log_spread) * self.varies


@dataclass(frozen=True, eq=False)
class Head:
    """The layout of the actions.

    Besides the outputs, a policy has ``offsets`` of shape (1 + 2 * n_doses, n_actions): for each
    discrete action a logit, and its shift of each dose's mean and log standard deviation.
    """

    classes: Array  # (n_actions,)
    codes: Array  # (n_actions, n_logits) which logits count towards each action
    columns: Array  # (n_logits,) the decision that each logit belongs to
    independent: bool  # whether actions go without a logit of their own
    dose_names: tuple[str, ...]
    dose_centre: Array  # (n_doses,)
    dose_scale: Array  # (n_doses,)
    dose_low: Array  # (n_doses, n_actions) the least that was logged with each action
    dose_high: Array

    @property
    def n_logits(self) -> int:
        return self.codes.shape[1]

    @property
    def n_doses(self) -> int:
        return len(self.dose_names)

    @property
    def n_outputs(self) -> int:
        return self.n_logits + 2 * self.n_doses

    @property
    def has_labels(self) -> bool:
        """Whether actions have a discrete part."""
        return not self.n_doses or self.classes.tolist() != [0]

    @property
    def sigmoids(self) -> Array:
        """Which logits stand alone for a binary decision."""
        return np.bincount(self.columns)[self.columns] == 1

    @property
    def groups(self) -> Array:
        """A code per output, shared by the logits of one decision."""
        return np.append(self.columns, self.n_logits + np.arange(2 * self.n_doses))

    def standardise(self, doses: Array) -> Array:
        """Doses of shape (n, n_doses) in standard units, of shape (n_doses, n)."""
        return ((doses - self.dose_centre) / self.dose_scale).T

    def distribution(
        self, outputs: Array, offsets: Array, actions: Array, log_prior: Array | None = None
    ) -> Distribution:
        """The policy with these ``outputs`` (n_outputs, n), times a prior (n_actions, n) if any."""
        offsets = offsets.astype(outputs.dtype)
        logits = self.codes @ outputs[: self.n_logits]
        logits += offsets[0][:, None] if log_prior is None else log_prior
        logits -= logits.max(axis=0)
        chosen = logits[actions, np.arange(len(actions))]
        proba = np.exp(logits, out=logits)
        total = proba.sum(axis=0)
        proba /= total
        mean, log_spread = np.split(outputs[self.n_logits :] + offsets[1:, actions], 2)
        varies = (self.dose_low < self.dose_high)[:, actions]
        log_spread = log_spread.clip(*_LOG_SPREAD_LIMITS)
        return Distribution(proba, chosen - np.log(total), mean, log_spread, varies)

    def log_density(self, policy: Distribution, doses: Array) -> Array:
        """The log density of each whole action in the user's units, given standardised doses."""
        constants = (np.log(self.dose_scale) + _LOG_ROOT_TWO_PI)[:, None]
        terms = 0.5 * policy.deviations(doses) ** 2 + policy.log_spread + constants
        return policy.log_proba - (terms * policy.varies).sum(axis=0)

    def scores(self, policy: Distribution, actions: Array, doses: Array) -> Array:
        """The gradient of each row's log density in its outputs: (n_outputs, n)."""
        deviations = policy.deviations(doses)
        widening = (deviations**2 - 1) * policy.varies
        low, high = _LOG_SPREAD_LIMITS
        widening[np.where(widening < 0, policy.log_spread <= low, policy.log_spread >= high)] = 0
        surprise = self.codes[actions].T - self.codes.T @ policy.proba
        return np.vstack([surprise, deviations * np.exp(-policy.log_spread), widening])

    def information(self, policy: Distribution) -> Array:
        """The Fisher information of each output, taken on its own: (n_outputs, n).

        A softmax logit gets p, not p (1 - p): dividing scores by that undoes their covariance.
        """
        chance = (self.codes.T @ policy.proba).clip(0, 1)
        chance[self.sigmoids] *= 1 - chance[self.sigmoids]
        precision = np.exp(-2 * policy.log_spread) * policy.varies
        return np.vstack([chance, precision, 2 * policy.varies], dtype=chance.dtype)


def _all_combinations(decisions: pd.DataFrame) -> Array:
    """The joint label of every combination of the decisions' values, logged or not."""
    levels = [pd.Index(column.unique(), dtype=object) for _, column in decisions.items()]
    shape = [len(values) for values in levels]
    if np.prod(shape, dtype=float) > MAX_ACTIONS:
        raise ValueError(
            f"head='independent' would give {np.prod(shape, dtype=float):.0f} combinations; the "
            f"limit is {MAX_ACTIONS}. Use head='factored', which keeps to the logged ones."
        )
    grid = np.indices(shape).reshape(len(shape), -1)
    columns = dict(zip(decisions.columns, zip(grid, levels, strict=True), strict=True))
    return np.sort(join_actions(columns)[1].to_numpy())


def make_head(kind: str, episodes: Episodes) -> Head:
    """The head of one of the ``HEADS`` kinds for the logged actions."""
    classes = episodes.classes
    factored = kind != "softmax" and is_joint(classes)
    independent = factored and kind == "independent"
    if independent:
        classes = _all_combinations(split_actions(classes))
    codes, columns = action_traits(classes if factored else np.arange(len(classes)))
    columns = np.unique(columns, return_inverse=True)[1]

    doses = episodes.doses[episodes.decisions]
    actions = match_labels(episodes.classes, classes)[episodes.actions[episodes.decisions]]
    low, high = (np.tile(end[:, None], len(classes)) for end in (doses.min(0), doses.max(0)))
    if episodes.dose_names:
        by_action = pd.DataFrame(doses).groupby(actions)
        # One logged dose does not show that an action's dose is fixed.
        repeated = by_action.size().loc[lambda count: count > 1].index
        low[:, repeated] = by_action.min().loc[repeated].T
        high[:, repeated] = by_action.max().loc[repeated].T
    scale = np.where(np.ptp(doses, axis=0) > 0, doses.std(axis=0), 1.0)
    return Head(
        classes, codes, columns, independent, episodes.dose_names, doses.mean(0), scale, low, high
    )
