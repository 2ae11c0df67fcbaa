"""Time skclinrl beside its peers, and check that the answers agree: python -m benchmarks.speed."""

import argparse
import importlib
import time
from statistics import median

TOPICS = ("kde", "fqi", "resampling", "search", "preparation", "preferences")
#: Work is repeated until it has taken this long, so that quick cases are not just noise.
SECONDS = 3.0
MAX_REPEATS = 15


def timed(work):
    """The median seconds, and the result. A quick first run, with its imports, is not counted."""
    times = []
    while sum(times) < SECONDS and len(times) < MAX_REPEATS:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return median(times[1:] or times), result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", default=TOPICS, help=f"any of {', '.join(TOPICS)}")
    parser.add_argument("--scale", type=float, default=1.0, help="a multiple of the paper's size")
    options = parser.parse_args()
    print(
        "| Work | Beside | Ours (s) | Peer (s) | Ratio | Target | Agreement |\n" + "|---" * 7 + "|"
    )
    for topic in options.topics:
        for case in importlib.import_module(f"benchmarks.speed.{topic}").cases(options.scale):
            try:
                peer_seconds, theirs = timed(case.peer)
            except ImportError as error:
                print(f"| {case.work} | {case.peer_name} | | | | | {error.name} is not installed |")
                continue
            peer_seconds /= case.peer_fraction
            seconds, ours = timed(case.ours)
            target = f"{case.target_ratio:g}" if case.target_ratio else ""
            print(
                f"| {case.work} | {case.peer_name} | {seconds:.3g} | {peer_seconds:.4g} | "
                f"{peer_seconds / seconds:,.1f} | {target} | {case.agree(ours, theirs)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
