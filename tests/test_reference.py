"""Public data sets, against answers certified by NIST or computed by R."""

import json

import numpy as np
import pytest

from fastreg import LinearRegression, LogisticRegression, PoissonRegression

CASES = """nist_norris nist_pontius nist_noint1 nist_longley nist_filip nist_wampler1 nist_wampler4
ols_petersen ols_weighted_schools logistic_birthwt logistic_grouped_menarche poisson_insurance
multinomial_housing firth_iris firth_endometrial""".split()
# Rounding Filip's powers leaves about eight digits, and R's multinomial fit has about six.
COEFFICIENT_TOLERANCES = {"nist_filip": 1e-7, "multinomial_housing": 1e-5}
STATISTICS = {"loglik": "log_likelihood", "nobs": "n_obs", "f": "f_statistic"}


def prepare(case, table, covariance, backend):
    """The estimator, and the arguments of its fit."""
    parameters = {"fit_intercept": case["intercept"], "degree": case.get("degree", 1)}
    arguments = {"X": np.column_stack([table[name] for name in case["x"]]), "y": table[case["y"]]}
    if "offset" in case:
        arguments["offset"] = table[case["offset"]]
    if "weights" in case and case["kind"] == "ols":
        arguments["sample_weight"] = table[case["weights"]]
    elif "weights" in case:
        arguments["trials"] = table[case["weights"]]
        arguments["y"] = np.round(arguments["y"] * arguments["trials"])
    if covariance in ("cluster", "cluster2"):
        arguments["cluster"] = [table[name] for name in np.atleast_1d(case[covariance])]
        covariance = "cluster"
    elif covariance == "hac":
        parameters["hac_lags"], covariance = case["hac_lags"], "HAC"
    if case["kind"] == "firth":
        parameters["firth"] = True
    kind = {"ols": LinearRegression, "poisson": PoissonRegression}.get(
        case["kind"], LogisticRegression
    )
    return kind(cov_type=covariance, backend=backend, **parameters), arguments


def test_every_case_but_the_mixtures_is_listed(reference_dir):
    cases = {path.stem: json.loads(path.read_text()) for path in reference_dir.glob("*.json")}
    assert {name for name, case in cases.items() if case["kind"] != "mixture"} == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_case(reference_dir, backend, name):
    case = json.loads((reference_dir / f"{name}.json").read_text())
    table = np.genfromtxt(reference_dir / f"{name}.csv", delimiter=",", names=True)
    expected = case["expected"]
    params, errors = expected.pop("params"), expected.pop("se")
    tolerance = COEFFICIENT_TOLERANCES.get(name, 1e-10 if name.startswith("nist") else 1e-8)
    zero = 1e-9 * (name == "nist_wampler1")  # its fit is exact

    for covariance in sorted(errors, key="nonrobust".__eq__):
        model, arguments = prepare(case, table, covariance, backend)
        model.fit(**arguments)
        np.testing.assert_allclose(model.params_, params, rtol=tolerance)
        np.testing.assert_allclose(
            model.stderr_, errors[covariance], rtol=max(tolerance, 1e-8), atol=zero
        )

    found = model.summary().to_dict()["statistics"]
    if case["kind"] == "ols":
        found["rss"] = model.sigma_**2 * model.df_resid_
    expected.pop("loglik_kernel", None)  # without the binomial coefficients, which we include
    for key, value in expected.items():
        assert found[STATISTICS.get(key, key)] == pytest.approx(value, rel=1e-8, abs=zero), key
