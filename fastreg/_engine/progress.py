"""The progress bar of `verbose=True`: the pass, its rows and their rate, and the latest loss."""

from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any


class Progress:
    """One line on standard error, which starts again with each pass."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._n_passes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # workers draw nothing

    def begin(self, n_rows: int | None) -> None:
        """Start a pass. The survey is the one whose rows are not yet counted."""
        self._n_passes += n_rows is not None
        title = "survey" if n_rows is None else f"pass {self._n_passes}"
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(desc=title, total=n_rows, unit=" rows", unit_scale=True)
        else:
            self._bar.set_description_str(title, refresh=False)
            self._bar.reset(n_rows)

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
