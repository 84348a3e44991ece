"""Residuals, leverage, Cook's distance and variance inflation."""

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from after_fit_data import table
from data_kinds import EAGER, LAZY, computed, frame_of
from numpy.testing import assert_allclose
from scipy import sparse
from statsmodels.stats.outliers_influence import variance_inflation_factor

import fastreg
from fastreg import GeneralizedLinearRegression as Generalized
from fastreg import LinearRegression, LogisticRegression, PoissonRegression
from fastreg.exceptions import RankWarning, SeparationWarning

DATA = table()
TERMS = "g + a + b"
DESIGN = sm.add_constant(pd.get_dummies(DATA["g"], dtype=float).iloc[:, 1:].join(DATA[["a", "b"]]))
F, L = sm.families, sm.families.links
CASES = {
    "linear": (LinearRegression, {}, "y", F.Gaussian()),
    "logistic": (LogisticRegression, {}, "event", F.Binomial()),
    "poisson": (PoissonRegression, {}, "count", F.Poisson()),
    "probit": (
        Generalized,
        {"family": "binomial", "link": "probit"},
        "event",
        F.Binomial(L.Probit()),
    ),
    "gamma": (Generalized, {"family": "gamma", "link": "log"}, "amount", F.Gamma(L.Log())),
    "normal": (Generalized, {"family": "gaussian", "link": "log"}, "amount", F.Gaussian(L.Log())),
    "tweedie": (
        Generalized,
        {"family": "tweedie", "power": 1.4},
        "count",
        F.Tweedie(var_power=1.4),
    ),
    "theta": (
        Generalized,
        {"family": "negative_binomial", "theta": 2},
        "spread",
        F.NegativeBinomial(alpha=0.5),
    ),
}


def hat_values(X, weights):
    return np.square(np.linalg.qr(np.sqrt(weights)[:, None] * np.asarray(X))[0]).sum(axis=1)


@pytest.mark.parametrize("case", CASES)
def test_each_family_agrees_with_statsmodels(case, backend):
    kind, options, y, family = CASES[case]
    backend = backend if case in ("linear", "logistic") else "numpy"  # they share the projection
    ours = kind(formula=f"{y} ~ {TERMS}", backend=backend, **options)
    ours.fit(DATA, sample_weight="w", offset="shift")
    given = {"family": family, "var_weights": DATA["w"], "offset": DATA["shift"]}
    theirs = sm.GLM(DATA[y], DESIGN, **given).fit(tol=1e-13, tol_criterion="params")
    assert_allclose(ours.residuals(DATA), DATA[y] - theirs.mu, atol=1e-6)
    for kind in ("pearson", "deviance"):
        found = ours.residuals(DATA, kind=kind, sample_weight="w")
        assert_allclose(found, getattr(theirs, f"resid_{kind}"), atol=1e-6)
    hat = hat_values(DESIGN, DATA["w"].to_numpy() * family.weights(theirs.mu))
    assert_allclose(ours.leverage(DATA, sample_weight="w"), hat, rtol=1e-6)
    cook = (theirs.resid_pearson / (1 - hat)) ** 2 * hat / (theirs.scale * 5)
    assert_allclose(ours.cooks_distance(DATA, sample_weight="w"), cook, rtol=1e-4, atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_cooks_distance_is_the_move_without_the_row(form):
    X, y = DESIGN.to_numpy(), DATA["y"].to_numpy()
    model = LinearRegression(cov_type="HC1").fit(form(X[:, 1:]), y)
    moves = [
        X @ (model.params_ - np.linalg.lstsq(np.delete(X, i, 0), np.delete(y, i), None)[0])
        for i in range(9)
    ]
    expected = np.square(moves).sum(axis=1) / (5 * model.sigma_**2)
    assert_allclose(model.cooks_distance(form(X[:, 1:]), y)[:9], expected, rtol=1e-8)


@pytest.mark.parametrize(
    "kind", [LogisticRegression, lambda **k: Generalized(family="binomial", **k)]
)
def test_trials_give_proportions(kind):
    ours = kind(formula=f"successes ~ {TERMS}").fit(DATA, trials="trials")
    counts = np.c_[DATA["successes"], DATA["trials"] - DATA["successes"]]
    theirs = sm.GLM(counts, DESIGN, family=F.Binomial()).fit(tol=1e-13)
    assert_allclose(ours.residuals(DATA), DATA["successes"] / DATA["trials"] - theirs.mu, atol=1e-8)
    assert_allclose(ours.residuals(DATA, kind="pearson"), theirs.resid_pearson, atol=1e-7)
    assert_allclose(ours.residuals(DATA, kind="deviance"), theirs.resid_deviance, atol=1e-7)
    weights = DATA["trials"].to_numpy() * theirs.mu * (1 - theirs.mu)
    assert_allclose(ours.leverage(DATA), hat_values(DESIGN, weights), rtol=1e-7)
    with pytest.raises(ValueError, match="had trials"):
        ours.leverage(DATA.drop(columns="trials"))


def test_a_frequency_gives_the_result_of_one_copy():
    copies = DATA.loc[DATA.index.repeat(DATA["copies"])]
    theirs = smf.ols(f"y ~ {TERMS}", copies).fit().get_influence()
    ours = LinearRegression(formula=f"y ~ {TERMS}", weight_kind="frequency")
    ours.fit(DATA, sample_weight="copies")
    first = ~copies.index.duplicated()
    assert_allclose(ours.leverage(DATA), theirs.hat_matrix_diag[first])
    assert_allclose(ours.cooks_distance(DATA), theirs.cooks_distance[0][first])


def test_three_classes_have_a_column_each():
    model = LogisticRegression(formula=f"choice ~ {TERMS}").fit(DATA)
    observed, p = pd.get_dummies(DATA["choice"]).to_numpy(), model.predict_proba(DATA)
    assert_allclose(model.residuals(DATA), observed - p, atol=1e-14)
    assert_allclose(model.residuals(DATA, kind="pearson"), (observed - p) / np.sqrt(p))
    squares = np.square(model.residuals(DATA, kind="deviance")).sum(axis=1)
    assert_allclose(squares, -2 * np.log(p[observed]))
    lazy = model.residuals(frame_of("lazy", DATA.to_dict("list")))
    assert_allclose(computed(lazy, ["residual_car"])[:, 0], (observed - p)[:, 1], atol=1e-14)
    for method in (lambda: model.leverage(DATA), model.vif):
        with pytest.raises(ValueError, match="needs two classes"):
            method()


@pytest.mark.parametrize("kind", EAGER + LAZY)
def test_every_kind_of_table_gives_the_same_rows(kind):
    labels = np.where(DATA["event"], "yes", "no")
    columns = DATA.assign(event=labels).to_dict("list")
    columns["a"][3] = columns["event"][100] = None
    complete = ~np.isin(np.arange(240), [3, 100])
    X = frame_of(kind, columns)
    model = LogisticRegression(formula=f"event ~ {TERMS}", missing="drop").fit(X)
    theirs = sm.GLM(DATA["event"][complete], DESIGN[complete], family=F.Binomial()).fit(tol=1e-13)
    found = model.residuals(X, kind="deviance"), model.cooks_distance(X), model.leverage(X)
    assert all(isinstance(each, np.ndarray) != (kind in ("lazy", "dask")) for each in found)
    names = "residual", "cooks_distance", "leverage"
    residuals, cook, hat = (computed(f, [n]).ravel() for f, n in zip(found, names, strict=True))
    influence = theirs.get_influence()
    assert_allclose(residuals[complete], theirs.resid_deviance, atol=1e-7)
    assert_allclose(cook[complete], influence.cooks_distance[0], rtol=1e-6)
    assert_allclose(hat[complete], influence.hat_matrix_diag, rtol=1e-6)
    assert np.isnan([*residuals[~complete], hat[3]]).all()


@pytest.mark.parametrize("y", [["y"], ["y", "amount"]])
def test_batches_of_pairs_supply_y(y):
    X, Y = DATA[["a", "b"]].to_numpy(), DATA[y].to_numpy().squeeze()
    batches = fastreg.Batches(lambda: ((X[k : k + 100], Y[k : k + 100]) for k in (0, 100, 200)))
    model = LinearRegression().fit(batches)
    X1 = sm.add_constant(X)
    assert_allclose(model.residuals(batches), Y - X1 @ np.linalg.lstsq(X1, Y, None)[0])
    assert_allclose(model.leverage(batches), hat_values(X1, np.ones(240)))


def test_many_outcomes_have_a_column_each(tmp_path):
    LinearRegression(formula=f"~ {TERMS}").fit(DATA, ["y", "amount"]).save(tmp_path / "m")
    model, theirs = fastreg.load(tmp_path / "m"), sm.OLS(DATA["amount"], DESIGN).fit()
    assert_allclose(model.residuals(DATA)[:, 1], theirs.resid)
    assert_allclose(model.cooks_distance(DATA)[:, 1], theirs.get_influence().cooks_distance[0])
    lazy = model.residuals(frame_of("lazy", DATA.to_dict("list")))
    assert_allclose(computed(lazy, ["residual_amount"])[:, 0], theirs.resid)
    assert_allclose(model.vif()["a"], variance_inflation_factor(DESIGN.to_numpy(), 3))
    absorbed = LinearRegression(formula="~ a | firm").fit(DATA, ["y", "amount"])
    assert_allclose(
        absorbed.residuals(DATA)[:, 1], smf.ols("amount ~ a + C(firm)", DATA).fit().resid
    )


def test_absorbed_effects_count_in_the_residuals():
    data = DATA.assign(count=DATA["count"] * (DATA["firm"] != 3))  # a firm that is dropped
    model = PoissonRegression(formula="count ~ a + b | firm").fit(data)
    kept = (data["firm"] != 3).to_numpy()
    theirs = smf.glm("count ~ a + b + C(firm)", data[kept], family=F.Poisson()).fit(tol=1e-13)
    found = model.residuals(data, kind="deviance")
    assert_allclose(found[kept], theirs.resid_deviance, atol=1e-6)
    assert_allclose(found[~kept], 0, atol=1e-6)
    with pytest.raises(ValueError, match="categorical terms"):
        model.leverage(data)


def test_instruments_give_the_structural_residuals():
    X, d, z = DATA[["a"]].to_numpy(), DATA["b"].to_numpy(), DATA["z"].to_numpy()
    regressors, instruments = (np.c_[np.ones(240), X, last] for last in (d, z))
    beta = np.linalg.solve(instruments.T @ regressors, instruments.T @ DATA["y"])
    expected = DATA["y"] - regressors @ beta
    model = fastreg.IVRegression().fit(X, DATA["y"], endogenous=d, instruments=z)
    assert_allclose(model.residuals(X, DATA["y"], endogenous=d), expected)
    model = fastreg.IVRegression(formula="y ~ a | b ~ z").fit(DATA)
    assert_allclose(model.residuals(DATA), expected)


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(alpha=5, l1_ratio=1),
        fastreg.GradientDescentRegressor(),
        fastreg.GradientDescentClassifier(),
        fastreg.BayesianLinearRegression(),
        fastreg.BayesianLogisticRegression(),
        fastreg.BayesianLogisticRegression(covariance="diagonal"),
    ],
    ids=repr,
)
def test_a_residual_is_y_less_the_prediction(model):
    X, y = DATA[["a", "g"]], DATA["event"]
    model.fit(X, y)
    mean = model.predict_proba(X)[:, 1] if hasattr(model, "classes_") else model.predict(X)
    assert_allclose(model.residuals(X, y), y - mean, atol=1e-12)


def test_a_ridge_has_a_leverage_and_a_lasso_has_none():
    X, y = DESIGN.to_numpy(), DATA["y"]
    expected = np.diag(X @ np.linalg.solve(X.T @ X + np.diag([0, 30, 30, 30, 30]), X.T))
    ridge = LinearRegression(alpha=30).fit(X[:, 1:], y)
    assert_allclose(ridge.leverage(X[:, 1:]), expected)
    with pytest.raises(ValueError, match="There is no cooks_distance"):
        ridge.cooks_distance(X[:, 1:], y)
    with pytest.raises(ValueError, match="l1_ratio"):
        LinearRegression(alpha=1, l1_ratio=1).fit(X[:, 1:], y).leverage(X[:, 1:])


def test_deviance_residuals_of_huge_counts_keep_their_digits():
    y = 1e12 + np.round(1e6 * DATA["y"].to_numpy())
    model = PoissonRegression().fit(DATA[["a"]], y)
    with mpmath.workdps(50):
        pairs = zip(map(mpmath.mpf, y), map(mpmath.mpf, model.predict(DATA[["a"]])), strict=True)
        expected = [float(2 * (y * mpmath.log(y / mean) - y + mean)) for y, mean in pairs]
    assert_allclose(model.residuals(DATA[["a"]], y, "deviance") ** 2, expected, atol=1e-6)


def test_a_row_with_a_level_of_its_own_has_no_distance():
    data = DATA.assign(g=["west", *DATA["g"][1:]])
    model = LinearRegression(formula=f"y ~ {TERMS}").fit(data)
    assert_allclose(model.leverage(data)[0], 1)
    assert list(np.flatnonzero(np.isnan(model.cooks_distance(data)))) == [0]


def test_bad_rows_are_refused():
    X = DATA[["a", "b"]]
    counts = PoissonRegression().fit(X, DATA["count"], DATA["w"])
    classes = LogisticRegression().fit(X, np.where(DATA["event"], "yes", "no"))
    balanced = LogisticRegression(class_weight="balanced").fit(X, DATA["event"], DATA["w"])
    for cause, call in {
        "needs y": lambda: counts.residuals(X),
        "kind must be": lambda: counts.residuals(X, DATA["count"], "working"),
        "kind='pearson'": lambda: counts.residuals(X, "pearson"),
        "precision weights": lambda: balanced.leverage(X),
        "needs sample_weight": lambda: counts.leverage(X),
        "not be negative": lambda: counts.residuals(X, -DATA["count"]),
        "sample_weight must": lambda: counts.leverage(X, sample_weight=-DATA["w"]),
        "only the binomial": lambda: counts.residuals(X, DATA["count"], trials=2),
        "'maybe'": lambda: classes.residuals(X, ["maybe", *["no"] * 239]),
        "row 0": lambda: LinearRegression().fit(X, X["a"]).residuals(X, [np.inf, *[0] * 239]),
        "not fitted": lambda: LinearRegression().residuals(X, X["a"]),
    }.items():
        with pytest.raises(ValueError, match=cause):
            call()
    with pytest.warns(SeparationWarning):
        separated = LogisticRegression().fit(X, X["a"] > 0)
    with pytest.raises(ValueError, match="separated"):
        separated.leverage(X)


@pytest.mark.parametrize("origin", [0, 1e9])
def test_vif_agrees_with_statsmodels(origin):
    found = LinearRegression(formula=f"y ~ {TERMS}", cov_type="HC1")
    found = found.fit(DATA.assign(a=DATA["a"] + origin)).vif()
    expected = [variance_inflation_factor(DESIGN.to_numpy(), j) for j in range(1, 5)]
    assert_allclose(found, expected, rtol=1e-6)
    assert list(found.names) == ["g[north]", "g[south]", "a", "b"]
    assert_allclose(found["g"], expected[:2], rtol=1e-6)
    assert "a" in found
    assert "Intercept" not in found
    assert found["b"] == found[-1] == found.to_frame()["vif"].iloc[-1]


def test_a_terms_vif_is_fox_and_monettes():
    found = LogisticRegression(formula=f"event ~ {TERMS}").fit(DATA).vif()
    cov = sm.Logit(DATA["event"], DESIGN).fit(disp=0).cov_params().to_numpy()[1:, 1:]
    general = np.linalg.det(cov[:2, :2]) * np.linalg.det(cov[2:, 2:]) / np.linalg.det(cov)
    own = cov.diagonal() * np.linalg.inv(cov).diagonal()
    assert_allclose(found.term_vif, [general**0.5, general**0.5, *own[2:]], rtol=1e-6)


def test_vif_without_an_intercept_and_of_collinear_columns():
    X = DATA[["a", "b"]].to_numpy() + 2
    uncentred = LinearRegression(fit_intercept=False).fit(X, DATA["y"]).vif()
    cosine = X[:, 0] @ X[:, 1] / np.prod(np.linalg.norm(X, axis=0))
    assert_allclose(uncentred, 1 / (1 - cosine**2))
    assert "not centred" in repr(uncentred)
    with pytest.warns(RankWarning):
        model = LinearRegression(formula="y ~ a + b + I(a + b) + w").fit(DATA)
    assert list(np.isinf(model.vif())) == [True, True, True, False]
    assert len(LinearRegression(formula="y ~ 1").fit(DATA).vif()) == 0
