"""One pass over chartevents, for the features and for signs of ventilation."""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np
import pandas as pd

from skclinrl.datasets.mimic import items
from skclinrl.datasets.mimic.database import Database, item_filter
from skclinrl.datasets.mimic.report import Report

READINGS_PER_BATCH = 2_000_000


class Sign(IntEnum):
    """What a chart says of the airway. Of simultaneous signs, the greatest holds."""

    METAVISION_MODE = 0
    CAREVUE_MODE = 1
    FACE_DEVICE = 2
    EXTUBATED = 3
    INTUBATED = 4


_COLUMNS = {"stay": "BIGINT", "itemid": "INTEGER", "charttime": "TIMESTAMP", "valuenum": "DOUBLE"}
_COLUMNS |= {"value": "VARCHAR", "error": "DOUBLE", "stopped": "VARCHAR"}
_SIGN_ITEMS = [items.CAREVUE_MODE, items.CAREVUE_EVENT]
_SIGN_ITEMS += [*items.METAVISION_MODES, *items.OXYGEN_DEVICES]
_FEATURE_ITEMS = [item for feature in items.FEATURES.values() for item in feature.items]

#: Each chart row is counted under the first of these that it meets.
_FAULTS = {
    "chart rows marked as errors": "error = 1",
    "chart rows without a stay or a time": "stay IS NULL OR charttime IS NULL",
    "readings without a number": "variable IS NOT NULL AND number IS NULL",
    **{
        f"impossible {name}": f"variable = {i} AND number NOT BETWEEN {low} AND {high}"
        for i, (name, (_, low, high)) in enumerate(items.FEATURES.items())
    },
}


def _position(conditions: list[str]) -> str:
    """SQL for the position of the first condition that holds, else NULL."""
    cases = " ".join(f"WHEN {condition} THEN {i}" for i, condition in enumerate(conditions))
    return f"CAST(CASE {cases} END AS TINYINT)"


def scan_charts(database: Database, report: Report) -> pd.DataFrame:
    """Keep the rows that matter in the database, and return the signs: stay, time and sign."""
    word = "lower(value)"
    running = "coalesce(stopped, '') <> 'D/C''d'"
    signs = {
        Sign.METAVISION_MODE: f"{item_filter(items.METAVISION_MODES)} "
        f"AND NOT list_contains($idle, coalesce({word}, ''))",
        Sign.CAREVUE_MODE: f"itemid = {items.CAREVUE_MODE} AND value IS NOT NULL AND {running}",
        Sign.FACE_DEVICE: f"{item_filter(items.OXYGEN_DEVICES)} AND {running} "
        f"AND list_contains($face, {word})",
        Sign.EXTUBATED: f"itemid = {items.CAREVUE_EVENT} AND {word} LIKE '%extubat%'",
        Sign.INTUBATED: f"itemid = {items.CAREVUE_EVENT} AND {word} = 'intubated'",
    }
    query = f"""
        CREATE TABLE charts AS
        SELECT stay, charttime AS time, variable, number, sign,
               {_position(list(_FAULTS.values()))} AS fault
        FROM (
            SELECT stay, charttime, error,
                {_position([item_filter(f.items) for f in items.FEATURES.values()])} AS variable,
                {_position([signs[sign] for sign in Sign])} AS sign,
                CASE WHEN itemid = {items.WEIGHT_IN_POUNDS} THEN valuenum * 0.45359237
                     WHEN {item_filter(items.FEATURES["fio2"].items)} AND valuenum <= 1
                     THEN valuenum * 100 ELSE valuenum END AS number
            FROM {{source}} WHERE {item_filter(_FEATURE_ITEMS + _SIGN_ITEMS)}
        ) WHERE variable IS NOT NULL OR sign IS NOT NULL"""
    words = {"idle": list(items.IDLE_MODES), "face": list(items.FACE_DEVICES)}
    database.execute(query, "chartevents", _COLUMNS, ["error", "stopped"], **words)
    run = database.connection.execute
    counts = run("SELECT fault, count(DISTINCT stay), count(*) FROM charts GROUP BY fault")
    found = {fault: (stays, rows) for fault, stays, rows in counts.fetchall()}
    for position, rule in enumerate(_FAULTS):
        report.add(rule, "rows removed", *found.get(position, (0, 0)))
    return run("SELECT stay, time, sign FROM charts WHERE sign IS NOT NULL AND fault IS NULL").df()


def count_readings(database: Database) -> pd.Series:
    """The number of valid readings in each stay that has any."""
    query = """SELECT stay, count(*) AS n FROM charts
               WHERE variable IS NOT NULL AND fault IS NULL GROUP BY stay"""
    return database.connection.execute(query).df().set_index("stay")["n"]


def read_batches(database: Database, counts: pd.Series) -> Iterator[tuple[pd.Index, pd.DataFrame]]:
    """The stays of ``counts`` and their readings, a few million readings at a time."""
    query = """SELECT stay, time, variable, number AS value FROM charts
               WHERE variable IS NOT NULL AND fault IS NULL AND stay IN (SELECT stay FROM batch)
               ORDER BY ALL"""  # a fixed order makes means of simultaneous readings repeatable
    for _, batch in counts.groupby(counts.cumsum() // READINGS_PER_BATCH):
        database.connection.register("batch", pd.DataFrame({"stay": batch.index}))
        readings = database.connection.execute(query).df()
        codes = readings["variable"].to_numpy(dtype=np.int8)
        readings["variable"] = pd.Categorical.from_codes(codes, list(items.FEATURES))
        yield batch.index, readings
