"""`save` and `load`."""

import copy
import dataclasses
import datetime
import inspect
import io
import json
import os
import pickle
import re
import sys
import zipfile
from decimal import Decimal
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from data_kinds import reloaded
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

import fastreg
from fastreg import LinearRegression, LogisticRegression
from fastreg._storage import archive, tags

pd = pytest.importorskip("pandas")
pytest.importorskip("formulaic")
from saved.write_missing import CASES, FOLDER, METHODS, answers, rows  # noqa: E402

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
DESCENT = {
    name: ({"random_state": 0, **parameters}, *data)
    for name, (parameters, *data) in (SHARED | RIDGE | STEPS).items()
}
# Each estimator's y, and its configurations.
CONFIGURATIONS = {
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
            "variational": ({"method": "variational", "predictive": "quadrature"}, X, {}),
        },
    ),
    "GradientDescentClassifier": (BINARY, DESCENT),
    "GradientDescentRegressor": (REAL, DESCENT),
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


def assert_identical(found, expected, path="model"):
    """Equal in type and in every bit, all the way down."""
    assert type(found) is type(expected), path
    if isinstance(expected, BaseEstimator):
        assert_identical(found.get_params(deep=False), expected.get_params(deep=False), path)
        for name in vars(expected).keys() - {"_fitted_names"}:
            assert_identical(vars(found)[name], vars(expected)[name], f"{path}.{name}")
    elif dataclasses.is_dataclass(expected):
        for name in (field.name for field in dataclasses.fields(expected) if field.init):
            assert_identical(getattr(found, name), getattr(expected, name), f"{path}.{name}")
    elif isinstance(expected, dict):
        assert_identical(list(found), list(expected), path)
        for key, value in expected.items():
            assert_identical(found[key], value, f"{path}[{key!r}]")
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_identical(*pair, path)
    elif isinstance(expected, np.ndarray):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), path
        if expected.dtype == object:
            assert_identical(found.tolist(), expected.tolist(), path)
        else:
            assert found.tobytes() == expected.tobytes(), path
    elif isinstance(expected, np.random.RandomState | np.random.Generator):
        assert copy.deepcopy(found).normal() == copy.deepcopy(expected).normal()
    else:
        assert found == expected or repr(found) == repr(expected), path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fastreg"


@pytest.fixture
def saved(path):
    LinearRegression(formula="~ log(a + 9) + city").fit(FRAME, REAL).save(path)
    return path


def rewrite(path, change=lambda text: text, **members):
    with zipfile.ZipFile(path) as old:
        contents = {name: old.read(name) for name in old.namelist()} | members
    contents["fastreg.json"] = change(contents["fastreg.json"].decode())
    with zipfile.ZipFile(path, "w") as new:
        for name, data in contents.items():
            new.writestr(name, data)


def test_every_estimator_is_covered():
    assert set(ESTIMATORS) == set(CONFIGURATIONS) == set(tags.ESTIMATORS) <= set(CASES)
    for place in (tags.ESTIMATORS | tags.RECORDS).values():
        kind = resolve_name(place)
        assert f"{kind.__module__}:{kind.__qualname__}" == place


def documented(heading):
    """The names in the first two columns of a table of docs/saving.md, row by row."""
    page = (Path(__file__).parents[1] / "docs" / "saving.md").read_text(encoding="utf-8")
    section = page.split(f"### {heading}\n")[1].split("\n#")[0]
    lines = [line.split("|")[1:3] for line in section.splitlines() if line.startswith("| `")]
    return [[re.findall(r"`(\w+)`", cell) for cell in cells] for cells in lines]


def test_the_records_are_those_of_the_documented_format():
    found = {}
    for tag, place in tags.RECORDS.items():
        kind = resolve_name(place)
        is_enum = not dataclasses.is_dataclass(kind)
        found[tag] = set(kind.__members__ if is_enum else inspect.signature(kind).parameters)
    assert found == {tag: set(names) for each, names in documented("Records") for tag in each}


def test_the_private_state_is_that_of_the_documented_format():
    models = [
        getattr(fastreg, name)(**CASES[name][0]).fit(rows(name), **CASES[name][1])
        for name in ESTIMATORS
    ]
    found = {name for model in models for name in model._saved_state() if name.startswith("_")}
    expected = {name for names, _ in documented("State") for name in names}
    assert found == expected - {"_sklearn_output_config"}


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


@pytest.mark.parametrize("name", CASES)
def test_the_files_of_format_1_still_open(name):
    model = fastreg.load(FOLDER / f"{name}.fastreg")
    expected, found = json.loads((FOLDER / f"{name}.json").read_text()), answers(model)
    for key, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            assert_allclose(found[key], values, rtol=1e-11, atol=1e-13)
        else:
            assert found[key] == values
    if hasattr(model, "summary"):
        assert model.param_names_[-1] in str(model.summary())
    if hasattr(model, "partial_fit") and "cov_type" not in CASES[name][0]:
        before = model.params_
        assert (model.partial_fit(rows(name)[:100], **CASES[name][1]).params_ != before).any()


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


def test_a_refit_after_loading_leaves_nothing_stale(saved):
    model = fastreg.load(str(saved)).set_params(formula=None, alpha=1.0).fit(X, REAL)
    assert_identical(model, clone(model).fit(X, REAL))
    assert not {"feature_names_in_", "stderr_"} & vars(model).keys()


def test_what_cannot_be_saved_is_named_and_the_old_file_stays(saved, monkeypatch):
    class Mine(LinearRegression):
        pass

    before, model = saved.read_bytes(), LinearRegression().fit(X, REAL)
    with pytest.raises(NotFittedError):
        LinearRegression().save(saved)
    with pytest.raises(TypeError, match="This Mine cannot be saved"):
        Mine().fit(X, REAL).save(saved)
    with pytest.raises(TypeError, match="in verbose, a function has no saved form"):
        clone(model).fit(X, REAL).set_params(verbose=lambda: 0).save(saved)
    with pytest.raises(FileNotFoundError, match=r"absent.model"):
        model.save(saved.parent / "absent" / "model")
    with pytest.raises(ValueError, match="is a folder"):
        model.save(saved.parent)
    for failure in (OSError(28, "No space left on device"), KeyboardInterrupt()):

        def fail(*_, failure=failure, **__):
            raise failure

        monkeypatch.setattr(archive, "write_array", fail)
        with pytest.raises(type(failure)):
            model.save(saved)
    assert list(saved.parent.iterdir()) == [saved]
    assert saved.read_bytes() == before


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_again_keeps_a_link_and_the_mode(saved):
    link = saved.with_name("latest")
    link.symlink_to(saved)
    saved.chmod(0o640)
    LinearRegression().fit(X, REAL).save(link)
    assert link.is_symlink()
    assert saved.stat().st_mode & 0o777 == 0o640
    assert fastreg.load(saved).formula is None


def test_a_file_cut_anywhere_is_called_cut_short(saved):
    whole = saved.read_bytes()
    for size in [*range(50), *range(50, len(whole), 37), *range(len(whole) - 30, len(whole))]:
        saved.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"model.fastreg' is cut short"):
            fastreg.load(saved)


def test_a_changed_byte_is_reported_or_changes_nothing(saved):
    whole, model, messages = saved.read_bytes(), fastreg.load(saved), []
    for position in range(0, len(whole), 11):
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        try:
            loaded = fastreg.load(saved)
        except ValueError as error:
            messages.append(str(error))
        else:
            assert_identical(loaded, model)
    assert sum("is damaged" in message for message in messages) > 0.98 * len(messages) > 200


def test_other_files_are_called_foreign(path):
    model, arrays = LinearRegression().fit(X, REAL), io.BytesIO()
    np.savez(arrays, coef=model.coef_)
    for contents in (pickle.dumps(model), arrays.getvalue(), b"a,b\n1,2\n", b"{}"):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="is not a fastreg model"):
            fastreg.load(path)
    with pytest.raises(FileNotFoundError):
        fastreg.load(path.with_name("absent"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "newer format, version 2, and this fastreg reads version 1"),
        ('{"LinearRegression"', '{"this:s"', "holds a 'this:s', which this fastreg does not know"),
        ('"degree": 1', '"order": 1', "'LinearRegression.order', which this fastreg does not know"),
        ('"reduced"', '"coding"', "'Factor.coding', which this fastreg does not know"),
        ('"n_sparse": 2', '"n_sparse": 3', "damaged.*do not match its columns"),
        ("log(a + 9)", "open('written', 'w')", "damaged.*cannot use"),
        ("log(a + 9)", "np.save('written', a)", "damaged.*cannot use"),
        ("log(a + 9)", "a.tofile('written')", "damaged.*cannot use"),
    ],
)
def test_an_edited_file_is_refused_and_runs_nothing(saved, old, new, message, monkeypatch):
    monkeypatch.chdir(saved.parent)
    rewrite(saved, lambda text: text.replace(old, new))
    with pytest.raises(ValueError, match=message):
        fastreg.load(saved)
    assert list(saved.parent.iterdir()) == [saved]
    assert "this" not in sys.modules


def test_a_pickled_array_is_refused(saved):
    pickled = io.BytesIO()
    np.save(pickled, np.array([None]), allow_pickle=True)
    rewrite(saved, **{"0.npy": pickled.getvalue()})
    with pytest.raises(ValueError, match=r"damaged.*allow_pickle=False"):
        fastreg.load(saved)


def test_a_parameter_that_is_newer_than_the_file_has_its_default(saved):
    model = fastreg.load(saved)
    rewrite(saved, lambda text: text.replace(', "weight_kind": "precision"', ""))
    with zipfile.ZipFile(saved) as older:
        assert b'"weight_kind": ' not in older.read("fastreg.json")
    assert str(fastreg.load(saved).summary()) == str(model.summary())


def test_a_transform_that_misses_its_state_does_not_learn_from_new_rows(path):
    LinearRegression(formula="~ center(a)").fit(FRAME, REAL).save(path)
    rewrite(path, lambda text: text.replace('"center": ', '"location": '))
    with pytest.raises(ValueError, match=r"cannot replay what center\(a\) learned"):
        fastreg.load(path).predict(FRAME[:5])
