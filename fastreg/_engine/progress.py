"""The progress bar of `verbose=True`: the pass, its rows and their rate, and the latest loss."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

_PREFIX = ContextVar("prefix", default="")


class Progress:
    """One line on standard error, which starts again with each pass."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._n_passes = 0
        self._in_stage = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # workers draw nothing

    def begin(self, n_rows: int | None) -> None:
        """Start a pass. The survey is the one whose rows are not yet counted."""
        if not self._in_stage:
            self._n_passes += n_rows is not None
            self._restart("survey" if n_rows is None else f"pass {self._n_passes}", n_rows)

    def stage(self, title: str | None) -> None:
        """Count the rows of many short passes under one title, until the title is None."""
        self._in_stage = title is not None
        if title is not None:
            self._restart(title, None)

    def _restart(self, title: str, n_rows: int | None) -> None:
        title = _PREFIX.get() + title
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(desc=title, total=n_rows, unit=" rows", unit_scale=True)
        else:
            self._bar.set_description_str(title, refresh=False)
            self._bar.total = n_rows
            self._bar.reset()

    def advance(self, n_rows: int) -> None:
        if self._bar is None:
            self.begin(None)
        self._bar.update(n_rows)

    def show_loss(self, loss: float) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(f"loss {loss:.10g}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def progress_bar(verbose: bool) -> AbstractContextManager[Progress | None]:
    return closing(Progress()) if verbose else nullcontext()


@contextmanager
def titled(prefix: str) -> Iterator[None]:
    """Put `prefix` before the title of each bar, to tell one fit of several from the others."""
    token = _PREFIX.set(f"{prefix}, ")
    try:
        yield
    finally:
        _PREFIX.reset(token)


def show_stage(progress: Progress | None, title: str | None) -> None:
    if progress:
        progress.stage(title)
