"""How everything in this package is compiled and cached."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import cache, wraps
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

Function = TypeVar("Function", bound=Callable[..., Any])

JIT_IS_OFF = bool(numba.config.DISABLE_JIT)
TARGET = cpu_target.target_context.codegen().magic_tuple()  # the triple, the CPU, its features

# Never "nnan" or "ninf": non-finite input must reach the summary, where it is noticed.
_FAST_MATH = {"reassoc", "contract", "nsz"}
# Kernels allocate nothing, and without Numba's runtime their arrays need no reference counts.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# A call would copy every field of every array. LLVM's inlining, unlike Numba's, keeps each
# function's own fast-math flags.
_INNER_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": True}

KERNELS: list[Any] = []  # all that were made, so that compiling ahead can tell if it missed one

# A child forked in mid-compilation would inherit the lock, held by a thread that it lacks.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def inner(function: Function) -> Function:
    """A part of a kernel whose sums may be reordered, so that they vectorise."""
    return cast("Function", numba.njit(fastmath=_FAST_MATH, **_INNER_OPTIONS)(function))


def in_order(function: Function) -> Function:
    """A part of a kernel whose operations may be fused but not reordered."""
    return cast("Function", numba.njit(fastmath={"contract"}, **_INNER_OPTIONS)(function))


def exact(function: Function) -> Function:
    """A part of a kernel in which every operation is rounded as written."""
    return cast("Function", numba.njit(fastmath=False, **_INNER_OPTIONS)(function))


def bind(function: Function, **callees: Callable[..., Any]) -> Function:
    """A copy of a plain function, in which some global names stand for other compiled ones.

    Passing a compiled function as an argument, or closing over one, would defeat the cache.
    """
    name = "_".join([function.__name__, *(callee.__name__ for callee in callees.values())])
    copy = FunctionType(function.__code__, function.__globals__ | callees, name)
    copy.__qualname__ = name
    copy.__dict__["callees"] = tuple(callees.values())
    return cast("Function", copy)


def kernel(function: Function) -> Function:
    """An entry point: serial, free of the GIL, and compiled for the types of its first call."""
    if JIT_IS_OFF:
        return function
    dispatchers: list[Any] = []

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if not dispatchers:
            with global_compiler_lock:
                if not dispatchers:
                    signature = tuple(map(numba.typeof, arguments))
                    dispatchers.append(_compile(function, signature))
        return dispatchers[0](*arguments)

    call.dispatchers = dispatchers  # type: ignore[attr-defined]
    KERNELS.append(call)
    return cast("Function", call)


def _compile(function: Any, signature: tuple[Any, ...]) -> Any:
    # Numba's cache overlooks changes to callees, and an entry with several signatures can be
    # corrupted by two processes. So all that the code depends on goes into the entry's name.
    sources = [_read_module(name)[0] for name in sorted(modules_compiled_into(function))]
    digest = hashlib.sha256(repr((signature, TARGET, sources)).encode())
    function.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:16]}"

    options = {**_OPTIONS, "nogil": True, "fastmath": _FAST_MATH}
    try:
        return numba.njit(signature, cache=True, **options)(function)
    except Exception:  # an unwritable or damaged cache; any other fault is raised again below
        return numba.njit(signature, **options)(function)


def modules_compiled_into(function: Any) -> set[str]:
    """Those of a kernel and its bound callees, and all that the kernels' modules import."""
    found: set[str] = set()
    waiting = list(_home_modules(function))
    while waiting:
        name = waiting.pop()
        if name.startswith("fastreg.") and name not in found:
            found.add(name)
            if name.startswith("fastreg._kernels."):
                waiting += _read_module(name)[1]
    return found


def _home_modules(function: Any) -> Iterator[str]:
    yield function.__module__
    for callee in getattr(function, "callees", ()):
        yield from _home_modules(callee)


@cache
def _read_module(name: str) -> tuple[str, list[str]]:
    """A hash of a module's source or bytecode, in a folder or a zip, and the modules it imports."""
    spec: Any = sys.modules[name].__spec__
    names = spec.loader.get_code(name).co_names  # `from a import b` leaves both a and b here
    packages = [each for each in names if hasattr(sys.modules.get(each), "__path__")]
    imported = [*names, *(f"{package}.{each}" for package in packages for each in names)]
    modules = [each for each in imported if each in sys.modules and each not in packages]
    return hashlib.sha256(spec.loader.get_data(spec.origin)).hexdigest(), modules
