"""Every model's optimum and standard errors, against a likelihood written from the definitions."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from mixture_cases import CASES, Case, fit, free_parameters, log_joint, log_likelihood
from numpy.testing import assert_allclose
from scipy.special import entr, softmax

from fastreg import LinearRegression, PoissonRegression, RegressionMixture
from fastreg._mixture import information

each_case = pytest.mark.parametrize("name", CASES)
REFERENCES = ["tone", "no", "npreg", "npreg_grouped", "npreg_concomitant"]


@cache
def fitted(name):
    return CASES[name].fit()


def derivatives(model, data):
    """The log-likelihood's gradient and Hessian, by central differences."""
    theta, steps = free_parameters(model), free_parameters(model, "_stderr") / 300

    def rise(move):
        return log_likelihood(model, theta + move, *data) - level

    level, moves = log_likelihood(model, theta, *data), np.diag(steps)
    up, down = (np.array([rise(sign * move) for move in moves]) for sign in (1, -1))
    bends = up + down
    hessian = np.diag(bends)
    for i, j in zip(*np.tril_indices(len(theta), -1), strict=True):
        both = rise(moves[i] + moves[j]) + rise(-moves[i] - moves[j])
        hessian[i, j] = hessian[j, i] = (both - bends[i] - bends[j]) / 2
    return (up - down) / 2 / steps, hessian / np.outer(steps, steps)


@each_case
def test_the_fit_is_a_maximum_whose_hessian_gives_the_standard_errors(name):
    model, data = fitted(name), CASES[name].draw()
    theta, stderr = free_parameters(model), free_parameters(model, "_stderr")
    assert model.converged_
    assert_allclose(model.log_likelihood_, log_likelihood(model, theta, *data), rtol=1e-12)
    gradient, hessian = derivatives(model, data)
    covariance = np.linalg.inv(-hessian)
    assert gradient @ covariance @ gradient / 2 < 2e-8
    assert_allclose(stderr, np.sqrt(covariance.diagonal()), rtol=1e-4)
    scale = np.outer(stderr[:6], stderr[:6])
    assert_allclose(model.cov_ / scale, covariance[:6, :6] / scale, atol=1e-4)


@each_case
def test_criteria_count_every_parameter(name):
    model, data = fitted(name), CASES[name].draw()
    theta = free_parameters(model)
    joint, weights = log_joint(model, theta, *data)
    n_rows = data[2].get("sample_weight", np.ones(360)).sum()
    assert_allclose(model.aic_, 2 * len(theta) - 2 * model.log_likelihood_)
    assert_allclose(model.bic_, np.log(n_rows) * len(theta) - 2 * model.log_likelihood_)
    entropy = weights @ entr(softmax(joint, axis=1)).sum(axis=1)
    assert_allclose(model.icl_ - model.bic_, 2 * entropy, rtol=1e-5)


@each_case
def test_responsibilities_and_densities_follow_the_definitions(name):
    model, (X, y, arguments) = fitted(name), CASES[name].draw(seed=1)
    expected = log_likelihood(model, free_parameters(model), X, y, arguments)
    weights = arguments.get("sample_weight", np.ones(len(y)))
    assert_allclose(model.score(X, y, **arguments), expected / weights.sum())
    arguments.pop("sample_weight", None)
    joint, _ = log_joint(model, free_parameters(model), X, y, arguments)
    expected = softmax(joint, axis=1)[arguments.get("group", slice(None))]
    assert_allclose(model.responsibilities(X, y, **arguments), expected, atol=1e-12)
    assert (model.assign(X, y, **arguments) == expected.argmax(axis=1)).all()
    assert_allclose(model.log_density(X, y, **arguments).mean(), model.score(X, y, **arguments))


@each_case
def test_the_compiled_backend_agrees(name):
    pytest.importorskip("numba")
    model = CASES[name].fit(backend="numba", random_state=1)
    for suffix in ("", "_stderr"):
        expected = free_parameters(fitted(name), suffix)
        assert_allclose(free_parameters(model, suffix), expected, rtol=1e-4, atol=2e-5)


@each_case
def test_the_likelihood_never_falls(name):
    start = [[3.0, 0.0, 2.0], [2.5, 0.5, -2.0]]
    with pytest.warns(UserWarning) as caught:  # noqa: PT030 - a half-done fit may have other faults
        path = [CASES[name].fit(init=start, n_init=1, max_iter=n) for n in range(1, 7)]
    assert any("did not converge in 2 iterations" in str(note.message) for note in caught)
    assert [model.n_iter_ for model in path[:3]] == [1, 2, 3]
    assert (np.diff([model.log_likelihood_ for model in path]) >= 0).all()


@pytest.mark.parametrize("name", ["logit", "student t", "groups"])
def test_weights_are_repeated_rows(name):
    X, y, arguments = CASES[name].draw()
    counts = arguments.pop("sample_weight")
    rows = np.append(np.repeat(np.arange(len(y)), counts), [0, 1])
    arguments = {key: values[rows] for key, values in arguments.items()}
    y, arguments["sample_weight"] = y[rows], np.append(np.ones(counts.sum()), [0, 0])
    y[-2:] = 1e9
    model = fit(X[rows], y, 2, arguments, **CASES[name].parameters)
    assert_allclose(model.bic_, fitted(name).bic_)
    assert_allclose(model.stderr_, fitted(name).stderr_, rtol=1e-4)


def test_the_groups_scores_may_take_several_passes(monkeypatch):
    expected = fitted("groups").cov_
    monkeypatch.setattr(information, "_GROUP_VALUES", 1)
    assert_allclose(CASES["groups"].fit().cov_, expected, rtol=1e-9)


def test_the_error_of_a_mean_membership_is_the_delta_method():
    model, (_, y, arguments) = fitted("logit"), CASES["logit"].draw()
    _, hessian = derivatives(model, CASES["logit"].draw())
    Z = np.column_stack([np.ones(len(y)), arguments["concomitant"]])
    share, weights = 1 / (1 + np.exp(-Z @ model.membership_params_[1])), arguments["sample_weight"]
    slope = np.average(Z * (share * (1 - share))[:, None], axis=0, weights=weights)
    assert_allclose(model.weights_[1], np.average(share, weights=weights), rtol=1e-5)
    expected = np.sqrt(slope @ np.linalg.inv(-hessian)[-2:, -2:] @ slope)
    assert_allclose(model.weights_stderr_, expected, rtol=1e-4)


def test_one_component_is_the_plain_regression():
    X, y, _ = CASES["gaussian"].draw()
    model, plain = fit(X, y, 1), LinearRegression().fit(X, y)
    assert_allclose(model.params_[0], plain.params_)
    assert_allclose(model.stderr_[0], plain.stderr_ * np.sqrt(357 / 360))
    assert_allclose([model.bic_, model.icl_], plain.bic_)
    X, y, arguments = CASES["poisson"].draw()
    model = fit(X, y, 1, arguments, family="poisson")
    plain = PoissonRegression().fit(X, y, **arguments)
    assert_allclose([*model.stderr_[0], model.aic_], [*plain.stderr_, plain.aic_], rtol=1e-5)


def reference_fit(folder, name, **parameters):
    case = json.loads((folder / f"mixture_{name}.json").read_text())
    frame = pd.read_csv(folder / f"mixture_{name}.csv")
    arguments = {key: frame[case[key]] for key in ("group", "concomitant") if key in case}
    membership = "logit" if "concomitant" in case else "constant"
    model = RegressionMixture(membership=membership, **parameters)
    model.fit(frame[case["x"]], frame[case["y"]], **arguments)
    return model, case["expected"].get("ml", case["expected"])


@pytest.mark.parametrize("name", REFERENCES)
def test_the_optima_of_mixtools_and_flexmix(reference_dir, name):
    model, expected = reference_fit(reference_dir, name, random_state=0)
    assert model.log_likelihood_ == pytest.approx(expected["loglik"], abs=1e-7)
    ours, theirs = model.sigma_.argsort(), np.argsort(expected["sigma"])
    for key in ("params", "sigma", "weights"):
        found = getattr(model, f"{key}_")[ours]
        assert_allclose(found, np.array(expected[key])[theirs], rtol=1e-4, atol=1e-4)
    if "concomitant_params" in expected:
        assert_allclose(model.membership_params_, expected["concomitant_params"], atol=1e-3)


@pytest.mark.slow
def test_nearly_every_seed_finds_the_narrow_component_of_the_tone_data(reference_dir):
    fits = [reference_fit(reference_dir, "tone", random_state=seed) for seed in range(100)]
    assert sum(model.log_likelihood_ > best["loglik"] - 1e-6 for model, best in fits) >= 95


@pytest.mark.slow
def test_intervals_cover_the_truth():
    case, truth = Case(n_rows=1000), np.array([*Case.COEF.ravel(), 0.5, 0.7, 1 / (1 + np.exp(0.6))])
    models = [case.fit(seed, init=Case.COEF, n_init=1) for seed in range(400)]
    errors = [(free_parameters(one) - truth) / free_parameters(one, "_stderr") for one in models]
    # Each share has a standard error of 0.011.
    assert_allclose((np.abs(errors) < 1.96).mean(axis=0), 0.95, atol=0.035)
