"""Prepare a run, or read saved ones. Later runs replace the cases that they repeat."""

import argparse
import json
import sys
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from benchmarks import pages, report
from benchmarks.cases import CASES
from benchmarks.measure import close_processes, in_its_process, prepare, profile
from benchmarks.results import Run

ROOT = Path(__file__).parent.parent
CHART = "images/performance.png"
BEGIN, END = "<!-- begin results -->", "<!-- end results -->"


def stored(case, arguments):
    arguments.data.mkdir(parents=True, exist_ok=True)
    return case.workload.stored(arguments.data.resolve(), arguments.scale)


def prepare_all(arguments):
    for case in CASES.values():
        if fnmatch(case.name, arguments.cases) and case.is_installed():
            print(case.name, flush=True)
            prepare(case, stored(case, arguments))
    close_processes()


def print_serial_shares(arguments):
    for job in arguments.jobs:
        if not (case := CASES.get(f"{job}-fastreg")):
            sys.exit(f"There is no job named {job}.")
        case = replace(case, serial_share=True)
        found = in_its_process(profile, case, stored(case, arguments))
        outside, with_gil = found["outside_tasks"], found["gil_in_tasks"]
        print(
            f"{job}: {outside + with_gil:.1%} is serial ({outside:.1%} outside tasks,"
            f" {with_gil:.1%} inside them with the GIL); {found['tasks_at_once']} tasks at once",
            flush=True,
        )


def load_run(arguments):
    saved = sorted(ROOT.glob(".benchmarks/*/*.json"), key=lambda path: path.stat().st_mtime)
    if not (paths := arguments.runs or saved[-1:]):
        sys.exit("There is no saved run: `tox -e bench` makes one.")
    return Run.load(paths)


def print_table(arguments):
    run = load_run(arguments)
    print(report.markdown(run))
    if arguments.check and (missed := report.misses(run)):
        listed = report.table(["Table", "Job", "Figure", "Result", "Target"], missed)
        sys.exit(f"\nTargets missed or not measured:\n\n{listed}")


def rebuild_pages(arguments):
    run = load_run(arguments)
    if run.saved["suite"]["scale"] != 1:
        sys.exit("Only a run at full scale is published.")
    runnable = [name for name, case in CASES.items() if case.fewest_cores <= run.cores]
    if untried := [name for name in runnable if not run.has_tried(name)]:
        sys.exit(f"Only a whole run is published. Add a run of: {', '.join(untried)}")
    pages.draw_chart(run, ROOT / "docs" / CHART)
    replace_results(ROOT / "docs" / "performance.md", pages.performance_page(run, CHART))
    replace_results(ROOT / "README.md", pages.headline(run))


def replace_results(page, results):
    before, rest = page.read_text(encoding="utf-8").split(BEGIN)
    _, after = rest.split(END)
    page.write_text(f"{before}{BEGIN}\n\n{results}\n\n{END}{after}", encoding="utf-8")


def write_merged(arguments):
    arguments.output.write_text(json.dumps(load_run(arguments).saved, indent=1))


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(required=True)

    def command(name, action, summary):
        own = commands.add_parser(name, help=summary)
        own.add_argument("runs", nargs="*", type=Path, help="default: the last saved run")
        own.set_defaults(action=action)
        return own

    def on_data(name, action, summary):
        own = commands.add_parser(name, help=summary)
        own.add_argument("--data", type=Path, required=True)
        own.add_argument("--scale", type=float, default=1.0)
        own.set_defaults(action=action)
        return own

    ahead = on_data("prepare", prepare_all, "do the untimed work of a run ahead of it")
    ahead.add_argument("cases", nargs="?", default="*", help="a pattern, such as 'logistic_*'")
    serial = on_data("serial", print_serial_shares, "print the serial share of some jobs")
    serial.add_argument("jobs", nargs="+")
    table = command("table", print_table, "print the results")
    table.add_argument("--check", action="store_true", help="list the missed targets, and fail")
    command("docs", rebuild_pages, "rebuild the performance page's results, and the README's")
    merge = command("merge", write_merged, "write several runs as one")
    merge.add_argument("--output", type=Path, required=True)

    arguments = parser.parse_args()
    arguments.action(arguments)


if __name__ == "__main__":
    main()
