"""Hold BLAS to one thread during a fit: its idle threads spin, and steal the kernels' cores.

BLAS adds in an order that depends on its thread count, so all threads of a fit need the same count.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


class ThreadLimit:
    """OpenBLAS usually has one limit for the process; MKL has one for each calling thread."""

    def __init__(self, user_api: str) -> None:
        self._user_api = user_api
        self._lock = threading.Lock()
        self._found: tuple[Any, ...] | None = None
        self._users = 0
        self._limiter: Any = None

    @contextmanager
    def held(self) -> Iterator[None]:
        """A limit that the process shares lasts from the first holder's start to the last's end."""
        shared, per_thread = self._libraries()
        with self._lock:
            if not self._users:
                self._limiter = shared.limit(limits=1)
                _cede_control(shared)
            self._users += 1
        try:
            with per_thread.limit(limits=1):
                yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limiter.restore_original_limits()
                    _cede_control(shared)

    def passed_to(self, function: Callable[[Item], Result]) -> Callable[[Item], Result]:
        """`function`, under this thread's present limits on whichever thread runs it."""
        _, per_thread = self._libraries()
        if not per_thread.lib_controllers:
            return function
        limits = per_thread.info()

        def limited(item: Item) -> Result:
            with per_thread.limit(limits=limits):
                return function(item)

        return limited

    def forget_other_threads(self) -> None:
        self._lock = threading.Lock()

    def _libraries(self) -> tuple[Any, ...]:
        """Those whose limit the process shares, and those with a limit for each thread."""
        with self._lock:  # threadpoolctl tells them apart by changing the limits for a moment
            if self._found is None:
                libraries = ThreadpoolController().select(user_api=self._user_api)
                paths: tuple[list[str], list[str]] = [], []
                for info in libraries.info(debugging_info=True):
                    paths[info["thread_limit_scope"] == "current_thread"].append(info["filepath"])
                _cede_control(libraries)
                self._found = tuple(libraries.select(filepath=each) for each in paths)
            return self._found


def _cede_control(libraries: Any) -> None:
    """From threadpoolctl 3.8, no other thread can limit OpenBLAS until this one leaves a `with`."""
    with libraries.limit(limits=None):
        pass


blas_limit = ThreadLimit("blas")

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=blas_limit.forget_other_threads)
