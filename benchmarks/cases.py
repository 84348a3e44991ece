"""Every job, and every target: `at_least` or `at_most`, or the last argument of a race."""

from dataclasses import replace

from benchmarks import contenders, groups, online, outcomes, panels, passes
from benchmarks import settings as s
from benchmarks.answers import Optimum, Recomputed
from benchmarks.registry import (
    CASES,
    Case,
    add,
    duration,
    fastest_peer,
    figure,
    number,
    race,
    ratio,
)
from benchmarks.results import UnmeasuredError
from benchmarks.settings import using
from benchmarks.workloads import Classes, FormulaTable, Lines, Mixture, Workload

SHAPES = {
    "tall": (5_000_000, 10),
    "medium": (1_000_000, 50),
    "wide": (200_000, 200),
    "widest": (40_000, 1000),
}
TITLES = {
    "linear": "Least squares",
    "logistic": "Logistic",
    "poisson": "Poisson",
    "bayes": "Bayesian logistic",
    "regressor": "Descent, least squares",
    "classifier": "Descent, logistic",
    "polynomial": "Polynomial features",
    "mixture": "Mixture of three lines",
}
THREAD_COUNTS = (1, 2, 4, 8, 16, 32, 64, 128)

# The tables, in order.
SECTIONS = (
    MAIN,
    TABLES,
    ONLINE,
    DEFAULTS,
    PLAIN,
    WIDTHS,
    SMALL,
    RELATIVE,
    CORES,
    LAYOUTS,
    DESCENT,
    MEMORY,
    STARTS,
) = (
    "Dense arrays",
    "Tables, panels and lasso paths",
    "Sparse and arriving data",
    "Against L-BFGS at its default tolerance",
    "Against the fastest logistic fit without a prior",
    "Other widths",
    "Small fits",
    "Against a simpler job",
    "Many cores",
    "Other layouts: time over that of C-ordered float64",
    "Descent: distance from the exact fit, over scikit-learn's",
    "Peak memory above the inputs",
    "Compiling, and running without Numba",
)


def data(shape, outcome):
    return Workload(*SHAPES[shape], outcome)


def join(name, group):
    CASES[name] = replace(CASES[name], groups=(*CASES[name].groups, group))


def title(task, job):
    return f"{task}, {CASES[f'{job}-fastreg'].workload.shape}"


def relative(task, job, against, value, at_most=None):
    row = title(task, job)
    figure(RELATIVE, row, "Time", lambda run: run.seconds(job), duration)
    figure(RELATIVE, row, "Against", lambda _: against, str)
    figure(RELATIVE, row, "Times as long", value, at_most=at_most)


def memory(task, job, column, at_most=32, field="extra_mb"):
    def megabytes(value):
        return f"{value:.1f} MB" if value < 100 else f"{number(value)} MB"

    figure(MEMORY, task, column, lambda run: run.info(job)[field], megabytes, at_most=at_most)


def dense():
    for shape, target in zip(SHAPES, (4, 2.5, 1.25, 1), strict=True):
        job, others = f"linear_{shape}", [s.POLARS_DS] * (shape == "tall")
        add(job, data(shape, "normal"), s.LINEAR, s.INTELEX_LINEAR, s.NUMPY, *others)
        race(MAIN, TITLES["linear"], job, target)
        memory(
            TITLES["linear"], job, data(shape, "normal").shape, None if shape == "widest" else 32
        )

    for shape, target in zip(SHAPES, (14, 8, 4, 1.5), strict=True):
        job = f"logistic_{shape}"
        other = s.GLUM if shape in ("tall", "medium") else s.LBFGS  # whichever can win there
        add(job, data(shape, "binary"), s.LOGISTIC, s.INTELEX_LOGISTIC, other, *s.DEFAULT_LBFGS)
        race(MAIN, TITLES["logistic"], job, target)
        entry = race(DEFAULTS, TITLES["logistic"], job, role="approximate")

        def distance(run, entry=entry):
            return run.info(entry.job, entry.rival(run))["error"]

        figure(DEFAULTS, entry.title, "It ends off by", distance, "{:.0e}".format)
        memory(TITLES["logistic"], job, entry.workload.shape, None if shape == "widest" else 32)

    bayes = {"tall": 12, "medium": 8, "wide": 4}
    for shape, target in bayes.items():
        add(f"bayes_{shape}", data(shape, "binary"), s.BAYES, s.BANDITS)
        race(MAIN, TITLES["bayes"], f"bayes_{shape}", target)
        memory(TITLES["bayes"], f"bayes_{shape}", data(shape, "binary").shape)
    for shape in bayes:
        race(PLAIN, TITLES["bayes"], f"bayes_{shape}", peers_job=f"logistic_{shape}")

    add("poisson", Workload(1_000_000, 10, "count"), s.POISSON, s.GLUM_POISSON, s.SKLEARN_POISSON)
    race(MAIN, TITLES["poisson"], "poisson")
    peer = replace(s.SKLEARN_POLYNOMIAL, layout="fortran")
    add("polynomial", Workload(1_000_000, 10, "normal"), s.POLYNOMIAL, peer)
    race(MAIN, TITLES["polynomial"], "polynomial")


def after_the_fit():
    for name, task, case, shapes in [
        ("hc1", "Least squares with HC1", s.HC1, ("tall", "medium", "wide")),
        ("clustered", "Least squares with 10,000 clusters", s.CLUSTERED, ("tall", "medium")),
    ]:
        for shape in shapes:
            add(job := f"{name}_{shape}", data(shape, "normal"), case)
            relative(task, job, "The plain fit", ratio(job, f"linear_{shape}"), 2.2)

    add(job := "predict_proba", data("tall", "binary"), s.PREDICT_PROBA)
    relative("`predict_proba`", job, "A least-squares fit", ratio(job, "linear_tall"), 1.7)

    add(job := "multinomial_hc0", Classes(20_000, 10), s.MULTINOMIAL_HC0)
    add(baseline := "multinomial_clustered", Classes(20_000, 10), s.MULTINOMIAL_CLUSTERED)
    relative("HC0 of 40 classes", job, "A cluster for each row", ratio(job, baseline), 2)


def floors():
    check = Recomputed(passes.sum_of_squares)
    for job, size, call in [
        ("machine_read", SHAPES["tall"], passes.read),
        ("machine_dgemm", (10_000, 1000), passes.dgemm),
    ]:
        add(job, Workload(*size, "normal"), Case("blas", "numpy", call, check=check))

    check = Recomputed(passes.gradient_and_hessian)
    case = Case("fastreg", "fastreg", passes.gram, check=check, role="ours", rounds=(3, 20))
    for shape, target in zip(SHAPES, (None, None, 1.3, 1.3), strict=True):
        add(job := f"gram_{shape}", data(shape, "normal"), case)

        def distance(run, job=job):
            n, p = run.info(job)["shape"]
            reading = 8 * n * (p + 1) / run.bandwidth()
            return run.seconds(job) / max(reading, passes.operations(n, p) / run.dgemm_rate())

        relative("One Gram pass", job, "Its floor", distance, target)


def descent():
    for name, task, n_epochs, outcome, *cases in [
        ("epoch_regressor", "One epoch, least squares", 1, "normal", s.REGRESSOR, s.SGD_REGRESSOR),
        ("epoch_classifier", "One epoch, logistic", 1, "binary", s.CLASSIFIER, s.SGD_CLASSIFIER),
        ("three_epochs", "Three epochs, least squares", 3, "normal", s.REGRESSOR, s.SGD_REGRESSOR),
    ]:
        for shape in ("tall", "medium"):
            job, workload = f"{name}_{shape}", data(shape, outcome)
            add(job, workload, *(using(case, max_iter=n_epochs, tol=None) for case in cases))
            row = race(MAIN, task, job, 10).title

            def distance(run, job=job):
                return run.info(job)["error"] / run.info(job, "sklearn")["error"]

            figure(DESCENT, task, workload.shape, distance, "{:.2g}×".format, at_most=1)
            if name == "epoch_regressor":
                memory("Descent", job, workload.shape)
                add(f"{job}_fortran", workload, CASES[f"{job}-fastreg"], layout="fortran")
                figure(LAYOUTS, row, "Fortran", ratio(f"{job}_fortran", job), at_most=1.3)


def sparse_and_online():
    def held_out(row, job, baseline, at_most):
        def excess(run):
            return run.info(job)["error"] - run.info(*baseline)["error"]

        figure(
            ONLINE,
            row,
            "Held-out log loss, less the peer's",
            excess,
            "{:+.4f}".format,
            at_most=at_most,
        )

    def peak(row, job):
        figure(
            ONLINE,
            row,
            "Memory",
            lambda run: run.info(job)["extra_mb"],
            "{:.0f} MB".format,
            at_most=200,
        )

    add("text_fit", online.Documents(180_000, 1 << 20), s.TEXT_FIT, s.LIBLINEAR)
    race(ONLINE, "Sparse text, `fit`", "text_fit", 1.5)
    add(job := "text_stream", online.Documents(60_000, 1 << 20), s.TEXT_STREAM, s.SGD_STREAM)
    held_out(
        race(ONLINE, "Sparse text, a batch of `partial_fit`", job, 1).title,
        job,
        (job, "sklearn"),
        0.02,
    )

    add(job := "clicks_stream", online.Clicks(280_000, 1_000_000), s.DIAGONAL_STREAM, s.BATCH_RIDGE)
    row = title("Clicks, a batch of the diagonal posterior", job)
    figure(ONLINE, row, "fastreg", lambda run: run.seconds("clicks_stream"), duration, at_most=0.01)
    held_out(row, job, (job, "liblinear"), 0.003)
    peak(row, job)
    for kind in ("integer", "text"):
        add(job := f"users_{kind}", online.Users(1_000_000, 1), s.DIAGONAL_USERS, layout=kind)
        row = f"A diagonal posterior of 1,000,000 {kind} levels, `fit`"
        figure(ONLINE, row, "fastreg", lambda run, job=job: run.seconds(job), duration)
        peak(row, job)

    add("one_row", Workload(2000, 20, "binary"), s.ONE_ROW, s.BANDITS_ONE_ROW)
    race(ONLINE, "One row of a full posterior", "one_row", 1)


def tables():
    cases = s.LOGISTIC, s.GLUM
    add("categorical", Workload(2_000_000, 10, "binary", (20, 500)), *cases, layout="pandas")
    race(TABLES, "Logistic with 520 levels", "categorical", 3)
    add("text", Workload(1_700_000, 9, "binary", (12, 60, 180)), s.LOGISTIC, layout="text")

    add("formula", table := FormulaTable(1_700_000, 9), s.LOGISTIC_FORMULA, s.GLUM_FORMULA)
    race(TABLES, "Logistic with a formula", "formula", 6)
    for name, *cases in [("tweedie", s.TWEEDIE, s.GLUM_TWEEDIE), ("gamma", s.GAMMA, s.GLUM_GAMMA)]:
        add(name, FormulaTable(1_700_000, 9, name), *cases)
        race(TABLES, f"{name.capitalize()} with a formula", name, 4)
    add(job := "marginal_effects", table, s.EFFECTS)
    relative(
        "Marginal effects of three variables",
        job,
        "The formula's fit",
        ratio(job, "formula"),
        1,
    )


def lasso():
    add("lasso_linear", Workload(110_000, 190, "normal"), s.LASSO, s.LASSO_CV)
    race(TABLES, "Cross-validated lasso", "lasso_linear", 10)
    add("lasso_logistic", Workload(100_000, 90, "binary"), s.LOGISTIC_LASSO, s.GLMNET)
    race(TABLES, "Cross-validated logistic lasso", "lasso_logistic", 5)
    for n_rows in (500_000, 5_000_000):
        add(job := f"lasso_{n_rows}", Workload(n_rows, 10, "normal"), s.LASSO)
        memory(title("Cross-validated lasso", job), job, "Other data")


def panels_and_groups():
    panels.declare(TABLES)
    groups.declare(TABLES)
    outcomes.declare(RELATIVE)


def files():
    for name, case, outcome, target in [
        ("linear", s.LINEAR, "normal", 1.65),
        ("logistic", s.LOGISTIC, "binary", 3.5),
    ]:
        job, task = f"parquet_{name}", f"{TITLES[name]} from Parquet"
        workload = Workload(16_000_000, 10, outcome)
        add(job, workload, case, *s.POLARS_READS, layout="parquet", rounds=(2, 3))

        def reads(run, job=job):
            return run.seconds(job) / run.seconds(job, fastest_peer(run, job))

        relative(task, job, "One read by Polars", reads, target)
        memory(f"{title(task, job)}: the whole process", job, "Other data", 1000, "peak_mb")


def mixtures():
    add("mixture_200k", Lines(200_000), s.MIXTURE, s.FLEXMIX)
    race(MAIN, TITLES["mixture"], "mixture_200k", 100)
    add("mixture_1m", Lines(1_000_000), s.MIXTURE)
    add(job := "mixture_10m", Lines(10_000_000), s.MIXTURE)
    relative(TITLES["mixture"], job, "A tenth of the rows", ratio(job, "mixture_1m"), 11)
    memory(title(TITLES["mixture"], job), job, "Other data")

    add(job := "mixture_k8", Lines(200_000, n_components=8), using(s.MIXTURE, n_components=8))
    relative("Mixture of eight lines", job, "Three lines", ratio(job, "mixture_200k"))

    workload, case = Mixture(50_000, 20, n_components=10), using(s.MIXTURE, n_components=10)
    add(baseline := "mixture_k10_from_truth", workload, case, given=s.true_lines)
    add(job := "mixture_k10", workload, case, rounds=(1, 1))  # the cases above have compiled it
    relative("Mixture of ten", job, "EM from the true lines", ratio(job, baseline), 15)

    workload = Mixture(4165, 4, n_components=4, group_size=7, noise=3.0)
    case = replace(using(s.MIXTURE, n_components=4), given=s.fit_groups)
    add(job := "mixture_groups_auto", workload, using(case, backend="auto"))
    add(baseline := "mixture_groups_numba", workload, using(case, backend="numba"))
    relative("Mixture of four, in groups of 7", job, '`backend="numba"`', ratio(job, baseline), 1.2)


def widths():
    """No peer may win. One column is in both orders at once."""
    for name, outcome, case, peers in [
        ("linear", "normal", s.LINEAR, [s.INTELEX_LINEAR, s.NUMPY]),
        ("logistic", "binary", s.LOGISTIC, [s.INTELEX_LOGISTIC, s.GLUM]),
    ]:
        for p in (1, 3, 17, 100, 2000):
            workload = Workload(max(10_000_000 // (p + 3), 20_000), p, outcome)
            cases = [case, *(peer for peer in peers if p < 2000 or peer is not s.GLUM)]
            add(job := f"width{p}_{name}", workload, *cases, layout="c")
            race(WIDTHS, TITLES[name], job, 1)
            if p in (3, 2000):
                add(f"{job}_fortran", workload, *cases, layout="fortran")
                race(WIDTHS, f"{TITLES[name]}, Fortran order", f"{job}_fortran", 1)


def small():
    logistic = s.SKLEARN_LOGISTIC, s.NEWTON
    ridge = [replace(using(case, C=10), check=Optimum(0.1)) for case in logistic]
    for name, outcome, *cases in [
        ("linear", "normal", s.LINEAR, s.SKLEARN_LINEAR),
        ("logistic", "binary", s.LOGISTIC, *logistic),
        ("poisson", "count", s.POISSON, s.SKLEARN_POISSON),
        ("bayes", "binary", s.BAYES, *ridge),
        ("regressor", "normal", s.REGRESSOR, s.SGD_REGRESSOR),
        ("classifier", "binary", s.CLASSIFIER, s.SGD_CLASSIFIER),
        ("polynomial", "normal", s.POLYNOMIAL, s.SKLEARN_POLYNOMIAL),
    ]:
        add(f"small_{name}", Workload(1000, 5, outcome), *cases, rounds=(20, 3000))
        race(SMALL, TITLES[name], f"small_{name}", 1)


def layouts():
    containers = {
        "fortran": "Fortran",
        "float32": "float32",
        "pandas": "pandas",
        "polars": "Polars",
    }
    for name in ("linear", "logistic"):
        for shape in ("tall", "wide"):
            case = CASES[f"{name}_{shape}-fastreg"]
            job, workload, row = case.job, case.workload, title(TITLES[name], case.job)
            for layout, column in containers.items():
                add(f"{job}_{layout}", workload, case, layout=layout)
                figure(LAYOUTS, row, column, ratio(f"{job}_{layout}", job), at_most=1.3)
            if name == "logistic":  # its first steps see a sample, which these can mislead
                add(f"{job}_sorted_y", workload, case, layout="sorted_y")
                add(f"{job}_sorted_x", workload, case, layout="sorted_x")
                add(f"{job}_rare", replace(workload, outcome="rare"), case)
                for variant, column in [
                    ("sorted_y", "Sorted by y"),
                    ("sorted_x", "Sorted by x"),
                    ("rare", "1% outcome"),
                ]:
                    figure(LAYOUTS, row, column, ratio(f"{job}_{variant}", job), at_most=2)

        case, job = CASES[f"{name}_tall-fastreg"], f"{name}_tenfold"
        add(job, case.workload, case, layout="tenfold", check=Optimum(repeats=10), rounds=(2, 3))
        relative(f"{TITLES[name]}, ten copies of the rows", job, "One copy", ratio(job, case.job))
        memory(f"{TITLES[name]}, 50,000,000 × 10", job, "Other data")


def cores():
    for job, task, most_serial, least_gain in [
        ("linear_tall", TITLES["linear"], 0.03, 1.7),
        ("linear_wide", TITLES["linear"], 0.03, 1.7),
        ("logistic_tall", TITLES["logistic"], 0.03, 1.7),
        ("logistic_wide", TITLES["logistic"], 0.03, 1.7),
        ("predict_proba", "`predict_proba`", 0.03, None),
        ("text", "Logistic with text columns", 0.1, None),
        ("formula", "Logistic with a formula", 0.1, 1.7),
    ]:
        case, row, one = CASES[f"{job}-fastreg"], title(task, job), f"{job}_threads1"

        def share(run, one=one):
            return run.info(one)["outside_tasks"] + run.info(one)["gil_in_tasks"]

        def tasks(run, one=one):
            return run.info(one)["tasks_at_once"]

        figure(CORES, row, "Serial share", share, "{:.1%}".format, at_most=most_serial)
        figure(CORES, row, "Tasks at once", tasks, str, at_least=64)
        figure(CORES, row, "One thread", lambda run, one=one: run.seconds(one), duration)

        # The job itself runs on all the cores, so only smaller counts need a case.
        join(case.name, "cores")
        for count in THREAD_COUNTS:
            changes = {"serial_share": True} if count == 1 else {"fewest_cores": count + 1}
            add(f"{job}_threads{count}", case.workload, using(case, n_threads=count), **changes)
            if count > 1:
                target = least_gain if count == 2 else None
                figure(CORES, row, f"Gain on {count}", gain(job, count), at_least=target)
        figure(CORES, row, "Gain on all", gain(job))


def gain(job, count=None):
    """Over one thread, on `count` threads, or on all where their number is no power of two."""

    def value(run):
        if count > run.cores if count else run.cores in THREAD_COUNTS:
            raise UnmeasuredError("not run")
        many = job if count in (None, run.cores) else f"{job}_threads{count}"
        return run.seconds(f"{job}_threads1") / run.seconds(many)

    return value


def starts():
    cold = {"call": contenders.new_process, "layout": "paths"}
    cases = [using(case, whole=True) for case in (s.LINEAR, s.SKLEARN_LINEAR)]
    add(job := "import", Workload(1000, 5, "normal"), *cases, rounds=(3, 3), **cold)

    def life(run):
        return run.seconds("import") / run.seconds("import", "sklearn")

    relative("New process, import and fit", job, "scikit-learn's", life, 1.15)

    for name, case, workload in [
        ("linear", s.LINEAR, Workload(200_000, 10, "normal")),
        ("logistic", s.LOGISTIC, Workload(200_000, 10, "binary")),
        ("regressor", using(s.REGRESSOR, max_iter=1, tol=None), Workload(200_000, 10, "normal")),
        ("mixture", s.MIXTURE, Lines(200_000)),
    ]:
        compiled = using(case, backend="numba")
        add(warm := f"backend_numba_{name}", workload, compiled, rounds=(3, 10))
        add(plain := f"backend_numpy_{name}", workload, using(case, backend="numpy"), rounds=(2, 6))
        add(later := f"cold_cached_{name}", workload, compiled, rounds=(2, 2), **cold)
        empty = using(compiled, empty_cache=True)
        add(first := f"cold_compile_{name}", workload, empty, rounds=(1, 1), **cold)

        def compiling(run, job=first):
            return run.seconds(job)

        def loading(run, job=later, warm=warm):
            return run.seconds(job) - run.seconds(warm)

        row = title(TITLES[name], warm)
        figure(STARTS, row, "First fit ever", compiling, duration, at_most=8)
        figure(STARTS, row, "Loading the cache", loading, duration, at_most=1.5)
        figure(STARTS, row, "NumPy's time over Numba's", ratio(plain, warm))


GROUPS = (
    dense,
    descent,
    sparse_and_online,
    tables,
    after_the_fit,
    floors,
    lasso,
    panels_and_groups,
    files,
    mixtures,
    widths,
    small,
    layouts,
    cores,
    starts,
)
for declare in GROUPS:
    earlier = set(CASES)
    declare()
    for name in CASES.keys() - earlier:
        join(name, declare.__name__)
