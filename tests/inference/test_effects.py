import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from data_kinds import frame_of
from scipy import sparse
from textbook import ESTIMATORS, response

from fastreg import LinearRegression, LogisticRegression, PoissonRegression
from fastreg.exceptions import RankWarning, SeparationWarning

pd = pytest.importorskip("pandas")
sm = pytest.importorskip("statsmodels.api")


def rows(family, n_rows=400):
    rng = np.random.default_rng(2)
    x, z = rng.normal(size=n_rows), rng.lognormal(size=n_rows)
    frame = pd.DataFrame({"x": x, "g": rng.choice(list("abc"), n_rows), "z": z})
    return frame, response(family, x / 2 + np.log(z) / 4 + (frame["g"] == "b").to_numpy() / 2, rng)


def assert_effects(found, estimate, stderr, rtol=1e-8):
    np.testing.assert_allclose(found.estimate, estimate, rtol=rtol)
    np.testing.assert_allclose(found.stderr, stderr, rtol=rtol)


@pytest.mark.parametrize(
    ("family", "peer"), [("logistic", "Logit"), ("poisson", "Poisson"), ("multinomial", "MNLogit")]
)
def test_plain_columns_agree_with_statsmodels(family, peer):
    frame, vectors = rows(family)
    X = frame[["x", "z"]].to_numpy()
    expected = getattr(sm, peer)(vectors["y"], sm.add_constant(X)).fit(disp=0).get_margeff()
    found = ESTIMATORS[family]().fit(X, **vectors).marginal_effects(X)
    assert_effects(found, expected.margeff.T, expected.margeff_se.T, rtol=1e-7)


def by_differences(model, frame, weights):
    """Effects from `predict` alone, and their errors from moving the coefficients."""

    def mean(**changed):
        new = frame.assign(**changed)
        values = model.predict_proba(new) if hasattr(model, "classes_") else model.predict(new)
        return values.reshape(len(new), -1)[:, -1 if model.params_.ndim == 1 else 0 :].T

    def effects():
        x, z, h = frame["x"], frame["z"], 1e-4
        parts = {"x": (mean(x=x + h) - mean(x=x - h)) / (2 * h)}
        parts["z"] = (mean(z=z * (1 + h)) - mean(z=z * (1 - h))) / (2 * h * z.to_numpy())
        parts |= {f"g[{level}]": mean(g=level) - mean(g="a") for level in "bc"}
        return np.stack([parts[name] @ weights / weights.sum() for name in sorted(parts)], axis=1)

    fit, changes = model._fit, []
    estimate = effects()
    for direction in np.linalg.cholesky(fit.working_covariance()).T:
        step = 1e-3 * direction.reshape(fit.coef.shape)
        model._fit = replace(fit, coef=fit.coef + step)
        above = effects()
        model._fit = replace(fit, coef=fit.coef - step)
        changes.append((above - effects()) / 2e-3)
    model._fit = fit
    return estimate.squeeze(), np.linalg.norm(changes, axis=0).squeeze()


@pytest.mark.parametrize(
    ("family", "terms"),
    [
        ("linear", {"degree": 3}),
        ("logistic", {"degree": 2, "fit_intercept": False}),
        ("multinomial", {"formula": "~ x * z + g"}),
        ("poisson", {"formula": "~ x * g + log(z) + x:I(z**0.5)"}),
        ("logistic", {"formula": "~ bs(x, df=4, extrapolation='extend') + log(z):g"}),
    ],
)
def test_effects_pass_through_every_term(family, terms):
    pytest.importorskip("formulaic")
    frame, vectors = rows(family)
    weights = np.linspace(0, 2, len(frame))
    model = ESTIMATORS[family](cov_type="HC1", **terms).fit(frame, **vectors)
    found = model.marginal_effects(frame, weights, variables=["g", "x", "z"])
    assert found.names.tolist() == ["g[b]", "g[c]", "x", "z"]
    assert_effects(found, *by_differences(model, frame, weights), rtol=1e-5)


@pytest.mark.parametrize(
    "terms",
    [
        "bs(x, df=6) * g + I((z - 1) ** 2 / 9)",
        "bs(log(z), degree=2, df=4, include_intercept=True) + x:g - 1",
        "bs(x, knots=[0, 0]) + bs(z, degree=1, df=3) + g",
        "I(-x / (1 + z)) + exp(x / 3):sqrt(z) + log1p(z * z):g",
        "h:x:g + cr(z, df=3, constraints='center'):h + I(x**3)",
        "g * h + x + z",
    ],
)
def test_every_kind_of_term(backend, terms):
    pytest.importorskip("formulaic")
    frame, vectors = rows("logistic")
    frame["h"] = np.where(frame.index % 2, "u", "v")
    weights = np.linspace(0, 2, len(frame))
    # With the extremes left out, no difference of predictions extrapolates.
    inner = frame[["x", "z"]].rank().isin(range(2, len(frame))).all(axis=1).to_numpy()
    model = LogisticRegression(formula=f"~ {terms}", backend="numpy").fit(frame, **vectors)
    frame, weights = frame[inner].assign(z=frame["z"] * (1 + 5e-4)), weights[inner]
    expected = by_differences(model, frame, weights)
    found = model.set_params(backend=backend).marginal_effects(
        frame, weights, variables=list("gxz")
    )
    assert_effects(found, *expected, rtol=1e-5)


def test_many_levels_and_blocks_give_the_same_bits_on_any_threads(backend):
    pytest.importorskip("formulaic")
    frame, vectors = rows("logistic", 12_000)
    frame["h"] = [f"h{row % 29}" for row in frame.index]
    model = LogisticRegression(formula="~ x * h + g", backend="numpy").fit(frame, **vectors)
    means = [model.predict_proba(frame.assign(h=h))[:, 1].mean() for h in sorted(set(frame["h"]))]
    one, three = (
        model.set_params(backend=backend, n_threads=count).marginal_effects(frame, variables="h")
        for count in (1, 3)
    )
    np.testing.assert_allclose(one.estimate, np.subtract(means[1:], means[0]), atol=1e-13)
    np.testing.assert_array_equal([one.estimate, one.stderr], [three.estimate, three.stderr])


def test_a_timestamp_beside_levels():
    pytest.importorskip("formulaic")
    frame, vectors = rows("poisson")
    frame["x"] = np.round(100 * frame["x"])
    late, model = frame.assign(x=frame["x"] + 1.7e12), PoissonRegression(formula="~ x * g + z")
    expected = model.fit(frame, **vectors).marginal_effects(frame)
    found = model.fit(late, **vectors).marginal_effects(late)
    assert_effects(found, expected.estimate, expected.stderr)


def test_a_linear_model_has_its_coefficients_as_effects():
    frame, vectors = rows("linear")
    model = LinearRegression(cov_type="cluster").fit(frame, **vectors, cluster=frame.index % 9)
    found = model.marginal_effects(frame, level=0.9)
    assert_effects(found, model.params_[1:], model.stderr_[1:])
    table = found.to_dict()["coefficients"]
    assert table["name"] == model.param_names_[1:].tolist()
    np.testing.assert_allclose(table["lower"], model.conf_int(0.9)[1:, 0])
    assert "g[b]" in str(found)


@pytest.mark.parametrize(
    ("term", "values", "derivative"),
    [
        ("log(v)", np.geomspace(1e-9, 1e9, 50), lambda v: 1 / v),
        ("log1p(v)", np.r_[np.zeros(20), np.geomspace(1, 1e9, 30)], lambda v: 1 / (1 + v)),
        ("log(v + 9)", np.r_[1e-17, -1e-300, 0, np.linspace(-3, 3, 47)], lambda v: 1 / (v + 9)),
        ("I((v - 1.7e12) ** 3)", 1.7e12 + np.arange(0, 5000, 100), lambda v: 3 * (v - 1.7e12) ** 2),
        ("abs(v)", np.arange(-20, 30), np.sign),
    ],
)
def test_derivatives_on_awkward_scales(term, values, derivative):
    pytest.importorskip("formulaic")
    frame = pd.DataFrame({"v": values, "y": np.sin(np.arange(50))})
    model = LinearRegression(formula=f"y ~ {term}").fit(frame)
    slope = derivative(values).mean()
    assert_effects(model.marginal_effects(frame), model.coef_ * slope, model.stderr_[1:] * slope)


@pytest.mark.parametrize("term", ["I(v > 3)", "sqrt(v)"])
def test_a_term_without_a_derivative_is_refused(term):
    pytest.importorskip("formulaic")
    frame = pd.DataFrame({"v": np.arange(9), "y": np.sin(np.arange(9))})
    with pytest.raises(ValueError, match="no derivative in 'v'"):
        LinearRegression(formula=f"y ~ {term}").fit(frame).marginal_effects(frame)


@pytest.mark.parametrize("terms", [{}, {"degree": 2}])
def test_timestamps(terms):
    frame, vectors = rows("logistic")
    frame["x"] = np.round(100 * frame["x"])
    late = frame.assign(x=frame["x"] + 1.7e12)
    expected = LogisticRegression(**terms).fit(frame, **vectors).marginal_effects(frame)
    found = LogisticRegression(**terms).fit(late, **vectors).marginal_effects(late)
    assert_effects(found, expected.estimate, expected.stderr)


def test_nearly_collinear_columns():
    frame, vectors = rows("logistic")
    X = frame[["x", "z"]].to_numpy()
    close = X @ [[1, 1], [0, 2.0**-16]]
    expected = LogisticRegression().fit(X, **vectors).marginal_effects(X, variables="x1")
    found = LogisticRegression().fit(close, **vectors).marginal_effects(close, variables="x1")
    assert_effects(found, expected.estimate * 2**16, expected.stderr * 2**16)


@pytest.mark.parametrize("kind", ["arrow-chunked", "lazy", "batches", "dask"])
def test_every_kind_of_source(kind):
    pytest.importorskip("formulaic")
    frame, vectors = rows("poisson")
    frame = frame.assign(**vectors, exposure=np.linspace(0, 1, len(frame)))
    frame.loc[::11, "x"] = np.nan
    model = PoissonRegression(formula="y ~ x * g + log(z)", missing="drop")
    expected = model.fit(frame, offset="exposure").marginal_effects(frame.dropna())
    found = model.marginal_effects(frame_of(kind, frame.to_dict("list")))
    assert_effects(found, expected.estimate, expected.stderr)


def test_sparse_columns_trials_and_aliasing():
    frame, vectors = rows("binomial")
    X = np.column_stack([frame["z"] * (frame.index % 9 == 0), frame["x"], frame["x"]])
    with pytest.warns(RankWarning):
        model = LogisticRegression().fit(sparse.csr_array(X), **vectors)
    found = model.marginal_effects(sparse.csr_array(X), trials=vectors["trials"])
    plain = LogisticRegression().fit(X[:, :2], **vectors)
    expected = plain.marginal_effects(np.repeat(X[:, :2], vectors["trials"], axis=0))
    assert_effects(found, [*expected.estimate, 0], [expected.stderr[0], np.nan, np.nan])


def test_memory_does_not_grow_with_the_rows():
    frame, vectors = rows("logistic")
    X = frame[["x", "z"]].to_numpy()
    model = LogisticRegression(degree=2, n_threads=1).fit(X, **vectors)
    many = np.broadcast_to(X[0], (1_000_000, 2))
    tracemalloc.start()
    model.marginal_effects(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(many)


def test_refusals():
    frame, vectors = rows("logistic")
    model = LogisticRegression().fit(frame, **vectors)
    with pytest.raises(ValueError, match="variables has 'w'"):
        model.marginal_effects(frame, variables=["x", "w"])
    with pytest.raises(ValueError, match=r"'z'.*NaN at row 399"):
        model.marginal_effects(frame.assign(z=frame["z"].shift(-1)))
    with pytest.raises(ValueError, match="alpha=0"):
        LogisticRegression(alpha=1).fit(frame, **vectors).marginal_effects(frame)
    with pytest.warns(SeparationWarning):
        model.fit(frame, frame["x"] > 0)
    with pytest.raises(ValueError, match="separated"):
        model.marginal_effects(frame)
