"""Fitted Q iteration beside a loop over scikit-learn's Ridge, and beside d3rlpy's CQL."""

import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from benchmarks.d3rlpy_policy import D3rlpyPolicy
from benchmarks.speed.case import Case
from skclinrl import CarryForwardImputer, FittedQIteration, SigmaScaler
from skclinrl.datasets import ICUSepsis, load_icu_sepsis, make_ventilation

GAMMA, ALPHA = 0.9, 10.0
N_ITERATIONS, N_PEER_ITERATIONS = 50, 3


def plain_cases(scale: float):
    X, y = make_ventilation(max(30, round(4436 * scale)), random_state=0)
    X = make_pipeline(CarryForwardImputer(), SigmaScaler()).fit_transform(X).to_numpy()
    actions = np.unique(y["action"].to_numpy(), return_inverse=True)[1]
    rewards, running = y["reward"].to_numpy(), ~y["terminal"].to_numpy()

    def ours(max_iter=N_ITERATIONS):
        model = FittedQIteration(
            gamma=GAMMA,
            n_components=256 - X.shape[1],  # "rbf" adds the columns themselves
            l2_penalty=ALPHA,
            pessimism=0,
            min_support=0,
            max_iter=max_iter,
            tol=0,
            random_state=0,
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            return model.fit(X, y)

    # The peer is handed the same features, ready made; our time includes making them.
    early = ours(N_PEER_ITERATIONS)
    single = np.ascontiguousarray(early.basis_.columns(X))
    members = [np.flatnonzero(actions == action) for action in range(actions.max() + 1)]

    def ridge_loop(features, stacked=False):
        targets = rewards
        for _ in range(N_PEER_ITERATIONS):
            models = [Ridge(alpha=ALPHA).fit(features[rows], targets[rows]) for rows in members]
            if stacked:
                q = features @ np.column_stack([model.coef_ for model in models])
                q += [model.intercept_ for model in models]
            else:
                q = np.column_stack([model.predict(features) for model in models])
            targets = rewards + GAMMA * running * np.roll(q.max(axis=1), -1)
        return q

    def agree(_, peer_q):
        error = np.abs(early.decision_function(X) - peer_q).max()
        if not error < 1e-3:
            raise AssertionError(f"The Q-values differ by {error:.1e}.")
        return f"Q within {error:.0e} after {N_PEER_ITERATIONS} iterations"

    work = f"{N_ITERATIONS} iterations of plain FQI, {len(X):,} rows by 256 features"
    fraction = N_PEER_ITERATIONS / N_ITERATIONS
    loop = partial(ridge_loop, single.astype(float))
    yield Case(work, "a loop over scikit-learn's Ridge", 30, ours, loop, agree, fraction)
    tuned = partial(ridge_loop, single, stacked=True)
    name = "the same in single precision, with one product in place of predict"
    yield Case(work, name, None, ours, tuned, agree, fraction)


def sepsis_case(scale: float):
    n_episodes, n_steps = max(200, round(5000 * scale)), max(100, round(10_000 * scale))
    X, y = load_icu_sepsis(n_episodes, random_state=101)
    y = y.drop(columns="propensity")

    def agree(our_policy, peer_policy):
        ours, theirs = (ICUSepsis().value(policy) for policy in (our_policy, peer_policy))
        if scale >= 1 and not ours > theirs:
            raise AssertionError(f"Our policy is no better: {ours:.3f} against {theirs:.3f}.")
        return f"true survival {ours:.3f} against {theirs:.3f}"

    return Case(
        f"Default FQI, ICU-Sepsis, {n_episodes:,} episodes",
        f"d3rlpy CQL, {n_steps:,} steps",
        10,
        lambda: FittedQIteration(random_state=0).fit(X, y),
        lambda: D3rlpyPolicy("CQL", n_steps).fit(X, y),
        agree,
    )


def cases(scale: float = 1.0):
    yield from plain_cases(scale)
    yield sepsis_case(scale)
