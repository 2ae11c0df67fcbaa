"""Near ties at later stages, where the maximum over actions has a kink.

With more than two actions, a patient is near a tie if any rival is near the best action.
"""

import numpy as np

from skclinrl._typing import Array
from skclinrl.preferences.design import States
from skclinrl.preferences.resampling import Fitted

_CHI2_999 = 10.827566170662733  # the 0.999 quantile, with one degree of freedom
_XI = 0.1


def gap_variances(states: States, covariance: Array) -> Array:
    """The variance of the gap between each two actions' Q, (n_actions, n_actions, n_rows)."""
    n_rows, n_actions = states.allowed.shape
    rows = np.arange(n_rows)
    variances = np.zeros((n_actions, n_actions, n_rows))
    for one, other in zip(*np.triu_indices(n_actions, 1), strict=True):
        gap = states.joint(rows, np.full(n_rows, one)) - states.joint(rows, np.full(n_rows, other))
        variances[one, other] = np.einsum("np,np->n", gap @ covariance, gap)
    return variances + variances.transpose(1, 0, 2)


def near_ties(q: Array, margins: Array) -> Array:
    """Whether a rival is within its margin of the best action, (n_rows, m).

    ``q`` has shape (n_actions, n_rows, m), and ``margins`` that of :func:`gap_variances`.
    """
    gaps = q.max(axis=0) - q
    near = np.zeros(q.shape[1:], dtype=bool)
    for action, margin in enumerate(margins):
        near |= (gaps[action] == 0) & (gaps < margin[..., None]).any(axis=0)
    return near


def tie_margins(states: States, covariance: Array, threshold: float) -> Array:
    """The gaps whose square is ``threshold`` times their variance."""
    return np.sqrt(np.maximum(threshold * gap_variances(states, covariance), 0))


def resample_size(chain: list[Fitted], covariances: list[Array]) -> int:
    """The m of m-out-of-n (Chakraborty, Laber and Zhao, 2013).

    It falls from n as more of the first stage's decisions lead on to a near tie.
    """
    tied = np.zeros(0, dtype=bool)
    for step in range(len(chain) - 1, 0, -1):
        states = chain[step].stage.states
        q = states.q(chain[step].coef[..., None]).transpose(1, 0, 2)
        near = near_ties(q, tie_margins(states, covariances[step], _CHI2_999))[:, 0]
        near[: len(tied)] |= tied
        tied = chain[step - 1].stage.continuation(near)
    share = tied.sum() / len(chain[0].patients)
    return int(chain[0].n_patients ** ((1 + _XI * (1 - share)) / (1 + _XI)) + 1e-9)
