"""Runs the kernels over a source, one pass at a time."""

from fastreg._engine.engine import Engine
from fastreg._engine.passes import Weighting, gram, row_work
from fastreg._engine.runtime import Runtime
from fastreg._engine.workers import table_workers
