"""Confidence intervals for the difference between two actions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from skclinrl._parameters import check_choice, check_number
from skclinrl._runtime import as_generator, progress
from skclinrl._typing import Array, Seed
from skclinrl.preferences.adaptive import KinkTerm, upper_quantiles
from skclinrl.preferences.exact import ExactSolution
from skclinrl.preferences.query import Query, exact_solution, read_query, weights_at
from skclinrl.preferences.resampling import Fitted, pass_on, resample, sandwich
from skclinrl.preferences.ties import resample_size
from skclinrl.trajectories.actions import match_labels
from skclinrl.trajectories.columns import show

METHODS = ("auto", "normal", "bootstrap", "adaptive", "m_out_of_n")
_CONTRASTS_PER_TILE = 32


def fitted_chain(solution: ExactSolution, step: int, weights: Array) -> list[Fitted]:
    """The stages with decisions from ``step`` on, fitted at one preference."""
    everyone = np.unique(solution.stages[step].patients)
    links = zip(
        solution.stages[step:], solution.fits[step:], solution.induct(weights, step), strict=True
    )
    return [
        Fitted(
            stage,
            fit,
            stage.rewards @ weights,
            outcomes @ weights,
            coef @ weights,
            np.searchsorted(everyone, stage.patients),
            len(everyone),
        )
        for stage, fit, (coef, outcomes) in links
        if len(stage.taken)
    ]


def supported(link: Fitted, contrasts: Array) -> Array:
    """Which contrasts the data determine, and with some residual left to show their noise."""
    fit = link.fit
    by_block = contrasts.reshape(len(contrasts), *link.coef.shape).transpose(1, 0, 2)
    coordinates = by_block @ fit.to_coef
    size = np.abs(link.stage.logged_features).max(axis=0) + np.abs(by_block)
    known = (np.abs(coordinates @ fit.to_basis - by_block) <= 1e-6 * size).all(axis=(0, 2))
    for rows, along in zip(fit.blocks, coordinates, strict=True):
        basis = fit.basis[rows]
        lone = basis[np.einsum("np,np->n", basis, basis) > 1 - 1e-9]  # always fitted exactly
        length = np.linalg.norm(along, axis=1, keepdims=True)
        known &= (np.abs(along @ lone.T) <= 1e-6 * length).all(axis=1)
    return known


def _degrees_of_freedom(link: Fitted, contrasts: Array) -> Array:
    """Those of the smallest regression that each contrast draws on."""
    free = [
        len(np.unique(link.patients[rows])) - link.fit.basis[rows].any(axis=0).sum()
        for rows in link.fit.blocks
    ]
    used = contrasts.reshape(len(contrasts), *link.coef.shape).any(axis=2)
    return np.maximum(np.where(used, free, len(link.patients)).min(axis=1), 1)


@dataclass(frozen=True)
class IntervalMaker:
    """The settings of an interval, checked once."""

    method: str
    confidence_level: float
    n_bootstrap: int
    rng: np.random.Generator
    n_jobs: int | None
    verbose: bool | int

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_number("confidence_level", self.confidence_level, 0, 1, strict=True)
        check_number("n_bootstrap", self.n_bootstrap, 1, integer=True)

    @property
    def tail(self) -> float:
        return (1 - self.confidence_level) / 2

    def choose(self, chain: list[Fitted]) -> str:
        """The method for the first stage of ``chain``."""
        if self.method == "auto":
            return "adaptive" if len(chain) > 1 else "normal"
        if self.method == "normal" and len(chain) > 1:
            raise ValueError("method='normal' holds only at the last stage. Use method='auto'.")
        return self.method

    def lower_bounds(
        self, solution: ExactSolution, step: int, weights: Array, contrasts: Array
    ) -> tuple[Array, str]:
        """A lower bound for each contrast of a stage's coefficients, and the method used.

        An upper bound is minus the lower bound of the opposite contrast.
        """
        chain = fitted_chain(solution, step, weights)
        if not chain:
            return np.full(len(contrasts), -np.inf), "none"
        method = self.choose(chain)
        contrasts, inverse = np.unique(contrasts, axis=0, return_inverse=True)
        known, margins = supported(chain[0], contrasts), np.full(len(contrasts), np.inf)
        tested = contrasts[known]
        if known.any() and method == "normal":
            variances = np.einsum("mp,mp->m", tested @ sandwich(chain, solution.gamma)[0], tested)
            factors = stdtrit(_degrees_of_freedom(chain[0], tested), 1 - self.tail)
            margins[known] = factors * np.sqrt(np.maximum(variances, 0))
        elif known.any():
            margins[known] = self._error_quantiles(chain, solution.gamma, tested, method)
        return (contrasts @ chain[0].coef.ravel() - margins)[inverse.ravel()], method

    def _error_quantiles(
        self, chain: list[Fitted], gamma: float, contrasts: Array, method: str
    ) -> Array:
        """How far each contrast's estimate may lie above the truth, by resampling."""
        if self.n_bootstrap * self.tail < 1 - 1e-9:
            raise ValueError(
                f"confidence_level={self.confidence_level} needs n_bootstrap of at least "
                f"{np.ceil(1 / self.tail - 1e-9):.0f}; got {self.n_bootstrap}."
            )
        covariances = [] if method == "bootstrap" else sandwich(chain, gamma)
        draws = resample(
            chain,
            gamma,
            size=resample_size(chain, covariances)
            if method == "m_out_of_n"
            else chain[0].n_patients,
            n_bootstrap=self.n_bootstrap,
            rng=self.rng,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
        moves = (draws[0] - chain[0].coef[..., None]).reshape(-1, self.n_bootstrap)
        later = range(1, len(chain)) if method == "adaptive" else ()
        terms = [
            KinkTerm.of(chain[step], covariances[step], draws[step], self.rng) for step in later
        ]
        quantiles = []
        for start in progress(
            range(0, len(contrasts), _CONTRASTS_PER_TILE), "Bounds", self.verbose
        ):
            passed = contrasts[start : start + _CONTRASTS_PER_TILE]
            errors, weights = passed @ moves, []
            for step in later:
                on_rows, passed = pass_on(chain[step - 1], chain[step], gamma, passed)
                weights.append(on_rows)
            quantiles.append(upper_quantiles(errors, terms, weights, self.tail))
        return np.concatenate(quantiles)


def _positions(query: Query, name: str, labels: Any, q: Array) -> Array:
    """Each row's position in ``classes_``: that of ``labels``, or else of the largest ``q``."""
    if labels is None:
        return q.argmax(axis=1)
    labels = np.asarray(labels, dtype=object)
    if labels.shape not in ((), (len(q),)):
        raise ValueError(f"{name} must be one action, or one for each of the {len(q)} rows.")
    labels = np.broadcast_to(labels, len(q))
    positions = match_labels(labels, query.learner.classes_)
    for part in query.parts:
        absent = part.rows[~np.isin(positions[part.rows], part.offered)]
        if len(absent):
            raise ValueError(
                f"{name} is {show(labels[absent[0]])}, but stage {part.step} offers "
                f"{query.learner.classes_[part.offered].tolist()}. Pass the rows of one stage."
            )
    return positions


def compare_actions(
    model: Any,
    X: Any,
    action: Any = None,
    versus: Any = None,
    *,
    preference: Any = None,
    stage: Any = None,
    method: str = "auto",
    confidence_level: float = 0.95,
    n_bootstrap: int = 1000,
    random_state: Seed = None,
) -> pd.DataFrame:
    """A two-sided interval for Q of ``action`` minus Q of ``versus``, at each row.

    Each interval holds for one state, one preference and one pair chosen in advance, given the
    linear model. Earlier steps of a Pipeline and the rewards' scale are treated as fixed.

    Parameters
    ----------
    model, X, preference, stage
        As in :func:`q_values`.
    action, versus : label or array-like of shape (n_rows,), optional
        By default, each row's best action and the best of the others.
    method : {"auto", "normal", "bootstrap", "adaptive", "m_out_of_n"}, default="auto"
        "normal" (a t interval with robust errors) and "bootstrap" hold at the last stage. Before
        it, near ties at a later stage make the plain bootstrap too narrow. "adaptive" allows for
        them by a search for the worst case, for each distinct row. "m_out_of_n" is much quicker for
        many rows, but falls short of its level when ties follow only some of the actions. "auto" is
        normal at the last stage and adaptive before it.
    confidence_level : float, default=0.95
    n_bootstrap : int, default=1000
        Resamples of whole patients. They use the learner's ``n_jobs`` and ``verbose``.
    random_state : int, optional

    Returns
    -------
    DataFrame of shape (n_rows, 6)
        ``action``, ``versus``, ``difference``, ``lower_bound``, ``upper_bound`` and ``method``.
        The bounds are infinite where the data cannot determine the difference or its noise. A row
        with a single feasible action is compared with itself.

    Examples
    --------
    >>> from skclinrl import MultiRewardQLearner
    >>> from skclinrl.datasets import make_catie_like
    >>> X, y = make_catie_like(random_state=0)
    >>> model = MultiRewardQLearner().fit(X, y)
    >>> found = compare_actions(model, X.iloc[:1], "E", "A", preference=1, random_state=0)
    >>> found["method"].item(), found["lower_bound"].item() > 0
    ('adaptive', True)
    """
    query = read_query(model, X, stage)
    learner, rng = query.learner, as_generator(random_state)
    solution, weights = exact_solution(learner, "compare_actions"), weights_at(learner, preference)
    maker = IntervalMaker(
        method, confidence_level, n_bootstrap, rng, learner.n_jobs, learner.verbose
    )
    q, rows = query.q(preference), np.arange(len(query.index))
    ours = _positions(query, "action", action, q)
    q[rows, ours] = np.finfo(float).min  # the last resort, ahead only of what is not available
    theirs = _positions(query, "versus", versus, q)

    found, methods = np.empty((len(q), 3)), np.empty(len(q), dtype=object)
    for part in query.parts:
        one, other = (
            part.states.joint(
                rows[: len(part.rows)], np.searchsorted(part.offered, side[part.rows])
            )
            for side in (ours, theirs)
        )
        gaps = np.vstack([one - other, other - one])
        bounds, methods[part.rows] = maker.lower_bounds(solution, part.step, weights, gaps)
        found[part.rows, 0] = (one - other) @ solution.solve(part.step, weights).ravel()
        found[part.rows, 1:] = bounds.reshape(2, -1).T * [1, -1]
    columns = {"action": learner.classes_[ours], "versus": learner.classes_[theirs]}
    columns |= dict(zip(["difference", "lower_bound", "upper_bound"], found.T, strict=True))
    return pd.DataFrame(columns | {"method": methods}, query.index)
