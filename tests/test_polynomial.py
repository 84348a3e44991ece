import numpy as np
import pytest
from data_kinds import EAGER, LAZY, computed, frame_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing
from sklearn.utils import estimator_checks

from fastreg import LinearRegression, PolynomialFeatures

X = np.random.default_rng(0).normal(size=(50, 3))


def test_the_worked_example(backend):
    terms = PolynomialFeatures(2, backend=backend).fit_transform([[2, 5], [-3, 1]])
    assert_array_equal(terms, [[1, 2, 5, 4, 10, 25], [1, -3, 1, 9, -3, 1]])


@pytest.mark.parametrize("options", [{}, {"include_bias": False}, {"interaction_only": True}])
@pytest.mark.parametrize("degree", [1, 3, 4])
def test_names_powers_and_sparse_input_equal_scikit_learn(degree, options):
    ours = PolynomialFeatures(degree, **options).fit(X)
    peer = preprocessing.PolynomialFeatures(degree, **options).fit(X)
    assert_array_equal(ours.get_feature_names_out(), peer.get_feature_names_out())
    assert_array_equal(ours.powers_, peer.powers_)
    assert_allclose(ours.transform(X), peer.transform(X))
    assert_allclose(ours.transform(sparse.csr_array(X)).toarray(), peer.transform(X))


def test_degree_gives_a_model_the_same_terms():
    terms, y = PolynomialFeatures(3), np.sin(X.sum(axis=1))
    expected = LinearRegression(fit_intercept=False).fit(terms.fit_transform(X), y)
    model = LinearRegression(degree=3).fit(X, y)
    assert_allclose(model.params_, expected.params_, atol=1e-10)
    assert_array_equal(model.param_names_[1:], terms.get_feature_names_out()[1:])


def test_integers_do_not_overflow(backend):
    terms = PolynomialFeatures(3, backend=backend).fit_transform(np.array([[10**7]], np.int32))
    assert_array_equal(terms, [[1, 1e7, 1e14, 1e21]])


def test_threads_fill_their_own_rows(backend):
    many = np.random.default_rng(0).normal(size=(30_000, 10))
    expected = preprocessing.PolynomialFeatures().fit_transform(many)
    assert_array_equal(
        PolynomialFeatures(backend=backend, n_threads=3).fit_transform(many), expected
    )


@pytest.mark.parametrize("kind", EAGER + LAZY)
def test_every_kind_of_frame(kind):
    model = PolynomialFeatures().fit(frame_of(kind, {"a": X[:, 0], "b": X[:, 1]}))
    names = ["1", "a", "b", "a^2", "a b", "b^2"]
    assert model.get_feature_names_out().tolist() == names
    terms = model.transform(frame_of(kind, {"b": X[:, 1], "other": X[:, 2], "a": X[:, 0]}))
    assert_array_equal(computed(terms, names), PolynomialFeatures().fit_transform(X[:, :2]))


def test_bad_input_is_named(backend):
    model, bad = PolynomialFeatures(backend=backend).fit(X), X.copy()
    bad[49, 2] = np.nan
    for call in (model.fit, model.transform):
        with pytest.raises(ValueError, match=r"column 2\) contains NaN at row 49"):
            call(bad)
    with pytest.raises(ValueError, match="overflow"):
        model.transform(X * 1e200)
    with pytest.raises(ValueError, match=r"21,084,251 terms. The limit is 100,000"):
        model.set_params(degree=3).fit(np.ones((2, 500)))
    with pytest.raises(ValueError, match=r"'city'\) has labels"):
        model.fit(frame_of("pandas", {"city": ["a", "b"]}))
    assert model.transform(X).shape == (50, 10)


@estimator_checks.parametrize_with_checks([PolynomialFeatures()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name",
    [
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_get_feature_names_out_error",
    ],
)
def test_scikit_learn_checks_of_names(name):
    getattr(estimator_checks, name)("PolynomialFeatures", PolynomialFeatures())


@pytest.mark.parametrize("distinct", [False, True])
def test_an_astronomical_number_of_terms_is_refused_in_few_words(distinct):
    with pytest.raises(ValueError, match="make over 1e18 terms"):
        PolynomialFeatures(10_000, interaction_only=distinct).fit(np.ones((2, 10_000)))


def test_a_term_does_not_overwrite_its_namesake_in_a_lazy_frame():
    query = pytest.importorskip("polars").LazyFrame({"a": [2], "b": [3], "a b": [5]})
    with pytest.raises(ValueError, match="2 terms would be named 'a b'"):
        PolynomialFeatures().fit_transform(query)
