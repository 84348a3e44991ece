"""Results that need an aliased coefficient say so, and the others stay as they are."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastreg
from fastreg import LinearRegression, LogisticRegression, PoissonRegression, RegressionMixture
from fastreg.exceptions import RankWarning

MODELS = {
    "linear": (LinearRegression, "count", {}),
    "poisson": (PoissonRegression, "count", {}),
    "logistic": (LogisticRegression, "won", {}),
    "firth": (LogisticRegression, "won", {"firth": True}),
    "multinomial": (LogisticRegression, "kind", {}),
}
EMPTY_CELL = pd.DataFrame({"soil": ["sand", "clay"], "seed": ["b", "b"], "x": 0.5})


def plots(n=400):
    """Seed b was never sown in sand."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "soil": rng.choice(["clay", "loam", "sand"], n),
            "seed": rng.choice(["a", "b"], n),
            "x": rng.normal(size=n),
            "count": rng.poisson(3, n),
            "won": rng.integers(2, size=n),
            "kind": rng.integers(3, size=n),
        }
    )
    return frame[(frame.soil != "sand") | (frame.seed != "b")].reset_index(drop=True)


def aliased(model, *data, match=None, **vectors):
    with pytest.warns(RankWarning, match=match):
        return model.fit(*data, **vectors)


def fitted(name, **parameters):
    estimator, response, more = MODELS[name]
    model = estimator(formula=f"{response} ~ x + soil * seed", **more, **parameters)
    return aliased(model, plots())


@pytest.mark.parametrize("name", MODELS)
def test_an_empty_cell(name, tmp_path):
    frame = plots()
    fitted(name).save(tmp_path / "model")
    model = fastreg.load(tmp_path / "model")
    model.predict(frame), model.score(frame)
    with pytest.warns(RankWarning, match="for 1 row"):
        model.predict(EMPTY_CELL)
    with pytest.warns(RankWarning, match="does not identify"):
        model.score(frame.assign(seed="b"))

    effects = model.marginal_effects(frame)
    unknown = np.isnan(np.atleast_2d(effects.stderr))
    assert (unknown == np.isin(effects.names, ["soil[sand]", "seed[b]"])).all()
    assert "does not identify" in str(effects)
    sown = model.marginal_effects(frame[frame.soil != "sand"], variables="seed")
    assert np.isfinite(sown.stderr).all()


@pytest.mark.parametrize("name", ["linear", "poisson", "firth"])
def test_only_the_empty_cell_lacks_an_interval(name, backend):
    model = fitted(name, backend=backend)
    with pytest.warns(RankWarning, match="for 1 row"):
        limits = model.predict_interval(EMPTY_CELL)
    assert np.isnan(limits).tolist() == [[True, True], [False, False]]


@pytest.mark.parametrize("library", ["polars", "dask.dataframe"])
def test_lazy_rows_are_checked_when_they_are_computed(library):
    module, frame = pytest.importorskip(library), plots()
    frame = frame[(frame.soil != "clay") | (frame.seed != "a")]  # a row of zeros is not estimable
    model = aliased(LinearRegression(formula="count ~ soil * seed"), frame)

    def predict(rows):
        if library == "polars":
            return model.predict(module.LazyFrame(rows.to_dict("list"))).collect()["prediction"]
        return model.predict(module.from_pandas(rows, npartitions=1)).compute()

    assert_allclose(predict(frame), frame.groupby(["soil", "seed"])["count"].transform("mean"))
    with pytest.warns(RankWarning, match="for 1 row"):
        predict(EMPTY_CELL)


def test_more_rows_fill_the_cell():
    model = fitted("linear")
    with pytest.warns(RankWarning):
        model.partial_fit(plots()[:3])
    model.predict(plots())
    with pytest.warns(RankWarning, match="for 1 row"):
        model.predict(EMPTY_CELL)
    model.partial_fit(EMPTY_CELL.assign(count=1))
    assert np.isfinite(model.predict_interval(EMPTY_CELL)).all()


def test_a_model_without_a_null_space_still_predicts():
    model = fitted("linear")
    with pytest.warns(RankWarning):
        expected = model.predict(EMPTY_CELL)
    model._fit = replace(model._fit, null_space=None)  # as in a file from an earlier version
    assert_allclose(model.predict(EMPTY_CELL), expected)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(6))
def test_rows_are_estimable_if_they_lie_in_the_row_space(container, seed):
    rng = np.random.default_rng(seed)
    free = rng.normal(size=(300, 4)) * (rng.random((300, 1)) < 0.2)
    mixing = np.hstack([np.eye(4), rng.normal(size=(4, 2))]) * 10.0 ** rng.integers(-6, 7, 6)
    model = LinearRegression(fit_intercept=seed % 2 == 0)
    aliased(model, container(free @ mixing), rng.normal(size=300))
    new = 5 * rng.normal(size=(20, 4)) @ mixing
    model.predict(container(new))
    new[:7, seed] += 1e-3 * np.abs(mixing[:, seed]).max()
    with pytest.warns(RankWarning, match="for 7 row"):
        model.predict(container(new))


def test_rounded_dependencies_raise_no_false_alarm():
    frame = plots()
    frame["start"] = 1.7e9 + 100 * frame.x
    frame["hours"] = frame.start / 3600
    frame["rounded"] = (frame.soil == "sand") + 1e-6 * frame.x
    frame["constant"] = np.where(frame.won, 0.3, 0.1 + 0.2)
    for columns in ("start hours", "constant x", "rounded soil"):
        X = frame[columns.split()]
        model = aliased(LinearRegression(), X, frame.kind)
        model.predict(X)
        with pytest.warns(RankWarning, match="for 5 row"):
            model.predict(X[:5].assign(**{X.columns[0]: X.iloc[:5, 0] + 1}))


def people(n_people):
    rng = np.random.default_rng(1)
    person = np.arange(3 * n_people) // 3
    frame = pd.DataFrame(rng.normal(size=(len(person), 2)), columns=["age", "y"])
    return frame.assign(person=person, height=rng.normal(size=n_people)[person])


def test_the_warning_names_the_whole_dependency_briefly():
    with pytest.warns(RankWarning) as caught:
        LinearRegression(formula="y ~ age + C(person) + height").fit(people(300))
    message = str(caught[0].message)
    assert all(word in message for word in ("height", "C(person) (299 columns)"))
    assert "age" not in message
    assert len(message) < 400


def test_hypotheses():
    model = aliased(LinearRegression(formula="y ~ age + height + C(person)"), frame := people(8))
    model.wald_test("age")
    smaller = LinearRegression(formula="y ~ age + height").fit(frame)
    rss, less = (fit.sigma_**2 * fit.df_resid_ for fit in (model, smaller))
    assert_allclose(model.wald_test("person").statistic, (less - rss) / 6 / model.sigma_**2)
    for restriction in ("height", ["age", "height"], np.eye(10)[2]):
        with pytest.warns(RankWarning, match="hypothesis on 'height'"):
            model.wald_test(restriction)
    first_mean = np.r_[1, 0, frame.height[0], np.zeros(7)]
    model.wald_test(first_mean)


def test_mixtures():
    frame = plots()
    frame["y"] = 8 * frame.won + np.random.default_rng(2).normal(size=len(frame))
    frame["twice"] = 2 * frame.x
    model = RegressionMixture(
        formula="y ~ soil * seed", membership="logit", random_state=0, n_init=2
    )
    aliased(model, frame, concomitant=["x", "twice"], match="not identified either.*'x'")
    model.predict(frame), model.assign(frame), model.score(frame)
    new = EMPTY_CELL.assign(twice=1.0, y=0.0)
    for method in (
        model.predict,
        model.predict_components,
        model.assign,
        model.score,
        model.sample,
    ):
        with pytest.warns(RankWarning, match="for 1 row"):
            method(new)
    with pytest.warns(RankWarning, match="for 3 row"):
        model.predict(frame[:3].assign(twice=9.0))
