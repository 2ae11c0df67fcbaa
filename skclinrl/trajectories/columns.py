"""Read the columns of a table as people save them: text for numbers, flags and dates."""

import warnings
from collections.abc import Callable, Hashable, Iterable
from difflib import get_close_matches
from typing import Any, TypeAlias
from unicodedata import normalize

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from skclinrl._typing import Array

#: Describes a row position for an error message, such as "episode 7, step 3".
Locator: TypeAlias = Callable[[int], str]

_FLAGS = {"true": 1, "t": 1, "yes": 1, "y": 1, "1": 1, "1.0": 1}
_FLAGS |= {"false": 0, "f": 0, "no": 0, "n": 0, "0": 0, "0.0": 0}


def show(value: Any) -> str:
    """A value as a user would type it, without numpy's wrappers."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    return repr(value) if isinstance(value, str) else str(value)


def refuse(bad: Array, column: pd.Series, locate: Locator, problem: str, remedy: str) -> None:
    """Raise for the first row marked ``bad``, naming the column, the episode and the remedy."""
    if bad.any():
        row, count = int(bad.argmax()), int(bad.sum())
        value = column.iloc[row]
        found = "" if pd.isna(value) else f" ({show(value)})"
        others = f" and {count - 1} more row{'s' * (count > 2)}" if count > 1 else ""
        raise ValueError(
            f"Column {column.name!r} {problem}{found} at {locate(row)}{others}. {remedy}"
        )


def require_columns(table: pd.DataFrame, names: Iterable[Hashable], what: str = "table") -> None:
    """Require that ``table`` is a DataFrame with exactly one column of each name."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"{what} must be a pandas DataFrame; got {type(table).__name__}.")
    repeated = set() if table.columns.is_unique else set(table.columns[table.columns.duplicated()])
    for name in names:
        if name in repeated:
            raise ValueError(f"{what} has several columns named {name!r}. Rename or drop one.")
        if name not in table.columns:
            spelled = {str(column).lower(): column for column in table.columns}
            close = get_close_matches(str(name).lower(), spelled, n=1)
            hint = f"Its columns are {list(table.columns[:30])}."
            if name in table.index.names:
                hint = "It is in the index: call reset_index() first."
            elif close:
                hint = f"Did you mean {spelled[close[0]]!r}?"
            raise ValueError(f"{what} has no column {name!r}. {hint}")


def drop_empty_rows(table: pd.DataFrame, probe: Hashable) -> pd.DataFrame:
    """Leave out rows with no value at all. Only rows where ``probe`` is blank are inspected."""
    suspects = np.flatnonzero(pd.isna(plain(table[probe]).array))
    if not len(suspects):
        return table
    empty = suspects[table.iloc[suspects].apply(lambda c: plain(c).isna()).all(axis=1).to_numpy()]
    if not len(empty):
        return table
    warnings.warn(f"Left out {len(empty)} completely empty row(s).", stacklevel=3)
    return table.iloc[np.delete(np.arange(len(table)), empty)]


def is_text(column: pd.Series) -> bool:
    """Whether the dtype is object or one of the string types."""
    return column.dtype == object or types.is_string_dtype(column.dtype)


def plain(column: pd.Series) -> pd.Series:
    """The same values without categorical, nullable or object wrapping; blank text is missing."""
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return column
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if is_text(column):
        distinct = column.unique().tolist()
        blanks = [text for text in distinct if isinstance(text, str) and not text.strip()]
        if blanks:
            column = column.mask(column.isin(blanks))
        return column.infer_objects() if column.dtype == object else column
    if column.dtype.kind in "biuf":
        if column.hasnans:
            return column.astype("Float64").astype(float)
        return column.astype(getattr(column.dtype, "numpy_dtype", float))
    return column


def _to_float(column: pd.Series) -> Array:
    """Floats, with NaN for whatever is not a number."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=float)
    # Each spelling is converted once, and by float(), which keeps every digit of the text.
    codes, spellings = pd.factorize(column)
    spellings = np.asarray(spellings, dtype=object)
    numeric = pd.notna(pd.to_numeric(spellings, errors="coerce"))
    numbers = np.full(len(spellings) + 1, np.nan)
    numbers[:-1][numeric] = spellings[numeric].astype(float)
    return numbers[codes]


def read_numbers(column: pd.Series, locate: Locator) -> Array:
    """Floats, with NaN for gaps. Other text and infinities are errors."""
    column = plain(column)
    if column.dtype.kind in "mM":
        raise ValueError(f"Column {column.name!r} holds times. Convert it to a number.")
    numbers = _to_float(column)
    if is_text(column):
        remedy = "Use plain numbers with a decimal point, and leave unknown values empty."
        unread = np.isnan(numbers) & column.notna().to_numpy()
        refuse(unread, column, locate, "is not a number", remedy)
    refuse(np.isinf(numbers), column, locate, "is infinite", "Correct the value or leave it empty.")
    return numbers


def read_feature(column: pd.Series, locate: Locator) -> Any:
    """Numbers as floats; categories and words as they are. Numbers mixed with words are errors."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array
    column = plain(column)
    if column.dtype.kind in "mM":
        return column.array
    if is_text(column):
        distinct = column.dropna().unique()
        spellings = pd.Series(distinct).astype(str).str.strip().str.lower()
        if len(spellings) and spellings.isin(["true", "false"]).all():
            return read_flags(column, locate)
        numeric = spellings.str.fullmatch(r"[-+]?[\d.,' ]*\d(e[-+]?\d+)?%?")
        if len(spellings) and numeric.mean() < 0.5:
            warn_of_near_twins(distinct, column.name)
            return column.array
    return read_numbers(column, locate)


def read_flags(column: pd.Series, locate: Locator) -> Array:
    """1.0 for true, 0.0 for false and NaN for gaps."""
    column = plain(column)
    if column.dtype == bool:
        return column.to_numpy(dtype=float)
    codes, spellings = pd.factorize(column)
    meanings = [_FLAGS.get(str(text).strip().lower(), np.nan) for text in spellings]
    flags = np.array([*meanings, np.nan])[codes]
    unread = np.isnan(flags) & (codes >= 0)
    refuse(unread, column, locate, "is neither true nor false", "Use True/False or 1/0.")
    return flags


def read_terminal(column: pd.Series, last: Array, locate: Locator) -> Array:
    """Where episodes really ended, which can only be on the rows marked ``last``."""
    flags = read_flags(column, locate)
    remedy = "Set it to true if the episode ended there, or to false if follow-up did."
    refuse(np.isnan(flags) & last, column, locate, "is missing on a last row", remedy)
    remedy = "Mark only last rows, or give the later rows an episode of their own."
    refuse((flags == 1) & ~last, column, locate, "is true before the last row", remedy)
    return flags == 1


def read_labels(column: pd.Series, locate: Locator) -> tuple[Array, pd.Index]:
    """Codes (-1 for gaps) into the sorted distinct labels of a column."""
    column = plain(column)
    if column.dtype.kind in "bi" and len(column):
        values = column.to_numpy().astype(np.int64, copy=False)
        low = values.min()
        if int(values.max()) - int(low) < 4 * len(values):  # counting beats hashing
            codes = values - low
            seen = np.zeros(codes.max() + 1, dtype=bool)
            seen[codes] = True
            labels = pd.Index((np.flatnonzero(seen) + low).astype(column.dtype))
            return codes if seen.all() else (np.cumsum(seen) - 1)[codes], labels
    codes, labels = pd.factorize(column)
    if labels.dtype == object:
        labels = labels.infer_objects()
    if labels.dtype.kind not in "biufmM":
        words = [label.strip() for label in labels.tolist() if isinstance(label, str)]
        if 0 < len(words) < len(labels):
            remedy = "Give all its values one type, for example with astype(str)."
            bad = np.array([not isinstance(label, str) for label in labels] + [False])[codes]
            refuse(bad, column, locate, "mixes text with other values", remedy)
        if len(set(words)) < len(words):
            twin = np.append(labels.str.strip().duplicated(), False)[codes]
            problem = "has a value that differs from another only by spaces"
            refuse(twin, column, locate, problem, "Clean it with .str.strip().")
    order = labels.argsort()
    return np.append(np.argsort(order), -1)[codes], labels[order]


def warn_of_near_twins(labels: Iterable[Any], name: Hashable) -> None:
    """Warn of words that look like two spellings of one, such as "propofol" and "Propofol."."""
    seen: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str):
            twin = seen.setdefault(normalize("NFKC", label).casefold().strip().rstrip("."), label)
            if twin != label:
                warnings.warn(
                    f"Column {name!r} holds both {twin!a} and {label!a}, which count as different "
                    "values. If they are the same, give them one spelling.",
                    stacklevel=2,
                )
                return


def read_ids(column: pd.Series, locate: Locator) -> tuple[Array, pd.Index]:
    """Like :func:`read_labels`, but gaps are errors and ids read as 7.0 become 7 again."""
    codes, ids = read_labels(column, locate)
    refuse(codes < 0, column, locate, "is missing", "Fill in the id or remove the row.")
    if ids.dtype.kind == "f" and (ids % 1 == 0).all():
        ids = ids.astype(np.int64)
    return codes, ids


def read_times(column: pd.Series, locate: Locator) -> pd.Series:
    """Numbers, datetimes or durations, with gaps kept. Text is parsed, but never guessed at."""
    column = plain(column)
    if not is_text(column):
        return column
    present = column.notna().to_numpy()
    if not present.any() or not np.isnan(_to_float(column[present].iloc[:1])).all():
        return pd.Series(read_numbers(column, locate), index=column.index, name=column.name)
    codes, spellings = pd.factorize(column)
    texts = pd.Index(spellings).astype(str).str.strip()
    readings = _date_readings(texts)
    complete = [reading for reading in readings if not reading.hasnans]
    remedy = "Convert it first: pd.to_datetime(column, format=...)."
    if not complete:
        unread = np.append(min(readings, key=lambda r: r.isna().sum()).isna(), False)[codes]
        refuse(unread, column, locate, "is not a time in the format of the others", remedy)
    ambiguous = np.append(complete[0] != complete[-1], False)[codes]
    refuse(ambiguous, column, locate, "is ambiguous: day or month may come first", remedy)
    times = complete[0].take(codes, allow_fill=True, fill_value=pd.NaT)
    return pd.Series(times, index=column.index, name=column.name)


def _date_readings(texts: pd.Index) -> list[pd.Index]:
    """Each way in which the texts can be read as times, with NaT where one does not fit."""
    if texts.str.fullmatch(r"(-?\d+ days? )?\+?\d+:\d\d:\d\d(\.\d+)?|-?\d+ days?").all():
        return [pd.to_timedelta(texts)]
    zoned = texts.str.contains(r"\d:\d\d(?:\.\d+)? ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$")
    if zoned.any():  # a time without an offset cannot be ordered among times with one
        texts = texts.where(zoned)
    if texts.dropna().str.match(r"\d{4}\D").all():
        formats = ["ISO8601", "mixed"]  # a leading year is always followed by the month
        for format in formats:
            reading = pd.to_datetime(texts, format=format, errors="coerce", utc=zoned.any())
            if not reading.hasnans:
                break
        return [reading]
    samples = texts.dropna()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns when a sample contradicts dayfirst
        guesses = {
            guess_datetime_format(sample, dayfirst=dayfirst)
            for sample in samples[:: max(1, len(samples) // 20)]
            for dayfirst in (False, True)
        }
    readings = [
        pd.to_datetime(texts, format=format, errors="coerce", utc=zoned.any())
        for format in sorted(guess or "ISO8601" for guess in guesses)
    ]
    return readings
