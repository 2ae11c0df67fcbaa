"""MetaVision's orders, for drugs and procedures alike: intervals that may have been withdrawn."""

from collections.abc import Iterable, Mapping

import pandas as pd

from skclinrl.datasets.mimic.database import Database
from skclinrl.datasets.mimic.report import Report

_COLUMNS = {"stay": "BIGINT", "itemid": "INTEGER", "starttime": "TIMESTAMP", "endtime": "TIMESTAMP"}
_STATUS = {"statusdescription": "VARCHAR", "cancelreason": "DOUBLE"}


def read_orders(
    database: Database,
    report: Report,
    table: str,
    what: str,
    items: Iterable[int],
    extra: Mapping[str, str],
) -> pd.DataFrame:
    """The orders that were carried out: stay, itemid, start, end and any ``extra`` columns."""
    name = database.require(table, f"{table}_mv")
    orders = database.read(name, {**_COLUMNS, **_STATUS, **extra}, ["cancelreason", *extra], items)
    orders = orders.rename(columns={"starttime": "start", "endtime": "end"})
    # cancelreason alone misses many rewritten orders, and MIMIC-IV has none.
    rewritten = orders["statusdescription"].astype(str).str.lower() == "rewritten"
    withdrawn = rewritten | (orders["cancelreason"] > 0)
    orders = report.remove(f"rewritten or cancelled {what}", orders, withdrawn)
    invalid = orders["stay"].isna() | ~(orders["start"] <= orders["end"])
    orders = report.remove(f"{what} without a stay or valid times", orders, invalid)
    return orders.astype({"stay": "int64"}).drop(columns=list(_STATUS))
