"""The registry: every case that is timed, and every target that the timings are held to.

A job is one task on one data set. A case is a contender doing a job, and is named `job-contender`.
"""

import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib.util import find_spec

from benchmarks import answers, contenders, passes
from benchmarks.answers import BestLines, Optimum, Recomputed
from benchmarks.results import Run
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Case:
    contender: str
    module: str | None  # imported before the clock starts; None for R
    call: Callable  # takes `(X, y, **options)` and returns an `Answer`
    options: dict = field(default_factory=dict)
    check: Optimum | BestLines | Recomputed = field(default_factory=Optimum)
    layout: str = "c"
    blas_threads: int | None = None  # all the cores by default
    role: str = "rival"  # or "ours", or "shown": a peer that the targets leave out
    tolerance: float | None = None  # where the search for the loosest `tol` starts
    rounds: tuple[int, int] = (2, 200)  # the fewest and the most, the checked one included
    job: str = ""
    workload: Workload | None = None

    @property
    def name(self):
        return f"{self.job}-{self.contender}"

    def is_installed(self):
        if self.module:
            return find_spec(self.module.partition(".")[0]) is not None
        test = f"quit(status = system.file(package = '{self.contender}') == '')"
        return bool(shutil.which("Rscript")) and subprocess.call(["Rscript", "-e", test]) == 0


@dataclass(frozen=True)
class Target:
    section: str
    label: str
    value: Callable[[Run], float]
    tuned: float | None = None
    first: float | None = None
    at_least: bool = False
    unit: str = "×"
    job: str | None = None  # of a race against peers

    def met(self, value, goal):
        return value >= goal if self.at_least else value <= goal


CASES: dict[str, Case] = {}
TARGETS: list[Target] = []


def add(job, workload, *cases, **changes):
    for case in cases:
        case = replace(case, job=job, workload=workload, **changes)
        CASES[case.name] = case


def fastest_rival(run, job):
    rivals = [case.contender for case in CASES.values() if case.job == job and case.role == "rival"]
    return run.fastest(job, rivals)


def race(job, workload, cases, tuned=None, first=None, section="Against the fastest peer"):
    add(job, workload, *cases)

    def value(run):
        return run.seconds(job, fastest_rival(run, job)) / run.seconds(job)

    TARGETS.append(Target(section, job, value, tuned, first, at_least=True, job=job))


def compare(section, label, job, baseline, tuned=None, **keywords):
    def value(run):
        return run.seconds(job) / run.seconds(baseline)

    TARGETS.append(Target(section, label, value, tuned, **keywords))


def memory(job, tuned, first=None, field="extra_mb"):
    section = "Peak memory " + ("above the inputs" if field == "extra_mb" else "of the process")
    TARGETS.append(Target(section, job, lambda run: run.info(job)[field], tuned, first, unit=" MB"))


def estimator(contender, path, *, check=None, tolerance=None, role="rival", **options):
    module, options = path.rpartition(".")[0], {"path": path, **options}
    call, check = contenders.estimator, check or Optimum()
    return Case(contender, module, call, options, check, role=role, tolerance=tolerance)


def ours(name, **keywords):
    return replace(
        estimator("fastreg", f"fastreg.{name}", role="ours", **keywords), rounds=(3, 200)
    )


def using(case, **options):
    return replace(case, options=case.options | options)


def one_blas_thread(case, **changes):
    """BLAS's idle threads can slow a peer that has threads of its own."""
    return replace(case, contender=f"{case.contender}_blas1", blas_threads=1, **changes)


# The contenders

SKLEARN = "sklearn.linear_model."
INTELEX = "sklearnex.linear_model."
ONCE = (1, 1)
NEAR = Optimum(bound=0.2)  # descent stops short; a target compares how far
ANYWHERE = Optimum(bound=float("inf"))
ONE_EPOCH = {"max_iter": 1, "tol": None}
QUADRATIC = Recomputed(answers.last_row_quadratic)
ROWS = Recomputed(answers.n_rows)

LINEAR = ours("LinearRegression")
LOGISTIC = ours("LogisticRegression")
POISSON = ours("PoissonRegression")
BAYES = ours("BayesianLogisticRegression", check=Optimum(0.1, 1e-4, centred=True))
REGRESSOR = ours("GradientDescentRegressor", check=NEAR, random_state=0)
CLASSIFIER = ours("GradientDescentClassifier", check=NEAR, random_state=0)
MIXTURE = ours("RegressionMixture", check=BestLines(), n_components=3, random_state=0)
POLYNOMIAL = ours("PolynomialFeatures", check=QUADRATIC)

NUMPY = Case("numpy", "numpy", contenders.normal_equation)
POLARS_DS = Case("polars_ds", "polars_ds", contenders.polars_ds, layout="polars")
INTELEX_LINEAR = estimator("intelex", INTELEX + "LinearRegression")
SKLEARN_LINEAR = estimator("sklearn", SKLEARN + "LinearRegression")
UNPENALISED = {"C": float("inf"), "max_iter": 1000}
INTELEX_LOGISTIC = estimator(
    "intelex", INTELEX + "LogisticRegression", tolerance=1e-8, **UNPENALISED
)
LBFGS = estimator("sklearn_lbfgs", SKLEARN + "LogisticRegression", tolerance=1e-8, **UNPENALISED)
NEWTON = replace(using(LBFGS, solver="newton-cholesky"), contender="sklearn_newton", tolerance=1e-6)
GLUM = Case("glum", "glum", contenders.glum, {"family": "binomial"}, tolerance=1e-6)
SKLEARN_POISSON = estimator(
    "sklearn", SKLEARN + "PoissonRegressor", tolerance=1e-6, alpha=0, solver="newton-cholesky"
)
BANDITS = Case(
    "bayesianbandits",
    "bayesianbandits",
    contenders.bayesianbandits,
    {"alpha": 0.1},
    Optimum(0.1, 0.1),  # its prior covers the intercept too
    layout="ones",
    tolerance=1e-5,
)
SGD_REGRESSOR = estimator("sklearn", SKLEARN + "SGDRegressor", check=ANYWHERE, random_state=0)
SGD_CLASSIFIER = using(SGD_REGRESSOR, path=SKLEARN + "SGDClassifier", loss="log_loss")
SKLEARN_POLYNOMIAL = estimator(
    "sklearn", "sklearn.preprocessing.PolynomialFeatures", check=QUADRATIC
)
FLEXMIX = Case("flexmix", None, contenders.flexmix, {"n_components": 3}, BestLines(1e-4), "paths")
STATSMODELS = Case(
    "statsmodels",
    "statsmodels.api",
    contenders.statsmodels,
    layout="ones",
    role="shown",
    rounds=ONCE,
)

# The jobs

SHAPES = {"tall": (5_000_000, 10), "medium": (1_000_000, 50), "wide": (200_000, 200)}
LAYOUTS = "Time over that of plain C-ordered float64"
EXACT_FITS = {"linear": (LINEAR, "normal"), "logistic": (LOGISTIC, "binary")}


def lines(n_rows, n_lines=3):
    return Workload(n_rows, 1, "lines", n_lines=n_lines)


def exact_fits():
    linear = [LINEAR, INTELEX_LINEAR, POLARS_DS, NUMPY, using(STATSMODELS, model="OLS")]
    linear.append(replace(SKLEARN_LINEAR, role="shown", rounds=ONCE))
    logistic = [LOGISTIC, GLUM, INTELEX_LOGISTIC, NEWTON, LBFGS]
    logistic += [one_blas_thread(GLUM, layout="fortran"), one_blas_thread(LBFGS)]
    logistic.append(using(STATSMODELS, model="Logit", disp=False))
    for name, outcome, cases, tuned, first in [
        ("linear", "normal", linear, (4, 3, 1.8), (2, 2, 1)),
        ("logistic", "binary", logistic, (12, 8, 3.5), (5, 4, 1.3)),
        ("bayes", "binary", [BAYES, BANDITS], (12, 8, 4), (5, 4, 1.5)),
    ]:
        for shape, *goals in zip(SHAPES, tuned, first, strict=True):
            race(f"{name}_{shape}", Workload(*SHAPES[shape], outcome), cases, *goals)
            memory(f"{name}_{shape}", 32, 64)


def epochs():
    for name, outcome, cases in [
        ("epoch_regressor", "normal", [REGRESSOR, SGD_REGRESSOR]),
        ("epoch_classifier", "binary", [CLASSIFIER, SGD_CLASSIFIER]),
    ]:
        for shape in ("tall", "medium"):
            job, workload = f"{name}_{shape}", Workload(*SHAPES[shape], outcome)
            race(job, workload, [using(case, **ONE_EPOCH) for case in cases], 10, 4)
            memory(job, 32, 64)
            add(f"{job}_fortran", workload, using(cases[0], **ONE_EPOCH), layout="fortran")
            compare(LAYOUTS, f"{job}, fortran", f"{job}_fortran", job, 1.3)

            def distance(run, job=job):
                return run.info(job)["error"] / run.info(job, "sklearn")["error"]

            TARGETS.append(Target("Distance from the exact fit, over the peer's", job, distance, 1))


def mixtures():
    race("mixture_200k", lines(200_000), [MIXTURE, replace(FLEXMIX, rounds=ONCE)], 100, 20)
    add("mixture_1m", lines(1_000_000), MIXTURE)
    add("mixture_10m", lines(10_000_000), MIXTURE)
    compare("Growth", "mixture, 10m rows over 1m", "mixture_10m", "mixture_1m", 11)
    memory("mixture_1m", 32, 64)
    memory("mixture_10m", 32, 64)
    for count in (2, 5, 8):
        job = f"mixture_k{count}"
        add(job, lines(200_000, count), using(MIXTURE, n_components=count))
        compare("Growth", f"mixture, K = {count} over K = 3", job, "mixture_200k")


def frames_and_files():
    workload = Workload(2_000_000, 10, "binary", levels=(20, 500))
    cases = [replace(case, layout="pandas") for case in (LOGISTIC, GLUM, one_blas_thread(GLUM))]
    race("categorical", workload, cases, 3)

    batches = Case("polars_batches", "polars", contenders.read_batches, check=ROWS)
    whole = Case("polars_whole", "polars", contenders.read_whole, check=ROWS)
    workload = Workload(20_000_000, 10, "binary")
    add("parquet", workload, LOGISTIC, batches, whole, layout="parquet", rounds=(2, 3))

    def reads(run):
        return run.seconds("parquet") / run.seconds("parquet", fastest_rival(run, "parquet"))

    TARGETS.append(Target("Time over Polars' for one read", "parquet", reads, 6))
    memory("parquet", 1000, field="peak_mb")


def other_estimators():
    peers = [using(GLUM, family="poisson"), SKLEARN_POISSON]
    race("poisson_1m", Workload(1_000_000, 10, "count"), [POISSON, *peers])
    race("polynomial_1m", Workload(1_000_000, 10, "normal"), [POLYNOMIAL, SKLEARN_POLYNOMIAL])


def other_widths():
    for p in (1, 3, 17, 100, 1000):
        n_rows, section = {1000: 20_000}.get(p, 10_000_000 // (p + 3)), "Other widths"
        for name, outcome, *cases in [
            ("linear", "normal", LINEAR, INTELEX_LINEAR, NUMPY),
            ("logistic", "binary", LOGISTIC, INTELEX_LOGISTIC, NEWTON),
        ]:
            race(f"width{p}_{name}", Workload(n_rows, p, outcome), cases, section=section)


def small_fits():
    ridge = [replace(using(case, C=10), check=Optimum(0.1)) for case in (LBFGS, NEWTON)]
    for name, outcome, *cases in [
        ("linear", "normal", LINEAR, SKLEARN_LINEAR),
        ("logistic", "binary", LOGISTIC, LBFGS, NEWTON),
        ("poisson", "count", POISSON, SKLEARN_POISSON),
        ("bayes", "binary", BAYES, *ridge),
        ("regressor", "normal", REGRESSOR, SGD_REGRESSOR),
        ("classifier", "binary", CLASSIFIER, SGD_CLASSIFIER),
        ("polynomial", "normal", POLYNOMIAL, SKLEARN_POLYNOMIAL),
    ]:
        cases = [replace(case, rounds=(20, 3000)) for case in cases]
        race(f"small_{name}", Workload(1000, 5, outcome), cases, 1, section="Fits of 1,000 × 5")


def conditions():
    for name, (case, outcome) in EXACT_FITS.items():
        for shape, size in SHAPES.items():
            job, workload = f"{name}_{shape}", Workload(*size, outcome)
            limits = dict.fromkeys(["fortran", "float32", "pandas", "polars"], 1.3)
            if outcome == "binary" or shape == "tall":  # one Gram pass cares little for order
                limits |= {"sorted_y": 2, "sorted_x": 2}
            for layout, limit in limits.items():
                add(f"{job}_{layout}", workload, case, layout=layout)
                compare(LAYOUTS, f"{job}, {layout}", f"{job}_{layout}", job, limit)
            if outcome == "binary":
                add(f"{job}_rare", replace(workload, outcome="rare"), case)
                compare(LAYOUTS, f"{job}, 1% outcome", f"{job}_rare", job, 2)

            one, two = f"{job}_threads1", f"{job}_threads2"
            add(one, workload, using(case, n_threads=1))
            add(two, workload, using(case, n_threads=2))
            compare("Gain from a second thread", job, one, two, 1.7, at_least=True)

        job, workload = f"{name}_tall_tenfold", Workload(*SHAPES["tall"], outcome)
        add(job, workload, case, layout="tenfold", check=Optimum(repeats=10), rounds=(2, 3))
        compare("Growth", f"{name}, 50m rows over 5m", job, f"{name}_tall")
        memory(job, 32, 64)


def backends_and_starts():
    cold = {"call": contenders.new_process, "layout": "paths"}
    cases = [using(case, whole=True) for case in (LINEAR, SKLEARN_LINEAR)]
    add("import", Workload(1000, 5, "normal"), *cases, rounds=(5, 5), **cold)

    def life(run):
        return run.seconds("import") / run.seconds("import", "sklearn")

    section = "New process, import and small fit: time over scikit-learn's"
    TARGETS.append(Target(section, "import", life, 1.15))

    for name, case, outcome in [
        ("linear", LINEAR, "normal"),
        ("logistic", LOGISTIC, "binary"),
        ("poisson", POISSON, "count"),
        ("bayes", BAYES, "binary"),
        ("regressor", using(REGRESSOR, **ONE_EPOCH), "normal"),
        ("classifier", using(CLASSIFIER, **ONE_EPOCH), "binary"),
        ("polynomial", POLYNOMIAL, "normal"),
        ("mixture", MIXTURE, "lines"),
    ]:
        workload = lines(200_000) if outcome == "lines" else Workload(200_000, 10, outcome)
        compiled, plain = using(case, backend="numba"), using(case, backend="numpy")
        warm, fallback = f"backend_numba_{name}", f"backend_numpy_{name}"
        add(warm, workload, compiled, rounds=(3, 10))
        add(fallback, workload, plain, rounds=(2, 6))
        compare("NumPy backend: time over Numba's", name, fallback, warm)

        first, later = f"cold_compile_{name}", f"cold_cached_{name}"
        add(later, workload, compiled, rounds=(3, 3), **cold)  # the first may fill the caches
        add(first, workload, using(compiled, empty_cache=True), rounds=ONCE, **cold)

        def compiling(run, job=first):
            return run.seconds(job)

        def loading(run, job=later, warm=warm):
            return run.seconds(job) - run.seconds(warm)

        TARGETS.append(Target("First fit ever, compiling", name, compiling, 8, unit=" s"))
        TARGETS.append(Target("First fit once cached, above warm", name, loading, 1.5, unit=" s"))


def floors():
    check = Recomputed(passes.sum_of_squares)
    for job, size, call in [
        ("machine_read", SHAPES["tall"], passes.read),
        ("machine_dgemm", (10_000, 1000), passes.dgemm),
    ]:
        add(job, Workload(*size, "normal"), Case("blas", "numpy", call, check=check, role="shown"))

    for name, outcome, family, hessian in [
        ("gram", "normal", "GAUSSIAN", True),
        ("logistic_gradient", "binary", "BINOMIAL", False),
        ("logistic_hessian", "binary", "BINOMIAL", True),
    ]:
        options = {"family": family, "hessian": hessian}
        check = Recomputed(passes.gradient_and_hessian if hessian else passes.gradient)
        case = Case("fastreg", "fastreg", passes.one_pass, options, check, role="ours")
        for shape, size in SHAPES.items():
            job = f"pass_{name}_{shape}"
            add(job, Workload(*size, outcome), case, rounds=(3, 10))

            def distance(run, job=job, hessian=hessian):
                n, p = run.info(job)["shape"]
                reading = 8 * n * (p + 1) / run.bandwidth()
                computing = passes.operations(n, p, hessian) / run.dgemm_rate()
                return run.seconds(job) / max(reading, computing)

            TARGETS.append(Target("One pass: time over its floor", f"{name}_{shape}", distance))


exact_fits()
epochs()
mixtures()
frames_and_files()
other_estimators()
other_widths()
small_fits()
conditions()
backends_and_starts()
floors()
