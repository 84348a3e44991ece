"""A run's main races, as the README's table and as a chart."""

from contextlib import suppress

from benchmarks.cases import DEFAULTS, MAIN, SHAPES
from benchmarks.registry import RACES, times
from benchmarks.report import processor, table
from benchmarks.results import UnmeasuredError

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, VERMILION = "#0072B2", "#D55E00"


def ratios(run, section):
    found = {}
    for race in RACES:
        if race.section == section:
            with suppress(UnmeasuredError):
                found[race] = race.ratio(run)
    return found


def headline_table(run):
    """The jobs that run on the standard shapes, with a column for each shape."""
    tasks, rows = {}, []
    for race, ratio in (ratios(run, MAIN) | ratios(run, DEFAULTS)).items():
        task = race.task + " against L-BFGS at its default tolerance" * (race.section == DEFAULTS)
        if (shape := race.job.rpartition("_")[2]) in SHAPES:
            tasks.setdefault(task, {})[shape] = times(ratio), race.rival_title(run)
    for task, results in tasks.items():
        cells = [results[shape][0] if shape in results else "" for shape in SHAPES]
        rows.append([task, *cells, ", ".join(dict.fromkeys(peer for _, peer in results.values()))])
    header = ["Job", *(f"{n:,} × {p:,}" for n, p in SHAPES.values()), "Fastest peer"]
    return f"{table(header, rows)}\n\nMeasured on {processor(run)}."


def draw_chart(run, path):
    """The races of the first table, as bars that start from equal speed."""
    from matplotlib.figure import Figure

    races = ratios(run, MAIN).items()
    chart = Figure(figsize=(10, 1.2 + 0.3 * len(races)), layout="constrained")
    ax = chart.subplots()
    bars = ax.barh(
        [race.title for race, _ in races],
        [value - 1 for _, value in races],
        left=1,
        color=[BLUE if value >= 1 else VERMILION for _, value in races],
    )
    for bar, (race, value) in zip(bars, races, strict=True):
        label = f"{times(value)} {race.rival_title(run)}"
        end = max(value, 1), bar.get_center()[1]
        ax.annotate(label, end, (4, 0), textcoords="offset points", va="center")
    values = [1, *(value for _, value in races)]
    ticks = [step * 10.0**power for power in range(-2, 4) for step in (1, 3)]
    ax.set_xscale("log")
    ax.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    ax.set_xlim(min(values) / 1.2, max(values) * 4)
    ax.set_xlabel("fastreg's speed over that of the fastest peer")
    chart.suptitle(processor(run), fontsize="medium")
    ax.axvline(1, color="black", linewidth=0.8)
    ax.minorticks_off()
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(exist_ok=True)
    chart.savefig(path, dpi=130)
