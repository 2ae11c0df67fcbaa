"""Arithmetic that is the same for numbers, datetimes and durations."""

from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from skclinrl._parameters import check_number
from skclinrl._typing import Array

#: Dated times count in whole microseconds, so that comparing them is exact.
TICKS_PER_HOUR = 3_600_000_000


def is_dated(times: Any) -> bool:
    """Whether a column or index holds datetimes or durations, as opposed to plain numbers."""
    return times.dtype.kind in "mM"


def as_ticks(times: Any) -> Array:
    """Microseconds for datetimes (in UTC) and durations; floats for numbers."""
    if is_dated(times):
        return pd.Index(times).as_unit("us").asi8
    return np.asarray(times, dtype=float)


def duration_ticks(name: str, duration: Any, dated: bool) -> float:
    """The parameter ``name`` in the units of :func:`as_ticks`."""
    if not dated:
        if isinstance(duration, str | timedelta | np.timedelta64):
            raise ValueError(
                f"{name}={duration!r} is a duration, but the times are plain numbers. Give a "
                "number in their unit."
            )
        check_number(name, duration, 0)
        return float(duration)
    bare = isinstance(duration, Real) and not isinstance(duration, np.timedelta64)
    if bare or not any(letter.isalpha() or letter == ":" for letter in str(duration)):
        raise ValueError(
            f"{name}={duration!r} has no unit, but the times are datetimes or durations. Give a "
            "duration such as '4h'."
        )
    span = pd.Timedelta(duration)
    if not span >= pd.Timedelta(0):
        raise ValueError(f"{name} must be a duration of zero or more; got {duration!r}.")
    return span // pd.Timedelta(1, "us")
