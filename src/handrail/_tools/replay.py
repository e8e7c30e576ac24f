"""Answers a call whose key an earlier call has claimed. The tool does not run again."""

from __future__ import annotations

import json
from typing import Any

from pydantic_core import to_json

from handrail._contract.checker import Repairs
from handrail._contract.loading import load_result
from handrail._core.results import Failure, Meta, Result, succeeded
from handrail._tools.journaling import Earlier, Subject
from handrail._tools.outcomes import CRASHES, Stopped
from handrail._tools.tool import Tool


def answer_from(
    earlier: Earlier, subject: Subject, tool: Tool, repairs: Repairs, started: float
) -> Result[Any]:
    if earlier.fingerprint != subject.fingerprint:
        reason = "did not run, because its key was already used with other arguments."
        raise Stopped("conflict", reason)
    if earlier.result is None:
        raise Stopped(
            "conflict",
            "was not run again: an earlier call with this key is still running, or ended with "
            f"an unknown outcome that a person must resolve (claim {earlier.id}).",
            executed="unknown",
        )
    try:
        stored = load_result(json.loads(earlier.result))
    except ValueError as error:
        reason = "was not run again, but the journal's record of the earlier call is corrupt."
        raise Stopped("internal", reason, executed="unknown") from error
    if not stored.success:
        return Failure(stored.error, meta=Meta(repairs=repairs))
    snapshot = to_json(stored.data)
    try:
        return succeeded(tool.outputs.instance(stored.data), snapshot, repairs, started)
    except CRASHES as error:
        return tool.unfit(error, repairs, started, "yes")
