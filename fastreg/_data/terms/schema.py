"""What a fitted model remembers of its data's form, in order to read more of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fastreg._data.block import Block
from fastreg._data.columns.folds import RandomFolds
from fastreg._data.columns.labels import Labels
from fastreg._data.formula.expression import Expression
from fastreg._data.terms.absorbed import Absorbed
from fastreg._data.terms.design import Design
from fastreg._families import LINEAR, Distribution
from fastreg._typing import Array, Floats


@dataclass(frozen=True)
class Variable:
    """One of the user's columns."""

    name: str
    levels: tuple[Any, ...] | None = None  # None if numeric; the first is the reference
    level_names: tuple[str, ...] = ()
    position: int | None = None  # in [dense, sparse], if it enters only as itself

    @classmethod
    def of_levels(cls, name: str, levels: Labels) -> "Variable":
        return cls(name, tuple(levels.values), tuple(levels.names()))


@dataclass(frozen=True, eq=False)
class Schema:
    design: Design
    distribution: Distribution = LINEAR.distribution  # says what y must satisfy
    has_labels: bool = False  # whether y holds the labels of `classes`
    intercept: bool = True
    missing: str = "raise"
    unknown_levels: str = "raise"
    estimator_name: str = ""
    classes: Array | None = None
    formula_response: str | Expression | None = None
    formula_offset: Expression | None = None  # added to any offset that a call gives
    # Further designs, by role. In a block all their columns are dense, in public order.
    designs: Mapping[str, Design] = field(default_factory=dict)
    # By role, the names of the columns of X that the fit used; None for an offset given as values.
    columns: Mapping[str, Any] = field(default_factory=dict)
    # The labels behind `Block.keys`. There can be millions, so only a source's copy has them.
    key_labels: Mapping[str, tuple[Labels, ...]] = field(default_factory=dict)
    # What multiplies the weights of each class's rows. Only the source of a fit's own rows has it.
    class_weights: Floats | None = None
    random_folds: RandomFolds | None = None  # likewise; they take the place of the key "fold"
    # The factors behind the key "absorb". Once they have effects, a block's offset includes those;
    # or with several outcomes, its design "effects" holds them.
    absorbed: Absorbed | None = None
    transform: Callable[[Block], Block] | None = None  # what a source does to each block at last
    most_rows: int | None = None  # in a block, where a pass will copy it

    @property
    def has_effects(self) -> bool:
        return self.absorbed is not None and self.absorbed.effects is not None

    @property
    def constant_keys(self) -> dict[str, tuple[Labels, ...]]:
        """Those of `key_labels` that every pass reads."""
        needed = self.absorbed and "absorb" in self.key_labels and not self.has_effects
        return {"absorb": self.key_labels["absorb"]} if needed else {}

    @cached_property
    def all_designs(self) -> dict[str, Design]:
        return {"X": self.design, **self.designs}

    @cached_property
    def class_labels(self) -> Labels | None:
        """The labels behind `Block.y`, if it holds codes."""
        return Labels(self.classes) if self.has_labels and self.classes is not None else None

    @property
    def has_offset(self) -> bool:
        return "offset" in self.columns or self.formula_offset is not None

    @property
    def has_trials(self) -> bool:
        """Whether y counts the successes among some trials."""
        return self.distribution.has_classes and not self.has_labels

    @property
    def n_features_in(self) -> int:
        return len(self.design.inputs)

    @property
    def feature_names_in(self) -> tuple[str, ...] | None:
        return tuple(self.design.inputs) if self.design.labelled else None

    @property
    def dense_names(self) -> tuple[str, ...]:
        return self.design.dense_names

    @property
    def sparse_names(self) -> Sequence[str]:
        return self.design.sparse_names

    @property
    def names(self) -> tuple[str, ...]:
        return self.design.names

    @cached_property
    def terms(self) -> dict[str, tuple[int, ...]]:
        """The positions of each term's columns in [dense, sparse]."""
        positions: dict[str, tuple[int, ...]] = {}
        for term, span in zip(self.design.terms or (), self.design.spans, strict=True):
            positions[term.name] = (*positions.get(term.name, ()), *span)
        return positions

    @property
    def unseen_terms(self) -> tuple[str, ...]:
        """The terms behind the columns of `Block.unseen`."""
        return tuple(term.name for term in self.design.sparse_terms)

    @property
    def variables(self) -> tuple[Variable, ...]:
        design = self.design
        if design.terms is None:
            order = range(len(design.inputs)) if design.order is None else design.order.tolist()
            places = zip(design.inputs, order, strict=True)
            return tuple(Variable(name, position=position) for name, position in places)
        uses: dict[str, list[int | None]] = {name: [] for name in design.inputs}
        for term, span in zip(design.terms, design.spans, strict=True):
            for factor in term.factors:
                alone = len(term.factors) == 1 and factor.expression is None
                for name in factor.columns:
                    uses[name].append(span.start if alone else None)
        for name in uses.keys() & (self.formula_offset.columns if self.formula_offset else ()):
            uses[name].append(None)
        return tuple(
            Variable.of_levels(name, design.levels[name])
            if name in design.levels
            else Variable(name, position=places[0] if len(places) == 1 else None)
            for name, places in uses.items()
        )
