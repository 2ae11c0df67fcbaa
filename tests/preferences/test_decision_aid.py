import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from skclinrl import MultiRewardQLearner
from skclinrl.datasets import CatieSimulator, make_catie_like
from tests.preferences.reference import build, random_trial


def trial(means, noise=0.01):
    """One stage, where ``means[group][action]`` holds the mean rewards."""
    rng = np.random.default_rng(0)
    rows = [
        {"group": group, "a": action, **dict(enumerate(mean + sign * shock))}
        for group, arms in means.items()
        for action, mean in arms.items()
        for shock in rng.normal(0, noise, (10, len(mean)))
        for sign in (-1, 1)
    ]
    table = pd.DataFrame(rows).rename(columns=lambda c: c if isinstance(c, str) else f"r{c}")
    return build(table.assign(id=table.index, t=0))


MEANS = {
    "frail": {"A": (3, 0), "B": (0, 5), "C": (-9, -9)},  # a switch at 0.375
    "robust": {"A": (1, 0), "B": (0, 1), "C": (0.99, -0.01)},  # at 0.5, and C is nearly A
}


@pytest.mark.parametrize("regressor", [None, LinearRegression()])
def test_or_marks_a_switch_inside_a_band(regressor):
    X, y = trial(MEANS)
    model = MultiRewardQLearner(regressor=regressor).fit(X, y)
    aid = model.decision_aid(X, "group", confidence_level=None)
    assert list(aid.columns) == [("r0", "strong"), ("r0", "mild"), ("r1", "mild"), ("r1", "strong")]
    assert aid.loc["frail"].tolist() == ["A", "A or B", "B", "B"]
    assert aid.loc["robust"].tolist() == ["A", "A", "B", "B"]


def test_or_marks_what_the_evidence_cannot_separate():
    X, y = trial(MEANS, noise=0.1)
    aid = MultiRewardQLearner().fit(X, y).decision_aid(X, "group")
    assert aid.loc["robust"].tolist() == ["A or C", "A or C", "B", "B"]


def test_three_rewards_and_one():
    X, y = trial({"all": {"A": (3, 0, 0), "B": (0, 3, 0), "C": (0, 0, 3), "D": (1.3, 1.3, 1.3)}})
    aid = MultiRewardQLearner().fit(X, y).decision_aid(X)
    assert aid.iloc[0].tolist() == ["A", "A or D", "B", "B or D", "C", "C or D"]
    X, y = trial({"all": {"A": (3,), "B": (0,)}})
    assert MultiRewardQLearner().fit(X, y).decision_aid(X).to_numpy().tolist() == [["A"]]


def test_only_actions_feasible_for_the_whole_group_are_named():
    X, y = trial(MEANS)
    model = MultiRewardQLearner(feasible=lambda X: {"B": X["group"] == "robust"}).fit(X, y)
    assert set(model.decision_aid(X, "group").loc["frail"]) == {"A"}
    assert set(model.decision_aid(X).iloc[0]) == {"A"}
    model.set_params(feasible=lambda X: {a: (X["group"] == "frail") ^ (a == "A") for a in "ABC"})
    with pytest.raises(ValueError, match="feasible for everyone"):
        model.decision_aid(X)


def test_the_truly_best_drug_is_named_for_each_group():
    X, y = make_catie_like(random_state=1)
    model = MultiRewardQLearner().fit(X, y)
    for stage in (0, 1):
        rows = X.xs(stage, level="step", drop_level=False)
        groups = pd.cut(X["symptoms"], [-np.inf, 60, 80, np.inf], labels=["good", "fair", "bad"])
        aid = model.decision_aid(X, groups[::-1], stage=stage, n_bootstrap=200, random_state=0)
        assert aid.index.tolist() == ["good", "fair", "bad"]
        for band, preference in zip(aid.columns, [0.125, 0.375, 0.625, 0.875], strict=True):
            truth = CatieSimulator().q_values(rows, preference=preference)
            best = truth.clip(lower=-1e9).groupby(groups, observed=True).mean().idxmax(axis=1)
            assert all(drug in cell for drug, cell in zip(best, aid[band], strict=True))
        assert aid.map(lambda cell: len(cell.split(" or "))).mean(axis=None) < 2.5  # of five


def test_numbers_are_cut_at_round_quantiles_and_bad_groups_are_refused():
    X, y = build(random_trial(90, 1))
    model = MultiRewardQLearner().fit(X, y)
    aid = model.decision_aid(X, np.arange(90) + 0.123)
    assert aid.index.tolist() == ["up to 29", "over 29, up to 59", "over 59"]
    for options, message in [
        ({"groups": "w"}, "no column 'w'"),
        ({"groups": [1, 2]}, "2 entries"),
        ({"groups": X["u"].where(X["u"] > 0)}, "'u' is missing at episode"),
        ({"stage": 3}, "no rows at stage 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.decision_aid(X, **options)
