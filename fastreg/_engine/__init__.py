"""Runs the kernels over a source, one pass at a time."""

from fastreg._engine.engine import Engine

__all__ = ["Engine"]
