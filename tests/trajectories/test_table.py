import io

import numpy as np
import pandas as pd
import pytest

from skclinrl import make_trajectories, split_actions
from skclinrl.trajectories.view import read_episodes

nan = np.nan
ROLES = {"episode": "stay", "time": "hour", "action": "drug", "reward": "reward"}


def tidy():
    return pd.DataFrame(
        {
            "stay": [7, 7, 7, 9, 9, 12],
            "hour": [0, 4, 10, 0, 2, 5],
            "ph": [7.1, nan, 7.35, 7.4, 7.25, 7.0],
            "rate": [60, 70, 80, 90, 100, 110],
            "drug": [0, 5, 5, 2, 0, 2],
            "reward": [0, 0, 1, 0, -0.5, 1],
        }
    )


def build(table, **roles):
    return make_trajectories(table, **ROLES | roles)


def assert_same(ours, theirs, **options):
    for a, b in zip(ours, theirs, strict=True):
        pd.testing.assert_frame_equal(a, b, **options)


def test_layout():
    X, y = build(tidy()[::-1])
    assert X.index.equals(y.index) and list(X.index.names) == ["episode", "step", "time"]
    assert X.index.tolist() == [(7, 0, 0), (7, 1, 4), (7, 2, 10), (9, 0, 0), (9, 1, 2), (12, 0, 5)]
    np.testing.assert_array_equal(X, tidy()[["ph", "rate"]])
    assert y.to_dict("list") == {
        "action": [0, 5, 5, 2, 0, 2],
        "reward": [0, 0, 1, 0, -0.5, 1],
        "terminal": [False, False, True, False, True, True],
        "n_steps": [3, 3, 3, 2, 2, 1],
    }


@pytest.mark.parametrize("spread", [1, 10**15])
@pytest.mark.parametrize("n_rows", [50, 70_000])
def test_random_tables_equal_a_pandas_sort(n_rows, spread):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "stay": rng.integers(-9, 9, n_rows) * spread,
            "hour": rng.permutation(n_rows) / 4,
            "x": rng.random(n_rows),
            "ward": pd.Categorical(rng.choice(["a", "b"], n_rows)),
            "z": rng.integers(5, size=n_rows),
            "drug": rng.choice([-100, 3, 100], n_rows).astype(np.int8),
            "reward": rng.random(n_rows),
        },
        index=np.zeros(n_rows),
    )
    for time in ("hour", None):
        X, y = build(table, time=time, features=["x", "ward", "z"])
        expected = table.sort_values(["stay", time] if time else "stay", kind="stable")
        expected = expected.astype({"z": float})
        pd.testing.assert_frame_equal(X, expected[list(X)].set_axis(X.index))
        np.testing.assert_array_equal(y[["action", "reward"]], expected[["drug", "reward"]])
        np.testing.assert_array_equal(X.index.get_level_values("episode"), expected["stay"])


def test_results_and_table_share_no_data():
    table = tidy()
    X, y = build(table)
    X.iloc[:, 0], y.loc[:, "reward"], y.loc[:, "action"] = 0.0, 9.0, 9
    pd.testing.assert_frame_equal(table, tidy())


def test_without_episodes_each_row_is_one():
    X, y = make_trajectories(tidy(), action="drug", reward=["reward", "rate"], features="ph")
    assert y.index.tolist() == [(i, 0, 0) for i in range(6)] and y["terminal"].all()
    assert (list(X), list(y)[1:3]) == (["ph"], ["reward:reward", "reward:rate"])


@pytest.mark.parametrize(
    "untidy",
    [
        lambda table: table.convert_dtypes(),
        lambda table: table.astype(object),
        lambda table: table.astype({"stay": "category", "drug": "category", "hour": "category"}),
        lambda table: table.astype({"stay": float, "rate": np.uint8}),
        lambda table: table.astype({"rate": str, "reward": str, "hour": str}),
        lambda table: table.assign(ph=[" 7.1", " ", "7.35 ", "7.4", "7.25", "7"]),
    ],
)
def test_other_dtypes_give_the_same_result(untidy):
    assert_same(build(untidy(tidy())), build(tidy()), check_index_type=False)


def test_empty_rows_are_announced_and_left_out():
    text = tidy().to_csv(index=False).replace("\n9,0", "\n,,,,,\n9,0") + ",,,,,\n"
    with pytest.warns(UserWarning, match="2 completely empty"):
        result = build(pd.read_csv(io.StringIO(text)))
    assert_same(result, build(tidy()), check_dtype=False, check_index_type=False)


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M",
        "%Y/%m/%dT%H:%M:%S",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d %b %Y %H:%M",
    ],
)
def test_date_spellings(spelling):
    times = pd.Timestamp("2130-01-09") + pd.to_timedelta(tidy()["hour"] * 61, "h")
    X, _ = build(tidy().assign(hour=times.dt.strftime(spelling))[::-1])
    assert X.index.get_level_values("time").tolist() == times.tolist()


def test_offsets_are_ordered_by_the_instant():
    times = ["2030-10-27 02:10+01:00", "2030-10-27 02:30+02:00"]
    assert build(tidy()[:2].assign(hour=times))[1]["action"].tolist() == [5, 0]


def test_durations_as_text_are_not_ordered_as_words():
    assert build(tidy()[:2].assign(hour=["10:00:00", "9:00:00"]))[1]["action"].tolist() == [5, 0]


@pytest.mark.parametrize("labels", [["a|b", "c"], [True, False], [0.5, 2.5], [10, -3]])
def test_labels_are_kept(labels):
    assert build(tidy().assign(drug=labels * 3))[1]["action"].tolist() == labels * 3


@pytest.mark.parametrize("column", ["drug", "ph"])
@pytest.mark.parametrize("twin", ["CAF\u00c9", "cafe\u0301", "caf\u00e9."])
def test_two_spellings_of_a_word_are_pointed_out(column, twin):
    with pytest.warns(UserWarning, match=f"'{column}' holds both"):
        build(tidy().assign(**{column: ["caf\u00e9", twin] * 3}))


def test_joint_labels_come_apart_again():
    columns = {"drug": ['a|b="c"', "1", "none"] * 2, "dose=mg": [0.5, 2] * 3, "on": [True] * 6}
    _, y = build(tidy().assign(**columns), action=list(columns))
    assert y["action"].iloc[2] == 'drug=none|"dose=mg"=0.5|on=1'
    assert split_actions(y["action"]).to_dict("list") == columns


def test_seventy_action_columns_do_not_overflow():
    flags = pd.DataFrame(np.eye(70, dtype=int)).add_prefix("drug")
    _, y = make_trajectories(flags.assign(reward=0), action=list(flags), reward="reward")
    np.testing.assert_array_equal(split_actions(y["action"]), flags)


def test_previous_actions_stay_within_episodes():
    table = tidy().assign(on=[1, 1, 0, 1, 1, 1], dose=np.arange(1.0, 7))[::-1]
    X, y = build(table, action=["drug", "on", "dose"], continuous="dose", previous_action=True)
    assert X["previous_on"].tolist() == [0, 1, 1, 0, 1, 0]
    assert X["previous_drug=5"].tolist() == [0, 0, 1, 0, 0, 0]
    assert X["previous_dose"].tolist() == [0, 1, 2, 0, 4, 0]
    assert y["dose:dose"].tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("action", ["drug", ["drug", "rate"]])
def test_a_censored_row_needs_only_features(action):
    table = tidy().assign(done=["no", "", "Yes", "no", "FALSE", "1"], p=0.5)
    table.loc[4, ["drug", "reward", "p"]] = nan
    X, y = build(table[::-1], action=action, terminal="done", propensity="p")
    episodes = read_episodes(y, X)
    assert episodes.censored.tolist() == [False, True, False]
    assert episodes.decisions.tolist() == [0, 1, 2, 3, 5]


def test_parquet_round_trip(tmp_path):
    pytest.importorskip("pyarrow")
    table = tidy().assign(
        stay=list("aaabbc"),
        hour=pd.Timestamp("2130", tz="UTC") + pd.to_timedelta(tidy()["hour"], "h"),
        ward=pd.Categorical(list("xyxyxy")),
        person=[1, 1, 1, 2, 2, 1],
    )
    built = build(table, action=["drug", "rate"], patient="person", previous_action=True)
    for frame in built:
        frame.to_parquet(tmp_path / "frame.parquet")
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "frame.parquet"), frame)


@pytest.mark.parametrize(
    ("column", "values", "role", "message"),
    [
        ("reward", [0, 0, 0, nan, 0, 0], None, "'reward' is missing at episode 9, step 0"),
        ("drug", [0, nan, 0, 0, 0, 0], None, "'drug' is missing at episode 7, step 1"),
        ("drug", ["a", 1, "a", "a", "a", "a"], None, "mixes text.*episode 7, step 1"),
        ("drug", ["a", "a ", "a", "a", "a", "a"], None, "only by spaces"),
        ("ph", [0, 0, 0, 0, np.inf, 0], None, "'ph' is infinite.*episode 9, step 1"),
        ("ph", ["7", "7.1", "7.2", "7.3", "<6.8", "7"], None, "not a number.*<6.8"),
        ("ph", ["7,1", "7,2", "7,3", "7,4", "7,5", "7"], None, "decimal point"),
        ("stay", [7, 7, 7, 9, nan, 12], None, "'stay' is missing at row 4"),
        ("hour", [0, 4, 4, 0, 2, 5], None, r"repeats a time \(4\) at episode 7"),
        ("hour", [0, 4, 5, 0, nan, 5], None, "'hour' is missing at episode 9"),
        ("hour", [0, 4, np.inf, 0, 2, 5], None, "'hour' is infinite"),
        ("hour", [f"0{day}/02/2130" for day in range(3, 9)], None, "day or month"),
        ("hour", ["2130-01-01", "soon", *["2130-01-02"] * 4], None, "not a time"),
        ("p", [1, 1, 1, 0, 1, 1], "propensity", "impossible propensity.*episode 9"),
        ("p", [1, 1, 1, 1, 1, 50], "propensity", "impossible propensity.*episode 12"),
        ("done", [0, 1, 1, 0, 1, 1], "terminal", "true before the last row"),
        ("done", [0, 0, nan, 0, 1, 1], "terminal", "missing on a last row"),
        ("done", [0, 0, 2, 0, 1, 1], "terminal", "neither true nor false"),
        ("person", [1, 2, 2, 3, 3, 3], "patient", "changes within an episode"),
    ],
)
def test_bad_values_name_the_column_and_the_place(column, values, role, message):
    with pytest.raises(ValueError, match=message):
        build(tidy().assign(**{column: values})[::-1], **{role: column} if role else {})


@pytest.mark.parametrize(
    ("table", "roles", "message"),
    [
        (tidy(), {"action": "Drug"}, "Did you mean 'drug'"),
        (tidy().set_index("stay"), {}, "reset_index"),
        (tidy().rename(columns={"rate": "ph"}), {}, "several columns named 'ph'"),
        (tidy(), {"features": ["ph", "reward"]}, "named twice"),
        (tidy(), {"continuous": "rate"}, "list it in action"),
        (tidy(), {"action": []}, "at least one"),
        (tidy()[:0], {}, "no rows"),
        (tidy().assign(drug=1, previous_drug=0), {"previous_action": True}, "Rename yours"),
    ],
)
def test_bad_arguments(table, roles, message):
    with pytest.raises(ValueError, match=message):
        build(table, **roles)
