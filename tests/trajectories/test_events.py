import numpy as np
import pandas as pd
import pytest

from skclinrl import split_actions
from skclinrl.trajectories.events import make_trajectories_from_events as build
from skclinrl.trajectories.view import read_episodes

MODES = [{"interval": 4}, {"decisions": "changes"}]


def tables(readings=((0, 1.0),), courses=((1, 2),), outcomes=((9, 1.0),), span=(0, 12)):
    """One episode with one variable, x, and one treatment, drug."""
    return {
        "measurements": pd.DataFrame(readings, columns=["time", "value"]).assign(
            episode=1, variable="x"
        ),
        "treatments": pd.DataFrame(courses, columns=["start", "end"]).assign(
            episode=1, treatment="drug"
        ),
        "outcomes": pd.DataFrame(outcomes, columns=["time", "reward"]).assign(episode=1),
        "episodes": pd.DataFrame([span], columns=["start", "end"]).assign(episode=1),
    }


def random_tables(seed):
    """Whole-number times, so that many events fall on the very instant of a decision."""
    rng = np.random.default_rng(seed)

    def events(n, time):
        return pd.DataFrame({"episode": rng.integers(3, size=n), time: rng.integers(-3, 24, n)})

    measurements = events(90, "time").assign(variable=rng.choice(["x", "z"], 90))
    treatments = events(16, "start").assign(treatment=["a", "b"] * 8)
    return {
        "measurements": measurements.assign(value=rng.normal(size=90)),
        "treatments": treatments.assign(end=treatments["start"] + rng.choice([0, 1, 3, 9], 16)),
        "outcomes": events(9, "time").query("time > 1").assign(reward=1.0),
        "episodes": pd.DataFrame({"episode": [2, 0, 1], "start": [0, 1, 0], "end": [20, 19, 3]}),
    }


def slow_row(data, episode, before, now, until, last):
    """One row's features, action and reward, straight from the definitions."""
    mine = {name: table[table["episode"] == episode] for name, table in data.items()}
    seen = mine["measurements"][mine["measurements"]["time"].between(before, now, "left")]
    latest = seen[seen["time"] == seen.groupby("variable")["time"].transform("max")]
    action = []
    for name in "ab":
        courses = [(c.start, c.end) for c in mine["treatments"].itertuples() if c.treatment == name]

        def running_up_to(t, courses=courses):
            return any(start < t <= end for start, end in courses)

        begins = any(now <= start < until and not running_up_to(start) for start, _ in courses)
        action.append(int(begins or running_up_to(until)))
    followed = mine["outcomes"]["time"].between(now, np.inf if last else until, "right")
    return latest.groupby("variable")["value"].mean().reindex(["x", "z"]), action, followed.sum()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(8))
def test_equals_a_slow_reference(seed, mode):
    data = random_tables(seed)
    X, y = build(**data, **mode)
    actions = split_actions(y["action"])
    for episode, end in data["episodes"].set_index("episode")["end"].items():
        times = [-np.inf, *X.loc[episode].index.get_level_values("time"), end]
        for step in range(len(times) - 2):
            key = (episode, step, times[step + 1])
            last = step == len(times) - 3
            features, action, reward = slow_row(data, episode, *times[step : step + 3], last)
            np.testing.assert_allclose(X.loc[key, ["x", "z"]], features)
            assert (actions.loc[key].tolist(), y.loc[key, "reward"]) == (action, reward)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(8))
def test_rewriting_the_future_changes_no_feature(seed, mode):
    data = random_tables(seed)
    X, _ = build(**data, **mode)
    times = X.index.get_level_values("time")
    now = np.random.default_rng(seed).choice(times)
    measurements, treatments = data["measurements"].copy(), data["treatments"].copy()
    measurements.loc[measurements["time"] >= now, "value"] = 1e6
    treatments.loc[treatments["end"] >= now, "end"] += 50
    sudden = pd.DataFrame({"episode": [0, 1, 2], "treatment": "c", "start": now, "end": now + 2})
    changed = {"measurements": measurements, "treatments": pd.concat([treatments, sudden])}
    rewritten, _ = build(**data | changed, **mode)
    pd.testing.assert_frame_equal(rewritten.loc[X.index[times <= now], list(X)], X[times <= now])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(8))
def test_no_feature_shows_the_start_or_stop_that_its_row_decides(seed, mode):
    rng = np.random.default_rng(seed)
    start, length = rng.integers(1, 12) / 2, rng.integers(8, 20) / 2
    clock = [(t, t) for t in np.arange(-1, 24, 0.5)]  # each reading tells when it was taken
    X, y = build(**tables(clock, [(start, start + length)], span=(0, 24)), **mode)
    switching = X.loc[y["action"] != X["previous_drug"], "x"]
    assert len(switching) == 2
    assert (switching < [start, start + length]).all()


@pytest.mark.parametrize(
    ("courses", "actions", "previous"),
    [
        ([(5, 5 + 1 / 60)], [0, 1, 0], [0, 0, 1]),  # a one-minute push
        ([(4, 4)], [0, 1, 0], [0, 0, 1]),
        ([(3, 9)], [1, 1, 0], [0, 1, 1]),
        ([(0, 8)], [1, 1, 0], [0, 1, 1]),
        ([(1, 5), (5, 7)], [1, 0, 0], [0, 1, 0]),  # a change of rate is no new start
        ([(-2, 1)], [0, 0, 0], [1, 0, 0]),
        ([(-2, 30)], [1, 1, 1], [1, 1, 1]),
        ([(-3, -2), (12, 13)], [0, 0, 0], [0, 0, 0]),
    ],
)
def test_actions_on_a_grid(courses, actions, previous):
    X, y = build(**tables(courses=courses), interval=4)
    assert (y["action"].tolist(), X["previous_drug"].tolist()) == (actions, previous)


def test_changes_give_a_row_for_each_start_and_stop():
    X, y = build(**tables(courses=[(1, 5), (5, 7)]), decisions="changes", previous_action=False)
    assert y["action"].droplevel(["episode", "step"]).to_dict() == {0: 0, 1: 1, 7: 0}
    assert list(X) == ["x"]


def test_fractional_grids_gain_no_row_from_rounding():
    _, y = build(**tables(courses=[(0.3, 0.3)], span=(0, 0.7)), interval=0.1)
    assert y["action"].tolist() == [0, 0, 0, 1, 0, 0, 0]


def test_static_features_patients_and_censoring():
    data = tables([(9, 5.0)], outcomes=[(10, 2.0), (11, 7.0)], span=(0, 10))
    data["episodes"] = data["episodes"].assign(sex="F", person="p", done=False)
    with pytest.warns(UserWarning, match="1 outcome"):
        X, y = build(**data, interval=4, static="sex", patient="person", terminal="done")
    assert X.index.get_level_values("time").tolist() == [0, 4, 8, 10]
    assert X.iloc[-1].to_dict() == {"x": 5, "sex": "F", "previous_drug": 0}
    assert (y["reward"].tolist(), set(y["patient"])) == ([0, 0, 2, 0], {"p"})
    assert read_episodes(y).actions.tolist() == [1, 0, 0, -1]


def test_without_an_episode_table_a_final_push_still_counts():
    data = tables(courses=[(8, 8)], outcomes=[(2000, 1.0)]) | {"episodes": None}
    _, y = build(**data, interval=4)
    assert (y["action"].tolist(), y["reward"].tolist()) == ([0, 0, 1], [0, 0, 1])


@pytest.mark.parametrize("form", ["naive", "zoned", "text", "duration"])
def test_dated_and_shuffled_tables_give_the_same_rows(form):
    data = random_tables(0)
    origin = pd.Timestamp("2030-03-31", tz="Europe/London" if form == "zoned" else None)

    def convert(hours):
        times = pd.to_timedelta(hours, "h") + (pd.Timedelta(0) if form == "duration" else origin)
        return times.astype(str) if form == "text" else times

    dated = {
        name: table.apply(lambda c: convert(c) if c.name in ("time", "start", "end") else c)[::-1]
        for name, table in data.items()
    }
    for ours, theirs in zip(build(**dated, interval="4h"), build(**data, interval=4), strict=True):
        pd.testing.assert_frame_equal(ours.droplevel("time"), theirs.droplevel("time"))
    first = pd.Timedelta("1h") if form == "duration" else origin + pd.Timedelta("1h")
    assert ours.index[0][2] == first


def test_wide_and_long_tables_with_words_agree():
    wide = pd.DataFrame(
        {"episode": 1, "time": [1, 2, 5], "mode": ["ac", "ps", None], "ph": [7.1, None, 7.3]}
    )
    long = wide.melt(["episode", "time"]).dropna().astype({"value": str})
    for measurements, variable in [(wide, None), (long, "variable")]:
        X, _ = build(**tables() | {"measurements": measurements}, variable=variable, interval=4)
        assert X["mode"].fillna("").tolist() == ["", "ps", ""]
        np.testing.assert_array_equal(X["ph"], [np.nan, 7.1, 7.3])


def test_events_of_other_episodes_are_announced():
    data = random_tables(0)
    with pytest.warns(UserWarning, match="not among the episodes"):
        X, _ = build(**data | {"episodes": data["episodes"][:1]})
    assert X.index.unique("episode").tolist() == [2]


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("treatments", {"end": np.nan}, "'end' is missing at episode 1 of treatments"),
        ("treatments", {"end": 0}, "before the start"),
        ("treatments", {"episode": "1"}, "same ids"),
        ("treatments", {"treatment": "x"}, "names more than one"),
        ("measurements", {"time": pd.Timestamp("2030")}, "one kind"),
        ("measurements", {"value": np.inf}, "'x' is infinite.*episode 1"),
        ("outcomes", {"reward": np.nan}, "'reward' is missing"),
        ("episodes", {"end": 0}, "not after the start"),
        ("episodes", {"end": 1e12}, "limit"),
    ],
)
def test_bad_tables(table, change, message):
    data = tables()
    with pytest.raises(ValueError, match=message):
        build(**data | {table: data[table].assign(**change)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interval": 0}, "above zero"),
        ({"interval": "4h"}, "plain numbers"),
        ({"interval": 1, "decisions": "changes"}, "Leave it out"),
        ({"episodes": None, "static": "age"}, "Pass that table"),
        ({"outcomes": pd.DataFrame({"episode": 1, "reward": [1, 2]})}, "episode 1 has 2"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        build(**tables() | options)
