"""Defaults find the best optimum, and spikes do not win."""

import numpy as np
import pytest
from mixture_cases import LINES, SEGMENTS, fit, lines, segments
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from fastreg import RegressionMixture, select_mixture
from fastreg.exceptions import DegenerateComponentWarning, SeparationWarning


def search(X, y, n_components, seed=0, **parameters):
    return RegressionMixture(n_components, random_state=seed, **parameters).fit(X, y)


def from_truth(X, y, n_components):
    return RegressionMixture(n_components, init=LINES[:n_components]).fit(X, y)


def test_the_three_lines(backend):
    X, y, labels = segments(3)
    model = search(X, y, 3, backend=backend)
    assert_allclose(np.sort(model.coef_[:, 0]), [-1, 1, 4], atol=0.15)
    assert_allclose(model.sigma_, 4, atol=0.7)
    nearest = np.abs(y[:, None] - LINES[:3, 0] - X * LINES[:3, 1]).argmin(axis=1)
    found = np.abs(model.coef_ - LINES[:3, 1]).argmin(axis=1)[model.assign(X, y)]
    assert (found == labels).mean() > (
        nearest == labels
    ).mean() - 0.02  # as if the lines were known
    assert (np.diff(model.weights_) <= 0).all()
    assert model.n_agreeing_starts_ > 5


@pytest.mark.slow
def test_the_three_lines_from_nearly_every_seed():
    X, y, _ = segments(3)
    best = from_truth(X, y, 3).log_likelihood_
    assert sum(search(X, y, 3, seed).log_likelihood_ > best - 1e-6 for seed in range(100)) >= 99


def test_local_membership_separates_four_segments():
    X, y, labels = segments(4)
    model = search(X, y, 4, membership="local")
    found = model.assign(X, y)
    assert ((found == found[-1]) == (labels == 3)).all()
    # It is a Gaussian mixture over x and y together.
    points = np.column_stack([X, y])
    means = [points[labels == k].mean(axis=0) for k in range(4)]
    joint = GaussianMixture(4, means_init=means, reg_covar=0, tol=1e-12, random_state=0).fit(points)
    assert_allclose(model.log_likelihood_, 400 * joint.score(points), rtol=1e-9)
    assert adjusted_rand_score(joint.predict(points), found) == 1
    assert_allclose(model.bic_, joint.bic(points), rtol=1e-9)
    assert_allclose(model.predict([[90.0]]), SEGMENTS[3][0] * 90, atol=1.5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_one_row_in_a_hundred_among_a_million(seed):
    X, y, _ = lines(1_000_000, [0.7, 0.01, 0.29], seed)
    model = search(X, y, 3, seed)
    assert_allclose(model.weights_, [0.7, 0.29, 0.01], atol=0.002)
    assert_allclose(model.params_[2], LINES[1], rtol=0.02)


def test_rows_sorted_by_y_reach_the_same_optimum():
    X, y, _ = lines(12_000, [0.6, 0.3, 0.1])
    order = y.argsort()
    model = fit(X[order], y[order], 3)
    expected = fit(X, y, 3, init=LINES[:3], n_init=1)
    assert_allclose(model.log_likelihood_, expected.log_likelihood_, rtol=1e-12)


def test_a_component_of_a_few_heavy_rows_is_found_as_their_copies_would_be():
    X, y, labels = lines(40_000, [0.5, 0.4985, 0.0015], noise=1.0)
    weights = np.where(labels == 2, 100, 1)
    counted = np.where(np.cumsum(labels == 2) > 25, labels < 2, weights)  # 25 heavy rows
    model = fit(X, y, 3, {"sample_weight": counted}, n_init="auto")
    rows = np.repeat(np.arange(len(y)), counted)
    expected = fit(X[rows], y[rows], 3, init=LINES[:3], n_init=1)
    assert_allclose(model.log_likelihood_, expected.log_likelihood_, rtol=1e-12)


@pytest.mark.parametrize("n_rows", [300, 5000])
def test_starts_that_stopped_early_count_as_agreeing(n_rows):
    X, y, _ = lines(n_rows, [0.6, 0.4])
    assert fit(X, y, n_init=4).n_agreeing_starts_ == 4


def test_a_rare_level_that_the_sample_misses(backend):
    X, y, _ = lines(100_000, [0.6, 0.4])
    rare = np.zeros((len(y), 1))
    rare[1:21], y[1:21] = 1, y[1:21] + 300
    X = np.hstack([X, rare])
    options = {"categorical_features": [1], "backend": backend}
    expected = fit(X, y, init=[[4, 1, 300], [30, -1, 300]], n_init=1, **options)
    assert_allclose(fit(X, y, **options).params_, expected.params_, rtol=1e-6)


def test_slow_progress_is_not_taken_for_convergence():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 3000)
    y = rng.normal(np.where(rng.random(3000) < 0.85, x, 1.2 + 2 * x))
    model = fit(x[:, None], y)
    again = {"params": model.params_, "sigma": model.sigma_, "weights": model.weights_}
    further = fit(x[:, None], y, init=again, n_init=1, tol=1e-16)
    assert model.converged_
    assert 0 <= round(further.log_likelihood_ - model.log_likelihood_, 10) < 2e-8


@pytest.mark.parametrize("copies", [1, 5])
def test_a_few_collinear_points_do_not_win(copies):
    X, y, _ = lines(200, [0.5, 0.5])
    x = np.repeat(np.linspace(12, 18, 7), copies)
    X, y = np.vstack([X, x[:, None]]), np.append(y, 45 - 2 * x)
    model = search(X, y, 2)
    assert model.sigma_.min() > 2
    assert_allclose(np.sort(model.coef_[:, 0]), [-1, 1], atol=0.1)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_ties_in_a_rounded_y_do_not_win(scale):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, 500)
    y = np.round(rng.normal(np.where(rng.random(500) < 0.5, x, 4 - x), 0.8)) * scale
    model = search(x[:, None], y, 2)
    assert_allclose(model.sigma_ / scale, np.sqrt(0.8**2 + 1 / 12), atol=0.12)


@pytest.mark.parametrize("noise", [1e-3, 1e-8])
def test_a_large_tight_component_is_kept(noise, backend):
    X, y, _ = lines(400, [0.6, 0.4], noise=[4.0, noise] * 4)
    model = search(X, y, 2, backend=backend)
    assert model.converged_
    assert_allclose(model.sigma_, [4, noise], rtol=0.15)
    assert_allclose(model.params_[1], LINES[1], atol=noise)


@pytest.mark.parametrize("rounded", [False, True])
def test_an_exact_component_is_kept_with_a_warning(rounded):
    X, y, labels = lines(400, [0.6, 0.4])
    y = np.where(labels, 0.0, np.round(y) if rounded else y)
    with pytest.warns(DegenerateComponentWarning, match="Component 1 reached the floor"):
        model = search(X, y, 2)
    assert model.converged_
    assert model.sigma_[1] < 1e-9
    assert np.isnan(model.sigma_stderr_).tolist() == [False, True]
    assert_allclose(model.params_[1], 0, atol=1e-9)


def test_more_components_than_the_rows_hold():
    X, y, _ = lines(14, [1.0])
    with pytest.warns(DegenerateComponentWarning, match="collapsed onto a few rows"):
        model = fit(X, y, 4)
    assert model.params_.shape == (4, 2)
    assert np.isfinite([*model.params_.ravel(), *model.sigma_, model.log_likelihood_]).all()
    assert np.isfinite(model.predict(X)).all()


def test_components_that_coincide_have_no_standard_errors():
    X, y, _ = lines(200, [0.5, 0.5])
    with pytest.warns(DegenerateComponentWarning, match="cannot be determined"):
        model = fit(X, y, init=[[1, 1], [1, 1]], n_init=1)
    assert np.isnan(model.weights_stderr_).all()


def test_a_component_that_loses_all_its_rows_stays_finite_and_is_reported():
    X, y, _ = lines(200, [0.5, 0.5])
    start = {"params": [[4, 1], [30, -1], [1e4, 0]], "sigma": [4, 4, 4]}
    with pytest.warns(DegenerateComponentWarning, match="Component 2 collapsed"):
        model = fit(X, y, 3, init=start, n_init=1)
    assert model.weights_[2] < 1e-20
    assert_allclose(model.params_[:2], fit(X, y).params_, rtol=1e-6)
    assert_allclose(model.score(X, y) * 200, model.log_likelihood_)


def test_a_rate_that_overflows_on_another_component_s_row(backend):
    rng = np.random.default_rng(0)
    x, steep = rng.uniform(0, 3, 300), np.arange(300) % 3 == 0
    y = rng.poisson(np.where(steep, np.exp(2 * x), 3))
    x[1] = 1000.0
    options = {"family": "poisson", "backend": backend}
    model = fit(x[:, None], y, init=[[1.1, 0], [0, 2]], n_init=1, **options)
    assert (np.abs(model.params_ - [[np.log(3), 0], [0, 2]]) < 3 * model.stderr_).all()
    assert model.assign(x[:, None], y)[1] == 0
    assert model.predict_components([[1000.0]])[0, 1] == np.inf
    flat = model.predict([[1000.0]], responsibilities=[1, 0])
    assert_allclose(flat, np.exp(model.params_[0] @ [1, 1000]))
    with pytest.raises(ValueError, match="too large to draw a count"):
        model.sample(np.full((30, 1), 1000.0), random_state=0)


def test_a_constant_y():
    X, _, _ = lines(50, [1.0])
    with pytest.warns(DegenerateComponentWarning):
        assert_allclose(fit(X, np.full(50, 7.0)).predict(X), 7.0)


def test_student_components_ignore_outliers():
    X, y, _ = lines(400, [0.5, 0.5])
    y[:8] = np.random.default_rng(1).normal(0, 500, 8)
    model = search(X, y, 2, family="student_t")
    assert_allclose(np.sort(model.coef_[:, 0]), [-1, 1], atol=0.08)


def test_binary_outcomes_in_groups_of_a_large_table():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=12_000), rng.integers(800, size=12_000)
    bought = np.where(rng.logistic(np.where(group % 4, 1 - 2 * x, x - 1)) > 0, "yes", "no")
    model = fit(x[:, None], bought, 2, {"group": group}, family="logistic")
    assert model.classes_.tolist() == ["no", "yes"]
    assert (np.abs(model.params_ - [[1, -2], [-1, 1]]) < 3 * model.stderr_).all()
    assert (model.assign(x[:, None], bought, group=group) == (group % 4 == 0)).mean() > 0.98


def test_a_concomitant_that_separates_the_components():
    X, y, labels = lines(300, [0.6, 0.4])
    with pytest.warns(SeparationWarning):
        model = fit(X, y, 2, {"concomitant": labels}, membership="logit")
    assert not model.converged_
    assert np.isnan(model.membership_stderr_).all()
    assert np.isfinite(model.stderr_).all()


def test_selection_finds_three_lines():
    X, y, _ = segments(3)
    estimator = RegressionMixture(n_init=6, random_state=0)
    found = select_mixture(estimator, X, y, n_components=range(1, 5))
    table = found.table_
    assert found.best_.n_components == 3
    assert table["n_parameters"].tolist() == [3, 7, 11, 15]
    assert table["bic"][2] == found.best_.bic_ == table["bic"].min()
    assert_allclose(table["icl"], table["bic"] + 2 * table["entropy"])
    assert "K = 3 (best)" in repr(found)
    assert "K = 3 (best)" in found._repr_html_()
    assert not hasattr(estimator, "params_")
    with pytest.warns(UserWarning, match="largest n_components tried, 2, has the lowest ICL"):
        select_mixture(estimator, X, y, [2, 1], "icl", sample_weight=np.ones(300))


def test_a_narrow_line_that_is_there_by_chance_adds_no_component():
    X, y, _ = segments(3, seed=3)  # its highest optimum with four lines has the lower BIC
    assert search(X, y, 4).bic_ > fit(X, y, 3).bic_


def test_a_small_narrow_line_that_is_real_is_found():
    X, y, labels = lines(300, [0.475, 0.475, 0.05], noise=[4, 4, 0.2, 0] * 2)
    model = search(X, y, 3)
    assert (np.abs(model.params_[2] - LINES[2]) < 4 * model.stderr_[2]).all()
    assert model.sigma_[2] < 0.3
    assert ((model.assign(X, y) == 2) == (labels == 2)).all()


@pytest.mark.parametrize("seed", [1, 4, 7])
def test_small_components_of_ordinary_widths_are_ranked_by_likelihood(seed):
    rng = np.random.default_rng(seed)
    truth = {"params": [[0, 1], [3, -0.5], [1, 0.2]], "sigma": [0.6, 0.25, 0.15]}
    x, labels = rng.uniform(0, 4, 80), rng.choice(3, 80, p=[0.5, 0.3, 0.2])
    intercept, slope = np.transpose(truth["params"])[:, labels]
    X, y = x[:, None], rng.normal(intercept + slope * x, np.take(truth["sigma"], labels))
    expected = fit(X, y, 3, init=truth, n_init=1)
    assert search(X, y, 3).log_likelihood_ > expected.log_likelihood_ - 1e-6


def test_selection_names_an_unknown_argument():
    with pytest.raises(TypeError, match=r"^got an unexpected keyword argument 'groups'"):
        select_mixture(RegressionMixture(), *segments(2)[:2], groups=np.arange(200))


def test_selection_passes_over_collapsed_fits():
    X, y, _ = lines(14, [1.0])
    found = select_mixture(RegressionMixture(n_init=4, random_state=0), X, y, [1, 4])
    assert found.table_["degenerate"].tolist() == [False, True]
    assert found.best_.n_components == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"criterion": "r2"}, "criterion must be one of"),
        ({"n_components": 3}, "must list the numbers"),
        ({"n_components": [0, 1]}, "at least 1"),
        ({"estimator": RegressionMixture(init=LINES[:2])}, "init fixes the number"),
    ],
)
def test_bad_selections(arguments, message):
    X, y, _ = segments(2)
    with pytest.raises(ValueError, match=message):
        select_mixture(**{"estimator": RegressionMixture(), "X": X, "y": y} | arguments)


def test_a_column_so_small_that_an_emptied_component_s_sums_underflow():
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(600, 2)), rng.integers(3, size=600)
    y = rng.normal(np.array([0, 1, -1])[labels] + np.array([1, -1, 0.2])[labels] * X[:, 0], 0.5)
    expected = search(X, y, 3).log_likelihood_
    assert search(X * [1e-115, 1], y, 3).log_likelihood_ == pytest.approx(expected, abs=1e-4)
