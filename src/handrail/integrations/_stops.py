"""Says what the end of a model's reply means for the tool calls in it, and how a pause ends.

Frameworks pass on their providers' own words for why a reply ended, so all of those are here.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, TypeAlias

Stop: TypeAlias = Literal["refused", "unfinished", "length"]

# This answer to a pause decides nothing, and only sends the call back to the gate.
ASK_THE_GATE = {"handrail": "journal"}

# Each word is matched as a prefix, since some finish reasons have a suffix ("content_filter:
# OTHER"), and LangChain concatenates those of a stream's chunks ("lengthlength"). The most serious
# kind comes first.
_PREFIXES: dict[Stop, tuple[str, ...]] = {
    "refused": (
        *("content_filter", "refusal", "guardrail_intervened", "sensitive", "error_toxic"),
        *("safety", "recitation", "blocklist", "prohibited_content", "spii", "image_"),
        *("model_armor", "escalation", "pup_limited"),
    ),
    "unfinished": (
        *("incomplete", "in_progress", "queued", "interrupted", "suspended", "pause_turn"),
        *("error", "failed", "cancel", "abort", "timeout", "network_error", "insufficient_system"),
        *("malformed_", "schema_enforcement_failed", "unexpected_tool_call", "too_many_tool_calls"),
        *("missing_thought_signature", "language", "no_image", "other"),
    ),
    "length": (
        *("length", "model_length", "max_tokens", "max_output_tokens", "continuation"),
        *("context_exceeded", "model_context_window_exceeded"),
    ),
}


def stop_of(reasons: Iterable[object]) -> Stop | None:
    """Return the most serious stop among a reply's finish reasons, or `None` if it ended well."""
    # Google's reasons may be members of an enum, or their text, as in "FinishReason.SAFETY".
    words = [str(reason).lower().removeprefix("finishreason.") for reason in reasons if reason]
    for stop, prefixes in _PREFIXES.items() if words else ():
        if any(word.startswith(prefixes) for word in words):
            return stop
    return None
