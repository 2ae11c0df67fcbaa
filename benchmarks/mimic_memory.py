"""Peak memory of the MIMIC loader on a generated MIMIC-IV folder.

Every stay is ventilated and half of the chart rows are features, which is harder than the real
tables. The files are written to a temporary folder and deleted.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from skclinrl.datasets.mimic import items, load_mimic_ventilation

ROWS_PER_STAY = 2500
LIMIT_GB = 2


def generate(folder: Path, n_rows: int, suffix: str) -> None:
    import duckdb

    n_stays = max(1, n_rows // ROWS_PER_STAY)
    features = list(items.FEATURES.values())
    charted = [223835, 223834, 220339, 224696, 224697, 220235, 220050, 220051, 224695, 220052]
    charted += [224689, 220210, 224685, 220277, 226512, 223830]
    ranges = [next(f for f in features if item in f.items) for item in charted]
    low, width = [float(f.low) for f in ranges], [float(f.high - f.low) for f in ranges]
    stays = f"""(SELECT range AS stay_id, range AS subject_id, range AS hadm_id,
        TIMESTAMP '2150-01-01' + to_hours(range) AS intime FROM range({n_stays}))"""
    finished = "'FinishedRunning' AS statusdescription"
    tables = {
        "icustays": f"SELECT *, intime + INTERVAL 7 DAY AS outtime FROM {stays}",
        "patients": f"""SELECT subject_id, 'F' AS gender, 60 AS anchor_age, 2150 AS anchor_year
            FROM {stays}""",
        "admissions": f"SELECT hadm_id, NULL::TIMESTAMP AS deathtime FROM {stays}",
        "procedureevents": f"""SELECT stay_id, {items.INVASIVE_VENTILATION} AS itemid, {finished},
            intime AS starttime, intime + INTERVAL 5 DAY AS endtime FROM {stays}""",
        "inputevents": f"""SELECT stay_id, 222168 AS itemid, {finished}, 20 AS amount,
            intime + to_hours(3 * range) AS starttime, starttime + INTERVAL 1 HOUR AS endtime
            FROM {stays}, range(40)""",
        "chartevents": f"""SELECT stay AS subject_id, stay AS hadm_id, stay AS stay_id,
            1000 + kind AS caregiver_id,
            TIMESTAMP '2150-01-01' + to_minutes(60 * stay + minute) AS charttime,
            charttime + INTERVAL 9 MINUTE AS storetime,
            coalesce({charted}[kind], 228000 + kind) AS itemid, number::VARCHAR AS value,
            number AS valuenum, 'units' AS valueuom, 0 AS warning
            FROM (SELECT range % {n_stays} AS stay, (hash(range) % 10080)::BIGINT AS minute,
                (1 + hash(range, 1) % 32)::BIGINT AS kind,
                round(coalesce({low}[kind] + {width}[kind] * (hash(range, 2) % 100) / 100, 1), 1)
                AS number FROM range({n_rows}))""",
    }
    for name, query in tables.items():
        relation, path = duckdb.sql(query), str(folder / f"{name}.{suffix}")
        (relation.write_parquet if suffix == "parquet" else relation.write_csv)(path)


def measure(folder: Path) -> tuple[int, float, float]:
    """Decision rows, seconds, and this process's peak resident memory in GB."""
    start = time.perf_counter()
    X, _, _ = load_mimic_ventilation(folder, return_report=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (
        len(X),
        time.perf_counter() - start,
        peak / (1e9 if sys.platform == "darwin" else 976562.5),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--format", choices=["csv.gz", "csv", "parquet"], default="csv.gz")
    arguments = parser.parse_args()
    # Each task gets a fresh process, so that writing the files is not counted.
    with (
        TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        pool.submit(generate, Path(folder), arguments.rows, arguments.format).result()
        n_decisions, seconds, peak = pool.submit(measure, Path(folder)).result()
    print("| Chart rows | Format | Decisions | Seconds | Peak memory (GB) | Limit (GB) |")
    print("|---|---|---|---|---|---|")
    cells = f"{arguments.rows:,} | {arguments.format} | {n_decisions:,} | {seconds:.0f}"
    print(f"| {cells} | {peak:.2f} | {LIMIT_GB} |")
    if peak >= LIMIT_GB:
        sys.exit("The loader passed its memory limit.")


if __name__ == "__main__":
    main()
