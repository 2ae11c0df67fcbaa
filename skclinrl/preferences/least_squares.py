"""A stage's regression, factorised once and then applied to any outcome."""

from dataclasses import dataclass

import numpy as np

from skclinrl._typing import Array
from skclinrl.preferences.design import States, place_in_blocks
from skclinrl.preferences.stages import Stage

#: Singular values of the standardised design below this share of the largest count as zero.
_RANK_TOLERANCE = 1e-10


def orthonormalise(design: Array, has_intercept: bool) -> tuple[Array, Array]:
    """``basis`` and ``to_coef`` such that ``to_coef @ basis.T`` is a pseudo-inverse of ``design``.

    ``basis = design @ to_coef`` has orthonormal columns, padded with zeros to the design's width.
    The rank is judged on standardised columns, so that units do not matter. Among equally good
    solutions it picks the one with the smallest slopes, as ``LinearRegression`` does.
    """
    n_rows, width = design.shape
    basis, to_coef = np.zeros((n_rows, width)), np.zeros((width, width))
    if not n_rows:
        return basis, to_coef
    columns = design.T.copy()
    centre = columns.sum(axis=1) / n_rows * has_intercept
    columns -= centre[:, None]
    scale = np.sqrt(np.einsum("pn,pn->p", columns, columns))
    (varying,) = (scale > 1e-14 * n_rows**0.5 * np.abs(centre)).nonzero()
    rank = 0
    if len(varying):
        scale = scale[varying, None]
        standardised = (columns[varying] / scale).T
        left, singular, right = np.linalg.svd(standardised, full_matrices=n_rows < len(varying))
        rank = int(np.count_nonzero(singular > _RANK_TOLERANCE * singular[0]))
        slopes = right[:rank].T / singular[:rank] / scale
        if rank < len(varying):
            # Rounding in the null vectors would be blown up by very different units.
            null = np.where(np.abs(right[rank:].T) > 1e-12, right[rank:].T, 0) / scale
            null = np.linalg.qr(null)[0]
            slopes -= null @ (null.T @ slopes)
        basis[:, :rank], to_coef[varying, :rank] = left[:, :rank], slopes
    if has_intercept:
        to_coef[0] = -centre @ to_coef
        basis[:, rank] = to_coef[0, rank] = n_rows**-0.5
    return basis, to_coef


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """One regression for each block of a stage's decisions."""

    blocks: list[slice]
    basis: Array  # (n, width), orthonormal within each block
    to_coef: Array  # (n_blocks, width, width), from coordinates in the basis to coefficients
    to_basis: Array  # (n_blocks, width, width), the way back

    @classmethod
    def of(cls, stage: Stage) -> "LeastSquares":
        design, blocks = stage.logged_features, stage.blocks
        parts = [orthonormalise(design[rows], stage.design.has_intercept) for rows in blocks]
        basis = np.vstack([basis for basis, _ in parts])
        to_basis = np.array([basis[rows].T @ design[rows] for rows in blocks])
        return cls(blocks, basis, np.array([to_coef for _, to_coef in parts]), to_basis)

    @property
    def block_of_row(self) -> Array:
        return np.repeat(np.arange(len(self.blocks)), [b.stop - b.start for b in self.blocks])

    def solve(self, outcomes: Array) -> Array:
        """Coefficients (n_blocks, width, m) for m columns of ``outcomes``."""
        return self.to_coef @ np.array([self.basis[b].T @ outcomes[b] for b in self.blocks])

    def residuals(self, outcome: Array) -> Array:
        fitted = [self.basis[b] @ (self.basis[b].T @ outcome[b]) for b in self.blocks]
        return outcome - np.concatenate(fitted)

    def block_influence(self) -> Array:
        """How each decision's outcome moves the coefficients of its block, (n, width)."""
        pairs = zip(self.blocks, self.to_coef, strict=True)
        return np.vstack([self.basis[rows] @ to_coef.T for rows, to_coef in pairs])

    def influence(self) -> Array:
        """Like :meth:`block_influence`, for all the blocks side by side."""
        return place_in_blocks(self.block_influence(), self.block_of_row, len(self.blocks))

    def whiten(self, coef: Array) -> Array:
        """Sets of coefficients, (k, n_blocks, width), as coordinates in the basis."""
        return (coef.transpose(1, 0, 2) @ self.to_basis.transpose(0, 2, 1)).transpose(1, 0, 2)

    def reach(self, states: States) -> Array:
        """The most that each Q moves when its block moves a unit distance in the basis."""
        coordinates = states.product(self.to_coef)
        return np.sqrt(np.einsum("nap,nap->na", coordinates, coordinates))

    def block_norms(self, values: Array) -> Array:
        """The length of each column of ``values`` within each block, (n_blocks, m)."""
        return np.array([np.linalg.norm(values[rows], axis=0) for rows in self.blocks])
