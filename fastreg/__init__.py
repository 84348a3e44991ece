"""Fast, exact regression on many rows.

Begin with `help(fastreg.LinearRegression)`. The manual is the folder docs/ of the source.
"""

from fastreg import plot as plot
from fastreg._anova import anova
from fastreg._compare import compare
from fastreg._data import Batches
from fastreg._fit_by import fit_by
from fastreg._penalty_selection import select_penalty
from fastreg._selection import select_mixture
from fastreg._storage import load
from fastreg.bayes import BayesianLogisticRegression
from fastreg.bayes_linear import BayesianLinearRegression
from fastreg.descent import GradientDescentClassifier, GradientDescentRegressor
from fastreg.glm import GeneralizedLinearRegression
from fastreg.iv import IVRegression
from fastreg.linear import LinearRegression
from fastreg.logistic import LogisticRegression
from fastreg.mixture import RegressionMixture
from fastreg.poisson import PoissonRegression
from fastreg.polynomial import PolynomialFeatures

__version__ = "0.2.0"

__all__ = [
    "Batches",
    "BayesianLinearRegression",
    "BayesianLogisticRegression",
    "GeneralizedLinearRegression",
    "GradientDescentClassifier",
    "GradientDescentRegressor",
    "IVRegression",
    "LinearRegression",
    "LogisticRegression",
    "PoissonRegression",
    "PolynomialFeatures",
    "RegressionMixture",
    "anova",
    "compare",
    "fit_by",
    "load",
    "select_mixture",
    "select_penalty",
]
