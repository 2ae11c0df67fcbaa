"""Fitted Q evaluation, on the ridge solver that fitted Q iteration uses."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_banded
from scipy.sparse.linalg import LinearOperator, gmres

from skclinrl._typing import Array, Seed
from skclinrl.evaluation.design import Design
from skclinrl.evaluation.estimators import Estimate, mean_of
from skclinrl.evaluation.ridge import ActionRidge
from skclinrl.evaluation.weights import steps_of
from skclinrl.preprocessing.basis import fit_basis
from skclinrl.trajectories.splitting import assign_folds

_N_FOLDS = 3
_N_COMPONENTS = 128
#: Light, because noise averages out over the states and shrinkage does not.
_L2_PENALTY, _SHARED = 3.0, 0.1


class FittedQ(NamedTuple):
    """Cross-fitted values of a policy on each row, and the estimate that they give."""

    q: Array  # of the logged action
    own: Array  # the sum over actions of `proba` times Q
    estimate: Estimate


def fitted_q_evaluation(
    features: Array,
    actions: Array,
    rewards: Array,
    lengths: Array,
    proba: Array,
    *,
    log_ratios: Array | None = None,
    patients: Array | None = None,
    gamma: float = 1.0,
    random_state: Seed = 0,
) -> FittedQ:
    """Solve a policy's Bellman equation by ridge regression, never predicting a fitted patient.

    Parameters
    ----------
    features : ndarray of shape (n_rows, n_features)
    actions : ndarray of shape (n_rows,)
        Columns of ``proba``, or -1 on a censored last row.
    rewards : ndarray of shape (n_rows,)
    lengths : ndarray of shape (n_episodes,)
    proba : ndarray of shape (n_rows, n_actions)
        The policy. Where a row sums to less than 1, the clinicians decide the rest.
    log_ratios : ndarray of shape (n_rows,), optional
        If given, targets follow the logged episode for as long as the policy would have (Retrace).
        That leans less on the features being a full state, and is right for any ratios.
    patients : ndarray of shape (n_episodes,), optional
        Codes from 0.
    gamma : float, default=1.0
    random_state : int, default=0
        For the Fourier features.
    """
    n_rows, steps = len(actions), steps_of(lengths)
    features = np.column_stack([features, np.log1p(steps)])
    basis = fit_basis(
        "rbf", features, features, n_components=_N_COMPONENTS, random_state=random_state
    )
    patients = np.arange(len(lengths)) if patients is None else patients
    folds = np.repeat(assign_folds(patients, _N_FOLDS), lengths)

    # A censored row has no logged action to defer to, so the policy alone values it.
    proba, censored = proba.copy(), actions < 0
    share = proba.sum(axis=1)
    proba[censored] += (1 - share[censored, None]) / proba.shape[1]
    deferred = np.where(censored, 0, 1 - share)
    carried = np.where(np.roll(steps, -1) > 0, gamma, 0.0)  # from the next row into this one
    traces = np.zeros(n_rows) if log_ratios is None else np.exp(np.minimum(log_ratios, 0))
    traces[censored] = 0
    bands = np.stack([-np.roll(carried, 1) * traces, np.ones(n_rows)])

    def backed_up(increments: Array) -> Array:
        return solve_banded((0, 1), bands, increments, check_finite=False)

    def fit_without(fold: int) -> tuple[Array, Array]:
        fitted = np.where(folds == fold, -1, actions)
        design = Design(basis, features, features, fitted, proba.shape[1])
        ridge = ActionRidge(design, _L2_PENALTY, shared=_SHARED)

        def predict(targets: Array) -> tuple[Array, Array]:
            values = design.predict(ridge.solve(targets))[design.state_of_row]
            return values[np.arange(n_rows), actions], np.einsum("ij,ij->i", values, proba)

        def residual(targets: Array) -> Array:
            q, own = predict(targets)
            return targets - backed_up(carried * np.roll(own + (deferred - traces) * q, -1))

        # The targets solve a linear system, which GMRES does in far fewer passes than iterating.
        system = LinearOperator((n_rows, n_rows), residual, dtype=float)
        return predict(gmres(system, backed_up(rewards), rtol=1e-3, restart=50, maxiter=4)[0])

    q, own = np.empty(n_rows), np.empty(n_rows)
    for fold in range(_N_FOLDS):
        held = folds == fold
        q[held], own[held] = (values[held] for values in fit_without(fold))
    estimate = mean_of((own + deferred * q)[steps == 0])
    return FittedQ(np.where(censored, 0, q), own * np.where(censored, share, 1), estimate)
