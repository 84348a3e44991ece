"""Saving and loading fitted estimators, without pickle."""

from fastreg._storage.archive import load, save
