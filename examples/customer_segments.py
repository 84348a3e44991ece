"""Segment customers by how their spending responds to price.

The script simulates purchases, chooses the number of segments, reports them with standard errors,
and assigns new customers. It needs pandas.

    python examples/customer_segments.py 100_000
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import softmax

import fastreg

# A segment's log spending at a price of 1, its price elasticity, and its noise.
SEGMENTS = np.array([(3.0, -0.3, 0.30), (4.0, -1.5, 0.35), (3.2, -0.9, 0.25)])
PURCHASES_EACH = 10


def simulate(n_customers, rng):
    """Purchases in no particular order, and each customer's true segment."""
    age = rng.integers(18, 80, n_customers)
    chances = softmax(np.outer((age - 45) / 20, [0, -1, 0.3]) + np.log([5, 3, 2]), axis=1)
    segment = (chances.cumsum(axis=1)[:, :-1] < rng.random((n_customers, 1))).sum(axis=1)
    customer = rng.integers(n_customers, size=PURCHASES_EACH * n_customers)
    level, elasticity, noise = SEGMENTS[segment[customer]].T
    log_price = rng.uniform(0, 1.5, len(customer))
    log_spending = rng.normal(level + elasticity * log_price, noise)
    columns = {"log_spending": log_spending, "log_price": log_price}
    return pd.DataFrame(columns | {"customer": customer, "age": age[customer]}), segment


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("n_customers", type=int, nargs="?", default=400)
    rng = np.random.default_rng(0)
    purchases, _ = simulate(parser.parse_args().n_customers, rng)

    selection = fastreg.select_mixture(
        fastreg.RegressionMixture(membership="logit", random_state=0),
        purchases,
        "log_spending",
        n_components=range(1, 5),
        group="customer",
        concomitant="age",
    )
    model = selection.best_
    print(selection, model.summary(), sep="\n\n")

    new, truth = simulate(1000, rng)
    nearest = np.abs(model.coef_ - SEGMENTS[:, 1]).argmin(axis=1)
    print("\nNew customers who are put in their true segment")
    for evidence, y in [("by their age alone", None), ("with their purchases", "log_spending")]:
        new["segment"] = nearest[model.assign(new, y, group="customer")]
        found = new.groupby("customer")["segment"].first()
        print(f"  {evidence}: {(found == truth[found.index]).mean():.0%}")


if __name__ == "__main__":
    main()
