"""Read saved runs. Of several runs, the later ones replace the cases that they repeat."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.results import Run

ROOT = Path(__file__).parent.parent
CHART = "images/performance.png"
BEGIN, END = "<!-- begin results -->", "<!-- end results -->"


def print_table(run, arguments):
    print(report.markdown(run))
    if arguments.check and (missed := report.misses(run, arguments.check)):
        names = "".join(f"\n  {target.section}: {target.label}" for target in missed)
        sys.exit(f"Targets missed or not measured:{names}")


def rebuild_page(run, arguments):
    before, rest = arguments.page.read_text(encoding="utf-8").split(BEGIN)
    _, after = rest.split(END)
    report.draw_chart(run, arguments.page.parent / CHART)
    page = f"{before}{BEGIN}\n\n{report.markdown(run, CHART)}\n\n{END}{after}"
    arguments.page.write_text(page, encoding="utf-8")


def write_merged(run, arguments):
    arguments.output.write_text(json.dumps(run.saved, indent=1))


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(required=True)

    def command(name, action, summary):
        own = commands.add_parser(name, help=summary)
        own.add_argument("runs", nargs="*", type=Path, help="default: the last saved run")
        own.set_defaults(action=action)
        return own

    table = command("table", print_table, "print the ratios against their targets")
    table.add_argument("--check", choices=["first", "tuned"], help="fail unless these are met")
    docs = command("docs", rebuild_page, "rebuild the results and chart of the performance page")
    docs.add_argument("--page", type=Path, default=ROOT / "docs" / "performance.md")
    merge = command("merge", write_merged, "write several runs as one")
    merge.add_argument("--output", type=Path, required=True)

    arguments = parser.parse_args()
    saved = sorted(ROOT.glob(".benchmarks/*/*.json"), key=lambda path: path.stat().st_mtime)
    if not (paths := arguments.runs or saved[-1:]):
        parser.error("there is no saved run: `tox -e bench` makes one")
    arguments.action(Run.load(paths), arguments)


if __name__ == "__main__":
    main()
