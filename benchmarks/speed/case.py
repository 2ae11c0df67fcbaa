"""One piece of work, done by skclinrl and by a peer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Case:
    work: str
    peer_name: str
    target_ratio: float | None  # the peer's time over ours; None if the peer is only listed
    ours: Callable[[], Any]
    peer: Callable[[], Any]  # imports its package when called
    agree: Callable[[Any, Any], str]  # takes both results; raises, or says how well they agree
    peer_fraction: float = 1.0  # the share of the work that a very slow peer is timed on
