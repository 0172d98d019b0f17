"""The one reader of logs and tables, as people and their loggers save them."""

from hil.table.columns import SECONDS_PER, Table
from hil.table.layout import read_table
from hil.table.text import read_text

__all__ = ["SECONDS_PER", "Table", "read_table", "read_text"]
