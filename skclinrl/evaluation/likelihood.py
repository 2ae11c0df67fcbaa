"""The empirical-likelihood bound, which allows for episodes that the sample has not seen.

Importance weights have mean 1. The bound is the lowest mean outcome over all distributions that
respect this and that the sample does not reject. A distribution may use the observed episodes and
some unseen ones, which have extreme weights and the worst return. So weight that the sample is
missing is charged at the worst return, instead of being normalised away.
"""

from collections.abc import Callable

import numpy as np

from skclinrl._typing import Array

_BARRIERS = 10.0 ** -np.arange(1, 9.5, 2)
_MAX_NEWTON_STEPS = 40

#: Maps the observed points' slacks to a value, and to the gradient and curvature that they give.
_Objective = Callable[[Array, Array], tuple[float, Array, Array]]


def _maximise(objective: _Objective, points: Array, offsets: Array, n_seen: int) -> float:
    """Maximise ``objective - dual[0]``, concave, while ``offsets + points @ dual`` stays positive.

    Rows past ``n_seen`` only constrain. They are held off by a barrier that shrinks to nothing.
    """
    dual = np.zeros(points.shape[1])
    dual[0] = 1 - 2 * min(0, offsets.min())
    for barrier in _BARRIERS:

        def assess(dual: Array, barrier: float = barrier) -> tuple[float, float, Array, Array]:
            slack = offsets + points @ dual
            if slack.min() <= 0:
                return -np.inf, -np.inf, dual, dual
            scaled = points / slack[:, None]
            value, gradient, curvature = objective(slack[:n_seen], scaled[:n_seen])
            unseen = scaled[n_seen:]
            gradient = gradient + barrier * unseen.sum(axis=0)
            gradient[0] -= 1
            value -= dual[0]
            total = value + barrier * np.log(slack[n_seen:]).sum()
            return total, value, gradient, curvature + barrier * unseen.T @ unseen

        total, value, gradient, curvature = assess(dual)
        for _ in range(_MAX_NEWTON_STEPS):
            scale = 1 / np.sqrt(np.maximum(curvature.diagonal(), 1e-300))
            step = (
                scale
                * np.linalg.lstsq(
                    curvature * scale * scale[:, None], gradient * scale, rcond=1e-14
                )[0]
            )
            promised = gradient @ step
            if promised < 0.1 * barrier:
                break
            shrinking = -(points @ step) / (offsets + points @ dual)
            length = min(1.0, 0.99 / max(shrinking.max(), 0.5))
            while (trial := assess(dual + length * step))[0] < total and length > 1e-12:
                length /= 2
            if trial[0] <= total:
                break
            dual = dual + length * step
            total, value, gradient, curvature = trial
    return float(value)


def likelihood_lower_bound(
    outcomes: Array, weights: Array, unseen_outcomes: Array, unseen_weights: Array, quantile: float
) -> float:
    """A lower bound on the mean of ``outcomes``, given that each column of weights has mean 1.

    Parameters
    ----------
    outcomes : ndarray of shape (n,)
        Independent, such as weight times return.
    weights : ndarray of shape (n, k)
    unseen_outcomes, unseen_weights : ndarray of shapes (m,) and (m, k)
        Further points that are possible. Their weights must surround 1.
    quantile : float
        Of the normal or t distribution, at the one-sided confidence level.
    """
    n_seen = len(outcomes)
    points = np.vstack([weights, unseen_weights])
    points = np.column_stack([np.ones(len(points)), points - 1])

    def mean_log(slack: Array, scaled: Array) -> tuple[float, Array, Array]:
        return np.log(slack).mean(), scaled.mean(axis=0), scaled.T @ scaled / n_seen

    # The log likelihood per point that even the best distribution with mean weight 1 gives up.
    deficit = _maximise(mean_log, points, np.zeros(len(points)), n_seen) + 1
    log_shrink = -max(deficit, 0) - quantile**2 / (2 * n_seen)

    def shrunken_geometric_mean(slack: Array, scaled: Array) -> tuple[float, Array, Array]:
        mean, direction = np.exp(np.log(slack).mean() + log_shrink), scaled.mean(axis=0)
        centred = scaled - direction
        return mean, mean * direction, mean * centred.T @ centred / n_seen

    # This is the dual problem, so stopping short of its maximum could only widen the bound.
    centre = np.median(outcomes)
    spread = max(np.abs(outcomes - centre).mean(), 1e-9 * np.abs(unseen_outcomes - centre).max())
    if spread == 0:
        return float(centre)
    offsets = (np.append(outcomes, unseen_outcomes) - centre) / spread
    return float(centre + spread * _maximise(shrunken_geometric_mean, points, offsets, n_seen))
