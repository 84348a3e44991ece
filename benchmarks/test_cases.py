"""Hands each case of the registry to pytest-benchmark."""

from dataclasses import asdict

import pytest

from benchmarks.cases import CASES
from benchmarks.measure import in_its_process, measure, n_cores, prepare

SECONDS_PER_CASE = 1.0


class Replay:
    """A clock that moves by the rounds that another process has timed."""

    now = 0.0

    def read(self):
        return self.now

    def advance(self, rounds):
        self.now += next(rounds)


CLOCK = Replay()
RUNNABLE = [
    pytest.param(name, marks=[getattr(pytest.mark, group) for group in case.groups])
    for name, case in CASES.items()
    if case.fewest_cores <= n_cores()
]


@pytest.mark.benchmark(timer=CLOCK.read)
@pytest.mark.parametrize("name", RUNNABLE)
def test(name, benchmark, data_folder, pytestconfig):
    case = CASES[name]
    if not case.is_installed():
        pytest.skip(f"{case.contender} is missing")
    scale = pytestconfig.getoption("scale")
    workload, seconds = case.workload.stored(data_folder, scale), SECONDS_PER_CASE * min(scale, 1)
    result = in_its_process(measure, case, workload, prepare(case, workload), seconds)
    assert result.reached or case.role != "ours", f"wrong answer: the error is {result.error:.2g}"

    benchmark.group = case.job
    shape = workload.n_rows, workload.n_columns
    benchmark.extra_info.update(asdict(result), shape=shape)
    benchmark.pedantic(CLOCK.advance, (iter(result.seconds),), rounds=len(result.seconds))
