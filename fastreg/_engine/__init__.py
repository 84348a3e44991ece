"""Runs the kernels over a source, one pass at a time."""

from fastreg._engine.engine import Engine
from fastreg._engine.runtime import Runtime

__all__ = ["Engine", "Runtime"]
