"""The three core methods, each on a data set that scikit-learn ships."""

import numpy as np
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris

import fastreg


def least_squares():
    """Diabetes (Efron, Hastie, Johnstone and Tibshirani, 2004): progress after a year."""
    X, y = load_diabetes(return_X_y=True, scaled=False)
    X = X[:, [0, 2, 3]]
    exact = fastreg.LinearRegression().fit(X, y)
    print("x0 is age, x1 body mass index, and x2 blood pressure.", exact.summary(), sep="\n\n")
    descent = fastreg.GradientDescentRegressor(random_state=0).fit(X, y)
    reached = ", ".join(f"{value:.4g}" for value in descent.params_)
    print(f"\nPer-sample descent reaches {reached} in {descent.n_iter_} epochs.\n")


def bayesian_logistic():
    """Breast cancer (Wolberg, Street and Mangasarian, 1995): is a tumour benign?"""
    X, y = load_breast_cancer(return_X_y=True)
    model = fastreg.BayesianLogisticRegression().fit(X[:, :2], y)
    print("x0 is the nuclei's radius, and x1 their texture.", model.summary(), sep="\n\n")
    tumour = [[14.0, 20.0]]
    low, high = model.predict_interval(tumour)[0]
    benign = model.predict_proba(tumour)[0, 1]
    print(f"\nAt radius 14 and texture 20, P(benign) is {benign:.2f} ({low:.2f} to {high:.2f}).\n")


def mixture():
    """Iris (Anderson, 1935): lines of petal on sepal length, found without the species."""
    flowers, species = load_iris(return_X_y=True)
    sepal, petal = flowers[:, :1], flowers[:, 2]
    model = fastreg.RegressionMixture(n_components=2, random_state=0).fit(sepal, petal)
    print("x0 is the sepal's length.", model.summary(), sep="\n\n")
    share = np.mean((model.assign(sepal, petal) == 1) == (species == 0))
    print(f"\nThe second line tells setosa from the other species in {share:.0%} of the flowers.")


if __name__ == "__main__":
    least_squares()
    bayesian_logistic()
    mixture()
