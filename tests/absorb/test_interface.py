"""The ways to name factors, every kind of data, and the other methods of an absorbed fit."""

import pickle

import numpy as np
import pytest
from absorb.panels import assert_same, panel, pd
from data_kinds import EAGER, LAZY, computed, frame_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import fastreg
from fastreg import (
    GeneralizedLinearRegression,
    LinearRegression,
    LogisticRegression,
    PoissonRegression,
)
from fastreg.exceptions import RankWarning

TABLE = panel(0)
FORMULA = "y ~ x + z | a + c"
KINDS = [(LinearRegression, "y"), (PoissonRegression, "count")]


@pytest.mark.parametrize("kind_of_data", EAGER + LAZY)
@pytest.mark.parametrize(("kind", "y"), KINDS)
def test_every_kind_of_data(kind_of_data, kind, y):
    table = TABLE.astype({"b": object}).sort_values("a", ignore_index=True)
    table.loc[5, "b"], table.loc[9, "x"], table.loc[399, "a"] = None, np.nan, 999
    columns = {name: [None if pd.isna(v) else v for v in table[name].tolist()] for name in table}
    frame, roles = (
        frame_of(kind_of_data, columns),
        {"sample_weight": "w", "cluster": "a", "offset": "shift"},
    )
    model = kind(formula=f"{y} ~ x + g | a + b:c", missing="drop", cov_type="cluster")
    complete = table.dropna()
    expected = clone(model).fit(complete, **roles)
    assert_same(model.fit(frame, **roles), expected, ["aic_"])
    assert model.n_dropped_ == 2
    predicted = computed(model.predict(frame), "prediction").ravel()
    assert_allclose(predicted[complete.index], expected.predict(complete), atol=1e-8)
    assert np.isnan(predicted[[5, 9]]).all()
    assert model.score(frame) == pytest.approx(expected.score(complete))


def test_every_way_to_name_the_factors():
    expected, y = LinearRegression(formula=FORMULA).fit(TABLE), TABLE.y
    frame, X = TABLE[["a", "x", "c", "z"]], TABLE[["x", "z"]].to_numpy()
    for data, absorb in [
        (frame, ["a", "c"]),
        (frame, (0, 2)),
        (frame.to_numpy(), [0, 2]),
        (frame.to_numpy().astype(object), [0, 2]),
        (X, [TABLE.a, TABLE.c.tolist()]),
        (X, TABLE[["a", "c"]]),
        (sparse.csr_array(X), TABLE[["a", "c"]].to_numpy()),
        (frame.drop(columns="c"), ["a", TABLE.c.to_numpy()]),
    ]:
        model = LinearRegression(absorb=absorb).fit(data, y)
        assert_allclose(model.params_, expected.params_)
        other = model.with_covariance(data, y, cov_type="HC1")
        assert_allclose(other.stderr_, expected.with_covariance(TABLE, cov_type="HC1").stderr_)
    by_position = LinearRegression(absorb=[0, 2]).fit(frame.to_numpy(), y)
    assert list(by_position.param_names_) == ["x1", "x3"]
    assert_allclose(by_position.predict(frame.to_numpy()), expected.predict(TABLE))
    assert list(by_position.marginal_effects(frame.to_numpy()).names) == ["x1", "x3"]
    cells = 100 * TABLE.a + TABLE.c
    crossed = LinearRegression(formula="y ~ x + z | C(a)^`c`").fit(TABLE)
    for absorb in ("a:c", [("a", "c")], cells, cells.tolist()):
        data = X if len(absorb) == len(X) else frame
        assert_allclose(LinearRegression(absorb=absorb).fit(data, y).params_, crossed.params_)


def test_dask_arrays_by_position():
    da = pytest.importorskip("dask.array")
    X, y = TABLE[["a", "x", "z"]].to_numpy(), TABLE.y.to_numpy()
    expected = LinearRegression(absorb=0).fit(X, y)
    lazy = da.from_array(X, (150, 3)), da.from_array(y, 150)
    model = LinearRegression(absorb=0).fit(*lazy)
    assert_same(model, expected)
    assert_allclose(model.predict(lazy[0]).compute(), expected.predict(X))
    by_vector = LinearRegression(absorb=lazy[0][:, 0]).fit(lazy[0][:, 1:], lazy[1])
    assert_allclose(by_vector.params_, expected.params_)


def test_powers_and_no_terms(backend):
    frame = TABLE[["x", "z", "a"]]
    absorbed = LinearRegression(absorb="a", degree=2).fit(frame, TABLE.y)
    full = LinearRegression(categorical_features=["a"], degree=2).fit(frame, TABLE.y)
    assert_same(absorbed, full)
    assert_allclose(absorbed.predict(frame), full.predict(frame))
    for kind, y in KINDS:
        means = kind(formula=f"{y} ~ 1 | a", cov_type="HC1", backend=backend).fit(TABLE)
        assert_allclose(means.predict(TABLE), TABLE.groupby("a")[y].transform("mean"))
        assert "Absorbed: a (25 levels)" in str(means.summary())


def test_a_bar_elsewhere_keeps_its_meaning():
    table = TABLE.assign(**{"p|q": TABLE.z, "either": (TABLE.x > 1) | (TABLE.z > 1)})
    for formula, same in {
        "y ~ I(x > 1 | z > 1) + `p|q`": "y ~ either + z",
        "x > 1 | z > 1 ~ w": "either ~ w",
        "x > 1 | z > 1 ~ I(w > 1 | w < 0) + `p|q` | a": "either ~ I(w > 1) + z | a",
    }.items():
        one, other = (LinearRegression(formula=each).fit(table) for each in (formula, same))
        assert_allclose(one.params_, other.params_)
    dotted = LinearRegression(formula="y ~ . | a").fit(TABLE[["y", "x", "a"]])
    assert list(dotted.param_names_) == ["x"]


def test_the_effects_add_up_to_the_predictions():
    table = TABLE.assign(x=TABLE.x + 100)
    model = LinearRegression(formula="y ~ x | a + b:c").fit(table)
    a, cells = (dict(zip(*model.absorbed_[name], strict=True)) for name in ("a", "b:c"))
    effects = table.a.map(a) + [cells[pair] for pair in zip(table.b, table.c, strict=True)]
    assert_allclose(model.predict(table), model.intercept_ + table.x * model.coef_[0] + effects)
    assert not hasattr(model.set_params(formula="y ~ x").fit(table), "absorbed_")
    assert not hasattr(model, "r2_within_")


def test_unseen_levels():
    new = TABLE[:2].assign(a=[TABLE.a[0], 5])
    with pytest.raises(ValueError, match=r"'a' has the level 5 at row 1.*unknown_levels"):
        LinearRegression(formula=FORMULA).fit(TABLE).predict(new)
    model = LinearRegression(formula=FORMULA, unknown_levels="prior").fit(TABLE)
    everywhere = model.predict(TABLE.assign(x=new.x[1], z=new.z[1], c=new.c[1]))
    assert_allclose(model.predict(new), [model.predict(TABLE)[0], everywhere.mean()])
    crossed = LinearRegression(formula="y ~ x | b:c").fit(
        TABLE[(TABLE.c > 0) | (TABLE.b != "group 0")]
    )
    with pytest.raises(ValueError, match=r"\('group 0', 0\)"):
        crossed.predict(TABLE)


def test_levels_of_different_components_warn():
    table = TABLE.assign(c=TABLE.c + 10 * (TABLE.a > 70))
    model = LinearRegression(formula=FORMULA).fit(table)
    model.predict(table)
    with pytest.warns(RankWarning, match="no chain"):
        model.predict(table.assign(c=0))


def test_components_of_every_pair_of_factors_warn():
    table = TABLE.assign(state=TABLE.a // 14, c=TABLE.c + 10 * (TABLE.b > "group 2"))
    model = LinearRegression(formula="y ~ x | a + state + b + c").fit(table)
    model.predict(table)
    for changed in (table.assign(c=0), table.assign(state=0)):
        with pytest.warns(RankWarning, match="no chain"):
            model.predict(changed)


def test_a_row_alone_in_both_of_its_levels_is_its_own_component():
    lone = [TABLE[:1].assign(a=999, c=9, y=50.0), TABLE[:1].assign(a=998, y=7.0)]
    table = pd.concat([TABLE, *lone], ignore_index=True)
    model = LinearRegression(formula=FORMULA).fit(table)
    assert_allclose(model.predict(table)[-2:], [50, 7])
    model.predict(TABLE.assign(a=998))
    with pytest.warns(RankWarning, match="no chain"):
        model.predict(TABLE.assign(a=999))


@pytest.mark.parametrize("factors", ["a + state + c", "state + c + a", "a + state + trade"])
def test_an_unseen_level_keeps_the_effect_of_the_factor_that_it_is_nested_in(factors):
    table = TABLE.assign(state=TABLE.a // 42, trade=TABLE.a % 5)
    table = table.assign(y=table.y + 100 * table.state)
    model = LinearRegression(formula=f"y ~ 1 | {factors}", unknown_levels="prior").fit(table)
    new_firms = pd.Series(model.predict(table.assign(a=-1)))
    assert_allclose(new_firms.groupby(table.state).mean(), table.y.groupby(table.state).mean())
    with pytest.warns(RankWarning, match="no chain"):
        model.predict(table.assign(state=-1))


@pytest.mark.parametrize("kind_of_data", LAZY)
def test_logistic_fits_from_streams(kind_of_data):
    table = panel(0, 1200)
    frame = frame_of(kind_of_data, table.to_dict("list"))
    model = LogisticRegression(formula="event ~ x + z | a + c")
    assert_same(clone(model).fit(frame), model.fit(table))


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(formula="y ~ x + g | a + b:c", cov_type="HC1"),
        PoissonRegression(formula="count ~ x | a + b"),
        LogisticRegression(formula="event ~ x | b"),
        GeneralizedLinearRegression(formula="count ~ x", absorb=["a"], family="negative_binomial"),
        GeneralizedLinearRegression(formula="y ~ x | a"),
    ],
)
def test_saving(tmp_path, model):
    clone(model).fit(TABLE).save(tmp_path / "model")
    model = clone(model).fit(TABLE)
    for loaded in (fastreg.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(loaded.predict(TABLE), model.predict(TABLE))
        assert str(loaded.summary()) == str(model.summary())
        assert_array_equal(loaded.conf_int(), model.conf_int())
        for name, (levels, effects) in model.absorbed_.items():
            assert list(loaded.absorbed_[name].levels) == list(levels)
            assert_array_equal(loaded.absorbed_[name].effects, effects)
        other = loaded.with_covariance(TABLE[::-1], cov_type="HC0")
        assert_allclose(
            other.stderr_, clone(model).set_params(cov_type="HC0").fit(TABLE).stderr_, 1e-6
        )


def test_tests_and_marginal_effects_equal_those_of_dummies():
    absorbed, full = (
        LinearRegression(formula=f"y ~ x * g + I(z**2) {rest}").fit(TABLE)
        for rest in ("| a", "+ C(a)")
    )
    assert absorbed.wald_test("g").pvalue == pytest.approx(full.wald_test("g").pvalue)
    overall = full.wald_test(list(absorbed.param_names_)).statistic
    assert absorbed.summary().to_dict()["statistics"]["f_statistic"] == pytest.approx(overall)
    effects, expected = (
        absorbed.marginal_effects(TABLE),
        full.marginal_effects(TABLE, variables=["x", "z", "g"]),
    )
    order = [list(expected.names).index(name) for name in effects.names]
    assert_allclose(effects.estimate, expected.estimate[order], rtol=1e-6)
    assert_allclose(effects.stderr, expected.stderr[order], rtol=1e-6)


def test_pictures():
    pytest.importorskip("matplotlib").use("Agg")
    from matplotlib.figure import Figure

    model = LinearRegression(formula=FORMULA).fit(TABLE)
    points = (
        fastreg.plot.residuals(model, TABLE, ax=Figure().add_subplot()).collections[0].get_offsets()
    )
    assert_allclose(np.sort(points[:, 1]), np.sort(TABLE.y - model.predict(TABLE)))
    classifier = LogisticRegression(formula="event ~ x + z | b").fit(TABLE)
    with pytest.raises(ValueError, match="absorbed effects"):
        fastreg.plot.decision_surface(classifier, TABLE, ax=Figure().add_subplot())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LinearRegression(formula=FORMULA, alpha=1), "penalty"),
        (PoissonRegression(formula="count ~ x | a", alpha=1, l1_ratio=1), "penalty"),
        (LogisticRegression(formula="event ~ x | a", firth=True), "firth"),
        (LogisticRegression(formula="g ~ x | a"), "two classes"),
        (LinearRegression(formula=FORMULA, cov_type="HC3"), "leverage"),
        (LinearRegression(formula=FORMULA, absorb="b"), "absorb must be left out"),
        (LinearRegression(formula="y ~ x | firm"), "no column 'firm'"),
        (LinearRegression(formula="y ~ x |"), "columns to absorb"),
        (LinearRegression(formula="y ~ x | a * b"), "columns to absorb"),
        (LinearRegression(formula="y ~ x | a | b"), "columns to absorb"),
        (LinearRegression(formula="y ~ | a"), "write 1"),
        (LinearRegression(formula="y ~ x | log(a)"), "only columns"),
        (LinearRegression(formula="y ~ x | z"), "No row is left"),
        (LinearRegression(formula="y ~ x", absorb=99), "position 99"),
        (LinearRegression(formula="y ~ x", absorb=np.arange(3)), "inconsistent"),
        (LinearRegression(formula="y ~ x", absorb=1.5), "absorb must list"),
        (fastreg.BayesianLinearRegression(formula=FORMULA), "absorb effects"),
    ],
)
def test_refused_fits(model, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(TABLE)


@pytest.mark.parametrize(("kind", "y"), KINDS)
@pytest.mark.parametrize(("column", "value"), [("x", np.inf), ("x", np.nan), ("a", np.nan)])
def test_a_bad_value_is_named(backend, kind, y, column, value):
    table = TABLE.astype({"a": float})
    table.loc[399, column] = value
    with pytest.raises(ValueError, match=rf"'{column}'.* at row 399"):
        kind(formula=f"{y} ~ x | a + b", backend=backend).fit(table)


def test_refused_methods():
    model = LinearRegression(formula=FORMULA).fit(TABLE)
    counts = PoissonRegression(formula="count ~ x | a").fit(TABLE)
    by_vector = LinearRegression(formula="y ~ x", absorb=TABLE.a).fit(TABLE)
    for call, message in [
        (lambda: model.predict_interval(TABLE), "covariance of the absorbed"),
        (lambda: counts.marginal_effects(TABLE), "covariance of the absorbed"),
        (lambda: model.partial_fit(TABLE), "partial_fit cannot go with absorbed"),
        (lambda: fastreg.select_penalty(model, TABLE), "penalty"),
        (lambda: model.with_covariance(TABLE[1:], cov_type="HC1"), "data of the fit"),
        (
            lambda: model.with_covariance(TABLE.assign(x=-TABLE.x), cov_type="HC1"),
            "data of the fit",
        ),
        (lambda: by_vector.predict(TABLE), "vectors of labels"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
