"""docs/file-format.md describes format 2, which names no class."""

import ast
import re
from pathlib import Path

import pytest

import fastreg
from fastreg._storage import format1
from fastreg._storage.document import write_estimator

pytest.importorskip("formulaic")

ROOT = Path(__file__).parents[2]
KEYED_BY_USER = ("parameters", "levels", "dropped_levels", "learned")
NESTED = ("fit.outcomes.fits", "fit.instruments.schema")  # as at `fit` and `schema`


def documented():
    """The first column of each table, under each place that its section names."""
    page = (ROOT / "docs" / "file-format.md").read_text(encoding="utf-8")
    paths = set()
    for section in page.split("\n## Format 2")[1].split("\n## ")[0].split("\n### ")[1:]:
        place = re.search(r"^At (`.*?`)\.", section, re.MULTILINE)
        owners = [f"{name}." for name in re.findall(r"`(.*?)`", place[1])] if place else [""]
        cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
        paths |= {
            owner + name for owner in owners for name in re.findall(r"`(.*?)`", "".join(cells))
        }
    parts = [path.split(".") for path in paths]
    return {".".join(names[: depth + 1]) for names in parts for depth in range(len(names))}


def written(value, owner=""):
    if isinstance(value, list):
        for item in value:
            yield from written(item, owner)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield owner + name
            if name not in KEYED_BY_USER and owner + name not in NESTED:
                yield from written(item, f"{owner}{name}.")


def test_the_documented_fields_are_those_written_and_each_is_in_a_saved_file():
    folders = (ROOT / "tests" / "saved" / name for name in ("format2", "groups"))
    models = (fastreg.load(file) for folder in folders for file in folder.glob("*.fastreg"))
    found = {path for model in models for path in written(write_estimator(model))}
    assert found | {"format", "written_by"} == documented()


def test_the_upgrade_imports_no_model():
    tree = ast.parse(Path(format1.__file__).read_text(encoding="utf-8"))
    modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    own = {module for module in modules if module.startswith("fastreg")}
    assert own == {"fastreg._storage.fields", "fastreg._storage.values", "fastreg._typing"}
