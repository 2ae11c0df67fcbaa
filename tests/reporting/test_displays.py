import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import ConvexHull
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skclinrl import FittedQIteration, MultiRewardQLearner, make_trajectories, split_actions
from skclinrl import reporting as plots
from skclinrl.datasets import make_catie_like
from skclinrl.reporting.labels import fit_names
from tests.reporting import studies

matplotlib = pytest.importorskip("matplotlib")
from matplotlib.backends.backend_agg import FigureCanvasAgg  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402
from matplotlib.text import Text  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error", "ignore:Glyph", "ignore::DeprecationWarning")

DISPLAYS = [getattr(plots, name) for name in plots.__all__ if name.endswith("Display")]
OF_EVALUATIONS = [display for display in DISPLAYS if hasattr(display, "from_evaluation")]


def axes():
    return Figure(layout="constrained").subplots()


def texts(display):
    return [text.get_text() for text in display.figure_.findobj(Text)]


def assert_legible(display):
    """It draws; its labels are inside the figure; and no two rows' names overlap."""
    figure, ax = display.figure_, display.ax_
    figure.set_size_inches(display.figure_size())
    FigureCanvasAgg(figure).draw()
    assert ax.get_xlabel()
    rows = ax.get_yticklabels() if ax.yaxis_inverted() else []
    legend = ax.get_legend().get_texts() if ax.get_legend() else []
    for text in [ax.xaxis.label, *rows, *legend]:
        box = text.get_window_extent()
        assert figure.bbox.padded(1).contains(*box.min), text
        assert figure.bbox.padded(1).contains(*box.max), text
    boxes = [text.get_window_extent() for text in rows]
    assert not any(box.count_overlaps(boxes[:i]) for i, box in enumerate(boxes))
    assert ax.get_position().width > 0.45


@pytest.mark.parametrize("study", studies.EVALUATIONS)
def test_every_evaluation_can_be_drawn(study):
    for display in OF_EVALUATIONS:
        assert_legible(display.from_evaluation(studies.evaluation(study)[-1], ax=axes()))


@pytest.mark.parametrize("study", studies.TRIALS)
def test_every_trial_can_be_drawn(study):
    model, X, y = studies.trial(study)
    for draw in (
        partial(plots.RewardPlaneDisplay.from_estimator, model, X),
        partial(plots.PreferenceCurveDisplay.from_estimator, model, X),
        partial(plots.PreferenceRangeDisplay.from_estimator, model, X, "age"),
        partial(plots.DecisionAidDisplay.from_estimator, model, X, "age"),
        partial(plots.PreferenceValueDisplay.from_estimator, model, X, y, [1, 0]),
    ):
        assert_legible(draw(ax=axes()))


def test_names_stay_literal():
    model, X, _ = studies.trial("awkward names")
    display = plots.RewardPlaneDisplay.from_estimator(model, X, ax=axes())
    assert {*studies.AWKWARD[:3], "Expected _relief $x$"} <= set(texts(display))
    assert not any(t.get_parse_math() for t in display.figure_.findobj(Text) if "$" in t.get_text())


def test_long_names_stay_distinct():
    names = [f"{'very ' * 60}long {i}" for i in range(3)]
    assert len(set(fit_names(names, 30))) == 3


def test_histograms_hold_every_episode_and_decision():
    _, _, y, result = studies.evaluation("zero weights")
    matching = (y["action"] == "a").groupby("episode").all()
    weights = plots.LogWeightDisplay.from_evaluation(result, ax=axes())
    assert sum(bar.get_height() for bar in weights.ax_.patches) == matching.sum() > 0
    assert f"{(~matching).sum()} of weight zero" in weights.ax_.get_xlabel()
    propensities = plots.PropensityDisplay.from_evaluation(result, ax=axes())
    assert sum(bar.get_height() for bar in propensities.ax_.patches) == len(y)
    assert propensities.ax_.lines[0].get_xdata()[0] == 0.5


def test_cumulative_ratios_are_those_of_the_extreme_episodes():
    evaluator, X, y, result = studies.evaluation("awkward names")
    chosen = y["action"].to_numpy()[:, None] == evaluator.classes_
    ratios = evaluator.predict_proba(X) / evaluator.behavior_policy_.predict_proba(X)
    paths = np.log(ratios[chosen]).reshape(-1, 3).cumsum(axis=1)
    paths = paths[paths[:, -1].argsort()]
    display = plots.CumulativeRatioDisplay.from_evaluation(result, ax=axes())
    drawn = [line.get_ydata()[1:] for line in display.ax_.lines[:4]]
    np.testing.assert_allclose(drawn, paths[[-1, -2, 0, 1]])


def test_bootstrap_is_the_one_behind_algorithm_1():
    X, y = studies.trajectories(studies.single([*"ab"]))
    options = {"mixing": 0.5, "bound": "bootstrap", "random_state": 0}
    results = {name: studies.evaluate(studies.Always(name), X, y, **options)[-1] for name in "ab"}
    display = plots.BootstrapDisplay.from_evaluation(results, ax=axes())
    for name, result in results.items():
        assert np.quantile(display.resamples[name], 0.05) == pytest.approx(result.lower_bound, 0.02)
    assert display.ax_.lines[0].get_xdata()[0] == result.behavior_value
    with pytest.raises(ValueError, match="same episodes"):
        plots.BootstrapDisplay.from_evaluation(results | {"c": studies.evaluation("doses")[-1]})


def test_joint_actions_are_compared_column_by_column():
    X, y = studies.trajectories(studies.joint(), n_episodes=300)
    nothing = y["action"].min()
    _, _, y, result = studies.evaluate(studies.Always(nothing), X, y, mixing=0.25)
    given = split_actions(y["action"]).mean()
    shares = plots.ActionShareDisplay.from_evaluation(result, ax=axes()).shares
    np.testing.assert_allclose(shares.loc[given.index], np.outer(given, [1, 0.75]))
    changes = plots.DepartureDisplay.from_evaluation(result, ax=axes()).changes
    assert changes.to_dict() == pytest.approx({f"{k}: 1 → 0": v / 4 for k, v in given.items()})


def test_comparison_keeps_the_named_policies_among_75_constant_ones():
    evaluator, X, y, result = studies.evaluation("75 joint actions")
    display = plots.PolicyComparisonDisplay.from_estimator(evaluator, X, y, ax=axes())
    assert_legible(display)
    names = [text.get_text() for text in display.ax_.get_yticklabels()]
    assert names[:2] == ["policy", "random"]
    assert len(set(names)) == 12
    assert f"{y['action'].nunique() - 10} constant actions" in display.ax_.get_xlabel()
    bounds = display.ax_.collections[0].get_segments()[0][:, 0]
    np.testing.assert_allclose(bounds, [result.gain_lower_bound, result.gain_upper_bound])


def test_comparison_of_subgroups_and_of_policies_without_weight():
    evaluator, X, y, _ = studies.evaluation("zero weights")
    table = evaluator.evaluate_subgroups(X, y, (X["age"] > 0).rename("old"))
    assert {"False", "True", "old"} <= set(texts(plots.PolicyComparisonDisplay(table).plot(axes())))
    others = {"new": studies.Always("c")}
    display = plots.PolicyComparisonDisplay.from_estimator(evaluator, X, y, others, ax=axes())
    assert texts(display).count("no matching episode") == 1


def test_td_history_is_found_inside_an_evaluator():
    learner = FittedQIteration(solver="sgd", features="linear", max_iter=5, tol=0, random_state=0)
    data = studies.trajectories(studies.single([*"ab"]))
    evaluator, *_ = studies.evaluate(make_pipeline(StandardScaler(), learner), *data, mixing=0.5)
    training, validation = plots.TDHistoryDisplay.from_estimator(evaluator, ax=axes()).ax_.lines
    np.testing.assert_array_equal(training.get_ydata(), evaluator.policy_[-1].td_history_)
    np.testing.assert_array_equal(validation.get_ydata(), evaluator.policy_[-1].validation_history_)


@pytest.mark.parametrize("seed", range(5))
def test_the_frontier_is_the_upper_right_of_the_convex_hull(seed):
    points = np.random.default_rng(seed).normal(size=(30, 2))
    far = [[-1e6, points[:, 1].max()], [points[:, 0].max(), -1e6], [-1e6, -1e6]]
    corners = [i for i in ConvexHull(np.vstack([points, far])).vertices if i < 30]
    line = plots.RewardPlaneDisplay(pd.DataFrame(points)).plot(axes()).ax_.lines[0]
    np.testing.assert_array_equal(line.get_xdata(), np.sort(points[corners, 0]))


def test_ranges_switch_where_the_arithmetic_says():
    table = pd.DataFrame({"male": [0, 0, 1, 1], "drug": [*"abab"], "x": [8, 5, 6, 5]})
    table["z"] = [5, 6, 5, 6]
    X, y = make_trajectories(table, action="drug", reward=["x", "z"])
    model = MultiRewardQLearner().fit(X, y)
    display = plots.PreferenceRangeDisplay.from_estimator(model, X, "male", ax=axes())
    bars = [(bar.get_x(), bar.get_width()) for bar in display.ax_.patches]
    np.testing.assert_allclose(bars, [(0, 0.75), (0, 0.5), (0.75, 0.25), (0.5, 0.5)], atol=1e-6)


def test_a_later_stage_through_a_pipeline_that_drops_the_index():
    X, y = make_catie_like(300, random_state=0)
    model = make_pipeline(StandardScaler(), MultiRewardQLearner()).fit(X, y)
    display = plots.PreferenceCurveDisplay.from_estimator(model, X, stage=1, ax=axes())
    later = X.xs(1, level="step", drop_level=False)
    expected = MultiRewardQLearner().fit(X, y).q_values(later, preference=0).mean()[[*"FGHIJ"]]
    np.testing.assert_allclose(display.curves.loc[0], expected)
    aid = plots.DecisionAidDisplay.from_estimator(model, X, "bmi", stage=1, ax=axes())
    assert {name for cell in aid.choices.to_numpy().flat for name in cell} <= set("FGHIJ")


def test_a_display_makes_its_own_figure_and_plots_again_after_pickling():
    from matplotlib import pyplot

    display = plots.LogWeightDisplay(np.array([0.0, 1.0, -np.inf]))
    copy, ax = pickle.loads(pickle.dumps(display)), axes()
    assert display.plot().figure_.number in pyplot.get_fignums()
    pyplot.close(display.figure_)
    assert copy.plot(ax).ax_ is ax
    assert len(ax.patches) == len(display.ax_.patches)


def test_wrong_input_names_the_remedy():
    evaluator, *_ = studies.evaluation("zero weights")
    model, X, _ = studies.trial("awkward names")
    with pytest.raises(TypeError, match=r"evaluator\.evaluate"):
        plots.BalanceDisplay.from_evaluation(evaluator)
    with pytest.raises(TypeError, match="fitted FittedQIteration"):
        plots.TDHistoryDisplay.from_estimator(FittedQIteration())
    with pytest.raises(ValueError, match="no rows at stage 3"):
        plots.PreferenceCurveDisplay.from_estimator(model, X, stage=3)
    with pytest.raises(ValueError, match="two of the model's rewards"):
        plots.RewardPlaneDisplay.from_estimator(model, X, rewards=["a", "b"])
