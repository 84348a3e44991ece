"""Simulated mixtures, and their likelihood written without the library."""

from dataclasses import dataclass, field

import numpy as np
from scipy import stats
from scipy.special import expit, log_softmax, logsumexp

from fastreg import RegressionMixture

LINES = np.array([(4, 1), (30, -1), (10, 4), (-20, -3), (150, 2), (90, -6), (60, 7), (-80, 0.0)])
SEGMENTS = [(1, 4, 10, 50), (-1, 30, 5, 50), (4, 10, 20, 40), (0.4, 0, 80, 100)]


def segments(count, seed=0):
    """100 evenly spaced points on each segment (slope, intercept, start, end), and their labels."""
    x = np.concatenate([np.linspace(start, end, 100) for *_, start, end in SEGMENTS[:count]])
    slope, intercept = np.repeat(SEGMENTS[:count], 100, axis=0).T[:2]
    y = np.random.default_rng(seed).normal(slope * x + intercept, 4)
    return x[:, None], y, np.repeat(np.arange(count), 100)


def lines(n_rows, weights, seed=0, noise=4.0):
    rng = np.random.default_rng(seed)
    x, labels = rng.uniform(5, 50, n_rows), rng.choice(len(weights), n_rows, p=weights)
    intercept, slope = LINES[labels].T
    return x[:, None], rng.normal(intercept + slope * x, np.broadcast_to(noise, 8)[labels]), labels


def fit(X, y=None, n_components=2, arguments=None, **parameters):
    parameters = {"random_state": 0, "backend": "numpy", "n_init": 6} | parameters
    return RegressionMixture(n_components, **parameters).fit(X, y, **(arguments or {}))


@dataclass
class Case:
    """Two overlapping components of unequal weights."""

    parameters: dict = field(default_factory=dict)
    grouped: bool = False
    weighted: bool = False
    n_rows: int = 360

    COEF = np.array([[1.0, 1.0, -0.5], [-0.5, -0.6, 0.3]])

    def draw(self, seed=0):
        """X, y and the other arguments of `fit`."""
        rng, n = np.random.default_rng(seed), self.n_rows
        family, membership = self.parameters.get("family"), self.parameters.get("membership")
        group = rng.permutation(n) // 3 if self.grouped else np.arange(n)
        z = rng.normal(size=n)
        labels = (rng.random(n) < expit(-0.6 + z * (membership == "logit")))[group].astype(int)
        X = rng.normal(size=(n, 2)) + labels[:, None] * (membership == "local")
        eta = self.COEF[labels, 0] + (self.COEF[labels, 1:] * X).sum(axis=1)
        arguments = {"group": group} if self.grouped else {}
        if membership == "logit":
            arguments["concomitant"] = z[group]
        if self.weighted:
            arguments["sample_weight"] = rng.integers(1, 4, n)
        if family == "poisson":
            arguments["offset"] = rng.uniform(0, 1, n)
            return X, rng.poisson(np.exp(eta + arguments["offset"])), arguments
        if family == "logistic":
            arguments["trials"] = rng.integers(5, 15, n)
            return X, rng.binomial(arguments["trials"], expit(eta)), arguments
        noise = rng.standard_t(4, n) if family == "student_t" else rng.normal(size=n)
        return X, eta + noise * np.array([0.5, 0.7])[labels], arguments

    def fit(self, seed=0, **parameters):
        X, y, arguments = self.draw(seed)
        return fit(X, y, 2, arguments, **self.parameters, **parameters)


CASES = {
    "gaussian": Case(),
    "equal variance": Case({"equal_variance": True}, weighted=True),
    "student t": Case({"family": "student_t"}, weighted=True),
    "poisson": Case({"family": "poisson"}),
    "logistic": Case({"family": "logistic"}, weighted=True),
    "logit": Case({"membership": "logit"}, weighted=True),
    "local": Case({"membership": "local"}, weighted=True),
    "groups": Case(grouped=True, weighted=True),
    "groups, student t": Case({"family": "student_t", "equal_variance": True}, grouped=True),
    "groups, logit, poisson": Case({"family": "poisson", "membership": "logit"}, grouped=True),
}


def free_parameters(model, suffix=""):
    """The estimates of a two-component model as one vector; with "_stderr", their errors."""
    parts = [model.stderr_ if suffix else model.params_]
    if hasattr(model, "sigma_"):
        parts.append(getattr(model, f"sigma{suffix}_")[: 2 - model.equal_variance])
    membership = model.membership_stderr_ if suffix else model.membership_params_
    if model.membership != "logit":
        parts.append(getattr(model, f"weights{suffix}_")[1:])
    if model.membership != "constant":
        parts.append(membership[model.membership == "logit" :])
    return np.concatenate([part.ravel() for part in parts])


def log_joint(model, theta, X, y, arguments):
    """Each unit's log prior plus log density, (n_units, 2), and the units' weights."""
    size = model.params_.size
    eta = np.column_stack([np.ones(len(X)), X]) @ theta[:size].reshape(2, -1).T
    eta, y = eta + np.reshape(arguments.get("offset", 0.0), (-1, 1)), y[:, None]
    n_sigmas = hasattr(model, "sigma_") * (2 - model.equal_variance)
    sigma, rest = theta[size : size + n_sigmas], theta[size + n_sigmas :]
    density = {
        "gaussian": lambda: stats.norm.logpdf(y, eta, sigma),
        "student_t": lambda: stats.t.logpdf(y, model.df, eta, sigma),
        "poisson": lambda: stats.poisson.logpmf(y, np.exp(eta)),
        "logistic": lambda: stats.binom.logpmf(y, arguments["trials"][:, None], expit(eta)),
    }[model.family]()
    if model.membership == "logit":
        prior = log_softmax(np.outer(rest[0] + rest[1] * arguments["concomitant"], [0, 1]), axis=1)
    else:
        prior = np.tile(np.log([1 - rest[0], rest[0]]), (len(X), 1))
    if model.membership == "local":
        for k, (*mean, a, b, c) in enumerate(rest[1:].reshape(2, 5)):
            prior[:, k] += stats.multivariate_normal.logpdf(X, mean, [[a, b], [b, c]])
    weights = arguments.get("sample_weight", np.ones(len(X)))
    if "group" not in arguments:
        return prior + density, weights
    _, first, codes = np.unique(arguments["group"], return_index=True, return_inverse=True)
    sums = np.column_stack([np.bincount(codes, weights * column) for column in density.T])
    return prior[first] + sums, np.ones(len(first))


def log_likelihood(model, theta, *data):
    joint, weights = log_joint(model, theta, *data)
    return weights @ logsumexp(joint, axis=1)
