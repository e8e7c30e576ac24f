"""Turns a job's output into a table: a workbook, CSV or Parquet."""
