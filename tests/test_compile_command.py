"""`python -m fastreg compile`. It shares the suite's cache, so no kernel is compiled twice."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import fastreg
from fastreg import _precompile
from fastreg.__main__ import main

needs_numba = pytest.mark.skipif(find_spec("numba") is None, reason="Numba is not installed")
pytestmark = pytest.mark.slow

# Other shapes, types and options than the command's own jobs have.
LATER_FITS = """
import numpy as np, pandas as pd
from fastreg import *
from fastreg._kernels.compiled import jit

rng = np.random.default_rng(1)
frame = pd.DataFrame(rng.normal(size=(3000, 2)).astype("f4"), columns=["u", "v"])
frame["town"] = rng.choice(["Oslo", "Lima", "Pune"], len(frame))
frame["y"] = (frame.u > rng.logistic(size=len(frame))).astype(int)
for estimator in (LinearRegression, LogisticRegression, PoissonRegression):
    formula = "y ~ bs(u, df=4) + cr(v, df=3, constraints='center') + town"
    model = estimator(formula=formula, cov_type="HC1", backend="numba").fit(frame)
    model.predict(frame), model.marginal_effects(frame)
X = rng.normal(size=(200_000, 20))
for estimator in (LinearRegression, LogisticRegression, GradientDescentClassifier):
    estimator().fit(X, X[:, 0] > rng.logistic(size=len(X))).predict(X)
for kernel in jit.KERNELS:
    for dispatcher in kernel.dispatchers:
        print(kernel.__name__, "found" if dispatcher.stats.cache_hits else "missing")
"""


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.fixture(scope="module")
def report():
    result = python("-m", "fastreg", "compile")
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


@needs_numba
def test_it_names_every_kernel_in_the_source_and_the_cache(report):
    *lines, last = report
    titles = [re.fullmatch(r"(?:compiled|found) +(\S+)", line)[1] for line in lines]
    in_source = [
        f"{path.stem}.{name}"
        for path in (Path(fastreg.__file__).parent / "_kernels" / "compiled").glob("*.py")
        for name in re.findall(
            r"(?:@kernel\ndef |kernel\(bind\(|ByFamily\()\s*_?(?!self)(\w+)",
            path.read_text("utf-8"),
        )
    ]
    assert len(in_source) > 10
    assert [name for name in in_source if not any(t.startswith(name) for t in titles)] == []
    count, folder = re.fullmatch(r"(\d+) kernels for the CPU '.*' are in (.*)", last).groups()
    assert len(list(Path(folder).glob("*.nbi"))) >= int(count) == len(titles)


@needs_numba
def test_later_fits_need_only_kernels_that_it_made(report):
    result = python("-c", LATER_FITS)
    assert result.returncode == 0, result.stderr
    used = dict(line.split() for line in result.stdout.splitlines())
    assert set(used.values()) == {"found"}
    assert {name.lstrip("_") for name in used} <= {line.rpartition(".")[2] for line in report}


@needs_numba
def test_a_kernel_that_no_job_calls_is_an_error(monkeypatch, capsys):
    from fastreg._kernels.compiled import jit

    def forgotten():
        pass

    _precompile._load_all_kernels()
    monkeypatch.setattr(jit, "KERNELS", [])
    monkeypatch.setattr(_precompile, "_jobs", list)
    jit.kernel(forgotten)
    with pytest.raises(SystemExit, match="1"):
        main(["compile"])
    assert re.search(r"No job calls \w+\.forgotten", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("PYTHONPATH", "needs Numba, which did not import: no LLVM"),
        pytest.param("NUMBA_DISABLE_JIT", "NUMBA_DISABLE_JIT is set", marks=needs_numba),
        pytest.param("NUMBA_CACHE_DIR", "cannot be written", marks=needs_numba),
    ],
)
def test_it_says_why_it_cannot_fill_the_cache(tmp_path, variable, message):
    (tmp_path / "numba.py").write_text("raise OSError('no LLVM')")
    values = {"PYTHONPATH": tmp_path, "NUMBA_CACHE_DIR": tmp_path / "numba.py" / "under_a_file"}
    result = python("-m", "fastreg", "compile", **{variable: values.get(variable, 1)})
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
