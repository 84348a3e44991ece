"""What limits a call on many cores, measured on any number of them.

It needs only that fastreg hands work to its threads by `ThreadPoolExecutor.submit`.
"""

import ctypes
import signal
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

import numba
import numpy as np
from numba.extending import intrinsic

MANY_THREADS = 128
SAMPLE_INTERVAL = 5e-4
SAMPLED_SECONDS = 2.0
QUIET_SECONDS = 0.02  # without a new task, after which the waiting ones go on
COUNTED_SECONDS = 3.0


@contextmanager
def tasks_on_this_thread():
    """Run each task at once, so that no time goes on waiting. The flag says when one is running."""
    in_task = np.zeros(1, np.int64)

    def run_at_once(_, function, /, *arguments, **keywords):
        future = Future()
        in_task[0] += 1
        result = function(*arguments, **keywords)
        in_task[0] -= 1
        future.set_result(result)
        return future

    with patch.object(ThreadPoolExecutor, "submit", run_at_once):
        yield in_task


def serial_share(call, in_task):
    """The shares of CPU time outside the tasks, and inside them with the GIL held."""
    call()
    with sampling(in_task) as cpu_time:
        deadline = time.process_time() + SAMPLED_SECONDS
        while time.process_time() < deadline:
            call()
    outside, (_, with_gil) = cpu_time / cpu_time.sum()
    return float(outside.sum()), float(with_gil)


@contextmanager
def sampling(in_task):
    """CPU time, indexed by whether `in_task[0]` is set and whether the main thread has the GIL.

    The signal handler is compiled, since Python's own handlers run only once it has the GIL.
    """
    libc = ctypes.CDLL(None)
    clock = ctypes.cast(libc.clock, ctypes.CFUNCTYPE(ctypes.c_long))
    has_gil = ctypes.cast(ctypes.pythonapi.PyGILState_Check, ctypes.CFUNCTYPE(ctypes.c_int))
    cpu_time, previous = np.zeros((2, 2), np.int64), np.zeros(1, np.int64)
    flag, totals, last = (array.ctypes.data for array in (in_task, cpu_time, previous))

    @numba.cfunc("void(int32)")
    def handler(_):
        now = clock()
        integers_at(totals)[2 * (integers_at(flag)[0] > 0) + has_gil()] += (
            now - integers_at(last)[0]
        )
        integers_at(last)[0] = now

    libc.signal(signal.SIGALRM, handler.ctypes)
    previous[0] = clock()
    signal.setitimer(signal.ITIMER_REAL, SAMPLE_INTERVAL, SAMPLE_INTERVAL)
    try:
        yield cpu_time
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)


@intrinsic
def integers_at(_, address):
    pointer = numba.types.CPointer(numba.int64)

    def codegen(context, builder, _, arguments):
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(address), codegen


def tasks_at_once(call):
    """The most threads that are ready to run a kernel at one time. They must not exist yet.

    Each one waits before a kernel until no more arrive, as if the kernels were slow.
    """
    waiting, arrivals, deadline = set(), [0], time.perf_counter() + COUNTED_SECONDS

    def is_kernel(frame):
        return frame and frame.f_globals.get("__name__", "").startswith("fastreg._kernels.compiled")

    def hold(frame, event, _):
        if event != "call" or not is_kernel(frame) or is_kernel(frame.f_back):
            return
        waiting.add(threading.get_ident())
        arrivals.append(len(waiting))
        seen = 0
        while seen < len(arrivals) and max(arrivals) < MANY_THREADS:
            seen = len(arrivals)
            if time.perf_counter() < deadline:
                time.sleep(QUIET_SECONDS)
        waiting.remove(threading.get_ident())

    threading.setprofile(hold)
    sys.setprofile(hold)
    try:
        call()
    finally:
        threading.setprofile(None)
        sys.setprofile(None)
    return max(arrivals)
