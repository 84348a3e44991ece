"""The diagonal posterior."""

import copy
import tracemalloc
import warnings

import numpy as np
import pytest
from data_kinds import EAGER, LAZY, computed, frame_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import log_loss
from wide_data import batches, clicks

from fastreg import BayesianLogisticRegression, LogisticRegression
from fastreg._bayes import diagonal
from fastreg.exceptions import ConvergenceWarning

X, Y, _ = clicks(0, 3000, (40, 10, 3))
RNG = np.random.default_rng(0)
TABLE = {
    "advert": RNG.choice(list("abcdef"), 600),
    "price": RNG.normal(5, 1, 600),
    "device": RNG.choice(["phone", "desktop"], 600),
}
TABLE["y"] = RNG.logistic(TABLE["price"] - 6 + (TABLE["advert"] == "b")) > 0


def model_of(**options):
    return BayesianLogisticRegression(**{"covariance": "diagonal", "alpha": 2.0} | options)


def test_it_is_the_stationary_point_of_the_variational_bound(backend):
    columns = X[:, :50]
    model = model_of(fit_intercept=False, prior_mean=-0.3, backend=backend).fit(columns, Y)
    mean, variance, squares = model.params_, model.stderr_**2, columns.power(2)
    z = np.linspace(-9, 9, 181)[:, None]
    density = np.exp(-(z[:, 0] ** 2) / 2) / np.exp(-(z**2) / 2).sum()
    eta = columns @ mean + z * np.sqrt(squares @ variance)
    assert_allclose(columns.T @ (Y - density @ expit(eta)), 2 * (mean + 0.3), atol=1e-5)
    assert_allclose(2 + squares.T @ (density @ (expit(eta) * expit(-eta))), 1 / variance, 1e-5)
    divergence = (2 * (mean + 0.3) ** 2 + 2 * variance - 1 - np.log(2 * variance)).sum() / 2
    bound = (density @ (Y * eta - np.logaddexp(0, eta))).sum() - divergence
    assert model.log_evidence_ == pytest.approx(bound, abs=1e-5)


def test_order_counts_weights_and_repeated_entries_do_not_matter(backend):
    expected, order = model_of().fit(X, Y), np.argsort(Y)
    cells, first, which = np.unique(X.indices.reshape(-1, 3), True, True, axis=0)
    counts, trials = np.bincount(which.ravel(), Y), np.bincount(which.ravel())
    halves = sparse.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr), X.shape)
    assert len(cells) < 1000
    for model in (
        model_of(backend=backend).fit(X[order], Y[order]),
        model_of(backend=backend).fit(X[np.r_[:3000, :3000]], np.tile(Y, 2), sample_weight=0.5),
    ):
        assert_allclose(model.params_, expected.params_, atol=1e-5)
        assert_allclose(model.stderr_, expected.stderr_, 1e-5)
    for model in (
        model_of(backend=backend).fit(X[first], counts, trials=trials),
        model_of(backend=backend).fit(halves, Y),
    ):
        assert_allclose(model.params_, expected.params_, atol=1e-5)
        assert_allclose(model.stderr_, expected.stderr_, 1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_stream_predicts_as_well_as_the_batch_fits(seed):
    columns, y, _ = clicks(seed, 16_000)
    (seen, outcomes), (new, later) = batches(columns, y, 12_000)
    stream = model_of(alpha=3.0)
    for batch in batches(seen, outcomes, 1000):
        stream.partial_fit(*batch)
    full = BayesianLogisticRegression(alpha=3.0).fit(seen, outcomes)
    ridge = LogisticRegression(alpha=3.0).fit(seen, outcomes)
    assert (
        log_loss(later, stream.predict_proba(new))
        < log_loss(later, ridge.predict_proba(new)) + 0.003
    )
    deviation = np.diff(full.predict_interval(new, 0.6827)).mean() / 2
    assert np.abs(stream.predict_proba(new) - full.predict_proba(new)).mean() < deviation / 3


def test_many_terms_are_solved_in_parts_that_mix_sorted_rows(monkeypatch):
    order, expected = np.argsort(Y), model_of().fit(X, Y).predict_proba(X)
    monkeypatch.setattr(diagonal, "_MOST_TERMS", 45)
    found = (
        model_of()
        .fit(X[order[::3]], Y[order[::3]])
        .partial_fit(X[np.delete(order, np.s_[::3])], Y[np.delete(order, np.s_[::3])])
    )
    assert 0 < np.abs(found.predict_proba(X) - expected).mean() < 0.01


@pytest.mark.parametrize("kind", EAGER + LAZY)
def test_every_kind_of_frame(kind):
    expected, frame = model_of().fit(TABLE, "y"), frame_of(kind, TABLE)
    model = model_of().fit(frame, "y")
    assert_allclose(model.params_, expected.params_, atol=1e-6)
    limits = computed(model.predict_interval(frame), ["lower", "upper"])
    assert_allclose(limits, expected.predict_interval(TABLE), atol=1e-6)


def test_intervals_follow_the_covariance_and_ignore_an_origin():
    model = model_of().fit(TABLE, "y")
    row = np.isin(model.param_names_, ["Intercept", "advert[b]", "device[phone]"]) * 1.0
    row[model.param_names_ == "price"] = 7.0
    deviation = np.sqrt(row @ model.cov_ @ row)
    request = {"advert": "b", "price": 7.0, "device": "phone"}
    expected = expit(row @ model.params_ + 1.959963984540054 * deviation * np.array([-1, 1]))
    assert_allclose(model.predict_interval(request)[0], expected)
    assert_allclose(np.sqrt(model.cov_.diagonal()), model.stderr_)
    far = model_of().fit(TABLE | {"price": TABLE["price"] + 1.7e9}, "y")
    assert_allclose(far.predict_interval(request | {"price": 1.7e9 + 7})[0], expected, 1e-5)


def test_a_level_that_is_not_seen_returns_to_its_prior_step_by_step():
    options = {"fit_intercept": False, "forgetting": 0.9, "prior_mean": {"advert": 0.4}}
    model = model_of(**options).fit({"advert": ["a", "b"], "y": [30, 2]}, "y", trials=40)
    mean, precision = model.params_[0], model.stderr_[0] ** -2
    for steps in (1, 2.5, 0, 3):
        model.partial_fit({"advert": ["b", "c"], "y": [1, 1]}, "y", trials=9, steps=steps)
    kept = 0.9**6.5
    expected = kept * precision + (1 - kept) * 2
    assert model.stderr_[0] ** -2 == pytest.approx(expected)
    assert model.params_[0] == pytest.approx(
        (kept * precision * mean + (1 - kept) * 0.8) / expected
    )
    model.partial_fit({"advert": "b", "y": 1}, "y", trials=9, steps=1e300)
    assert_allclose([model.params_[[0, 2]], model.stderr_[[0, 2]] ** -2], [[0.4, 0.4], [2, 2]])


def test_new_levels_join_as_if_they_had_been_there_without_rows():
    formula, alpha = "y ~ advert * device + price:advert", {"advert": 3.0}
    first = np.isin(TABLE["advert"], list("abc")) & (TABLE["device"] == "desktop")
    late = model_of(formula=formula, alpha=alpha).fit({k: v[first] for k, v in TABLE.items()})
    early = model_of(formula=formula, alpha=alpha).fit(TABLE, sample_weight=first * 1.0)
    for model in (late, early):
        model.partial_fit({k: v[~first] for k, v in TABLE.items()})
    assert_array_equal(late.param_names_, early.param_names_)
    assert_array_equal(late.alpha_, early.alpha_)
    assert_allclose(late.params_, early.params_, atol=1e-5)


def test_a_confident_posterior_yields_to_a_batch_that_contradicts_it():
    model = (
        model_of().fit([[0.0]], [9990], trials=[10_000]).partial_fit([[0.0]], [10], trials=[1e7])
    )
    assert model.converged_
    assert model.predict_proba([[0.0]])[0, 1] < 1e-4


def test_a_first_batch_without_a_success_does_not_spoil_the_next():
    model = model_of().partial_fit([[0.0]], [0], trials=[1000])
    assert model.predict_proba([[0.0]])[0, 1] < 0.01
    assert model.partial_fit([[0.0]], [20], trials=[1000]).predict_proba([[0.0]])[
        0, 1
    ] == pytest.approx(0.02, abs=0.011)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 20])
@pytest.mark.parametrize("seed", range(3))
def test_separable_first_rows_in_natural_units_do_not_spoil_a_stream(seed, size):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(2400, 3))
    y = rng.logistic(z @ rng.normal(size=3) - 1) > 0
    columns, stream = z * [12, 2e4, 1] + [40, 5e4, 0], model_of(alpha=0.1)
    for batch in batches(columns[:400], y[:400], size):
        stream.partial_fit(*batch)
    full = BayesianLogisticRegression().fit(columns[:400], y[:400])
    ours, best = (log_loss(y[400:], each.predict_proba(columns[400:])) for each in (stream, full))
    assert ours < best + 0.1


def test_an_outlier_does_not_flatten_its_coefficient():
    x = np.append(TABLE["price"] - 5, 1e6)[:, None]
    y, options = np.append(TABLE["y"], True), {"alpha": 0.1, "fit_intercept": False}
    expected = model_of(**options).fit(x[:-1], y[:-1])
    assert_allclose(model_of(**options).fit(x, y).params_, expected.params_, 0.1)
    assert_allclose(copy.copy(expected).partial_fit(x[-1:], y[-1:]).params_, expected.params_, 0.01)


def test_alpha_is_learned_from_all_the_rows_at_once(monkeypatch):
    expected = model_of(alpha="auto").fit(X, Y).alpha_
    monkeypatch.setattr(diagonal, "_MOST_TERMS", 45)
    assert model_of(alpha="auto").fit(X, Y).alpha_ == expected


def test_alpha_maximises_the_bound_or_says_that_nothing_does():
    model = model_of(alpha="auto").fit(X, Y)
    for factor in (0.9, 1.1):
        assert model_of(alpha=factor * model.alpha_).fit(X, Y).log_evidence_ < model.log_evidence_
    with pytest.warns(ConvergenceWarning, match="no upper limit"):
        model_of(alpha="auto").fit([[0], [0], [1], [1]], [0, 1, 0, 1])


def test_a_failed_update_and_a_copy_change_nothing():
    model, rows = model_of(forgetting=0.9).fit(TABLE, "y"), TABLE | {"advert": "new"}
    with pytest.raises(ValueError, match=r"price.* infinity"):
        model.partial_fit(rows | {"price": np.inf}, "y")
    with warnings.catch_warnings(action="error"), pytest.raises(ConvergenceWarning):
        model.set_params(max_iter=1, tol=0).partial_fit(rows, "y")
    model.set_params(max_iter=100, tol=1e-8)
    copy.copy(model).partial_fit(rows | {"advert": "other"}, "y").partial_fit(rows, "y")
    untouched = model_of(forgetting=0.9).fit(TABLE, "y")
    for each in (model, untouched):
        each.partial_fit(rows, "y")
    assert_array_equal(model.param_names_, untouched.param_names_)
    assert_array_equal([model.params_, model.stderr_], [untouched.params_, untouched.stderr_])
    with pytest.raises(ValueError, match="covariance was 'diagonal'"):
        model.set_params(covariance="full").partial_fit(rows, "y")


def test_an_update_and_a_draw_allocate_nothing_as_long_as_the_model():
    wide = sparse.csr_array((X.data, X.indices * 19_000, X.indptr), (3000, 1 << 20))
    model = model_of(forgetting=0.99, backend="numpy").fit(wide, Y)
    tracemalloc.start()
    for rows in batches(wide[:300], Y[:300], 100):
        model.partial_fit(*rows).predict_interval(wide[:9]), model.sample_proba(wide[:9])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 << 20  # four bytes for each column are reserved, but not touched
    assert model.stderr_[-1] == pytest.approx(2**-0.5)
    with pytest.raises(ValueError, match="stderr_ has"):
        model.cov_  # noqa: B018
