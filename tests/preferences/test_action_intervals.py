import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from joblib import parallel_config
from numpy.testing import assert_allclose
from scipy import stats

from benchmarks.interval_coverage import (
    TWO_ACTION_MODELS,
    staged_trial,
    two_action_trial,
    two_action_truth,
)
from skclinrl import MultiRewardQLearner
from skclinrl.preferences.adaptive import KinkTerm
from skclinrl.preferences.intervals import fitted_chain
from skclinrl.preferences.resampling import induct_weighted, pass_on, sandwich
from skclinrl.preferences.ties import resample_size
from tests.preferences.reference import build, random_trial
from tests.preferences.worst_case import margins

BOUNDS = ["lower_bound", "upper_bound"]


def two_action_fit(model, n_patients=150, seed=0):
    X, y = two_action_trial(model, np.random.default_rng(seed), n_patients)
    return MultiRewardQLearner(tailoring_features={1: ["x2", "a1"]}).fit(X, y), X, y


def last_stage_regression(X, y):
    """The second stage in -1/+1 coding, whose last three coefficients are psi."""
    X, y = X.xs(1, level="step"), y.xs(1, level="step")
    tailoring = sm.add_constant(X[["x2", "a1"]]).to_numpy()
    design = np.hstack([sm.add_constant(X), tailoring * y[["action"]].to_numpy()])
    return design, y["reward"].to_numpy(), tailoring


def test_normal_interval_matches_statsmodels():
    model, X, y = two_action_fit(TWO_ACTION_MODELS[4])
    design, reward, tailoring = last_stage_regression(X, y)
    fit = sm.OLS(reward, design).fit(cov_type="HC3", use_t=True)
    expected = fit.t_test(np.pad(2 * tailoring, [(0, 0), (5, 0)])).conf_int(0.1)
    found = model.compare_actions(X.xs(1, level="step"), 1, -1, stage=1, confidence_level=0.9)
    assert_allclose(found[BOUNDS], expected)
    assert (found["method"] == "normal").all()


def test_a_weighted_resample_equals_a_refit_on_copied_patients():
    table = random_trial(80, 3)
    model = MultiRewardQLearner(gamma=0.9).fit(*build(table))
    drawn = np.random.default_rng(0).integers(80, size=80)
    copies = [table[table["id"] == old].assign(id=new) for new, old in enumerate(drawn)]
    refit = MultiRewardQLearner(gamma=0.9).fit(*build(pd.concat(copies)))
    chain = fitted_chain(model._solution, 0, np.array([0.7, 0.3]))
    for stage, coef in enumerate(
        induct_weighted(chain, 0.9, np.bincount(drawn, minlength=80)[None])
    ):
        assert_allclose(coef[..., 0].T, refit.q_coefficients(stage, preference=0.3), atol=1e-6)


def test_the_kink_term_and_the_resample_size_follow_their_formulas():
    model, X, y = two_action_fit(TWO_ACTION_MODELS[2])
    design, reward, h = last_stage_regression(X, y)
    fit = sm.OLS(reward, design).fit(cov_type="HC3")
    psi, covariance = fit.params[5:], fit.cov_params()[5:, 5:]
    variances = np.sum(h @ covariance * h, axis=1)
    chain = fitted_chain(model._solution, 0, np.ones(1))
    share = np.mean((h @ psi) ** 2 <= stats.chi2.ppf(0.999, 1) * variances)
    assert 0 < share < 1
    assert resample_size(chain, sandwich(chain, 1)) == int(150 ** ((1 + 0.1 * (1 - share)) / 1.1))

    rng = np.random.default_rng(1)
    counts = rng.multinomial(150, np.full(150, 1 / 150), 1)
    psi_star = sm.WLS(reward, design, counts[0]).fit().params[5:]
    x1, a1 = X.xs(1, level="step")[["x1", "a1"]].to_numpy().T
    w = 2 * np.linalg.pinv(np.column_stack([np.ones(150), x1, a1, x1 * a1]))[2]
    w *= (h @ psi_star) ** 2 <= np.log(np.log(150)) * variances
    term = KinkTerm.of(chain[1], sandwich(chain, 1)[1], induct_weighted(chain, 1, counts)[1], rng)
    weights = term.merge(pass_on(*chain, 1, np.array([[-1.0, 0, 1, 0]]))[0])
    # Each start, as the point g of the formula.
    features = chain[1].stage.states.features[term.rows, 1][:, [0, 4, 2]]
    g = psi[:, None] + np.linalg.pinv(features) @ ((term.axes[1] - term.axes[0]) @ term.starts / 2)
    assert 2.4 < np.max(np.abs(g.T - psi) / np.sqrt(np.diag(covariance))) < 3.2
    f = w @ (np.abs(h @ (g + (psi_star - psi)[:, None])) - np.abs(h @ g))
    f += w @ (np.abs(h @ psi) - np.abs(h @ psi_star))
    assert np.ptp(f) > 0.01
    assert_allclose(
        term.survey(np.vstack([weights, -weights]))[0][:, 0], [f.max(), -f.min()], 0, 1e-5
    )


def test_the_search_for_the_worst_case_against_an_exact_program():
    model, _, _ = two_action_fit(TWO_ACTION_MODELS[0])
    plain, searched, exact = margins(model, np.array([-1.0, 0, 1, 0]), 30, 0.05)
    assert plain < searched == pytest.approx(exact, rel=1e-3)

    X, y = staged_trial(60, 2, 3, 0, np.random.default_rng(0))
    model = MultiRewardQLearner(main_features={0: []}).fit(np.sign(X[["x", "first"]]), y)
    plain, searched, exact = margins(model, np.array([-1.0, 1, 0]), 20, 0.05)
    assert plain < 0.85 * exact < searched < exact + 1e-4


def test_adaptive_contains_plain_and_equals_it_without_near_ties():
    def bounds(model, X, method):
        return model.compare_actions(X.iloc[:1], method=method, random_state=0)[BOUNDS].iloc[0]

    tied = two_action_fit(TWO_ACTION_MODELS[0])[:2]
    assert ((bounds(*tied, "adaptive") - bounds(*tied, "bootstrap")) * [-1, 1] > 0).all()
    assert np.ptp(bounds(*tied, "m_out_of_n").array) > 1.1 * np.ptp(
        bounds(*tied, "bootstrap").array
    )
    clear = two_action_fit((0, 5, 0, 0, 0, 0))[:2]
    for method in ("adaptive", "m_out_of_n"):
        assert_allclose(bounds(*clear, method), bounds(*clear, "bootstrap"))


def test_the_default_covers_where_the_plain_bootstrap_does_not():
    rng, hits = np.random.default_rng(0), {"auto": [], "bootstrap": []}
    for _ in range(40):
        X, y = staged_trial(300, 2, 5, 2, rng)
        model, origin = MultiRewardQLearner().fit(X, y), pd.DataFrame(0.0, [0], X.columns)
        for method, record in hits.items():
            options = {"method": method, "confidence_level": 0.8, "n_bootstrap": 100}
            found = model.compare_actions(origin, 0, 1, stage=0, random_state=rng, **options)
            record.append(found["lower_bound"].item() <= 2 <= found["upper_bound"].item())
    assert np.mean(hits["auto"]) >= 0.75 > np.mean(hits["bootstrap"])


def test_the_benchmark_knows_its_true_values():
    expected = [0, 0, 0, -0.01, 0, -0.3688, 0.1437, 0.25, 0.24]
    assert_allclose([two_action_truth(model) / 2 for model in TWO_ACTION_MODELS], expected, 0, 1e-4)


def test_the_covariance_of_an_early_stage_includes_later_noise():
    model = MultiRewardQLearner().fit(*build(random_trial(1500, 3, n_actions=2)))
    chain = fitted_chain(model._solution, 0, np.array([0.5, 0.5]))
    counts = np.random.default_rng(0).poisson(1.0, (400, 1500)).astype(float)
    resampled = induct_weighted(chain, 1, counts)[0].reshape(6, -1).std(axis=1)
    assert_allclose(np.sqrt(np.diag(sandwich(chain, 1)[0])), resampled, rtol=0.15)


@pytest.mark.parametrize("method", ["normal", "bootstrap"])
def test_copies_of_a_patient_add_no_evidence(method):
    table = random_trial(200, 1)
    copies = pd.concat([table.assign(who=table["id"], id=table["id"] + 200 * i) for i in range(4)])
    widths = []
    for X, y in build(table), build(copies, patient="who"):
        model = MultiRewardQLearner().fit(X, y)
        found = model.compare_actions(X.iloc[:1], 0, 2, method=method, random_state=0)
        widths.append(np.ptp(found[BOUNDS].to_numpy()))
    assert widths[1] == pytest.approx(widths[0], rel=0.1)


def test_what_the_data_cannot_tell_has_infinite_bounds():
    table = random_trial(90, 1)
    table["rare"] = (table["a"] == 0) & (table["u"] > 0)
    table.loc[len(table)] = table.iloc[0].to_dict() | {"id": 999, "a": 7}  # an arm of one patient
    X, y = build(table)
    model = MultiRewardQLearner().fit(X, y)
    found = model.compare_actions(X, 0, 2)
    assert (np.isinf(found["lower_bound"]) == (X["rare"] == 1)).all()
    assert np.isinf(model.compare_actions(X, 0, 7)[BOUNDS]).all(axis=None)


def test_defaults_seeds_and_workers():
    X, y = build(random_trial(400, 3))
    model = MultiRewardQLearner(feasible=lambda X: {20: X["u"] > 0, 22: X["u"] > 0}).fit(X, y)
    X = X.iloc[:25]
    found = model.compare_actions(X, random_state=0)
    margin = model.switch_margins(X)
    assert (found["action"] == margin["action"]).all()
    assert_allclose(found["difference"], margin["lead"].replace(np.inf, 0), atol=1e-9)
    assert (found["lower_bound"] <= found["difference"]).all()
    assert (found["upper_bound"] >= found["difference"]).all()
    assert set(found["method"]) == {"normal", "adaptive"}
    with parallel_config(backend="threading"):
        assert found.equals(model.set_params(n_jobs=2).compare_actions(X, random_state=0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "normal"}, "only at the last stage"),
        ({"method": "bayes"}, "method must be"),
        ({"confidence_level": 0.999, "n_bootstrap": 200}, "at least 2000"),
        ({"action": 10}, r"stage 0 offers \[0, 2, 4\]"),
        ({"versus": [0, 2]}, "one for each"),
    ],
)
def test_bad_requests(options, message):
    X, y = build(random_trial())
    with pytest.raises(ValueError, match=message):
        MultiRewardQLearner().fit(X, y).compare_actions(X.iloc[:1], **options)
