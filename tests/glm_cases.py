"""Rows for each family and link, and statsmodels' fit of them."""

import warnings

import numpy as np

from fastreg import GeneralizedLinearRegression
from fastreg._families.choice import DEFAULT_LINKS, LINKS

PAIRS = [(family, link) for family in DEFAULT_LINKS for link in LINKS]
PAIRS = [
    (family, link)
    for family, link in PAIRS
    # Counts and amounts above 1 have no probability link.
    if link not in ("logit", "probit", "cloglog")
    or family in ("gaussian", "binomial", "quasibinomial")
]
POWER, THETA = 1.5, 2.0


def pair_id(pair):
    return "-".join(pair)


def ours(family, link, **options):
    own = {"tweedie": {"power": POWER}, "negative_binomial": {"theta": THETA}}.get(family, {})
    options = {"backend": "numpy"} | own | options
    return GeneralizedLinearRegression(family=family, link=link, **options)


def draw(family, link, n=400, seed=0):
    """X, y, and weights and an offset. The means are well inside every link's range."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, 2))
    is_share = family in ("binomial", "quasibinomial") or link in ("logit", "probit", "cloglog")
    mean = (0.4 if is_share else 4.0) * np.exp(X @ [0.25, -0.15])
    if family == "gaussian":
        y = mean * rng.normal(1, 0.3, n)
    elif family == "gamma":
        y = mean * rng.gamma(2, 0.5, n)
    elif family == "inverse_gaussian":
        y = rng.wald(mean, 8)
    elif family == "tweedie":
        y = rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean))
    elif is_share:
        y = rng.beta(3 * mean, 3 - 3 * mean) if family[0] == "q" else rng.binomial(1, mean)
    else:
        y = rng.poisson(mean * (1 if family == "poisson" else rng.gamma(THETA, 1 / THETA, n)))
    return X, y, {"sample_weight": rng.uniform(0.5, 2, n), "offset": rng.uniform(0, 0.05, n)}


def oracle(family, link, design, y, sample_weight=None, offset=None, power=POWER):
    import statsmodels.api as sm

    kinds, links = sm.families, sm.families.links
    names = {"cloglog": "CLogLog", "inverse": "InversePower"}
    link = getattr(links, names.get(link, link.capitalize()))()
    is_fixed = family in ("poisson", "binomial", "negative_binomial")
    with warnings.catch_warnings(action="ignore"):  # of links that do not respect the domain
        if family == "tweedie":
            kind = kinds.Tweedie(link, var_power=power, check_link=False)
        elif family == "negative_binomial":
            kind = kinds.NegativeBinomial(link, alpha=1 / THETA, check_link=False)
        else:
            name = family.removeprefix("quasi").title().replace("_", "")
            kind = getattr(kinds, name)(link, check_link=False)
        if family == "tweedie" and power == 0:
            kind = kinds.Gaussian(link)
        model = sm.GLM(y, design, kind, offset=offset, var_weights=sample_weight)
        start = np.linalg.lstsq(design, np.full(len(y), link(np.mean(y))), rcond=None)[0]
        scale = 1.0 if is_fixed else "X2"
        return model.fit(
            start, 200, tol=1e-13, tol_criterion="params", scale=scale, use_t=not is_fixed
        )
