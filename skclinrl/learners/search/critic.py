"""The critic: how much better than expected each logged action turned out."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas
from scipy.special import softmax

from skclinrl._typing import Array
from skclinrl.evaluation.design import Design
from skclinrl.evaluation.ridge import ActionRidge
from skclinrl.learners.search.heads import Distribution
from skclinrl.learners.search.likelihood import Decisions, Parameters, information_blocks
from skclinrl.preprocessing.basis import fit_basis
from skclinrl.trajectories.view import Episodes

_N_COMPONENTS = 128
_L2_PENALTY = 1.0
_MAX_SWEEPS = 50
#: Sweeps stop when values move by less than this share of the advantages' spread.
_TOLERANCE = 0.01
_ROUNDING = 1e-10
_PENALTY_GRID = np.geomspace(0.1, 1e5, 25)


def accumulate_backwards(terms: Array, carry: Array) -> Array:
    """Solve ``total[t] = terms[t] + carry[t] * total[t + 1]``; the last ``carry`` is unused."""
    band = np.ones((2, len(terms)), order="F")
    band[0, 1:] = -carry[:-1]
    return blas.dtbsv(1, band, terms, diag=1)


class StateValues:
    """The value of each state, by ridge regression on its own multi-step targets.

    Only the rows marked ``fitted`` are learnt from. The step counts as a feature, since the end
    of follow-up often matters to the value even where the policy cannot see it.
    """

    def __init__(
        self,
        values: Array,
        episodes: Episodes,
        fitted: Array,
        gamma: float,
        trace_decay: float,
        rng: np.random.Generator,
    ):
        states = np.column_stack([values, episodes.steps])
        basis = fit_basis("rbf", states, states, n_components=_N_COMPONENTS, random_state=rng)
        self._decided = episodes.actions >= 0
        self._design = Design(basis, states, states, np.where(fitted & self._decided, 0, -1), 1)
        self._ridge = ActionRidge(self._design, _L2_PENALTY)
        self._rewards, self._trace_decay = episodes.rewards[:, 0], trace_decay
        self._discount = gamma * (episodes.successors >= 0)
        self.values = self._regress(accumulate_backwards(self._rewards, self._discount))
        self._baseline = self.values

    def _regress(self, targets: Array) -> Array:
        coef = self._ridge.solve(targets)
        level, coef[0] = coef[0, 0], 0  # added apart, as the features are in single precision
        return level + self._design.predict(coef)[self._design.state_of_row, 0].astype(float)

    def advantages(self, ratios: Array | None = None) -> Array:
        """Fit the values of a policy, and return each row's advantage.

        That is how much better than usual the logged action turns out once the policy takes over.
        ``ratios`` are the policy's probabilities over the clinicians'; without them the policy is
        theirs. A censored episode ends in its last state's value, not in zero.
        """
        ratios = np.ones(len(self.values)) if ratios is None else np.where(self._decided, ratios, 1)
        carry = self._trace_decay * self._discount * np.roll(ratios, -1)
        # Ratios multiply differences from a fixed baseline. Were it the values being fitted,
        # the sweeps would diverge wherever ratios exceed 2.
        baseline = (1 - ratios) * self._baseline
        for _ in range(_MAX_SWEEPS):
            onward = (1 - self._trace_decay) * self.values + self._trace_decay * baseline
            terms = self._rewards + self._discount * np.roll(onward, -1)
            outcomes = accumulate_backwards(np.where(self._decided, terms, self.values), carry)
            previous, self.values = self.values, self._regress(baseline + ratios * outcomes)
            moved = np.linalg.norm(self.values - previous)
            if moved <= _TOLERANCE * np.linalg.norm(outcomes - self.values):
                break
        advantages = outcomes - self._regress(outcomes)
        # Callers standardise advantages, which must not turn rounding into a signal.
        return advantages * (np.abs(advantages) > _ROUNDING * np.abs(outcomes).max())


class AdvantageModel(NamedTuple):
    """The expected advantage of an action, as ``coef`` times the gradient of its log density.

    That makes ``coef`` the natural policy gradient: the best direction for a small step.
    """

    coef: Array  # (n_outputs, n_features)
    uncertainty: Array  # (n_outputs, n_features, n_features) roots of its covariance, up to scale
    information: Array  # (n_outputs, n_features, n_features)


def fit_advantage_model(
    decisions: Decisions, parameters: Parameters, advantages: Array
) -> AdvantageModel:
    """Regress ``advantages`` on the scores of the policy with these ``parameters``.

    Each output has its own ridge regression. How much a decision matters varies by orders of
    magnitude, so each decision's fits are averaged over penalties by their marginal likelihood.
    """
    advantages = (advantages / (np.abs(advantages).max() or 1)).astype(np.float32)

    def work(rows: slice, tile: Decisions, policy: Distribution) -> tuple[Array, Array, Array]:
        scores = tile.scores(policy)
        terms = scores * advantages[rows]
        squares = [np.square(each).sum(axis=1, dtype=float) for each in (terms, scores)]
        return terms @ tile.features, *squares

    gradient, noisy, plain = decisions.total(work, parameters)
    information = information_blocks(decisions, parameters)
    curvatures, axes = np.linalg.eigh(information)
    gradient = np.einsum("kfg,kf->kg", axes, gradient)
    shrinkage = np.empty_like(gradient)
    groups, penalties = decisions.head.groups, _PENALTY_GRID[:, None, None]
    for group in np.unique(groups):
        own = groups == group
        noise = noisy[own].sum() / plain[own].sum() if noisy[own].any() else 1.0
        damped = curvatures[own].clip(0) + penalties
        evidence = gradient[own] ** 2 / (noise * damped) - np.log(damped / penalties)
        shrinkage[own] = np.tensordot(softmax(evidence.sum(axis=(1, 2)) / 2), 1 / damped, 1)
    coef = np.einsum("kfg,kg->kf", axes, shrinkage * gradient)
    # The symmetric root does not depend on the signs that rounding gives the eigenvectors.
    roots = (axes * np.sqrt(shrinkage)[:, None]) @ axes.transpose(0, 2, 1)
    return AdvantageModel(coef, roots, information)
