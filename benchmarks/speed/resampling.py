"""WIS with a bootstrap interval, from arrays."""

from importlib import import_module
from importlib.util import find_spec

import numpy as np

from benchmarks.speed.case import Case
from skclinrl import bootstrap, percentile_bounds, weighted_importance_sampling

N_STEPS, N_ACTIONS = 101, 75


def cases(scale=1.0):
    if find_spec("scope_rl"):
        import_module("scope_rl.ope.discrete")  # it takes seconds, which are not the peer's work
    n_episodes, rng = max(50, round(4436 * scale)), np.random.default_rng(0)
    n_rows = n_episodes * N_STEPS
    # Propensities near 1 keep the peer's products of 101 of them from vanishing.
    propensity = rng.uniform(0.8, 0.9, n_rows)
    actions = rng.integers(N_ACTIONS, size=n_rows)
    chosen = propensity * rng.uniform(0.9, 1.1, n_rows)
    proba = np.repeat((1 - chosen[:, None]) / (N_ACTIONS - 1), N_ACTIONS, axis=1)
    proba[np.arange(n_rows), actions] = chosen
    rewards = np.zeros(n_rows)
    rewards[N_STEPS - 1 :: N_STEPS] = 0.8 - rng.poisson(0.8, n_episodes)

    def ours():
        log_ratios = np.log(proba[np.arange(n_rows), actions] / propensity)
        estimate = weighted_importance_sampling(log_ratios, rewards, np.full(n_episodes, N_STEPS))
        return percentile_bounds(bootstrap(estimate, 1000, random_state=0), 0.95)

    def peer():
        from scope_rl.ope.discrete import SelfNormalizedTIS

        settings = {"alpha": 0.1, "n_bootstrap_samples": 1000, "random_state": 0}
        interval = SelfNormalizedTIS().estimate_interval(
            N_STEPS, actions, rewards, propensity, proba, **settings
        )
        return tuple(interval.values())[1:]

    def agree(ours, theirs):
        gap = np.abs(np.subtract(ours, theirs)).max() / (ours[1] - ours[0])
        if gap > 0.15:
            raise AssertionError(f"The intervals differ: {ours} and {theirs}.")
        return "within 15% of the width; the peer does not renormalise resamples"

    yield Case("WIS with 1,000 resamples", "SCOPE-RL's SNTIS interval", 3.0, ours, peer, agree)
