import io
import sys

import numpy as np
import pytest
from data_kinds import EAGER, LAZY, frame_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import fastreg
from fastreg import plot

pytest.importorskip("matplotlib")
from matplotlib import pyplot
from matplotlib.collections import PathCollection
from matplotlib.contour import ContourSet
from matplotlib.text import Text

pyplot.switch_backend("Agg")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 2))
CITY = RNG.choice(["a", "b", "c"], 300)
REAL = X @ [1, -1] + RNG.normal(size=300)
BINARY = REAL > 0
LINE = np.arange(300) % 3 == 0
LINES = np.where(LINE, -20 - X[:, 0], 20 + 2 * X[:, 0]) + RNG.normal(size=300)
COLUMNS = {"u": X[:, 0], "city": CITY, "v": X[:, 1]}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def scatters(ax):
    return [
        np.asarray(part.get_offsets())
        for part in ax.collections
        if isinstance(part, PathCollection)
    ]


def line(ax, label):
    (found,) = (line for line in ax.lines if line.get_label().startswith(label))
    return found.get_xydata().T


def contours(ax):
    return [part for part in ax.collections if isinstance(part, ContourSet)]


def two_lines(**parameters):
    return fastreg.RegressionMixture(init=[[20, 2], [-20, -1]], **parameters)


def test_coefficients_show_the_estimates_and_intervals():
    model = fastreg.LogisticRegression().fit(frame_of("pandas", COLUMNS), BINARY)
    ax = pyplot.subplots()[1]
    assert plot.coefficients(model, level=0.9, ax=ax) is ax
    assert [text.get_text() for text in ax.get_yticklabels()] == ["u", "city[b]", "city[c]", "v"]
    assert_array_equal(ax.lines[1].get_xdata(), model.params_[1:])
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], model.conf_int(0.9)[1:])
    ax = plot.coefficients(model, terms="city", exponentiate=True)
    assert_allclose(ax.lines[1].get_xdata(), np.exp(model.params_[2:4]))


def test_coefficients_of_several_classes_and_of_very_many_columns():
    model = fastreg.LogisticRegression().fit(X, CITY)
    assert_array_equal(line(plot.coefficients(model), "Class c against a")[0], model.params_[1, 1:])
    model = fastreg.LinearRegression(alpha=1.0).fit(RNG.normal(size=(300, 100)), REAL)
    ax = plot.coefficients(model)
    assert_array_equal(np.sort(abs(ax.lines[1].get_xdata())), np.sort(abs(model.coef_))[-40:])
    assert not ax.collections
    assert "40 of 100" in ax.get_xlabel()


@pytest.mark.parametrize("kind", EAGER + LAZY)
def test_every_kind_of_frame_draws_the_same(kind):
    def draw(picture, model, y):
        eager = frame_of("pandas", COLUMNS | {"y": y})
        model.fit(eager, "y")
        found, expected = (
            picture(model, X, "y") for X in (frame_of(kind, COLUMNS | {"y": y}), eager)
        )
        assert len(found.lines) + len(scatters(found)) >= 2
        for ours, theirs in zip(found.lines, expected.lines, strict=True):
            assert_allclose(ours.get_xydata(), theirs.get_xydata(), atol=1e-12)
        for ours, theirs in zip(scatters(found), scatters(expected), strict=True):
            assert_allclose(ours, theirs, atol=1e-12)

    draw(plot.residuals, fastreg.LinearRegression(), REAL)
    draw(plot.calibration, fastreg.LogisticRegression(), BINARY)
    draw(plot.decision_surface, fastreg.LogisticRegression(), BINARY)
    init = [[20, 2, 0, 0, 0], [-20, -1, 0, 0, 0]]
    draw(plot.mixture, fastreg.RegressionMixture(init=init), LINES)


def test_residuals_of_numbers_counts_and_mixtures():
    model = fastreg.LinearRegression().fit(X, REAL)
    (points,) = scatters(plot.residuals(model, X, REAL, sample_weight=LINE))
    assert_allclose(points.T, np.array([model.predict(X), REAL - model.predict(X)])[:, LINE])

    counts, offset = RNG.poisson(np.exp(X[:, 0])), X[:, 1] / 9
    model = fastreg.PoissonRegression().fit(X, counts, offset=offset)
    mean = model.predict(X, offset=offset)
    (points,) = scatters(plot.residuals(model, X, counts, offset=offset))
    assert_allclose(points[:, 1], (counts - mean) / np.sqrt(mean))

    model = two_lines().fit(X[:, :1], LINES)
    own = np.where(LINE, *model.predict_components(X[:, :1]).T[::-1])
    assert_allclose(scatters(plot.residuals(model, X[:, :1], LINES))[0][:, 1], LINES - own)


def test_many_rows_are_sampled_but_no_outlier_is_lost():
    x = RNG.normal(size=(50_000, 1))
    y = x[:, 0] + RNG.normal(size=len(x))
    model = fastreg.LinearRegression(backend="numpy").fit(x, y)
    y[12_345] += 100
    sample, rings = scatters(plot.residuals(model, x, y))
    assert 5000 < len(sample) <= 10_000
    assert_allclose(np.sort(abs(rings[:, 1])), np.sort(abs(y - model.predict(x)))[-50:])


@pytest.mark.parametrize("kind", [fastreg.LogisticRegression, fastreg.BayesianLogisticRegression])
def test_calibration_equals_scikit_learn_with_wilson_intervals(kind):
    from sklearn.calibration import calibration_curve
    from statsmodels.stats.proportion import proportion_confint

    model = kind().fit(X, BINARY)
    ax = plot.calibration(model, X, BINARY, n_bins=5)
    probability = model.predict_proba(X)[:, 1]
    observed, predicted = calibration_curve(BINARY, probability, n_bins=5, strategy="quantile")
    assert_allclose(line(ax, "Class True"), [predicted, observed])
    limits = proportion_confint(np.round(60 * observed), 60, method="wilson")
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 1].T, limits, atol=1e-12)


def test_calibration_of_trials_and_of_several_classes():
    x, successes, trials = [[0], [1]], [10, 150], [100, 200]
    model = fastreg.LogisticRegression().fit(x, successes, trials=trials)
    ax = plot.calibration(model, x, successes, trials=trials)
    assert_allclose(line(ax, "Class 1"), [[0.1, 0.75]] * 2, atol=1e-6)
    ax = plot.calibration(fastreg.LogisticRegression().fit(X, CITY), X, CITY, n_bins=1)
    assert_allclose(line(ax, "Class b"), [[np.mean(CITY == "b")]] * 2, atol=1e-6)


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_dashed_contours_are_plug_in_and_bands_are_predictive(in_pipeline):
    model = bayes = fastreg.BayesianLogisticRegression(degree=1 if in_pipeline else 2)
    if in_pipeline:
        model = make_pipeline(fastreg.PolynomialFeatures(include_bias=False), bayes)
    ax = pyplot.subplots()[1]
    ax.set(xlim=(-4, 4), ylim=(-5, 5))
    plot.decision_surface(model.fit(X[:40], BINARY[:40]), X[:40], BINARY[:40], ax=ax)
    assert (ax.get_xlim(), bayes.predictive) == ((-4, 4), "probit")
    assert_array_equal(scatters(ax)[1], X[:40][BINARY[:40]])

    bands, dashed = contours(ax)
    inside = bands.get_paths()[4].vertices
    assert_allclose(model.predict_proba(inside)[:, 1].min(), 0.75, atol=2e-3)
    bayes.set_params(predictive="map")
    for level, path in zip([0.25, 0.5, 0.75], dashed.get_paths(), strict=True):
        assert_allclose(model.predict_proba(path.vertices)[:, 1], level, atol=2e-3)


def test_decision_surfaces_of_sparse_columns_and_of_three_classes():
    columns = np.column_stack([X[:, 0] * LINE, X])
    model = fastreg.LogisticRegression().fit(sparse.csr_array(columns), BINARY)
    ax = plot.decision_surface(model, sparse.csr_array(columns), BINARY, features=(2, 0))
    assert_array_equal(scatters(ax)[0], columns[~BINARY][:, [2, 0]])
    grades = np.digitize(REAL, [-1, 1])
    ax = plot.decision_surface(fastreg.LogisticRegression().fit(X, grades), X, grades)
    assert [len(points) for points in scatters(ax)] == np.bincount(grades).tolist()


@pytest.mark.parametrize("membership", ["constant", "local"])
def test_a_mixture_s_points_and_lines(membership):
    model = two_lines(membership=membership).fit(X[:, :1], LINES)
    ax = plot.mixture(model, X[:, :1], LINES)
    assert_array_equal(scatters(ax)[1].T, [X[LINE, 0], LINES[LINE]])
    x, y = line(ax, "Component 1")
    assert_allclose(y, model.params_[1, 0] + model.params_[1, 1] * x)
    span = X[LINE if membership == "local" else slice(None), 0]
    assert (x[0], x[-1]) == (span.min(), span.max())


def test_a_mixture_with_a_formula_and_groups():
    pytest.importorskip("formulaic")
    frame = frame_of("pandas", {"u": np.exp(X[:, 0]), "spend": LINES, "who": np.arange(300) % 30})
    model = two_lines(formula="spend ~ np.log(u)").fit(frame, group="who")
    frame.loc[0, "spend"] = 20  # on the other line, but its group knows better
    ax = plot.mixture(model, frame, group="who")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("u", "spend")
    assert_array_equal(scatters(ax)[1], frame[LINE][["u", "spend"]])
    x, y = line(ax, "Component 0")
    assert_allclose(y, model.params_[0, 0] + model.params_[0, 1] * np.log(x))


def test_selection_and_descent():
    mixture = fastreg.RegressionMixture(n_init=2, random_state=0)
    result = fastreg.select_mixture(mixture, X[:, :1], LINES, n_components=[1, 2, 3])
    ax = plot.selection(result)
    assert_array_equal(line(ax, "ICL"), [[1, 2, 3], result.table_["icl"]])
    assert line(ax, "Chosen")[0, 0] == 2

    model = fastreg.GradientDescentRegressor(learning_rate=1e-3, max_iter=4, tol=None)
    with pytest.raises(ValueError, match="record_path=True"):
        plot.descent(model.fit(X, REAL))
    model.set_params(record_path=True).fit(X, REAL)
    assert_array_equal(plot.descent(model).lines[0].get_data(), [[1, 2, 3, 4], model.loss_path_])
    along = plot.descent(model, against="x1").lines[0].get_xdata()
    assert_array_equal(along, model.params_path_[:, 2])


def test_names_stay_plain_text():
    names = [r"$\nonsense$", "<b>x</b>"]
    frame = frame_of("pandas", dict(zip(names, X.T, strict=True)))
    labels = np.where(BINARY, r"$\yes$", r"$\no$")
    model = fastreg.GradientDescentClassifier(record_path=True).fit(frame, labels)
    mixture = two_lines().fit(frame[names[:1]], LINES)
    for ax in (
        plot.coefficients(model),
        plot.decision_surface(model, frame, labels),
        plot.calibration(model, frame, labels),
        plot.descent(model, against=names[0]),
        plot.mixture(mixture, frame, LINES),
    ):
        ax.figure.savefig(io.BytesIO(), format="raw", dpi=20)  # typesetting would raise
        assert any("$\\" in text.get_text() for text in ax.figure.findobj(Text))


def test_misuse_is_named_and_opens_no_figure():
    linear, logistic = fastreg.LinearRegression().fit(X, REAL), fastreg.LogisticRegression()
    bad, mixture = X.copy(), two_lines().fit(X[:, :1], LINES)
    bad[299, 1] = np.nan
    for error, message, call in [
        (NotFittedError, "not fitted", lambda: plot.coefficients(logistic)),
        (TypeError, "needs a classifier", lambda: plot.decision_surface(linear, X, REAL)),
        (TypeError, "one for each component", lambda: plot.calibration(mixture, X[:, :1], LINES)),
        (TypeError, "select_mixture", lambda: plot.selection(linear)),
        (TypeError, "'colour'", lambda: plot.residuals(linear, X, REAL, colour="red")),
        (ValueError, "needs y", lambda: plot.residuals(linear, X)),
        (ValueError, "row 299", lambda: plot.residuals(linear, bad, REAL)),
        (
            ValueError,
            "row 299",
            lambda: plot.decision_surface(logistic.fit(X, BINARY), bad, BINARY),
        ),
        (ValueError, "'z'", lambda: plot.decision_surface(logistic, X, BINARY, features=[0, "z"])),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not pyplot.get_fignums()


def test_a_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"\[plot\]"):
        plot.coefficients(fastreg.LinearRegression().fit(X, REAL))


def test_whole_float_labels_have_no_decimal_point():
    classes = np.digitize(REAL, [-1, 1]).astype(float)
    model = fastreg.LogisticRegression().fit(X, classes)
    for ax in plot.calibration(model, X, classes), plot.decision_surface(model, X, classes):
        assert ax.get_legend_handles_labels()[1][:3] == ["Class 0", "Class 1", "Class 2"]
    assert plot.coefficients(model).get_legend_handles_labels()[1][0] == "Class 1 against 0"


def test_a_decision_surface_keeps_to_where_a_transform_is_defined():
    pytest.importorskip("formulaic")
    frame = frame_of("pandas", {"u": 5 + np.exp(X[:, 0]), "v": X[:, 1], "y": BINARY})
    model = fastreg.LogisticRegression(formula="y ~ log(u - 5) + v").fit(frame)
    bands = contours(plot.decision_surface(model, frame))[0]
    across = np.vstack([path.vertices for path in bands.get_paths()])[:, 0]
    assert_allclose([across.min(), across.max()], [frame["u"].min(), frame["u"].max()])


@pytest.mark.parametrize(
    "model",
    [fastreg.LogisticRegression(weight_kind="frequency"), fastreg.BayesianLogisticRegression()],
)
def test_calibration_counts_frequency_weights_as_rows(model):
    x, y = np.repeat([0.0, 1, 2, 3], 2)[:, None], np.tile([0, 1], 4)
    counts = np.array([900, 100, 700, 300, 400, 600, 150, 850])
    model.fit(x, y, sample_weight=counts)
    weighted = plot.calibration(model, x, y, sample_weight=counts)
    repeated = plot.calibration(model, x.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(line(weighted, "Class")[1], [0.1, 0.3, 0.6, 0.85])
    assert_allclose(*(ax.collections[0].get_segments() for ax in (weighted, repeated)))


@pytest.mark.parametrize(("weight_kind", "power"), [("precision", 0.5), ("frequency", 0)])
def test_pearson_residuals_grow_with_precision_weights(weight_kind, power):
    y, weights = np.round(np.abs(REAL)), 1.0 + np.arange(300) % 4
    model = fastreg.PoissonRegression(weight_kind=weight_kind).fit(X, y, weights)
    means = model.predict(X)
    drawn = scatters(plot.residuals(model, X, y, sample_weight=weights))[0]
    assert_allclose(drawn[:, 1], weights**power * (y - means) / np.sqrt(means))


@pytest.mark.filterwarnings("ignore::fastreg.exceptions.SeparationWarning")
@pytest.mark.filterwarnings("ignore::fastreg.exceptions.RankWarning")
def test_coefficients_without_an_estimate_are_labelled_and_not_drawn():
    wide = np.column_stack([X, 2 * X[:, 0], BINARY & LINE])
    model = fastreg.LogisticRegression().fit(wide, BINARY)
    ax = plot.coefficients(model)
    assert ticks(ax) == ["x0", "x1", "x2 (aliased)", "x3 (separated)"]
    assert_array_equal(ax.lines[1].get_xdata(), [*model.params_[1:3], np.nan, np.nan])


def test_long_names_stay_distinct():
    names = [f"customer_lifetime_value_q{k}_rolling_mean_in_euros" for k in (1, 2)]
    frame = frame_of("pandas", dict(zip(names, X.T, strict=True)))
    ax = plot.coefficients(fastreg.LinearRegression().fit(frame, REAL))
    assert [tick.get_text() for tick in ax.get_yticklabels()] == names


def test_arguments_that_do_not_suit_the_model_are_refused():
    model = fastreg.PoissonRegression().fit(X, BINARY)
    with pytest.raises(TypeError, match=r"'trials'.*PoissonRegression are sample_weight, offset"):
        plot.residuals(model, X, BINARY, trials=np.full(300, 2))
    piped = make_pipeline(fastreg.PolynomialFeatures(include_bias=False), model).fit(X, BINARY)
    with pytest.raises(ValueError, match="With a Pipeline, pass y"):
        plot.residuals(piped, X, "y")
    with pytest.raises(ValueError, match=r"features gives \['x0'\]"):
        plot.decision_surface(fastreg.LogisticRegression().fit(X, BINARY), X, BINARY, features="x0")


def ticks(ax):
    return [tick.get_text() for tick in ax.get_yticklabels()]


def test_a_pipeline_names_the_coefficients():
    frame = frame_of("pandas", {"x1": X[:, 0], r"$\v$": X[:, 1]})
    model = make_pipeline(StandardScaler(), fastreg.LinearRegression(degree=2)).fit(frame, REAL)
    assert ticks(plot.coefficients(model)) == ["x1", r"$\v$", "x1^2", r"x1 $\v$", r"$\v$^2"]
    ax = plot.coefficients(model, terms=[r"$\v$", "x1"])
    assert_array_equal(ax.lines[1].get_xdata(), model[-1].params_[[2, 1]])
    nameless = make_pipeline(FunctionTransformer(np.asarray), fastreg.LinearRegression())
    assert ticks(plot.coefficients(nameless.fit(frame, REAL))) == ["x0", "x1"]


def test_a_long_list_is_sorted_by_size_and_loses_its_zeros():
    wide = np.column_stack([RNG.normal(size=(300, 23)), X])
    model, names = fastreg.LinearRegression().fit(wide, REAL), [f"x{k}" for k in range(25)]
    ax, order = plot.coefficients(model), np.argsort(-abs(model.coef_))
    assert ticks(ax) == [names[k] for k in order]
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], model.conf_int()[1:][order])
    assert ticks(plot.coefficients(model, terms=names)) == names
    ax = plot.coefficients(model.set_params(alpha=100.0, l1_ratio=1).fit(wide, REAL))
    assert sorted(ticks(ax)) == ["x23", "x24"]
    assert "2 of 25; the others are zero" in ax.get_xlabel()


def test_coefficients_of_many_outcomes():
    model = fastreg.LinearRegression().fit(X, frame_of("pandas", {"_a": REAL, "b": LINES}))
    ax = plot.coefficients(model)
    assert [text.get_text().strip() for text in ax.get_legend().get_texts()] == ["_a", "b"]
    assert_allclose(line(ax, "b")[0], fastreg.LinearRegression().fit(X, LINES).coef_)


@pytest.mark.parametrize("rare", [0, 1])
def test_a_rare_class_lies_on_top_of_bands_about_its_share(rare):
    x = RNG.normal(size=(5000, 2))
    y = np.where(x[:, 0] + RNG.logistic(size=5000) > 5, rare, 1 - rare)
    model = fastreg.GeneralizedLinearRegression(family="binomial", link="probit").fit(x, y)
    ax = plot.decision_surface(model, x, y)
    bands, dashed, *_ = contours(ax)
    assert_allclose(abs(bands.levels[3] - (1 - rare)), np.mean(y == rare), rtol=0.4)
    assert np.histogram(model.predict(x), bands.levels)[0].min() > 0
    for level, path in zip(bands.levels[2:5], dashed.get_paths(), strict=True):
        assert_allclose(model.predict(path.vertices), level, atol=1e-4)
    points = [part for part in ax.collections if isinstance(part, PathCollection)]
    assert points[rare].zorder > points[1 - rare].zorder
    assert points[rare].get_sizes() > 3 * points[1 - rare].get_sizes()


@pytest.mark.parametrize("kind", ["pandas", "polars"])
def test_a_pipeline_s_text_is_held_at_its_commonest_value(kind):
    frame = frame_of(kind, COLUMNS | {"city": np.where(LINE, "a", "b")})
    encode = make_column_transformer(
        (OneHotEncoder(drop="first"), ["city"]), remainder=StandardScaler()
    )
    model = make_pipeline(encode, fastreg.LogisticRegression()).fit(frame, BINARY)
    u, v = contours(plot.decision_surface(model, frame, BINARY))[1].get_paths()[1].vertices.T
    on_line = frame_of(kind, {"u": u, "city": np.full(len(u), "b"), "v": v})
    assert_allclose(model.predict_proba(on_line), 0.5, atol=1e-3)
