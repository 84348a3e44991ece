"""The files in tests/saved give the answers that they gave when they were written."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from saved.compare import assert_agrees, assert_identical

import fastreg

pytest.importorskip("pandas")
pytest.importorskip("formulaic")
from saved import first_files
from saved.cases import CASES, TRAINING, rows
from saved.record import answers

SAVED = Path(__file__).parents[1] / "saved"
FILES = sorted(SAVED.glob("format*/*.fastreg"))
# Worked out from the stored ones, so their last digits depend on the CPU.
DERIVED = ("pvalues_", "cov_")

NOT_IDENTIFIED = (
    "These depend on a coefficient that the data does not identify, so they are arbitrary and "
    "have no error: {}."
)
TWICE = {"marginal_effects": {"notes": [NOT_IDENTIFIED.format("'twice'")]}}
# Answers that the release had wrong, and what they are now.
CORRECTED = {
    "format1/linear-aliased": TWICE,
    "format1/linear-updated-aliased": TWICE,
    "format1/logistic-aliased": TWICE,
    "format1/logistic-multinomial-cluster": TWICE,
    "format1/poisson-aliased": TWICE,
}
# Their recorded summaries lack the note that R² is uncentred, or have every row of a long table.
UNCENTRED = {
    *(f"format1/linear-{name}" for name in ("HC0", "cr-cc", "cs-scale", "only-levels", "sparse")),
    *("format2/lasso-no-intercept", "format2/linear-sparse"),
}
SHORTENED = {"format2/bayes-diagonal-hashed", "format2/descent-hashed"}


def name_of(file):
    return f"{file.parent.name}/{file.stem}"


def words(*lines):
    """Without the spacing and the rules."""
    return " ".join(word for word in " ".join(lines).split() if word.strip("-="))


def test_each_format_has_files_of_every_estimator():
    for folder in ("format1", "format2"):
        found = {CASES[file.stem].estimator for file in FILES if file.parent.name == folder}
        assert found >= {name.partition("-")[0] for name in first_files.CASES}


@pytest.mark.parametrize("file", FILES, ids=name_of)
def test_a_file_gives_its_recorded_answers(file):
    recorded = json.loads(file.with_suffix(".json").read_text())
    for key, value in CORRECTED.get(name_of(file), {}).items():
        recorded[key] = recorded[key] | value if isinstance(value, dict) else value
    found = answers(fastreg.load(file), CASES[file.stem], recorded)
    if name_of(file) in UNCENTRED:
        note = found["summary dict"]["notes"].pop(0)
        assert "R-squared is uncentred" in note
        assert words(*found["summary"]).replace(f" {note}", "") == words(*recorded.pop("summary"))
    if name_of(file) in SHORTENED:
        whole, short = (set(map(words, each["summary"])) for each in (recorded, found))
        assert sorted(line[:4] for line in short - whole) == ["... ", "Some"]
        del recorded["summary"]
    stored = {key: value for key, value in recorded["attributes"].items() if key not in DERIVED}
    assert_agrees(found["attributes"], stored, rtol=0)
    assert_agrees(found, recorded, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("file", [f for f in FILES if f.parent.name == "format1"], ids=name_of)
def test_an_upgraded_model_is_saved_whole(file, path):
    model = fastreg.load(file)
    model.save(path)
    assert_identical(fastreg.load(path), model)


@pytest.mark.parametrize("name", first_files.CASES)
def test_the_first_files_still_open(name):
    model = fastreg.load(SAVED / f"{name}.fastreg")
    expected, found = json.loads((SAVED / f"{name}.json").read_text()), first_files.answers(model)
    for key, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            assert_allclose(found[key], values, rtol=1e-11, atol=1e-13)
        else:
            assert found[key] == values
    if hasattr(model, "summary"):
        assert model.param_names_[-1] in str(model.summary())
    if hasattr(model, "partial_fit") and "cov_type" not in first_files.CASES[name][0]:
        before = model.params_
        assert (
            model.partial_fit(first_files.rows(name)[:100], **first_files.CASES[name][1]).params_
            != before
        ).any()


def test_a_saved_fit_for_each_group_gives_each_groups_own_fit():
    groups, frame = fastreg.load(SAVED / "groups" / "poisson.fastreg"), rows(TRAINING)
    assert groups.keys_.tolist() == ["north", "south"]
    for place, region in enumerate(groups.keys_):
        own = frame[frame["region"] == region]
        model = fastreg.PoissonRegression(formula="count ~ x + city", cov_type="HC1").fit(own)
        assert_allclose(groups.params_[place], model.params_, rtol=1e-7)
        assert_allclose(groups[region].stderr_, model.stderr_, rtol=1e-7)
        assert_allclose(groups.predict(own), model.predict(own), rtol=1e-7)
