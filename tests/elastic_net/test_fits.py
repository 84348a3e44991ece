"""One fit with an elastic net, against scikit-learn and the optimality conditions."""

import numpy as np
import pytest
from data_kinds import EAGER, LAZY, frame_of
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from penalised_cases import KINDS, draw, table, violation
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastreg import Batches, LinearRegression, LogisticRegression, PoissonRegression, load
from fastreg._elastic_net import rows, screening
from fastreg.exceptions import ConvergenceWarning, RankWarning, SeparationWarning

TOLERANCE = 1e-8


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_least_squares_agrees_with_scikit_learn(backend, l1_ratio, intercept):
    (X, y), weights = draw("linear"), np.arange(200) % 3 + 0.5
    shared = {"l1_ratio": l1_ratio, "fit_intercept": intercept}
    model = LinearRegression(alpha=30, backend=backend, **shared).fit(X, y + 2, weights)
    peer = linear_model.ElasticNet(30 / weights.sum(), tol=1e-14, max_iter=10**5, **shared)
    peer.fit(X, y + 2, weights)
    assert_allclose(model.coef_, peer.coef_, rtol=1e-9)
    assert_allclose(model.predict(X), peer.predict(X), rtol=1e-9)
    rss = weights @ (y + 2 - peer.predict(X)) ** 2
    centre = intercept * np.average(y + 2, weights=weights)
    assert_allclose(model.r2_, 1 - rss / (weights @ (y + 2 - centre) ** 2))
    assert_allclose(model.sigma_**2 * model.df_resid_, rss)


def test_one_column_is_soft_thresholded():
    x, y = np.array([[-1.0], [0], [1]]), [0.0, 1, 5]
    fits = [LinearRegression(alpha=a, l1_ratio=0.5).fit(x, y) for a in (4, 10, 11)]
    assert_allclose(fits[0].params_, [2, (5 - 2) / (2 + 2)])
    assert_allclose(fits[0].df_resid_, 3 - 1 - 2 / (2 + 2))
    assert fits[1].coef_[0] == fits[2].coef_[0] == 0


@given(st.sampled_from(sorted(KINDS)), st.integers(0, 10**6))
def test_the_optimality_conditions_hold(backend, kind, seed):
    rng = np.random.default_rng(seed)
    n_rows, n_columns = rng.choice([40, 300]), rng.choice([1, 4, 20])
    is_sparse = rng.random() < 0.3
    X, y = draw(kind, n_rows, n_columns, seed, rng.choice([0, 0.99]), 0.4 if is_sparse else 1)
    X = X * 10 ** rng.uniform(-2, 2, n_columns)
    X, weights = sparse.csr_array(X) if is_sparse else X, rng.integers(4, size=n_rows) / 2
    offset = None if kind == "multinomial" else rng.normal(size=n_rows) / 4
    model = KINDS[kind](
        alpha=10 ** rng.uniform(-1, 1),
        l1_ratio=rng.choice([1, 0.5, 0]),
        standardize=rng.random() < 0.5,
        penalty_factor=rng.uniform(0.3, 2, n_columns),
        fit_intercept=rng.random() < 0.7,
        backend=backend,
    ).fit(X, y, weights, offset=offset)
    assert violation(model, X, y, weights, 0.0 if offset is None else offset) < TOLERANCE


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", ["dense", "sparse", "stream"])
def test_more_columns_than_a_gram_matrix_allows(backend, kind, layout):
    X, y = draw(kind, 60, 3000, correlation=0.2, density=1 if layout == "dense" else 0.3)
    given = sparse.csr_array(X) if layout == "sparse" else X
    data = (given, y)
    if layout == "stream":
        data = (Batches(lambda: [(X[:25], y[:25]), (X[25:], y[25:])]),)
    model = KINDS[kind](alpha=3.0, l1_ratio=1, standardize=True, backend=backend).fit(*data)
    assert violation(model, X, y) < TOLERANCE
    assert 5 < np.count_nonzero(model.coef_) < 60 * len(np.atleast_2d(model.params_))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
def test_more_non_zeros_than_a_gram_matrix_allows(backend, kind, l1_ratio, monkeypatch):
    monkeypatch.setattr(rows, "MOST_GRAM_TERMS", 10)
    X, y = draw(kind, 80, 300, density=0.2)
    X[:, 0] += 3  # held dense
    model = KINDS[kind](alpha=1.0, l1_ratio=l1_ratio, standardize=True, backend=backend)
    assert violation(model.fit(sparse.csr_array(X), y), X, y) < TOLERANCE
    assert np.count_nonzero(model.coef_) > 40


def test_a_working_set_too_large_to_copy_is_read_in_passes(monkeypatch):
    monkeypatch.setattr(screening, "_MOST_HELD_BYTES", 0)
    X, y = draw("logistic", 60, 600)
    assert violation(LogisticRegression(alpha=2.0, l1_ratio=1).fit(X, y), X, y) < TOLERANCE


@pytest.mark.parametrize("kind", KINDS)
def test_unit_factors_give_the_plain_ridge(kind):
    X, y = draw(kind)
    plain = KINDS[kind](alpha=5.0).fit(X, y)
    model = KINDS[kind](alpha=5.0, penalty_factor=np.ones(8)).fit(X, y)
    assert_allclose(model.params_, plain.params_, atol=1e-9)
    for name in {"sigma_", "df_resid_", "r2_adj_", "deviance_", "null_deviance_"} & set(dir(plain)):
        if hasattr(plain, name):
            assert_allclose(getattr(model, name), getattr(plain, name), rtol=1e-9)


@pytest.mark.parametrize("kind", ["linear", "logistic"])
def test_standardised_fits_ignore_units_and_origins(backend, kind):
    X, y = draw(kind)
    X[:, 0] = np.round(100 * X[:, 0])
    units, origins = 10.0 ** np.array([0, 8, -8, 3, 0, 0, 1, 2]), 1.7e12 * np.eye(8)[0]
    model = KINDS[kind](alpha=4.0, l1_ratio=0.8, standardize=True, backend=backend)
    moved = clone(model).fit(X * units + origins, y)
    assert_allclose(moved.coef_ * units, model.fit(X, y).coef_, rtol=1e-7)


def test_duplicates_share_a_coefficient_and_a_constant_has_none(backend):
    X, y = draw("linear")
    model = LinearRegression(alpha=5.0, l1_ratio=1, standardize=True, backend=backend)
    padded = clone(model).fit(np.column_stack([X, X[:, 0], np.full(200, 0.1)]), y)
    assert_allclose(padded.coef_[:8] + padded.coef_[8] * np.eye(8)[0], model.fit(X, y).coef_)
    assert padded.coef_[0] * padded.coef_[8] >= padded.coef_[9] == 0


def test_a_nearly_exact_fit_keeps_its_sigma():
    X, _ = draw("linear")
    y = X @ np.arange(1, 9)
    model = LinearRegression(alpha=1e-6, l1_ratio=1).fit(X, y)
    assert_allclose(model.sigma_, np.sqrt(((y - model.predict(X)) ** 2).sum() / 191), rtol=1e-5)


def test_polynomial_terms_are_penalised_as_they_are():
    X, y = draw("poisson", n_columns=3)
    model = PoissonRegression(alpha=8.0, l1_ratio=1, standardize=True, degree=2).fit(X + 2, y)
    assert violation(model, PolynomialFeatures(include_bias=False).fit_transform(X + 2), y) < 1e-8
    assert not model.coef_.all()


def test_trials_and_frequencies_equal_the_expanded_rows():
    X, _ = draw("logistic", 30)
    trials, successes = np.arange(30) % 4 + 1, np.minimum(np.arange(30) % 3, 1) * (X[:, 0] > 0)
    model = LogisticRegression(alpha=1.0, l1_ratio=0.7, standardize=True)
    y = np.concatenate([np.arange(n) < k for n, k in zip(trials, successes, strict=True)])
    expected = clone(model).fit(X.repeat(trials, axis=0), y).params_
    assert_allclose(model.fit(X, successes, trials=trials).params_, expected, atol=1e-8)


@pytest.mark.parametrize("kind", [*EAGER, *LAZY])
@pytest.mark.parametrize(
    ("estimator", "y"), [(LinearRegression, "y"), (LogisticRegression, "b")], ids=["y", "b"]
)
def test_every_kind_of_table_gives_the_fit_of_its_dummies(kind, estimator, y):
    columns = table()
    model = estimator(formula=f"{y} ~ g + x + z", alpha=2.0, l1_ratio=0.9, standardize=True)
    model.fit(frame_of(kind, columns), sample_weight="w")
    X = np.column_stack(
        [columns["g"][:, None] == np.array(list("abcd")), columns["x"], columns["z"]]
    )
    assert violation(model, X, columns[y], columns["w"]) < TOLERANCE


def test_the_first_of_two_levels_is_the_reference(backend):
    columns = table()
    columns["y"] += columns["side"] == "left"
    model = LinearRegression(formula="y ~ side + g", alpha=0.1, l1_ratio=1, backend=backend)
    params = model.fit(frame_of("pandas", columns)).params_
    assert params[1] == params[3] == 0  # 'a' is one of the two middle levels of g
    X = np.hstack([columns[name][:, None] == np.unique(columns[name]) for name in ("side", "g")])
    assert violation(model, X, columns["y"]) < TOLERANCE


def test_factors_by_column_term_and_coefficient():
    frame = frame_of("pandas", table())
    model = LinearRegression(formula="y ~ g + x + I(x**2) + x:z", alpha=20.0, l1_ratio=0.5)
    factors = {"g[b]": 0.1, "g": 2, "x": 0.5, "x:z": np.inf}
    by_label = clone(model).set_params(penalty_factor=factors).fit(frame)
    model.set_params(penalty_factor=[2, 0.1, 2, 2, 0.5, 0.5, np.inf])
    assert_array_equal(by_label.params_, model.fit(frame).params_)
    assert model.coef_[-1] == 0


def test_free_terms_alone_are_the_unpenalised_fit():
    frame = frame_of("pandas", table())
    free = {"g": 0, "x": 0}
    model = LogisticRegression(formula="b ~ x + g + z", alpha=1e6, l1_ratio=1, penalty_factor=free)
    expected = LogisticRegression(formula="b ~ x + g").fit(frame).params_
    assert_allclose(model.fit(frame).params_, [*expected[:2], 0, *expected[2:], 0], rtol=1e-8)


def test_free_columns_that_repeat_are_named():
    X, y = draw("linear")
    model = LinearRegression(alpha=5.0, l1_ratio=1, penalty_factor={0: 0, 8: 0})
    with pytest.warns(RankWarning, match="'x8'"):
        model.fit(np.column_stack([X, 2 * X[:, 0]]), y)
    assert model.aliased_ == ["x8"]


def test_a_free_column_that_separates_is_named():
    X, y = draw("logistic")
    X[:, 7] = (y == 0) & (np.arange(200) < 12)
    model = LogisticRegression(alpha=5.0, l1_ratio=1, penalty_factor={0: 0, 7: 0})
    with pytest.warns(SeparationWarning, match="so 'x7' have"):
        model.fit(X, y)
    assert model.separated_ == ["x7"]
    assert not model.converged_


def test_a_timestamp_crossed_with_levels_is_named():
    columns = table()
    columns["z"] += 1.7e12
    with pytest.warns(RankWarning, match="centre the column"):
        LinearRegression(formula="y ~ g * z", alpha=1.0, l1_ratio=0.5).fit(
            frame_of("pandas", columns)
        )


def test_too_few_iterations_warn():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = PoissonRegression(alpha=1.0, l1_ratio=1, max_iter=1).fit(*draw("poisson"))
    assert not model.converged_


@pytest.mark.parametrize("kind", KINDS)
def test_it_saves_and_has_no_errors(kind, tmp_path):
    X, y = draw(kind)
    model = KINDS[kind](alpha=5.0, l1_ratio=1, penalty_factor={1: 0.5}).fit(X, y)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert str(loaded.summary()) == str(model.summary())
    assert loaded.penalty_factor == {1: 0.5}
    with pytest.raises(ValueError, match="no standard errors"):
        loaded.conf_int()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"l1_ratio": 1.5}, "l1_ratio must lie from 0"),
        ({"l1_ratio": -0.1}, "l1_ratio must be finite and at least 0"),
        ({"standardize": "yes"}, "standardize must be True or False"),
        ({"penalty_factor": [1, 2]}, "each of the 8 entries"),
        ({"penalty_factor": [-1] * 8}, "at least 0"),
        ({"penalty_factor": {"age": 0}}, "key 'age'"),
        ({"penalty_factor": "x0"}, "must hold numbers"),
        ({"l1_ratio": 1, "cov_type": "HC1"}, "no standard errors"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LinearRegression(alpha=1.0, **parameters).fit(*draw("linear"))


@pytest.mark.parametrize("kind", ["linear", "logistic"])
@pytest.mark.parametrize("n_columns", [8, 400])
def test_a_missing_value_is_named(kind, n_columns):
    X, y = draw(kind, n_columns=n_columns)
    X[-1, 5] = np.nan
    with pytest.raises(ValueError, match=r"column 5\) contains NaN at row 199"):
        KINDS[kind](alpha=1.0, l1_ratio=1).fit(X, y)


def test_a_frames_numbered_columns_are_matched_by_label():
    X, y = draw("linear", n_columns=3)
    frame = pytest.importorskip("pandas").DataFrame(X, columns=[1, 2, 3])
    model = LinearRegression(alpha=1e6, l1_ratio=1, penalty_factor={1: 0}).fit(frame, y)
    assert_array_equal(model.coef_ != 0, [True, False, False])


@parametrize_with_checks([LinearRegression(alpha=0.01, l1_ratio=0.9)])
def test_estimator_checks(estimator, check):
    check(estimator)
