"""The saved file: a ZIP archive of one JSON document and some `.npy` arrays."""

import json
import os
import zipfile
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.lib.format import read_array, write_array

from fastreg._storage.atomic import replacing
from fastreg._storage.document import read_estimator, write_estimator
from fastreg._storage.fields import UnknownNameError
from fastreg._storage.format1 import upgrade
from fastreg._storage.values import decode, encode
from fastreg._typing import Array

FORMAT = 2
_DOCUMENT = "fastreg.json"
_ZIP_MAGIC, _FIRST_NAME = b"PK\x03\x04", slice(30, 30 + len(_DOCUMENT))


def save(model: Any, path: str | os.PathLike[str]) -> None:
    arrays: list[Array] = []
    try:
        fields = encode(write_estimator(model), arrays)
    except TypeError as error:
        raise TypeError(
            f"This {type(model).__name__} cannot be saved: {error}. A file holds only "
            "fastreg's own estimators, with parameters that are plain data."
        ) from None
    version = resolve_name("fastreg:__version__")
    text = json.dumps({"format": FORMAT, "written_by": version} | fields, allow_nan=False)
    # A bare ZipInfo carries no time, so the same model gives the same bytes.
    with replacing(Path(path)) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text, zipfile.ZIP_DEFLATED)
        for position, array in enumerate(arrays):
            entry = zipfile.ZipInfo(f"{position}.npy")
            entry.file_size = array.nbytes  # decides whether it needs 64-bit sizes
            with archive.open(entry, "w") as member:
                write_array(member, array, allow_pickle=False)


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


def _read(archive: zipfile.ZipFile) -> Any:
    document = json.loads(archive.read(_DOCUMENT))
    version = document.pop("format")
    remedy = f"It was written by fastreg {document.pop('written_by', None)}: upgrade to open it."
    if version > FORMAT:
        raise _RefusalError(
            f"is in a newer format, version {version}, and this fastreg reads up to "
            f"version {FORMAT}. {remedy}"
        )
    if version not in (1, FORMAT):
        raise ValueError(f"there is no format {version}")
    if member := archive.testzip():
        raise ValueError(f"{member} fails its checksum")

    @cache  # format 1 names some arrays several times
    def array(position: int) -> Array:
        with archive.open(f"{position}.npy") as file:
            return np.asarray(read_array(file, allow_pickle=False))

    try:
        return read_estimator(upgrade(document, array) if version == 1 else decode(document, array))
    except UnknownNameError as name:
        raise _RefusalError(
            f"holds a {str(name)!r}, which this fastreg does not know, so it is from a newer "
            f"release or damaged. {remedy}"
        ) from None
