"""Fixtures and settings that all tests share."""

import os
import signal
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "fastreg",
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,  # the first example may compile a kernel
    # `backend` is a string, so examples can share it; and a busy machine is not a failure.
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("fastreg")

needs_numba = pytest.mark.skipif(find_spec("numba") is None, reason="Numba is not installed")


def pytest_configure(config):
    if find_spec("numba") is None:  # tests/test_processes.py checks this warning
        config.addinivalue_line("filterwarnings", "ignore:Using the slower NumPy:RuntimeWarning")
    # A shell's background job starts with SIGINT ignored: the tests of Ctrl-C would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    if item.path.is_relative_to(Path(__file__).parent / "kernels"):
        item.add_marker(pytest.mark.jit_off)


@pytest.fixture(params=["numpy", pytest.param("numba", marks=needs_numba)])
def backend(request):
    """The name of each backend in turn."""
    return request.param


@pytest.fixture(scope="session")
def reference_dir():
    """The folder of public data sets with answers from NIST and R."""
    folder = os.environ.get("FASTREG_REFERENCE_DIR")
    if not folder:
        pytest.skip("FASTREG_REFERENCE_DIR is not set")
    if not Path(folder).is_dir():
        pytest.fail(f"FASTREG_REFERENCE_DIR is not a folder: {folder}")
    return Path(folder).resolve()
