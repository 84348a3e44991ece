"""The kernels and the threads that `_data` is handed, for its work before a fit's first pass."""

from functools import partial

from fastreg._data import Workers
from fastreg._engine.runtime import Runtime
from fastreg._engine.threads import map_in_order, usable_threads
from fastreg._kernels import choose_backend
from fastreg._kernels.encoding import load_encoder

_ROW_WORK = 500  # about the least that a fit with levels or a spline spends on a row


def table_workers(runtime: Runtime, n_rows: int) -> Workers:
    encoder = load_encoder(choose_backend(runtime.backend, n_rows * _ROW_WORK))
    if (n_threads := runtime.n_threads or usable_threads()) == 1:
        return Workers(encoder)
    threads = partial(map_in_order, n_threads=n_threads - 1, window=4 * n_threads, helping=True)
    return Workers(encoder, threads)
