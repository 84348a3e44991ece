"""Each contender's settings. A peer gets the fastest of those that it documents."""

from dataclasses import replace
from functools import partial

from benchmarks import answers, contenders, online, paths
from benchmarks.answers import BestLines, Optimum, Recomputed
from benchmarks.registry import Case
from benchmarks.workloads import FORMULA


def estimator(contender, path, *, check=None, tolerance=None, role="rival", **options):
    module, options = path.rpartition(".")[0], {"path": path, **options}
    call, check = contenders.estimator, check or Optimum()
    return Case(contender, module, call, options, check, role=role, tolerance=tolerance)


def ours(name, **keywords):
    case = estimator("fastreg", f"fastreg.{name}", role="ours", **keywords)
    return replace(case, rounds=(3, 200))


def using(case, **options):
    return replace(case, options=case.options | options)


def after(fit, call, formula, **changes):
    return replace(fit, fitted=True, call=call, check=Recomputed(formula, 1e-6), **changes)


def at_default_tolerance(case, contender):
    changes = {"check": ANYWHERE, "role": "approximate", "tolerance": None}
    return replace(case, contender=contender, **changes)


def clusters(workload):
    return {"cluster": workload.labels()}


def fit_clusters(workload):
    return {"roles": clusters(workload)}


def fit_groups(workload):
    return {"roles": {"group": workload.labels()}}


def true_lines(workload):
    return {"init": {"params": workload.truth(), "sigma": [workload.noise] * workload.n_components}}


SKLEARN = "sklearn.linear_model."
INTELEX = "sklearnex.linear_model."
NEAR = Optimum(bound=0.2)  # descent stops short; a table shows how far
ANYWHERE = Optimum(bound=float("inf"))
QUADRATIC = Recomputed(answers.last_row_quadratic)
ROWS = Recomputed(answers.n_rows)
ON_TABLE = {"layout": "formula", "check": Optimum(any_order=True)}

LINEAR = ours("LinearRegression")
HC1 = ours("LinearRegression", check=Optimum(cov_type="HC1"), cov_type="HC1")
CLUSTERED = replace(
    using(HC1, cov_type="cluster"), check=Optimum(cov_type="cluster"), given=fit_clusters
)
LOGISTIC = ours("LogisticRegression")
LOGISTIC_FORMULA = replace(using(LOGISTIC, formula=FORMULA), **ON_TABLE)
POISSON = ours("PoissonRegression")
GAMMA = replace(ours("GeneralizedLinearRegression", family="gamma", formula=FORMULA), **ON_TABLE)
TWEEDIE = using(GAMMA, family="tweedie", power=1.5)
BAYES = ours("BayesianLogisticRegression", check=Optimum(0.1, 1e-4, centred=True))
REGRESSOR = ours("GradientDescentRegressor", check=NEAR, random_state=0)
CLASSIFIER = ours("GradientDescentClassifier", check=NEAR, random_state=0)
MIXTURE = ours("RegressionMixture", check=BestLines(), n_components=3, random_state=0)
POLYNOMIAL = ours("PolynomialFeatures", check=QUADRATIC)
PREDICT_PROBA = after(LOGISTIC, contenders.predict_proba, answers.probabilities)
EFFECTS = after(LOGISTIC_FORMULA, contenders.marginal_effects, answers.marginal_effects)
MULTINOMIAL_HC0 = after(
    LOGISTIC, partial(contenders.with_covariance, cov_type="HC0"), answers.multinomial_hc0
)
MULTINOMIAL_CLUSTERED = after(
    LOGISTIC,
    partial(contenders.with_covariance, cov_type="cluster"),
    answers.multinomial_clustered,
    given=clusters,
)

NUMPY = Case("numpy", "numpy", contenders.normal_equation)
POLARS_DS = Case("polars_ds", "polars_ds", contenders.polars_ds, layout="polars")
INTELEX_LINEAR = estimator("intelex", INTELEX + "LinearRegression")
SKLEARN_LINEAR = estimator("sklearn", SKLEARN + "LinearRegression")


SKLEARN_LOGISTIC = estimator(
    "sklearn_lbfgs", SKLEARN + "LogisticRegression", tolerance=1e-8, C=float("inf"), max_iter=1000
)
NEWTON = replace(
    using(SKLEARN_LOGISTIC, solver="newton-cholesky"), contender="sklearn_newton", tolerance=1e-6
)
# BLAS's idle threads slow a peer that has threads of its own.
LBFGS = replace(SKLEARN_LOGISTIC, blas_threads=1)
# With an infinite C it falls back to scikit-learn's code. Its `tol` bounds a sum, not a mean.
INTELEX_LOGISTIC = replace(
    estimator("intelex", INTELEX + "LogisticRegression", tolerance=1e-2, C=1e15, max_iter=1000),
    blas_threads=1,
)
GLUM = Case(
    "glum",
    "glum",
    contenders.glum,
    {"family": "binomial"},
    layout="fortran",
    blas_threads=1,
    tolerance=1e-6,
)
GLUM_FORMULA = replace(using(GLUM, formula=FORMULA), **ON_TABLE)
GLUM_GAMMA = using(GLUM_FORMULA, family="gamma")
GLUM_TWEEDIE = using(GLUM_FORMULA, family="tweedie (1.5)")
GLUM_POISSON = replace(using(GLUM, family="poisson"), tolerance=1e-4)
DEFAULT_LBFGS = [
    at_default_tolerance(INTELEX_LOGISTIC, "intelex_default"),
    at_default_tolerance(LBFGS, "sklearn_default"),
]
SKLEARN_POISSON = estimator(
    "sklearn", SKLEARN + "PoissonRegressor", tolerance=1e-5, alpha=0, solver="newton-cholesky"
)
BANDITS = Case(
    "bayesianbandits",
    "bayesianbandits",
    contenders.bayesianbandits,
    {"alpha": 0.1},
    Optimum(0.1, 0.1),  # its prior covers the intercept too
    layout="ones",
    tolerance=1e-6,
)
SGD_REGRESSOR = estimator("sklearn", SKLEARN + "SGDRegressor", check=ANYWHERE, random_state=0)
SGD_CLASSIFIER = using(SGD_REGRESSOR, path=SKLEARN + "SGDClassifier", loss="log_loss")
SKLEARN_POLYNOMIAL = estimator(
    "sklearn", "sklearn.preprocessing.PolynomialFeatures", check=QUADRATIC, order="F"
)
FLEXMIX = Case(
    "flexmix",
    None,
    contenders.flexmix,
    {"n_components": 3},
    BestLines(1e-4),
    "paths",
    rounds=(1, 1),
)
LASSO = replace(LINEAR, call=paths.select_penalty, check=paths.LassoConditions())
LOGISTIC_LASSO = using(LASSO, path="fastreg.LogisticRegression")
LASSO_CV = Case(
    "sklearn", "sklearn", paths.lasso_cv, check=paths.LassoConditions(1e-3), layout="fortran"
)
GLMNET = Case("glmnet", None, paths.glmnet, {}, paths.LassoConditions(1e-3), "paths", rounds=(1, 1))
POLARS_READS = [
    Case("polars_batches", "polars", contenders.read_batches, check=ROWS),
    Case("polars_whole", "polars", contenders.read_whole, check=ROWS),
]

MANY_ROUNDS = {"rounds": (20, 200)}  # these races are close, and a second of them is noisy
STREAM = {"call": online.stream, "layout": "batches", "check": online.HeldOut()} | MANY_ROUNDS
TEXT_FIT = ours("GradientDescentClassifier", check=online.LeastObjective(), alpha=1, random_state=0)
TEXT_STREAM = replace(TEXT_FIT, **STREAM)
SGD_STREAM = replace(SGD_CLASSIFIER, **STREAM, given=online.mean_penalty)
LIBLINEAR = estimator(
    "liblinear",
    SKLEARN + "LogisticRegression",
    check=online.LeastObjective(intercept_alpha=1.0),
    tolerance=1e-1,
    solver="liblinear",
    dual=True,
    random_state=0,
)
BATCH_RIDGE = replace(LIBLINEAR, check=online.HeldOut(), tolerance=None, rounds=(1, 1))
DIAGONAL = ours("BayesianLogisticRegression", alpha=1, covariance="diagonal")
DIAGONAL_STREAM = replace(DIAGONAL, **STREAM)
DIAGONAL_USERS = replace(
    using(DIAGONAL, categorical_features=["user"]), call=online.count_rows, check=ROWS
)
ROW_BY_ROW = {"call": online.row_by_row, "check": Optimum(0.1, bound=0.02)} | MANY_ROUNDS
ONE_ROW = replace(ours("BayesianLogisticRegression"), **ROW_BY_ROW)
BANDITS_ONE_ROW = replace(
    estimator("bayesianbandits", "bayesianbandits.BayesianGLM", alpha=0.1),
    **ROW_BY_ROW,
    layout="ones",
)
