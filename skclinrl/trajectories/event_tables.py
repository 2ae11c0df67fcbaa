"""Read the episode ids and times of several event tables onto one clock."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from skclinrl._typing import Array
from skclinrl.trajectories import columns as read
from skclinrl.trajectories.clock import as_ticks, is_dated


@dataclass
class EventTable:
    """A table whose rows each belong to an episode."""

    what: str
    rows: pd.DataFrame
    episodes: Array  # (n_rows,) position in ids
    ids: pd.Index

    @classmethod
    def read(cls, what: str, table: Any, episode: Hashable, needed: Sequence) -> "EventTable":
        read.require_columns(table, [episode, *needed], what)
        rows = read.drop_empty_rows(table, episode)
        codes, ids = read.read_ids(rows[episode], lambda row: f"row {rows.index[row]} of {what}")
        return cls(what, rows, codes, ids)

    def locate(self, row: int) -> str:
        return f"episode {read.show(self.ids[self.episodes[row]])} of {self.what}"

    def where(self, kept: Array) -> "EventTable":
        if kept.all():
            return self
        return EventTable(self.what, self.rows[kept], self.episodes[kept], self.ids)

    def labels(self, name: Hashable) -> tuple[Array, pd.Index]:
        """Codes and labels. A categorical column keeps its categories, in their order."""
        column = self.rows[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes, labels = column.cat.codes.to_numpy(dtype=np.intp), column.cat.categories
        else:
            codes, labels = read.read_labels(column, self.locate)
        read.refuse(codes < 0, column, self.locate, "is missing", "Fill it in or remove the row.")
        read.warn_of_near_twins(labels, name)
        return codes, labels

    def among(self, ids: pd.Index) -> "EventTable":
        """The rows of the given episodes, coded by position among them."""
        codes = ids.get_indexer(self.ids)[self.episodes]
        if (unknown := codes < 0).any():
            found = f"{self.locate(int(unknown.argmax()))} is not among the episodes"
            if unknown.all():
                raise ValueError(
                    f"The {found}, such as {read.show(ids[0])}, and nor is any other. Give all "
                    "tables the same ids, of the same type."
                )
            warnings.warn(f"The {found}. Left out {unknown.sum()} such row(s).", stacklevel=3)
        return EventTable(self.what, self.rows, codes, ids).where(~unknown)


class Clock:
    """Turns times into ticks and back, and requires that all are of one kind."""

    def __init__(self) -> None:
        self._kind, self._source = "", ""
        self._dtype: Any = np.dtype(float)

    @property
    def dated(self) -> bool:
        return self._dtype.kind in "mM"

    def read(self, table: EventTable, name: Hashable, remedy: str = "Fill it in.") -> Array:
        if table.rows.empty:
            return np.empty(0, dtype=np.int64)
        times = read.read_times(table.rows[name], table.locate)
        read.refuse(times.isna().to_numpy(), times, table.locate, "is missing", remedy)
        kind = {"M": "datetimes", "m": "durations"}.get(times.dtype.kind, "numbers")
        kind += " with a time zone" * isinstance(times.dtype, pd.DatetimeTZDtype)
        if not self._kind:
            self._kind, self._source, self._dtype = kind, f"{name!r} of {table.what}", times.dtype
        if kind != self._kind:
            raise ValueError(
                f"Column {name!r} of {table.what} holds {kind}, but {self._source} holds "
                f"{self._kind}. Convert all times to one kind."
            )
        return as_ticks(times) if is_dated(times) else read.read_numbers(times, table.locate)

    def write(self, ticks: Array) -> Any:
        if not self.dated:
            whole = self._dtype.kind in "iu" and (ticks % 1 == 0).all()
            return ticks.astype(np.int64) if whole else ticks
        times = pd.Index(ticks.astype(f"{self._dtype.kind}8[us]"))
        zone = getattr(self._dtype, "tz", None)
        return times.array if zone is None else times.tz_localize("UTC").tz_convert(zone).array
