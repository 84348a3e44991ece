"""Saving and loading fitted estimators, without pickle."""

from fastreg._storage.archive import Saveable, load

__all__ = ["Saveable", "load"]
