"""Find MIMIC's files, and stream them through DuckDB under one set of column names."""

import glob
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from skclinrl._runtime import import_extra, n_threads

_SUFFIXES = (".parquet", ".csv", ".csv.gz")  # fastest first
_MEMORY_LIMIT = "768MB"  # beyond it, DuckDB works on disk
_MAX_THREADS = 4  # each has its own buffers for reading CSV

_PARQUET = "read_parquet($path, hive_partitioning = false)"
# Types and quotes are stated, because the first rows of a huge file say little about the rest.
_CSV = """read_csv($path, header = true, all_varchar = true, quote = '"', escape = '"',
                   nullstr = ['', 'NA', 'n/a', 'NULL'], hive_partitioning = false)"""

#: Our name for each column that MIMIC-III and MIMIC-IV name differently.
_SPELLINGS = {"stay": ("stay_id", "icustay_id")}


class Database:
    """A MIMIC folder. Paths reach SQL only as parameters; names in SQL are all this package's."""

    def __init__(self, folder: Path, connection: Any):
        self.folder, self.connection = folder, connection
        self._files = sorted([*folder.glob("*"), *folder.glob("*/*")])

    def find(self, table: str) -> Path | None:
        """The table's file, in the folder or a subfolder such as ``icu``, in any letter case."""
        for suffix in _SUFFIXES:
            found = [p for p in self._files if p.name.lower() == table + suffix and p.is_file()]
            if len(found) > 1:
                raise ValueError(
                    f"{self.folder} holds {table} twice: {found[0]} and {found[1]}. Pass the "
                    "folder of one database."
                )
            if found:
                return found[0]
        return None

    def require(self, *tables: str) -> str:
        """The first of these names for a table that has a file."""
        for table in tables:
            if self.find(table):
                return table
        raise FileNotFoundError(
            f"{self.folder} has no table {' or '.join(tables)} (.csv, .csv.gz or .parquet). Pass "
            "the folder of MIMIC-III's files, or the one that holds MIMIC-IV's hosp and icu."
        )

    def execute(
        self,
        query: str,
        table: str,
        columns: Mapping[str, str],
        optional: Iterable[str] = (),
        **parameters: Any,
    ) -> pd.DataFrame:
        """Run a query in which ``{source}`` has these columns of ``table``, cast to their types.

        An ``optional`` column that the file lacks is NULL.
        """
        path = self.find(self.require(table))
        assert path is not None
        name = path.name.lower()
        reader = _PARQUET if name.endswith(".parquet") else _CSV
        file = {"path": glob.escape(str(path))}  # DuckDB would expand brackets in a folder's name
        if name.endswith(".gz"):  # DuckDB recognises only the suffix in lower case
            reader = reader.replace("$path", "$path, compression = 'gzip'")
        duckdb = import_extra("duckdb", "mimic")
        try:
            header = self.connection.execute(f"SELECT * FROM {reader} LIMIT 0", file).description
            present = {column[0].lower() for column in header}
            selected = []
            for ours, kind in columns.items():
                spellings = _SPELLINGS.get(ours, (ours,))
                theirs = next((f'"{name}"' for name in spellings if name in present), "NULL")
                if theirs == "NULL" and ours not in optional:
                    raise ValueError(
                        f"{path} has no column {' or '.join(spellings)}; it has "
                        f"{sorted(present)[:30]}. Keep MIMIC's header as its first line."
                    )
                cast = f"CAST({theirs} AS {kind})"
                if kind == "VARCHAR":
                    cast = f"trim({cast})"
                selected.append(f'{cast} AS "{ours}"')
            source = f"(SELECT {', '.join(selected)} FROM {reader})"
            return self.connection.execute(query.format(source=source), file | parameters).df()
        except (duckdb.ConversionException, duckdb.InvalidInputException) as error:
            raise ValueError(
                f"Cannot read {path}. Use MIMIC's own formats, such as 2130-02-04 04:00:00 and "
                f"7.35. {str(error).partition('LINE ')[0].strip()}"
            ) from error

    def read(
        self,
        table: str,
        columns: Mapping[str, str],
        optional: Iterable[str] = (),
        items: Iterable[int] | None = None,
    ) -> pd.DataFrame:
        """The table's rows, or those of some ``items``. Empty rows are skipped."""
        wanted = f"{next(iter(columns))} IS NOT NULL" if items is None else item_filter(items)
        return self.execute(f"SELECT * FROM {{source}} WHERE {wanted}", table, columns, optional)


def item_filter(items: Iterable[int]) -> str:
    """The SQL condition for rows of these items."""
    return f"itemid IN ({', '.join(str(int(item)) for item in items)})"


@contextmanager
def open_database(folder: Path) -> Iterator[Database]:
    """A database whose working files are private to the user, and deleted afterwards."""
    duckdb = import_extra("duckdb", "mimic")
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder. Pass the one with MIMIC's tables.")
    settings = {
        "memory_limit": _MEMORY_LIMIT,
        "threads": min(n_threads(), _MAX_THREADS),
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
    }
    with (
        TemporaryDirectory(prefix="skclinrl-") as scratch,
        closing(duckdb.connect(str(Path(scratch, "mimic.duckdb")), config=settings)) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        yield Database(folder.resolve(), connection)
