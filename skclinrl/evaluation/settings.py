"""The choices that define an evaluation, checked once for the evaluator and the scorers."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from skclinrl._parameters import check_choice, check_number
from skclinrl._typing import Seed
from skclinrl.evaluation.weights import Clip

METHODS = {
    "wis": "weighted importance sampling",
    "is": "importance sampling",
    "pdwis": "per-decision weighted importance sampling",
    "pdis": "per-decision importance sampling",
    "wdr": "weighted doubly robust",
    "dr": "doubly robust",
    "fdr": "doubly robust with fading weights",
    "fqe": "fitted Q evaluation",
}
#: These lean on a model for what the weights cannot vouch for, so their bounds are those of "wdr".
MODEL_TRUSTING = ("fdr", "fqe")
BOUNDS = {
    "likelihood": "empirical likelihood",
    "betting": "betting",
    "bootstrap": "percentile bootstrap",
    "bca": "BCa bootstrap",
    "t": "Student's t",
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """See :class:`WISEvaluator` for the meaning of each."""

    mixing: float = 1.0
    gamma: float = 1.0
    clip: Clip = None
    method: str = "wis"
    bound: str = "likelihood"
    return_range: tuple[float, float] | None = None
    confidence_level: float = 0.95
    n_bootstrap: int = 1000
    censoring: str | None = None
    horizon: int | None = None
    preference: Any = None
    n_jobs: int | None = None
    verbose: bool = False
    random_state: Seed = None

    @classmethod
    def of(cls, estimator: Any) -> "Settings":
        """From those of an estimator's parameters that have the same names."""
        names = [field.name for field in fields(cls) if hasattr(estimator, field.name)]
        return cls(**{name: getattr(estimator, name) for name in names})

    def __post_init__(self) -> None:
        check_number("mixing", self.mixing, 0, 1)
        check_number("gamma", self.gamma, 0, 1)
        check_choice("method", self.method, METHODS)
        check_choice("bound", self.bound, BOUNDS)
        check_choice("censoring", self.censoring, (None, "ipcw"))
        check_number("confidence_level", self.confidence_level, 0.5, 1, strict=True)
        check_number("n_bootstrap", self.n_bootstrap, 1, 10**7, integer=True)
        if self.horizon is not None:
            check_number("horizon", self.horizon, 1, integer=True)
        if self.clip is not None and not (_is_interval(self.clip) and self.clip[0] >= 0):
            raise ValueError(f"clip must be (low, high) with 0 <= low < high; got {self.clip!r}.")
        limits = self.return_range
        if limits is not None and not (_is_interval(limits) and np.isfinite(limits).all()):
            raise ValueError(f"return_range must be finite (worst, best); got {limits!r}.")
        needed = int(np.ceil(round(1 / (1 - self.confidence_level), 6)))
        if self.bound in ("bootstrap", "bca") and self.n_bootstrap < needed:
            raise ValueError(
                f"confidence_level={self.confidence_level} needs n_bootstrap of at least {needed}."
            )


def _is_interval(pair: Any) -> bool:
    return np.shape(pair) == (2,) and np.asarray(pair).dtype.kind in "iuf" and pair[0] < pair[1]
