"""Check and time one case, in a process of its own."""

import ctypes
import gc
import multiprocessing
import re
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.workloads import cached

SECONDS_PER_CASE = 1.0
TOLERANCE_EXPONENTS = range(-10, 1)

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
    with ProcessPoolExecutor(1, CONTEXT) as pool:
        return pool.submit(function, *arguments).result()


def measure(case, workload):
    if case.role != "ours":
        warnings.simplefilter("ignore")  # the check decides whether a peer has converged
    if case.module:
        import_module(case.module)
    call = partial(case.call, *workload.load(case.layout), **case.options)

    @cache
    def attempt(tolerance):
        seconds, answer = timed(call if tolerance is None else partial(call, tol=tolerance))
        return seconds, float(case.check.error(answer, workload))

    def reaches(tolerance):
        return attempt(tolerance)[1] <= case.check.bound

    tolerance = None
    if case.tolerance:
        path = workload.path(f"tolerance-{case.name}.npy")
        tolerance = float(np.load(cached(path, lambda: loosest(reaches, case.tolerance))))
        call = partial(call, tol=tolerance)
    checked, error = attempt(tolerance)

    # The checked call counts as a round. It is the best one only where warming up is no gain.
    seconds = [checked]
    before = reset_peak_memory()
    deadline = time.perf_counter() + SECONDS_PER_CASE
    fewest, most = case.rounds if reaches(tolerance) else (1, 1)
    while len(seconds) < fewest or (len(seconds) < most and time.perf_counter() < deadline):
        seconds.append(timed(call)[0])
    peak = memory_mb("VmHWM")
    return Measurement(seconds, error, reaches(tolerance), tolerance, peak, peak - before)


def timed(call):
    start = time.perf_counter()
    answer = call()
    return answer.seconds or time.perf_counter() - start, answer


def loosest(reaches, guess):
    """The largest power of ten that `reaches`, searched from a guess; else the smallest tried."""
    exponent = round(np.log10(guess))
    if reaches(10.0**exponent):
        while exponent + 1 in TOLERANCE_EXPONENTS and reaches(10.0 ** (exponent + 1)):
            exponent += 1
    else:
        while exponent - 1 in TOLERANCE_EXPONENTS and not reaches(10.0**exponent):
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
