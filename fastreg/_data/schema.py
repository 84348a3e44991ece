"""What a fitted model remembers of its data's form, in order to read more of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from fastreg._data.checks import inputs_of
from fastreg._data.columns import to_native
from fastreg._data.dataset import Dataset, Opening
from fastreg._data.design import Design, Variable
from fastreg._data.encoding import Encoder
from fastreg._data.expression import Expression
from fastreg._data.feeds import feed_of
from fastreg._data.labels import Labels
from fastreg._data.prediction import Prediction
from fastreg._data.source import Source
from fastreg._data.survey import MOST_WEIGHT, Survey
from fastreg._data.table import Arguments
from fastreg._typing import Array, Integers
from fastreg._warnings import warn


@dataclass(frozen=True, eq=False)
class Schema:
    design: Design
    response: str = "real"
    intercept: bool = True
    missing: str = "raise"
    unknown_levels: str = "raise"
    estimator_name: str = ""
    classes: Array | None = None
    concomitant: Schema | None = None
    formula_response: str | Expression | None = None
    has_offset: bool = False
    offset_name: str | None = None
    trials_name: str | None = None
    named: bool = False  # of a concomitant: it was given as names of X's columns
    dummies: bool = False  # of a concomitant: all its columns are dense, in public order
    weights_name: str | None = None  # of frequency weights
    group_name: str | None = None

    @property
    def n_features_in(self) -> int:
        return len(self.design.inputs)

    @property
    def feature_names_in(self) -> tuple[str, ...] | None:
        return tuple(self.design.inputs) if self.design.labelled else None

    @property
    def dense_names(self) -> tuple[str, ...]:
        return self.names if self.dummies else self.design.dense_names

    @property
    def sparse_names(self) -> Sequence[str]:
        return () if self.dummies else self.design.sparse_names

    @property
    def order(self) -> Integers | None:
        """Public column k is column `order[k]` of [dense, sparse]. None for the identity."""
        return None if self.dummies else self.design.order

    @property
    def names(self) -> tuple[str, ...]:
        """The columns' names in public order."""
        names, order = (*self.design.dense_names, *self.design.sparse_names), self.design.order
        return names if order is None else tuple(names[position] for position in order)

    @cached_property
    def terms(self) -> dict[str, tuple[int, ...]]:
        """The positions of each term's columns in [dense, sparse]."""
        terms, order = self.design.term_positions, self.design.order
        if not self.dummies or order is None:
            return terms
        public = order.argsort()
        return {name: tuple(public[list(places)].tolist()) for name, places in terms.items()}

    @property
    def unseen_terms(self) -> tuple[str, ...]:
        """The terms behind the columns of `Block.unseen`."""
        return tuple(term.name for term in self.design.sparse_terms)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.design.variables()

    def apply(
        self,
        X: Any,
        function: Callable[[Source], Array],
        names: Sequence[str],
        *,
        weights: Any = None,
        offset: Any = None,
        concomitant: Any = None,
        y: Any = None,
        trials: Any = None,
        keys: Any = None,
        key_labels: tuple[Labels, ...] = (),
    ) -> Any:
        """A value, or a row of values called `names`, for each row of X. Lazy where X is.

        `function` raises `NonFinite` to have the value at fault found and reported.
        """
        opening = self.opening(Arguments(y, weights, offset, trials, keys, concomitant))
        return Prediction(opening, self.encoder(key_labels), function, names).of(to_native(X))

    def outcome(self, X: Any, y: Any, trials: Any) -> tuple[Any, Any]:
        """The y and the trials to read: a formula's response, and trials by name, if X has them."""
        response = self.formula_response
        if response is not None and (
            y is not None or {*(feed_of(X).names() or ())} >= {*Arguments(response).named_columns()}
        ):
            y = choose_response(y, response)
        return y, self.recalled(X, trials, self.trials_name)

    def recalled(self, X: Any, given: Any, name: str | None) -> Any:
        """What the call gave; or else the column that the fit was given by name, if X has it."""
        if given is None and name is not None and name in (feed_of(X).names() or ()):
            return name
        return given

    def read(
        self,
        X: Any,
        y: Any = None,
        *,
        weights: Any = None,
        offset: Any = None,
        trials: Any = None,
        keys: Any = None,
        concomitant: Any = None,
        keys_name: str = "cluster",
        new_classes: bool = False,
    ) -> Dataset:
        """More rows in this form. A formula's response, and named counts, are read if present.

        With `new_classes`, a label that the fit did not see gets a code after those of its classes.
        """
        y, trials = self.outcome(X, y, trials)
        arguments = Arguments(y, weights, offset, trials, keys, concomitant, keys_name)
        recalled = self.recalled(X, weights, self.weights_name)
        if recalled is weights:
            return self._read(X, arguments, new_classes)
        try:
            return self._read(X, replace(arguments, weights=recalled), new_classes)
        except ValueError as error:
            data = self._read(X, arguments, new_classes)  # raises unless the weights were at fault
            warn(f"The fit's weights, {recalled!r}, are unusable, so each row counts once. {error}")
            return data

    def _read(self, X: Any, arguments: Arguments, new_classes: bool) -> Dataset:
        feed, opening, encoder = feed_of(X), self.opening(arguments), self.encoder()
        kind = "successes" if arguments.trials is not None else self.response
        survey = feed.survey(opening, Survey(kind, inputs_of(encoder), encoder.drop, False))
        refuse_no_rows(survey, self.n_features_in)
        classes = encoder.classes if kind == "class" else None
        if new_classes and classes is not None:
            classes = classes.extended(survey.classes())
        labels = tuple(found.labels() for found in survey.keys)
        totals = survey.totals(classes, labels)
        return Dataset(self, feed.source(replace(encoder, classes=classes, keys=labels)), totals)

    def encoder(self, keys: tuple[Labels, ...] = ()) -> Encoder:
        return Encoder(
            self.design,
            self.concomitant.design if self.concomitant else None,
            Labels(self.classes) if self.classes is not None and self.response == "class" else None,
            keys,
            self.missing == "drop",
            self.unknown_levels == "prior",
        )

    def opening(self, arguments: Arguments) -> Opening:
        """Fill in what the fit was given by name, and insist on what it was given as values."""
        if arguments.offset is None and self.has_offset:
            if self.offset_name is None:
                raise ValueError("The model was fitted with an offset, so pass `offset` here too.")
            arguments = replace(arguments, offset=self.offset_name)
        concomitant = self.concomitant
        if concomitant is None and arguments.concomitant is not None:
            raise ValueError("`concomitant` was given, but the model was fitted without one.")
        if concomitant is not None and arguments.concomitant is None:
            if not concomitant.named:
                raise ValueError("The model was fitted with `concomitant`, so pass it here too.")
            arguments = replace(arguments, concomitant=concomitant.feature_names_in)
        design = concomitant.design if concomitant else None
        return Opening(arguments, self.design, design, self.estimator_name)


def choose_response(y: Any, from_formula: str | Expression) -> Any:
    """Values may stand in for a plain response, because scikit-learn's splitters pass them."""
    if y is None:
        return from_formula
    if isinstance(from_formula, Expression) or (isinstance(y, str) and y != from_formula):
        name = from_formula.code if isinstance(from_formula, Expression) else from_formula
        raise ValueError(f"The formula's response is {name}, so y must be left out.")
    return y


def refuse_no_rows(survey: Survey, n_features: int) -> None:
    if survey.n_dropped and not survey.n_kept:
        cause = f" {survey.blank} is empty from the first row on." if survey.blank else ""
        raise ValueError(
            f"All {survey.n_dropped} rows have a missing value, so none is left.{cause}"
        )
    if not survey.n_kept:
        raise ValueError(
            f"Found array with 0 sample(s) (shape=(0, {n_features})) while a minimum of 1 is "
            "required: X has no rows."
        )
    if not survey.sums[0]:
        cause = "sample_weight" if survey.weighted and not survey.sums[1] else "trials"
        raise ValueError(f"Every row has zero weight: {cause} must contain a non-zero number.")
    if (mean := survey.sums[1] / survey.sums[0]) < 1 / MOST_WEIGHT:
        raise ValueError(
            f"sample_weight is too small to compute with: its mean is {mean:.3g}, and must be at "
            f"least {1 / MOST_WEIGHT:g}. Rescale it."
        )
