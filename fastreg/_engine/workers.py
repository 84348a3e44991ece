"""The kernels and the threads that `_data` is handed, for its work before a fit's first pass."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fastreg._data import Workers
from fastreg._engine.runtime import Runtime
from fastreg._engine.threads import Team, usable_threads
from fastreg._kernels import choose_backend
from fastreg._kernels.encoding import load_encoder

_ROW_WORK = 500  # about the least that a fit with levels or a spline spends on a row


def table_workers(runtime: Runtime, n_rows: int) -> Workers:
    encoder = load_encoder(choose_backend(runtime.backend, n_rows * _ROW_WORK))
    return Workers(encoder, partial(_map, runtime.n_threads or usable_threads()))


def _map(n_threads: int, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    results: list[Any] = [None] * len(items)

    def task(index: int, item: Any) -> None:
        results[index] = function(item)

    Team(n_threads, len(items)).run(task, iter(items))
    return results
