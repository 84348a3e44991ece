"""Covariances, intervals, tests, marginal effects, and the tables that report them."""

from fastreg._inference.summary import Summary, Table, coefficient_table

__all__ = ["Summary", "Table", "coefficient_table"]
