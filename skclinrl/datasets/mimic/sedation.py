"""When each sedative was given. Only the fact counts, so the mixed units of dose do not matter."""

import pandas as pd

from skclinrl.datasets.mimic.database import Database
from skclinrl.datasets.mimic.items import SEDATIVES
from skclinrl.datasets.mimic.orders import read_orders
from skclinrl.datasets.mimic.report import Report

_DRUG_OF_ITEM = {item: drug for drug, items in SEDATIVES.items() for item in items}
_DOSE = {"amount": "DOUBLE", "rate": "DOUBLE"}

#: CareVue charts a running drip about hourly; after a longer silence than this it has stopped.
_LONGEST_SILENCE = pd.Timedelta(hours=4)
_CHARTING_PERIOD = pd.Timedelta(hours=1).as_unit("us")  # the unit of the times
_PUSH = pd.Timedelta(minutes=1).as_unit("us")  # as MetaVision records one


def read_sedation(database: Database, report: Report, *, carevue: bool) -> pd.DataFrame:
    """Intervals of sedation: stay, treatment, start and end."""
    given = read_orders(database, report, "inputevents", "sedative orders", _DRUG_OF_ITEM, _DOSE)
    nothing = (given["amount"] <= 0) & ~(given["rate"] > 0)
    given = report.remove("sedative orders for no amount", given, nothing).drop(columns=list(_DOSE))
    if carevue:
        columns = {"stay": "BIGINT", "itemid": "INTEGER", "charttime": "TIMESTAMP"}
        columns |= _DOSE | {"stopped": "VARCHAR"}
        charted = database.read("inputevents_cv", columns, ["stopped"], _DRUG_OF_ITEM)
        invalid = charted["stay"].isna() | charted["charttime"].isna()
        charted = report.remove("CareVue sedative rows without a stay or a time", charted, invalid)
        given = pd.concat([given, carevue_intervals(charted.astype({"stay": "int64"}))])
    drugs = given["itemid"].map(_DRUG_OF_ITEM).astype(str)
    return given[["stay", "start", "end"]].assign(treatment=drugs)


def carevue_intervals(charted: pd.DataFrame) -> pd.DataFrame:
    """Intervals from CareVue's rates and amounts, which have no end times.

    A rate holds until the next one or a stop. An amount soon after a rate is that drip's total,
    and any other is a push.
    """
    keys = ["stay", "itemid"]
    stopped = charted["stopped"].astype(str)
    stops = (stopped == "D/C'd") | ((stopped == "Stopped") & charted["amount"].isna())
    charted = charted.assign(start=charted["charttime"], stops=stops | (charted["rate"] <= 0))
    charted = charted.sort_values(["start", "stops"])

    rates = charted[charted["rate"].notna() | charted["stops"]]
    silence = rates.groupby(keys)["start"].shift(-1) - rates["start"]
    drips = rates.assign(
        end=rates["start"] + silence.where(silence <= _LONGEST_SILENCE, _CHARTING_PERIOD)
    )[~rates["stops"]]

    amounts = pd.merge_asof(
        charted[charted["amount"] > 0],
        charted.loc[charted["rate"] > 0, [*keys, "start"]].assign(dripping=1.0),
        on="start",
        by=keys,
        tolerance=_LONGEST_SILENCE,
    )
    pushes = amounts.assign(end=amounts["start"] + _PUSH)[amounts["dripping"].isna()]
    return pd.concat([drips[drips["end"] > drips["start"]], pushes])[[*keys, "start", "end"]]
