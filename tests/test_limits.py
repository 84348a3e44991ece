"""Jobs that cannot fit in memory are refused before they allocate."""

import sys

import numpy as np
import pytest

import fastreg
from fastreg import _memory as memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's limits")
X = np.random.default_rng(0).normal(size=(4000, 1))


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/jobs/mine", "jobs/mine/memory.max"),
        ("0::/jobs/mine", "jobs/memory.max"),
        ("4:memory:/docker/hidden", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_containers_limit_counts(tmp_path, monkeypatch, line, file):
    contents = {"proc/self/cgroup": f"3:cpu:/\n{line}\n", "sys/fs/cgroup/memory.max": "max\n"}
    for name, text in (contents | {f"sys/fs/cgroup/{file}": "200000000\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    with pytest.raises(ValueError, match=r"2,041 coefficients in the 0\.2 GB"):
        fastreg.LinearRegression().fit(X.T[:, :3000], [1.0])
    with pytest.raises(ValueError, match=r"500 classes .* 0\.2 GB"):
        fastreg.LogisticRegression().fit(X, np.arange(4000) % 500)
    with pytest.raises(ValueError, match=r"n_init=1,000,000 .* 0\.2 GB"):
        fastreg.RegressionMixture(n_init=10**6).fit(X, X[:, 0] ** 2)


@pytest.mark.parametrize("kind", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_a_limit_of_the_process_counts_less_what_is_mapped(monkeypatch, kind):
    import resource

    def limits(which):
        return (2**31 if which == getattr(resource, kind) else resource.RLIM_INFINITY,) * 2

    monkeypatch.setattr(resource, "getrlimit", limits)
    assert memory.usable_memory() < 2**31
    with pytest.raises(ValueError, match="that this process may use"):
        fastreg.LinearRegression().fit(np.ones((2, 7000)), [1.0, 2.0])


def test_absurd_counts_are_refused():
    with pytest.raises(ValueError, match="looks like an identifier"):
        fastreg.LogisticRegression().fit(X, [f"order {k}" for k in range(4000)])
    with pytest.raises(ValueError, match="n_init is 1,000,000,000; the limit"):
        fastreg.RegressionMixture(n_init=10**9).fit(X, X[:, 0])
    with pytest.raises(ValueError, match="limit"):
        fastreg.select_mixture(fastreg.RegressionMixture(), X, X[:, 0], range(1, 10**12))
    model = fastreg.BayesianLogisticRegression().fit(X, X[:, 0] > 0)
    with pytest.raises(ValueError, match="draws would take"):
        model.sample_params(10**14)
