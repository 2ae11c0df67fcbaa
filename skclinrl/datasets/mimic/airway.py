"""Courses of invasive ventilation, from MetaVision's procedures and CareVue's charts."""

import numpy as np
import pandas as pd

from skclinrl.datasets.mimic.charts import Sign
from skclinrl.datasets.mimic.database import Database
from skclinrl.datasets.mimic.items import EXTUBATIONS, INVASIVE_VENTILATION
from skclinrl.datasets.mimic.orders import read_orders
from skclinrl.datasets.mimic.report import Report
from skclinrl.trajectories.decisions import merge_intervals

#: Times that describe one event can differ by this much.
SLACK = pd.Timedelta(hours=1)
#: A mode is charted about every 4 hours. One vouches for ventilation this long ...
_MODE_HOLDS = pd.Timedelta(hours=8)
#: ... or this long, if the next word on the airway is another mode.
_MODE_BRIDGES = pd.Timedelta(hours=24)


def read_ventilation(
    database: Database, report: Report, stays: pd.DataFrame, signs: pd.DataFrame
) -> pd.DataFrame:
    """Courses within the stays, in order: stay, start, end, and whether extubation is charted."""
    wanted = [INVASIVE_VENTILATION, *EXTUBATIONS]
    orders = read_orders(database, report, "procedureevents", "airway procedures", wanted, {})
    ventilating = orders["itemid"] == INVASIVE_VENTILATION
    removals = orders.loc[~ventilating, ["stay", "start"]].rename(columns={"start": "time"})
    signs = pd.concat([signs, removals.assign(sign=Sign.EXTUBATED.value)], ignore_index=True)
    signs = signs[signs["stay"].isin(stays.index)].sort_values(["time", "sign"])
    extubations = signs.loc[signs["sign"] == Sign.EXTUBATED, ["stay", "time"]]

    ordered = _close_forgotten(orders[ventilating], signs, extubations, report)
    courses = pd.concat([ordered, _charted_courses(signs, stays["close"], report)])
    courses = courses[["stay", "start", "end"]].join(stays[["intime", "close"]], "stay", "inner")
    outside = (courses["start"] >= courses["close"]) | (courses["end"] <= courses["intime"])
    courses = report.remove("ventilation courses outside the ICU stay", courses, outside)
    early = courses["start"] < courses["intime"]
    report.note("ventilation courses begun before the ICU stay", "rows changed", courses[early])

    courses = _merge(courses["stay"], courses["start"], courses["end"])
    courses["extubated"] = _near(courses, "end", extubations, "nearest", SLACK).notna()
    following = courses.groupby("stay")["start"].shift(-1)
    paused = (following - courses["end"] <= SLACK) & ~courses["extubated"]
    report.note("pauses of up to an hour without extubation", "rows changed", courses[paused])
    courses = _merge(courses["stay"], courses["start"], following.where(paused, courses["end"]))
    return courses.assign(extubated=_near(courses, "end", extubations, "nearest", SLACK).notna())


def _merge(stays: pd.Series, starts: pd.Series, ends: pd.Series) -> pd.DataFrame:
    merged = merge_intervals(stays.to_numpy(), starts.to_numpy(), ends.to_numpy())
    return pd.DataFrame(dict(zip(["stay", "start", "end"], merged, strict=True)))


def _near(
    rows: pd.DataFrame,
    column: str,
    events: pd.DataFrame,
    direction: str,
    tolerance: pd.Timedelta | None = None,
) -> pd.Series:
    """For each row, the time of its stay's closest event in that direction from ``column``."""
    ordered = rows[["stay", column]].sort_values(column)
    found = pd.merge_asof(
        ordered,
        events[["stay", "time"]].astype({"stay": "int64", "time": ordered[column].dtype}),
        left_on=column,
        right_on="time",
        by="stay",
        direction=direction,
        tolerance=tolerance,
    )
    return found["time"].set_axis(ordered.index).reindex(rows.index)


def _close_forgotten(
    orders: pd.DataFrame, signs: pd.DataFrame, extubations: pd.DataFrame, report: Report
) -> pd.DataFrame:
    """End an order that was left open at the first sign, after its last mode, of a free airway."""
    last_mode = _near(orders, "end", signs[signs["sign"] == Sign.METAVISION_MODE], "backward")
    charted = last_mode >= orders["start"]
    orders = orders.assign(since=last_mode.where(charted, orders["start"] + SLACK))
    free = signs[signs["sign"].isin([Sign.FACE_DEVICE, Sign.EXTUBATED])]
    freed = _near(orders, "since", free, "forward")
    freed = freed.where(charted, _near(orders, "since", extubations, "forward"))
    forgotten = freed < orders["end"] - SLACK
    report.note("ventilation orders left open after extubation", "rows changed", orders[forgotten])
    return orders.assign(end=freed.where(forgotten, orders["end"]))[["stay", "start", "end"]]


def _charted_courses(signs: pd.DataFrame, closes: pd.Series, report: Report) -> pd.DataFrame:
    """CareVue has no procedures: a course lasts from a mode to the next sign of a free airway."""
    on = [Sign.CAREVUE_MODE, Sign.INTUBATED]
    signs = signs[signs["stay"].isin(signs.loc[signs["sign"].isin(on), "stay"])]
    signs = signs.drop_duplicates(["stay", "time"], keep="last")
    following = signs.groupby("stay")[["time", "sign"]].shift(-1)
    close = closes.reindex(signs["stay"]).set_axis(signs.index)
    until = following["time"].fillna(close)
    continues = following["sign"].isin(on)
    holds = until - signs["time"] <= np.where(continues, _MODE_BRIDGES, _MODE_HOLDS)
    ends = until.where(holds & (until > signs["time"]), signs["time"])
    # One mode alone, among masks or silence, is more often non-invasive support than a tube.
    confirmed = (signs["sign"] == Sign.INTUBATED) | (
        holds & (following["sign"] != Sign.FACE_DEVICE)
    )
    pieces = signs.assign(start=signs["time"], end=ends)[signs["sign"].isin(on)]
    courses = _merge(pieces["stay"], pieces["start"], pieces["end"])
    lone = ~(_near(courses, "start", pieces[confirmed[pieces.index]], "forward") <= courses["end"])
    return report.remove("lone CareVue ventilator modes", courses, lone)
