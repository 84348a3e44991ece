"""Forks, threads, signals, caches and a missing Numba."""

import json
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

from fastreg import LinearRegression, LogisticRegression

needs_numba = pytest.mark.skipif(find_spec("numba") is None, reason="Numba is not installed")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

# Enough work for `backend="auto"` to want Numba, and for several blocks.
DATA = """
import json, os, sys, warnings
import numpy as np
rng = np.random.default_rng(0)
X = rng.normal(size=(100_000, 20))
y = X[:, 0] + rng.normal(size=len(X))
"""
FIT = """
from fastreg import LinearRegression
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(2):
        model = LinearRegression().fit(X, y)
report = {"backend": model.backend_, "params": model.params_.tolist()}
report["warnings"] = [str(warning.message) for warning in caught]
"""
COUNT_CACHE_HITS = """
from fastreg._kernels.compiled import glm
report["hits"] = sum(
    sum(dispatcher.stats.cache_hits.values())
    for kernel in glm._FOLDS.values()
    for dispatcher in kernel.dispatchers
)
"""


def start(*parts, **environment):
    code = "\n".join([DATA, *map(textwrap.dedent, parts), "print(json.dumps(report))"])
    return subprocess.Popen(
        [sys.executable, "-c", code],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        text=True,
    )


def report_of(process):
    with process:
        try:
            output, _ = process.communicate(timeout=300)
        finally:
            process.kill()
    assert process.returncode == 0
    return json.loads(output)


@pytest.fixture(scope="module")
def data():
    names = {}
    exec(DATA, names)
    return names["X"], names["y"]


@pytest.fixture(scope="module")
def params(data):
    X, y = data
    return np.linalg.lstsq(np.column_stack([np.ones(len(X)), X]), y, rcond=None)[0]


def test_fits_from_several_threads_at_once(backend, data):
    X, y = data

    def fit(n_columns):
        return LinearRegression(backend=backend).fit(X[:, :n_columns], y).params_

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(fit, range(15, 21)))
    for n_columns, result in enumerate(together, 15):
        assert_array_equal(result, fit(n_columns))


@pytest.mark.slow
def test_a_grid_search_in_two_processes(data):
    X, y = data[0][:30_000], data[1][:30_000] > 0
    serial, parallel = (
        GridSearchCV(LogisticRegression(), {"alpha": [0, 1e4]}, cv=2, n_jobs=n_jobs)
        .fit(X, y)
        .cv_results_["mean_test_score"]
        for n_jobs in (1, 2)
    )
    assert_array_equal(serial, parallel)


@pytest.mark.slow
@posix_only
def test_a_forked_child_fits_as_its_parent_did():
    fork = """
    import multiprocessing
    def refit(_):
        return LinearRegression(n_threads=2).fit(X, y).params_.tolist()
    refit(0)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        report["children"] = pool.map(refit, range(2))
    """
    report = report_of(start(FIT, fork, PYTHONWARNINGS="ignore::DeprecationWarning"))
    assert report["children"] == [report["params"]] * 2


@pytest.mark.slow
@needs_numba
def test_a_cold_cache_is_filled_by_two_at_once_then_used_then_survived(tmp_path, params):
    def fit():
        return start(FIT, COUNT_CACHE_HITS, NUMBA_CACHE_DIR=tmp_path)

    reports = [report_of(process) for process in [fit(), fit()]]
    reports.append(warm := report_of(fit()))
    for path in tmp_path.rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:100])
    reports.append(damaged := report_of(fit()))
    assert (warm["hits"], damaged["hits"]) == (1, 0)
    for report in reports:
        assert (report["backend"], report["warnings"]) == ("numba", [])
        assert_allclose(report["params"], params, atol=1e-12)


@pytest.mark.slow
@needs_numba
def test_nowhere_to_write_a_cache(params):
    # Permissions do not bind root, so the file system's refusal is played here.
    read_only = """
    def refuse(*arguments, **keywords):
        raise PermissionError("read-only file system")
    import fastreg
    os.makedirs = refuse
    """
    report = report_of(start(read_only, FIT, COUNT_CACHE_HITS))
    assert (report["backend"], report["hits"]) == ("numba", 0)
    assert_allclose(report["params"], params, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["ModuleNotFoundError('numba')", "OSError('libllvmlite.so')"])
def test_a_missing_or_broken_numba_gives_one_warning(tmp_path, params, fault):
    (tmp_path / "numba.py").write_text(f"raise {fault}")
    demand = """
    try:
        LinearRegression(backend="numba").fit(X, y)
    except ImportError as error:
        report["error"] = str(error)
    """
    report = report_of(start(f"sys.path.insert(0, {str(tmp_path)!r})", FIT, demand))
    (warning,) = report["warnings"]
    assert "NumPy backend" in warning
    assert "needs Numba" in report["error"]
    assert report["backend"] == "numpy"
    assert_allclose(report["params"], params, atol=1e-12)


@pytest.mark.slow
def test_with_the_jit_off_a_default_fit_takes_numpy(params):
    report = report_of(start(FIT, NUMBA_DISABLE_JIT=1))
    assert report["backend"] == "numpy"
    assert_allclose(report["params"], params, atol=1e-12)


@pytest.mark.slow
def test_a_small_fit_imports_nothing_optional():
    small = """
    from fastreg import LogisticRegression
    LogisticRegression().fit(X[:1000, :5], y[:1000] > 0).conf_int()
    report = sorted({name.partition(".")[0] for name in sys.modules})
    """
    assert not {"numba", "polars", "dask", "formulaic", "matplotlib"} & {*report_of(start(small))}


@pytest.mark.slow
@posix_only
def test_ctrl_c_stops_a_long_fit_and_the_next_one_works():
    # A broadcast row takes no memory, and this many would take hours.
    interrupt = """
    import signal, threading
    rows = np.broadcast_to(np.ones(3000), (20_000_000, 3000))
    model = LinearRegression()
    threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        model.fit(rows, rows[:, 0])
    except KeyboardInterrupt:
        report["fitted"] = hasattr(model, "params_")
    report["next"] = model.fit(X, y).params_.tolist()
    """
    report = report_of(start(FIT, interrupt))
    assert not report["fitted"]
    assert report["next"] == report["params"]
