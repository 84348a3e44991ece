"""`class_weight` is `sample_weight` by class, as in scikit-learn."""

import numpy as np
import pytest
from data_kinds import EAGER, LAZY, frame_of
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.utils.class_weight import compute_sample_weight

from fastreg import BayesianLogisticRegression, GradientDescentClassifier, LogisticRegression

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 2))
GRADE = np.array(["low", "mid", "top"])[np.digitize(RNG.logistic(X[:, 0]), [1, 2])]
RARE, WEIGHTS = GRADE == "top", RNG.integers(3, size=300)
KINDS = [LogisticRegression, BayesianLogisticRegression, GradientDescentClassifier]


@pytest.mark.parametrize("class_weight", ["balanced", {"top": 5, "low": 0.5}])
def test_it_is_scikit_learns(backend, class_weight):
    X_two, y = X[GRADE != "mid"], GRADE[GRADE != "mid"]
    peer = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10, class_weight=class_weight)
    model = LogisticRegression(alpha=1, class_weight=class_weight, backend=backend).fit(X_two, y)
    assert_allclose(model.predict_proba(X), peer.fit(X_two, y).predict_proba(X), atol=1e-7)
    assert model.score(X_two, y) == peer.score(X_two, y)
    expected = LogisticRegression(alpha=1).fit(X, GRADE, compute_sample_weight(class_weight, GRADE))
    assert_allclose(model.fit(X, GRADE).params_, expected.params_)


@pytest.mark.parametrize("kind", KINDS)
def test_it_multiplies_the_sample_weights(kind):
    options = {"alpha": 2.0} | (
        {"tol": 1e-9, "random_state": 0} if kind is GradientDescentClassifier else {}
    )
    factors = WEIGHTS.sum() / 2 / np.bincount(RARE, WEIGHTS)
    expected = kind(**options).fit(X, RARE, WEIGHTS * factors[RARE * 1]).params_
    for class_weight in ("balanced", dict(enumerate(factors))):
        model = kind(**options, class_weight=class_weight).fit(X, RARE, WEIGHTS)
        assert_allclose(model.params_, expected, atol=1e-6)


@pytest.mark.parametrize("kind", EAGER + LAZY)
def test_errors_in_every_kind_of_frame(kind):
    frame = frame_of(kind, {"u": X[:, 0], "v": X[:, 1], "y": np.where(RARE, "yes", "no")})
    expected = LogisticRegression(cov_type="HC1").fit(
        X, RARE, compute_sample_weight("balanced", RARE)
    )
    model = LogisticRegression(class_weight="balanced").fit(frame, "y")
    assert "class_weight" in str(model.summary())
    assert_allclose(model.with_covariance(frame, "y", cov_type="HC1").stderr_, expected.stderr_)
    assert_allclose(model.deviance_, expected.deviance_)
    assert_allclose(model.null_deviance_, expected.null_deviance_)


@pytest.mark.parametrize("kind", KINDS[1:])
def test_updates_take_a_dict(kind):
    options = {"shuffle": False} if kind is GradientDescentClassifier else {}
    model, expected = kind(**options, class_weight={True: 4}), kind(**options)
    for rows in np.split(np.arange(300), [200, 299]):
        model.partial_fit(X[rows], RARE[rows])
        expected.partial_fit(X[rows], RARE[rows], sample_weight=1 + 3 * RARE[rows])
    assert_allclose(model.params_, expected.params_)
    with pytest.raises(ValueError, match="compute_class_weight"):
        model.set_params(class_weight="balanced").partial_fit(X, RARE)


@pytest.mark.parametrize(
    ("class_weight", "roles", "message"),
    [
        ("auto", {}, "must be None"),
        ({"yes": 2}, {}, "key 'yes', which is not among"),
        ({True: 0}, {}, "above 0"),
        ({True: np.nan}, {}, "above 0"),
        ("balanced", {"trials": 3}, "cannot be used with trials"),
    ],
)
def test_bad_class_weights_are_named(class_weight, roles, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(class_weight=class_weight).fit(X, RARE, **roles)
