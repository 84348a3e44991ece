"""Covariances, intervals, tests, marginal effects, diagnostics, and the tables that report them."""

from fastreg._inference.summary import Report, Summary
from fastreg._inference.table import ReportTable, coefficient_table
