import numpy as np
import pytest
from scipy import stats

import skclinrl
from skclinrl import (
    bca_bounds,
    bootstrap,
    percentile_bounds,
    student_bounds,
    weighted_importance_sampling,
)


def reference(name, ratios, rewards, q, v, gamma, clip):
    """The textbook sums, over lists of episodes."""
    n, total = len(ratios), 0.0

    def weights(t):
        return np.array([1.0 if t < 0 else np.clip(np.prod(r[: t + 1]), *clip) for r in ratios])

    def mean(w, values):
        return w @ values / (w.sum() if "weighted" in name else n)

    def at(values, t):
        return np.array([episode[t] if t < len(episode) else 0 for episode in values])

    horizon = max(map(len, ratios))
    for t in range(horizon):
        whole = not name.startswith("per_decision") and "robust" not in name
        total += gamma**t * mean(weights(horizon if whole else t), at(rewards, t))
        if "robust" in name:
            total += gamma**t * (mean(weights(t - 1), at(v, t)) - mean(weights(t), at(q, t)))
    return total


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "name",
    [
        "importance_sampling",
        "weighted_importance_sampling",
        "per_decision_importance_sampling",
        "per_decision_weighted_importance_sampling",
        "doubly_robust",
        "weighted_doubly_robust",
    ],
)
def test_each_estimator_equals_its_formula(name, seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 6, 12)
    log_ratios, rewards, q, v = rng.normal(size=(4, lengths.sum()))
    log_ratios[rng.random(len(q)) < 0.1] = -np.inf
    gamma, clip = rng.choice([1, 0.8]), (0.3, 2.0) if seed % 2 else None
    model = (q, v) if "robust" in name else ()
    estimate = getattr(skclinrl, name)(log_ratios, rewards, lengths, *model, gamma=gamma, clip=clip)
    episodes = [np.split(a, np.cumsum(lengths)[:-1]) for a in (np.exp(log_ratios), rewards, q, v)]
    assert estimate.value == pytest.approx(reference(name, *episodes, gamma, clip or (0, np.inf)))


def test_fading_weights_by_hand_and_with_full_memory():
    log_ratios, lengths = np.log([3.0, 2.0, 1.0, 1.0]), np.array([2, 2])
    data = log_ratios, np.array([0.0, 1.0, 0.0, 0.0]), lengths, np.zeros(4), np.zeros(4)
    weight = 2 * (0.5 * 3 + 0.5)
    assert skclinrl.fading_doubly_robust(*data, memory=0.5).value == pytest.approx(
        weight / (weight + 1)
    )
    assert skclinrl.fading_doubly_robust(*data, memory=1).value == pytest.approx(6 / 7)


@pytest.mark.parametrize("log_ratio", [-2.0, 2.0])
def test_weights_far_beyond_floating_point_still_normalise(log_ratio):
    log_ratios, rewards = np.full(6000, log_ratio), np.zeros(6000)
    log_ratios[0] += np.log(3)
    rewards[2999] = 1
    estimate = weighted_importance_sampling(log_ratios, rewards, np.array([3000, 3000]))
    assert estimate.value == pytest.approx(0.75)


def test_bad_arrays_are_refused():
    with pytest.raises(ValueError, match="add up"):
        weighted_importance_sampling(np.zeros(3), np.zeros(3), np.array([2, 2]))
    with pytest.raises(ValueError, match="zero propensities"):
        weighted_importance_sampling(np.array([np.inf]), np.zeros(1), np.array([1]))


@pytest.fixture(scope="module")
def skewed():
    rng = np.random.default_rng(0)
    weights, returns = rng.lognormal(0, 0.5, 60), rng.exponential(size=60) ** 2
    return (
        weights,
        returns,
        weighted_importance_sampling(np.log(weights), returns, np.ones(60, int)),
    )


@pytest.mark.parametrize("method", ["percentile", "BCa"])
def test_bootstrap_bounds_agree_with_scipy(skewed, method):
    weights, returns, estimate = skewed
    theirs = stats.bootstrap(
        (weights, returns),
        lambda w, r, axis: (w * r).sum(axis) / w.sum(axis),
        paired=True,
        confidence_level=0.9,
        n_resamples=40_000,
        method=method,
        random_state=0,
    )
    resamples = bootstrap(estimate, 40_000, random_state=0)
    ours = bca_bounds(estimate, resamples) if method == "BCa" else percentile_bounds(resamples)
    assert ours == pytest.approx(tuple(theirs.confidence_interval), abs=0.1 * theirs.standard_error)


def test_student_bounds_are_the_t_interval_for_equal_weights(skewed):
    returns = skewed[1]
    estimate = weighted_importance_sampling(np.zeros(60), returns, np.ones(60, int))
    expected = stats.ttest_1samp(returns, 0).confidence_interval(0.9)
    assert student_bounds(estimate) == pytest.approx(tuple(expected))


def test_copies_of_a_patient_add_no_evidence(skewed):
    weights, returns, estimate = skewed
    copies = weighted_importance_sampling(
        np.tile(np.log(weights), 4), np.tile(returns, 4), np.ones(240, int)
    )
    patients = np.tile(np.arange(60), 4)
    assert student_bounds(copies, patients=patients) == pytest.approx(student_bounds(estimate))
    np.testing.assert_allclose(
        bootstrap(copies, patients=patients, random_state=0), bootstrap(estimate, random_state=0)
    )
