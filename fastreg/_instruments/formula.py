"""Read `y ~ x | a | d ~ z` as an ordinary formula of all the terms, and the part of each."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fastreg._data import Design, Expression, Factor, Term
from fastreg._data.formula.absorbing import split_absorbed
from fastreg._data.formula.parsing import read_formula
from fastreg._data.formula.spelling import FormulaSyntaxError, abridged, split
from fastreg._data.terms.draft import without_redundancy
from fastreg._warnings import warn

_FORM = 'write it as "y ~ x | d ~ z", or with absorbed effects as "y ~ x | a | d ~ z".'


@dataclass(frozen=True)
class IVFormula:
    text: str  # without the parts
    exogenous: tuple[Term, ...]
    endogenous: tuple[Term, ...]
    instruments: tuple[Term, ...]  # but those that are exogenous terms too

    def spans_constant(self, design: Design) -> bool:
        """Whether the levels of some exogenous term stand in for an intercept."""
        return any(all(f.column in design.levels for f in term.factors) for term in self.exogenous)

    def names(self, design: Design, intercept: bool) -> tuple[tuple[str, ...], ...]:
        """What the design of `text` calls the endogenous terms, and the instruments."""
        found = []
        if design.terms is None:
            return tuple(tuple(t.name for t in own) for own in (self.endogenous, self.instruments))
        for own in (self.endogenous, self.instruments):
            keys = set(map(_key, own))
            found.append(tuple(dict.fromkeys(t.name for t in design.terms if _key(t) in keys)))
            if not own:
                continue
            # A term has no column for what earlier terms span, which must be on its own side.
            terms = sorted([*self.exogenous, *own], key=lambda term: len(term.factors))
            keys.update(map(_key, terms))
            alone = without_redundancy(terms, design.levels, intercept)
            if _coding(alone) != _coding([t for t in design.terms if _key(t) in keys]):
                raise ValueError(
                    "The levels of the endogenous terms and of the instruments overlap. Keep the "
                    "intercept, and list the categoricals that both cross as exogenous terms."
                )
        return tuple(found)


def read_iv_formula(
    text: str,
    columns: Sequence[str],
    claimed: Collection[str],
    y: str | None,
    endogenous: Sequence[str] = (),
    instruments: Sequence[str] = (),
) -> IVFormula:
    """The last two are columns that are named beside a formula that lacks its last part."""
    main, *middle = _cut(text, "|")
    if has_instruments(text):
        sides = _cut(middle.pop(), "~")
    else:
        sides = [" + ".join(map(_quoted, names)) or "1" for names in (endogenous, instruments)]
    if len(sides) != 2 or len(middle) > 1 or not all(map(str.strip, [main, *sides])):
        raise ValueError(f"The formula {abridged(text)!r} cannot be read: {_FORM}")
    own, excluded = (read_formula(f"~ {side}", columns) for side in sides)
    if not (own.intercept and excluded.intercept) or any("." in split(side) for side in sides):
        raise ValueError("A dot, or a 0 for no intercept, belongs in the formula's first part.")
    if own.offset or excluded.offset:
        raise ValueError("offset() belongs in the formula's first part.")
    if len(pieces := _cut(main, ".")) > 1:
        taken = {*claimed, *own.columns, *excluded.columns}
        offsets = [token for token in split(main) if token.startswith("offset(")]
        if offset := read_formula(" + ".join(["~ 1", *offsets]), ()).offset:
            taken.update(offset.columns)
        taken.update(*split_absorbed("|".join(["~ 1", *middle]))[1])
        left = _cut(main, "~")[0] if len(_cut(main, "~")) > 1 else ""
        dot = list(map(_quoted, read_formula(f"{left} ~ .", columns, taken).columns))
        main = f"({' + '.join(dot) or '1'})".join(pieces)
    exogenous = read_formula(main, columns, claimed)
    for others, what in ((exogenous, "an exogenous term"), (excluded, "an instrument")):
        for term in own.terms:
            if _key(term) in map(_key, others.terms):
                raise ValueError(f"{term.name} is endogenous, so it cannot be {what} too.")
    response = exogenous.response or y
    if isinstance(response, Expression) and len(response.columns) == 1:
        (response,) = response.columns
    if response in (*own.columns, *excluded.columns):
        raise ValueError(
            f"{response} is the response, so it cannot be endogenous or an instrument."
        )
    for term in (*exogenous.terms, *excluded.terms):
        if used := [each.name for each in own.terms if _columns(each) <= _columns(term)]:
            warn(
                f"{term.name} is taken as exogenous, but it is made of the same columns as "
                f"{used[0]}, which is endogenous. That biases the estimates: list it among the "
                "endogenous terms."
            )
    known = set(map(_key, exogenous.terms))
    added = [side for side, part in zip(sides, (own, excluded), strict=True) if part.terms]
    main += "".join(f" + ({side})" for side in reversed(added)) + " - 1" * (not exogenous.intercept)
    return IVFormula(
        "|".join([main, *middle]),
        exogenous.terms,
        own.terms,
        tuple(term for term in excluded.terms if _key(term) not in known),
    )


def formula_of_columns(
    design: Design, endogenous: Sequence[str], instruments: Sequence[str]
) -> IVFormula:
    """For a design without a formula, some of whose columns are named."""
    for name in (*endogenous, *instruments):
        if not design.labelled:
            raise ValueError(f"{name!r} names a column, but X is not a frame with named columns.")
        if name not in design.inputs:
            raise ValueError(
                f"{name!r} cannot be endogenous or an instrument: X has no such column, or it "
                "has another use, as y or the weights have."
            )
        if name in endogenous and name in instruments:
            raise ValueError(f"{name} is endogenous, so it cannot be an instrument too.")
    others = [name for name in design.inputs if name not in (*endogenous, *instruments)]
    parts = map(dict.fromkeys, (others, endogenous, instruments))
    return IVFormula("", *(tuple(Term(n, (Factor(n, n),)) for n in part) for part in parts))


def has_dot(text: str) -> bool:
    return len(_cut(text, ".")) > 1


def has_instruments(text: str) -> bool:
    parts = _cut(text, "|")
    return len(parts) > 1 and len(_cut(parts[-1], "~")) > 1


def _cut(text: str, mark: str) -> list[str]:
    """At each `mark` outside brackets and quotes."""
    if not isinstance(text, str):
        raise TypeError(f"formula must be a string, not {type(text).__name__}: {_FORM}")
    try:
        tokens = split(text)
    except FormulaSyntaxError as error:
        raise ValueError(f"The formula {abridged(text)!r} cannot be read: {error}") from None
    parts, start, end = [], 0, 0
    for token in tokens:
        end = text.index(token, end) + len(token)
        if token == mark:
            parts.append(text[start : end - 1])
            start = end
    return [*parts, text[start:]]


def _quoted(name: str) -> str:
    return f"`{name}`"


def _columns(term: Term) -> set[str]:
    return {name for factor in term.factors for name in factor.columns}


def _key(term: Term) -> frozenset[str]:
    """The same for a:b and b:a."""
    return frozenset(term.name.split(":"))


def _coding(terms: Sequence[Term]) -> set[frozenset[tuple[str, bool]]]:
    return {frozenset((each.name, each.reduced) for each in term.factors) for term in terms}
