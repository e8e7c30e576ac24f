"""Converts the errors of SDKs and servers to a `ModelError` that holds no secret."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from math import isfinite
from typing import Any

from handrail._core.faults import shorten
from handrail._core.messages import ONE_REQUEST, ErrorKind, ModelError
from handrail._core.results import Usage

_LONGEST_MESSAGE = 500
_SHORTEST_SECRET = 6  # Local servers are given keys like "x", which are also words.
_LOOKS_LIKE_A_KEY = re.compile(r"\b(?:sk-|gsk_|AIza)[\w*.-]{4,}|(?<=Bearer )\S+|(?<=://)[^/\s]+@")
_KEY_HEADER = re.compile(r"auth|key|token|secret", re.IGNORECASE)
_STATUS_OF_CODE = {
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
    "authentication_error": 401,
    "permission_error": 403,
    "server_error": 500,
    "api_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
}
_NETWORK_ERRORS = {"APIConnectionError", "TransportError", "ClientError", "OSError"}


def error_in_body(error: Any, usage: Usage = ONE_REQUEST) -> ModelError:
    """Return the exception for an error that came inside a response with status 200."""
    details = _details(error)
    codes = [details.get("code"), details.get("type")]
    statuses = (code if type(code) is int else _STATUS_OF_CODE.get(str(code)) for code in codes)
    return _model_error(details, next(filter(None, statuses), None), {}, usage)


def as_model_error(error: Exception, secrets: Iterable[object]) -> ModelError:
    """Return a new exception for `error`. An SDK's own holds the request, and so the API key."""
    found = _classify(error)
    message = str(found)
    for secret in (*secrets, *_keys_sent(error)):
        if isinstance(secret, str) and len(secret := secret.strip()) >= _SHORTEST_SECRET:
            message = message.replace(secret, "***")
    message = shorten(_LOOKS_LIKE_A_KEY.sub("***", message), _LONGEST_MESSAGE)
    return ModelError(
        message,
        kind=found.kind,
        status=found.status,
        retry_after=found.retry_after,
        usage=found.usage,
    )


def _classify(error: Exception) -> ModelError:
    if isinstance(error, ModelError):
        return error
    body = getattr(error, "body", None) or getattr(error, "details", None)
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    if type(status) is int and status >= 300:
        headers = getattr(getattr(error, "response", None), "headers", None) or {}
        return _model_error(_details(body or "no reason was given"), status, headers, ONE_REQUEST)
    if body:
        return error_in_body(body)
    if _NETWORK_ERRORS & {kind.__name__ for kind in type(error).__mro__}:
        # Only its type is named, as its text may quote a header that could not be sent.
        cause = type(error.__cause__ or error).__name__
        kind: ErrorKind = (
            "other" if cause in ("LocalProtocolError", "UnsupportedProtocol") else "transient"
        )
        return ModelError(f"the connection to the server failed ({cause})", kind=kind)
    if "authentication method" in str(error):
        return ModelError("there is no API key: set ANTHROPIC_API_KEY", kind="credentials")
    return ModelError(
        f"the exchange was not as the API specifies ({type(error).__name__}: {error})"
    )


def _details(error: Any) -> Mapping[str, Any]:
    if isinstance(error, list) and error:
        error = error[0]
    if isinstance(error, dict) and error.get("error"):
        error = error["error"]
    return error if isinstance(error, dict) else {"message": error}


def _model_error(
    details: Mapping[str, Any], status: int | None, headers: Mapping[str, str], usage: Usage
) -> ModelError:
    said = " ".join(str(details.get("message") or dict(details)).split())
    more = [each for each in details.get("details") or () if isinstance(each, dict)]
    kind: ErrorKind = "other"
    if status in (401, 403) or any(each.get("reason") == "API_KEY_INVALID" for each in more):
        kind = "credentials"
    elif status == 429:  # With an empty account, waiting does not help.
        kind = "other" if details.get("code") == "insufficient_quota" else "rate_limit"
    elif status and (status in (408, 409) or (status >= 500 and status != 501)):
        kind = "transient"
    pause = next((wait for wait in _pauses(headers, more) if isfinite(wait)), None)
    message = f"status {status}: {said}" if status else said
    return ModelError(message, kind=kind, status=status, retry_after=pause, usage=usage)


def _pauses(headers: Mapping[str, str], more: list[dict[str, Any]]) -> Iterator[float]:
    with suppress(KeyError, ValueError):
        yield float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        yield float(headers["retry-after"])
    with suppress(KeyError, ValueError, OverflowError):
        yield parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    for each in more:  # Gemini says it in the body.
        with suppress(KeyError, ValueError):
            yield float(str(each["retryDelay"]).removesuffix("s"))


def _keys_sent(error: Exception) -> Iterator[str]:
    with suppress(AttributeError, RuntimeError):
        request = getattr(error, "request", None) or error.response.request  # type: ignore[attr-defined]
        for name, value in request.headers.items():
            if _KEY_HEADER.search(name):
                yield value.removeprefix("Bearer ")
