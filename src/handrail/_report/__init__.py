"""Sums up log records and batch outputs: `reading`, then `summary`, then `terminal` or `page`."""
