"""The Model Context Protocol: serve a toolbox, or add a server's tools to one."""

from handrail._core.errors import import_extra

import_extra("mcp.server.lowlevel", "mcp")

from handrail.mcp._mount import mount  # noqa: E402
from handrail.mcp._server import server  # noqa: E402

__all__ = ["mount", "server"]
