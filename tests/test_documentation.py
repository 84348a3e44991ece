"""The code in the README, the docs and `examples/` runs, and prints what it is said to print."""

import doctest
import inspect
import re
import runpy
import sys
from pathlib import Path

import pytest

import fastreg
from fastreg import exceptions

ROOT = Path(__file__).parent.parent
PAGES = sorted(
    page for folder in (".", "docs", "benchmarks") for page in (ROOT / folder).glob("*.md")
)
# A block of Python, and the block of its output if one comes straight after it.
CODE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")


def text_of(page):
    return page.read_text(encoding="utf-8")


def by_name(path):
    return path.name


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if CODE.search(text_of(p))], ids=by_name)
def test_a_page_runs(page, capsys):
    names = {"__name__": "__main__"}
    for code, output in CODE.findall(text_of(page)):
        exec(compile(code, page.name, "exec"), names)
        printed = capsys.readouterr().out
        assert not output or printed.split() == output.split()


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=by_name)
def test_an_example_runs(script, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=by_name)
def test_links_lead_somewhere(page):
    for path, anchor in LINK.findall(text_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def public_objects():
    from fastreg import plot

    for module in (fastreg, plot, exceptions):
        for name in module.__all__:
            yield name, getattr(module, name)


def test_the_api_page_lists_every_public_name():
    page = text_of(ROOT / "docs" / "api.md")
    assert [
        name for name, _ in public_objects() if not re.search(rf"`(\w+\.)?{name}\b", page)
    ] == []


def test_docstrings_describe_every_parameter():
    missing = []
    for name, value in public_objects():
        if inspect.isclass(value) and issubclass(value, Exception):
            assert value.__doc__
            continue
        members = inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else []
        own = [
            (f"{name}.{method}", function)
            for method, function in members
            if not method.startswith("_") and function.__module__.startswith("fastreg")
        ]
        for title, function in [(name, value), *own]:
            docstring = inspect.getdoc(function) or ""
            entries = re.findall(r"^\**(\w[\w, ]*?)(?: :.*)?$", docstring, re.MULTILINE)
            described = {word for entry in entries for word in entry.split(", ")} | {"self"}
            absent = inspect.signature(function).parameters.keys() - described
            missing += [f"{title}({parameter})" for parameter in sorted(absent)]
            missing += [title] * (not docstring)
    assert missing == []


@pytest.mark.slow
def test_the_docstrings_examples_print_what_they_say():
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    for name, value in public_objects():
        for examples in doctest.DocTestFinder().find(value, name):
            runner.run(examples)
    assert runner.tries
    assert not runner.failures
