"""Intervals, restarts, the list of optima, and separation in part of a model."""

import copy
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from mixture_cases import CASES, Case, fit, free_parameters, lines
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone

import fastreg
from fastreg import RegressionMixture, select_mixture
from fastreg.exceptions import RankWarning, SeparationWarning

UNGROUPED = [name for name in CASES if "groups" not in name]


@cache
def fitted(name, outliers=False):
    X, y, arguments = CASES[name].draw()
    if outliers:
        y[:20] = arguments["trials"][:20] if "trials" in arguments else np.linspace(0, 90, 20)
    options = {"init": Case.COEF, "n_init": 1} | CASES[name].parameters
    return fit(X, y, 2, arguments, outliers=outliers, **options), y


def distribution_function(model, y, at, X, arguments, shares):
    """`y` is that of the fit."""
    means = model.predict_components(X, offset=arguments.get("offset"))
    at, trials = at[:, None], np.reshape(arguments.get("trials", 1), (-1, 1))
    own, uniform = {
        "gaussian": lambda: (stats.norm(means, model.sigma_), stats.uniform(y.min(), np.ptp(y))),
        "student_t": lambda: (stats.t(4, means, model.sigma_), stats.uniform(y.min(), np.ptp(y))),
        "poisson": lambda: (stats.poisson(means), stats.randint(y.min(), y.max() + 1)),
        "logistic": lambda: (stats.binom(trials, means), stats.randint(0, trials + 1)),
    }[model.family]()
    return (np.hstack([own.cdf(at), uniform.cdf(at)])[:, : shares.shape[1]] * shares).sum(axis=1)


@pytest.mark.parametrize("outliers", [False, True])
@pytest.mark.parametrize("name", UNGROUPED)
def test_interval_limits_are_quantiles(name, outliers):
    (model, y), (X, new_y, arguments) = fitted(name, outliers), CASES[name].draw(seed=1)
    arguments.pop("sample_weight", None)
    posterior = model.responsibilities(X, new_y, **arguments)
    for level, given in [(0.5, None), (0.95, None), (0.999999, None), (0.9, posterior)]:
        limits = model.predict_interval(X, level, responsibilities=given, **arguments)
        shares = model.responsibilities(X, **arguments) if given is None else given
        for at, p in zip(limits.T, [(1 - level) / 2, (1 + level) / 2], strict=True):
            reached = distribution_function(model, y, at, X, arguments, shares)
            if hasattr(model, "sigma_"):
                assert_allclose(reached, p, rtol=1e-8)
            else:
                assert (reached >= p).all()
                assert (distribution_function(model, y, at - 1, X, arguments, shares) < p).all()


def test_intervals_of_lines_far_apart_and_of_one_line():
    X, y, labels = lines(400, [0.6, 0.4], noise=1e-4)
    model = fit(X, y, init=labels, n_init=1)
    own = stats.norm(model.predict_components(X), model.sigma_)
    reached = own.cdf(model.predict_interval(X).T[..., None]) @ model.weights_
    assert_allclose(reached.T, np.tile([0.025, 0.975], (400, 1)), atol=1e-8)
    second = model.predict_interval(X, 0.9, responsibilities=[0, 1])
    assert_allclose(second, np.transpose(own.interval(0.9))[1], rtol=1e-12)


def test_intervals_stay_lazy_and_skip_unidentified_rows():
    polars = pytest.importorskip("polars")
    X, y, labels = lines(200, [0.6, 0.4])
    frame = polars.DataFrame({"x": X[:, 0], "twice": 2 * X[:, 0]})
    with pytest.warns(RankWarning):
        model = fit(frame, y, init=labels, n_init=1)
    lazy = model.predict_interval(frame.lazy()).collect()
    assert_allclose(lazy.select("lower", "upper").to_numpy(), model.predict_interval(frame))
    with pytest.warns(RankWarning):
        limits = model.predict_interval(polars.DataFrame({"x": [9.0, 9.0], "twice": [18.0, 1.0]}))
    assert_array_equal(np.isnan(limits), [[False, False], [True, True]])


def test_refused_intervals():
    X = np.zeros((2, 2))
    with pytest.raises(ValueError, match="needs `trials`"):
        fitted("logistic")[0].predict_interval(X)
    with pytest.raises(ValueError, match="trials"):
        fitted("logistic")[0].predict_interval(X, trials=[3, -1])
    with pytest.raises(ValueError, match="trials needs"):
        fitted("gaussian")[0].predict_interval(X, trials=[3, 3])
    with pytest.raises(ValueError, match="level"):
        fitted("gaussian")[0].predict_interval(X, 95)


@pytest.mark.parametrize("outliers", [False, True])
@pytest.mark.parametrize("name", ["student t", "poisson", "logit", "local", "groups"])
def test_a_fitted_mixture_starts_at_its_own_optimum(name, outliers):
    (first, y), (X, _, arguments) = fitted(name, outliers), CASES[name].draw()
    parameters = CASES[name].parameters | {"outliers": outliers, "n_init": 1}
    model = fit(X, y, 2, arguments, init=first, **parameters)
    assert model.n_iter_ == 1
    assert_allclose(free_parameters(model), free_parameters(first), rtol=1e-5, atol=1e-6)
    assert "started from init" in str(model.summary())


def test_a_start_is_matched_by_name():
    X, y, _ = CASES["gaussian"].draw()
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": np.resize(list("pqrs"), 360)})
    some = frame["c"] != "r"
    start = np.pad(Case.COEF, [(0, 0), (0, 3)])
    first = fit(frame[some], y[some], init=start[:, :-1], n_init=1)
    expected = fit(frame, y, init=start, n_init=1)
    model = fit(frame[["c", "b", "a"]], y, init=first, n_init=1)
    assert_allclose(model.log_likelihood_, expected.log_likelihood_)
    assert fit(frame[["b", "c", "a"]], y, init=expected, n_init=1).n_iter_ == 1

    later = frame["c"] != "p"
    for rows, outcome, options, message in [
        (frame[["a", "c"]], y, {}, "differ in their terms: 'b'"),
        (X, y, {}, "differ in their terms"),
        (frame[later], y[later], {}, "another reference level of 'c'"),
        (frame, y, {"n_components": 3}, "init has 2 components"),
        (frame, abs(y).round(), {"family": "poisson"}, "another scale"),
        (frame, y, {"init": RegressionMixture()}, "not fitted"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(rows, outcome, **{"init": expected, "n_init": 1} | options)


@pytest.mark.parametrize("kind", ["mixture", "itself", "list", "series"])
def test_a_start_survives_cloning_pickling_and_saving(kind, tmp_path):
    X, y, labels = lines(200, [0.6, 0.4])
    model = fit(X, y, init=labels, n_init=1)
    series = pd.Series(np.array(["u", "v"])[labels], index=[f"row {i}" for i in range(200)])
    series = series.astype("string").mask(np.arange(200) < 5)
    starts = {
        "mixture": copy.copy(model),
        "itself": model,
        "list": [None, *labels[1:]],
        "series": series,
    }
    model.set_params(init=starts[kind], n_init=1).fit(X, y)
    assert model.get_params()["init"] is model.init is not model
    assert "init=" in repr(model)
    model.save(tmp_path / "model")
    loaded = fastreg.load(tmp_path / "model")
    assert str(loaded.summary()) == str(model.summary())
    assert_array_equal(loaded.optima_, model.optima_)
    for other in (clone(model), pickle.loads(pickle.dumps(model)), clone(loaded)):
        assert_allclose(other.fit(X, y).params_, model.params_, rtol=1e-6)


def test_the_summary_says_when_the_optimum_was_reached_once():
    X, y, _ = lines(300, [0.6, 0.4])
    often, once = fit(X, y, n_init=20), fit(X, y, n_init=1)
    for model in (often, once):
        assert model.optima_["log_likelihood"][0] == model.log_likelihood_
        assert model.optima_["count"][0] == model.n_agreeing_starts_
        notes = " ".join(model.summary().notes)
        assert ("reached only once" in notes) == (model.n_agreeing_starts_ == 1)
    assert often.n_agreeing_starts_ > 1
    often.optima_["count"][0] = 1
    assert "reached only once" in str(often.summary())
    assert not fit(X, y, 1).summary().notes
    counts = fitted("poisson")[0]
    assert pd.DataFrame(counts.optima_)["log_likelihood"][0] == counts.log_likelihood_


def test_the_progress_of_a_selection_names_each_count(capsys):
    X, y, _ = lines(200, [0.6, 0.4])
    estimator = RegressionMixture(n_init=2, random_state=0, backend="numpy", verbose=True)
    with pytest.warns(UserWarning, match="largest n_components"):
        select_mixture(estimator, X, y, n_components=[1, 2])
    shown = capsys.readouterr().err
    assert -1 < shown.rfind("K = 2, ") < shown.find("K = 1, ")
    estimator.fit(X, y)
    assert "K =" not in capsys.readouterr().err


@pytest.mark.parametrize("origin", [0, 1e6])
def test_a_separated_membership_coefficient_blanks_only_its_own_error(origin, backend):
    X, y, labels = lines(900, [0.6, 0.4])
    rng = np.random.default_rng(1)
    flag = (labels == 0) & (rng.random(900) < 0.15) & (X[:, 0] > 25)
    options = {"membership": "logit", "backend": backend, "n_init": 1}
    Z = pd.DataFrame({"flag": flag * 1.0, "age": origin + labels + rng.normal(size=900)})
    with pytest.warns(SeparationWarning, match="membership coefficients .*: 'flag'\\. "):
        model = fit(X, y, 2, {"concomitant": Z}, init=labels, **options)
    assert_array_equal(np.isnan(model.membership_stderr_), [[0, 0, 0], [0, 1, 0]])
    # In the limit, the flagged rows are of component 0, and say nothing of the other coefficients.
    rest = fit(
        X[~flag], y[~flag], 2, {"concomitant": Z[["age"]][~flag]}, init=labels[~flag], **options
    )
    assert_allclose(model.membership_stderr_[1, [0, 2]], rest.membership_stderr_[1], rtol=0.01)
    assert np.isfinite([*model.stderr_.ravel(), *model.weights_stderr_]).all()


def test_a_separated_regression_coefficient_blanks_only_its_own_error():
    X, y, _ = CASES["poisson"].draw()
    flag = np.arange(360) < 200  # the median, by which the column is shifted
    with pytest.warns(SeparationWarning, match="outcomes perfectly.*: 'x0'\\. "):
        model = fit(np.column_stack([flag, X]), y * ~flag, 1, family="poisson")
    plain = fastreg.PoissonRegression().fit(X[~flag], y[~flag])
    assert_allclose(model.stderr_[0], np.insert(plain.stderr_, 1, np.nan), rtol=1e-4)


@pytest.mark.parametrize("null", [np.nan, -1, None])
@pytest.mark.parametrize("container", [list, lambda labels: np.array(labels, dtype=object)])
def test_rows_without_a_label_among_strings(null, container):
    X, y, labels = lines(300, [0.5, 0.5])
    given = container([null if row % 5 == 0 else "ab"[k] for row, k in enumerate(labels)])
    expected = RegressionMixture(init=np.where(np.arange(300) % 5, labels, -1)).fit(X, y)
    assert_allclose(RegressionMixture(init=given).fit(X, y).params_, expected.params_)


def test_rows_without_trials_add_nothing_to_a_group_s_density():
    rng = np.random.default_rng(0)
    X, group = rng.normal(size=(200, 1)), np.arange(200) // 10
    trials = rng.integers(0, 5, 200) * (group > 0)
    y = rng.binomial(trials, np.where(group % 2, 0.2, 0.7))
    roles, kept = {"trials": trials, "group": group}, trials > 0
    model = RegressionMixture(family="logistic", random_state=0).fit(X, y, **roles)
    densities = model.log_density(X, y, **roles)
    assert not densities[~kept].any()
    assert densities.sum() == pytest.approx(model.log_likelihood_)
    without = model.score(X[kept], y[kept], trials=trials[kept], group=group[kept])
    assert model.score(X, y, **roles) == pytest.approx(without)
