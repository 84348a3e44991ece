"""Replace a file in one step, so that a reader sees the old one or the new one."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once it is complete and on disk."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"{str(path)!r} is a folder or a device: give the name of a file.")
    # Not from tempfile, whose files only their owner may read.
    draft = target.with_name(f".fastreg-{secrets.token_hex(8)}")
    try:
        with _opened(target.parent) as folder:
            with _draft(draft, folder) as file:
                if target.exists() and draft.exists():
                    shutil.copymode(target, draft)
                elif target.exists():
                    os.fchmod(file.fileno(), target.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
                if not draft.exists():
                    os.link(f"/proc/self/fd/{file.fileno()}", draft.name, dst_dir_fd=folder)
            draft.replace(target)
            if folder is not None:
                with suppress(OSError):  # some file systems cannot sync a folder
                    os.fsync(folder)
    except OSError as error:
        if error.filename:
            error.filename = str(path)
        raise
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def _opened(folder: Path) -> Iterator[int | None]:
    """A folder's descriptor. Windows gives none, nor does a folder that may only be written."""
    with ExitStack() as stack:
        descriptor = None
        with suppress(PermissionError):
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
        yield descriptor


def _draft(name: Path, folder: int | None) -> BinaryIO:
    """On Linux it has no name until it is complete, so a killed process leaves nothing behind."""
    if folder is not None and hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):  # not on every file system
            return os.fdopen(os.open(name.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return name.open("xb")
