"""Reading spreadsheets of results as people and tools write them. Nothing here imports Ax."""

from ax_elicit.tables.columns import Columns
from ax_elicit.tables.reader import read_table
from ax_elicit.tables.table import Counts, Mean, Metric, Period, Row, Table

__all__ = ["Columns", "Counts", "Mean", "Metric", "Period", "Row", "Table", "read_table"]
