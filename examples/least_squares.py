"""Least squares twice: by the normal equation, and by gradient descent.

python examples/least_squares.py [--plot]

With --plot, which needs matplotlib, it saves the picture as least_squares.png.
"""

import sys

from sklearn.datasets import make_regression

from fastreg import GradientDescentRegressor, LinearRegression, plot

TEXTBOOK = {"batch_size": None, "learning_rate": 0.1, "max_iter": 100, "tol": None}


def main() -> None:
    X, y = make_regression(1000, 2, n_informative=2, noise=1, bias=10, random_state=42)
    exact = LinearRegression().fit(X, y)
    print(exact.summary(), end="\n\n")
    for title, model in {
        "Normal equation": exact,
        "Batch descent, step 0.1": GradientDescentRegressor(**TEXTBOOK).fit(X, y),
        "Per-sample descent, automatic step": GradientDescentRegressor(random_state=0).fit(X, y),
    }.items():
        print(f"{title:<36}", *(f"{value:12.8f}" for value in model.params_))

    X, y = make_regression(100, 1, n_informative=1, noise=0, bias=0, random_state=42)
    model = GradientDescentRegressor(fit_intercept=False, record_path=True, **TEXTBOOK)
    model.fit(X, y, coef_init=[-5])
    print("\nOne coefficient, from -5\nepoch   coefficient         loss")
    for epoch in (1, 2, 3, 10, 30, 100):
        print(
            f"{epoch:5}{model.params_path_[epoch - 1, 0]:14.8f}{model.loss_path_[epoch - 1]:13.4g}"
        )

    if "--plot" in sys.argv:
        plot.descent(model, against=0).figure.savefig("least_squares.png")


if __name__ == "__main__":
    main()
