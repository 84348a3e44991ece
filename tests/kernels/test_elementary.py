import numpy as np
import pytest

numba = pytest.importorskip("numba")
mpmath = pytest.importorskip("mpmath")

from fastreg._kernels.compiled.elementary import exp, log  # noqa: E402


@numba.njit(fastmath={"reassoc", "contract"})  # the caller's flags must not reach the callees
def evaluate(values, take_log):
    result = np.empty_like(values)
    for i in range(len(values)):
        result[i] = log(values[i]) if take_log else exp(values[i])
    return result


def worst_ulps(actual, function, values):
    with mpmath.workdps(40):
        exact = [function(value) for value in values]
        pairs = zip(actual, exact, strict=True)
        return max(abs(float(got - want)) / np.spacing(abs(float(want))) for got, want in pairs)


def test_exp_is_within_an_ulp_or_so():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.uniform(-708, 709, 500), rng.normal(size=500), [-708, 0, 709]])
    assert worst_ulps(evaluate(values, False), mpmath.exp, values) < 1.5


def test_exp_clips_and_keeps_nan():
    result = evaluate(np.array([-np.inf, -708.0, np.inf, 709.0, np.nan]), False)
    np.testing.assert_array_equal(result[[0, 2, 4]], [result[1], result[3], np.nan])


def test_log_is_within_a_few_ulps():
    rng = np.random.default_rng(0)
    values = np.concatenate(
        [np.exp(rng.uniform(-700, 700, 500)), 1 + 0.5 ** rng.uniform(0, 50, 500)]
    )
    assert worst_ulps(evaluate(values, True), mpmath.log, values) < 3
