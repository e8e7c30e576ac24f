"""Check a reply, or ask a model, for every row of a file or folder, and export a table of it."""

from handrail.batch._export.api import export
from handrail.batch._run import run_batch
from handrail.batch._summary import Summary

__all__ = ["Summary", "export", "run_batch"]
