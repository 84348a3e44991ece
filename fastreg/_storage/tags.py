"""The only classes that a saved file can name: each tag, and where its class lives today.

Tags and field names are part of the format. A class may move or gain a field with a default, but
every later release must still open a file that has the old tags and fields.
"""

ESTIMATORS = {
    "BayesianLogisticRegression": "fastreg.bayes:BayesianLogisticRegression",
    "GradientDescentClassifier": "fastreg.descent:GradientDescentClassifier",
    "GradientDescentRegressor": "fastreg.descent:GradientDescentRegressor",
    "LinearRegression": "fastreg.linear:LinearRegression",
    "LogisticRegression": "fastreg.logistic:LogisticRegression",
    "PoissonRegression": "fastreg.poisson:PoissonRegression",
    "RegressionMixture": "fastreg.mixture:RegressionMixture",
    "PolynomialFeatures": "fastreg.polynomial:PolynomialFeatures",
}

# The dataclasses and enums of fitted state.
RECORDS = {
    "Basis": "fastreg._data.basis:Basis",
    "Cholesky": "fastreg._solvers.factor:Factor",
    "ConstantMembership": "fastreg._solvers.mixture.membership:Constant",
    "DescentMoments": "fastreg._solvers.descent.scaling:Moments",
    "DescentState": "fastreg._solvers.descent.problem:State",
    "Design": "fastreg._data.design:Design",
    "Estimate": "fastreg._solvers.estimate:Estimate",
    "Expression": "fastreg._data.expression:Expression",
    "Factor": "fastreg._data.design:Factor",
    "Family": "fastreg._kernels.summaries:Family",
    "Labels": "fastreg._data.labels:Labels",
    "Layout": "fastreg._data.layout:Layout",
    "LeastSquares": "fastreg._solvers.least_squares:LeastSquares",
    "LocalMembership": "fastreg._solvers.mixture.membership:Local",
    "LogitMembership": "fastreg._solvers.mixture.membership:Logit",
    "Mixture": "fastreg._solvers.mixture.model:Mixture",
    "Monomials": "fastreg.polynomial:_Monomials",
    "Newcomers": "fastreg._models.priors:Newcomers",
    "Numbered": "fastreg._data.table:Numbered",
    "Posterior": "fastreg._solvers.laplace:Posterior",
    "Prior": "fastreg._solvers.prior:Prior",
    "Recoding": "fastreg._data.recoding:Recoding",
    "Schema": "fastreg._data.schema:Schema",
    "Term": "fastreg._data.design:Term",
    "Totals": "fastreg._data.survey:Totals",
}
