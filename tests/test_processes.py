"""Forks, threads, signals, caches and a missing Numba."""

import json
import os
import subprocess
import sys
import textwrap
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV

import fastreg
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
    for kernel in glm._FOLDS.kernels.values()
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


@pytest.mark.slow
def test_fits_after_the_main_thread_has_ended(params):
    late = """
    import atexit, threading
    from fastreg import LinearRegression
    def fit():
        print(json.dumps(LinearRegression(backend="numpy", n_threads=2).fit(X, y).params_.tolist()))
    def outlive():
        threading.main_thread().join()
        fit()
    atexit.register(fit)
    threading.Thread(target=outlive).start()
    sys.exit()
    """
    with start(late) as process:
        printed = process.communicate(timeout=300)[0].splitlines()
    assert_allclose([*map(json.loads, printed)], [params] * 2, atol=1e-12)


@pytest.mark.slow
@needs_numba
def test_imported_from_a_zip(tmp_path, params):
    package = Path(fastreg.__file__).parent
    with zipfile.ZipFile(archive := tmp_path / "code.zip", "w") as code:
        for path in package.rglob("*.py"):
            code.write(path, path.relative_to(package.parent))
    where = "report['file'] = sys.modules['fastreg'].__file__"
    first = f"sys.path.insert(0, {str(archive)!r})"
    report = report_of(start(first, FIT, where, XDG_CACHE_HOME=tmp_path))
    assert report["file"].startswith(str(archive))
    assert (report["backend"], report["warnings"]) == ("numba", [])
    assert_allclose(report["params"], params, atol=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(degree=2),
        LogisticRegression(),
        fastreg.BayesianLogisticRegression(),
        fastreg.GradientDescentRegressor(random_state=0),
        fastreg.GradientDescentClassifier(learning_rate=0.01, tol=None, max_iter=2, random_state=0),
        fastreg.RegressionMixture(1),
        fastreg.PolynomialFeatures(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_read_only_model_answers_and_updates_as_an_ordinary_one(backend, model, data, tmp_path):
    X, y = data[0][:200, :2], data[1][:200]
    y = y > 0 if is_classifier(model) else y
    model = clone(model).set_params(backend=backend).fit(X, y)
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    for method in ("predict", "predict_proba", "predict_interval", "transform"):
        if hasattr(model, method):
            assert_array_equal(getattr(mapped, method)(X), getattr(model, method)(X))
    if hasattr(model, "partial_fit"):
        assert_array_equal(mapped.partial_fit(X, y).params_, model.partial_fit(X, y).params_)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs files without a name")
def test_a_killed_save_leaves_the_folder_as_it_was(tmp_path):
    (path := tmp_path / "model").write_text("earlier")
    killed = f"""
    from fastreg import LinearRegression
    os.fsync = lambda _: os.kill(os.getpid(), 9)
    LinearRegression().fit(X[:100], y[:100]).save({str(path)!r})
    """
    with start(killed) as process:
        assert process.wait(timeout=300) == -9
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "earlier")]


@posix_only
@pytest.mark.parametrize("unnamed", [True, False])
def test_a_save_syncs_the_file_then_its_folder(data, tmp_path, monkeypatch, unnamed):
    (path := tmp_path / "model").touch(0o640)
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd), path.stat())))
    if not unnamed:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    LinearRegression().fit(data[0][:100], data[1][:100]).save(path)
    (file, before), (folder, after) = synced
    assert before.st_ino != file.st_ino == after.st_ino
    assert folder.st_ino == tmp_path.stat().st_ino
    assert (list(tmp_path.iterdir()), path.stat().st_mode & 0o777) == ([path], 0o640)
