"""Every kind of data, many rows, pictures, and scikit-learn's checks."""

import numpy as np
import pytest
from data_kinds import LAZY, frame_of
from glm_cases import draw, oracle, ours, pair_id
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import d2_tweedie_score
from sklearn.utils.estimator_checks import parametrize_with_checks
from textbook import with_ones

from fastreg import Batches, GeneralizedLinearRegression, plot
from fastreg.exceptions import SeparationWarning

PAIRS = [
    ("gaussian", "identity"),
    ("gaussian", "log"),
    ("gamma", "inverse"),
    ("tweedie", "log"),
    ("negative_binomial", "log"),
    ("binomial", "probit"),
]
RESULTS = "params_ stderr_ dispersion_ deviance_ null_deviance_ aic_".split()


def estimator(pair, **options):
    return ours(*pair, **options | ({"theta": "auto"} if pair[0] == "negative_binomial" else {}))


def assert_same(model, expected):
    for name in RESULTS:
        assert_allclose(getattr(model, name), getattr(expected, name), rtol=1e-7, err_msg=name)


@pytest.mark.parametrize("pair", PAIRS, ids=pair_id)
@pytest.mark.parametrize("kind", ["pandas", *LAZY])
def test_a_table_with_a_formula_gives_the_fit_of_its_matrix(kind, pair):
    pytest.importorskip("formulaic")
    X, y, roles = draw(*pair)
    late = np.arange(len(y)) >= 350
    columns = {"a": X[:, 0], "b": X[:, 1], "g": np.where(late, "v", "u"), "y": y}
    table, names = frame_of(kind, columns | roles), {role: role for role in roles}
    model = estimator(pair, formula="y ~ a + b + g", cov_type="HC1").fit(table, **names)
    expected = estimator(pair, cov_type="HC1").fit(np.column_stack([X, late]), y, **roles)
    assert_same(model, expected)
    assert_allclose(model.score(table, **names), 1 - expected.deviance_ / expected.null_deviance_)


@pytest.mark.parametrize("pair", PAIRS, ids=pair_id)
def test_sparse_and_float32_rows(pair):
    X, y, _ = draw(*pair)
    X, y = (X * (X > 0.6)).astype(np.float32), y.astype(np.float32)
    expected = estimator(pair).fit(X.astype(float), y.astype(float))
    assert_same(estimator(pair).fit(sparse.csr_array(X), y), expected)


@pytest.mark.parametrize(
    ("pair", "unit"),
    [(("tweedie", "log"), 1e-8), (("tweedie", "log"), 1e8), (("binomial", "cloglog"), 1)],
)
def test_many_sorted_rows_start_from_a_sample_and_end_at_the_optimum(pair, unit):
    pytest.importorskip("statsmodels")
    X, y, _ = draw(*pair, n=12_000)
    X, y = X[np.argsort(y)], np.sort(y)
    expected, repeats = oracle(*pair, with_ones(X), y), 30
    X, y = X.repeat(repeats, axis=0), unit * y.repeat(repeats)
    stream = Batches(lambda: zip(np.split(X, 12), np.split(y, 12), strict=True))
    for model in (ours(*pair).fit(X, y), ours(*pair).fit(stream)):
        assert_allclose(model.params_ - [np.log(unit), 0, 0], expected.params, rtol=1e-7)
        shrinkage = (expected.df_resid / model.df_resid_) if expected.use_t else 1 / repeats
        assert_allclose(model.stderr_, expected.bse * np.sqrt(shrinkage), rtol=1e-7)


def test_a_level_of_zeros_among_many_rows_in_large_units_is_separated():
    X, y, _ = draw("tweedie", "log", n=300_000)
    level = np.arange(len(y)) % 50
    with pytest.warns(SeparationWarning):
        model = ours("tweedie", "log", categorical_features=[2]).fit(
            np.column_stack([X, level]), 1e8 * y * (level != 7)
        )
    assert len(model.separated_) == 1


def test_the_score_of_new_rows_is_scikit_learns():
    X, y, roles = draw("tweedie", "log")
    model, weights = ours("tweedie", "log").fit(X[:200], y[:200]), roles["sample_weight"][200:]
    expected = d2_tweedie_score(y[200:], model.predict(X[200:]), sample_weight=weights, power=1.5)
    assert_allclose(model.score(X[200:], y[200:], weights), expected)


def test_pictures():
    pytest.importorskip("matplotlib")
    from matplotlib.figure import Figure

    X, y, _ = draw("gamma", "log")
    model = ours("gamma", "log").fit(X, y := 1e-10 * y)
    points = plot.residuals(model, X, y, ax=Figure().subplots()).collections[0].get_offsets()
    assert_allclose(points[:, 1], y / model.predict(X) - 1)
    assert plot.coefficients(model, ax=Figure().subplots()).has_data()
    assert "mean ratio" in str(model.summary(exponentiate=True))
    with pytest.raises(TypeError, match="a classifier"):
        plot.decision_surface(model, X, y)

    X, y, _ = draw("binomial", "probit")
    model = ours("binomial", "probit").fit(X, y)
    curve = plot.calibration(model, X, y, n_bins=4, ax=Figure().subplots()).lines[0]
    quarters = y[np.argsort(model.predict(X))].reshape(4, -1)
    assert_allclose(curve.get_ydata(), quarters.mean(axis=1))


@parametrize_with_checks(
    [
        GeneralizedLinearRegression(),
        GeneralizedLinearRegression(family="gamma"),
        GeneralizedLinearRegression(family="negative_binomial"),
    ]
)
@pytest.mark.filterwarnings("ignore::fastreg.exceptions.RankWarning")
@pytest.mark.filterwarnings("ignore::fastreg.exceptions.SeparationWarning")
@pytest.mark.filterwarnings("ignore:The counts show no overdispersion")
def test_estimator_checks(estimator, check):
    check(estimator)
