"""The suite's options, and what it adds to a saved run."""

import os
import tempfile
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import pytest

PACKAGES = """fastreg numba numpy scipy scikit-learn scikit-learn-intelex polars polars-ds pandas
glum statsmodels bayesianbandits""".split()
ABSENT = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption("--scale", type=float, default=1.0, help="share of the rows, for smoke runs")
    parser.addoption("--data", type=Path, help="keep the data, answers and tolerances here")


def pytest_configure(config):
    config.stash[ABSENT] = {}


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
        "scale": config.getoption("scale"),
        "cores": len(os.sched_getaffinity(0)),
        "versions": versions,
        "absent": config.stash[ABSENT],
    }
