"""Threads, progress bars, random generators and optional dependencies."""

import importlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Lock
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from skclinrl._typing import Seed

T = TypeVar("T")

# BLAS limits are process-wide, so only one caller at a time may lower and restore them.
_pool_in_use = Lock()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def n_threads() -> int:
    """The threads BLAS may use now, which follows threadpoolctl and joblib's workers."""
    limits = [library.num_threads for library in _blas().lib_controllers]
    return max(1, min(limits)) if limits else cpu_count()


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def tree_threads(n_rows: int) -> Any:
    """A context in which trees use one thread on small data, where more only wait on each other."""
    return _openmp().limit(limits=1 if n_rows < 100_000 else n_threads())


def map_tiles(
    work: Callable[[slice], T], n_rows: int, tile: int, *, progress_label: str | None = None
) -> list[T]:
    """Call ``work`` on consecutive slices of at most ``tile`` rows, on all permitted cores.

    Threads take whole tiles while BLAS is held to one thread, so element-wise work runs in
    parallel too. Results keep the tiles' order, whatever the number of threads.
    """
    tiles = [slice(start, min(start + tile, n_rows)) for start in range(0, n_rows, tile)]

    def collect(results: Iterable[T]) -> list[T]:
        return list(progress(results, progress_label or "", bool(progress_label), len(tiles)))

    threads = min(n_threads(), len(tiles)) if len(tiles) > 1 else 1
    if threads == 1 or not _pool_in_use.acquire(blocking=False):
        return collect(map(work, tiles))
    pool = ThreadPoolExecutor(threads)
    try:
        with _blas().limit(limits=1):
            return collect(pool.map(work, tiles))
    finally:
        pool.shutdown(cancel_futures=True)  # Ctrl-C waits only for the running tiles
        _pool_in_use.release()


def progress(
    items: Iterable[T], label: str, verbose: bool | int, total: int | None = None
) -> Iterable[T]:
    """``items``, behind a progress bar if ``verbose``."""
    if not verbose:
        return items
    from tqdm.auto import tqdm

    return tqdm(items, desc=label, total=total, leave=False)


def as_generator(random_state: Seed) -> np.random.Generator:
    """A generator for any ``random_state``; numpy's global one is never touched."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31))
    return np.random.default_rng(random_state)


def missing_extra(module: str, extra: str) -> ImportError:
    """The error for an optional dependency that is not installed."""
    return ImportError(
        f"This needs {module}, which comes with skclinrl's '{extra}' extra. Run "
        f'`pip install ".[{extra}]"` in a clone of skclinrl, or `pip install {module}`.'
    )


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(module.partition(".")[0], extra) from error
