"""A kernel is compiled again when any source that is compiled into it changes, and only then."""

import ast
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest

pytest.importorskip("numba")

from fastreg._kernels.compiled import descent, glm, jit, polynomial

SOURCES = sorted(Path(jit.__file__).parent.glob("[!_]*.py"))


def followed_from(module):
    return jit.modules_compiled_into(SimpleNamespace(__module__=module.__name__))


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.stem)
def test_the_key_follows_every_import_of_a_constant_or_of_compiled_code(path):
    module = import_module(f"{jit.__package__}.{path.stem}")
    needed = {module.__name__}
    for node in ast.parse(path.read_text("utf-8")).body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fastreg"):
            for name in node.names:
                value = getattr(module, name.asname or name.name)
                if isinstance(value, ModuleType):
                    needed.add(value.__name__)
                elif isinstance(value, int | float | tuple) or hasattr(value, "py_func"):
                    needed.add(node.module)
    assert needed <= followed_from(module)


def test_the_key_ignores_other_kernels():
    assert descent.__name__ not in followed_from(glm)
    assert glm.__name__ not in followed_from(descent)


def test_the_key_follows_a_callee_that_is_bound_from_elsewhere():
    middle = jit.inner(jit.bind(glm.add_products, callee=descent.sweep_runs))
    outer = jit.bind(polynomial.expand, callee=middle)
    assert {glm.__name__, descent.__name__} <= jit.modules_compiled_into(outer)
