"""The adaptive interval's inner maximum, solved exactly as a mixed-integer program."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from skclinrl.preferences.adaptive import KinkTerm, upper_quantiles
from skclinrl.preferences.intervals import fitted_chain
from skclinrl.preferences.resampling import pass_on, resample, sandwich


def maximise(weights, offsets, slopes):
    """max over x in [-1, 1]^d of sum_i weights[i] * max_a (offsets[i, a] + slopes[i, a] @ x)."""
    n_terms, n_actions, d = slopes.shape
    n_lines = n_terms * n_actions
    big = 2 * (np.abs(offsets) + np.abs(slopes).sum(axis=2)).max()
    term_of_line = np.repeat(np.eye(n_terms), n_actions, axis=0)
    # The variables are x, each term's maximum, and which line attains it.
    above = np.hstack([-slopes.reshape(n_lines, d), term_of_line, np.zeros((n_lines, n_lines))])
    chosen = np.hstack([np.zeros((n_lines, d + n_terms)), np.eye(n_lines)])
    sizes = [d, n_terms, n_lines]
    result = milp(
        -np.concatenate([np.zeros(d), weights, np.zeros(n_lines)]),
        integrality=np.concatenate([np.zeros(d + n_terms), np.repeat(weights > 0, n_actions)]),
        bounds=Bounds(np.repeat([-1, -big, 0], sizes), np.repeat([1, big, 1], sizes)),
        constraints=[
            LinearConstraint(above, lb=offsets.ravel()),
            LinearConstraint(above + big * chosen, ub=offsets.ravel() + big),
            LinearConstraint(term_of_line.T @ chosen, 1, 1),
        ],
    )
    return -result.fun


def margins(model, contrast, n_bootstrap, tail, seed=0):
    """The plain, the searched and the exact adaptive margin of a two-stage model's contrast."""
    rng = np.random.default_rng(seed)
    first, last = chain = fitted_chain(model._solution, 0, np.ones(1))
    draws = resample(
        chain, 1, size=first.n_patients, n_bootstrap=n_bootstrap, rng=rng, n_jobs=None, verbose=0
    )
    errors = contrast @ (draws[0] - first.coef[..., None]).reshape(-1, n_bootstrap)
    term = KinkTerm.of(last, sandwich(chain, 1)[1], draws[1], rng)
    on_rows, _ = pass_on(first, last, 1, contrast[None])
    searched = upper_quantiles(errors[None], [term], [on_rows], tail)[0]

    shift, near, observed = term.draws(slice(None), slice(None))
    q, axes, exact = term.q[..., 0].T, term.axes.transpose(1, 0, 2), errors.copy()
    for draw in range(n_bootstrap):
        weights = term.merge(on_rows)[0] * near[:, draw]
        if (used := weights != 0).any():
            offsets = np.vstack([(q + shift[..., draw].T)[used], q[used]])
            both = np.append(weights[used], -weights[used])
            exact[draw] += maximise(both, offsets, np.vstack([axes[used]] * 2))
            exact[draw] -= weights @ observed[:, draw]
    return np.quantile(errors, 1 - tail), searched, np.quantile(exact, 1 - tail)
