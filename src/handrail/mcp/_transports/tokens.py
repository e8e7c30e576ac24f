"""Bearer tokens, and the callers that they stand for."""

from __future__ import annotations

import os
from hashlib import sha256

from mcp.server.auth.provider import AccessToken

from handrail._core.errors import DefinitionError
from handrail._tools import Caller
from handrail.mcp._files import NAME, NAMES, File, read_toml, table

_SCHEMA = {
    "type": "object",
    "additionalProperties": table({"token": NAME, "token_env": NAME, "scopes": NAMES}),
    "minProperties": 1,
}


class Tokens:
    """Reads a file with one table for each caller."""

    def __init__(self, path: File) -> None:
        # By digest, so that the time a look-up takes says nothing about a token.
        self._callers: dict[bytes, Caller] = {}
        for name, entry in read_toml(path, _SCHEMA).items():
            if ("token" in entry) == ("token_env" in entry):
                raise DefinitionError(f"{path}: {name} needs either token or token_env")
            token = entry.get("token") or os.environ.get(entry["token_env"], "")
            if not token.strip():
                raise DefinitionError(f"{path}: {name} has an empty token; is its variable set?")
            caller = Caller(name, scopes=entry.get("scopes", ()))
            if (first := self._callers.setdefault(_digest(token), caller)) is not caller:
                raise DefinitionError(f"{path}: {first.id} and {name} have the same token")

    def __contains__(self, text: str) -> bool:
        return _digest(text) in self._callers

    async def verify_token(self, token: str) -> AccessToken | None:
        if (caller := self._callers.get(_digest(token))) is None:
            return None
        return AccessToken(token="", client_id=caller.id, scopes=sorted(caller.scopes))


def _digest(token: str) -> bytes:
    return sha256(token.strip().encode(errors="replace")).digest()
