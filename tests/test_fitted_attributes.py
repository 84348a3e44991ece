"""Fitted attributes are declared, so that mypy knows them, and a fit sets them all or none."""

import dataclasses
import inspect
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import fastreg
from fastreg.exceptions import RankWarning

X = np.random.default_rng(0).normal(size=(80, 2))
Y = (X[:, 0] + np.random.default_rng(1).normal(size=80) > 0).astype(int)
MODELS = {
    "LinearRegression": {},
    "LogisticRegression": {},
    "PoissonRegression": {},
    "GeneralizedLinearRegression": {"family": "negative_binomial", "theta": 2.0},
    "BayesianLogisticRegression": {},
    "GradientDescentRegressor": {"max_iter": 2, "tol": None, "record_path": True},
    "GradientDescentClassifier": {"max_iter": 2, "tol": None},
    "RegressionMixture": {"n_components": 1},
}


def unfitted(name):
    return getattr(fastreg, name)(backend="numpy", **MODELS[name])


@pytest.mark.parametrize("name", MODELS)
def test_every_attribute_is_declared(name):
    model = unfitted(name).fit(X, Y)
    classes = [kind for kind in type(model).__mro__ if kind.__module__.startswith("fastreg")]
    declared = set(re.findall(r"(?m)^ +(\w+): .+ = ", "".join(map(inspect.getsource, classes))))
    assert vars(model).keys() - declared == {"_fitted_names"}


@pytest.mark.parametrize("name", MODELS)
def test_only_the_parameters_are_fields_of_a_users_dataclass(name):
    @dataclasses.dataclass(kw_only=True)
    class Mine(getattr(fastreg, name)):
        extra: int = 1

    assert dataclasses.asdict(Mine()) == Mine().get_params()
    assert "extra=1" in repr(Mine())


@pytest.mark.parametrize("name", MODELS)
def test_every_method_of_an_unfitted_model_says_so(name):
    model = unfitted(name)
    of_rows = (
        "predict predict_proba predict_log_proba decision_function predict_interval sample_proba "
        "marginal_effects responsibilities assign log_density predict_components sample"
    )
    calls = dict.fromkeys(of_rows.split(), (X,)) | {"score": (X, Y), "wald_test": ("x0",)}
    calls |= dict.fromkeys(("summary", "conf_int", "sample_params"), ())
    for method, arguments in calls.items():
        if hasattr(type(model), method):
            with pytest.raises(NotFittedError, match=name):
                getattr(model, method)(*arguments)


@pytest.mark.parametrize("name", ["LinearRegression", "LogisticRegression", "RegressionMixture"])
def test_a_warning_raised_as_an_error_leaves_the_earlier_fit(name):
    model = unfitted(name).fit(X, Y)
    before = dict(vars(model))
    with warnings.catch_warnings(action="error"), pytest.raises(RankWarning):
        model.fit(X[:, [0, 0, 1]], Y)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[key] is value for key, value in before.items())


def test_a_program_may_set_attributes():
    model = unfitted("LinearRegression").fit(X, Y)
    model.param_names_, model.stderr_, model.mine_ = np.array([*"abc"]), np.ones(3), 1
    table = model.summary().to_dict()["coefficients"]
    assert (table["name"], table["stderr"]) == ([*"abc"], [1, 1, 1])
    assert model.fit(X, Y).mine_ == 1


@pytest.mark.slow
def test_mypy_catches_a_misspelt_attribute(tmp_path):
    pytest.importorskip("mypy")
    lines = [f"fastreg.{name}().{result}" for name in MODELS for result in ("coef_", "coeff_")]
    (program := tmp_path / "program.py").write_text("\n".join(["import fastreg", *lines]))
    command = [sys.executable, "-m", "mypy", program]
    run = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False
    )
    errors = [line for line in run.stdout.splitlines() if ": error:" in line]
    assert len(errors) == len(MODELS), run.stdout + run.stderr
    assert all('has no attribute "coeff_"' in line for line in errors)
