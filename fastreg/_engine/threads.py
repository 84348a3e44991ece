"""The threads that run kernels."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, partial
from itertools import islice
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


def _submit(n_threads: int, function: Callable[[Item], Result], item: Item) -> Future[Result]:
    try:
        return _pool(n_threads).submit(function, item)
    except RuntimeError as error:
        if "cannot schedule" not in str(error):
            raise
    # Python closes every pool when the main thread ends, though others may go on.
    return _run_here(function, item)


class Team:
    """The calling thread and its helpers, each of which takes the next item when it is free.

    That costs a lock for each item, where a future would cost the waking of a thread.
    """

    def __init__(self, n_threads: int, n_items: int) -> None:
        """A team runs once, over about `n_items`."""
        self._n_threads, self._n_helpers = n_threads, min(n_threads, n_items) - 1
        if self._n_helpers > 0:
            self._taking, self._changed = threading.Lock(), threading.Condition()
        self._n_taken = self._n_turns = 0
        self._end = math.inf  # items from this one on are abandoned
        self._errors: dict[int, Exception] = {}

    def run(self, task: Callable[[int, Item], None], items: Iterator[Item]) -> None:
        """Call `task` with each item's position and the item.

        The error raised is the earliest item's, so that the first bad row is the one named.
        """
        if self._n_helpers < 1:
            for index, item in enumerate(items):
                task(index, item)
            return
        work, helpers = partial(self._work, task), []
        try:
            in_helper = blas_limit.passed_to(work)
            for _ in range(self._n_helpers):
                helpers.append(_submit(self._n_threads - 1, in_helper, items))
            work(items)
            for helper in helpers:
                if not helper.cancel():  # it may be queued behind another fit's
                    helper.result()
        except BaseException:
            self._abandon_from(0)
            wait([helper for helper in helpers if not helper.cancel()])
            raise
        if self._errors:
            try:
                raise self._errors[min(self._errors)]
            finally:
                self._errors.clear()  # a cycle through the traceback would keep the rows alive

    def needs(self, index: int) -> bool:
        """Whether an item is still wanted. A long task asks, so that Ctrl-C need not wait."""
        return index < self._end

    def in_turn(self, index: int, step: Callable[[], None]) -> None:
        """Run an item's `step` after those of all the earlier items, each of which has one."""
        if self._n_helpers < 1:
            step()
            return
        with self._changed:
            self._changed.wait_for(lambda: self._n_turns == index or not self.needs(index))
        if self.needs(index):
            step()
            with self._changed:
                self._n_turns += 1
                self._changed.notify_all()

    def _work(self, task: Callable[[int, Item], None], items: Iterator[Item]) -> None:
        index = 0
        try:
            while True:
                with self._taking:
                    index = self._n_taken
                    self._n_taken += 1
                    taken = list(islice(items, self.needs(index)))
                if not taken:
                    return
                task(index, taken.pop())
        except Exception as error:
            self._errors[index] = error
            self._abandon_from(index)
        except BaseException:
            self._abandon_from(0)
            raise

    def _abandon_from(self, index: int) -> None:
        with self._changed:
            self._end = min(self._end, index)
            self._changed.notify_all()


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
            pending.append(_submit(n_threads, in_worker, item))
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
