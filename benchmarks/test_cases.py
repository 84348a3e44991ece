"""Hands each case of the registry to pytest-benchmark."""

import shutil
import subprocess
from dataclasses import asdict
from importlib.util import find_spec

import pytest

from benchmarks.cases import CASES
from benchmarks.measure import in_new_process, measure


class Replay:
    """A clock that moves by the rounds that another process has timed."""

    now = 0.0

    def read(self):
        return self.now

    def advance(self, rounds):
        self.now += next(rounds)


CLOCK = Replay()


def is_installed(case):
    if case.module:
        return find_spec(case.module.partition(".")[0]) is not None
    command = ["Rscript", "-e", f"quit(status = system.file(package = '{case.contender}') == '')"]
    return shutil.which("Rscript") and subprocess.call(command) == 0


@pytest.mark.benchmark(timer=CLOCK.read)
@pytest.mark.parametrize("name", CASES)
def test(name, benchmark, data_folder, pytestconfig):
    case = CASES[name]
    if not is_installed(case):
        pytest.skip(f"{case.contender} is missing")
    workload = case.workload.stored(data_folder, pytestconfig.getoption("scale"))
    if case.layout == "parquet":
        workload.parquet()  # here, or writing it would count towards the case's memory
    result = in_new_process(measure, case, workload)
    assert result.reached or case.role != "ours", f"wrong answer: the error is {result.error:.2g}"

    benchmark.group = case.job
    shape = workload.n_rows, workload.n_columns
    benchmark.extra_info.update(asdict(result), role=case.role, shape=shape)
    benchmark.pedantic(CLOCK.advance, (iter(result.seconds),), rounds=len(result.seconds))
