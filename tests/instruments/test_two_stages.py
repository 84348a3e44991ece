"""Two-stage least squares, against its textbook formulas, exact arithmetic and fixest."""

import json
import pickle
from fractions import Fraction

import numpy as np
import pytest
from data_kinds import EAGER, LAZY, computed, frame_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastreg
from fastreg import Batches, IVRegression, LinearRegression
from fastreg.exceptions import RankWarning

pd = pytest.importorskip("pandas")

FORMULA = "y ~ x | d + e ~ z1 + z2 + z3"
D, Z = ["d", "e"], ["z1", "z2", "z3"]


def rows(n=400, seed=0):
    rng = np.random.default_rng(seed)
    x, z1, z2, z3, error = rng.normal(size=(5, n))
    g, judge = rng.integers(4, size=(2, n))
    d = z1 + z3 + 0.5 * x + judge + error + rng.normal(size=n)
    e = 2 * z2 - z3 + g + error * rng.normal(size=n)
    y = 1 + x + 2 * d - e + g + error * (1 + np.abs(z1))
    labels = {"g": np.array(list("abcd"))[g], "judge": np.array(list("pqrs"))[judge]}
    others = {"firm": rng.integers(50, size=n), "year": rng.integers(30, size=n)}
    others |= {"w": rng.integers(1, 4, size=n), "o": rng.normal(size=n)}
    numbers = {"z1": z1, "d": d, "x": x, "e": e, "z2": z2, "z3": z3, "y": y}
    return pd.DataFrame(numbers | labels | others)


def matrix(frame, *names):
    return pd.get_dummies(frame[list(names)], drop_first=True).to_numpy(float)


def sandwich(terms, residuals, cov_type, clusters):
    (n, p), bread = terms.shape, np.linalg.inv(terms.T @ terms)
    if cov_type == "nonrobust":
        return bread * (residuals @ residuals) / (n - p)
    left = 1 - ((terms @ bread) * terms).sum(axis=1)
    scores = terms * (residuals / left ** {"HC2": 0.5, "HC3": 1}.get(cov_type, 0))[:, None]
    kernel = np.eye(n) * (n / (n - p) if cov_type == "HC1" else 1)
    if cov_type == "HAC":
        kernel = np.maximum(1 - np.abs(np.subtract.outer(range(n), range(n))) / 4, 0)
    if cov_type == "cluster":
        keys = [*clusters.T, *[1000 * clusters[:, 0] + clusters[:, -1]] * (clusters.shape[1] - 1)]
        parts = [np.equal.outer(key, key) * (1 + 1 / (len(set(key)) - 1)) for key in keys]
        kernel = (sum(parts[:2]) - sum(parts[2:])) * (n - 1) / (n - p)
    return bread @ scores.T @ kernel @ scores @ bread


def textbook(y, X, D, Z, cov_type="nonrobust", weights=None, clusters=None):
    root = np.ones((len(y), 1)) if weights is None else np.sqrt(weights)[:, None]
    y, X, D, Z = y * root[:, 0], np.hstack([root, X * root]), D * root, Z * root
    first, model, (n, m), q = np.hstack([X, Z]), np.hstack([X, D]), D.shape, Z.shape[1]

    def regress(terms, values):
        coef = np.linalg.lstsq(terms, values, rcond=None)[0]
        return coef, values - terms @ coef

    pi, V = regress(first, D)
    fitted = np.hstack([X, D - V])
    params = regress(fitted, y)[0]
    u, f = y - model @ params, []
    for coef, v in zip(pi[-q:].T, V.T, strict=True):
        f.append(coef @ np.linalg.solve(sandwich(first, v, cov_type, clusters)[-q:, -q:], coef) / q)
    short, long = (np.square(regress(each, y)[1]).sum() for each in (model, np.hstack([model, V])))
    return {
        "params": params,
        "cov": sandwich(fitted, u, cov_type, clusters),
        "first_stage_f": f,
        "wu_hausman": (short - long) / m / long * (n - len(params) - m),
        "sargan": n * (1 - np.square(regress(first, u)[1]).sum() / (u @ u)),
    }


def statistics(model):
    found = model.summary().to_dict()["statistics"]
    return found | {"first_stage_f": list(found["first_stage_f"].values())}


def assert_agrees(model, expected, terms=slice(None)):
    assert_allclose(model.params_, expected["params"][terms], rtol=1e-8)
    assert_allclose(model.cov_, expected["cov"][terms][:, terms], rtol=1e-7)
    found = statistics(model)
    for key in found.keys() & expected.keys():
        assert_allclose(found[key], expected[key], rtol=1e-7, err_msg=key)


def assert_same(model, other, terms=slice(None), rtol=1e-8):
    assert_allclose(model.params_[terms], other.params_[terms], rtol)
    assert_allclose(model.stderr_[terms], other.stderr_[terms], rtol)
    for key in ("first_stage_f", "wu_hausman", "sargan", "sigma"):
        assert_allclose(statistics(model)[key], statistics(other)[key], 100 * rtol, err_msg=key)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("cov_type", "cluster"),
    [(kind, None) for kind in ("nonrobust", "HC0", "HC1", "HC2", "HC3", "HAC")]
    + [("cluster", ["firm"]), ("cluster", ["firm", "year"])],
)
def test_the_textbook_formulas(backend, cov_type, cluster, weights):
    frame, options = rows(), {"cov_type": cov_type, "hac_lags": 3 if cov_type == "HAC" else None}
    model = IVRegression(formula="y ~ x + g | d + e ~ z1 + z2 + judge", backend=backend, **options)
    model.fit(frame, sample_weight=weights, offset="o", cluster=cluster)
    assert list(model.param_names_) == ["Intercept", "x", "g[b]", "g[c]", "g[d]", "d", "e"]
    parts = matrix(frame, "x", "g"), matrix(frame, *D), matrix(frame, "z1", "z2", "judge")
    roles = weights and frame[weights].to_numpy(), cluster and frame[cluster].to_numpy()
    assert_agrees(model, textbook((frame["y"] - frame["o"]).to_numpy(), *parts, cov_type, *roles))
    found = statistics(model)
    assert found["sargan_pvalue"] == pytest.approx(stats.chi2.sf(found["sargan"], 3))
    assert found["wu_hausman_pvalue"] == pytest.approx(stats.f.sf(found["wu_hausman"], 2, 391))
    test = model.wald_test(["x", "g", "d", "e"])
    assert found["f_statistic"] == pytest.approx(test.statistic)


def test_the_cigarettes_agree_with_fixest(reference_dir, backend):
    path = reference_dir / "models" / "iv_cigarettes"
    case, frame = json.loads(path.with_suffix(".json").read_text()), pd.read_csv(f"{path}.csv")
    expected, first_stage = case["expected"], {"HC1": 88.6161771776, "cluster": 90.6725812892}
    for cov_type, stderr in expected["stderr"].items():
        model = IVRegression(backend=backend, cov_type=cov_type, **case["parameters"])
        model.fit(frame, cluster=case["cluster"] if cov_type == "cluster" else None)
        assert_allclose(model.params_, [expected["params"][name] for name in model.param_names_])
        assert_allclose(model.stderr_, [stderr[name] for name in model.param_names_])
        assert model.n_obs_ == expected["attributes"]["n_obs_"]
        found = statistics(model)  # against fitstat's ivwald, wh and sargan
        assert_allclose(found["first_stage_f"], first_stage.get(cov_type, 75.6525841948))
        assert_allclose([found["wu_hausman"], found["sargan"]], [3.50149029139, 9.67609047794])


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HC3", "HAC", "cluster"])
def test_frequency_weights_are_repeated_rows(cov_type):
    frame, cluster = rows(), "firm" if cov_type == "cluster" else None
    frame.loc[::7, "w"] = 0
    options = {
        "formula": FORMULA,
        "cov_type": cov_type,
        "hac_lags": 2 if cov_type == "HAC" else None,
    }
    model = IVRegression(weight_kind="frequency", **options)
    expected = IVRegression(**options).fit(
        frame.loc[frame.index.repeat(frame["w"])], cluster=cluster
    )
    assert_same(model.fit(frame, sample_weight="w", cluster=cluster), expected)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "cluster"])
def test_absorbing_equals_dummies(backend, cov_type, seed):
    frame = rows(seed=seed).astype({"year": "category"})
    options = {"cov_type": cov_type, "backend": backend}
    roles = {
        "sample_weight": "w",
        "offset": "o",
        "cluster": "firm" if cov_type == "cluster" else None,
    }
    model = IVRegression(formula="y ~ x | g + year | d + e ~ z1 + z2 + judge", **options)
    dummies = IVRegression(formula="y ~ x + g + year | d + e ~ z1 + z2 + judge", **options)
    model.fit(frame, **roles), dummies.fit(frame, **roles)
    assert_same(model, dummies, slice(-2, None))
    assert_allclose(model.predict(frame.drop(columns=Z)), dummies.predict(frame))
    assert (model.r2_, model.r2_adj_) == pytest.approx((dummies.r2_, dummies.r2_adj_))


@pytest.mark.parametrize("absorb", [None, "year"])
def test_names_values_and_formulas_agree(backend, absorb, tmp_path):
    frame, options = rows(), {"absorb": absorb, "cov_type": "HC1", "backend": backend}
    frame["d"] += 1e4
    expected = IVRegression(formula="y ~ g + x | d + e ~ z1 + z2 + judge", **options).fit(frame)
    X, Z = ["g", "x", *[absorb] * bool(absorb)], ["z1", "z2", "judge"]
    for formula, columns, endogenous, instruments in [
        (None, [*Z, *D, *X], D, Z),
        (None, X, frame[D], frame[Z]),
        (None, [*D, *X], D, frame[Z]),
        (None, [*Z, *X], frame[D].to_numpy(), Z),
        ("y ~ g + x", frame.columns, D, Z),
        ("y ~ .", ["y", *Z, *D, *X], D, Z),
    ]:
        own, roles = frame[list(columns)], {"endogenous": endogenous, "instruments": instruments}
        model = IVRegression(formula=formula, **options).fit(own, frame["y"], **roles)
        model.save(tmp_path / "model")
        for each in (model, fastreg.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            assert_same(each, expected)
            assert repr(each.summary()) == repr(model.summary())
            assert_allclose(each.predict(own, endogenous=endogenous), expected.predict(frame))
            assert each.score(own, frame["y"], endogenous=endogenous) == pytest.approx(each.r2_)
            other = each.with_covariance(own, frame["y"], cov_type="HC0", **roles)
            assert_allclose(other.cov_, expected.cov_ * expected.df_resid_ / 400)


@pytest.mark.parametrize("kind", ["array", "sparse", "dask"])
def test_matrices(kind):
    frame = rows()
    y, X, d, z = (
        frame["y"].to_numpy(),
        matrix(frame, "x", "g"),
        frame["d"].to_numpy(),
        matrix(frame, *Z),
    )
    expected, clusters = (
        textbook(y, X, d[:, None], z, "cluster", None, matrix(frame, "firm")),
        frame["firm"],
    )
    predicted = np.column_stack([np.ones(400), X, d]) @ expected["params"]
    if kind == "dask":
        y, X, d, z = (pytest.importorskip("dask.array").from_array(a, 150) for a in (y, X, d, z))
    X = sparse.csr_array(X) if kind == "sparse" else X
    model = IVRegression(cov_type="cluster").fit(
        X, y, endogenous=d, instruments=z, cluster=clusters.to_numpy()
    )
    assert_agrees(model, expected)
    assert list(model.param_names_) == ["Intercept", "x0", "x1", "x2", "x3", "d0"]
    assert_allclose(np.asarray(model.predict(X, endogenous=d)), predicted)


@pytest.mark.parametrize(
    "formula", ["y ~ x + g | d ~ judge + I(z1**3)", "y ~ x | g | d ~ judge + z1"]
)
@pytest.mark.parametrize("kind", EAGER + LAZY)
def test_every_kind_of_table(kind, formula):
    frame, options = rows(), {"formula": formula, "cov_type": "cluster"}
    expected, given = (
        IVRegression(**options).fit(frame, cluster="firm"),
        frame_of(kind, frame.to_dict("list")),
    )
    model = IVRegression(**options).fit(given, cluster="firm")
    assert_same(model, expected)
    assert_allclose(computed(model.predict(given), ["prediction"]).ravel(), expected.predict(frame))
    assert model.score(given) == pytest.approx(expected.r2_)


def test_a_stream_is_read_once_for_classical_errors():
    frame, reads = rows(), []

    def batches():
        reads.append(1)
        return (frame[start : start + 100] for start in range(0, 400, 100))

    assert_same(
        IVRegression(formula=FORMULA).fit(Batches(batches)),
        IVRegression(formula=FORMULA).fit(frame),
    )
    assert len(reads) == 1


@pytest.mark.parametrize("formula", [FORMULA, "y ~ x | g | d + e ~ z1 + z2 + z3"])
@pytest.mark.parametrize("name", ["x", "d", "z1", "y"])
def test_origins_and_units_change_nothing(backend, formula, name):
    frame = rows()
    frame[name] = (1000 * frame[name]).round()
    model, other = (IVRegression(formula=formula, cov_type="HC1", backend=backend) for _ in "ab")
    model.fit(frame), other.fit(moved := frame.assign(**{name: frame[name] + 1.7e12}))
    assert_same(model, other, slice(-3, None), 1e-6 if name == "y" else 1e-9)
    assert_allclose(other.predict(moved), model.predict(frame) + 1.7e12 * (name == "y"))
    for unit in (1e-8, 1e8):
        other.fit(frame.assign(**{name: frame[name] * unit}))
        assert_allclose(other.params_ / other.stderr_, model.params_ / model.stderr_, 1e-9)


def test_timestamps_beside_levels(backend):
    frame = rows().assign(t=np.arange(400.0))
    formula = "y ~ g * t | d ~ z1 + z3"
    model, other = (IVRegression(formula=formula, cov_type="HC1", backend=backend) for _ in "ab")
    model.fit(frame), other.fit(moved := frame.assign(t=frame["t"] + 1.7e12))
    assert_same(model, other, slice(4, None))
    assert_allclose(other.predict(moved), model.predict(frame))


def exact_params(y, X, D, Z):
    """Of a just-identified model, in rational arithmetic."""
    exact = np.vectorize(Fraction, otypes=[object])
    system = exact(np.column_stack([X, Z])).T @ exact(np.column_stack([X, D, y]))
    for k, row in enumerate(system):
        row /= row[k]
        system -= np.outer(system[:, k] * (np.arange(len(system)) != k), row)
    return system[:, -1].astype(float)


@pytest.mark.parametrize("case", ["collinear", "exact", "known"])
def test_hard_data_keeps_its_digits(backend, case):
    frame = rows(120)
    x, d, z, y = (frame[name].to_numpy() for name in ("x", "d", "z1", "y"))
    X = np.column_stack([x, x + (1e-6 if case == "collinear" else 1) * frame["z2"]])
    d = 3 * z - x if case == "known" else d + 3 * z
    y = 1 + x + X[:, 1] + 2 * d + 1e-10 * y if case == "exact" else y
    model = IVRegression(backend=backend).fit(X, y, endogenous=d, instruments=z)
    assert_allclose(model.params_, exact_params(y, np.column_stack([np.ones(120), X]), d, z), 1e-8)
    residuals = y - model.predict(X, endogenous=d)
    assert model.sigma_ == pytest.approx(np.sqrt(residuals @ residuals / 116), rel=1e-5)


@pytest.mark.parametrize("middle", ["", "| g + year"])
def test_endogenous_columns_whose_sum_is_an_instrument(middle):
    frame = rows().assign(e=lambda frame: 3 * frame["z2"] - frame["d"])  # as age is
    model = IVRegression(formula=f"y ~ x {middle} | d + e ~ z1 + z2 + z3").fit(frame)
    X = matrix(frame.astype({"year": str}), "x", *["g", "year"] * bool(middle))
    expected = textbook(frame["y"].to_numpy(), X, matrix(frame, *D), matrix(frame, *Z))
    assert_allclose(model.params_[-2:], expected["params"][-2:])
    assert_allclose(model.cov_[-2:, -2:], expected["cov"][-2:, -2:])
    assert model._fit.diagnostics.wu_hausman.df == 1


@pytest.mark.parametrize("middle", ["", "| g + year"])
def test_aliased_columns_are_named_and_left_out(backend, middle):
    frame = rows().eval("x2 = 2 * x + 1").eval("z4 = z1 - x").eval("d2 = d + x")
    options = {"cov_type": "HC1", "backend": backend}
    expected = IVRegression(formula=f"y ~ x {middle} | d ~ z1 + z3", **options).fit(frame)
    model = IVRegression(formula=f"y ~ x + x2 {middle} | d + d2 ~ z1 + z4 + z3", **options)
    with pytest.warns(RankWarning) as raised:
        model.fit(frame)
    assert "'x2', 'd2'" in str(raised[0].message)
    assert "'z4'" in str(raised[1].message)
    assert_allclose(model.stderr_[[-4, -2]], expected.stderr_[-2:])
    assert_allclose(statistics(model)["sargan"], statistics(expected)["sargan"])
    assert_allclose(model.predict(frame), expected.predict(frame))
    if not middle:
        with pytest.warns(RankWarning, match="does not identify the prediction"):
            model.predict(frame.assign(d2=0))


def test_weak_instruments_get_a_warning():
    frame = rows()
    with pytest.warns(UserWarning, match="instruments are weak for 'd'"):
        model = IVRegression(formula="y ~ x | d ~ o").fit(frame)
    assert "weak" in repr(model.summary())
    with pytest.warns(UserWarning, match="weak for a combination of 'd', 'e'"):
        IVRegression(formula="y ~ x | d + e ~ z3 + o").fit(frame)


def test_an_exogenous_term_of_an_endogenous_column_gets_a_warning():
    with pytest.warns(UserWarning, match="x:d is taken as exogenous"):
        IVRegression(formula="y ~ x + x:d | d ~ z1").fit(rows())


def test_the_first_part_decides_the_intercept():
    frame = rows()
    model = IVRegression(formula="y ~ 0 | d ~ 1 + z1").fit(frame)
    assert_allclose(model.params_, [frame["z1"] @ frame["y"] / (frame["z1"] @ frame["d"])])


def test_an_instrument_that_the_effects_explain_does_not_count():
    frame = rows().assign(z=lambda frame: np.sqrt(frame["firm"]) + np.cos(frame["year"]))
    with pytest.raises(ValueError, match=r"Too few instruments: 0 for 1.*the effects.*'z'"):
        IVRegression(formula="y ~ x | firm + year | d ~ z").fit(frame)


def test_transformed_and_crossed_terms():
    frame = rows()
    model = IVRegression(formula="I(2 * y) ~ x | d + x:d ~ z1 + z1:x + x + scale(z3)").fit(frame)
    frame = frame.eval("xd = x * d").eval("xz = x * z1")
    parts = matrix(frame, "x"), matrix(frame, "d", "xd"), matrix(frame, "z1", "xz", "z3")
    assert_agrees(model, textbook(2 * frame["y"].to_numpy(), *parts))
    effect = model.marginal_effects(frame, variables="d").estimate
    assert_allclose(effect, model.params_[2] + model.params_[3] * frame["x"].mean())


@pytest.mark.parametrize("options", [{"cov_type": "HC2"}, {"degree": 2}, {"fit_intercept": False}])
def test_without_endogenous_columns_it_is_least_squares(options):
    X, y = rows()[["x", "g", "d"]], rows()["y"]
    model, expected = IVRegression(**options).fit(X, y), LinearRegression(**options).fit(X, y)
    assert_allclose(model.params_, expected.params_)
    assert_allclose(model.stderr_, expected.stderr_)
    assert "ordinary least squares" in repr(model.summary())


def test_the_bits_do_not_depend_on_the_threads(backend):
    frame, options = rows(150_000), {"formula": FORMULA, "cov_type": "HC1", "backend": backend}
    one, three = (IVRegression(n_threads=n, **options).fit(frame) for n in (1, 3))
    assert_array_equal(one.params_, three.params_)
    assert_array_equal(one.cov_, three.cov_)


@pytest.mark.parametrize(
    ("formula", "roles", "message"),
    [
        ("y ~ x | d + e ~ z1", {}, "Too few instruments: 1 for 2"),
        ("y ~ x | d ~ x", {}, "Too few instruments: 0 for 1"),
        ("y ~ x | d ~ 1", {}, "Too few instruments: 0 for 1"),
        ("y ~ x + d | d ~ z1", {}, "cannot be an exogenous term"),
        ("y ~ x | d ~ z1 + d", {}, "cannot be an instrument"),
        ("y ~ x | d ~ y", {}, "is the response"),
        ("y ~ x | g | firm | d ~ z1", {}, "cannot be read"),
        ("y ~ x | d ~ 0 + z1", {}, "first part"),
        ("y ~ 0 + x | g ~ judge + z1", {}, "overlap"),
        ("y ~ x | d ~ absent", {}, "absent"),
        ("y ~ x | g", {}, "needs both"),
        (FORMULA, {"instruments": Z}, "must be left out"),
        (None, {"endogenous": D}, "needs both"),
        (None, {"endogenous": [], "instruments": Z}, "needs both"),
        (None, {"endogenous": "d", "instruments": "absent"}, "no such column"),
        (None, {"endogenous": "d", "instruments": np.ones(3)}, "inconsistent numbers"),
        (None, {"endogenous": "d", "instruments": np.r_[1:400, np.inf]}, "instruments .* row 399"),
        (None, {"endogenous": rows()["d"], "instruments": Z}, "X or instruments has too"),
    ],
)
def test_what_is_refused(formula, roles, message):
    with pytest.raises(ValueError, match=message):
        IVRegression(formula=formula).fit(rows(), "y", **roles)


def test_more_that_is_refused():
    frame, signs = rows(), np.tile([[1, 1], [1, -1], [-1, 1], [-1, -1]], (100, 1))
    model = IVRegression(formula=FORMULA).fit(frame)
    with pytest.raises(ValueError, match="needs the data of the fit"):
        model.with_covariance(frame.assign(z1=frame["o"] + frame["z1"]), cov_type="HC1")
    with pytest.raises(ValueError, match="as many coefficients as the 5 observations"):
        model.fit(frame[:5])
    with pytest.raises(ValueError, match="do not identify 'd'"):
        IVRegression(formula="y ~ 1 | d ~ z").fit(frame.assign(d=signs[:, 0], z=signs[:, 1]))
    with pytest.raises(ValueError, match="cannot be used with absorbed"):
        IVRegression(formula="y ~ x | g | d ~ z1", cov_type="HC3").fit(frame)


@pytest.mark.parametrize("role", ["endogenous", "instruments"])
def test_levels_as_values_without_an_intercept(role):
    frame, model = rows(), IVRegression(fit_intercept=False)
    labels = {"endogenous": frame["d"], "instruments": frame[Z]}
    labels[role] = frame["judge"] if role == "instruments" else (frame["d"] > 1).astype(str)
    with pytest.raises(ValueError, match=f"given to {role} as values would lose its first level"):
        model.fit(frame[["x"]], frame["y"], **labels)
    model.fit(frame[["g"]], frame["y"], **labels)  # whose levels span a constant
    parts = (matrix(pd.DataFrame(each), *pd.DataFrame(each)) for each in labels.values())
    expected = textbook(frame["y"].to_numpy(), matrix(frame, "g"), *parts)
    assert_allclose(model.params_[-1], expected["params"][-1])


@pytest.mark.parametrize(
    ("formula", "absorb"),
    [
        ("y ~ . | g^judge | d ~ z1", None),
        *(("y ~ . | d ~ z1", [a]) for a in [("g", "judge"), (4, 5)]),
    ],
)
def test_a_dot_leaves_out_crossed_effects(formula, absorb):
    frame = rows()[["y", "x", "d", "z1", "g", "judge"]]
    model = IVRegression(formula=formula, absorb=absorb).fit(frame)
    X = matrix(frame.assign(cell=frame["g"] + frame["judge"]), "x", "cell")
    expected = textbook(frame["y"].to_numpy(), X, matrix(frame, "d"), matrix(frame, "z1"))
    assert_allclose(model.params_, expected["params"][[1, -1]])


def test_the_response_has_no_other_role():
    frame = rows()
    y, d, z = frame["y"], frame["d"], frame["z1"]
    for formula, X, given, roles in [
        ("~ x | d ~ I(y**2)", frame, "y", {}),
        ("~ x | y ~ z1", frame, y.to_numpy(), {}),
        ("I(2 * y) ~ x | d ~ y", frame, None, {}),
        ("y ~ x | g", frame, None, {"endogenous": y, "instruments": z}),
        (None, frame[["x"]], y, {"endogenous": d, "instruments": np.c_[z, y]}),
    ]:
        with pytest.raises(ValueError, match="is the response"):
            IVRegression(formula=formula).fit(X, given, **roles)
    other = y + (frame.index == 1)  # it has y's name, and differs in one row
    model = IVRegression().fit(frame[["x"]], y, endogenous=d, instruments=other)
    expected = textbook(
        y.to_numpy(), *(each.to_numpy()[:, None] for each in (frame["x"], d, other))
    )
    assert_allclose(model.params_, expected["params"])


@pytest.mark.parametrize("formula", ["y ~ I(d**2) | I(2 * d) ~ z1", "y ~ x | I(2 * d) ~ z1 + d:x"])
def test_a_transformed_endogenous_column_elsewhere(formula):
    with pytest.warns(UserWarning, match="is taken as exogenous"):
        IVRegression(formula=formula).fit(rows())


@pytest.mark.parametrize("origin", [0, 1e6])
@pytest.mark.parametrize("middle", ["+ g", "| g", "| g + firm"])
def test_an_exact_fit_has_no_tests_of_its_residuals(origin, middle):
    frame, model = rows(), IVRegression(formula=f"y ~ x {middle} | d ~ z1 + z3")
    y = origin + 0.3 * frame["x"] + frame["d"] + (frame["g"] == "b")
    for noise in 0, 1e-5:
        found = model.fit(frame.assign(y=y + noise * frame["o"])).summary().to_dict()["statistics"]
        assert [pd.isna(found[name]) for name in ("wu_hausman", "sargan")] == [not noise] * 2


def test_errors_that_say_what_to_do():
    frame, model = rows(), IVRegression(formula="~ x | d ~ z1")
    with pytest.raises(ValueError, match="one outcome at a time"):
        model.fit(frame, ["y", "e"])
    with pytest.raises(ValueError, match="name of a column, not a list"):
        model.fit(Batches(lambda: iter([frame])), ["y"])
    with pytest.raises(ValueError, match="With no exogenous ones, use a formula"):
        IVRegression().fit(frame[[]], frame["y"], endogenous=frame["d"], instruments=frame[Z])
    with pytest.raises(ValueError, match="use IVRegression"):
        LinearRegression(formula=FORMULA).fit(frame)


@parametrize_with_checks([IVRegression()])
@pytest.mark.filterwarnings("ignore::fastreg.exceptions.RankWarning")
def test_estimator_checks(estimator, check):
    check(estimator)
