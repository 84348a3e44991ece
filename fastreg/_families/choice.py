"""The family that a user's `family`, `link`, `power` and `theta` name."""

from fastreg._families.family import Family

LINKS = ("identity", "log", "logit", "probit", "cloglog", "inverse", "sqrt")
DEFAULT_LINKS = {
    "gaussian": "identity",
    "gamma": "log",
    "inverse_gaussian": "log",
    "tweedie": "log",
    "poisson": "log",
    "quasipoisson": "log",
    "negative_binomial": "log",
    "binomial": "logit",
    "quasibinomial": "logit",
}


def choose_family(name: str, link: str | None, parameter: float = 0.0) -> Family:
    """`parameter` is Tweedie's power, or the negative binomial's θ."""
    link = link or DEFAULT_LINKS[name]
    if name == "gaussian" or (name == "tweedie" and not parameter):
        return Family.named("gaussian" if link == "identity" else "normal", link)
    return Family.named(name, link, parameter)
