"""CMA-ES through ``cma``'s ask and tell, with no files, output or global randomness."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from skclinrl._typing import Array
from skclinrl.learners.search.critic import AdvantageModel

#: Past this many coordinates a full covariance could not be learnt in the generations we run.
_MAX_FULL_COVARIANCE = 100


class SearchSpace:
    """Coordinates for tilts of the starting policy, scaled alike at any horizon.

    The first coordinate follows the natural gradient, which a random search in thousands of
    dimensions would take long to find. The others reach every coefficient, each as far as the
    advantage model is unsure of it. A unit of the first, or a standard normal draw of the rest,
    gives the episodes' log weights a standard deviation near 1.
    """

    def __init__(self, model: AdvantageModel, n_episodes: int):
        information = model.information / n_episodes
        length = np.einsum("kf,kfg,kg->", model.coef, information, model.coef)
        spread = np.sum(model.uncertainty * (information @ model.uncertainty))
        self._direction = model.coef / np.sqrt(length if length > 0 else 1)
        self._axes = model.uncertainty / np.sqrt(spread if spread > 0 else 1)
        self.size = 1 + model.coef.size

    def tilts(self, points: Array) -> Array:
        """Shape (n_points, n_outputs, n_features), for ``points`` of shape (n_points, size)."""
        free = points[:, 1:].T.reshape(*self._direction.shape, len(points))
        return (self._axes @ free).transpose(2, 0, 1) + points[:, :1, None] * self._direction


def make_strategy(size: int, sigma: float, population_size: int, rng: np.random.Generator) -> Any:
    """A ``cma`` strategy that starts at zero."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # cma warns on import where matplotlib is absent
        import cma

    options = {
        "popsize": population_size,
        "CMA_diagonal": size > _MAX_FULL_COVARIANCE,
        "randn": lambda *shape: rng.standard_normal(shape),
        "seed": np.nan,  # any other value reseeds numpy's global generator
        # From 300 dimensions the default step-size rule draws from the global generator too.
        "AdaptSigma": cma.sigma_adaptation.CMAAdaptSigmaCSA,
        "CMA_mirrors": 0,
        "verbose": -9,
        "verb_log": 0,
        "signals_filename": "",
    }
    return cma.CMAEvolutionStrategy(np.zeros(size), sigma, options)


def generations(
    objective: Callable[[Array], Array],
    space: SearchSpace,
    sigma: float,
    population_size: int,
    rng: np.random.Generator,
) -> Iterator[tuple[Array, float]]:
    """Yield each generation's mean tilt and best score, until the scores are all alike."""
    strategy = make_strategy(space.size, sigma, population_size, rng)
    while True:
        points = strategy.ask()
        scores = objective(space.tilts(np.array(points)))
        # Only ranks matter to CMA-ES, and unlike scores they are always finite.
        ranks = np.argsort(np.argsort(-scores, kind="stable")).astype(float)
        with warnings.catch_warnings():
            # cma remarks on steady progress along one coordinate, which the first is there for.
            warnings.filterwarnings("ignore", "elements of z2")
            strategy.tell(points, ranks.tolist())
        yield space.tilts(strategy.mean[None])[0], float(scores.max())
        if scores.min() == scores.max() > -np.inf:
            return
