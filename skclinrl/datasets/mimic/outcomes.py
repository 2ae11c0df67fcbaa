"""The cohort, and each stay's reward: 0.8 minus its failures."""

import pandas as pd

from skclinrl.datasets.mimic.airway import SLACK
from skclinrl.datasets.mimic.charts import Sign
from skclinrl.datasets.mimic.report import Report

REWARD_OFFSET = 0.8
#: A death this soon after ventilation ends counts as one on the ventilator: the tube is often
#: taken out to let a patient die, and 48 hours is the usual test of a successful extubation.
_DEATH_WINDOW = pd.Timedelta(hours=48)


def select_stays(
    stays: pd.DataFrame,
    courses: pd.DataFrame,
    signs: pd.DataFrame,
    readings: pd.Series,
    report: Report,
) -> pd.DataFrame:
    """The stays that have invasive ventilation and readings."""
    modes = signs.loc[signs["sign"].isin([Sign.METAVISION_MODE, Sign.CAREVUE_MODE]), "stay"]
    unventilated = ~stays["stay"].isin(courses["stay"])
    rules = {
        "never ventilated": unventilated & ~stays["stay"].isin(modes),
        "with a ventilator mode but no course of invasive ventilation": unventilated,
        "without a valid reading": ~stays["stay"].isin(readings.index),
    }
    for rule, bad in rules.items():
        stays = report.remove(rule, stays, bad[stays.index], "stays removed")
    return stays


def score_stays(
    stays: pd.DataFrame,
    courses: pd.DataFrame,
    report: Report,
    death_penalty: float,
    still_ventilated: str,
) -> pd.DataFrame:
    """The stays with their episode's start and end, its reward, and whether it is terminal."""
    grouped = courses.groupby("stay")
    first, last = (part.reindex(stays.index) for part in (grouped.first(), grouped.last()))
    failures = grouped.size().reindex(stays.index) - 1
    died = stays["death"] <= last["end"] + _DEATH_WINDOW
    unweaned = (last["end"] >= stays["close"] - SLACK) & ~last["extubated"].astype(bool) & ~died
    stays = stays.assign(
        start=first["start"].where(first["start"] > stays["intime"], stays["intime"]),
        end=stays["close"],
        reward=REWARD_OFFSET - failures - death_penalty * died,
        terminal=~unweaned if still_ventilated == "censor" else True,
    )
    if still_ventilated == "failure":
        stays["reward"] -= unweaned
    report.note("with a failed extubation", "stays penalised", stays[failures > 0])
    report.note("died on the ventilator or within 48 hours", "stays penalised", stays[died])
    effect = {"failure": "penalised", "censor": "censored", "drop": "removed"}[still_ventilated]
    report.note("left the ICU still ventilated", f"stays {effect}", stays[unweaned])
    return stays[~unweaned] if still_ventilated == "drop" else stays
