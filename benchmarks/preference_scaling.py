"""Time and memory of MultiRewardQLearner as a two-stage trial grows.

Run ``python -m benchmarks.preference_scaling``. The target is 100,000 patients within 1 GB, and
in at most 15 times the time of 10,000.
"""

import argparse
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from timeit import repeat

from skclinrl import MultiRewardQLearner
from skclinrl.datasets import make_catie_like


def measure(n_patients: int) -> tuple[int, float, float, float]:
    """Knots, seconds to fit, seconds for every row's ranges, and the process's peak in MB."""
    X, y = make_catie_like(n_patients, random_state=0)
    model = MultiRewardQLearner()
    fit = min(repeat(lambda: model.fit(X, y), number=1, repeat=5))
    ranges = min(repeat(lambda: model.preference_ranges(X), number=1, repeat=2))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return len(model.knots_[0]), fit, ranges, peak / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, nargs="+", default=[1460, 10_000, 100_000])
    print(
        "| Patients | Knots | Fit (s) | Times the row above | All ranges (s) | Peak memory (MB) |"
    )
    print("|---|---|---|---|---|---|")
    before = None
    for size in parser.parse_args().patients:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # so that each peak is its own
            knots, fit, ranges, peak = fresh.submit(measure, size).result()
        growth = "" if before is None else f"{fit / before:.1f}"
        print(f"| {size:,} | {knots:,} | {fit:.3f} | {growth} | {ranges:.2f} | {peak:.0f} |")
        before = fit


if __name__ == "__main__":
    main()
