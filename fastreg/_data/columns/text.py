"""Text that is probably not meant as the labels that it would become."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NoReturn

from fastreg._warnings import warn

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
_LETTER = r"[^\W\d_]"
# Signs, and marks beside digits, are left alone: "A+" is not "A-", nor "1.5" "15".
_IGNORED_PUNCTUATION = re.compile(
    rf"""^["'“‘«]+ | (?<=\w\w)["'”’»]+$ | (?<={_LETTER})[.,;:]+(?!\d)
        | (?<={_LETTER})[-‐–_'’\s]+(?={_LETTER})""",
    re.VERBOSE,
)
_LATIN_ACCENT = re.compile(r"(?<=[a-z])[\u0300-\u036f]+")
_GENOTYPE = re.compile(r"(?:([a-z])\1)+")


def refuse_unlikely_labels(title: str, levels: Sequence[str], n_rows: int) -> None:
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
    check_spellings(title, levels, ", or list the column in categorical_features to keep both")


def refuse_identifiers(title: str, n_levels: int, n_rows: int) -> NoReturn:
    raise ValueError(
        f"{title} has {n_levels:,} different strings in {n_rows:,} rows, so it looks like an "
        "identifier or free text. Leave it out, or list it in categorical_features if each "
        "should get a coefficient. To control for it in a linear or generalised linear model, "
        "list it in absorb."
    )


def check_spellings(title: str, labels: Sequence[str], alternative: str = "") -> None:
    """Refuse labels that look alike, and warn of those that differ only in case or punctuation."""
    seen: dict[str, str] = {}
    for label in labels:
        if (other := seen.setdefault(appearance(label), label)) != label:
            raise ValueError(
                f"{title} has the labels {other!a} and {label!a}, which differ only in spaces, "
                f"invisible characters or the encoding of accents. Spell them alike{alternative}."
            )
    seen.clear()
    found = []
    for label in labels:
        key = _spelling(label)
        other = seen.setdefault(key, label)
        if other != label and not (_GENOTYPE.fullmatch(key) and other.lower() == label.lower()):
            found.append((other, label, len(key)))
    # Case is usually meant in single letters, and where many two-letter codes differ by it.
    shortest = 3 if sum(length == 2 for *_, length in found) > 2 else 2
    pairs = [pair for *pair, length in found if length >= shortest]
    if pairs:
        more = f" (and {len(pairs) - 1:,} more such pairs)" if len(pairs) > 1 else ""
        warn(
            f"{title} has the labels {pairs[0][0]!r} and {pairs[0][1]!r}{more}, which are kept "
            f"apart but may be spellings of one. Spell them alike{alternative}."
        )


def _spelling(label: str) -> str:
    """What the usual variants of a label have in common."""
    if label.isascii() and label.isalnum():
        return label.lower()
    label = unicodedata.normalize("NFKD", label).casefold()
    if len(unaccented := _LATIN_ACCENT.sub("", label)) > 4:  # short words often differ by one
        label = unaccented
    return _IGNORED_PUNCTUATION.sub("", label)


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
