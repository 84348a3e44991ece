"""CSV files as people write them, read by pandas or Polars: the same fit, or the cause."""

import numpy as np
import pytest
from data_kinds import computed
from numpy.testing import assert_allclose

from fastreg import LinearRegression, LogisticRegression

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")

RNG = np.random.default_rng(0)
CLEAN = {
    "price": RNG.choice(["1.5", "2.25", "1200.0"], 60).tolist(),
    "city": ["São Paulo", "Berlin"] * 30,
    "y": RNG.normal(size=60).round(3).astype(str).tolist(),
}


@pytest.fixture(params=[pd.read_csv, pl.read_csv, pl.scan_csv], ids=["pandas", "polars", "scan"])
def read(request, tmp_path):
    """Reads the clean file, with some columns replaced, or with the first cell of some."""

    def read(**changes):
        columns = CLEAN | {
            name: [cells, *CLEAN[name][1:]]
            if isinstance(cells, str)
            else cells * (60 // len(cells))
            for name, cells in changes.items()
        }
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        pd.DataFrame(columns).to_csv(path, index=False)
        return request.param(path)

    return read


def test_the_clean_file(read):
    design = np.column_stack([np.ones(60), np.array(CLEAN["price"], float), np.arange(60) % 2 == 0])
    expected = np.linalg.lstsq(design, np.array(CLEAN["y"], float), rcond=None)[0]
    assert_allclose(LinearRegression().fit(read(), "y").params_, expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"price": "#DIV/0!"}, r"'price'\) holds numbers as strings.*beside '#DIV/0!'"),
        ({"price": ["1,5", "2,25"]}, "numbers as strings, such as '1,5'"),
        ({"price": ["−1", "(2.5)", "3-"]}, "numbers as strings"),
        ({"price": ["1\u202f200,00\xa0€", "15 €"]}, "numbers as strings"),
        ({"price": ["2024-02-07", "2024-02-08 10:30:00+01:00"]}, "dates as strings"),
        ({"price": ["07.02.2024", "2/7/24"]}, "dates as strings"),
        ({"price": ["7-Feb-2024", "February 7, 2024"]}, "dates as strings"),
        ({"y": "−0.5"}, r"'y'\) must hold numbers, but has text or categories, such as '−0.5'"),
        ({"city": " São Paulo "}, r"labels ' S\\xe3o Paulo ' and 'S\\xe3o Paulo'"),
        ({"city": "São\xa0Paulo"}, r"'S\\xe3o\\xa0Paulo', which differ only in spaces"),
        ({"city": "Sa\u0303o Paulo"}, r"'Sa\\u0303o Paulo'"),
        ({"city": "\u200bBerlin"}, r"'\\u200bBerlin'"),
    ],
)
def test_what_would_be_misread_is_refused(read, changes, message):
    with pytest.raises(ValueError, match=message):
        LinearRegression().fit(read(**changes), "y")


@pytest.mark.parametrize("levels", [["18-24", "25-34"], ["10 mg", "20 mg"], ["a", "A"]])
def test_labels_with_digits_or_capitals_are_labels(read, levels):
    assert LinearRegression().fit(read(city=levels), "y").params_.shape == (3,)


def test_a_declared_column_is_taken_as_given(read):
    model = LinearRegression(categorical_features=["city"]).fit(read(city="Berlin "), "y")
    assert list(model.param_names_[2:]) == ["city[Berlin ]", "city[São Paulo]"]


def test_classes_that_look_alike_are_refused(read):
    with pytest.raises(ValueError, match="y has the labels 'Berlin' and 'Berlin '"):
        LogisticRegression().fit(read(city="Berlin "), "city")


def test_an_empty_column_is_named(read):
    with pytest.raises(ValueError, match=r"none is left. X \(column 'notes'\) is empty"):
        LinearRegression(missing="drop").fit(read(notes=[None]), "y")


def test_a_misspelt_column_gets_a_guess(read):
    with pytest.raises(ValueError, match=r"no column 'Spend' for y.*Is it 'spend '\?"):
        LinearRegression().fit(read(**{"spend ": ["1"]}), "Spend")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"price": "about 3"}, "must hold numbers, but has text or categories, such as 'about 3'"),
        ({"city": "Berlin "}, "It saw 'Berlin', where this is 'Berlin '"),
    ],
)
def test_prediction_names_the_cell(read, changes, message):
    model = LinearRegression().fit(read(), "y")
    with pytest.raises(ValueError, match=message):
        computed(model.predict(read(**changes)), ["prediction"])
