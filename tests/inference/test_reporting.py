import json

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from textbook import ESTIMATORS, response

import fastreg
from fastreg import LinearRegression, LogisticRegression
from fastreg._inference.distributions import critical_value
from fastreg.exceptions import RankWarning

pd = pytest.importorskip("pandas")
smf = pytest.importorskip("statsmodels.formula.api")


def rows(family):
    rng = np.random.default_rng(5)
    t, z = np.round(rng.uniform(0, 1000, 300)), rng.normal(size=300)
    frame = pd.DataFrame({"g": rng.choice(list("abc"), 300), "t": t, "z": z})
    return frame, response(family, t / 3000 + z / 5, rng)["y"]


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
@pytest.mark.parametrize(("family", "peer"), [("linear", "ols"), ("logistic", "logit")])
def test_wald_tests_agree_with_statsmodels(family, peer, cov_type):
    frame, y = rows(family)
    model = ESTIMATORS[family](cov_type=cov_type).fit(frame, y)
    peer = getattr(smf, peer)("y ~ g + t + z", frame.assign(y=y)).fit(disp=0, cov_type=cov_type)
    matrix, identity = np.array([[1, 2, 0, 500, 0], [0, 1, -1, 0, 3]]), np.eye(5)
    for restriction, R, value in [
        ("g", identity[1:3], [0, 0]),
        (["z", "g[c]", "Intercept"], identity[[4, 2, 0]], [0.1, 0, -0.2]),
        (matrix, matrix, [0.3, 0.5]),
    ]:
        found = model.wald_test(restriction, value)
        expected = peer.wald_test((R, np.array(value)), use_f=family == "linear", scalar=True)
        assert found.df == len(R)
        assert_allclose([found.statistic, found.pvalue], [expected.statistic, expected.pvalue])


def test_a_name_stands_for_every_class():
    frame, y = rows("multinomial")
    model = LogisticRegression().fit(frame, y)
    places = [0, 5, 1, 2, 6, 7]
    estimate = model.params_.ravel()[places]
    expected = estimate @ np.linalg.solve(model.cov_[np.ix_(places, places)], estimate)
    found = model.wald_test(["Intercept", "g"])
    assert (found.df, found.statistic) == (6, pytest.approx(expected))


@pytest.mark.parametrize("family", ["linear", "multinomial"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_wald_tests_on_timestamps(family, cov_type):
    frame, y = rows(family)
    late = frame.assign(t=frame["t"] + 1.7e12)
    for degree, names in [
        (1, ["Intercept", "t"]),
        (2, ["t", "t^2", "t z", "g"]),
        (3, ["t", "t^2", "t^3", "t z", "t^2 z", "t z^2"]),
        (2, ["Intercept", "t", "t^2"]),
    ]:
        found, expected = (
            ESTIMATORS[family](degree=degree, cov_type=cov_type).fit(X, y).wald_test(names)
            for X in (late, frame)
        )
        assert found.statistic == pytest.approx(expected.statistic, rel=1e-8)


def test_a_test_of_the_mean_at_a_timestamp():
    frame, y = rows("linear")
    late = LinearRegression().fit(frame.assign(t=frame["t"] + 1.7e12), y)
    expected = LinearRegression().fit(frame, y).wald_test([1, 0, 0, 400, 2], 0.3).statistic
    assert late.wald_test([1, 0, 0, 1.7e12 + 400, 2], 0.3).statistic == pytest.approx(
        expected, 1e-8
    )


def test_a_test_of_high_powers_equals_the_comparison_of_two_fits():
    frame, y = rows("linear")
    x = frame[["t"]].to_numpy() / 100 + 20
    large, small = (LinearRegression(degree=degree).fit(x, y) for degree in (10, 4))
    gain = small.sigma_**2 * small.df_resid_ / large.sigma_**2 - large.df_resid_
    assert large.wald_test(large.param_names_[5:]).statistic == pytest.approx(gain / 6, rel=1e-8)


@pytest.mark.parametrize(
    ("restriction", "value", "message"),
    [
        ("w", 0, "neither in param_names_"),
        ([], 0, "empty"),
        ([1, 0], 0, "a column for each of the 5"),
        ([[0, 1, 0, 0, 0], [0, 2, 0, 0, 0]], 0, "follow from others"),
        ("g", [1, 2, 3], "one for each of 2"),
        ("g", np.nan, "finite"),
        (["g", "t", "z"], 0, "too few clusters"),
    ],
)
def test_bad_restrictions_are_refused(restriction, value, message):
    frame, y = rows("linear")
    model = LinearRegression(cov_type="cluster").fit(frame, y, cluster=frame.index % 3)
    assert "f_statistic" not in model.summary().to_dict()["statistics"]
    with pytest.raises(ValueError, match=message):
        model.wald_test(restriction, value)


@pytest.mark.parametrize("df", [1, 2.5, 30, 10**7])
def test_critical_values(df):
    t = critical_value(0.95, df)
    inside = mpmath.betainc(0.5, df / 2, 0, t * t / (df + t * t), regularized=True)
    assert float(inside) == pytest.approx(0.95, abs=1e-12)


def test_the_summary_holds_the_fit_and_keeps_text_as_text(tmp_path):
    frame, y = rows("linear")
    frame["<b>$x$</b>"] = frame["z"]
    with pytest.warns(RankWarning):
        model = LinearRegression(cov_type="cluster").fit(frame, y, cluster=frame.index % 40)
    summary = model.summary(0.9)
    found = json.loads(json.dumps(summary.to_dict()))
    assert (found["statistics"]["cov_type"], found["statistics"]["n_clusters"]) == ("cluster", 40)
    table = found["coefficients"]
    assert table["name"] == model.param_names_.tolist()
    assert_allclose([table["stderr"], table["pvalue"]], [model.stderr_, model.pvalues_])
    assert_allclose(np.c_[table["lower"], table["upper"]], model.conf_int(0.9))
    assert found["warnings"][0].startswith("RankWarning")
    assert "<b>$x$</b>" in str(summary)
    assert "<b>" not in summary._repr_html_()
    model.save(tmp_path / "model")
    loaded = fastreg.load(tmp_path / "model")
    assert str(loaded.summary(0.9)) == str(summary)
    assert (loaded.predict_interval(frame) == model.predict_interval(frame)).all()


@pytest.mark.parametrize("family", ["linear", "logistic", "poisson"])
def test_a_penalised_fit_says_why_it_has_no_inference(family):
    frame, y = rows(family)
    model = ESTIMATORS[family](alpha=1.0)
    with pytest.raises(NotFittedError):
        model.summary()
    model.fit(frame, y)
    assert not hasattr(model, "stderr_")
    assert "stderr" not in model.summary().to_dict()["coefficients"]
    for request in (
        lambda: model.pvalues_,
        lambda: model.aic_,
        model.conf_int,
        lambda: model.wald_test("z"),
        lambda: model.predict_interval(frame),
        lambda: model.with_covariance(frame, y, cov_type="HC0"),
    ):
        with pytest.raises(ValueError, match="Set alpha=0"):
            request()
