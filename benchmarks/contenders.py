"""How each library is called. A function takes `(X, y)` and its options, and returns an `Answer`.

Those that time a fitted model's method take the model first. Peers are imported on use, so that a
process loads one of them only.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import polars as pl

from benchmarks.answers import CHECKED_ROWS, Answer
from benchmarks.first_fit import fit

HERE = Path(__file__).parent


def estimator(X, y, path, roles=None, **options):
    """Anything with scikit-learn's interface, named like `fastreg.LinearRegression`."""
    return Answer(*fit(resolve_name(path)(**options), X, y, **roles or {}))


def predict_proba(model, X, y):
    return Answer(model.predict_proba(X)[CHECKED_ROWS].copy())


def marginal_effects(model, X, y):
    return Answer(model.marginal_effects(X, variables=["x0", "x1", "c12"]).estimate)


def with_covariance(model, X, y, **options):
    return Answer(model.with_covariance(X, y, **options).stderr_)


def glum(X, y, tol, **options):
    path = "glum.GeneralizedLinearRegressor"
    options |= {"check_input": False, "copy_X": False}
    return estimator(X, y, path, alpha=0, drop_first=True, gradient_tol=tol, **options)


def normal_equation(X, y):
    sums = np.ones(len(X)) @ X
    gram = np.block([[len(X), sums], [sums[:, None], X.T @ X]])
    return Answer(np.linalg.solve(gram, np.append(y.sum(), y @ X)))


def polars_ds(frame, y):
    from polars_ds import lin_reg

    # Its default test of rank, by the determinant, takes 200 correlated columns for singular.
    target = pl.lit(pl.Series("y", y))
    params = lin_reg(*frame.columns, target=target, add_bias=True, singular_x_tol=0.0)
    return Answer(np.roll(frame.select(params).item().to_numpy(), 1))


def bayesianbandits(X, y, alpha, tol):
    from bayesianbandits import BayesianGLM, LaplaceApproximator

    model = BayesianGLM(alpha, approximator=LaplaceApproximator(n_iter=100, tol=tol)).fit(X, y)
    precision = np.triu(model.cov_inv_) + np.triu(model.cov_inv_, 1).T
    return Answer(model.coef_, np.sqrt(np.diag(np.linalg.inv(precision))))


def flexmix(X_path, y_path, n_components):
    """One start with the default settings, timed inside R."""
    with tempfile.NamedTemporaryFile() as file:
        np.column_stack([np.load(X_path), np.load(y_path)]).tofile(file.name)
        output = run("Rscript", HERE / "flexmix.R", file.name, n_components)
    seconds, *lines = map(float, output.split())
    return Answer(np.reshape(lines, (-1, 4)), seconds=seconds)


def read_batches(scan, y):
    return Answer(sum(len(batch) for batch in scan.collect_batches(chunk_size=250_000)))


def read_whole(scan, y):
    return Answer(len(scan.collect()))


def new_process(X_path, y_path, path, *, whole=False, empty_cache=False, **options):
    """The first fit of a new interpreter, or with `whole` that interpreter's life."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {"NUMBA_CACHE_DIR": folder} if empty_cache else {}
        environment["PYTHONDONTWRITEBYTECODE"] = ""  # or every round would compile the imports
        arguments = X_path, y_path, path, json.dumps(options)
        start = time.perf_counter()
        output = run(sys.executable, HERE / "first_fit.py", *arguments, **environment)
        life = time.perf_counter() - start
    first_fit, values = json.loads(output)
    return Answer(np.array(values), seconds=life if whole else first_fit)


def run(*command, **environment):
    command = [str(part) for part in command]
    return subprocess.check_output(command, env=os.environ | environment, text=True)
