"""Check and time one case, in a process that runs no other library."""

import ctypes
import gc
import multiprocessing
import os
import re
import time
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import parallelism
from benchmarks.workloads import cached

SECONDS_FOR_ONE_ROUND = 4.0  # a peer that takes longer is not run again
PEERS_SLACK = 10  # L-BFGS can stall just short of the bound, whatever its tolerance
LEAST_EXPONENT = -10  # of a tolerance
THREAD_LIMITS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS"

# Forking from a server that has made the common imports saves each process a second.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["benchmarks.measure", "benchmarks.cases", "sklearn.linear_model", "fastreg"]
)
PROCESSES = {}


@dataclass(frozen=True)
class Measurement:
    seconds: list[float]  # of each round
    error: float
    reached: bool
    tolerance: float | None
    peak_mb: float  # the process's peak resident memory during the rounds
    extra_mb: float  # the same, above what it held before them
    outside_tasks: float | None = None  # these three are from `parallelism`
    gil_in_tasks: float | None = None
    tasks_at_once: int | None = None


def n_cores():
    return len(os.sched_getaffinity(0))


def in_its_process(function, case, *arguments):
    """A library keeps its process, but for a case that looks at a whole process or its threads."""
    for name in THREAD_LIMITS:  # a limit left in the shell would hold back some contenders only
        os.environ.pop(name, None)
    if case.layout == "parquet" or case.serial_share:
        with ProcessPoolExecutor(1, CONTEXT) as pool:
            return pool.submit(function, case, *arguments).result()
    library = (case.module or "R").partition(".")[0]
    if library not in PROCESSES:
        PROCESSES[library] = ProcessPoolExecutor(1, CONTEXT)
    try:
        return PROCESSES[library].submit(function, case, *arguments).result()
    except BrokenProcessPool:
        del PROCESSES[library]
        raise


def close_processes():
    while PROCESSES:
        PROCESSES.popitem()[1].shutdown(cancel_futures=True)


def prepare(case, workload):
    """Fill the cache with what the case needs: its data, exact answer and tolerance."""
    case.check.exact(workload)
    if case.layout == "parquet":
        workload.parquet()
    if not case.tolerance:
        return None
    settings = zlib.crc32(repr((case.options, case.check.bound)).encode())
    path = workload.path(f"tolerance-{case.contender}-{settings:x}.npy")
    return float(np.load(cached(path, lambda: in_its_process(loosest_tolerance, case, workload))))


def load(case, workload):
    """A function from further options to the call that is timed."""
    if case.role != "ours":
        warnings.simplefilter("ignore")  # the check decides whether a peer has converged
    if case.module:
        import_module(case.module)
    X, y = workload.load(case.layout)
    given = case.given(workload) if case.given else {}

    def bind(**further):
        options = case.options | further
        if not case.fitted:
            return partial(case.call, X, y, **options, **given)
        model = resolve_name(options.pop("path"))(**options).fit(X, y)
        return partial(case.call, model, X, y, **given)

    return bind


def blas_limit(case):
    return threadpool_limits(case.blas_threads, "blas") if case.blas_threads else nullcontext()


def measure(case, workload, tolerance, seconds):
    bind = load(case, workload)
    with blas_limit(case):
        call = bind(tol=tolerance) if tolerance else bind()
        result = check_and_time(case, workload, call, seconds)
    return replace(
        result, tolerance=tolerance, **limits_to_scaling(bind) if case.serial_share else {}
    )


def check_and_time(case, workload, call, duration):
    checked, answer = timed(call)
    error = float(case.check.error(answer, workload))
    reached = error <= case.check.bound * (PEERS_SLACK if case.tolerance else 1)

    # The checked call counts as a round. It is the best one only where warming up is no gain.
    seconds = [checked]
    before = reset_peak_memory()
    deadline = time.perf_counter() + duration
    once = not reached or (case.role != "ours" and checked > SECONDS_FOR_ONE_ROUND)
    fewest, most = (1, 1) if once else case.rounds
    while len(seconds) < fewest or (len(seconds) < most and time.perf_counter() < deadline):
        seconds.append(timed(call)[0])
    peak = memory_mb("VmHWM")
    return Measurement(seconds, error, reached, None, peak, peak - before)


def profile(case, workload):
    return limits_to_scaling(load(case, workload))


def limits_to_scaling(bind):
    with threadpool_limits(1), parallelism.tasks_on_this_thread() as in_task:
        outside, with_gil = parallelism.serial_share(bind(n_threads=2), in_task)
        many = bind(n_threads=parallelism.MANY_THREADS)
    tasks = parallelism.tasks_at_once(many)
    return {"outside_tasks": outside, "gil_in_tasks": with_gil, "tasks_at_once": tasks}


def timed(call):
    start = time.perf_counter()
    answer = call()
    return answer.seconds or time.perf_counter() - start, answer


def loosest_tolerance(case, workload):
    """The largest power of ten with which the peer reaches the answer, or gets no closer."""
    bind = load(case, workload)

    @cache
    def error(exponent):
        with blas_limit(case):
            return case.check.error(bind(tol=10.0**exponent)(), workload)

    bound, exponent = case.check.bound, round(np.log10(case.tolerance))
    while error(exponent) <= bound and exponent < 0 and error(exponent + 1) <= bound:
        exponent += 1
    while error(exponent) > bound and exponent > LEAST_EXPONENT:
        if error(exponent) <= min(PEERS_SLACK * bound, error(exponent - 1)):
            break
        exponent -= 1
    return 10.0**exponent


def reset_peak_memory():
    """Return freed memory to Linux, so that a fit cannot reuse it unseen, and restart the peak."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return memory_mb("VmRSS")


def memory_mb(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) * 1024 / 1e6
