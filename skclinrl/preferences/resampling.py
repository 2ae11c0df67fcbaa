"""Backward induction on many resamples of whole patients at once."""

from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from skclinrl._runtime import progress
from skclinrl._typing import Array
from skclinrl.preferences.least_squares import LeastSquares
from skclinrl.preferences.stages import Stage

_TILE_ENTRIES = 2**20
#: Keeps the full-sample estimate in any direction that a resample happens to lose.
_RIDGE = 1e-9


class Fitted(NamedTuple):
    """A stage and its fit at one preference."""

    stage: Stage
    fit: LeastSquares
    rewards: Array  # (n,) weighed
    outcome: Array  # (n,) with the next stage's value
    coef: Array  # (n_blocks, width)
    patients: Array  # (n,) codes from 0, among the patients who reach the first stage of interest
    n_patients: int


def resample(
    chain: list[Fitted],
    gamma: float,
    *,
    size: int,
    n_bootstrap: int,
    rng: np.random.Generator,
    n_jobs: int | None,
    verbose: bool | int,
) -> list[Array]:
    """Each stage's coefficients, (n_blocks, width, n_bootstrap), on draws of ``size`` patients."""
    widest = max(max(link.fit.basis.size, link.stage.states.allowed.size) for link in chain)
    tile = max(1, _TILE_ENTRIES // widest)
    sizes = np.diff([*range(0, n_bootstrap, tile), n_bootstrap])
    seeds = rng.integers(2**63, size=len(sizes))
    tiles = Parallel(n_jobs=n_jobs)(
        delayed(_resample_tile)(chain, gamma, size, n_draws, seed)
        for n_draws, seed in progress(list(zip(sizes, seeds, strict=True)), "Resamples", verbose)
    )
    return [np.concatenate(parts, axis=2) for parts in zip(*tiles, strict=True)]


def _resample_tile(
    chain: list[Fitted], gamma: float, size: int, n_draws: int, seed: int
) -> list[Array]:
    n_patients = chain[0].n_patients
    drawn = np.random.default_rng(seed).integers(n_patients, size=(n_draws, size))
    drawn += n_patients * np.arange(n_draws)[:, None]
    counts = np.bincount(drawn.ravel(), minlength=n_draws * n_patients)
    return induct_weighted(chain, gamma, counts.reshape(n_draws, n_patients).astype(float))


def induct_weighted(chain: list[Fitted], gamma: float, counts: Array) -> list[Array]:
    """Refit every stage with each row of ``counts``, (n_draws, n_patients), as weights."""
    solved: list[Array] = []
    for step in range(len(chain) - 1, -1, -1):
        link = chain[step]
        outcome = link.rewards[:, None]
        if solved:
            value = chain[step + 1].stage.states.q(solved[-1]).max(axis=1)
            outcome = outcome + gamma * link.stage.continuation(value)
        surprise = outcome.T - (link.outcome - link.fit.residuals(link.outcome))
        weights = counts[:, link.patients]
        moves = [
            _weighted_fit(link.fit.basis[rows], weights[:, rows], surprise[:, rows])
            for rows in link.fit.blocks
        ]
        solved.append(link.coef[..., None] + link.fit.to_coef @ np.array(moves))
    return solved[::-1]


def _weighted_fit(basis: Array, weights: Array, outcomes: Array) -> Array:
    """Coordinates (width, n_draws). In an orthonormal basis the normal equations are safe."""
    n_rows, width = basis.shape
    if width <= len(weights):
        gram = weights @ (basis[:, :, None] * basis[:, None]).reshape(n_rows, width**2)
    else:
        gram = (weights[:, None] * basis.T) @ basis
    gram = gram.reshape(-1, width, width) + _RIDGE * np.eye(width)
    return np.linalg.solve(gram, ((weights * outcomes) @ basis)[..., None])[..., 0].T


def pass_on(link: Fitted, following: Fitted, gamma: float, contrasts: Array) -> tuple[Array, Array]:
    """How contrasts of a stage's coefficients, (m, n_coefficients), depend on the next stage.

    Returns their weights on its rows' values, and the contrasts of its coefficients that those
    amount to while each row keeps its best action.
    """
    states = following.stage.states
    weights = gamma * contrasts @ link.fit.influence()[link.stage.parents].T
    best = states.q(following.coef[..., None])[..., 0].argmax(axis=1)
    return weights, weights @ states.joint(np.arange(len(best)), best)


def sandwich(chain: list[Fitted], gamma: float) -> list[Array]:
    """Each stage's robust (HC3) covariance, clustered by patient, with later choices held fixed."""
    covariances: list[Array] = []
    scores = np.zeros(0)
    for step in range(len(chain) - 1, -1, -1):
        link = chain[step]
        leverage = np.einsum("np,np->n", link.fit.basis, link.fit.basis)
        left_out = link.fit.residuals(link.outcome) / np.maximum(1 - leverage, 1e-6)
        if covariances:
            scores = scores @ pass_on(link, chain[step + 1], gamma, np.eye(link.coef.size))[1].T
        else:
            scores = np.zeros((link.n_patients, link.coef.size))
        np.add.at(scores, link.patients, link.fit.influence() * left_out[:, None])
        covariances.append(scores.T @ scores)
    return covariances[::-1]
