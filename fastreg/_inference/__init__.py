"""Covariances, intervals, tests, marginal effects, and the tables that report them."""

from fastreg._inference.summary import ReportTable, Summary, coefficient_table
