"""Check or ask for every row of a file, and carry on after a crash."""

from handrail.batch._run import run_batch
from handrail.batch._summary import Summary

__all__ = ["Summary", "run_batch"]
