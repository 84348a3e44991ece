"""Motor insurance prices: claim frequency, severity, and a cross-validated pure premium.

The script simulates its own policies, prints a table of rating factors, and draws a lift plot
of policies that no model has seen. It needs pandas, and the `formula` and `plot` extras.

    python examples/pricing.py 1_000_000
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from fastreg import GeneralizedLinearRegression, select_penalty

# Each level's effect on the logarithms of the claim rate and of a claim's mean cost.
EFFECTS = {
    "driver": {"adult": (0, 0), "senior": (0.15, -0.1), "young": (0.7, 0.2)},
    "area": {"city": (0, 0), "country": (-0.4, 0.15), "town": (-0.2, 0)},
    "car": {"family": (0, 0), "small": (-0.1, -0.3), "sports": (0.3, 0.6), "van": (0, 0.1)},
    "colour": dict.fromkeys(["black", "blue", "grey", "red", "white"], (0, 0)),
}
FACTORS = " + ".join(EFFECTS)


def simulate_policies(n_rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    policies = pd.DataFrame({"years": rng.uniform(0.1, 1, n_rows)})
    logarithms = np.log([0.12, 2500.0])
    for name, effects in EFFECTS.items():
        codes = rng.integers(len(effects), size=n_rows)
        policies[name] = np.array(list(effects))[codes]
        logarithms = logarithms + np.array(list(effects.values()))[codes]
    rate, cost = np.exp(logarithms).T
    proneness = rng.gamma(1.5, 1 / 1.5, n_rows)  # what the rating factors do not show
    policies["claims"] = rng.poisson(rate * proneness * policies["years"])
    policies["paid"] = rng.gamma(2 * policies["claims"], cost / 2)
    return policies.assign(log_years=np.log(policies["years"]))


def rating_factors(models: dict[str, GeneralizedLinearRegression]) -> pd.DataFrame:
    """Each level's multiplier, against the first level of its factor."""
    base = {name: next(iter(effects)) for name, effects in EFFECTS.items()} | {"log_years": 0.0}
    levels = [(name, level) for name, effects in EFFECTS.items() for level in effects]
    rows = pd.DataFrame([base | {name: level} for name, level in levels])
    predictions = {title: model.predict(rows) for title, model in models.items()}
    table = pd.DataFrame(predictions, pd.MultiIndex.from_tuples(levels))
    return table / table.iloc[0]


def draw_lift(policies: pd.DataFrame, premium: np.ndarray) -> None:
    """Predicted and paid cost per year, in tenths of the exposure from the cheapest up."""
    ranked = policies.assign(expected=premium * policies["years"]).iloc[premium.argsort()]
    tenth = np.ceil(10 * ranked["years"].cumsum() / ranked["years"].sum()).clip(upper=10)
    totals = ranked.groupby(tenth)[["expected", "paid", "years"]].sum()
    figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
    ax.plot(totals["expected"] / totals["years"], "o-", label="Predicted")
    ax.plot(totals["paid"] / totals["years"], "s--", label="Paid")
    ax.set(xlabel="Tenth of the exposure, by predicted cost", ylabel="Cost per year")
    ax.legend()
    figure.savefig("lift.png")
    plt.close(figure)


def main(n_rows: int) -> None:
    policies, later = simulate_policies(n_rows, seed=0), simulate_policies(n_rows, seed=1)

    frequency = GeneralizedLinearRegression(
        family="negative_binomial", formula=f"claims ~ {FACTORS}"
    )
    frequency.fit(policies, offset="log_years")
    print(frequency.summary(exponentiate=True), end="\n\n")

    severity = GeneralizedLinearRegression(family="gamma", formula=f"I(paid / claims) ~ {FACTORS}")
    severity.fit(policies[policies["claims"] > 0], sample_weight="claims")
    print(severity.summary(exponentiate=True), end="\n\n")

    lasso = GeneralizedLinearRegression(
        family="tweedie", power=1.5, formula=f"I(paid / years) ~ {FACTORS}", l1_ratio=1
    )
    premium = select_penalty(
        lasso, policies, alphas=30, sample_weight="years", random_state=0
    ).best_

    table = rating_factors({"frequency": frequency, "severity": severity, "pure premium": premium})
    table.insert(2, "their product", table["frequency"] * table["severity"])
    print(table.round(2), end="\n\n")
    print(f"Deviance explained on new policies: {premium.score(later, sample_weight='years'):.1%}")
    draw_lift(later, premium.predict(later))
    print("The lift plot is in lift.png.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("n_rows", type=int, nargs="?", default=60_000)
    main(parser.parse_args().n_rows)
