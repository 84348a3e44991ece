"""Text that is probably not meant as the labels that it would become."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NoReturn

MAX_TEXT_LEVELS = 1_000_000

_NUMBER = re.compile(r"[-+−($€£¥\s]*[.,]?\d[\d.,'’\s]*(e[-+]?\d+)?[-%)$€£¥\s]*", re.IGNORECASE)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"""\s*(
        \d{{4}} (?P<a>[-/.]) \d\d? (?P=a) \d\d?
      | \d\d? (?P<b>[-/.]) \d\d? (?P=b) \d{{4}}
      | \d\d?/\d\d?/\d\d
      | \d\d? [-\s] {_MONTH} [-\s] \d\d(\d\d)?
      | {_MONTH} \s \d\d?,? \s \d{{4}}
    )([T\s]+\d\d?:\d\d.*)?\s*""",
    re.IGNORECASE | re.VERBOSE,
)
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")


def refuse_doubtful_text(title: str, levels: Sequence[str], n_rows: int) -> None:
    """Raise unless a column that is categorical only because it holds text looks like labels."""
    dates = [level for level in levels if _DATE.fullmatch(level)]
    if 2 * len(dates) > len(levels):
        raise ValueError(
            f"{title} holds dates as strings, such as {dates[0]!r}. Convert it to a number (days "
            "since some origin, say), list it in categorical_features, or leave it out."
        )
    numbers = [level for level in levels if _NUMBER.fullmatch(level)]
    if 2 * len(numbers) > len(levels):
        other = first_non_number(levels)
        beside = "" if other in (None, numbers[0]) else f" (beside {other!r})"
        raise ValueError(
            f"{title} holds numbers as strings, such as {numbers[0]!r}{beside}. Convert it to "
            "numbers, or list it in categorical_features if they are labels."
        )
    if len(levels) > min(max(20, n_rows // 2), MAX_TEXT_LEVELS):
        refuse_identifiers(title, len(levels), n_rows)
    refuse_lookalikes(title, levels, ", or list the column in categorical_features to keep both")


def refuse_identifiers(title: str, n_levels: int, n_rows: int) -> NoReturn:
    raise ValueError(
        f"{title} has {n_levels:,} different strings in {n_rows:,} rows, so it looks like an "
        "identifier or free text. Leave it out, or list it in categorical_features if each "
        "should get a coefficient."
    )


def refuse_lookalikes(title: str, labels: Iterable[str], alternative: str = "") -> None:
    seen: dict[str, str] = {}
    for label in labels:
        if (other := seen.setdefault(appearance(label), label)) != label:
            raise ValueError(
                f"{title} has the labels {other!a} and {label!a}, which differ only in spaces, "
                f"invisible characters or the encoding of accents. Spell them alike{alternative}."
            )


def appearance(label: str) -> str:
    """What a reader sees of a label."""
    label = " ".join(label.split())
    if not label.isprintable():
        label = "".join(
            character
            for character in _COLOUR_CODE.sub("", label)
            if unicodedata.category(character) not in ("Cc", "Cf")
        )
    return unicodedata.normalize("NFC", label)


def first_non_number(labels: Iterable[str]) -> str | None:
    """The label that most likely kept a reader of files from making the column numeric."""
    for label in labels:
        try:
            float(label)
        except ValueError:
            return label
    return None
