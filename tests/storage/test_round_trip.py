"""A loaded estimator is the one that was saved."""

import copy
import datetime
import json
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from saved.compare import assert_identical
from scipy import sparse
from sklearn.base import BaseEstimator

import fastreg
from fastreg import LinearRegression, LogisticRegression
from fastreg._storage.document import BINDINGS
from fastreg._storage.values import decode, encode

pd = pytest.importorskip("pandas")
pytest.importorskip("formulaic")
from saved.cases import CASES  # noqa: E402

METHODS = ("predict", "predict_proba", "transform")
ESTIMATORS = [
    name
    for name in fastreg.__all__
    if isinstance(kind := getattr(fastreg, name), type) and issubclass(kind, BaseEstimator)
]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 2))
CITY = RNG.choice(["Łódź", "東京", "<b>"], 300)
CLUSTER = RNG.integers(30, size=300)
REAL = X @ [1, 0.5] + RNG.normal(size=300)
BINARY, COUNT = REAL > 0, RNG.poisson(np.exp(X[:, 0] / 2))
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "city": CITY})

# Parameters, X, and further arguments of `fit`, for every model.
SHARED = {
    "array": ({}, X, {}),
    "sparse": ({"fit_intercept": False}, sparse.csr_array(X * (X > [-9, 0.5])), {}),
    "polynomial": ({"degree": 2}, X + 1e3, {"sample_weight": 1 + COUNT}),
    "frame": ({"categorical_features": {"city": "東京"}}, FRAME, {}),
    "formula": ({"formula": "~ bs(a, df=3) + b:C(city)"}, FRAME, {}),
    "incomplete": ({"missing": "drop"}, FRAME.mask(FRAME["a"] > 2), {}),
}
RIDGE = {"ridge": ({"alpha": 2.0, "unknown_levels": "prior"}, FRAME, {})}
FREQUENTIST = SHARED | RIDGE | {"aliased": ({}, X[:, [0, 0, 1]], {})}
STEPS = {"constant step": ({"learning_rate": 0.01, "record_path": True}, X, {})}
WIDE = {"wide": ({"alpha": 1.0}, sparse.csr_array(np.eye(300)[CLUSTER]), {})}
DESCENT = {
    name: ({"random_state": 0, **parameters}, *data)
    for name, (parameters, *data) in (SHARED | RIDGE | STEPS | WIDE).items()
}
# Each estimator's y, and its configurations.
CONFIGURATIONS = {
    "BayesianLinearRegression": (
        REAL,
        SHARED | {"daily": ({"alpha": "auto", "forgetting": 0.9}, FRAME, {})},
    ),
    "BayesianLogisticRegression": (
        BINARY,
        SHARED
        | {
            "daily": (
                {"alpha": "auto", "forgetting": 0.9},
                FRAME,
                {"y": COUNT, "trials": COUNT + 2},
            ),
            "by column": ({"alpha": {"city": 2}, "prior_mean": np.ones(5)}, FRAME, {}),
            "diagonal": ({"covariance": "diagonal", "forgetting": 0.9}, FRAME, {}),
            "variational": ({"method": "variational", "predictive": "quadrature"}, X, {}),
        },
    ),
    "GeneralizedLinearRegression": (
        COUNT,
        {
            name: (given | {"family": "tweedie", "power": 1.5}, *rest)
            for name, (given, *rest) in FREQUENTIST.items()
        }
        | {
            "gaussian": ({}, FRAME, {"y": REAL}),
            "probit": ({"family": "binomial", "link": "probit"}, X, {"trials": COUNT + 2}),
            "theta": ({"family": "negative_binomial"}, X, {"y": COUNT * (CLUSTER % 3)}),
        },
    ),
    "GradientDescentClassifier": (
        BINARY,
        DESCENT | {"softmax": ({"random_state": 0}, X, {"y": CITY})},
    ),
    "GradientDescentRegressor": (REAL, DESCENT),
    "IVRegression": (
        REAL,
        {
            "formula": ({"formula": "~ city | a ~ I(a + b)"}, FRAME, {}),
            "array": ({"cov_type": "HC1"}, X, {}),
        },
    ),
    "LinearRegression": (REAL, FREQUENTIST),
    "LogisticRegression": (
        BINARY,
        FREQUENTIST
        | {
            "multinomial": ({}, X, {"y": CITY}),
            "trials": ({}, X, {"y": COUNT, "trials": COUNT + 2}),
            "separated": ({}, X, {"y": X[:, 0] > 0}),
        },
    ),
    "PoissonRegression": (COUNT, FREQUENTIST),
    "RegressionMixture": (
        REAL + 6 * (CLUSTER % 2),
        {name: (given | {"n_init": 2}, *rest) for name, (given, *rest) in SHARED.items()}
        | {
            "grouped": ({"family": "student_t", "n_init": 2}, X, {"group": CLUSTER}),
            "local": ({"membership": "local", "n_init": 2}, X, {}),
            "logit": ({"membership": "logit", "n_init": 2}, FRAME, {"concomitant": "city"}),
        },
    ),
    "PolynomialFeatures": (None, {"array": ({}, X, {}), "frame": ({}, FRAME[["a", "b"]], {})}),
}


def reloaded(value):
    arrays = []
    text = json.dumps(encode(value, arrays), allow_nan=False)
    return decode(json.loads(text), arrays.__getitem__)


def test_every_estimator_is_covered():
    assert set(ESTIMATORS) == set(CONFIGURATIONS) == set(BINDINGS)
    assert set(ESTIMATORS) == {case.estimator for case in CASES.values()}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_every_option_survives(name, path):
    model = CASES[name].fitted()
    model.save(path)
    first, loaded = path.read_bytes(), fastreg.load(path)
    if name != "bayes-series":  # whose Series comes back as a dict
        assert_identical(loaded, model)
    loaded.save(path)
    assert path.read_bytes() == first


@pytest.mark.filterwarnings("ignore::UserWarning")  # of rank and separation, which must be saved
@pytest.mark.parametrize(
    ("name", "case"),
    [(name, case) for name, (_, cases) in CONFIGURATIONS.items() for case in cases],
)
def test_a_loaded_estimator_is_the_saved_one(name, case, path):
    y, cases = CONFIGURATIONS[name]
    parameters, data, arguments = cases[case]
    arguments = {"y": y} | arguments
    model = getattr(fastreg, name)(**parameters).fit(data, **arguments)
    model.save(path)
    loaded = fastreg.load(path)
    assert_identical(loaded, model)
    for method in filter(lambda method: hasattr(model, method), METHODS):
        assert_identical(getattr(loaded, method)(data), getattr(model, method)(data))
    if hasattr(model, "summary"):
        assert str(loaded.summary()) == str(model.summary())
    if hasattr(model, "partial_fit"):
        more = data[:100], *(values[:100] for values in arguments.values())
        for each in (loaded, model):
            each.partial_fit(more[0], **dict(zip(arguments, more[1:], strict=True)))
        assert_identical(loaded, model)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([-3, 2**62]),
        np.array([0.5, np.inf]),
        np.array(["Łódź", "\ud800"], dtype=object),
        np.array([b"\xff", b"a"]),
        np.array(["2020-01-01", "2021-01-01"], dtype="M8[ns]"),
        np.array([1, 2], dtype="m8[s]"),
        np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
        np.array([Decimal(1), Decimal(2)]),
    ],
    ids=lambda labels: f"{labels.dtype}",
)
def test_labels_of_any_type_survive(labels, path):
    column = pd.Series(labels[COUNT % 2], dtype=object if labels.dtype.kind in "OS" else None)
    frame = pd.DataFrame({"a": X[:, 0], "g": column})
    y = BINARY if labels.dtype.kind == "f" else labels[BINARY.astype(int)]
    model = LogisticRegression(categorical_features={1: column[0]}).fit(frame, y)
    model.save(path)
    loaded = fastreg.load(path)
    assert loaded.categorical_features == model.categorical_features
    assert_identical(loaded.classes_, model.classes_)
    assert_identical(loaded.predict(frame), model.predict(frame))
    assert_identical(loaded.predict_proba(frame), model.predict_proba(frame))


def test_parameters_of_any_plain_type_survive():
    legacy = np.random.RandomState(0)
    legacy.normal()  # which leaves a variate in reserve
    values = [
        *(legacy, np.random.RandomState(np.random.PCG64(1)), np.random.default_rng(2)),
        {1: "a", (2, 3): None, 3: {"array": 0}, datetime.date(2020, 1, 1): 0.1},
        *({"$array": 0}, {"a": 1, "$b": {}}, np.array(["a", "b"], dtype=object)),
        *(float("nan"), -np.inf, -0.0, 10**30, range(1, 9, 2), {"a"}, frozenset([1]), ((), [])),
        *(
            np.float32(0.1),
            np.int8(3),
            np.bool_(True),
            np.str_("é"),
            np.datetime64("2020-01", "ns"),
        ),
        *(datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC), datetime.timedelta(-1, 2, 3)),
        np.array([[(1, 2), None], ["a", 1.5]], dtype=object),
    ]
    assert_identical(reloaded(values), values)
    assert_array_equal(reloaded(pd.Index(["a", "b"])), ["a", "b"])
    assert reloaded(pd.Series({"b": 1.0, "a": 2.0})) == {"b": 1.0, "a": 2.0}


@pytest.mark.parametrize("series", [FRAME.dtypes != "float64", pd.Series(["city"])])
def test_a_series_of_categoricals_keeps_its_meaning(series, path):
    model = LinearRegression(categorical_features=series).fit(FRAME, REAL)
    model.save(path)
    assert_array_equal(fastreg.load(path).fit(FRAME, REAL).params_, model.params_)


def test_the_file_holds_no_rows_and_no_time(path):
    def contents(n_copies):
        LinearRegression().fit(np.tile(X, (n_copies, 1)), np.tile(REAL, n_copies)).save(path)
        return path.read_bytes()

    assert contents(1) == contents(1)
    assert len(contents(100)) < len(contents(1)) + 100 < 5000


def test_a_triangular_factor_takes_half_of_its_square(path):
    model = fastreg.BayesianLogisticRegression().fit(np.tile(X, 100), BINARY)
    for each in (model, copy.deepcopy(model).partial_fit(np.tile(X, 100), BINARY)):
        each.save(path)
        assert path.stat().st_size < 4 * 201**2 + 30_000
    triangle = np.asfortranarray(np.triu(X[:2]))
    for square in (triangle, triangle.T, -triangle, triangle.copy("C"), triangle.astype("f4")):
        assert_identical(reloaded(square), square)
        assert reloaded(square).flags.f_contiguous == square.flags.f_contiguous
