"""Exact KDE probabilities at the paper's size, beside scikit-learn and statsmodels."""

from functools import partial

import numpy as np
from scipy.special import softmax
from sklearn.pipeline import make_pipeline

from benchmarks.speed.case import Case
from skclinrl import CarryForwardImputer, KDEBehaviorPolicy, SigmaScaler
from skclinrl.datasets import make_ventilation

N_FEATURES, BANDWIDTH, LEAK = 18, 0.2, 0.01


def cases(scale: float = 1.0):
    X, y = make_ventilation(max(20, round(4436 * scale)), random_state=0)
    scaled = make_pipeline(CarryForwardImputer(), SigmaScaler()).fit_transform(X)
    states = np.ascontiguousarray(scaled.to_numpy()[:, :N_FEATURES])
    n_queries = max(200, round(10_000 * scale))
    # Queries are other patients' rows, in a random order so that any part of them is typical.
    train, queries = states[:-n_queries], np.random.default_rng(0).permutation(states[-n_queries:])
    actions = np.unique(y["action"].to_numpy()[:-n_queries], return_inverse=True)[1]
    n_actions = actions.max() + 1

    def ours():
        model = KDEBehaviorPolicy(bandwidth=BANDWIDTH, action_bandwidth=LEAK, max_exact_rows=None)
        return model.fit(train, actions).predict_proba(queries)

    def scikit_learn(n_rows, n_jobs=1, **settings):
        from joblib import Parallel, delayed
        from sklearn.neighbors import KernelDensity

        def log_sum(own):
            density = KernelDensity(bandwidth=BANDWIDTH, **settings)
            return density.fit(own).score_samples(queries[:n_rows]) + np.log(len(own))

        jobs = (delayed(log_sum)(train[actions == action]) for action in range(n_actions))
        shares = softmax(np.column_stack(Parallel(n_jobs)(jobs)), axis=1)
        return (1 - LEAK) * shares + LEAK * (1 - shares) / (n_actions - 1)

    def statsmodels():
        from statsmodels.nonparametric.kernel_density import KDEMultivariateConditional

        bandwidths = [LEAK] + [BANDWIDTH] * N_FEATURES
        peer = KDEMultivariateConditional(actions, train, "u", "c" * N_FEATURES, bw=bandwidths)
        return peer.pdf(np.arange(n_actions), np.repeat(queries[:1], n_actions, axis=0))[None]

    def agree(our_proba, peer_proba, share=1.0):
        errors = np.abs(our_proba[: len(peer_proba)] / peer_proba - 1).max(axis=1)
        error = np.quantile(errors, share)
        if not error < 1e-4:
            raise AssertionError(f"The probabilities differ by {error:.1e}, relative.")
        return f"within {error:.0e}, relative, on {share:.0%} of rows"

    work = f"Exact KDE probabilities, {n_queries:,} states against {len(train):,}"
    n_timed = n_queries // 10
    name, fraction = "one scikit-learn KernelDensity per action", n_timed / n_queries
    # One leaf is its fastest setting in 18 dimensions, where trees prune little, and its only
    # exact one: with more, rounding in the tree's bounds spoils sums in sparse regions.
    tuned = partial(scikit_learn, n_timed, n_jobs=-1, leaf_size=len(train))
    yield Case(work, f"{name}, tuned and in parallel", 80, ours, tuned, agree, fraction)
    plain, mostly_agree = partial(scikit_learn, n_timed), partial(agree, share=0.9)
    yield Case(work, f"{name}, as it comes", 80, ours, plain, mostly_agree, fraction)
    yield Case(work, "statsmodels", None, ours, statsmodels, agree, 1 / n_queries)
