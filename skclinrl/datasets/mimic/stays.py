"""Adult ICU stays, with each patient's age, sex and time of death."""

import pandas as pd

from skclinrl.datasets.mimic.database import Database
from skclinrl.datasets.mimic.report import Report

ADULT_AGE = 16
#: MIMIC-IV gives this age to everyone over 89; MIMIC-III makes them about 300.
OLDEST_AGE = 91


def read_stays(database: Database, report: Report) -> pd.DataFrame:
    """One row per stay, indexed by its id. ``close`` is the time of discharge or of death."""
    keys = {"stay": "BIGINT", "subject_id": "BIGINT", "hadm_id": "BIGINT"}
    stays = database.read("icustays", keys | {"intime": "TIMESTAMP", "outtime": "TIMESTAMP"})
    ages = {"dob": "TIMESTAMP", "anchor_age": "DOUBLE", "anchor_year": "DOUBLE"}
    patients = database.read("patients", {"subject_id": "BIGINT", "gender": "VARCHAR"} | ages, ages)
    ending = {"deathtime": "TIMESTAMP", "dischtime": "TIMESTAMP", "hospital_expire_flag": "DOUBLE"}
    admissions = database.read("admissions", {"hadm_id": "BIGINT"} | ending, list(ending)[1:])
    report.note("in icustays", "stays read", stays)
    for name, table in {"icustays": stays, "patients": patients, "admissions": admissions}.items():
        ids = table.iloc[:, 0]
        if ids.duplicated().any():
            raise ValueError(
                f"{name} lists {ids.name} {ids[ids.duplicated()].iloc[0]} twice. Keep one row."
            )
    linked = stays["subject_id"].isin(patients["subject_id"])
    linked &= stays["hadm_id"].isin(admissions["hadm_id"])
    stays = report.remove("without a patient or an admission", stays, ~linked, "stays removed")
    stays = stays.merge(patients, on="subject_id").merge(admissions, on="hadm_id")
    untimed = ~(stays["intime"] < stays["outtime"])
    stays = report.remove("without valid ICU times", stays, untimed, "stays removed")

    age = _years(stays["intime"]) - _years(stays["dob"])
    report.note(f"with a masked age, set to {OLDEST_AGE}", "stays changed", stays[age >= 90])
    anchored = stays["anchor_age"] + stays["intime"].dt.year - stays["anchor_year"]
    died = stays["hospital_expire_flag"] == 1
    death = stays["deathtime"].fillna(stays["dischtime"].where(died))
    stays = stays.assign(
        age=age.mask(age >= 90, OLDEST_AGE).fillna(anchored),
        gender=stays["gender"].map({"F": 0.0, "M": 1.0, "f": 0.0, "m": 1.0}).astype(float),
        death=death,
        close=stays["outtime"].mask(death < stays["outtime"], death),
    )
    young = ~(stays["age"] >= ADULT_AGE)
    stays = report.remove(f"under {ADULT_AGE} or of unknown age", stays, young, "stays removed")
    kept = ["stay", "subject_id", "intime", "close", "death", "age", "gender"]
    return stays[kept].set_index(stays["stay"].to_numpy()).sort_index()


def _years(times: pd.Series) -> pd.Series:
    """Fractional years, since a difference of 300 years overflows nanosecond durations."""
    return times.dt.year + (times.dt.day_of_year - 1) / (365 + times.dt.is_leap_year)
