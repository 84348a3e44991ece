"""Models of every estimator, with each option that changes what is saved.

A case that has a file is never changed: its recorded answers are those for these rows.
"""

import datetime
import warnings
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
from scipy import sparse

import fastreg

TRAINING, LATER, NEW = 0, 1, 2  # the rows of a fit, of the next partial_fit, and of predictions


@cache
def rows(which):
    """The same in every version of NumPy, which keeps `RandomState` as it is."""
    rng, n = np.random.RandomState(which), {TRAINING: 160, LATER: 60, NEW: 4}.get(which, 60)
    x, z, noise = rng.normal(size=(3, n))
    subject, side, tries = np.arange(n) // 4, rng.randint(2, size=n), rng.randint(4, 12, n)
    kind = np.where(subject % 3 == 0, -1.0, 1.0)  # each subject's component
    new_levels = {LATER: ["Oslo"], 3: ["Bern"]}.get(which, [])
    city = rng.choice(["Århus", "Łódź", "東京", *new_levels], n)
    predictors = {
        "x": x,
        "z": z,
        "twice": 2 * x,
        "near": x + 1e-3 * rng.normal(size=n),
        "year": 2000.0 + rng.randint(20, size=n),
        "gaps": np.where(np.arange(n) % 9 == 7, np.nan, z),
        "my z": z,
        "$z": z,
        "city": city,
        "rare": np.where(np.arange(n) == 7, "once", city),  # in a row that has a gap
        "size": pd.Categorical.from_codes(np.arange(n) % 3, ["small", "medium", "large"]),
        "month": rng.choice([2, 11, 12], n),
        "flag": side == 1,
        "half": side + 0.5,
        "day": np.array(["2020-01-01", "2021-06-30"], "M8[ns]")[side],
        "date": np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)])[side],
        "span": np.array([1, 90], "m8[s]")[side],
        "code": np.array([b"\xff", b"a"], object)[side],
        "price": np.array([Decimal("1.5"), Decimal(2)])[side],
        "serial": np.array([-3, 2**62])[side],
    }
    vectors = {
        "weight": rng.uniform(0.5, 2, n),
        "copies": rng.randint(4, size=n),
        "exposure": rng.uniform(-0.3, 0.3, n),
        "tries": tries,
        "subject": subject,
        "wave": np.arange(n) % 7,
        "age": kind + np.cos(subject) * 2,
        "region": np.array(["north", "south"])[subject % 2],
    }
    won = rng.logistic(x) > 0
    responses = {
        "amount": 5 + x - z / 2 + noise / 2,
        "count": rng.poisson(np.exp(1 + x / 2)),
        "won": won,
        "answer": np.where(won, "yes", "no").astype(object),
        "sure": x > 0,
        "absent": rng.poisson(2, n) * (city != "東京"),
        "grade": np.array(["low", "mid", "top"])[np.digitize(rng.logistic(x), [-1, 1])],
        "hits": rng.binomial(tries, 1 / (1 + np.exp(-x))),
        "lines": 3 * kind + kind * x + noise / 4,
        "spoilt": np.where(np.arange(n) % 11 == 5, 40 * noise, 3 * kind + kind * z + noise / 4),
        "kink": 3 * np.abs(x) + noise / 5,
        "mixed_count": rng.poisson(np.exp(1.5 + kind + x / 4)),
        "mixed_hits": rng.binomial(tries, 1 / (1 + np.exp(-1.5 * kind - x / 2))),
        "mixed_won": rng.logistic(1.5 * kind + x / 2) > 0,
    }
    return pd.DataFrame(predictors | vectors | responses)


def as_sparse(X):
    """The first column is full, and so held dense."""
    values = X.to_numpy()
    return sparse.csr_array(values * ((values > 0.6) | (np.arange(values.shape[1]) == 0)))


def as_hashed(X):
    """Each value as one of 400 words."""
    words = np.floor(X.to_numpy() * 8).astype(int) * 37 % 400
    starts = np.arange(0, words.size + 1, words.shape[1])
    return sparse.csr_array((np.ones(words.size), words.ravel(), starts), (len(X), 400))


FORMS = {
    "named": None,  # a frame, with every other argument as the name of a column
    "frame": lambda X: X,
    "array": lambda X: X.to_numpy(),
    "float32": lambda X: X.to_numpy(np.float32),
    "sparse": as_sparse,
    "hashed": as_hashed,
    "numbered": lambda X: X.set_axis(range(10, 10 + X.shape[1]), axis=1),
}


class Case:
    """`fit` maps the arguments of a fit to columns of `rows`. `then` changes the fitted model."""

    def __init__(self, estimator, y, X=("x", "z"), form="named", fit=(), then=None, **parameters):
        self.estimator, self.parameters, self.then = estimator, parameters, then
        self.columns, self.form = list(X), form
        self.roles = ({"y": y} if y else {}) | dict(fit)
        self.data = cache(self._data)

    def _data(self, which):
        """X, and the other arguments by name."""
        frame = rows(which)
        if self.form == "named":
            named = [name for names in self.roles.values() for name in np.ravel(names).tolist()]
            return frame[list(dict.fromkeys(self.columns + named))], dict(self.roles)
        values = {
            role: frame[names] if role == "concomitant" else frame[names].to_numpy()
            for role, names in self.roles.items()
        }
        return FORMS[self.form](frame[self.columns]), values

    def fitted(self):
        # A function gives each fit its own random generator.
        parameters = {key: v() if callable(v) else v for key, v in self.parameters.items()}
        model = getattr(fastreg, self.estimator)(**parameters)
        X, arguments = self.data(TRAINING)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            model.fit(X, **arguments)
            return self.then(model, self) if self.then else model


def updated(model, case):
    X, arguments = case.data(3)
    return model.partial_fit(X, **arguments)


def changed(**parameters):
    return lambda model, case: model.set_params(**parameters)


def with_covariance(cov_type, cluster=None, **options):
    def convert(model, case):
        X, arguments = case.data(TRAINING)
        labels = None if cluster is None else rows(TRAINING)[cluster].to_numpy()
        arguments = arguments | {"cluster": labels}
        return model.with_covariance(X, cov_type=cov_type, **arguments, **options)

    return convert


def updated_with_one_row(model, case):
    X, arguments = case.data(3)
    return model.partial_fit(X[:1], **arguments)


def updated_with_counts(model, case):
    return model.partial_fit(rows(3)[["x", "z", "hits", "tries"]], "hits", trials="tries")


CITY = ("city", "x")
WEIGHT, COPIES = {"sample_weight": "weight"}, {"sample_weight": "copies"}
OFFSET, TRIALS, GROUP = {"offset": "exposure"}, {"trials": "tries"}, {"group": "subject"}
ONE_WAY, TWO_WAY = {"cluster": "subject"}, {"cluster": ["subject", "wave"]}
LABELS = ("flag", "half", "day", "date", "span", "code", "price", "serial")

# The forms of data and of terms that every model takes.
SHARED = {
    "array": {"form": "array", "fit": WEIGHT | OFFSET},
    "levels": {"X": CITY, "fit": OFFSET, "unknown_levels": "prior"},
    "sparse": {"form": "sparse", "X": ("z", "x"), "fit_intercept": False},
    "rotated": {"X": ("year",), "degree": 3},
    "origins": {"X": ("year", "city"), "formula": "~ year * city"},
    "dropped-level": {"X": ("rare", "gaps"), "missing": "drop"},
    "dropped": {"X": ("x", "gaps"), "missing": "drop", "formula": "~ center(x) + gaps"},
}
FREQUENTIST = {
    "ridge": {"X": CITY, "alpha": 2.0},
    "aliased": {"X": ("x", "twice", "z")},
    "frequency": {"fit": COPIES, "weight_kind": "frequency", "cov_type": "HC1"},
    "HC3": {"X": ("x", "near"), "cov_type": "HC3"},
    "HAC": {"cov_type": "HAC", "hac_lags": 2},
    "cluster": {"cov_type": "cluster", "fit": ONE_WAY | WEIGHT},
    "two-way": {"cov_type": "cluster", "fit": TWO_WAY, "form": "frame"},
}
LINEAR = {
    "HC0": {"cov_type": "HC0", "fit_intercept": False},
    "HC2": {"cov_type": "HC2", "form": "float32"},
    "copies": {"fit": COPIES, "weight_kind": "frequency"},
    "collinear": {"X": ("x", "near", "city")},
    "numbered": {"form": "numbered", "X": CITY},
    "array-levels": {"form": "array", "X": ("month", "x"), "categorical_features": [0]},
    "sparse-intercept": {"form": "sparse"},
    "reference": {"X": ("size", "month"), "categorical_features": {"month": 11}},
    "degree-levels": {"X": (*CITY, "z"), "degree": 2},
    "only-intercept": {"formula": "amount ~ 1"},
    "only-levels": {"X": CITY, "formula": "amount ~ 0 + city"},
    "interaction": {
        "X": (*CITY, "amount"),
        "formula": "log(amount) ~ x * C(city, Treatment('東京'))",
        "y": None,
    },
    "odd-names": {"X": ("my z", "$z", "x"), "formula": "amount ~ I(`my z` ** 2) + `$z` + I(x > 0)"},
    "bs-poly": {"formula": "amount ~ bs(x, df=4) + poly(z, 2)"},
    "cr-cc": {"formula": "amount ~ 0 + cr(x, df=3) + cc(z, df=3, constraints='center')"},
    "cs-scale": {"formula": "amount ~ 0 + cs(x, df=3) + scale(z) + standardize(x * z)"},
    "updated": {"X": CITY, "then": updated},
    "updated-ridge": {"X": CITY, "alpha": 0.5, "fit": WEIGHT, "then": updated},
    "updated-aliased": {"X": ("x", "twice", "near"), "then": updated},
    "changed": {"then": changed(alpha=3.0, degree=2, cov_type="HC1", weight_kind="frequency")},
    "to-two-way": {"then": with_covariance("cluster", ["subject", "wave"])},
    "to-classical": {"cov_type": "cluster", "fit": ONE_WAY, "then": with_covariance("nonrobust")},
    "exact-row": {"X": ("x", "rare"), "cov_type": "HC1"},
    "origins-aliased": {
        "X": ("year", "flag", "half"),
        "formula": "~ flag + C(half) + year:C(half)",
    },
    "negative-variance": {
        "X": ("x", "wave"),
        "formula": "amount ~ x + C(wave)",
        "cov_type": "cluster",
        "fit": {"cluster": ["region", "wave"]},
    },
    **{f"label-{name}": {"X": (name,), "categorical_features": [name]} for name in LABELS},
}
LOGISTIC = {
    "HC0": {"cov_type": "HC0", "y": "answer"},
    "HC2": {"cov_type": "HC2", "y": "hits", "fit": TRIALS},
    "trials": {"y": "hits", "fit": TRIALS | OFFSET, "form": "array"},
    "separated": {"y": "sure"},
    "firth": {"y": "sure", "firth": True},
    "unconverged": {"max_iter": 1},
    "balanced": {"y": "grade", "class_weight": "balanced", "cov_type": "HC0"},
    "multinomial": {"y": "grade", "X": CITY},
    "multinomial-ridge": {"y": "grade", "alpha": 1.0, "form": "sparse"},
    "multinomial-cluster": {
        "y": "grade",
        "X": ("x", "twice"),
        "cov_type": "cluster",
        "fit": ONE_WAY,
    },
    "to-HAC": {"then": with_covariance("HAC", hac_lags=3)},
    "changed": {"then": changed(firth=True, alpha=1.0)},
    **{f"class-{name}": {"y": name, "X": ("x",)} for name in ("day", "code", "serial")},
}
POISSON = {
    "HC0": {"cov_type": "HC0", "y": "amount"},
    "separated": {"y": "absent", "X": CITY},
    "overdispersed": {"y": "mixed_count"},
    "to-HC2": {"fit": OFFSET, "then": with_covariance("HC2")},
}
GENERALISED = {
    "gaussian": {"y": "amount", "X": CITY},
    "gaussian-log": {"y": "amount", "link": "log", "fit": WEIGHT},
    "gamma-inverse": {"y": "amount", "family": "gamma", "link": "inverse", "cov_type": "HC3"},
    "tweedie": {"family": "tweedie", "power": 1.5, "X": CITY, "fit": OFFSET | WEIGHT},
    "ridge": {"family": "quasipoisson", "X": CITY, "alpha": 2.0},
    "negative-binomial": {"family": "negative_binomial", "y": "mixed_count"},
    "no-overdispersion": {"family": "negative_binomial", "y": "tries"},
    "probit": {"family": "binomial", "link": "probit", "y": "won"},
    "cloglog": {"family": "quasibinomial", "link": "cloglog", "y": "hits", "fit": TRIALS},
}
BAYESIAN = {
    "variational": {"method": "variational", "predictive": "quadrature", "y": "answer"},
    "auto": {"X": CITY, "alpha": "auto", "then": updated},
    "auto-variational": {"alpha": "auto", "method": "variational", "predictive": "map"},
    "dicts": {"X": CITY, "alpha": {"city": 2.0, 1: 0.5}, "prior_mean": {"Intercept": -1, "x": 1}},
    "arrays": {"alpha": np.array([1.0, 3.0]), "prior_mean": [0.5, 0.0, 0.1]},
    "series": {"alpha": pd.Series({"z": 4.0}), "intercept_alpha": 1.0},
    "forgetting": {"X": CITY, "y": "hits", "fit": TRIALS, "forgetting": 0.8, "then": updated},
    "trials": {"y": "hits", "fit": TRIALS, "form": "array"},
    "counts-after-classes": {"then": updated_with_counts},
    "collinear": {"X": ("x", "near"), "alpha": 1e-6, "forgetting": 0.9},
    "changed": {"then": changed(predictive="map", forgetting=0.5, method="variational")},
    "one-row": {"X": CITY, "then": updated_with_one_row},
    "diagonal": {"X": CITY, "covariance": "diagonal", "forgetting": 0.8, "then": updated},
    "diagonal-hashed": {"form": "hashed", "covariance": "diagonal", "alpha": 2.0},
}
CONJUGATE = {
    "forgetting": {"X": CITY, "alpha": {"city": 2.0}, "forgetting": 0.8, "then": updated},
    "one-row": {"X": CITY, "intercept_alpha": 0.5, "then": updated_with_one_row},
}
DESCENT = {
    "ridge-updated": {"X": CITY, "alpha": 1.0, "record_path": True, "then": updated},
    "batch": {"batch_size": None, "record_path": True, "tol": None},
    "constant": {"learning_rate": 0.01, "record_path": True, "X": CITY},
    "constant-batch": {"learning_rate": 0.1, "batch_size": 16, "shuffle": False, "then": updated},
    "generator": {"random_state": lambda: np.random.default_rng(1), "batch_size": 8},
    "random-state": {"random_state": lambda: np.random.RandomState(1), "learning_rate": 0.01},
    "changed": {"learning_rate": 0.01, "then": changed(learning_rate=0.02, batch_size=4)},
    "hashed": {"form": "hashed", "alpha": 1.0, "then": updated},
}
SOFTMAX = {"automatic": {"X": CITY, "then": updated}, "constant": {"learning_rate": 0.01}}
LOGIT = {"membership": "logit"}
MIXTURE = {
    "one": {"n_components": 1},
    "three": {"n_components": 3, "X": ("x",), "equal_variance": True},
    "student": {"family": "student_t", "df": 6, "fit": GROUP},
    "poisson": {"family": "poisson", "y": "mixed_count", "fit": OFFSET},
    "binomial": {"family": "logistic", "y": "mixed_hits", "fit": TRIALS},
    "binary": {"family": "logistic", "y": "mixed_won", "fit": GROUP, "form": "array"},
    "logit": LOGIT | {"fit": GROUP | {"concomitant": ["age", "region"]}},
    "logit-values": LOGIT | {"fit": {"concomitant": ["region", "age"]}, "form": "array"},
    "logit-aliased": LOGIT | {"fit": {"concomitant": ["x", "twice"]}, "form": "frame"},
    "local": {"membership": "local", "y": "kink"},
    "local-aliased": {"membership": "local", "y": "kink", "X": ("x", "twice", "city")},
    "init": {"X": ("x",), "init": np.array([[3.0, 1.0], [-3.0, -1.0]]), "n_init": 1},
    "init-dict": {
        "X": ("x",),
        "init": {"params": [[3, 1], [-3, -1]], "sigma": (1, 1)},
        "n_init": 1,
    },
    "outliers": {"outliers": True, "X": ("z",), "fit": GROUP | OFFSET, "y": "spoilt"},
    "generator": {"random_state": lambda: np.random.Generator(np.random.Philox(1))},
    "changed": {"then": changed(n_components=4, family="student_t", df=9, membership="local")},
}
POLYNOMIAL = {
    "frame": {},
    "array": {"form": "array", "degree": 3, "include_bias": False},
    "sparse": {"form": "sparse", "X": ("x", "z", "near"), "interaction_only": True},
    "numbered": {"form": "numbered"},
    "set-output": {"then": lambda model, case: model.set_output(transform="pandas")},
    "changed": {"then": changed(degree=4, include_bias=False)},
}


def cases(prefix, estimator, options, **defaults):
    return {f"{prefix}-{name}": Case(estimator, **defaults | own) for name, own in options.items()}


ELASTIC_NET = {"alpha": 4.0, "l1_ratio": 0.8, "standardize": True}
LASSO = {
    "factors": {"penalty_factor": {"x": 0, "city": 2.0}, "X": ("x", "z", "city")},
    "no-intercept": {"fit_intercept": False, "form": "array", "X": ("x", "z")},
}
GENERALISED_LASSO = {
    "tweedie": {"family": "tweedie", "power": 1.5},
    "theta": {"family": "negative_binomial", "y": "mixed_count"},
}
PANEL = ("x", "z", "city", "month", "flag")
TWO_FACTORS = {"absorb": ["city", "month:flag"], "unknown_levels": "prior"}
ABSORBED = {
    "clustered": TWO_FACTORS | {"cov_type": "cluster", "fit": {"cluster": "subject"}},
    "formula": {"formula": "~ x + C(month) | city + flag", "unknown_levels": "prior"},
}
NESTED_DUMMIES = {
    "as-dummies": {
        "formula": "~ x + C(subject)",
        "cov_type": "cluster",
        "fit": {"cluster": "subject"},
    }
}
OUTCOMES = {
    "robust": {"cov_type": "HC1"},
    "absorbed": TWO_FACTORS | {"X": PANEL},
}
INSTRUMENTS = {
    "robust": {"formula": "amount ~ z | x ~ near + C(month)", "cov_type": "HC1"},
    "absorbed": {"formula": "amount ~ z | month | x ~ near"},
}
TERMS_OF_R = {
    "terms-of-r": {
        "formula": "~ ns(x, df=3) + cut(year, 3) + C(z > 0) + I(city == '東京') + offset(exposure)",
        "X": (*CITY, "z", "year", "exposure"),
    }
}
FEW_EPOCHS = {"max_iter": 4, "random_state": 0}
CASES = {
    **cases("linear", "LinearRegression", SHARED | FREQUENTIST | LINEAR, y="amount"),
    **cases("logistic", "LogisticRegression", SHARED | FREQUENTIST | LOGISTIC, y="won"),
    **cases("poisson", "PoissonRegression", SHARED | FREQUENTIST | POISSON, y="count"),
    **cases("poisson", "PoissonRegression", TERMS_OF_R, y="count"),
    **cases("generalised", "GeneralizedLinearRegression", GENERALISED, y="count"),
    **cases("lasso", "LinearRegression", LASSO, y="amount", **ELASTIC_NET),
    **cases("lasso-classes", "LogisticRegression", {"three": {}}, y="grade", **ELASTIC_NET),
    **cases("lasso", "GeneralizedLinearRegression", GENERALISED_LASSO, y="count", **ELASTIC_NET),
    **cases("absorbed", "LinearRegression", ABSORBED, y="amount", X=PANEL),
    **cases("absorbed", "PoissonRegression", {"counts": TWO_FACTORS}, y="absent", X=PANEL),
    **cases("absorbed", "LinearRegression", NESTED_DUMMIES, y="amount", X=("x", "subject")),
    **cases("outcomes", "LinearRegression", OUTCOMES, y=["amount", "lines"]),
    **cases("instruments", "IVRegression", INSTRUMENTS, y=None, X=(*PANEL, "near", "amount")),
    **cases("bayes", "BayesianLogisticRegression", SHARED | BAYESIAN, y="won"),
    **cases("conjugate", "BayesianLinearRegression", SHARED | CONJUGATE, y="amount"),
    **cases("softmax", "GradientDescentClassifier", SOFTMAX, y="grade", **FEW_EPOCHS),
    **cases("descent", "GradientDescentRegressor", SHARED | DESCENT, y="amount", **FEW_EPOCHS),
    **cases("classifier", "GradientDescentClassifier", SHARED | DESCENT, y="answer", **FEW_EPOCHS),
    **cases("mixture", "RegressionMixture", SHARED | MIXTURE, y="lines", n_init=2, random_state=0),
    **cases("polynomial", "PolynomialFeatures", POLYNOMIAL, y=None),
}
