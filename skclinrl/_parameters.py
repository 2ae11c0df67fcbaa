"""Checks of estimator parameters, run in ``fit``."""

from collections.abc import Collection
from math import inf
from numbers import Integral, Real
from typing import Any


def check_number(
    name: str,
    value: Any,
    low: float = -inf,
    high: float = inf,
    *,
    integer: bool = False,
    strict: bool = False,
) -> None:
    """Require a finite number from ``low`` to ``high``; ``strict`` excludes both ends."""
    if isinstance(value, Integral if integer else Real):
        number = float(value)
        if abs(number) < inf and (low < number < high if strict else low <= number <= high):
            return
    opening = "(" if strict or low == -inf else "["
    closing = ")" if strict or high == inf else "]"
    kind = "an integer" if integer else "a number"
    raise ValueError(f"{name} must be {kind} in {opening}{low}, {high}{closing}; got {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Require one of ``choices``."""
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
