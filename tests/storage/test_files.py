"""What `save` and `load` do with files that are unwritable, cut, foreign, edited or newer."""

import io
import json
import os
import pickle
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from saved.compare import assert_identical
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import fastreg
from fastreg import LinearRegression
from fastreg._storage import archive

pd = pytest.importorskip("pandas")
pytest.importorskip("formulaic")

SAVED = Path(__file__).parents[1] / "saved"
RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 2))
REAL = X @ [1, 0.5] + RNG.normal(size=300)
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "city": RNG.choice(["Łódź", "東京", "<b>"], 300)})


@pytest.fixture
def saved(path):
    LinearRegression(formula="~ log(a + 9) + city").fit(FRAME, REAL).save(path)
    return path


def rewrite(path, change=lambda text: text, **members):
    with zipfile.ZipFile(path) as old:
        contents = {name: old.read(name) for name in old.namelist()} | members
    contents["fastreg.json"] = change(contents["fastreg.json"].decode())
    with zipfile.ZipFile(path, "w") as new:
        for name, data in contents.items():
            new.writestr(name, data)


def test_a_refit_after_loading_leaves_nothing_stale(saved):
    model = fastreg.load(str(saved)).set_params(formula=None, alpha=1.0).fit(X, REAL)
    assert_identical(model, clone(model).fit(X, REAL))
    assert not {"feature_names_in_", "stderr_"} & vars(model).keys()


def test_what_cannot_be_saved_is_named_and_the_old_file_stays(saved, monkeypatch):
    class Mine(LinearRegression):
        pass

    before, model = saved.read_bytes(), LinearRegression().fit(X, REAL)
    with pytest.raises(NotFittedError):
        LinearRegression().save(saved)
    with pytest.raises(TypeError, match="This Mine cannot be saved"):
        Mine().fit(X, REAL).save(saved)
    with pytest.raises(TypeError, match="in verbose, a function has no saved form"):
        clone(model).fit(X, REAL).set_params(verbose=lambda: 0).save(saved)
    with pytest.raises(FileNotFoundError, match=r"absent.model"):
        model.save(saved.parent / "absent" / "model")
    with pytest.raises(ValueError, match="is a folder"):
        model.save(saved.parent)
    for failure in (OSError(28, "No space left on device"), KeyboardInterrupt()):

        def fail(*_, failure=failure, **__):
            raise failure

        monkeypatch.setattr(archive, "write_array", fail)
        with pytest.raises(type(failure)):
            model.save(saved)
    assert list(saved.parent.iterdir()) == [saved]
    assert saved.read_bytes() == before


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_again_keeps_a_link_and_the_mode(saved):
    link = saved.with_name("latest")
    link.symlink_to(saved)
    saved.chmod(0o640)
    LinearRegression().fit(X, REAL).save(link)
    assert link.is_symlink()
    assert saved.stat().st_mode & 0o777 == 0o640
    assert fastreg.load(saved).formula is None


def test_a_file_cut_anywhere_is_called_cut_short(saved):
    whole = saved.read_bytes()
    for size in [*range(50), *range(50, len(whole), 37), *range(len(whole) - 30, len(whole))]:
        saved.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"model.fastreg' is cut short"):
            fastreg.load(saved)


def test_a_changed_byte_is_reported_or_changes_nothing(saved):
    whole, model, messages = saved.read_bytes(), fastreg.load(saved), []
    for position in range(0, len(whole), 11):
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        try:
            loaded = fastreg.load(saved)
        except ValueError as error:
            messages.append(str(error))
        else:
            assert_identical(loaded, model)
    assert sum("is damaged" in message for message in messages) > 0.98 * len(messages) > 200


def test_other_files_are_called_foreign(path):
    model, arrays = LinearRegression().fit(X, REAL), io.BytesIO()
    np.savez(arrays, coef=model.coef_)
    for contents in (pickle.dumps(model), arrays.getvalue(), b"a,b\n1,2\n", b"{}"):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="is not a fastreg model"):
            fastreg.load(path)
    with pytest.raises(FileNotFoundError):
        fastreg.load(path.with_name("absent"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '"format": 2',
            '"format": 3',
            "newer format, version 3, .* reads up to version 2",
        ),
        ('"format": 2', '"format": 0', "damaged.*no format 0"),
        (
            '"LinearRegression"',
            '"this:s"',
            "holds a 'estimator=this:s', which this fastreg",
        ),
        ('"LinearRegression"', '"load"', "holds a 'estimator=load', which this fastreg"),
        ('"degree": 1', '"order": 1', "'parameters.order', which this fastreg does not know"),
        ('"omits_', '"coding": 1, "omits_', r"'schema.designs.main.terms.factors.coding', which"),
        (
            '"hessian"',
            '"a_later_part": {}, "hessian"',
            "'fit.a_later_part', which this fastreg does not",
        ),
        ('"aic_"', '"save": 0, "aic_"', "'results.save', which this fastreg does not know"),
        ('"gaussian"', '"gamma"', "'fit.family.distribution=gamma', which this fastreg does not"),
        ('"identity"', '"log"', "'fit.family.link=log', which this fastreg does not know"),
        ('"$strings"', '"$rope"', "'.rope', which this fastreg does not know"),
        ('"tss"', '"total"', "damaged.*lacks fit.least_squares.tss"),
        (
            '"omits_reference": true',
            '"omits_reference": false',
            "damaged.*do not match its columns",
        ),
        ("log(a + 9)", "open('written', 'w')", "damaged.*cannot use"),
        ("log(a + 9)", "np.save('written', a)", "damaged.*cannot use"),
        ("log(a + 9)", "a.tofile('written')", "damaged.*cannot use"),
    ],
)
def test_an_edited_file_is_refused_and_runs_nothing(saved, old, new, message, monkeypatch):
    monkeypatch.chdir(saved.parent)
    rewrite(saved, lambda text: text.replace(old, new))
    with pytest.raises(ValueError, match=message):
        fastreg.load(saved)
    assert list(saved.parent.iterdir()) == [saved]
    assert "this" not in sys.modules


def test_a_pickled_array_is_refused(saved):
    pickled = io.BytesIO()
    np.save(pickled, np.array([None]), allow_pickle=True)
    rewrite(saved, **{"0.npy": pickled.getvalue()})
    with pytest.raises(ValueError, match=r"damaged.*allow_pickle=False"):
        fastreg.load(saved)


def test_a_parameter_that_is_newer_than_the_file_has_its_default(saved):
    model = fastreg.load(saved)
    rewrite(saved, lambda text: text.replace(', "weight_kind": "precision"', ""))
    with zipfile.ZipFile(saved) as older:
        assert b'"weight_kind": ' not in older.read("fastreg.json")
    assert str(fastreg.load(saved).summary()) == str(model.summary())


def test_a_transform_that_misses_its_state_does_not_learn_from_new_rows(path):
    LinearRegression(formula="~ center(a)").fit(FRAME, REAL).save(path)
    rewrite(path, lambda text: text.replace('"center": ', '"location": '))
    with pytest.raises(ValueError, match=r"cannot replay what center\(a\) learned"):
        fastreg.load(path).predict(FRAME[:5])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{"LinearRegression"', '{"this:s"', "holds a 'this:s', which this fastreg does not know"),
        ('"hac_lags"', '"lags"', "'parameters.lags', which this fastreg does not know"),
        ('"reduced": true', '"reduced": false', "damaged.*do not match its columns"),
        ("log(amount)", "open('written', 'w')", "damaged.*cannot use"),
    ],
)
def test_an_edited_file_of_format_1_is_refused(path, old, new, message):
    shutil.copy(SAVED / "format1" / "linear-interaction.fastreg", path)
    rewrite(path, lambda text: text.replace(old, new))
    with pytest.raises(ValueError, match=message):
        fastreg.load(path)


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("linear-rotated", "basis.shift"),
        ("linear-rotated", "basis.rotation"),
        ("logistic-multinomial-cluster", "coefficients"),
        ("logistic-multinomial-cluster", "covariance.robust"),
        ("bayes-forgetting", "hessian.cholesky"),
        ("bayes-forgetting", "hessian.active"),
        ("descent-ridge-updated", "descent.iterate"),
        ("descent-ridge-updated", "descent.moments.sum_squares"),
        ("linear-origins-aliased", "basis.recoding.scale"),
        ("linear-origins-aliased", "null_space.probes"),
        ("linear-exact-row", "covariance.missed_variance"),
        ("mixture-logit-aliased", "mixture.membership.coefficients"),
        ("mixture-local", "mixture.membership.basis.shift"),
    ],
)
def test_an_array_of_another_shape_never_reaches_a_kernel(name, field, path):
    shutil.copy(SAVED / "format2" / f"{name}.fastreg", path)
    with zipfile.ZipFile(path) as file:
        document = json.loads(file.read("fastreg.json"))
    *owners, last = field.split(".")
    owner = document["fit"]
    for key in owners:
        owner = owner[key]
    owner[last] = [[1.0]]
    rewrite(path, lambda text: json.dumps(document))
    with pytest.raises(ValueError, match=f"damaged.*fit.{field} do not match its columns"):
        fastreg.load(path)
