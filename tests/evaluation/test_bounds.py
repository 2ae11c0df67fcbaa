from itertools import product

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from statsmodels.emplike.descriptive import DescStatUV

from skclinrl import KDEBehaviorPolicy, OverlapWarning, WISEvaluator
from skclinrl.evaluation.betting import betting_lower_bound
from skclinrl.evaluation.likelihood import likelihood_lower_bound
from skclinrl.evaluation.sensitivity import lowest_weighted_mean
from tests.problems import Fixed, build, ward, ward_table

pytestmark = pytest.mark.filterwarnings("ignore::skclinrl.OverlapWarning")
DRUG, NONE = Fixed(drug=1.0, none=0.0), Fixed(drug=0.0, none=1.0)


def evaluate(policy, X, y, *model, **options):
    return WISEvaluator(policy, *model, **options).fit(X, y).evaluate(X, y)


def test_without_weights_the_likelihood_bound_is_owens():
    values = np.random.default_rng(0).exponential(size=80)
    nothing = np.empty((80, 0)), np.array([values.min()]), np.empty((1, 0))
    ours = likelihood_lower_bound(values, *nothing, stats.norm.ppf(0.95))
    assert ours == pytest.approx(DescStatUV(values).ci_mean(sig=0.1)[0], rel=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_the_likelihood_bound_solves_its_primal_problem(seed):
    rng = np.random.default_rng(seed)
    n, ceiling = 12, rng.choice([6.0, 40.0])
    seen = rng.uniform(0, rng.choice([1.2, 2.0, 3.0]), n)
    weights = np.append(seen, [0, ceiling])
    outcomes = weights * np.append(rng.random(n), [0, 0])

    def solve(objective, start, *constraints):
        moments = {"type": "eq", "fun": lambda q: [q.sum() - 1, q @ weights - 1]}
        settings = {"method": "SLSQP", "options": {"ftol": 1e-12, "maxiter": 999}}
        bounds = [(1e-9, 1)] * n + [(0, 1)] * 2
        constraints = [moments, *constraints]
        return optimize.minimize(
            objective, start, bounds=bounds, constraints=constraints, **settings
        )

    best = solve(lambda q: -np.log(q[:n]).sum(), np.full(n + 2, 1 / (n + 2)))
    plausible = {"type": "ineq", "fun": lambda q: np.log(q[:n]).sum() + best.fun + 1.645**2 / 2}
    ours = likelihood_lower_bound(
        outcomes[:n], seen[:, None], outcomes[n:], weights[n:, None], 1.645
    )
    assert ours == pytest.approx(solve(lambda q: q @ outcomes, best.x, plausible).fun, abs=1e-5)


def test_the_betting_bound_holds_on_tiny_skewed_samples_and_closes_in_on_large_ones():
    rng = np.random.default_rng(0)
    small = [betting_lower_bound(rng.exponential(size=8), np.ones(8), 0.9) for _ in range(100)]
    assert np.mean(np.array(small) <= 1) >= 0.9
    assert 0.95 < betting_lower_bound(rng.exponential(size=20_000), np.ones(20_000), 0.9) < 1


def test_the_default_bound_holds_where_the_bootstrap_does_not():
    held = {"likelihood": 0, "bootstrap": 0}
    for seed, bound in product(range(40), held):
        X, y = ward(300, seed, steps=1, confounding=4.0)
        held[bound] += evaluate(NONE, X, y, bound=bound, random_state=0).lower_bound <= 0
    assert held["likelihood"] >= 38
    assert held["bootstrap"] <= 32


def test_with_mild_weights_the_default_is_about_as_tight_as_the_bootstrap():
    X, y = ward(1000, 0, steps=1, confounding=0.0)
    ours, theirs = (
        evaluate(DRUG, X, y, mixing=0.5, bound=bound, n_bootstrap=4000, random_state=0)
        for bound in ("likelihood", "bootstrap")
    )
    assert ours.upper_bound - ours.lower_bound < 1.15 * (theirs.upper_bound - theirs.lower_bound)
    assert ours.gain_shown
    assert ours.gain_lower_bound > ours.lower_bound - ours.behavior_value  # pairing pays


@pytest.mark.parametrize("bound", ["likelihood", "betting", "bootstrap", "bca", "t"])
@pytest.mark.parametrize("method", ["wis", "is", "pdwis", "pdis", "wdr", "dr", "fdr", "fqe"])
def test_every_method_and_bound_finds_the_true_value(method, bound):
    X, y = ward(3000, 1, confounding=0.3)
    options = {"confidence_level": 0.999, "random_state": 0}
    result = evaluate(DRUG, X, y, mixing=0.6, method=method, bound=bound, **options)
    assert result.value == pytest.approx(1.2, abs=0.15)
    assert 0.3 < result.lower_bound < 1.2 < result.upper_bound < 2.1
    assert result.gain_lower_bound < 0.45 < result.gain_upper_bound


@pytest.mark.parametrize(
    "model", [KDEBehaviorPolicy(bandwidth=1.5, action_bandwidth=0.01), DummyClassifier()]
)
def test_a_poor_model_of_the_clinicians_cannot_make_a_useless_drug_matter(model):
    train, test = (ward(1500, s, steps=1, effect=0, confounding=1.5, n_features=18) for s in (0, 1))
    evaluator = WISEvaluator(NONE, model).fit(*train)
    with pytest.warns(OverlapWarning, match="unbalanced"):
        result = evaluator.evaluate(*test)
    assert result.gain > 0.15
    assert result.gain_lower_bound < 0
    assert result.lower_bound < 0
    assert "cannot be judged" in result.verdict
    published = evaluator.set_params(bound="bootstrap").evaluate(*test)
    assert published.gain_lower_bound > 0
    assert not published.gain_shown


@pytest.mark.parametrize(
    "shape", ["x0 * x1", "2 * sin(2.5 * x0)", "2.0 * ((x0 > 0) & (x1 > 0) & (x2 < 1))"]
)
def test_nonlinear_confounding_is_caught_too(shape):
    table = ward_table(4000, 0, steps=1, n_features=6)
    severity, rng = table.eval(shape), np.random.default_rng(0)
    table["action"] = np.where(rng.logistic(size=4000) < severity, "drug", "none")
    X, y = build(table.assign(reward=rng.normal(size=4000) - severity))
    result = evaluate(NONE, X, y, LogisticRegression())
    assert result.gain > 0.1
    assert result.gain_lower_bound < 0


def test_a_good_model_of_the_clinicians_lets_a_real_gain_show():
    train, test = (ward(2000, seed, steps=1, n_features=18) for seed in (0, 1))
    result = WISEvaluator(DRUG, LogisticRegression()).fit(*train).evaluate(*test)
    assert 0.05 < result.gain_lower_bound < 0.25
    assert result.diagnostics.calibration_error < 0.05


def test_weight_that_the_data_never_saw_is_charged_at_the_worst_return():
    X, y = ward(2000, 0, steps=1, confounding=0.0)
    with pytest.warns(OverlapWarning, match="average 0.[56]"):
        result = evaluate(Fixed(drug=0.6, untried=0.4), X, y, return_range=(-10, 10))
    assert result.lower_bound == pytest.approx(0.6 * 0.5 - 0.4 * 10, abs=0.4)
    assert result.upper_bound == pytest.approx(0.6 * 0.5 + 0.4 * 10, abs=0.4)
    assert result.diagnostics.unsupported_mass == pytest.approx(0.4, abs=0.04)


@pytest.mark.parametrize("bound", ["likelihood", "betting", "t"])
def test_repeated_episodes_of_one_patient_do_not_narrow_the_bounds(bound):
    table = ward_table(150, 0, steps=1).assign(who=lambda t: t["stay"])
    repeated = table.loc[table.index.repeat(5)].assign(stay=range(750))
    once, five = (
        evaluate(DRUG, *build(t, patient="who"), bound=bound, mixing=0.5) for t in (table, repeated)
    )
    assert five.lower_bound == pytest.approx(once.lower_bound, abs=0.02)
    assert five.gain_lower_bound == pytest.approx(once.gain_lower_bound, abs=0.02)


@pytest.mark.parametrize("seed", range(30))
def test_bounds_are_finite_and_ordered_on_awkward_samples(seed):
    rng = np.random.default_rng(seed)
    table = ward_table(rng.choice([1, 2, 5, 40]), seed, steps=rng.choice([1, 4, 200]))
    table["reward"] *= rng.choice([0, 1, 1e9, 1e-9])
    table["p"] = table["p"] ** rng.choice([1, 1, 30])
    bound = rng.choice(["likelihood", "likelihood", "betting", "bootstrap", "bca", "t"])
    result = evaluate(DRUG, *build(table), mixing=rng.choice([0, 0.3, 0.99]), bound=bound)
    assert -np.inf < result.lower_bound <= result.value <= result.upper_bound < np.inf
    assert -np.inf < result.gain_lower_bound <= result.gain <= result.gain_upper_bound < np.inf


def test_the_worst_case_mean_equals_brute_force():
    rng = np.random.default_rng(0)
    low, spread, returns = rng.normal(size=(3, 8))
    high = low + np.abs(spread)
    corners = np.exp(np.where(list(product([False, True], repeat=8)), high, low))
    expected = (corners @ returns / corners.sum(axis=1)).min()
    assert lowest_weighted_mean(low, high, returns) == pytest.approx(expected)


def test_sensitivity_equals_a_calculation_by_hand():
    # 80% and 20% cured, half treated. At odds ratio G the treated have weights 1 + G when not
    # cured and 1 + 1/G when cured, so their mean falls to the clinicians' 50% at G = 4.
    table = ward_table(200, 0, steps=1).assign(action=["drug"] * 100 + ["none"] * 100, p=0.5)
    table["reward"] = [1] * 80 + [0] * 20 + [1] * 20 + [0] * 80
    sensitivity = evaluate(DRUG, *build(table)).sensitivity
    assert sensitivity.to_erase_gain == pytest.approx(4, rel=0.01)
    assert 1 < sensitivity.to_erase_lower_bound < 4
