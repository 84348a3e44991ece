"""Recover three lines from their unlabelled points; then four segments, by local membership.

python examples/mixture_of_lines.py [--plot]

With --plot and matplotlib, it saves mixture_of_lines.png and mixture_of_segments.png.
"""

import sys

import numpy as np

import fastreg

# The slope, the intercept, and the range of x.
SEGMENTS = [(1, 4, 10, 50), (-1, 30, 5, 50), (4, 10, 20, 40), (0.4, 0, 80, 100)]
POINTS, NOISE = 100, 4


def draw(segments, rng):
    x = np.concatenate([np.linspace(start, end, POINTS) for *_, start, end in segments])
    slope, intercept = np.repeat(segments, POINTS, axis=0).T[:2]
    return x[:, None], rng.normal(slope * x + intercept, NOISE)


def report(title, model, X, y):
    print(title)
    labels = model.assign(X, y)
    for k, (intercept, slope) in enumerate(model.params_):
        x = X[labels == k, 0]
        print(
            f"  y = {slope:6.3f} x {intercept:+7.2f}, sigma {model.sigma_[k]:.2f}: "
            f"{len(x):3} points, with x from {x.min():.0f} to {x.max():.0f}"
        )


def main():
    rng = np.random.default_rng(0)
    X, y = draw(SEGMENTS[:3], rng)
    lines = fastreg.RegressionMixture(n_components=3, random_state=0).fit(X, y)
    report("Three lines", lines, X, y)
    if "--plot" in sys.argv:
        fastreg.plot.mixture(lines, X, y).figure.savefig("mixture_of_lines.png")

    X, y = draw(SEGMENTS, rng)
    endless = fastreg.RegressionMixture(n_components=4, random_state=0).fit(X, y)
    report("Four lines, which claim any point that lies along them", endless, X, y)
    local = fastreg.RegressionMixture(n_components=4, membership="local", random_state=0).fit(X, y)
    report("Four segments", local, X, y)
    if "--plot" in sys.argv:
        fastreg.plot.mixture(local, X, y).figure.savefig("mixture_of_segments.png")


if __name__ == "__main__":
    main()
