"""What is public stays: `public_api.txt` may gain lines and keyword parameters, and lose nothing.

After adding to the API, run `python tests/test_public_api.py` to write the file again.
"""

import dataclasses
import inspect
from pathlib import Path

import numpy as np

import fastreg
from fastreg import exceptions, plot

PINNED = Path(__file__).with_name("public_api.txt")


def signature(function):
    """Without annotations, which may be refined."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def describe(title, value):
    if inspect.isclass(value) and issubclass(value, Exception):
        yield f"{title} is {', '.join(base.__name__ for base in value.__bases__)}"
        return
    yield title + signature(value)
    for name, member in inspect.getmembers(value) if inspect.isclass(value) else []:
        function = member.fget if isinstance(member, property) else member
        if not name.startswith("_") and getattr(function, "__module__", "").startswith("fastreg"):
            yield f"{title}.{name}" + ("" if isinstance(member, property) else signature(member))


def results():
    """The fields and keys of what the methods return."""
    X, y = np.hsplit(np.random.default_rng(0).normal(size=(60, 2)), 2)
    model = fastreg.LinearRegression().fit(X, y[:, 0])
    selection = fastreg.select_mixture(fastreg.RegressionMixture(), X, y[:, 0], n_components=[1])
    path = fastreg.select_penalty(model, X, y[:, 0], alphas=[1.0], random_state=0)
    nested = fastreg.anova(model, fastreg.LinearRegression(degree=2).fit(X, y[:, 0]))
    tests = model.marginal_effects(X), model.wald_test("x0"), model.contrast("x0"), nested
    for result in (model.summary(), *tests, model.vif(), fastreg.compare([model]), selection, path):
        title = type(result).__name__
        fields = [field.name for field in dataclasses.fields(result)]
        if names := [name for name in fields if name[0] != "_" and name != "tables"]:
            yield f"{title} has {', '.join(names)}"
        for name in filter(lambda name: name.startswith("to_"), dir(result)):
            yield f"{title}.{name}{signature(getattr(result, name))}"
    yield f"Anova.table_ has {', '.join(nested.table_)}"
    yield f"Comparison.to_frame() has {', '.join(fastreg.compare([model]).to_frame())}"
    report = model.summary().to_dict()
    yield f"Summary.to_dict() has {', '.join(report)}"
    for key in ("statistics", "coefficients"):
        yield f"Summary.to_dict()[{key!r}] has {', '.join(report[key])}"
    yield f"MixtureSelection.table_ has {', '.join(selection.table_)}"
    yield f"PenaltySelection.table_ has {', '.join(path.table_)}"
    groups = fastreg.fit_by(model, X, y[:, 0], by=np.arange(60) % 2)
    yield f"GroupFits has {', '.join(name for name in dir(groups) if name[0] != '_')}"


def public_api():
    names = [
        line
        for module in (fastreg, plot, exceptions)
        for name in sorted(module.__all__)
        for line in describe(f"{module.__name__}.{name}", getattr(module, name))
    ]
    return [*names, *results()]


def test_the_public_api_is_the_pinned_one():
    assert public_api() == PINNED.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_api()) + "\n", encoding="utf-8")
