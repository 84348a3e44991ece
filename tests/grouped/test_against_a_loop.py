"""Each group's answer is that of its own fit."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from fastreg import GeneralizedLinearRegression as Glm
from fastreg import LinearRegression, LogisticRegression, PoissonRegression, fit_by, load
from fastreg.exceptions import ConvergenceWarning, RankWarning, SeparationWarning

pd = pytest.importorskip("pandas")
pytest.importorskip("formulaic")

RESULTS = (
    "params_ stderr_ cov_ pvalues_ n_obs_ df_resid_ sigma_ r2_ r2_adj_ log_likelihood_ aic_ "
    "deviance_ null_deviance_ dispersion_ theta_"
).split()
MODELS = {
    "real": [LinearRegression(), Glm()],
    "binary": [LogisticRegression(), LogisticRegression(class_weight={0: 1, 1: 3})],
    "successes": [
        LogisticRegression(),
        Glm(family="binomial", link="probit"),
        Glm(family="quasibinomial", link="cloglog"),
    ],
    "count": [
        PoissonRegression(),
        Glm(family="quasipoisson"),
        Glm(family="negative_binomial", theta=3),
        Glm(family="tweedie", power=1.5),
    ],
    "spread": [Glm(family="negative_binomial")],
    "amount": [
        Glm(family="gamma"),
        Glm(family="gamma", link="inverse"),
        Glm(family="inverse_gaussian"),
        Glm(link="log"),
    ],
}
CASES = [(response, model) for response, models in MODELS.items() for model in models]


def table(seed, n_groups=4, rows=150):
    rng = np.random.default_rng(seed)
    n = n_groups * rows
    g, x, z = rng.integers(n_groups, size=n), rng.normal(size=n), rng.uniform(size=n)
    eta = rng.normal(0, 0.3, n_groups)[g] * x + 0.3 * z
    trials = rng.integers(0, 6, n)
    return pd.DataFrame(
        {
            "g": g,
            "x": x,
            "z": z,
            "c": rng.choice(list("abc"), n),
            "d": rng.choice(list("uv"), n),
            "w": rng.integers(0, 4, n),
            "o": rng.normal(0, 0.02, n),
            "firm": rng.integers(25, size=n),
            "n": trials,
            "real": eta + rng.normal(size=n),
            "binary": rng.binomial(1, 1 / (1 + np.exp(-eta))),
            "successes": rng.binomial(trials, 1 / (1 + np.exp(-eta))),
            "count": rng.poisson(np.exp(eta + 1)),
            "amount": rng.gamma(20, np.exp(eta / 3) / 20),
            "spread": rng.poisson(rng.gamma(2, np.exp(eta + 1) / 2)),
        }
    )


def quietly(function, *arguments, **options):
    with warnings.catch_warnings():
        for category in RankWarning, UserWarning:
            warnings.simplefilter("ignore", category)
        return function(*arguments, **options)


def check(model, frame, rtol=1e-6, keys=None, fits=None, **roles):
    """Compare the shared arrays, `[key]` and the predictions with separate fits."""
    fits = fits or quietly(fit_by, model, frame, by="g", **roles)
    predicted, names = quietly(fits.predict, frame), list(fits.param_names_)
    assert_array_equal(fits.keys_, np.unique(frame["g"]))
    for position, key in enumerate(fits.keys_):
        if keys is not None and key not in keys:
            continue
        mine = (frame["g"] == key).to_numpy()
        rows = frame[mine]
        own, found = quietly(clone(model).fit, rows, **roles), fits[key]
        assert (list(found.param_names_), found.aliased_) == (list(own.param_names_), own.aliased_)
        for name in RESULTS:
            assert hasattr(found, name) == hasattr(own, name), name
            if hasattr(own, name):
                size = 1e-3 * np.abs(np.nan_to_num(getattr(own, name), posinf=0)).max()
                atol = rtol * (1 if name == "pvalues_" else size)
                assert_allclose(getattr(found, name), getattr(own, name), rtol, atol, err_msg=name)
        columns = [names.index(name) for name in own.param_names_]
        assert_allclose(fits.params_[position, columns], own.params_, rtol, 1e-2 * rtol)
        assert not np.delete(fits.params_[position], columns).any()
        assert (fits.n_obs_[position], fits.converged_[position]) == (own.n_obs_, True)
        expected = quietly(own.predict, rows)
        assert_allclose(predicted[mine], expected, rtol, rtol)
        assert_allclose(quietly(found.predict, rows), expected, rtol, rtol)
        assert str(found.summary()).splitlines()[0] == str(own.summary()).splitlines()[0]
        if not model.alpha:
            assert_allclose(fits.stderr_[position, columns], own.stderr_, rtol)
            assert np.isnan(np.delete(fits.stderr_[position], columns)).all()
            kind = {"kind": "confidence"} if isinstance(model, LinearRegression) else {}
            ends = [quietly(each.predict_interval, rows, **kind) for each in (found, own)]
            assert_allclose(*ends, rtol, rtol)
    return fits


def random_case(seed):
    rng = np.random.default_rng(seed)
    response, model = CASES[seed % len(CASES)]
    terms = rng.choice(["x + z", "c + x + z", "x * d + z", "0 + c + x", "c * d + x"])
    cov_type = rng.choice(
        ["nonrobust", "nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "ridge"]
    )
    options = {"alpha": 2.0} if cov_type == "ridge" else {"cov_type": str(cov_type)}
    options["weight_kind"] = str(rng.choice(["precision", "frequency"]))
    model = clone(model).set_params(formula=f"{response} ~ {terms}", **options)
    roles = {"trials": "n"} if response == "successes" else {}
    roles |= {"cluster": "firm"} if cov_type == "cluster" else {}
    roles |= {"sample_weight": "w"} if rng.random() < 0.5 else {}
    roles |= {"offset": "o"} if rng.random() < 0.5 else {}
    frame = table(seed, n_groups=2, rows=300)
    frame.loc[(frame["g"] == 1) & (frame["c"] == rng.choice(list("abcd"))), "g"] = 0
    return model, frame, roles


@pytest.mark.parametrize("seed", range(len(CASES) + 8))
def test_random_models(seed):
    model, frame, roles = random_case(seed)
    check(model, frame, **roles)


@pytest.mark.parametrize("seed", range(0, len(CASES), 2))
def test_the_backends_agree(seed):
    pytest.importorskip("numba")
    model, frame, roles = random_case(100 + seed)
    first, second = (
        quietly(fit_by, model.set_params(backend=backend), frame, by="g", **roles)
        for backend in ("numpy", "numba")
    )
    assert_allclose(first.params_, second.params_, 1e-9, 1e-11)
    if not model.alpha:
        assert_allclose(first.stderr_, second.stderr_, 1e-9)


@pytest.mark.parametrize("case", [0, 2, 7], ids=["linear", "logistic", "poisson"])
@pytest.mark.parametrize("terms", ["x + z", "x + z + c", "x + z + I(z + 1e-7 * o)"])
def test_origins_that_differ_by_group(case, terms):
    (response, model), frame = CASES[case], table(1)
    frame["x"] = (300 * frame["x"]).round() + np.array([0, 1.7e12, -4e9, 1e6])[frame["g"]]
    check(
        clone(model).set_params(formula=f"{response} ~ {terms}"),
        frame,
        1e-5 if "I(" in terms else 1e-7,
    )


def test_slopes_of_levels_on_timestamps(backend):
    frame = table(2)
    frame["x"] = (300 * frame["x"]).round() + np.array([0, 1.7e12, -4e9, 1e6])[frame["g"]]
    fits = check(LinearRegression(formula="real ~ x * c", backend=backend), frame, 1e-5)
    own = LinearRegression(formula="real ~ x * c").fit(frame[frame["g"] == 1])
    assert_allclose(fits.params_[1], own.params_, 1e-9)


def test_a_ridge_shares_a_timestamp_among_the_levels():
    frame = table(2, n_groups=2)
    frame["x"] = (300 * frame["x"]).round() + 1.7e12
    model = LinearRegression(formula="real ~ x * d", alpha=1.0)
    own = clone(model).fit(frame[frame["g"] == 1])
    assert_allclose(fit_by(model, frame, by="g").params_[1], own.params_, 1e-6, 1e-12)


@pytest.mark.parametrize("alpha", [0, 0.5])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_powers(backend, alpha, fit_intercept):
    frame = table(3)
    X, g = frame[["x", "z"]].to_numpy() + 3 * frame[["g"]].to_numpy(), frame["g"].to_numpy()
    model = LinearRegression(degree=3, alpha=alpha, fit_intercept=fit_intercept, backend=backend)
    fits = fit_by(model, X, frame["real"], by=g)
    for key in fits:
        own = clone(model).fit(X[g == key], frame["real"][g == key])
        assert_allclose(fits.params_[key], own.params_, 1e-7)
        assert_allclose(fits[key].sigma_, own.sigma_, 1e-9)
        assert_allclose(fits.predict(X, by=g)[g == key], own.predict(X[g == key]), atol=1e-8)
        if not alpha:
            assert_allclose(fits.stderr_[key], own.stderr_, 1e-7)


def test_nearly_exact_fits(backend):
    frame = table(4)
    noise = np.array([1, 1e-6, 1e-10, 1e-14])[frame["g"]] * frame["real"]
    frame["y"] = 3 + frame["x"] - 2 * frame["z"] + noise
    model = LinearRegression(formula="y ~ x + z", backend=backend)
    fits = fit_by(model, frame, by="g")
    for key in fits:
        own = clone(model).fit(frame[frame["g"] == key])
        assert_allclose(fits.params_[key], own.params_, 1e-12)
        assert_allclose(fits.stderr_[key], own.stderr_, 1e-9)


@pytest.mark.parametrize("case", [0, 7], ids=["linear", "poisson"])
def test_collinear_groups(case, backend):
    (response, model), frame = CASES[case], table(5, n_groups=5)
    g = frame["g"]
    frame.loc[g == 1, "z"] = 0.1
    frame.loc[g == 2, "z"] = 3 - frame["x"] / 7
    frame.loc[g == 3, "d"] = np.where(frame["c"] == "b", "u", "v")[g == 3]
    frame.loc[g == 4, "c"] = "b"
    model = clone(model).set_params(formula=f"{response} ~ x + z + c + d + o", backend=backend)
    with pytest.warns(RankWarning, match=r"4 of 5 groups \(1, 2, 3, 4\) lack a level") as caught:
        fits = fit_by(model, frame, by="g")
    assert len(caught) == 1
    check(model, frame, fits=fits)
    fits.predict(frame)
    with pytest.warns(RankWarning, match="prediction for 2 row"):
        fits.predict(frame.iloc[:3].assign(g=[0, 1, 4], z=0.5, c="a"))


def test_a_first_row_that_is_far_off_and_of_little_weight(backend):
    frame = table(13).assign(w=1.0)
    frame.loc[0, ["x", "real", "w"]] = -1e9, 1e9, 1e-30
    fits = fit_by(
        model := LinearRegression(formula="real ~ x", backend=backend),
        frame,
        by="g",
        sample_weight="w",
    )
    own = model.fit(frame[frame["g"] == frame["g"][0]], sample_weight="w")
    found = fits[frame["g"][0]]
    assert_allclose([*found.stderr_, found.r2_], [*own.stderr_, own.r2_], 1e-10)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_a_curved_mean_under_the_identity_link(family):
    """Fisher's scoring is slow to converge here, or never does."""
    frame = table(14, n_groups=2)
    frame["y"] = (1 + 1000 * frame["z"] ** 3 * frame["amount"]).round()
    check(Glm(family=family, link="identity", formula="y ~ z"), frame)


def test_a_mean_that_is_nearly_zero():
    frame = table(16, n_groups=2)
    frame["y"] = (frame["z"] + 1e-9) * frame["amount"]
    frame.loc[0, ["z", "y"]] = -0.1, 1e-9
    model = Glm(family="gamma", link="identity", formula="y ~ z")
    own = clone(model).fit(frame[frame["g"] == frame["g"][0]])
    assert_allclose(fit_by(model, frame, by="g")[frame["g"][0]].deviance_, own.deviance_, 1e-9)


def test_tiny_groups(backend):
    frame = table(6, n_groups=1)
    frame.loc[:9, "g"] = [1, 2, 2, 3, 3, 3, 4, 4, 4, 4]
    model = LinearRegression(formula="real ~ x + z", backend=backend)
    with pytest.warns(RankWarning, match=r"\(1, 2, 3\) have too few rows"):
        fits = fit_by(model, frame, by="g")
    check(model, frame, keys=[0, 4], fits=fits)
    for key in 1, 2, 3:
        own = quietly(clone(model).fit, frame[frame["g"] == key])
        assert_allclose(fits.params_[key], own.params_, 1e-10)
        assert np.isnan([fits.stderr_[key], fits[key].stderr_]).all()


@pytest.mark.parametrize("model", [LogisticRegression(), Glm(family="binomial", link="probit")])
def test_separated_groups_get_nan(model):
    frame = table(7, n_groups=5)
    g = frame["g"]
    frame.loc[g == 1, "binary"] = (frame["x"] > 0.2).astype(int)
    frame.loc[(g == 2) & (frame["c"] == "a"), "binary"] = 0
    frame.loc[g == 3, "binary"] = 1
    model = clone(model).set_params(formula="binary ~ x + c")
    with pytest.warns(
        SeparationWarning, match=r"\(3\) .* one class.*\(1, 2\) .* perfectly"
    ) as caught:
        fits = fit_by(model, frame, by="g")
    assert len(caught) == 1
    assert fits.converged_.tolist() == [True, False, False, False, True]
    assert np.isnan([fits.params_[1:4], fits.stderr_[1:4]]).all()
    assert_array_equal(np.isnan(fits.predict(frame)), g.isin([1, 2, 3]))
    check(model, frame, keys=[0, 4], fits=fits)
    with pytest.raises(ValueError, match="could not be fitted, as some outcomes"):
        fits[1]
    check(model.set_params(alpha=1.0), frame[g != 3])


@pytest.mark.parametrize("size", [1e2, 1e5, 1e8])
def test_an_outlier_is_no_separation(size):
    frame = table(8, n_groups=2)
    frame["binary"] = (frame["x"] + frame["real"] > 0).astype(int)
    frame.loc[0, ["x", "binary"]] = size, 1
    check(LogisticRegression(formula="binary ~ x + z"), frame)


def test_each_group_has_its_own_theta(tmp_path):
    frame = table(15, n_groups=3)
    frame["spread"] = np.where(frame["g"] == 1, 3 + frame["binary"], frame["spread"])
    model = Glm(family="negative_binomial", formula="spread ~ x", cov_type="HC1")
    with pytest.warns(UserWarning, match=r"\(1\) show no overdispersion"):
        fit_by(model, frame, by="g").save(tmp_path / "fits")
    fits = check(model, frame, fits=load(tmp_path / "fits"))
    assert [np.isinf(fits[key].theta_) for key in fits] == [False, True, False]


def test_too_few_iterations():
    with pytest.warns(ConvergenceWarning, match="4 of 4 groups .* did not converge"):
        fits = fit_by(PoissonRegression(formula="count ~ x", max_iter=1), table(9), by="g")
    assert np.isfinite(fits.params_).all()
    assert not fits.converged_.any()
    assert not fits[0].converged_


def test_a_mean_on_the_edge_of_its_range():
    frame = table(10, n_groups=2)
    frame["count"] += 5
    frame.loc[(frame["g"] == 1) & (frame["z"] < 0.6), "count"] = 0
    model = Glm(family="poisson", link="identity", formula="count ~ z")
    with pytest.warns(ConvergenceWarning, match=r"\(1\) cannot be fitted.* every mean in range"):
        fits = fit_by(model, frame, by="g")
    check(model, frame, keys=[0], fits=fits)


@pytest.mark.parametrize("cov_type", ["HC3", "cluster"])
def test_a_group_without_robust_errors_keeps_its_coefficients(cov_type):
    frame = table(12, n_groups=2)
    frame.loc[frame["g"] == 1, ["firm", "z"]] = 0
    frame.loc[(frame["g"] == 1).idxmax(), "z"] = 1.0
    roles = {"cluster": "firm"} if cov_type == "cluster" else {}
    model = LinearRegression(formula="real ~ x + z", cov_type=cov_type)
    with pytest.warns(RankWarning, match=r"\(1\) have too few rows or clusters"):
        fits = fit_by(model, frame, by="g", **roles)
    check(model, frame, keys=[0], fits=fits, **roles)
    own = LinearRegression(formula="real ~ x + z").fit(frame[frame["g"] == 1])
    assert_allclose(fits[1].params_, own.params_)
    assert np.isnan([fits.stderr_[1], fits[1].stderr_]).all()
    assert np.isnan(quietly(fits[1].predict_interval, frame, kind="confidence")).all()
    assert "Robust errors would be far too small" in str(fits[1].summary())


@pytest.mark.parametrize("n_firms", [3, 25])
@pytest.mark.parametrize("cov_type", ["HC1", "cluster"])
def test_robust_errors_that_vanish(cov_type, n_firms):
    frame = table(11, n_groups=2)
    frame["firm"] %= n_firms
    frame["treated"] = (frame["firm"] == 1) * 1.0
    frame.loc[(frame["g"] == 0) & (frame["c"] == "a"), "real"] = 2.0
    roles = {"cluster": "firm"} if cov_type == "cluster" else {}
    model = LinearRegression(
        formula="real ~ " + ("treated + x + z" if roles else "0 + c"), cov_type=cov_type
    )
    with pytest.warns(UserWarning, match="rest on one row or cluster"):
        fits = fit_by(model, frame, by="g", **roles)
    for key in fits:
        own = quietly(clone(model).fit, frame[frame["g"] == key], **roles)
        assert_allclose([fits.stderr_[key], fits[key].stderr_], [own.stderr_] * 2, 1e-8)
    assert np.isnan(fits.stderr_[0]).any()
