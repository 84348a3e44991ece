"""A run as Markdown tables."""

import re
from contextlib import suppress

from benchmarks.cases import SECTIONS
from benchmarks.registry import CASES, FIGURES, duration
from benchmarks.results import UnmeasuredError


def table(header, rows):
    """Padded, so that it reads in a terminal too. Columns without an entry are left out."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = [list(map(str.ljust, row, widths)) for row in zip(*columns, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def cell(run, figure):
    """The figure, or the reason why the run has none; nothing if it was not tried."""
    try:
        return figure.show(figure.value(run))
    except UnmeasuredError as reason:
        return "" if str(reason) == "not run" else str(reason)


def section_table(run, section, title=None, only=""):
    """`only` is a pattern that the rows' titles must hold."""
    rows, figures = {}, [f for f in FIGURES if f.section == section and re.search(only, f.row)]
    for figure in figures:
        rows.setdefault(figure.row, {})[figure.column] = cell(run, figure)
    columns = dict.fromkeys(figure.column for figure in figures)
    lines = [
        [row, *(cells.get(column, "") for column in columns)]
        for row, cells in rows.items()
        if any(text for column, text in cells.items() if column != "Against")
    ]
    return f"### {title or section}\n\n{table(['Job', *columns], lines)}" if lines else ""


def misses(run):
    """A row for each target that the run does not show to be met."""
    rows = []
    for figure in FIGURES:
        if figure.at_least is None and figure.at_most is None:
            continue
        with suppress(UnmeasuredError):
            value = figure.value(run)
            if value >= figure.at_least if figure.at_most is None else value <= figure.at_most:
                continue
        sign, target = ("≥", figure.at_least) if figure.at_most is None else ("≤", figure.at_most)
        result, goal = cell(run, figure) or "not run", f"{sign} {figure.show(target)}"
        rows.append([figure.section, figure.row, figure.column, result, goal])
    return rows


def peer_table(run):
    """Every peer on every job, those that were missing or inexact too."""
    jobs = {}
    for case in CASES.values():
        if case.role == "ours" or f"{case.job}-fastreg" not in CASES:
            continue
        try:
            info = run.info(case.job, case.contender)
        except UnmeasuredError as reason:
            text = str(reason)
        else:
            text = duration(run.seconds(case.job, case.contender))
            if not info["reached"] or case.role == "approximate":
                text += f" (off by {info['error']:.0e})"
            elif info["tolerance"]:
                text += f" (tol {info['tolerance']:.0e})"
        if text != "not run":
            jobs.setdefault(case.job, []).append(f"{case.contender} {text}")
    rows = [[job, "; ".join(texts)] for job, texts in jobs.items()]
    return f"### Every peer's time\n\n{table(['Job', 'Peers'], rows)}" if rows else ""


def processor(run):
    """Its brand and its design, since the brand of a virtual machine's may say little."""
    brand = run.saved["machine_info"]["cpu"]["brand_raw"].replace("(R)", "").replace("(TM)", "")
    return f"{run.cores} cores of {brand} (LLVM target {run.saved['suite']['cpu_design']})"


def setting(run):
    machine, suite = run.saved["machine_info"], run.saved["suite"]
    hardware = f"{processor(run)}, on {machine['system']}"
    with suppress(UnmeasuredError):
        hardware += (
            f", reading {run.bandwidth() / 1e9:.0f} GB/s,"
            f" with `dgemm` at {run.dgemm_rate() / 1e9:.0f} GFLOP/s"
        )
    versions = ", ".join(f"{name} {version}" for name, version in suite["versions"].items())
    text = f"Measured on {hardware}.\nPython {machine['python_version']}, {versions}."
    if suite["scale"] != 1:
        text += f"\n\n**A smoke run on {suite['scale']:g} of the rows: its figures mean little.**"
    return text


def markdown(run):
    tables = [section_table(run, section) for section in SECTIONS]
    return "\n\n".join(filter(None, [setting(run), *tables, peer_table(run)]))
