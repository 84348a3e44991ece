"""The suite's options, and what it adds to a saved run."""

import tempfile
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import pytest
from llvmlite.binding import get_host_cpu_name

from benchmarks.cases import GROUPS
from benchmarks.measure import close_processes, n_cores

PACKAGES = """fastreg numba numpy scipy scikit-learn scikit-learn-intelex polars polars-ds pandas
glum bayesianbandits""".split()
ABSENT = pytest.StashKey[dict]()
BASELINE = pytest.StashKey[set]()


def pytest_addoption(parser):
    parser.addoption("--scale", type=float, default=1.0, help="share of the rows, for smoke runs")
    parser.addoption("--data", type=Path, help="keep the data, answers and tolerances here")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    config.stash[ABSENT], config.stash[BASELINE] = {}, set()
    for group in GROUPS:
        config.addinivalue_line("markers", f"{group.__name__}: a group of benchmarks")


def pytest_unconfigure():
    close_processes()


def conditions(config):
    """What two runs must share for their times to be compared."""
    return {"scale": config.getoption("scale"), "cores": n_cores()}


def pytest_benchmark_compare_machine_info(config, compared_benchmark):
    for key, now in conditions(config).items():
        if (before := compared_benchmark["suite"][key]) != now:
            raise pytest.UsageError(f"The saved run has {key} {before}, and this one {now}.")
    config.stash[BASELINE] |= {entry["param"] for entry in compared_benchmark["benchmarks"]}


def pytest_collection_finish(session):
    shared = session.config.stash[BASELINE] & {item.callspec.id for item in session.items}
    if session.config.getoption("benchmark_compare") and not shared:
        raise pytest.UsageError("There is no such saved run, or it has none of these cases.")


@pytest.fixture(scope="session")
def data_folder(pytestconfig):
    if folder := pytestconfig.getoption("data"):
        folder.mkdir(parents=True, exist_ok=True)
        yield folder.resolve()
    else:
        with tempfile.TemporaryDirectory(prefix="fastreg-benchmarks-") as folder:
            yield Path(folder)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Note the cases that left no timing, since pytest-benchmark saves only those that did."""
    report = yield
    if not report.passed:
        item.config.stash[ABSENT][item.callspec.id] = "missing" if report.skipped else "failed"
    return report


def pytest_benchmark_update_json(config, output_json):
    versions = {}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    output_json["suite"] = {
        **conditions(config),
        "cpu_design": get_host_cpu_name(),
        "versions": versions,
        "absent": config.stash[ABSENT],
    }
