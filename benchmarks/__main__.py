"""Prepare a run, or read saved ones. Later runs replace the cases that they repeat."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import headline, report
from benchmarks.cases import CASES
from benchmarks.measure import prepare
from benchmarks.results import Run

ROOT = Path(__file__).parent.parent
CHART = "images/performance.png"
BEGIN, END = "<!-- begin results -->", "<!-- end results -->"


def prepare_all(arguments):
    arguments.data.mkdir(parents=True, exist_ok=True)
    for case in CASES.values():
        if case.is_installed():
            print(case.name, flush=True)
            prepare(case, case.workload.stored(arguments.data.resolve(), arguments.scale))


def load_run(arguments):
    saved = sorted(ROOT.glob(".benchmarks/*/*.json"), key=lambda path: path.stat().st_mtime)
    if not (paths := arguments.runs or saved[-1:]):
        sys.exit("There is no saved run: `tox -e bench` makes one.")
    return Run.load(paths)


def print_table(arguments):
    run = load_run(arguments)
    print(report.markdown(run))
    if arguments.check and (missed := report.misses(run, arguments.check)):
        names = "".join(f"\n  {target.section}: {target.label}" for target in missed)
        sys.exit(f"Targets missed or not measured:{names}")


def rebuild_pages(arguments):
    run = load_run(arguments)
    if run.saved["suite"]["scale"] != 1 or "not run" in (value for _, value in report.values(run)):
        sys.exit("Only a run of every case, at full scale, is published. `merge` can complete one.")
    headline.draw_chart(run, ROOT / "docs" / CHART)
    replace_results(ROOT / "docs" / "performance.md", report.markdown(run, CHART))
    replace_results(ROOT / "README.md", headline.headline_table(run))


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

    ahead = commands.add_parser("prepare", help="do the untimed work of a run ahead of it")
    ahead.add_argument("--data", type=Path, required=True)
    ahead.add_argument("--scale", type=float, default=1.0)
    ahead.set_defaults(action=prepare_all)
    table = command("table", print_table, "print the ratios against their targets")
    table.add_argument("--check", choices=["first", "tuned"], help="fail unless these are met")
    command("docs", rebuild_pages, "rebuild the performance page's results, and the README's")
    merge = command("merge", write_merged, "write several runs as one")
    merge.add_argument("--output", type=Path, required=True)

    arguments = parser.parse_args()
    arguments.action(arguments)


if __name__ == "__main__":
    main()
