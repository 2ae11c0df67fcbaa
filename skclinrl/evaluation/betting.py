"""A lower bound that holds at every sample size, by betting against each candidate mean."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

from skclinrl._typing import Array

#: The shares of capital at stake. Averaging over them avoids tuning one on the data.
_STAKES = 0.98 * 0.6 ** np.arange(14)


def betting_lower_bound(totals: Array, counts: Array, confidence_level: float) -> float:
    """A lower bound on the mean of non-negative values, which need have no upper limit.

    Each independent patient has ``counts`` values that add up to ``totals``. If a candidate mean
    were true, bets on the values exceeding it would be fair, and by Markov's inequality would
    rarely multiply the capital by ``1 / (1 - confidence_level)``.
    """

    def evidence(mean: float) -> float:
        payoffs = (totals / mean - counts) / counts.max()
        capital = [np.log1p(stake * payoffs).sum() for stake in _STAKES]
        return logsumexp(capital, b=1 / len(_STAKES)) + np.log1p(-confidence_level)

    observed = totals.sum() / counts.sum()
    if observed <= 1e-250 or evidence(1e-9 * observed) <= 0:
        return 0.0
    return float(brentq(evidence, 1e-9 * observed, observed, rtol=1e-9, xtol=1e-12 * observed))
