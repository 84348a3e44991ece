"""The saved file: a ZIP archive of one JSON document and some `.npy` arrays."""

from __future__ import annotations

import json
import os
import zipfile
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.lib.format import read_array, write_array
from sklearn.utils.validation import check_is_fitted

from fastreg._storage.atomic import replacing
from fastreg._storage.values import Reader, UnknownNameError, Writer
from fastreg._typing import Array

FORMAT = 1
_DOCUMENT = "fastreg.json"
_ZIP_MAGIC, _FIRST_NAME = b"PK\x03\x04", slice(30, 30 + len(_DOCUMENT))
_OUTPUT_SETTING = "_sklearn_output_config"  # of `set_output`


class Saveable:
    """An estimator that lists its fitted attributes in `_fitted_names`, and is in `tags`."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted estimator to a file that `fastreg.load` reads.

        The file holds the parameters and the results: no pickle, and no training rows. It appears
        whole or not at all, so a failed save leaves an earlier file as it was.

        Parameters
        ----------
        path : str or path-like
            Used as it is. The customary suffix is ".fastreg".
        """
        check_is_fitted(self)
        writer = Writer()
        try:
            estimator = writer.encode(self)
        except TypeError as error:
            raise TypeError(
                f"This {type(self).__name__} cannot be saved: {error}. A file holds only "
                "fastreg's own estimators, with parameters that are plain data."
            ) from None
        version = resolve_name("fastreg:__version__")
        document = {"format": FORMAT, "written_by": version, "estimator": estimator}
        text = json.dumps(document, allow_nan=False)
        # A bare ZipInfo carries no time, so the same model gives the same bytes.
        with replacing(Path(path)) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo(_DOCUMENT), text, zipfile.ZIP_DEFLATED)
            for position, array in enumerate(writer.arrays):
                entry = zipfile.ZipInfo(f"{position}.npy")
                entry.file_size = array.nbytes  # decides whether it needs 64-bit sizes
                with archive.open(entry, "w") as member:
                    write_array(member, array, allow_pickle=False)

    def _saved_state(self) -> dict[str, Any]:
        attributes = vars(self)
        names = (*attributes.get("_fitted_names", ()), _OUTPUT_SETTING)
        return {name: attributes[name] for name in names if name in attributes}

    def _restore(self, state: dict[str, Any]) -> None:
        names = tuple(name for name in state if name != _OUTPUT_SETTING)
        vars(self).update(state, _fitted_names=names)


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that its `save` method wrote, in this version or an earlier one.

    Nothing in the file is executed or imported.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator
        It predicts, summarises and goes on with `partial_fit` exactly as the saved one would.

    Raises
    ------
    ValueError
        If the file is cut short, damaged, foreign or in a newer format. The message says which.
    """
    name = repr(os.fspath(path))
    with Path(path).open("rb") as file:
        start = file.read(_FIRST_NAME.stop)
        begins_right = _ZIP_MAGIC.startswith(start[:4]) and _DOCUMENT.encode().startswith(
            start[_FIRST_NAME]
        )
        try:
            if not zipfile.is_zipfile(file):  # an archive ends with its directory
                raise _RefusalError(_CUT_SHORT if begins_right else _FOREIGN)
            with zipfile.ZipFile(file) as archive:
                if not begins_right and _DOCUMENT not in archive.namelist():
                    raise _RefusalError(_FOREIGN)
                return _read(archive)
        except _RefusalError as refusal:
            raise ValueError(f"{name} {refusal}") from None
        except MemoryError:
            raise
        except Exception as error:  # zipfile, zlib, json and NumPy each have several kinds
            raise ValueError(f"{name} is damaged ({type(error).__name__}: {error}).") from error


_CUT_SHORT = "is cut short: it is empty or its end is missing. Copy or save it again."
_FOREIGN = "is not a fastreg model: `load` reads only the files that an estimator's `save` writes."


class _RefusalError(Exception):
    """What is wrong with a file, as the end of a sentence."""


def _read(archive: zipfile.ZipFile) -> Saveable:
    document = json.loads(archive.read(_DOCUMENT))
    upgrade = f"It was written by fastreg {document.get('written_by')}: upgrade to open it."
    if document["format"] > FORMAT:
        raise _RefusalError(
            f"is in a newer format, version {document['format']}, and this fastreg reads "
            f"version {FORMAT}. {upgrade}"
        )
    if document["format"] != FORMAT:
        raise ValueError(f"there is no format {document['format']}")
    if member := archive.testzip():
        raise ValueError(f"{member} fails its checksum")

    @cache
    def array(position: int) -> Array:
        with archive.open(f"{position}.npy") as file:
            return np.asarray(read_array(file, allow_pickle=False))

    try:
        estimator = Reader(array).decode(document["estimator"])
    except UnknownNameError as name:
        raise _RefusalError(
            f"holds a {str(name)!r}, which this fastreg does not know, so it is from a newer "
            f"release or damaged. {upgrade}"
        ) from None
    if not isinstance(estimator, Saveable):
        raise ValueError("it holds no estimator")
    check_is_fitted(estimator)
    return estimator
