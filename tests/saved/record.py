"""Save each case that has no file in a folder, with the answers that the file must give.

    PYTHONPATH=tests python -m saved.record tests/saved/format2 [name ...]

A file that a release has written is never replaced: every later version must open it.
"""

import inspect
import json
import sys
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from saved.cases import CASES, LATER, NEW, TRAINING
from scipy import sparse

import fastreg

PER_ROW = (
    "predict predict_proba predict_log_proba decision_function predict_interval sample_proba "
    "sample_mean "
    "responsibilities assign log_density predict_components sample score transform"
).split()
REMEMBERED = ("offset", "trials", "concomitant")  # a model reads these again by name


def plain(value):
    """As JSON holds it."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return plain((value.astype(str) if value.dtype.kind in "mM" else value).tolist())
    if sparse.issparse(value):
        return plain(value.toarray())
    if hasattr(value, "columns"):
        return {name: plain(value[name].to_numpy()) for name in value.columns}
    return value if isinstance(value, str | int | float | None) else repr(value)


def attributes(model):
    """Each public result, with its type."""
    found = {}
    for name in dir(model):
        if name.endswith("_") and not name.startswith("_") and hasattr(model, name):
            value = getattr(model, name)
            kind = value.dtype.str if isinstance(value, np.ndarray) else type(value).__name__
            found[name] = ["bool" if kind == "bool_" else kind, value]
    return found


def call(model, method, case, which, **options):
    """A method on a case's rows, with those of the fit's arguments that it takes."""
    function, (X, arguments) = getattr(model, method), case.data(which)
    if case.form == "named" and method in PER_ROW:
        arguments = {role: name for role, name in arguments.items() if role not in REMEMBERED}
    arguments = arguments | {"random_state": 0, "cluster": None}
    accepted = inspect.signature(function).parameters
    return function(X, **{key: arguments[key] for key in arguments if key in accepted}, **options)


def questions(model, case):
    """The update comes last, as it changes the model."""

    def run(method, *arguments, **options):
        return getattr(model, method)(*arguments, **options)

    ask = partial(call, model, case=case)
    asked = {method: partial(ask, method, which=NEW) for method in PER_ROW}
    return asked | {
        "attributes": lambda: attributes(model),
        "confidence": lambda: ask("predict_interval", which=NEW, kind="confidence"),
        "new levels": lambda: ask("predict_interval", which=LATER)[:8],
        "new levels' means": lambda: ask("predict", which=LATER)[:8],
        "names": partial(run, "get_feature_names_out"),
        "summary": lambda: str(model.summary()).splitlines(),
        "summary dict": lambda: model.summary(0.9, exponentiate=False).to_dict(),
        "conf_int": partial(run, "conf_int"),
        "sample_params": partial(run, "sample_params", 2, random_state=0),
        "wald_test": lambda: vars(model.wald_test(model.param_names_[[0, -1]].tolist())),
        "marginal_effects": lambda: ask("marginal_effects", which=NEW).to_dict(),
        "with_covariance": lambda: ask("with_covariance", which=TRAINING, cov_type="HC1").stderr_,
        "partial_fit": lambda: attributes(ask("partial_fit", which=LATER)),
    }


def answers(model, case, wanted=None):
    """To the wanted questions, or to all that the model does not refuse."""
    found = {}
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for name, question in questions(model, case).items():
            if wanted is None:
                with suppress(AttributeError, ValueError, TypeError):
                    found[name] = plain(question())
            elif name in wanted:
                found[name] = plain(question())
    return found


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name in sys.argv[2:] or CASES:
        if not (path := folder / f"{name}.fastreg").exists():
            CASES[name].fitted().save(path)
            found = answers(fastreg.load(path), CASES[name])
            lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in found.items()]
            path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
            print(name, *found, sep=", ")
