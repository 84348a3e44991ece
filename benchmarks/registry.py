"""What `cases.py` declares: the cases that are timed, and the figures that are made of them.

A job is one task on one data set. A case is a contender doing a job, and is named `job-contender`.
"""

import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib.util import find_spec

from benchmarks.answers import BestLines, Optimum, Recomputed
from benchmarks.results import Run
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Case:
    contender: str
    module: str | None  # imported before the clock starts; None for R
    call: Callable  # takes `(X, y, **options)` and returns an `Answer`
    options: dict = field(default_factory=dict)
    check: Optimum | BestLines | Recomputed = field(default_factory=Optimum)
    layout: str = "c"
    given: Callable[[Workload], dict] | None = None  # further arguments, which depend on the data
    fitted: bool = False  # `options` describe a model, which is fitted first and passed to `call`
    blas_threads: int | None = None  # all the cores by default
    role: str = "rival"  # or "ours", or "approximate": a peer that has a race of its own
    tolerance: float | None = None  # where the search for the loosest `tol` starts
    rounds: tuple[int, int] = (2, 200)  # the fewest and the most, the checked one included
    serial_share: bool = False  # whether to measure it too
    fewest_cores: int = 1
    job: str = ""
    workload: Workload | None = None
    groups: tuple[str, ...] = ()  # markers, for running a part of the suite

    @property
    def name(self):
        return f"{self.job}-{self.contender}"

    def is_installed(self):
        if self.module:
            return find_spec(self.module.partition(".")[0]) is not None
        test = f"quit(status = system.file(package = '{self.contender}') == '')"
        return bool(shutil.which("Rscript")) and subprocess.call(["Rscript", "-e", test]) == 0


def number(value):
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def times(ratio):
    if ratio >= 9.95:
        return f"{ratio:,.0f}×"
    return f"{ratio:.1f}×" if ratio >= 2 else f"{ratio:.2f}×"


def speed_up(ratio):
    return times(ratio) + " (the peer wins)" * (ratio < 1)


def duration(seconds):
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(1000 * seconds)} ms"


@dataclass(frozen=True)
class Figure:
    """A cell of a table, and its target if it has one."""

    section: str
    row: str
    column: str
    value: Callable[[Run], float | str]
    show: Callable[..., str] = times
    at_least: float | None = None
    at_most: float | None = None


@dataclass(frozen=True)
class Race:
    section: str
    task: str
    job: str
    peers_job: str  # the same job, unless its peers solve a simpler problem
    role: str

    @property
    def workload(self):
        return CASES[f"{self.job}-fastreg"].workload

    @property
    def title(self):
        return f"{self.task}, {self.workload.shape}"

    def rival(self, run):
        return fastest_peer(run, self.peers_job, self.role)

    def rival_title(self, run):
        return PEER_TITLES[self.rival(run)]

    def rival_seconds(self, run):
        return run.seconds(self.peers_job, self.rival(run))

    def ratio(self, run):
        return self.rival_seconds(run) / run.seconds(self.job)


CASES: dict[str, Case] = {}
FIGURES: list[Figure] = []
RACES: list[Race] = []
PEER_TITLES = {
    "bayesianbandits": "bayesianbandits",
    "fixest": "fixest",
    "flexmix": "flexmix",
    "glmnet": "glmnet",
    "glum": "glum",
    "intelex": "scikit-learn-intelex",
    "intelex_default": "scikit-learn-intelex",
    "liblinear": "liblinear",
    "numpy": "NumPy",
    "polars_ds": "polars-ds",
    "sklearn": "scikit-learn",
    "sklearn_default": "scikit-learn",
    "sklearn_lbfgs": "scikit-learn",
    "sklearn_newton": "scikit-learn",
}


def add(job, workload, *cases, **changes):
    for case in cases:
        case = replace(case, job=job, workload=workload, groups=(), **changes)
        CASES[case.name] = case


def figure(*arguments, **keywords):
    FIGURES.append(Figure(*arguments, **keywords))


def fastest_peer(run, job, role="rival"):
    peers = [case.contender for case in CASES.values() if case.job == job and case.role == role]
    return run.fastest(job, peers)


def race(section, task, job, at_least=None, *, peers_job=None, role="rival"):
    """A row of both times and their ratio, for cases that have been added."""
    RACES.append(entry := Race(section, task, job, peers_job or job, role))
    figure(section, entry.title, "fastreg", lambda run: run.seconds(job), duration)
    figure(section, entry.title, "Fastest peer", entry.rival_title, str)
    figure(section, entry.title, "Its time", entry.rival_seconds, duration)
    figure(section, entry.title, "Speed-up", entry.ratio, speed_up, at_least=at_least)
    return entry


def ratio(job, baseline):
    return lambda run: run.seconds(job) / run.seconds(baseline)
