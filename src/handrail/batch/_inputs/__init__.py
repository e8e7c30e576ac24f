"""Reads a batch's input as numbered rows: a text file, a workbook, a Parquet file or a folder."""
