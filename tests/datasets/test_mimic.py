import numpy as np
import pandas as pd
import pytest

from skclinrl import split_actions
from skclinrl.datasets.mimic import charts, items, load_mimic_ventilation
from skclinrl.trajectories.view import read_episodes
from tests.datasets.mimic_tables import EXTUBATION, PROPOFOL, SPO2, VENTILATION, Mimic

pytest.importorskip("duckdb")


def load(folder, **options):
    return load_mimic_ventilation(folder, return_report=True, **options)


def returns(y):
    return y["reward"].groupby("episode").sum().round(6).to_dict()


def chosen(y, episode, treatment):
    return split_actions(y.loc[episode, "action"])[treatment].tolist()


def endings(version):
    mimic = Mimic(version)
    mimic.admit().ventilate((0, 10))
    mimic.admit(patient=101).ventilate((0, 4), (8, 12), (16, 20))
    mimic.admit(death=10).ventilate((0, 11))
    mimic.admit(death=50).ventilate((0, 10))  # dies on the ward, 40 hours after extubation
    mimic.admit(death=70).ventilate((0, 10))
    mimic.admit().ventilate((0, 24))
    mimic.admit().ventilate((0, 23.5)).order(EXTUBATION, 23.5, 23.6)
    return mimic


@pytest.mark.parametrize("version", [3, 4])
def test_rewards_patients_and_features(tmp_path, version):
    X, y, report = load(endings(version).write(tmp_path))
    assert returns(y) == {1: 0.8, 2: -1.2, 3: -0.2, 4: -0.2, 5: 0.8, 6: -0.2, 7: 0.8}
    assert y.loc[~y["terminal"], "reward"].eq(0).all()
    assert y["patient"].groupby("episode").first().tolist() == [101, 101, 103, 104, 105, 106, 107]
    assert chosen(y, 1, "ventilated") == [1, 1, 0, 0, 0, 0]
    assert chosen(y, 3, "ventilated") == [1, 1, 1]  # no decision follows death
    assert X.shape[1] == 18 + 7
    np.testing.assert_allclose(X.iloc[0][["spo2", "age", "gender"]], [97, 60, 1])
    assert report.loc["died on the ventilator or within 48 hours", "stays"] == 2
    assert not read_episodes(y, X).censored.any()


def test_other_scores_for_unfinished_weaning(tmp_path):
    folder = endings(4).write(tmp_path)
    _, y, _ = load(folder, still_ventilated="censor", death_penalty=5)
    episodes = read_episodes(y)
    assert (episodes.ids[episodes.censored].tolist(), returns(y)[3]) == ([6], -4.2)
    _, y, report = load(folder, still_ventilated="drop", decisions="changes")
    assert 6 not in returns(y)
    assert report.loc["left the ICU still ventilated"].tolist() == ["stays removed", 1, 1]
    assert chosen(y, 2, "ventilated") == [1, 0, 1, 0, 1, 0]


def test_records_that_are_not_failed_extubations(tmp_path):
    mimic = Mimic()
    mimic.admit().ventilate((0, 6), (5, 8), (8.5, 12))  # overlapping, then paused
    mimic.admit().ventilate((0, 6)).order(VENTILATION, 10, 14, "Rewritten")
    mimic.admit().ventilate((0, 24)).chart(223849, 5, "CPAP/PSV").order(EXTUBATION, 6, 6.1)
    mimic.admit().ventilate((-2, 6), (30, 40))
    mimic.admit().ventilate((0, 6), (6.5, 12)).order(EXTUBATION, 6, 6.1)  # but this one is
    X, y, _ = load(mimic.write(tmp_path))
    assert returns(y) == {1: 0.8, 2: 0.8, 3: 0.8, 4: 0.8, 5: -0.2}
    assert chosen(y, 3, "ventilated") == [1, 0, 0, 0, 0, 0]
    assert X.loc[4, "previous_ventilated"].iloc[0] == 1


def test_units_errors_and_impossible_values(tmp_path):
    mimic = Mimic().admit(age=300).ventilate((0, 10))
    mimic.chart(190, 1, 0.4).chart(223835, 5, 60).chart(223835, 9, 0.5).chart(226531, 1, 220)
    mimic.chart(224695, 1, 20).chart(224695, 2, 2222221.7).chart(220052, 1, -8)
    mimic.chart(SPO2, 1, 90).chart(SPO2, 2, 80, error=1).chart(SPO2, 3, 70, icustay_id=None)
    X, _, report = load(mimic.write(tmp_path))
    np.testing.assert_allclose(X["fio2"].iloc[1:4], [40, 60, 50])
    row = X.iloc[1][["weight", "peak_insp_pressure", "mbp", "spo2", "age"]]
    np.testing.assert_allclose(row, [99.79, 20, np.nan, 90, 91], atol=0.01)
    assert report.query("effect == 'rows removed' and rows > 0")["rows"].to_dict() == {
        "chart rows marked as errors": 1,
        "chart rows without a stay or a time": 1,
        "impossible peak_insp_pressure": 1,
        "impossible mbp": 1,
    }


def test_sedative_orders(tmp_path):
    mimic = Mimic().admit().ventilate((0, 10)).order(PROPOFOL, 1, 1 + 1 / 60, amount=20)
    mimic.order(PROPOFOL, 5, 6, "Rewritten", amount=5, cancelreason=0)
    mimic.order(PROPOFOL, 9, 10, amount=5, cancelreason=1).order(PROPOFOL, 13, 14, amount=0)
    mimic.order(225942, 4, 9, amount=0.001).order(221744, 9, 13, amount=50)
    _, y, _ = load(mimic.write(tmp_path))
    assert chosen(y, 1, "propofol") == [1, 0, 0, 0, 0, 0]
    assert chosen(y, 1, "fentanyl") == [0, 1, 1, 0, 0, 0]


def test_carevue_courses_and_drips(tmp_path):
    mimic = Mimic().admit().modes(0, 4, 8).chart(640, 9, "Extubated")
    mimic.drip(1, rate=20).drip(3, rate=20).drip(5, rate=20, stopped="Stopped")
    mimic.drip(8.5, amount=10).drip(17, amount=10)  # the drip's total, then a push
    mimic.admit().modes(0, 4, 12, 16).chart(467, 6, "Nasal Cannula").chart(467, 17, "Face Tent")
    mimic.admit(out=60).modes(0, 4, 20, 24)  # a gap in the charting, and no word of the end
    mimic.admit(death=7).modes(0, 4)
    mimic.admit().modes(3).chart(467, 4, "Bipap Mask")
    _, y, report = load(mimic.write(tmp_path))
    assert returns(y) == {1: 0.8, 2: -0.2, 3: 0.8, 4: -0.2}
    assert chosen(y, 1, "ventilated") == [1, 1, 0, 0, 0, 0]
    assert chosen(y, 1, "propofol") == [1, 0, 0, 0, 1, 0]
    assert chosen(y, 3, "ventilated") == [1] * 6 + [0] * 9
    assert report.loc["lone CareVue ventilator modes", "rows"] == 1


def test_every_stay_is_accounted_for_and_announced(tmp_path):
    mimic = Mimic().admit().ventilate((0, 10)).admit().admit(age=0).ventilate((0, 10))
    mimic.admit(out=None).admit(charted=False).ventilate((0, 10)).admit(patient=999)
    folder = mimic.admit().chart(223849, 1, "CPAP/PSV").write(tmp_path)
    assert load(folder)[2].query("effect == 'stays removed'")["stays"].tolist() == [1] * 6
    with pytest.warns(UserWarning, match="1 never ventilated"):
        _, y = load_mimic_ventilation(folder)
    assert list(returns(y)) == [1]


@pytest.mark.parametrize("suffix", [".csv.gz", ".parquet"])
@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_formats_letter_case_and_awkward_folder_names(tmp_path, suffix, case):
    pytest.importorskip("pyarrow")
    expected = load(endings(3).write(tmp_path / "plain"))
    awkward = endings(3).write(tmp_path / "St Mary's [v1.4] {x}" / "itemid=1", suffix, case)
    for ours, theirs in zip(load(awkward), expected, strict=True):
        pd.testing.assert_frame_equal(ours, theirs)


def test_blank_rows_and_padded_words_change_nothing(tmp_path):
    expected = load(endings(3).write(tmp_path))
    for path in tmp_path.glob("*.csv"):
        text = path.read_text().replace(",M,", ", M ,")
        path.write_text(text + "," * text.partition("\n")[0].count(",") + "\n\n")
    for ours, theirs in zip(load(tmp_path), expected, strict=True):
        pd.testing.assert_frame_equal(ours, theirs)


def test_batches_change_nothing(tmp_path, monkeypatch):
    expected = load(endings(4).write(tmp_path))
    monkeypatch.setattr(charts, "READINGS_PER_BATCH", 3)
    for ours, theirs in zip(load(tmp_path), expected, strict=True):
        pd.testing.assert_frame_equal(ours, theirs)


def test_errors_name_the_file_and_the_cause(tmp_path):
    with pytest.raises(FileNotFoundError, match="has no table"):
        load(tmp_path)
    with pytest.raises(ValueError, match="no usable ventilated stay"):
        load(Mimic().admit().write(tmp_path))
    path = endings(3).write(tmp_path) / "chartevents.csv"
    text = path.read_text()
    path.write_text(text.replace("valuenum", "number"))
    with pytest.raises(ValueError, match=r"chartevents\.csv has no column valuenum"):
        load(tmp_path)
    path.write_text(text.replace("2150-05-31", "05/31/2150"))
    with pytest.raises(ValueError, match=r"(?s)chartevents\.csv.*05/31/2150"):
        load(tmp_path)


@pytest.mark.parametrize(("name", "n_ordered"), [("mimic3_demo", 20), ("mimic4_demo", 60)])
def test_demos(real_data, name, n_ordered):
    X, y, report = load(real_data / name)
    episodes = read_episodes(y, X)
    assert not episodes.censored.any()
    counts = report.groupby("effect")["stays"].sum()
    assert counts["stays read"] - counts["stays removed"] == episodes.n_episodes

    def table(stem):
        paths = (real_data / name).rglob("*.csv.gz")
        path = next(path for path in paths if path.name.lower().startswith(stem))
        return pd.read_csv(path).rename(columns={"icustay_id": "stay_id"})

    orders = table("procedureevents").query("itemid == 225792 and statusdescription != 'Rewritten'")
    assert episodes.ids.isin(orders["stay_id"]).sum() == n_ordered  # one began after death
    deaths = orders.merge(table("admissions"), on="hadm_id").query("deathtime <= endtime")
    rewards = pd.Series(returns(y)).reindex(deaths["stay_id"]).dropna()
    assert len(rewards) and (rewards < 0).all()
    assert X["age"].between(16, 91).all() and 35 < X["fio2"].median() < 55
    assert X.iloc[:, :18].notna().any().all()

    listed = pd.read_csv(real_data / name / "itemids.csv").groupby("concept")["itemid"].agg(set)
    for concept, feature in items.FEATURES.items():
        assert listed[concept] <= set(feature.items)
    for drugs, ids in items.SEDATIVES.items():
        assert all(listed[drug] <= set(ids) for drug in drugs.split("_or_"))
