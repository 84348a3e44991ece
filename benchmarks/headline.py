"""A run's main races, as the README's table and as a chart."""

from benchmarks.cases import CASES, SHAPES, TARGETS, fastest_rival
from benchmarks.report import table, values

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, VERMILION = "#0072B2", "#D55E00"
JOBS = {
    "linear": "Least squares",
    "logistic": "Logistic",
    "bayes": "Bayesian logistic",
    "epoch_regressor": "One epoch, least squares",
    "epoch_classifier": "One epoch, logistic",
    "mixture": "Mixture of three lines",
    "categorical": "Logistic with 520 levels",
    "poisson": "Poisson",
    "polynomial": "Polynomial features",
}
PEERS = {
    "intelex": "scikit-learn-intelex",
    "numpy": "NumPy",
    "polars": "polars-ds",
    "sklearn": "scikit-learn",
}


def main_races(run):
    return [
        (target, value)
        for target, value in values(run)
        if target.section == TARGETS[0].section and not isinstance(value, str)
    ]


def times(ratio):
    return f"{ratio:.0f}×" if ratio >= 10 else f"{ratio:.1f}×"


def job_title(job):
    workload = CASES[f"{job}-fastreg"].workload
    return f"{JOBS[job.rsplit('_', 1)[0]]}, {workload.n_rows:,} × {workload.n_columns}"


def peer_title(contender):
    library = contender.partition("_")[0]
    return PEERS.get(library, library)


def headline_table(run):
    """The jobs that run on the standard shapes, with a column for each shape."""
    ratios, rows = {target.job: value for target, value in main_races(run)}, []
    for name, title in JOBS.items():
        jobs = [f"{name}_{shape}" for shape in SHAPES]
        peers = dict.fromkeys(peer_title(fastest_rival(run, job)) for job in jobs if job in ratios)
        if peers:
            cells = [times(ratios[job]) if job in ratios else "" for job in jobs]
            rows.append([title, *cells, ", ".join(peers)])
    return table(["Job", *(f"{n:,} × {p}" for n, p in SHAPES.values()), "Fastest peer"], rows)


def draw_chart(run, path):
    """The races of the first table, as bars that start from equal speed."""
    from matplotlib.figure import Figure

    races = main_races(run)
    chart = Figure(figsize=(9, 1.2 + 0.3 * len(races)), layout="constrained")
    ax = chart.subplots()
    bars = ax.barh(
        [job_title(target.job) for target, _ in races],
        [value - 1 for _, value in races],
        left=1,
        color=[BLUE if value >= 1 else VERMILION for _, value in races],
    )
    for bar, (target, value) in zip(bars, races, strict=True):
        label = f"{times(value)} {peer_title(fastest_rival(run, target.job))}"
        end = max(value, 1), bar.get_center()[1]
        ax.annotate(label, end, (4, 0), textcoords="offset points", va="center")
    ratios = [1, *(value for _, value in races)]
    ticks = [step * 10.0**power for power in range(-2, 4) for step in (1, 3)]
    ax.set_xscale("log")
    ax.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    ax.set_xlim(min(ratios) / 1.2, max(ratios) * 4)
    ax.set_xlabel("fastreg's speed over that of the fastest peer")
    ax.axvline(1, color="black", linewidth=0.8)
    ax.minorticks_off()
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(exist_ok=True)
    chart.savefig(path, dpi=130)
