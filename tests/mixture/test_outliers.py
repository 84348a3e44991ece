"""The uniform component, against a likelihood that is written from its definition."""

from functools import cache

import numpy as np
import pytest
from mixture_cases import CASES, LINES, Case, fit, free_parameters, lines
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import entr, expit, logsumexp, softmax

from fastreg import RegressionMixture, select_mixture
from fastreg._kernels.reference import mixture as reference

QUICK = ["gaussian", "poisson", "logit", "groups"]


def draw(name, seed=0):
    """A case's rows, of which one in ten is a gross error."""
    (X, y, arguments), rng = CASES[name].draw(seed), np.random.default_rng(seed + 100)
    if "trials" in arguments:
        arguments["trials"] = arguments["trials"] * 4
        errors, y = rng.integers(arguments["trials"] + 1), y * 4
    else:
        errors = (
            rng.integers(150, size=len(y)) if y.dtype.kind == "i" else rng.uniform(-40, 40, 360)
        )
    return X, np.where(rng.random(len(y)) < 0.1, errors, y), arguments


@cache
def fitted(name, backend="numpy"):
    X, y, arguments = draw(name)
    options = {"init": Case.COEF, "n_init": 1, "backend": backend} | CASES[name].parameters
    return fit(X, y, 2, arguments, outliers=True, **options)


def estimates(model, suffix=""):
    """As `free_parameters`, and then the outliers' weight, as the summary shows it."""
    table = model.summary().to_dict()["coefficients"]
    gross = table["stderr" if suffix else "estimate"][table["name"].index("Outliers")]
    return np.append(free_parameters(model, suffix), gross)


def definition(model, theta, X, y, arguments):
    """The log-likelihood, and each row's responsibilities."""
    n_sigmas = hasattr(model, "sigma_") * (2 - model.equal_variance)
    coef, sigma, rest, (gross,) = np.split(theta, [6, 6 + n_sigmas, -1])
    offset, trials = (np.reshape(arguments.get(key, 0), (-1, 1)) for key in ("offset", "trials"))
    eta, y = np.column_stack([np.ones(len(X)), X]) @ coef.reshape(2, 3).T + offset, y[:, None]
    density, width = {
        "gaussian": lambda: (stats.norm.pdf(y, eta, sigma), np.ptp(y)),
        "student_t": lambda: (stats.t.pdf(y, 4, eta, sigma), np.ptp(y)),
        "poisson": lambda: (stats.poisson.pmf(y, np.exp(eta)), np.ptp(y) + 1),
        "logistic": lambda: (stats.binom.pmf(y, trials, expit(eta)), trials + 1),
    }[model.family]()
    either = (1 - gross) * density + gross / width
    second = np.full(len(y), rest[0] / (1 - gross))
    if model.membership == "logit":
        second = expit(rest[0] + rest[1] * arguments["concomitant"])
    prior = np.log([1 - second, second]).T
    if model.membership == "local":
        for k, (*mean, a, b, c) in enumerate(rest[1:].reshape(2, 5)):
            u, v = (X - mean).T
            distance = (c * u * u - 2 * b * u * v + a * v * v) / (a * c - b * b)
            prior[:, k] -= distance / 2 + np.log(2 * np.pi * np.sqrt(a * c - b * b))
    weights = arguments.get("sample_weight", np.ones(len(y)))
    joint, codes = prior + np.log(either), slice(None)
    if "group" in arguments:
        _, first, codes = np.unique(arguments["group"], return_index=True, return_inverse=True)
        sums = [np.bincount(codes, weights * np.log(column)) for column in either.T]
        joint, weights = prior[first] + np.transpose(sums), np.ones(len(first))
    clean = softmax(joint, axis=1)[codes] * (1 - gross) * density / either
    return weights @ logsumexp(joint, axis=1), np.column_stack([clean, 1 - clean.sum(axis=1)])


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in CASES],
)
def test_the_fit_is_a_maximum_whose_hessian_gives_the_standard_errors(name):
    model, data = fitted(name), draw(name)
    theta, stderr = estimates(model), estimates(model, "_stderr")
    level = definition(model, theta, *data)[0]
    assert model.converged_
    assert_allclose(model.log_likelihood_, level, rtol=1e-11)
    assert_allclose(model.weights_.sum() + model.outlier_weight_, 1)
    assert_allclose(model.aic_, 2 * len(theta) - 2 * level)

    def rise(move):
        return definition(model, theta + move * stderr / 300, *data)[0] - level

    moves = np.eye(len(theta))
    up, down = (np.array([rise(sign * move) for move in moves]) for sign in (1, -1))
    bends = up + down
    hessian = np.diag(bends)
    for i, j in zip(*np.tril_indices(len(theta), -1), strict=True):
        both = rise(moves[i] + moves[j]) + rise(-moves[i] - moves[j])
        hessian[i, j] = hessian[j, i] = (both - bends[i] - bends[j]) / 2
    assert_allclose((up - down) * 150, 0, atol=2e-4)
    assert_allclose(np.linalg.inv(-hessian * 300**2).diagonal(), 1, rtol=2e-4)


@pytest.mark.parametrize("name", CASES)
def test_responsibilities_labels_and_scores(name):
    model, (X, y, arguments) = fitted(name), draw(name)
    level, expected = definition(model, estimates(model), X, y, arguments)
    weights = arguments.get("sample_weight", np.ones(len(y)))
    assert_allclose(model.score(X, y, **arguments), level / weights.sum())
    if "group" not in arguments:
        entropy = weights @ entr(expected.clip(0)).sum(axis=1)
        assert_allclose(model.icl_ - model.bic_, 2 * entropy, rtol=1e-4)
    arguments.pop("sample_weight", None)
    expected = definition(model, estimates(model), X, y, arguments)[1]
    assert_allclose(model.responsibilities(X, y, **arguments), expected, atol=1e-12)
    assert_array_equal(model.assign(X, y, **arguments), np.array([0, 1, -1])[expected.argmax(1)])
    assert_allclose(model.responsibilities(X, **arguments)[:, 2], model.outlier_weight_)


@pytest.mark.parametrize("name", QUICK)
def test_the_compiled_backend_agrees(name):
    pytest.importorskip("numba")
    for suffix in ("", "_stderr"):
        found, expected = (estimates(fitted(name, each), suffix) for each in ("numba", "numpy"))
        assert_allclose(found, expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(("n_components", "reach"), [(1, 1e9), (3, 300)])
def test_the_lines_are_found_among_gross_errors(n_components, reach):
    X, y, _ = lines(600, np.full(n_components, 1 / n_components))
    y[:60] = np.random.default_rng(100).uniform(-reach, reach, 60)
    model = fit(X, y, n_components, outliers=True, n_init="auto")
    assert_allclose(np.sort(model.coef_[:, 0]), np.sort(LINES[:n_components, 1]), atol=0.1)
    assert_allclose(model.sigma_, 4, rtol=0.2)
    assert model.outlier_weight_ == pytest.approx(0.1, abs=0.02)
    assert model.assign([[20.0]], [1e12]) == -1
    mean = model.predict_components(X) @ model.weights_ / model.weights_.sum()
    assert_allclose(model.predict(X), mean)
    assert_allclose(model.predict(X, responsibilities=model.responsibilities(X)), mean)
    assert np.isfinite(model.predict(X, responsibilities=model.responsibilities(X, y))).all()


def test_without_gross_errors_it_is_the_plain_fit():
    X, y, labels = lines(400, [0.6, 0.4])
    model, plain = (fit(X, y, outliers=each, init=labels, n_init=1) for each in (True, False))
    assert model.outlier_weight_ == 0
    assert_allclose(free_parameters(model), free_parameters(plain), rtol=1e-5)
    assert_allclose(free_parameters(model, "_stderr"), free_parameters(plain, "_stderr"), rtol=1e-4)
    assert_allclose(model.bic_, plain.bic_ + np.log(400))
    assert not hasattr(plain, "outlier_weight_")


def test_an_offset_and_rows_without_weight_leave_the_range_alone():
    X, y, _ = draw("gaussian")
    offset, weights = 100 * X[:, 0], np.append(np.ones(360), 0)
    arguments = {"offset": np.append(offset, 0), "sample_weight": weights}
    X, y = X[np.arange(361) % 360], np.append(y + offset, 1e6)
    model = fit(X, y, 2, arguments, outliers=True, init=Case.COEF, n_init=1)
    assert_allclose(estimates(model), estimates(fitted("gaussian")), rtol=1e-4)


@pytest.mark.parametrize("grouped", [False, True])
def test_levels_give_the_fit_of_their_dummies(grouped, monkeypatch):
    monkeypatch.setattr(
        reference, "_MOST_DUMMIES", 0
    )  # the scores stay sparse, as with many levels
    pandas = pytest.importorskip("pandas")
    X, y, arguments = draw("groups" if grouped else "gaussian")
    codes = np.arange(360) % 3
    frame = pandas.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": np.array(list("pqr"))[codes]})
    dummies, start = (
        np.column_stack([X, codes == 1, codes == 2]),
        np.pad(Case.COEF, [(0, 0), (0, 2)]),
    )
    dense = fit(dummies, y, 2, arguments, outliers=True, init=start, n_init=1)
    model = fit(frame, y, 2, arguments, outliers=True, init=dense, n_init=1)
    assert_allclose(estimates(model, "_stderr"), estimates(dense, "_stderr"), rtol=1e-4)


def test_draws_include_gross_errors():
    model, (X, y, _) = fitted("gaussian"), draw("gaussian")
    drawn = model.sample(np.zeros((20_000, 2)), random_state=0)
    expected = model.outlier_weight_ * (y.max() - 10) / np.ptp(y)
    assert np.mean(drawn > 10) == pytest.approx(expected, abs=0.005)
    with pytest.raises(ValueError, match="inf"):
        model.responsibilities(X, np.append(y[1:], np.inf))


@pytest.mark.slow
def test_bic_does_not_spend_a_component_on_gross_errors():
    X, y, _ = draw("gaussian")
    estimator = RegressionMixture(outliers=True, n_init=6, random_state=0, backend="numpy")
    assert select_mixture(estimator, X, y, n_components=[1, 2, 3]).best_.n_components == 2


def test_refusals():
    X, y, _ = lines(100, [0.6, 0.4])
    with pytest.raises(ValueError, match="neither value is a gross error"):
        fit(X, y > 10, 2, {"group": np.arange(100) // 10}, family="logistic", outliers=True)
    with pytest.raises(ValueError, match="y is constant"):
        fit(X, 0 * y, outliers=True)
    with pytest.raises((TypeError, ValueError), match="outliers must be"):
        fit(X, y, outliers=0.1)


@pytest.mark.parametrize("error", [1e6, 1e9])
@pytest.mark.parametrize("grouped", [False, True])
def test_gross_errors_among_the_labelled_rows_do_not_spoil_the_start(error, grouped):
    rng = np.random.default_rng(0)
    group, X = rng.integers(30, size=600), rng.normal(size=(600, 2))
    labels, is_gross = group % 3, np.arange(600) < 10
    y = rng.normal(np.array([0, 1, -1])[labels] + np.array([1, -1, 0.2])[labels] * X[:, 0], 0.5)
    y[is_gross] = error
    found, expected = (
        RegressionMixture(3, outliers=True, init=init).fit(X, y, group=group if grouped else None)
        for init in (labels, np.where(is_gross, -1, labels))
    )
    assert found.log_likelihood_ == pytest.approx(expected.log_likelihood_, abs=1e-4)
    assert found.outlier_weight_ == pytest.approx(10 / 600, rel=0.01)
