"""Check a reply, or ask a model, for every row of a file. A job that is stopped can resume."""

from handrail.batch._run import run_batch
from handrail.batch._summary import Summary

__all__ = ["Summary", "run_batch"]
