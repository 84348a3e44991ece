"""Fill Numba's cache ahead of time.

A kernel is compiled for the types of its first call, so small jobs call each one as a fit does.
"""

import os
import pkgutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fastreg._base import NoInferenceError
from fastreg._data import Basis, Block, Columns
from fastreg._data.columns.labels import Labels
from fastreg._data.encoder import CubicPieces, Recurrence, Slot
from fastreg._elastic_net.rows import MOST_GRAM_TERMS
from fastreg._families import LINEAR, LOGISTIC, POISSON
from fastreg._families.links import Link
from fastreg._fit_by import fit_by
from fastreg._kernels import load_kernels, load_part
from fastreg._kernels.encoding import load_encoder
from fastreg.bayes import BayesianLogisticRegression
from fastreg.descent import GradientDescentClassifier, GradientDescentRegressor
from fastreg.glm import GeneralizedLinearRegression
from fastreg.linear import LinearRegression
from fastreg.logistic import LogisticRegression
from fastreg.mixture import FAMILIES, RegressionMixture
from fastreg.poisson import PoissonRegression
from fastreg.polynomial import PolynomialFeatures

_N_ROWS = 300
_ANSWERS = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "marginal_effects",
    "responsibilities",
    "transform",
)


class CompileError(RuntimeError):
    """The cache could not be filled."""


def compile_kernels() -> Iterator[str]:
    """Compile whatever the cache lacks, and report on each kernel as it is done."""
    jit, done, folders = _load_all_kernels(), set(), set()
    for job in _jobs():
        job()
        for kernel in jit.KERNELS:
            if kernel.dispatchers and kernel not in done:
                stats = kernel.dispatchers[0].stats
                folders.add(_checked_folder(stats.cache_path))
                done.add(kernel)
                yield f"{'found   ' if stats.cache_hits else 'compiled'}  {_title(kernel)}"
    if missed := [_title(kernel) for kernel in jit.KERNELS if kernel not in done]:
        raise CompileError(f"No job calls {', '.join(missed)}. This is a bug in fastreg.")
    yield f"{len(done)} kernels for the CPU {jit.TARGET[1]!r} are in {', '.join(sorted(folders))}"


def _load_all_kernels() -> Any:
    try:
        package: Any = load_kernels("numba")
    except ImportError as error:
        raise CompileError(f"It needs Numba, which did not import: {error.__cause__}") from error
    jit = load_part("numba", "jit")
    if jit.JIT_IS_OFF:
        raise CompileError("NUMBA_DISABLE_JIT is set, so nothing can be compiled.")
    for module in pkgutil.iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")
    return jit


def _checked_folder(folder: str | None) -> str:
    wanted = os.environ.get("NUMBA_CACHE_DIR")
    # Numba passes over a folder that it cannot write, and takes the next without a word.
    if folder and (not wanted or Path(folder).resolve().is_relative_to(Path(wanted).resolve())):
        return folder
    place = f"in {wanted}" if wanted else "beside the package, and in the user's cache folder,"
    raise CompileError(
        f"The cache {place} cannot be written, or is damaged. "
        "Set NUMBA_CACHE_DIR to an empty folder that this user can write."
    )


def _title(kernel: Any) -> str:
    return f"{kernel.__module__.rpartition('.')[2]}.{kernel.__name__.lstrip('_')}"


def _jobs() -> Iterator[Callable[[], None]]:
    rng = np.random.default_rng(0)
    X, sign = rng.normal(size=(_N_ROWS, 1)), rng.choice([-1, 1], _N_ROWS)
    number = X[:, 0] + rng.normal(size=_N_ROWS)
    outcomes = {
        "gaussian": number + 4 * sign,
        "student_t": number + 4 * sign,
        "logistic": number > 0,
        "poisson": rng.poisson(np.exp(2 + sign)),
        "multinomial": np.digitize(number, [-1, 1]),
    }
    use, groups = partial(partial, _use), np.arange(_N_ROWS) // 10

    yield use(PolynomialFeatures(), X, None)  # the quickest, so that a bad cache shows at once
    yield _encode
    yield use(LinearRegression(), X, 1 + 2 * X[:, 0])  # an exact fit is refined
    for estimator, family in [
        (LinearRegression, "gaussian"),
        (LogisticRegression, "logistic"),
        (LogisticRegression, "multinomial"),
        (PoissonRegression, "poisson"),
    ]:
        y = outcomes[family]
        yield use(estimator(cov_type="HC0"), X, y)
        yield use(estimator(cov_type="HAC", hac_lags=2), X, y)
        yield use(estimator(cov_type="cluster"), X, y, cluster=groups)
        if family != "multinomial":
            yield use(estimator(cov_type="HC3"), X, y)
    # Gamma and inverse Gaussian fits share Tweedie's code, and quasi fits that of their namesakes.
    # Other pairs of family and link compile on first use.
    for name, link in [("tweedie", "log"), ("negative_binomial", "log"), ("binomial", "probit")]:
        y = outcomes["logistic" if name == "binomial" else "poisson"]
        power = 1.5 if name == "tweedie" else None
        yield use(
            GeneralizedLinearRegression(family=name, link=link, power=power, cov_type="HC0"), X, y
        )
    yield use(LinearRegression(), X, np.column_stack([number, sign]))
    panel = np.column_stack([groups, np.arange(_N_ROWS) % 7, X])
    yield use(LinearRegression(absorb=[0, 1], cov_type="cluster"), panel, number, cluster=groups)
    yield partial(_fit_groups, X, number, groups % 2)
    for each in (LINEAR, LOGISTIC, POISSON):
        yield partial(_average_over_levels, each.link, X)
    yield use(LogisticRegression(firth=True), X, number > 0)
    yield use(BayesianLogisticRegression(alpha="auto"), X, number > 0)
    for predictive in ("probit", "quadrature"):
        yield use(
            BayesianLogisticRegression(method="variational", predictive=predictive), X, number > 0
        )
    for rate in ("auto", 0.01):
        settings: Any = {"learning_rate": rate, "max_iter": 2, "tol": None, "random_state": 0}
        yield use(GradientDescentRegressor(**settings), X, number)
        yield use(GradientDescentClassifier(**settings), X, number > 0)
        yield use(GradientDescentClassifier(**settings), X, outcomes["multinomial"])
    wide = csr_array(np.hstack([X, np.eye(_N_ROWS)]))
    for batch_size in (1, 2):
        yield use(GradientDescentRegressor(batch_size=batch_size, alpha=1.0), wide, number)
        yield use(GradientDescentClassifier(batch_size=batch_size, alpha=1.0), wide, number > 0)
    yield use(BayesianLogisticRegression(covariance="diagonal"), wide, number > 0)
    lasso: Any = {"alpha": 1.0, "l1_ratio": 1.0}
    for name in ("logistic", "multinomial"):
        yield use(LogisticRegression(**lasso), X, outcomes[name])
    yield use(PoissonRegression(**lasso), X, outcomes["poisson"])
    yield use(GeneralizedLinearRegression(family="gamma", **lasso), X, np.exp(number))
    widest = rng.normal(size=(10, MOST_GRAM_TERMS + 1))
    yield use(LinearRegression(alpha=1.0, standardize=True), widest, number[:10])
    for family in FAMILIES:
        mixture = RegressionMixture(2, family=family, n_init=2, random_state=0)
        if family != "logistic":  # which single outcomes do not identify
            yield use(mixture, X, outcomes[family])
        yield use(mixture, X, outcomes[family], group=groups)


def _use(model: Any, X: Any, y: Any, **roles: Any) -> None:
    with warnings.catch_warnings(action="ignore"):  # the fits are thrown away
        model.set_params(backend="numba").fit(X, y, **roles)
        has_classes = np.size(vars(model).get("classes_")) > 2
        refuses = isinstance(model, RegressionMixture) or has_classes or vars(model).get("absorb")
        for name in _ANSWERS if refuses else (*_ANSWERS, "predict_interval"):
            if hasattr(model, name):
                with suppress(NoInferenceError):  # of a penalised fit
                    getattr(model, name)(X)
        if y is not None:
            model.score(X, y)


def _fit_groups(X: Any, y: Any, by: Any) -> None:
    fit_by(LinearRegression(backend="numba", cov_type="HC1"), X, y, by=by).predict(X, by=by)


# No required package makes frames, so their kernels are called directly.


def _average_over_levels(link: Link, X: Any) -> None:
    block, basis = Block(Columns.of(X)), Basis(True, np.zeros(1))
    means, gradients, coefs = np.zeros((1, 1)), np.zeros((1, 1, 1, 2)), np.zeros((1, 1, 2))
    load_kernels("numba").add_means(means, gradients, block, basis, link, coefs)


def _encode() -> None:
    encoder, x = load_encoder("numba"), np.zeros(2)
    load_part("numba", "text").hash_table(Labels(np.array(["a", "b"], dtype=object)))
    encoder.interleave([Slot(np.zeros(2, dtype=np.int32), 0, 0, None)])
    encoder.b_spline(x, Recurrence(np.eye(2), np.zeros(2, dtype=np.int64), np.ones((2, 5))), 0)
    encoder.cubic_spline(x, CubicPieces(np.arange(2.0), np.eye(2), np.eye(2)))
