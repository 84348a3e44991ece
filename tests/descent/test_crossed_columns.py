"""A slope for each level, of a column that lies far from zero."""

import numpy as np
import pytest
from data_kinds import LAZY, frame_of
from numpy.testing import assert_allclose

import fastreg
from fastreg import GradientDescentClassifier, GradientDescentRegressor
from fastreg.exceptions import ConvergenceWarning

pytestmark = pytest.mark.filterwarnings("error")

# With larger batches, the NumPy backend's first epoch is quick.
OPTIONS = {"categorical_features": ["g"], "batch_size": 100, "random_state": 0}
TIMESTAMP = 1.7e12


def lines(n_levels, origin, n_rows=2000):
    """The table, its levels' indicators, and x about its origin."""
    rng = np.random.default_rng(0)
    levels, (x, z) = rng.integers(n_levels, size=n_rows), rng.normal(size=(2, n_rows))
    x = x + origin - origin  # as it is rounded
    intercepts, slopes = rng.normal(size=(2, n_levels))
    y = intercepts[levels] + (1 + slopes[levels]) * x + z + rng.normal(size=n_rows)
    table = {"g": levels, "x": x + origin, "z": z + 2 * origin, "y": y}
    return table, np.eye(n_levels)[levels], x[:, None]


def least_squares(columns, y, alpha=0.0):
    """The lowest penalised squared error. The first column has no penalty."""
    matrix = np.hstack(columns)
    matrix = np.vstack([matrix, np.sqrt(alpha) * np.eye(matrix.shape[1])[1:]])
    matrix /= np.linalg.norm(matrix, axis=0)
    y = np.pad(y, (0, len(matrix) - len(y)))
    return np.square(y - matrix @ np.linalg.lstsq(matrix, y, rcond=None)[0]).sum()


def squared_error(model, table):
    penalty = model.alpha * np.square(model.coef_).sum()
    return np.square(table["y"] - model.predict(table)).sum() + penalty


@pytest.mark.parametrize(
    ("n_levels", "formula", "origin"),
    [
        (10, "y ~ g * x", 1e2),
        (200, "y ~ g + g:x", 1e2),
        (200, "y ~ g * x", 1e6),
        (10, "y ~ g * x", 1e6),
        (200, "y ~ g + g:x", 1e6),
    ],
)
def test_the_fit_is_that_of_a_line_for_each_level(n_levels, formula, origin):
    pd, rng = pytest.importorskip("pandas"), np.random.default_rng(0)
    levels, x = rng.integers(n_levels, size=10_000), rng.normal(size=10_000)
    intercepts, slopes = rng.normal(size=(2, n_levels))
    y = intercepts[levels] + slopes[levels] * x + rng.normal(size=10_000)
    each = (levels == level for level in range(n_levels))
    least = sum(np.polyfit(x[rows], y[rows], 1, full=True)[1][0] for rows in each)

    frame = pd.DataFrame({"g": pd.Categorical(levels), "x": x + origin, "y": y})
    model = GradientDescentRegressor(formula=formula, random_state=0).fit(frame)
    assert np.square(y - model.predict(frame)).sum() == pytest.approx(least, rel=1e-4)


@pytest.mark.parametrize("origin", [2010, 1e6, TIMESTAMP])
@pytest.mark.parametrize("terms", ["g * x", "g + g:x", "0 + g * x", "0 + g + g:x", "0 + g + x"])
def test_no_origin_changes_the_least_squares(backend, terms, origin):
    table, levels, x = lines(10, origin)
    model = GradientDescentRegressor(formula=f"y ~ {terms}", backend=backend, **OPTIONS).fit(table)
    least = least_squares([levels, x if terms == "0 + g + x" else levels * x], table["y"])
    assert squared_error(model, table) == pytest.approx(least, rel=1e-4)


@pytest.mark.parametrize("origin", [2010, 1e6])
@pytest.mark.parametrize("n_levels", [10, 70])
@pytest.mark.parametrize(
    ("terms", "alpha"), [("g + x + g:x", 1.0), ("g + g:x + g:z", 1.0), ("g:x", 1.0), ("g:x", 0.0)]
)
def test_a_penalty_stays_on_the_raw_coefficients(terms, alpha, n_levels, origin):
    table, levels, _ = lines(n_levels, origin)
    x, z = table["x"][:, None], table["z"][:, None]
    named = {"g": levels, "x": x, "g:x": levels * x, "g:z": levels * z}
    least = least_squares([x**0, *map(named.get, terms.split(" + "))], table["y"], alpha)
    model = GradientDescentRegressor(formula=f"y ~ {terms}", alpha=alpha, **OPTIONS).fit(table)
    assert squared_error(model, table) == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("origin", [1e6, TIMESTAMP])
def test_the_classifier_finds_the_maximum_likelihood(backend, origin, n_classes):
    sm, (table, levels, x) = pytest.importorskip("statsmodels.api"), lines(4, origin)
    table["y"] = np.digitize(table["y"], [0, 1][: n_classes - 1])
    expected = sm.MNLogit(table["y"], np.hstack([levels, levels * x])).fit(disp=False).predict()
    model = GradientDescentClassifier(formula="y ~ g + g:x", backend=backend, **OPTIONS).fit(table)
    assert_allclose(model.predict_proba(table), expected, atol=1e-3)


@pytest.mark.parametrize("kind", LAZY)
def test_each_level_of_a_stream_may_have_its_own_period(kind):
    table, levels, x = lines(10, 1e9)
    table["x"] += 1e6 * table["g"]
    model = GradientDescentRegressor(formula="y ~ g + g:x", **OPTIONS).fit(frame_of(kind, table))
    least = least_squares([levels, levels * x], table["y"])
    assert squared_error(model, table) == pytest.approx(least, rel=1e-6)


def test_the_path_a_warm_start_and_a_saved_model_have_the_raw_terms(tmp_path):
    table, levels, x = lines(10, 1e6)
    least = least_squares([levels, levels * x], table["y"])
    model = GradientDescentRegressor(formula="y ~ g + g:x", record_path=True, **OPTIONS).fit(table)
    assert_allclose(model.params_path_[-2], model.params_, rtol=1e-2)
    assert model.fit(table, coef_init=model.params_).n_iter_ == 1
    model.save(tmp_path / "model")
    loaded = fastreg.load(tmp_path / "model")
    assert squared_error(loaded, table) == pytest.approx(least, rel=1e-6)
    assert squared_error(loaded.partial_fit(table), table) == pytest.approx(least, rel=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ g * (x + I(x ** 2) + I(x ** 3))", "max_iter": 60},
        {"formula": "y ~ g * x", "learning_rate": 1e-13, "max_iter": 60},
    ],
)
def test_a_fit_that_stops_short_names_the_column(options):
    model = GradientDescentRegressor(**options, **OPTIONS)
    with pytest.warns(ConvergenceWarning, match="'x' lie far from zero.*centre the column"):
        model.fit(lines(10, 1e6)[0])
    assert not model.converged_
