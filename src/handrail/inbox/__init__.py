"""A browser inbox, where people answer approval requests and settle unknown outcomes."""

from handrail._core.errors import import_extra

import_extra("starlette", "inbox")
import_extra("jinja2", "inbox")

from handrail.inbox._app import app  # noqa: E402

__all__ = ["app"]
