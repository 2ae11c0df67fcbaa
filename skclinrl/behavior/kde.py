"""The Li-Racine conditional kernel estimate of the clinicians' policy."""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from skclinrl._parameters import check_number
from skclinrl._runtime import as_generator, map_tiles
from skclinrl._typing import Array, Seed
from skclinrl.behavior.bandwidths import (
    MAX_ITER,
    Smoothing,
    action_kernel,
    learn_smoothing,
    sharpen,
)
from skclinrl.behavior.base import TINY, BehaviorPolicy
from skclinrl.behavior.blend import DoseBlend, choose_weights
from skclinrl.behavior.decisions import Decisions, read_decisions
from skclinrl.behavior.kernel_sums import KernelSums
from skclinrl.behavior.prior import Prior, blend, fit_prior
from skclinrl.trajectories.features import read_features
from skclinrl.trajectories.view import select_rows

#: The most distinct rows for exact sums, with learnt bandwidths and with given ones.
MAX_EXACT_ROWS, _MAX_EXACT_GIVEN = 50_000, 500_000
#: With learnt dose bandwidths, this share of the density is a wide Student's t. Gaussian tails are
#: so thin that one dose past the training range would take all the importance weight.
_TAIL_SHARE, _TAIL_FREEDOM = 0.01, 3


class ConditionalKDE:
    """The estimate on arrays; see :class:`~skclinrl.behavior.base.ActionModel`."""

    def __init__(
        self,
        states: Array,
        decisions: Decisions,
        smoothing: Smoothing,
        max_exact: int | None,
        rng: np.random.Generator,
        prior: Prior | None = None,
        verbose: bool | int = False,
        wide_tails: bool = False,
    ):
        self.prior, self.tails = prior, None
        self.smoothing, self.label = smoothing, "Kernel sums" if verbose else None
        self.log_counts = np.log(np.bincount(decisions.actions))
        scales, self.dose_scales = np.split(smoothing.scales, [states.shape[1]])
        actions, self.logged_doses = decisions.actions, decisions.doses
        self.states = KernelSums(states, actions, scales, max_exact, rng, not decisions.dose_names)
        if decisions.dose_names:
            joint = np.hstack([states, decisions.doses])
            self.joint = KernelSums(joint, actions, smoothing.scales, max_exact, rng)
            if wide_tails:
                spread = np.hypot(decisions.doses.std(axis=0), 1 / self.dose_scales)
                self.tails = (_TAIL_FREEDOM, decisions.doses.mean(axis=0), spread)

    def _log_sums(self, sums: KernelSums, points: Array) -> Array:
        # Above this leak, an action whose own sum underflows is dominated by the leak.
        return sums.log_sums(
            points, self.smoothing.leak < 1e-6 and len(self.log_counts) > 1, self.label
        )

    def log_neighbours(self, states: Array) -> Array:
        """The log of the total kernel weight at each state."""
        return logsumexp(self._log_sums(self.states, states), axis=1)

    def proba(self, states: Array) -> Array:
        n_actions = len(self.log_counts)
        if n_actions == 1:
            return np.ones((len(states), 1))
        proba = self._log_sums(self.states, states)

        def finish(tile: slice) -> None:
            shares = sharpen(proba[tile], self.log_counts, self.smoothing.sharpness)
            if self.prior is not None:
                peaks = proba[tile].max(axis=1, keepdims=True)
                totals = peaks + np.log(np.exp(proba[tile] - peaks).sum(axis=1, keepdims=True))
                shares = blend(shares, totals, self.prior.proba(states[tile]), self.prior.weight)
            proba[tile] = action_kernel(shares, self.smoothing.leak, n_actions).clip(TINY, 1)

        map_tiles(finish, len(proba), 4096)
        return proba

    def _log_action_weights(self, actions: Array) -> Array:
        """How much each action's rows count towards ``actions``; all alike for an unknown one."""
        n_actions = len(self.log_counts)
        same = actions[:, None] == np.arange(n_actions)
        weights = action_kernel(same, self.smoothing.leak, n_actions)
        with np.errstate(divide="ignore"):
            return np.log(np.where(actions[:, None] < 0, 1, weights))

    def dose_log_density(self, states: Array, actions: Array, doses: Array) -> Array:
        weights = self._log_action_weights(actions)
        joint = self._log_sums(self.joint, np.hstack([states, doses])) + weights
        marginal = self._log_sums(self.states, states) + weights
        constant = np.log(self.dose_scales / np.sqrt(2 * np.pi)).sum()
        density = logsumexp(joint, axis=1) - logsumexp(marginal, axis=1) + constant
        if self.tails is None:
            return density
        wide = stats.t.logpdf(doses, *self.tails).sum(axis=1)
        return np.logaddexp(np.log1p(-_TAIL_SHARE) + density, np.log(_TAIL_SHARE) + wide)

    def doses(self, states: Array, actions: Array, rng: np.random.Generator | None) -> Array:
        draws = None if rng is None else rng.random(len(states))
        weights = self._log_action_weights(actions)
        doses = self.states.look_up(states, weights, self.logged_doses, draws)
        if rng is None:
            return doses if self.tails is None else doses + _TAIL_SHARE * (self.tails[1] - doses)
        doses += rng.normal(size=doses.shape) / self.dose_scales
        if self.tails is None:
            return doses
        wide = stats.t.rvs(*self.tails, size=doses.shape, random_state=rng)
        return np.where(rng.random((len(doses), 1)) < _TAIL_SHARE, wide, doses)


def _read_bandwidths(name: str, value: Any, size: int, what: str) -> Array:
    """``size`` numbers, with NaN for those to be learnt."""
    if value is None or (isinstance(value, str) and value == "auto"):
        return np.full(size, np.nan)
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "iuf" or numbers.shape not in ((), (size,)):
        raise ValueError(
            f"{name} must be 'auto', one number, or one for each of the {size} {what}; "
            f"got {value!r}."
        )
    return np.full(size, numbers, dtype=float)


def _scales(bandwidths: Array, n_levels: Array) -> Array:
    """Reciprocal Gaussian bandwidths, by feature; ``n_levels`` is 0 for continuous ones.

    Two different levels are a squared distance of 2 apart as indicators, so a Gaussian kernel of
    the right width on those is Aitchison and Aitken's.
    """
    categorical = n_levels > 0
    too_wide = (n_levels > 1) & (bandwidths > 1 - 1 / n_levels.clip(1) + 1e-9)
    if np.any(np.where(categorical, bandwidths < 0, bandwidths <= 0) | too_wide):
        raise ValueError(
            "A bandwidth must be positive, and a categorical feature's lambda must be from 0 to "
            f"1 - 1 / levels; got {bandwidths.tolist()}."
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        odds = np.log((1 - bandwidths) * (n_levels - 1) / bandwidths).clip(0, 1e4)
        return np.where(categorical, np.where(n_levels > 1, np.sqrt(odds), 0), 1 / bandwidths)


def _bandwidths(scales: Array, n_levels: Array) -> Array:
    """The inverse of :func:`_scales`."""
    with np.errstate(divide="ignore", over="ignore"):
        others = np.maximum(n_levels - 1, 0) * np.exp(-(scales**2))
        return np.where(n_levels > 0, others / (1 + others), 1 / scales)


class KDEBehaviorPolicy(BehaviorPolicy):
    """The clinicians' policy as a Li-Racine conditional kernel density estimate.

    An action's probability is its share of the training decisions, weighted by how close their
    states are. Categorical and text columns of a DataFrame get Aitchison and Aitken's kernel, and
    other columns and doses a Gaussian one. Whatever is ``"auto"`` is learnt by the likelihood of
    each decision given the other patients' decisions, so irrelevant features drop out.

    With a given ``bandwidth`` this is exactly the textbook estimate. The default adds two learnt
    corrections, ``sharpness`` and ``prior_weight``, which importance weights need.

    Parameters
    ----------
    bandwidth : "auto", float or array-like of shape (n_features,), default="auto"
        The Gaussian kernel's standard deviation, in the units of ``X``; infinity ignores a
        feature. In an array, a categorical feature's entry is its lambda, and NaN means
        ``"auto"``. One number applies to the continuous features alone.
    action_bandwidth : "auto" or float, default="auto"
        Lambda for the action: weight ``1 - lambda`` for the same action, and
        ``lambda / (n_actions - 1)`` for each other one.
    dose_bandwidth : "auto", float or array-like of shape (n_doses,), default="auto"
        The standard deviation for continuous actions, in their own units. With ``"auto"``, 1% of
        the density is a wide Student's t, so that no dose is nearly impossible.
    sharpness : "auto" or float, default="auto"
        The power to which each action's kernel density is raised; 1 is the plain estimate.
        Smoothing pulls propensities towards the overall frequencies, which leaves confounding
        behind, and a higher power undoes that. ``"auto"`` learns it along with
        ``bandwidth="auto"``, and is 1 with a given bandwidth or with doses.
    prior_weight : "auto" or float, default="auto"
        The number of extra neighbours, following a logistic regression, that every state gets;
        0 is the plain estimate. Without them, a state with few neighbours can get propensities
        that are a thousand times too low. ``"auto"`` learns it on held-out patients along with
        ``bandwidth="auto"``, and is 0 with a given bandwidth. With doses it must be ``"auto"``
        or 0, and the regression is Gaussian.
    max_exact_rows : "auto", int or None, default="auto"
        With more distinct training rows than this, each state is compared with an importance
        sample of about 12,000 of them, which makes time linear in rows. ``"auto"`` is 50,000 with
        ``bandwidth="auto"`` and 500,000 with a given one. None is always exact.
    max_iter : int, default=500
        The most gradient steps, of 128 decisions each. Small data take fewer.
    verbose : bool, default=False
        Show progress bars.
    random_state : int, default=0
        Seeds the gradient steps and the importance sample.

    Attributes
    ----------
    classes_ : ndarray of shape (n_actions,)
    bandwidth_ : ndarray of shape (n_features,)
    action_bandwidth_ : float
    dose_bandwidth_ : ndarray of shape (n_doses,)
    sharpness_ : float
    prior_weight_ : float
    exact_ : bool
        Whether every training row enters every sum.
    n_iter_ : int

    Examples
    --------
    >>> X, actions = [[0.0], [0.1], [2.0], [2.1]], ["wait", "wait", "treat", "treat"]
    >>> model = KDEBehaviorPolicy(bandwidth=0.5, action_bandwidth=0.1).fit(X, actions)
    >>> model.classes_.tolist(), model.predict_proba([[2.0]]).round(2).tolist()
    (['treat', 'wait'], [[0.9, 0.1]])
    """

    def __init__(
        self,
        *,
        bandwidth: Any = "auto",
        action_bandwidth: float | str = "auto",
        dose_bandwidth: Any = "auto",
        sharpness: float | str = "auto",
        prior_weight: float | str = "auto",
        max_exact_rows: int | str | None = "auto",
        max_iter: int = MAX_ITER,
        verbose: bool | int = False,
        random_state: Seed = 0,
    ):
        self.bandwidth = bandwidth
        self.action_bandwidth = action_bandwidth
        self.dose_bandwidth = dose_bandwidth
        self.sharpness = sharpness
        self.prior_weight = prior_weight
        self.max_exact_rows = max_exact_rows
        self.max_iter = max_iter
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Store the decisions, and learn whatever is ``"auto"``.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
        y : DataFrame from :func:`make_trajectories`, or labels of shape (n_rows,)
        """
        check_number("max_iter", self.max_iter, 1, integer=True)
        states = read_features(self, X, reset=True)
        decisions = read_decisions(y, X)
        states, rng = select_rows(states, decisions.rows), as_generator(self.random_state)
        n_levels = np.zeros(self.n_features_in_ + len(decisions.dose_names), dtype=int)
        for position, levels in self.categories_.items():
            n_levels[position] = len(levels)
        ties = np.repeat(np.arange(len(n_levels)), np.maximum(n_levels, 1))
        given = self._given_smoothing(decisions, n_levels, ties)
        weight, max_exact = self._given_prior_weight(decisions), self._max_exact(given)
        smoothing, self.n_iter_ = learn_smoothing(
            states, decisions, given, ties, self.max_iter, rng, self.verbose
        )
        prior = None
        if weight != 0 and len(decisions.classes) > 1:
            learn_leak = bool(np.isnan(given.leak))
            prior, smoothing = fit_prior(states, decisions, smoothing, weight, learn_leak, rng)
        self.prior_weight_ = 0.0 if prior is None else float(prior.weight)
        bandwidths = _bandwidths(smoothing.scales[np.unique(ties, return_index=True)[1]], n_levels)
        self.bandwidth_, self.dose_bandwidth_ = np.split(bandwidths, [self.n_features_in_])
        self.action_bandwidth_, self.sharpness_ = smoothing.leak, smoothing.sharpness
        learnt_doses = bool(np.isnan(given.scales[states.shape[1] :]).any())
        fit_kernel = partial(
            ConditionalKDE,
            smoothing=smoothing,
            max_exact=max_exact,
            rng=rng,
            prior=prior,
            verbose=self.verbose,
            wide_tails=learnt_doses,
        )
        model: Any = fit_kernel(states, decisions)
        self.exact_ = model.states.panels is None
        if learnt_doses and self.prior_weight == "auto" and np.isnan(given.scales).all():
            weights = choose_weights(fit_kernel, states, decisions, rng)
            model = DoseBlend(model, states, decisions, weights)
            self.prior_weight_ = float(weights[1])
        return self._store(model, decisions)

    def _max_exact(self, given: Smoothing) -> Any:
        if self.max_exact_rows == "auto":
            learnt = np.isnan(given.scales).all()
            return MAX_EXACT_ROWS if learnt else _MAX_EXACT_GIVEN
        if self.max_exact_rows is not None:
            check_number("max_exact_rows", self.max_exact_rows, 1, integer=True)
        return self.max_exact_rows

    def _learns_corrections(self, decisions: Decisions) -> bool:
        features = _read_bandwidths("bandwidth", self.bandwidth, self.n_features_in_, "features")
        return bool(np.isnan(features).all()) and not decisions.dose_names

    def _given_prior_weight(self, decisions: Decisions) -> float:
        if self.prior_weight == "auto":
            return np.nan if self._learns_corrections(decisions) else 0.0
        check_number("prior_weight", self.prior_weight, 0, 0 if decisions.dose_names else np.inf)
        return float(self.prior_weight)

    def _given_smoothing(self, decisions: Decisions, n_levels: Array, ties: Array) -> Smoothing:
        n_features, n_doses = self.n_features_in_, len(decisions.dose_names)
        features = _read_bandwidths("bandwidth", self.bandwidth, n_features, "features")
        doses = _read_bandwidths("dose_bandwidth", self.dose_bandwidth, n_doses, "doses")
        if np.isinf(doses).any():
            raise ValueError(f"dose_bandwidth must be finite; got {self.dose_bandwidth!r}.")
        sharpness = np.nan if self._learns_corrections(decisions) else 1.0
        if np.ndim(self.bandwidth) == 0:
            features[n_levels[:n_features] > 0] = np.nan
        if self.sharpness != "auto":
            check_number("sharpness", self.sharpness, 1, 1 if n_doses else np.inf)
            sharpness = float(self.sharpness)
        leak = np.nan
        if self.action_bandwidth not in ("auto", None):
            check_number("action_bandwidth", self.action_bandwidth, 0, 1)
            leak = float(self.action_bandwidth)
        scales = _scales(np.append(features, doses), n_levels)[ties]
        return Smoothing(scales, leak if len(decisions.classes) > 1 else 0.0, sharpness)
