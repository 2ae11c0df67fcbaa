import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skclinrl import AdvantageWeightedRegression
from skclinrl.learners.search.actor_critic import advantage_weights, supported_ratios
from skclinrl.learners.search.critic import StateValues, accumulate_backwards
from skclinrl.trajectories.view import read_episodes
from tests.learners.search_problems import delayed_table, one_step, share_right, threshold_table


def test_backward_accumulation_equals_a_loop():
    terms, carry = np.random.default_rng(0).normal(size=(2, 50))
    expected = terms.copy()
    for t in reversed(range(49)):
        expected[t] += carry[t] * expected[t + 1]
    assert_allclose(accumulate_backwards(terms, carry), expected)


@pytest.mark.parametrize("trace_decay", [0.0, 1.0])
@pytest.mark.parametrize(("chance", "censor"), [(0.5, 0.0), (0.9, 0.0), (0.5, 0.5)])
def test_the_critic_finds_a_policys_true_values(trace_decay, chance, censor):
    X, y = delayed_table(4000, censor=censor)
    episodes = read_episodes(y)
    ratios = np.where(episodes.actions == 1, chance, 1 - chance) / 0.5
    everyone, rng = np.ones(len(X), dtype=bool), np.random.default_rng(0)
    critic = StateValues(X.to_numpy(), episodes, everyone, 0.9, trace_decay, rng)
    critic.advantages(ratios)
    payment = 3 * 0.9 ** (2 - X["stage"])
    truth = np.where(X["stage"] == 0, chance * (payment - 1), X["invested"] * payment)
    assert_allclose(critic.values, truth, atol=0.06)


def test_later_turns_find_a_risk_that_pays_only_with_good_follow_up():
    rng = np.random.default_rng(0)
    risk, follow_up = rng.integers(2, size=(2, 3000))
    table = pd.DataFrame(
        {
            "stay": np.repeat(np.arange(3000), 2),
            "state": np.column_stack(
                [np.full(3000, "start"), np.where(risk, "risky", "safe")]
            ).ravel(),
            "drug": np.column_stack([risk, follow_up]).ravel(),
            "reward": np.column_stack([0 * risk, risk * np.where(follow_up, 2, -3)]).ravel(),
            "p": 0.5,
        }
    )
    X, y = one_step(table, episode="stay")
    first, last = (
        AdvantageWeightedRegression(max_iter=turns, random_state=0).fit(X, y).predict_proba(X[:1])
        for turns in (1, 3)
    )
    assert first[0, 1] < 0.4 and last[0, 1] > 0.6


def test_temperature_sets_how_far_the_policy_moves():
    X, y = one_step(threshold_table())
    shares = [
        share_right(AdvantageWeightedRegression(temperature=t, random_state=0).fit(X, y))
        for t in (100, 2, 0.5)
    ]
    assert shares[0] == pytest.approx(0.5, abs=0.03)
    assert np.all(np.diff(shares) > 0.1)


def test_one_step_problems_settle_early():
    learner = AdvantageWeightedRegression(max_iter=20, random_state=0)
    assert learner.fit(*one_step(threshold_table())).n_iter_ == 2


def test_weights_are_capped_and_ratios_stay_evaluable():
    noise = np.random.default_rng(0).normal(size=10_001)
    weights = advantage_weights(np.append(noise, 0), 0.1, 20)
    assert weights.mean() == pytest.approx(1)
    assert weights.max() / weights[-1] == pytest.approx(20)
    ratios = supported_ratios(noise, horizon=100)
    assert (ratios.mean(), 100 * ratios.var()) == pytest.approx((1, 1))


@pytest.mark.parametrize(("name", "value"), [("temperature", 0), ("max_weight", 0.5)])
def test_bad_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        AdvantageWeightedRegression(**{name: value}).fit(*one_step(threshold_table(30)))
