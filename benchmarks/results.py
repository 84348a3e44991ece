"""A saved run of pytest-benchmark, read by job and contender."""

import json
from dataclasses import dataclass


class UnmeasuredError(LookupError):
    """The run lacks a figure. The message says why."""


@dataclass(frozen=True)
class Run:
    saved: dict  # pytest-benchmark's JSON, with the "suite" entry that conftest.py adds

    @classmethod
    def load(cls, paths):
        """Runs merged in order: what a later one has tried replaces the earlier result."""
        merged, *reruns = (json.loads(path.read_text()) for path in paths)
        for rerun in reruns:
            for key in ("scale", "cores", "cpu_design"):
                if rerun["suite"][key] != merged["suite"][key]:
                    raise ValueError(f"runs that differ in their {key} cannot be merged")
            absent = rerun["suite"]["absent"]
            tried = {entry["param"] for entry in rerun["benchmarks"]} | absent.keys()
            kept = [entry for entry in merged["benchmarks"] if entry["param"] not in tried]
            merged["benchmarks"] = kept + rerun["benchmarks"]
            earlier = merged["suite"]["absent"]
            merged["suite"]["absent"] = {n: earlier[n] for n in earlier.keys() - tried} | absent
        return cls(merged)

    @property
    def cores(self):
        return self.saved["suite"]["cores"]

    def has_tried(self, name):
        timed = (entry["param"] for entry in self.saved["benchmarks"])
        return name in self.saved["suite"]["absent"] or name in timed

    def _entry(self, job, contender):
        name = f"{job}-{contender}"
        for entry in self.saved["benchmarks"]:
            if entry["param"] == name:
                return entry
        raise UnmeasuredError(self.saved["suite"]["absent"].get(name, "not run"))

    def seconds(self, job, contender="fastreg"):
        return self._entry(job, contender)["stats"]["min"]

    def info(self, job, contender="fastreg"):
        """The fields of the case's `Measurement`, and the data's shape."""
        return self._entry(job, contender)["extra_info"]

    def fastest(self, job, contenders):
        """Of those that reach the exact answer. Only a peer that is not installed may be absent."""
        absent = self.saved["suite"]["absent"]
        present = [name for name in contenders if absent.get(f"{job}-{name}") != "missing"]
        exact = [name for name in present if self.info(job, name)["reached"]]
        if not exact:
            raise UnmeasuredError("no exact peer" if present else "every peer is missing")
        return min(exact, key=lambda name: self.seconds(job, name))

    def bandwidth(self):
        """Bytes read per second."""
        n, p = self.info("machine_read", "blas")["shape"]
        return 8 * n * p / self.seconds("machine_read", "blas")

    def dgemm_rate(self):
        """Floating-point operations per second."""
        n, p = self.info("machine_dgemm", "blas")["shape"]
        return 2 * n * p**2 / self.seconds("machine_dgemm", "blas")
