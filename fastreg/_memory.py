"""The memory that this process may use, so that a job that cannot fit is refused at once."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

ALWAYS_FITS = 48_000_000  # bytes; smaller jobs do not look up the limits
_ROOT = Path("/")
# Each hierarchy of control groups: its folder, and the file of a group's limit. Version 2 is "".
_CGROUPS = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}


def check_memory(what: str, n_bytes: float, remedy: str) -> None:
    if n_bytes > ALWAYS_FITS and n_bytes > (usable := usable_memory()):
        raise ValueError(
            f"{what} would take about {gigabytes(n_bytes)} of memory. The limit is the "
            f"{gigabytes(usable)} that this process may use. {remedy}"
        )


def gigabytes(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB"


def usable_memory() -> float:
    """In bytes: the least of the machine's memory, a container's limit and the process's own."""
    if sys.platform == "win32":
        return math.inf
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(physical, *_container_limits(), *_address_space_left(), math.inf)


def _container_limits() -> Iterator[int]:
    """Those of this process's control groups, and of the groups above them."""
    for line in _read("proc/self/cgroup").splitlines():
        _, controller, own = line.split(":", 2)
        if controller in _CGROUPS:
            folder, name = _CGROUPS[controller]
            for group in (PurePosixPath(own), *PurePosixPath(own).parents):
                if (limit := _read(f"sys/fs/cgroup/{folder}/{group}/{name}").strip()).isdecimal():
                    yield int(limit)


def _address_space_left() -> Iterator[int]:
    """Libraries and threads' stacks count against these limits, so what is mapped is taken off."""
    import resource

    pages = _read("proc/self/statm").split() or ["0"] * 6
    for kind, used in ((resource.RLIMIT_AS, pages[0]), (resource.RLIMIT_DATA, pages[5])):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield max(limit - int(used) * resource.getpagesize(), 0)


def _read(path: str) -> str:
    with suppress(OSError):
        return (_ROOT / path).read_text()
    return ""
