"""What protects the pages and their forms: headers, limits, and two checks against forgery.

First, the browser's headers say which site a form came from. Second, the form carries a token that
is computed from a key in the browser's cookie. Neither check needs a secret on the server.
"""

from __future__ import annotations

import hmac
import re
import secrets
from base64 import b64encode
from hashlib import sha256
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import Response

from handrail.inbox._rendering import Problem, asset, prefix_of

MAX_FORM_BYTES = 1_000_000
_MAX_FORM_FIELDS = 1_000
_COOKIE = "handrail_form"

# The styles are inlined in each page, so that even the page which refuses a stranger is styled.
_STYLE_HASH = b64encode(sha256(asset("inbox.css").encode()).digest()).decode()
HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'sha256-{_STYLE_HASH}'; "
        "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # With `no-referrer`, our own forms would have no origin.
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def is_from_another_site(request: Request) -> bool:
    """Return whether the browser says that a request came from any origin but ours."""
    headers = request.headers
    # This header is reliable even behind a proxy that rewrites `Host`.
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] != "same-origin"
    ours = [f"{scheme}://{headers.get('host')}" for scheme in ("http", "https")]
    return "origin" in headers and headers["origin"] not in ours


def is_from_our_page(request: Request) -> bool:
    """Return whether the browser says that a request came from our own origin."""
    is_stated = "sec-fetch-site" in request.headers or "origin" in request.headers
    return is_stated and not is_from_another_site(request)


async def read_form(request: Request) -> dict[str, str]:
    """Return the fields of a posted form. Reading stops as soon as it is too large."""
    length = request.headers.get("content-length", "")
    if length.isdecimal() and float(length) > MAX_FORM_BYTES:
        raise Problem("too_large")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM_BYTES:
            raise Problem("too_large")
    try:
        fields = parse_qsl(body.decode(), True, errors="strict", max_num_fields=_MAX_FORM_FIELDS)
    except ValueError:
        raise Problem("unreadable") from None
    return {name: text.replace("\r\n", "\n") for name, text in fields}


class FormKey:
    """The random key in a browser's cookie. The tokens in that browser's forms are made from it."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._key = request.cookies.get(_COOKIE, "")
        self._is_new = not re.fullmatch("[0-9a-f]{64}", self._key)
        if self._is_new:
            self._key = secrets.token_hex(32)

    def token(self, reviewer: str) -> str:
        return hmac.new(self._key.encode(), reviewer.encode(), sha256).hexdigest()

    def accepts(self, token: str, reviewer: str) -> bool:
        return hmac.compare_digest(token.encode(), self.token(reviewer).encode())

    def keep(self, response: Response) -> None:
        """Set the key's cookie on `response`, unless the browser has the cookie already."""
        if self._is_new:
            path, secure = prefix_of(self._request) or "/", self._request.scope["scheme"] == "https"
            response.set_cookie(_COOKIE, self._key, path=path, secure=secure, httponly=True)
