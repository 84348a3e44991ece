"""The threads that run kernels."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

from joblib import cpu_count

from fastreg._engine.blas import blas_limit

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_threads() -> int:
    """The cores that affinity, container limits and `OMP_NUM_THREADS` leave this process."""
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    cores = _usable_cores()
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) > 0 else cores


@cache
def _usable_cores() -> int:
    return int(cpu_count())


@cache
def _pool(n_threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(n_threads, thread_name_prefix="fastreg")


def map_in_order(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    n_threads: int,
    window: int,
    *,
    helping: bool = False,
) -> Generator[Result, None, None]:
    """Like `map`, on threads. Item i starts only once the result of item i − `window` is taken.

    A `helping` caller works on items too while it waits, which saves waking a thread for each.
    """
    pending: deque[Future[Result]] = deque()
    stealable: dict[Future[Result], Item] = {}
    in_worker = blas_limit.passed_to(function)

    def oldest() -> Result:
        stealable.pop(pending[0], None)
        for future in list(stealable):
            if pending[0].done():
                break
            item = stealable.pop(future)
            if future.cancel():
                pending[pending.index(future)] = _run_here(function, item)
        return pending[0].result()

    try:
        for item in items:
            if len(pending) == window:
                yield oldest()
                pending.popleft()
            try:
                pending.append(_pool(n_threads).submit(in_worker, item))
            except RuntimeError as error:
                if "cannot schedule" not in str(error):
                    raise
                # Python closes every pool when the main thread ends, though others may go on.
                pending.append(_run_here(function, item))
            if helping:
                stealable[pending[-1]] = item
        while pending:
            yield oldest()
            pending.popleft()
    finally:
        # After an error or Ctrl-C, queued blocks must not delay the next pass.
        wait([future for future in pending if not future.cancel()])


def _run_here(function: Callable[[Item], Result], item: Item) -> Future[Result]:
    future: Future[Result] = Future()
    try:
        future.set_result(function(item))
    except Exception as error:  # raised in its turn, so that the first bad row is the one named
        future.set_exception(error)
    return future


def _after_fork() -> None:
    # A child has the parent's pools, but none of the threads behind them.
    _pool.cache_clear()
    _usable_cores.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
