"""The arithmetic of heads and objectives, against references written from the formulas."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from skclinrl import make_trajectories, split_actions
from skclinrl.learners.search.heads import make_head
from skclinrl.learners.search.likelihood import (
    Decisions,
    Parameters,
    fit_weighted,
    log_likelihood,
    state_blind,
)
from skclinrl.learners.search.objectives import StepwiseGain, WeightedReturn, lower_bound, temper
from skclinrl.learners.search.population import Departures
from skclinrl.trajectories.actions import match_labels
from skclinrl.trajectories.view import read_episodes

LAYOUTS = {
    "binary": ("factored", ["a"]),
    "softmax": ("factored", ["level"]),
    "sigmoids": ("factored", ["a", "b", "c", "d", "e"]),
    "independent": ("independent", ["a", "b", "c"]),
    "joint softmax": ("softmax", ["a", "b", "c"]),
    "levels": ("factored", ["a", "level"]),
    "doses": ("factored", ["rate", "volume"]),
    "mixed": ("factored", ["a", "c", "rate"]),
}


def logged(layout, n=1500):
    kind, action = LAYOUTS[layout]
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(2, size=(n, 5)), columns=list("abcde"))
    table = table.assign(
        b=table["b"] * (1 - table["a"]),
        level=rng.integers(4, size=n),
        rate=rng.normal(50, 10, n),
        volume=rng.normal(2, 0.1, n),
        reward=0.0,
    )
    doses = [name for name in action if name in ("rate", "volume")]
    _, y = make_trajectories(table, action=action, reward="reward", continuous=doses)
    episodes = read_episodes(y)
    head = make_head(kind, episodes)
    features = np.column_stack([np.ones(n), rng.normal(size=(n, 3))]).astype(np.float32)
    actions = match_labels(episodes.classes, head.classes)[episodes.actions]
    standard = head.standardise(episodes.doses).astype(np.float32)
    decisions = Decisions(head, features, actions, standard)
    coef, offsets = (rng.normal(0, 0.2, part.shape) for part in state_blind(decisions))
    return decisions, episodes.doses, Parameters(coef, offsets * (not head.independent))


def reference_log_density(decisions, doses, parameters):
    head, actions = decisions.head, decisions.actions
    outputs = decisions.features.astype(float) @ parameters.coef.T
    proba = softmax(outputs[:, : head.n_logits] @ head.codes.T + parameters.offsets[0], axis=1)
    shifted = outputs[:, head.n_logits :] + parameters.offsets[1:, actions].T
    mean, log_spread = np.split(shifted, 2, axis=1)
    scale = head.dose_scale
    densities = norm.logpdf(doses, head.dose_centre + scale * mean, scale * np.exp(log_spread))
    return np.log(proba[np.arange(len(actions)), actions]) + densities.sum(axis=1)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_population_ratios_equal_one_candidate_at_a_time(layout):
    decisions, doses, start = logged(layout)
    tilts = np.random.default_rng(1).normal(0, 0.1, (9, *start.coef.shape))
    base = reference_log_density(decisions, doses, start)
    assert_allclose(decisions.log_density(start), base, rtol=1e-4, atol=1e-5)
    expected = [
        reference_log_density(decisions, doses, start._replace(coef=start.coef + tilt)) - base
        for tilt in tilts
    ]
    found = Departures(decisions, start).log_ratios(tilts, slice(7, 1500))
    assert_allclose(found, np.transpose(expected)[7:], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("layout", ["softmax", "sigmoids", "mixed"])
def test_gradients_equal_finite_differences(layout, known):
    decisions, _, at = logged(layout, n=200)
    decisions = Decisions(**vars(decisions) | {"features": decisions.features.astype(float)})
    rng = np.random.default_rng(2)
    weights = rng.exponential(size=200)
    propensity = decisions.log_density(at) + rng.normal(0, 2, 200) if known else None
    _, by_coef, by_offsets = log_likelihood(decisions, at, weights, propensity)
    step = [rng.normal(0, 1e-6, part.shape) for part in at]
    moved = (Parameters(at.coef + s * step[0], at.offsets + s * step[1]) for s in (1, -1))
    up, down = (log_likelihood(decisions, each, weights, propensity)[0] for each in moved)
    slope = np.sum(by_coef * step[0]) + np.sum(by_offsets * step[1])
    assert (up - down) / 2 == pytest.approx(slope, rel=1e-4)


def test_independent_head_is_a_product_of_sigmoids_over_every_combination():
    decisions, _, parameters = logged("independent")
    columns = split_actions(decisions.head.classes).to_numpy()
    assert sorted(map(tuple, columns)) == list(product((0, 1), repeat=3))
    chance = expit(decisions.features @ parameters.coef.T)[:, None]
    expected = np.where(decisions.head.codes, chance, 1 - chance).prod(axis=2)
    assert_allclose(decisions.distribution(parameters).proba.T, expected, atol=1e-6)


def test_weighted_fit_equals_logistic_regression():
    decisions, _, _ = logged("softmax")
    rng = np.random.default_rng(3)
    weights = np.exp(0.4 * decisions.features[:, 1] * (decisions.actions - 1.5)) * rng.random(1500)
    ours = decisions.distribution(fit_weighted(decisions, weights)).proba.T
    X = decisions.features[:, 1:]
    peer = LogisticRegression(C=1e6, tol=1e-8).fit(X, decisions.actions, sample_weight=weights)
    assert_allclose(ours, peer.predict_proba(X), atol=0.01)


@pytest.mark.parametrize("mixing", [1.0, 0.3])
def test_objectives_equal_loops_over_episodes(mixing):
    decisions, doses, start = logged("sigmoids", n=6000)
    rng = np.random.default_rng(4)
    offsets = np.unique(np.r_[0, rng.integers(6000, size=900), 6000])
    returns, advantages = rng.normal(size=len(offsets) - 1), rng.normal(size=6000)
    mismatch, tilt = rng.normal(0, 0.1, 6000), rng.normal(0, 0.1, start.coef.shape)
    ratios = np.exp(
        reference_log_density(decisions, doses, start._replace(coef=start.coef + tilt))
        - reference_log_density(decisions, doses, start)
    )
    departures = Departures(decisions, start)

    def by_episode(values):
        return np.split(values, offsets[1:-1])

    weights = [np.prod(r) for r in by_episode(mixing * ratios * np.exp(mismatch) + 1 - mixing)]
    objective = WeightedReturn(departures, offsets, mismatch, returns, mixing)
    scores = objective(np.stack([tilt, 1e4 * tilt]))
    assert scores[0] == pytest.approx(np.average(returns, weights=weights), abs=1e-5)
    assert scores[1] == -np.inf

    paths = [np.cumprod(np.r_[1, r]) for r in by_episode(mixing * ratios + 1 - mixing)]
    gains = np.array([np.diff(w) @ a for w, a in zip(paths, by_episode(advantages), strict=True)])
    expected = gains.mean() - 0.5 * gains.std() / np.sqrt(len(gains))
    expected /= max(1, np.mean([w[-1] for w in paths]))
    found = StepwiseGain(departures, offsets, advantages, mixing)(tilt[None])
    assert found[0] == pytest.approx(expected, abs=1e-5)


def test_no_collapse_of_the_weights_beats_the_clinicians_bound():
    returns = np.sort(np.random.default_rng(5).exponential(size=1000))[::-1]
    rank = np.arange(1000)
    honest = lower_bound(np.zeros((1000, 1)), returns)[0]
    assert returns.mean() - 0.1 < honest < returns.mean()
    onto_the_luckiest = [np.where(rank < k, np.log(1000 / k), -50) for k in (1, 2, 3)]
    all_but_vanished = [np.where(rank < k, -5, -50) for k in (10, 100, 500)]
    games = np.column_stack(onto_the_luckiest + all_but_vanished)
    assert (lower_bound(games, returns) < returns.min() + 0.01).all()
    real_gain = np.where(rank < 500, np.log(2), -50)[:, None]
    assert lower_bound(real_gain, returns)[0] > returns.mean() + 0.4


def test_tempering_spares_mild_weights_and_rescues_collapsed_ones():
    noise = np.random.default_rng(6).normal(size=1000)
    assert np.ptp(temper(0.5 * noise) - 0.5 * noise) < 1e-12
    weights = np.exp(temper(30 * noise - 400))
    assert weights.mean() == pytest.approx(1)
    assert 200 <= weights.sum() ** 2 / np.sum(weights**2) < 500
