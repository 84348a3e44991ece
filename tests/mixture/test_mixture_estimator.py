"""The mixture on every kind of data, its predictions and its refusals."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from data_kinds import EAGER, LAZY, computed, frame_of
from mixture_cases import CASES, Case, fit, lines
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastreg import Batches, RegressionMixture
from fastreg.exceptions import RankWarning

X, Y, LABELS = lines(300, [0.6, 0.4])
GROUP = np.arange(300) // 3


@pytest.fixture(scope="module")
def model():
    return fit(X, Y)


def purchases(n_rows=600):
    rng = np.random.default_rng(0)
    customer, shop = rng.integers(100, size=n_rows), rng.integers(3, size=n_rows)
    price, age = rng.uniform(1, 5, n_rows), rng.normal(size=100)
    thrifty = (rng.logistic(age) > 0.5)[customer]
    return {
        "spent": rng.normal(np.where(thrifty, 12 - 2 * price, 6 + shop)),
        "price": price,
        "shop": np.array(["a", "b", "c"])[shop].tolist(),
        "customer": [f"c{number}" for number in customer],
        "age": age[customer],
        "region": np.where(customer % 2, "north", "south").tolist(),
    }


@pytest.fixture(scope="module")
def by_hand():
    """The purchases as numbers, and their fit."""
    plain = pd.DataFrame(purchases())
    dummies = pd.get_dummies(plain.drop(columns="customer"), drop_first=True, dtype=float)
    inputs, concomitant = dummies[["price", "shop_b", "shop_c"]], dummies[["age", "region_south"]]
    given = {"group": plain["customer"], "concomitant": concomitant}
    return inputs, plain["spent"], given, fit(inputs, plain["spent"], 2, given, membership="logit")


@pytest.mark.parametrize("kind", EAGER + LAZY)
def test_every_kind_of_frame(kind, by_hand):
    frame, (inputs, spent, given, expected) = frame_of(kind, purchases()), by_hand
    options = {"membership": "logit", "n_init": 1, "init": [[6, 0, 1, 2], [12, -2, 0, 0]]}
    named = {"group": "customer", "concomitant": ["age", "region"]}
    model = fit(frame, "spent", 2, named, **options)
    assert model.membership_names_.tolist() == ["Intercept", "age", "region[south]"]
    for name in ("params_", "stderr_", "membership_params_", "membership_stderr_", "icl_"):
        assert_allclose(getattr(model, name), getattr(expected, name), rtol=1e-4, atol=1e-5)
    found = model.responsibilities(frame, "spent", group="customer")
    shares = expected.responsibilities(inputs, spent, **given)
    assert_allclose(computed(found, ["responsibility_0", "responsibility_1"]), shares, atol=1e-4)
    means = expected.predict(inputs, concomitant=given["concomitant"])
    assert_allclose(computed(model.predict(frame), ["prediction"]).ravel(), means, rtol=1e-4)
    assert_allclose(model.score(frame, "spent", group="customer"), model.log_likelihood_ / 600)


@pytest.mark.parametrize("kind", LAZY)
def test_a_stream_that_is_larger_than_the_sample(kind):
    X, y, _ = lines(9000, [0.6, 0.4])
    frame = frame_of(kind, {"x": X[:, 0], "y": y})
    model, expected = fit(frame, "y", n_init=2), fit(X, y, n_init=2)
    assert_allclose(model.params_, expected.params_, atol=1e-4)
    assert_allclose(model.stderr_, expected.stderr_, rtol=1e-5)
    labels = computed(model.assign(frame, "y"), ["component"]).ravel()
    assert (labels == expected.assign(X, y)).all()


@pytest.mark.parametrize("n_levels", [5, 70])
@pytest.mark.parametrize("grouped", [False, True])
def test_sparse_columns_equal_dense_ones(n_levels, grouped):
    X, y, labels = lines(2100, [0.6, 0.4])
    dense = np.hstack([X, np.eye(n_levels)[np.arange(2100) % n_levels, 1:]])
    start = np.pad([[4, 1], [30, -1]], [(0, 0), (0, n_levels - 1)])
    arguments = {"group": np.arange(2100) // 2 * 2 + labels} if grouped else {}
    options = {"init": start, "n_init": 1, "family": "student_t"}
    model, expected = (fit(M, y, 2, arguments, **options) for M in (sparse.csr_array(dense), dense))
    assert_allclose(model.params_, expected.params_, atol=1e-3)
    assert_allclose(model.stderr_, expected.stderr_, rtol=1e-3)


def test_degree_and_formula():
    y = Y + X[:, 0] ** 2 / 20
    expected, frame = fit(np.hstack([X, X**2]), y), pd.DataFrame({"x": X[:, 0], "y": y})
    by_formula = fit(frame, formula="y ~ x + I(x**2)")
    for model in (fit(X, y, degree=2), by_formula):
        assert_allclose(model.params_, expected.params_, rtol=1e-4)
        assert_allclose(model.stderr_, expected.stderr_, rtol=1e-4)
    assert (by_formula.assign(frame) == expected.assign(np.hstack([X, X**2]), y)).all()
    assert_allclose(by_formula.responsibilities(frame[["x"]])[0], expected.weights_, rtol=1e-4)


@cache
def in_units(membership, origin=0.0, unit=1.0):
    x = np.round(X * 20) * unit + origin
    arguments = {"concomitant": x} if membership == "logit" else {}
    model = fit(x, Y / unit, 2, arguments, membership=membership, n_init=3)
    return model, model.predict(x, **arguments)


@pytest.mark.parametrize("membership", ["constant", "logit", "local"])
@pytest.mark.parametrize(("origin", "unit"), [(1.7e12, 1.0), (0.0, 1e8), (0.0, 1e-8)])
def test_origins_and_units_do_not_matter(membership, origin, unit):
    model, means = in_units(membership, origin, unit)
    expected, plain_means = in_units(membership)
    assert_allclose(model.coef_ * unit**2, expected.coef_, rtol=1e-5)
    assert_allclose(model.stderr_[:, 1] * unit**2, expected.stderr_[:, 1], rtol=1e-5)
    assert_allclose(model.weights_stderr_, expected.weights_stderr_, rtol=1e-5)
    assert_allclose(means * unit, plain_means, atol=1e-4)


def test_an_offset_and_a_distant_y(model):
    offset = np.arange(300.0) + 1e9
    assert_allclose(fit(X, Y + offset, 2, {"offset": offset}).params_, model.params_, rtol=1e-5)
    assert_allclose(fit(X, Y + 1.7e12).coef_, model.coef_, rtol=1e-4)


def test_without_an_intercept(model):
    found = fit(np.hstack([np.ones_like(X), X]), Y, fit_intercept=False)
    assert_allclose([found.coef_, found.stderr_], [model.params_, model.stderr_], rtol=1e-5)
    assert not found.intercept_.any()


def test_aliased_columns_are_left_out(model):
    with pytest.warns(RankWarning, match="'x1', 'x2'"):
        found = fit(np.hstack([X, 2 * X + 1, np.ones_like(X)]), Y)
    assert_allclose(found.params_, np.pad(model.params_, [(0, 0), (0, 2)]), rtol=1e-5)
    assert np.isnan(found.stderr_[:, 2:]).all()
    assert_allclose(found.bic_, model.bic_)


def test_incomplete_rows_can_be_dropped(model):
    holed, y = np.vstack([[np.nan], X, [1.0]]), np.concatenate([[1.0], Y, [np.nan]])
    found = fit(holed, y, missing="drop")
    assert (found.n_obs_, found.n_dropped_) == (300, 2)
    assert_allclose(found.params_, model.params_)
    assert_allclose(found.assign(holed, y), [np.nan, *model.assign(X, Y), np.nan])


@pytest.mark.parametrize("name", ["gaussian", "logit", "groups"])
def test_any_number_of_threads_gives_the_same_bits(name, backend, monkeypatch):
    monkeypatch.setattr("fastreg._engine.lanes._LEAST_WORK", 3e5)
    monkeypatch.setattr(CASES[name], "n_rows", 5000)
    start = {"n_init": 2} if name == "gaussian" else {"n_init": 1, "init": Case.COEF}
    models = [CASES[name].fit(backend=backend, n_threads=n, **start) for n in (1, 2, 7)]
    assert len({(one.params_.tobytes(), one.cov_.tobytes(), one.icl_) for one in models}) == 1


def test_predictions(model):
    means = model.intercept_ + X @ model.coef_.T
    assert_allclose(model.predict_components(X), means)
    assert_allclose(model.predict(X), means @ model.weights_, atol=1e-4)
    assert_allclose(model.responsibilities(X), np.tile(model.weights_, (300, 1)))
    shares = model.responsibilities(X, Y)
    assert_allclose(model.predict(X, responsibilities=shares), (shares * means).sum(axis=1))
    assert_allclose(model.predict(X, responsibilities=[0, 1]), means[:, 1])
    assert (pickle.loads(pickle.dumps(model)).assign(X, Y) == model.assign(X, Y)).all()
    grid = np.linspace(-60, 90, 1501)
    assert_allclose(np.exp(model.log_density(np.full((1501, 1), 30.0), grid)).sum() / 10, 1)
    assert np.isfinite(model.responsibilities([[20.0]], [1e9])).all()


@pytest.mark.parametrize("name", ["gaussian", "student t", "logistic", "groups, logit, poisson"])
def test_draws_come_from_the_model(name, monkeypatch):
    model = CASES[name].fit(init=Case.COEF, n_init=1)
    monkeypatch.setattr(CASES[name], "n_rows", 9000)
    X, _, arguments = CASES[name].draw(seed=1)
    arguments.pop("sample_weight", None)
    y = model.sample(X, **arguments, random_state=0)
    assert (y == model.sample(X, **arguments, random_state=0)).all()
    again = fit(X, y, 2, arguments, **CASES[name].parameters, init=model.params_, n_init=1)
    assert (np.abs(again.params_ - model.params_) < 4 * again.stderr_).all()
    assert (np.abs(again.weights_ - model.weights_) < 4 * again.weights_stderr_).all()


def test_cross_validation_prefers_two_lines():
    estimator = RegressionMixture(n_init=2, random_state=0)
    search = GridSearchCV(estimator, {"n_components": [1, 2]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"n_components": 2}


def test_the_summary_has_a_table_for_each_component():
    model = CASES["logit"].fit()
    report = model.summary().to_dict()
    table = pd.DataFrame(report["coefficients"]).groupby("group")
    assert_allclose(table.get_group("Component 1")["stderr"], model.stderr_[1])
    assert_allclose(table.get_group("Weights")["estimate"], model.weights_)
    assert_allclose(table.get_group("Sigmas")["stderr"], model.sigma_stderr_)
    odds = table.get_group("Log odds of component 1 against 0")
    assert_allclose(odds["estimate"], model.membership_params_[1])
    assert report["statistics"]["icl"] == model.icl_
    assert "cov(x0, x1)" in str(CASES["local"].fit().summary())
    same_slope = model.wald_test([[0, 1, 0, 0, -1, 0]])
    variance = model.cov_[1, 1] + model.cov_[4, 4] - 2 * model.cov_[1, 4]
    assert_allclose(same_slope.statistic, np.diff(model.coef_[:, 0]) ** 2 / variance)


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"n_components": 0}, {}, "n_components must be at least 1"),
        ({"n_components": 10**6}, {}, "the limit is 100"),
        ({"n_components": 3}, {"group": LABELS}, "X has 2 group"),
        ({"degree": 3}, {"X": np.zeros((300, 30))}, "10,916 parameters, and the limit is 5,000"),
        ({"family": "gamma"}, {}, "family must be one of"),
        ({"df": 0}, {}, "df must be finite and above 0"),
        ({"family": "student_t", "df": 1e14}, {}, "the limit is 1,000,000"),
        ({"family": "poisson", "init": {"sigma": [1, 2]}}, {}, 'family="poisson" has none'),
        ({"n_init": "many"}, {}, "n_init must be one of"),
        ({"membership": "logit"}, {}, "pass `concomitant`"),
        ({}, {"concomitant": X}, 'concomitant needs membership="logit"'),
        ({"membership": "local"}, {"group": GROUP}, "group cannot be used with"),
        ({"membership": "local"}, {"X": np.ones((300, 1))}, "numeric column of X that varies"),
        ({"membership": "logit"}, {"group": GROUP, "concomitant": X}, "varies within a group"),
        ({}, {"group": [GROUP, GROUP]}, "group must be one column"),
        ({}, {"trials": 3}, 'trials needs family="logistic"'),
        ({"family": "poisson", "equal_variance": True}, {}, "equal_variance cannot be used"),
        ({"family": "poisson"}, {}, "must not be negative"),
        ({"family": "poisson"}, {"y": 0 * LABELS}, "Every count in y is zero"),
        ({"family": "logistic"}, {"y": LABELS}, "not identified"),
        ({"family": "logistic"}, {"y": LABELS, "trials": 1}, "not identified"),
        ({"family": "logistic"}, {"y": LABELS, "group": np.arange(300)}, "not identified"),
        ({"family": "logistic"}, {"y": GROUP % 3}, "needs two classes"),
        ({"init": [[1, 2]]}, {}, r"need shape \(2, 2\)"),
        ({"init": {"sigma": [1, 2]}}, {}, 'init needs "params"'),
        ({"init": {"params": np.eye(2), "sigma": [1, 0]}}, {}, "sigma of init must be finite"),
        ({"init": np.eye(2), "n_init": 5}, {}, "init is the only start"),
        ({"init": np.eye(2) * 1e300}, {}, "init is so far from the data"),
        ({}, {"y": np.append(Y[1:], np.nan)}, "y contains NaN at row 299"),
        ({}, {"X": np.vstack([X[1:], [np.inf]])}, "infinity .* at row 299"),
        ({"membership": "logit"}, {"concomitant": np.append(Y[1:], np.nan)}, "NaN at row 299"),
    ],
)
def test_a_refused_fit_names_the_cause_and_changes_nothing(model, parameters, arguments, message):
    estimator = pickle.loads(pickle.dumps(model)).set_params(**{"n_init": "auto"} | parameters)
    with pytest.raises(ValueError, match=message):
        estimator.fit(**{"X": X, "y": Y} | arguments)
    assert (estimator.predict(X) == model.predict(X)).all()


@pytest.mark.parametrize("group", [None, GROUP])
@pytest.mark.parametrize("method", ["assign", "responsibilities", "log_density", "score"])
def test_bad_new_rows_are_named(model, method, group, backend):
    answer = getattr(pickle.loads(pickle.dumps(model)).set_params(backend=backend), method)
    for bad in (np.nan, np.inf):
        with pytest.raises(ValueError, match=r"Input X.* at row 299"):
            answer(np.vstack([X[1:], [bad]]), Y, group=group)
        with pytest.raises(ValueError, match=r"Input y.* at row 299"):
            answer(X, np.append(Y[1:], bad), group=group)


def test_bad_requests(model):
    with pytest.raises(ValueError, match="log_density needs y"):
        model.log_density(X)
    for answer in (model.log_density, model.score):
        with pytest.raises(ValueError, match="needs y"):
            answer(Batches(lambda: iter([X[:100], X[100:]])))
    with pytest.raises(ValueError, match="at row 0"):
        model.assign([[np.nan]])
    with pytest.raises(ValueError, match="must have shape"):
        model.predict(X, responsibilities=np.ones((3, 2)))
    with pytest.raises(ValueError, match="must sum to 1"):
        model.predict(X, responsibilities=[0.5, 0.6])


@pytest.mark.filterwarnings("ignore::fastreg.exceptions.DegenerateComponentWarning")
@pytest.mark.filterwarnings("ignore::fastreg.exceptions.RankWarning")
@pytest.mark.filterwarnings("ignore::fastreg.exceptions.ConvergenceWarning")
@parametrize_with_checks([RegressionMixture(n_init=2, max_iter=2)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
