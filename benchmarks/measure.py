"""Check and time one case, in a process of its own."""

import ctypes
import gc
import multiprocessing
import os
import re
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.workloads import cached

SECONDS_PER_CASE = 1.0
TOLERANCE_EXPONENTS = range(-10, 1)
THREAD_LIMITS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS"

# Forking from a server that has made the common imports saves each case a second.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["benchmarks.cases", "sklearn.linear_model", "numba"])


@dataclass(frozen=True)
class Measurement:
    seconds: list[float]  # of each round
    error: float
    reached: bool
    tolerance: float | None
    peak_mb: float  # the process's peak resident memory during the rounds
    extra_mb: float  # the same, above what it held before them


def in_new_process(function, *arguments):
    for name in THREAD_LIMITS:  # a limit left in the shell would hold back some contenders only
        os.environ.pop(name, None)
    with ProcessPoolExecutor(1, CONTEXT) as pool:
        return pool.submit(function, *arguments).result()


def prepare(case, workload):
    """Fill the cache with what the case needs: its data, exact answer and tolerance."""
    case.check.exact(workload)
    if case.layout == "parquet":
        workload.parquet()
    if not case.tolerance:
        return None
    path = workload.path(f"tolerance-{case.name}.npy")
    return float(np.load(cached(path, lambda: in_new_process(loosest_tolerance, case, workload))))


def load(case, workload):
    """The case as a function that needs no more arguments."""
    if case.role != "ours":
        warnings.simplefilter("ignore")  # the check decides whether a peer has converged
    if case.module:
        import_module(case.module)
    if case.blas_threads:
        threadpool_limits(case.blas_threads, user_api="blas")
    return partial(case.call, *workload.load(case.layout), **case.options)


def measure(case, workload, tolerance):
    call = load(case, workload)
    if tolerance:
        call = partial(call, tol=tolerance)
    checked, answer = timed(call)
    error = float(case.check.error(answer, workload))
    reached = error <= case.check.bound

    # The checked call counts as a round. It is the best one only where warming up is no gain.
    seconds = [checked]
    before = reset_peak_memory()
    deadline = time.perf_counter() + SECONDS_PER_CASE
    fewest, most = case.rounds if reached else (1, 1)
    while len(seconds) < fewest or (len(seconds) < most and time.perf_counter() < deadline):
        seconds.append(timed(call)[0])
    peak = memory_mb("VmHWM")
    return Measurement(seconds, error, reached, tolerance, peak, peak - before)


def timed(call):
    start = time.perf_counter()
    answer = call()
    return answer.seconds or time.perf_counter() - start, answer


def loosest_tolerance(case, workload):
    """The largest power of ten with which the peer reaches the answer; else the smallest tried."""
    call = load(case, workload)

    @cache
    def reaches(exponent):
        return case.check.error(call(tol=10.0**exponent), workload) <= case.check.bound

    exponent = round(np.log10(case.tolerance))
    while reaches(exponent) and exponent + 1 in TOLERANCE_EXPONENTS and reaches(exponent + 1):
        exponent += 1
    while not reaches(exponent) and exponent - 1 in TOLERANCE_EXPONENTS:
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
