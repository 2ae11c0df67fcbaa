"""From a MIMIC folder to ``X`` and ``y``."""

import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from skclinrl._parameters import check_choice, check_number
from skclinrl._runtime import progress
from skclinrl.datasets.mimic.airway import read_ventilation
from skclinrl.datasets.mimic.charts import Sign, count_readings, read_batches, scan_charts
from skclinrl.datasets.mimic.database import open_database
from skclinrl.datasets.mimic.items import SEDATIVES
from skclinrl.datasets.mimic.outcomes import score_stays, select_stays
from skclinrl.datasets.mimic.report import Report
from skclinrl.datasets.mimic.sedation import read_sedation
from skclinrl.datasets.mimic.stays import read_stays
from skclinrl.trajectories.clock import duration_ticks
from skclinrl.trajectories.events import make_trajectories_from_events


def load_mimic_ventilation(
    folder: str | PathLike[str],
    *,
    decisions: str = "grid",
    interval: Any = "4h",
    death_penalty: float = 1.0,
    still_ventilated: str = "failure",
    previous_action: bool = True,
    return_report: bool = False,
    verbose: bool = False,
) -> tuple[pd.DataFrame, ...]:
    """Sedation and ventilation in MIMIC-III (MetaVision and CareVue) or MIMIC-IV.

    An episode is an adult's ICU stay, from the start of invasive ventilation to discharge or
    death. It has 18 features, seven yes-or-no decisions (six sedatives and ventilation) and a
    final reward of 0.8 minus the failed extubations, after Jagannatha, Thomas and Yu (2018).
    Death on the ventilator, or within 48 hours of coming off it, is a failure too.

    This needs the ``mimic`` extra. The tables are streamed, through a temporary folder.

    Parameters
    ----------
    folder : path
        Holds the tables, or subfolders of them, as csv, csv.gz or Parquet.
    decisions : {"grid", "changes"}, default="grid"
        A decision every ``interval`` or, as in the paper, at each change of action.
    interval : duration, default="4h"
    death_penalty : float, default=1.0
        How many failed extubations a death on the ventilator weighs.
    still_ventilated : {"failure", "censor", "drop"}, default="failure"
        For patients who leave the ICU alive on the ventilator: count one failure, since they were
        not weaned; mark the episode as censored; or leave it out, which selects on the outcome.
    previous_action : bool, default=True
        Add the seven decisions of the row before to the features.
    return_report : bool, default=False
        Return the report, instead of summarising it in a warning.
    verbose : bool, default=False
        Show progress.

    Returns
    -------
    X, y : DataFrame
        As from :func:`~skclinrl.make_trajectories_from_events`, with gaps in ``X``. Episodes are
        ICU stay ids, and ``y["patient"]`` is the subject id. ``gender`` is 1 for men.
    report : DataFrame
        If asked for: each rule's effect, and the number of stays and of rows that it met.
    """
    check_choice("decisions", decisions, ["grid", "changes"])
    check_choice("still_ventilated", still_ventilated, ["failure", "censor", "drop"])
    check_number("death_penalty", death_penalty, 0, strict=True)
    duration_ticks("interval", interval, dated=True)
    report = Report()
    with open_database(Path(folder).expanduser()) as database:
        for table in ("inputevents", "procedureevents"):  # before the long scan
            database.require(table, f"{table}_mv")
        stays = read_stays(database, report)
        if verbose:
            database.connection.execute("SET enable_progress_bar = true")
        signs = scan_charts(database, report)
        courses = read_ventilation(database, report, stays, signs)
        counts = count_readings(database)
        stays = select_stays(stays, courses, signs, counts, report)
        stays = score_stays(stays, courses, report, death_penalty, still_ventilated)
        if stays.empty:
            raise ValueError(f"{folder} holds no usable ventilated stay.\n{report.summary()}")
        carevue = signs.loc[signs["sign"] == Sign.CAREVUE_MODE, "stay"].isin(stays.index).any()
        carevue = carevue or database.find("inputevents_cv") is not None
        sedation = read_sedation(database, report, carevue=carevue)
        given = pd.concat([sedation, courses.assign(treatment="ventilated")])
        given["treatment"] = pd.Categorical(given["treatment"], [*SEDATIVES, "ventilated"])
        parts = [
            make_trajectories_from_events(
                readings,
                given[given["stay"].isin(batch)],
                stays.loc[batch, ["stay", "reward"]],
                episodes=stays.loc[batch],
                decisions=decisions,
                interval=interval if decisions == "grid" else None,
                episode="stay",
                static=["age", "gender"],
                patient="subject_id",
                terminal="terminal",
                previous_action=previous_action,
            )
            for batch, readings in progress(
                read_batches(database, counts[stays.index]), "Batches of stays", verbose
            )
        ]
    X, y = (pd.concat(frames) for frames in zip(*parts, strict=True))
    y.index = X.index
    report.add("as episodes", "stays kept", len(stays), len(X))
    if return_report:
        return X, y, report.to_frame()
    warnings.warn(
        f"MIMIC was filtered; return_report=True gives this as a table.\n{report.summary()}",
        stacklevel=2,
    )
    return X, y
