"""A run as Markdown tables."""

from contextlib import suppress

from benchmarks.cases import CASES, TARGETS, fastest_rival
from benchmarks.results import UnmeasuredError


def figure(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(seconds):
    return f"{figure(seconds)} s" if seconds >= 1 else f"{figure(1000 * seconds)} ms"


def table(header, rows):
    """Padded, so that it reads in a terminal too. Columns without an entry are left out."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = [list(map(str.ljust, row, widths)) for row in zip(*columns, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def values(run):
    """Each target with its value, or with the reason why the run has none."""
    for target in TARGETS:
        try:
            yield target, target.value(run)
        except UnmeasuredError as reason:
            yield target, str(reason)


def misses(run, level):
    """The targets of a level, "first" or "tuned", that the run does not show to be met."""
    return [
        target
        for target, value in values(run)
        if (goal := getattr(target, level)) is not None
        and (isinstance(value, str) or not target.met(value, goal))
    ]


def target_row(run, target, value):
    measured = not isinstance(value, str)
    row = [target.label, "", "", "", figure(value) + target.unit if measured else value]
    if measured and target.job:
        rival = fastest_rival(run, target.job)
        row[1:4] = (
            duration(run.seconds(target.job)),
            rival,
            duration(run.seconds(target.job, rival)),
        )
        row[4] += " (the peer wins)" * (value < 1)
    for goal in (target.first, target.tuned):
        if goal is None:
            row.append("")
        else:
            missed = " **missed**" * (measured and not target.met(value, goal))
            row.append(f"{'≥' if target.at_least else '≤'} {goal:g}{target.unit}{missed}")
    return row


def target_tables(run):
    sections = {}
    for target, value in values(run):
        if value != "not run":
            sections.setdefault(target.section, []).append(target_row(run, target, value))
    header = ["Job", "fastreg", "Fastest peer", "Its time", "Result", "First", "Tuned"]
    return [f"### {title}\n\n{table(header, rows)}" for title, rows in sections.items()]


def peer_table(run):
    """Every peer on every job, those that were missing or inexact too."""
    jobs = {}
    for case in CASES.values():
        if case.role == "ours" or f"{case.job}-fastreg" not in CASES:
            continue
        try:
            info = run.info(case.job, case.contender)
        except UnmeasuredError as reason:
            cell = str(reason)
        else:
            cell = duration(run.seconds(case.job, case.contender))
            if not info["reached"]:
                cell += f" (inexact: off by {info['error']:.0e})"
            elif info["tolerance"]:
                cell += f" (tol {info['tolerance']:.0e})"
        if cell != "not run":
            jobs.setdefault(case.job, []).append(f"{case.contender} {cell}")
    lines = [f"| {job} | {'; '.join(cells)} |" for job, cells in jobs.items()]
    return "\n".join(["### Every peer\n", "| Job | Peers |", "| --- | --- |", *lines])


def setting(run):
    machine, suite = run.saved["machine_info"], run.saved["suite"]
    hardware = f"{suite['cores']} cores of {machine['cpu']['brand_raw']}, on {machine['system']}"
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


def markdown(run, chart_link=None):
    chart = [f"![Speed over the fastest peer, by job]({chart_link})"] if chart_link else []
    return "\n\n".join([setting(run), *chart, *target_tables(run), peer_table(run)])
