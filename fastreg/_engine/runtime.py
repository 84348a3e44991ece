"""How jobs are to run: the backend, the threads and the progress bar."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from fastreg._engine.blas import blas_limit
from fastreg._engine.engine import Engine
from fastreg._engine.progress import progress_bar
from fastreg._engine.threads import usable_threads
from fastreg._kernels import SMALL_WORK, choose_backend

# Past this many terms, factoring takes longer than a pass, and is worth BLAS's own threads.
_THREADED_FACTOR_TERMS = 1500


@dataclass(frozen=True)
class Runtime:
    """It pickles, so that a lazy prediction chooses its engine in the process that runs it."""

    backend: str = "auto"
    n_threads: int | None = None
    verbose: bool = False

    def quiet(self) -> "Runtime":
        return Runtime(self.backend, self.n_threads)

    @contextmanager
    def engine(self, work: float, n_terms: int = 0, *, interpreted: float = 0) -> Iterator[Engine]:
        """The engine for about `work` multiply-adds, with BLAS kept from competing with it.

        `interpreted` is what NumPy would spend beyond that, on this job and on its usual sequels.
        """
        limited = work >= SMALL_WORK / 10 and n_terms <= _THREADED_FACTOR_TERMS
        with blas_limit.held() if limited else nullcontext(), progress_bar(self.verbose) as bar:
            backend = choose_backend(self.backend, work + interpreted)
            yield Engine(backend, self.n_threads or usable_threads(), bar)
