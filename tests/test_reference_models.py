"""Generalised linear models of public tables, against R's glm, MASS, statmod and sandwich."""

import json

import pytest
from numpy.testing import assert_allclose

import fastreg

pd = pytest.importorskip("pandas")

GENERALISED = """gamma_wages gaussian_log_houses negative_binomial_quine probit_swiss
quasipoisson_ships tweedie_cards""".split()


def read_case(reference_dir, name):
    path = reference_dir / "models" / name
    table = pd.read_csv(path.with_suffix(".csv"))
    return json.loads(path.with_suffix(".json").read_text()), table


@pytest.mark.parametrize("name", GENERALISED)
def test_a_generalised_model(reference_dir, backend, name):
    case, table = read_case(reference_dir, name)
    expected, kind = case["expected"], getattr(fastreg, case["estimator"])
    model = kind(backend=backend, **case["parameters"]).fit(table, **case["fit"])

    def in_order(values):
        return [values[name] for name in model.param_names_]

    assert set(model.param_names_) == set(expected["params"])
    assert_allclose(model.params_, in_order(expected["params"]), rtol=1e-7)
    assert_allclose(model.pvalues_, in_order(expected["pvalues"]), rtol=1e-5)
    for attribute, value in expected["attributes"].items():
        assert getattr(model, attribute) == pytest.approx(value, rel=1e-7), attribute
    for cov_type, stderr in expected["stderr"].items():
        other = model.with_covariance(table, cov_type=cov_type, **case["fit"])
        assert_allclose(other.stderr_, in_order(stderr), rtol=1e-7)
