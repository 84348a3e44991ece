"""Rows in memory: checked, surveyed, and encoded as blocks."""

from fastreg._data.tables.encoding import Change, encode
from fastreg._data.tables.memory import MemorySource, dtype_with_nan, sampled_tiles, whole_block
from fastreg._data.tables.preparation import prepare
from fastreg._data.tables.request import DESIGN_ROLES, ROLES, Request, require_rows
from fastreg._data.tables.survey import Survey, Totals, row_sizes
from fastreg._data.tables.table import DROP_ADVICE, TOO_LARGE, Table
