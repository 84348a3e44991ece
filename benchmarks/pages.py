"""The figures that are published: in the README, on the performance page and in its chart."""

from contextlib import suppress

from benchmarks.cases import DEFAULTS, MAIN, MEMORY, ONLINE, RELATIVE, SMALL, STARTS, TABLES, WIDTHS
from benchmarks.registry import FIGURES, RACES, duration, speed_up, times
from benchmarks.report import cell, processor, section_table, setting, table
from benchmarks.results import UnmeasuredError

HEADLINE = """linear_tall linear_widest logistic_tall logistic_widest formula tweedie lasso_linear
panel_linear groups text_fit bayes_tall epoch_regressor_tall mixture_200k""".split()
EXTRAS = r"(HC1|clusters), 5,000,000|Marginal|outcomes|Parquet|New process"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, VERMILION = "#0072B2", "#D55E00"


def ratios(run, *sections):
    found = {}
    for race in RACES:
        if race.section in sections:
            with suppress(UnmeasuredError):
                found[race] = race.ratio(run)
    return found


def headline(run):
    races = {race.job: race for race in ratios(run, MAIN, TABLES, ONLINE)}
    chosen = [races[job] for job in HEADLINE]
    rows = [
        [
            race.title,
            duration(run.seconds(race.job)),
            race.rival_title(run),
            speed_up(race.ratio(run)),
        ]
        for race in chosen
    ]
    header = ["Job, rows × columns", "fastreg", "Fastest peer", "Speed-up"]
    return f"{table(header, rows)}\n\nMeasured on {processor(run)}."


def performance_page(run, chart_link):
    parts = [
        setting(run),
        f"![Speed over the fastest peer, by job]({chart_link})",
        *(section_table(run, section) for section in (MAIN, TABLES, ONLINE)),
        losses(run),
        section_table(run, RELATIVE, "Robust errors, files and other costs", EXTRAS),
        memory(run),
        section_table(run, STARTS),
    ]
    return "\n\n".join(parts)


def losses(run):
    """Of every race, those that the page does not otherwise show included."""
    rows = [
        [
            race.title + ", against L-BFGS at its default tolerance" * (race.section == DEFAULTS),
            duration(run.seconds(race.job)),
            race.rival_title(run),
            times(1 / ratio),
        ]
        for race, ratio in ratios(run, MAIN, TABLES, ONLINE, DEFAULTS, WIDTHS, SMALL).items()
        if ratio < 1
    ]
    return f"### Where a peer wins\n\n{table(['Job', 'fastreg', 'Peer', 'It is faster by'], rows)}"


def memory(run):
    rows = {}
    for figure in (figure for figure in FIGURES if figure.section == MEMORY):
        shape = f" for {figure.column}" * (figure.column != "Other data")
        rows.setdefault(figure.row, []).append(cell(run, figure) + shape)
    lines = [[row, "; ".join(cells)] for row, cells in rows.items()]
    return f"### {MEMORY}\n\n{table(['Job', 'Memory'], lines)}"


def draw_chart(run, path):
    """The main races, as bars that start from equal speed."""
    from matplotlib.figure import Figure

    races = ratios(run, MAIN, TABLES, ONLINE).items()
    chart = Figure(figsize=(10, 1.2 + 0.3 * len(races)), layout="constrained")
    ax = chart.subplots()
    bars = ax.barh(
        [race.title.replace("`", "") for race, _ in races],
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
