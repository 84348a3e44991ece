"""Tables of text as plain text, HTML, Markdown and LaTeX. Users' names stay text in each."""

import re
import textwrap
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

Row = Sequence[str]  # a row of one cell spans the table

_LEAST_WIDTH = 72
# MathJax would typeset whatever stands between two dollar signs.
_NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"
# Stars between spaces and underscores within a word emphasise nothing, so they stay readable.
_IN_MARKDOWN = re.compile(
    r"(?P<harmless>(?<= )\*+(?= )|(?<=[^\W_])_+(?=[^\W_]))|[\\`*_|$~]|(?<=])\(|(?<=\[)\^"
)
_IN_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "χ": r"\ensuremath{\chi}",
        "θ": r"\ensuremath{\theta}",
        "²": r"\ensuremath{^2}",
        "−": r"\ensuremath{-}",
    }
)


class Grid(NamedTuple):
    title: str
    header: Row
    rows: Sequence[Row]
    footer: Sequence[Row] = ()


class Page(NamedTuple):
    title: str
    statistics: Sequence[Row]  # each a label and a value
    grids: Sequence[Grid]
    notes: Sequence[str]
    warnings: Sequence[str]


def one_line(text: str) -> str:
    """Users' text, with line breaks and terminal escapes spelled out."""
    return text if text.isprintable() else repr(text)[1:-1]


def as_text(page: Page) -> str:
    grids = [_text_grid(grid) for grid in page.grids]
    statistics = _in_two_columns(page.statistics)
    width = max([_LEAST_WIDTH, *(len(line) for part in (statistics, *grids) for line in part)])
    remarks = [
        line
        for remark in (*page.notes, *page.warnings)
        for line in textwrap.wrap(one_line(remark), width, subsequent_indent="  ")
    ]
    parts = ("\n".join(part) for part in (statistics, *grids, remarks) if part)
    heading = f"{one_line(page.title)}\n{'=' * width}\n" if page.title else ""
    return heading + f"\n{'-' * width}\n".join(parts)


def _text_grid(grid: Grid) -> list[str]:
    rows = [grid.header, *grid.rows, *[[""]] * bool(grid.footer), *grid.footer]
    whole = (row for row in rows if len(row) == len(grid.header))
    widths = [max(map(len, column)) for column in zip(*whole, strict=True)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]
    return [one_line(grid.title)] * bool(grid.title) + [line.rstrip() for line in lines]


def _in_two_columns(pairs: Sequence[Row]) -> list[str]:
    width = max([_LEAST_WIDTH // 2 - 2, *(len(label + value) + 2 for label, value in pairs)])
    cells = [label + value.rjust(width - len(label)) for label, value in pairs]
    half = (len(cells) + 1) // 2
    return ["    ".join(cells[row::half]) for row in range(half)]


def as_html(page: Page) -> str:
    parts = [
        f"<p><strong>{_html(page.title)}</strong></p>" * bool(page.title),
        f"<table>{_html_body(page.statistics)}</table>" * bool(page.statistics),
        *map(_html_grid, page.grids),
        *(f"<p>{_html(note)}</p>" for note in page.notes),
        *(f"<p><strong>{_html(warning)}</strong></p>" for warning in page.warnings),
    ]
    return f'<div class="{_NO_MATHEMATICS}">{"".join(parts)}</div>'


def _html_grid(grid: Grid) -> str:
    caption = f"<caption>{_html(grid.title)}</caption>" if grid.title else ""
    header = "".join(f"<th>{_html(cell)}</th>" for cell in grid.header)
    bodies = "".join(_html_body(rows) for rows in (grid.rows, grid.footer) if rows)
    return f"<table>{caption}<thead><tr>{header}</tr></thead>{bodies}</table>"


def _html_body(rows: Sequence[Row]) -> str:
    lines = (
        f'<tr><th style="text-align: left">{_html(name)}</th>'
        + "".join(f"<td>{_html(cell)}</td>" for cell in cells)
        + "</tr>"
        for name, *cells in rows
    )
    return f"<tbody>{''.join(lines)}</tbody>"


def _html(text: str) -> str:
    # Not every notebook honours the class, but none pairs dollar signs across elements.
    return escape(text).replace("$", "<span>$</span>")


def as_markdown(page: Page) -> str:
    parts = [_markdown_title(page.title)]
    for grid in _with_statistics(page):
        header, *rows = ([*map(_markdown, row)] for row in (grid.header, *grid.rows, *grid.footer))
        alignment = [":---", *["---:"] * (len(header) - 1)]
        lines = (f"| {' | '.join(row)} |" for row in (header, alignment, *rows))
        parts += [_markdown_title(grid.title), "\n".join(lines)]
    parts += map(_markdown, (*page.notes, *page.warnings))
    return "\n\n".join(filter(None, parts)) + "\n"


def _markdown_title(title: str) -> str:
    return title.strip() and f"**{_markdown(title.strip())}**"


def _markdown(text: str) -> str:
    text = one_line(text).replace("&", "&amp;").replace("<", "&lt;")
    return _IN_MARKDOWN.sub(lambda match: match["harmless"] or f"\\{match[0]}", text)


def as_latex(page: Page) -> str:
    parts = [_latex_title(page.title)]
    for grid in _with_statistics(page):
        lines = [rf"\begin{{tabular}}{{l{'r' * (len(grid.header) - 1)}}}", r"\hline"]
        for rows in filter(None, ([grid.header], grid.rows, grid.footer)):
            lines += [*(" & ".join(map(_latex, row)) + r" \\" for row in rows), r"\hline"]
        parts += [_latex_title(grid.title), "\n".join([*lines, r"\end{tabular}"])]
    parts += (rf"{{\small {_latex(remark)}}}" for remark in (*page.notes, *page.warnings))
    return "\n\n".join(filter(None, parts)) + "\n"


def _latex_title(title: str) -> str:
    return title and rf"\textbf{{{_latex(title)}}}"


def _latex(text: str) -> str:
    text = re.sub("-(?=-)", "-{}", one_line(text).translate(_IN_LATEX))
    # The \\ that ends the row before would take either as its option.
    return "{}" * text.lstrip().startswith(("[", "*")) + text


def _with_statistics(page: Page) -> list[Grid]:
    """A paper's reader wants the estimates first."""
    return [
        *page.grids,
        *[Grid("", ["Statistic", "Value"], page.statistics)] * bool(page.statistics),
    ]
