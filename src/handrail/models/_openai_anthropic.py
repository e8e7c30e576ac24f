"""OpenAI's and Anthropic's adapters. Their SDKs come from one generator, and work alike."""

from __future__ import annotations

import inspect
import os
import re
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, Callable, Collection, Generator
from contextlib import aclosing, suppress
from functools import lru_cache
from operator import attrgetter
from typing import Any, ClassVar

from handrail._core.errors import DefinitionError, import_extra
from handrail._dialects.providers import OPENAI, OPENAI_FINE_TUNED, Dialect
from handrail.models._adapter import Adapter
from handrail.models._wire.anthropic import Messages
from handrail.models._wire.base import Json
from handrail.models._wire.chat import Chat
from handrail.models._wire.responses import Responses

_PLACEHOLDER_KEY = "none"  # The SDKs require a key, even for a local server that needs none.
_MAX_TOKENS = 8192  # Anthropic's API requires `max_tokens`, and has no default.
# These are OpenTelemetry's names for the clouds, each with a pattern for a client's class or host.
_CLOUDS = {
    "aws.bedrock": re.compile(r"Bedrock| bedrock[\w.-]*\.(amazonaws\.com|api\.aws)\b"),
    "gcp.vertex_ai": re.compile(r"Vertex| [\w-]*aiplatform\.[\w.]*googleapis\.com\b"),
    "azure.ai.openai": re.compile(r"AzureOpenAI|\.(openai|cognitiveservices)\.azure\.com\b"),
    "azure.ai.inference": re.compile(r"Foundry|\.ai\.azure\.com\b"),
}


class _SdkAdapter(Adapter):
    _client_class: ClassVar[str]
    # This is the path of the client's attribute that has the `create` method.
    _resource: ClassVar[str]
    _hosts: ClassVar[tuple[str, ...]]
    _stream_arguments: ClassVar[Json] = {}

    def _option_names(self) -> Collection[str]:
        module = import_extra(f"{self._vendor}.resources.{self._resource}", self._vendor)
        resource = getattr(module, self._resource.rpartition(".")[2].title())
        return inspect.signature(resource.create).parameters

    def _adopt(self, client: Any) -> tuple[Any, Any]:
        try:
            attrgetter(self._resource)(client)
            client = client.with_options(max_retries=0)
        except AttributeError:
            raise DefinitionError(f"client must be a client of the {self._vendor} SDK") from None
        return (None, client) if inspect.iscoroutinefunction(client.close) else (client, None)

    def _connect(self, is_async: bool) -> Any:
        key, url = self._api_key, self._base_url
        if not key and not self._finds_credentials():
            if not (url or os.environ.get(self._key_variable.replace("API_KEY", "BASE_URL"))):
                raise self._no_key()
            key = _PLACEHOLDER_KEY
        sdk = import_extra(self._vendor, self._vendor)
        make = getattr(sdk, "Async" * is_async + self._client_class)
        return make(api_key=key, base_url=url, max_retries=0)

    def _finds_credentials(self) -> bool:
        return bool(os.environ.get(self._key_variable))

    async def _disconnect(self, client: Any) -> None:
        await client.close()

    def _url(self, client: Any) -> str:
        return str(client.base_url)

    def _cloud(self, client: Any) -> str | None:
        return _cloud_of(type(client).__name__, client.base_url.host)

    def _is_hosted(self, host: str) -> bool:
        return f".{host}".endswith(self._hosts)

    def _post(self, client: Any, arguments: Json) -> str:
        response = attrgetter(self._resource)(client).with_raw_response.create(**_ready(arguments))
        return _body_of(response)

    async def _post_async(self, client: Any, arguments: Json) -> str:
        response = await attrgetter(self._resource)(client).with_raw_response.create(
            **_ready(arguments)
        )
        return _body_of(response)

    def _open(self, client: Any, arguments: Json) -> Any:
        resource = attrgetter(self._resource)(client)
        return resource.create(**self._stream_arguments | _ready(arguments), stream=True)

    def _events(self, client: Any, arguments: Json) -> Generator[Json]:
        with self._open(client, arguments) as events:
            _skip_bom(events, "iter_bytes", _without_bom)
            for event in events:
                yield event.to_dict(warnings=False)

    async def _events_async(self, client: Any, arguments: Json) -> AsyncGenerator[Json]:
        async with await self._open(client, arguments) as events:
            _skip_bom(events, "aiter_bytes", _without_bom_async)
            async for event in events:
                yield event.to_dict(warnings=False)


def _skip_bom(events: Any, method: str, strip: Callable[[Any], Any]) -> None:
    """Keep a stream's byte order mark from the SDK, which would drop the first line for it."""
    with suppress(AttributeError):  # A tracing library's wrapper may hide the response.
        read = getattr(events.response, method)
        setattr(events.response, method, lambda: strip(read()))


def _without_bom(chunks: Generator[bytes]) -> Generator[bytes]:
    head = b""
    for chunk in chunks:
        if len(head := head + chunk) >= len(BOM_UTF8):
            break
    yield head.removeprefix(BOM_UTF8)
    yield from chunks


async def _without_bom_async(chunks: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    head = b""
    async with aclosing(chunks):
        async for chunk in chunks:
            if len(head := head + chunk) >= len(BOM_UTF8):
                break
        yield head.removeprefix(BOM_UTF8)
        async for chunk in chunks:
            yield chunk


def _body_of(response: Any) -> str:
    """Return a body as UTF-8, as JSON must be. `text` would obey a wrong charset, or lose bytes."""
    return str(response.http_response.content, "utf-8-sig")


@lru_cache(maxsize=64)
def _cloud_of(client_class: str, host: str) -> str | None:
    signs = f"{client_class} {host}"
    return next((name for name, pattern in _CLOUDS.items() if pattern.search(signs)), None)


def _ready(arguments: Json) -> Json:
    """Return the SDK's arguments with the history and the tools in `extra_body`.

    They are JSON already. The SDK would match each against its types, which takes most of the time
    of a long request.
    """
    bulky = {key: arguments[key] for key in ("messages", "input", "tools") if key in arguments}
    extra_body = {**bulky, **(arguments.get("extra_body") or {})}
    return arguments | {key: [] for key in bulky} | {"extra_body": extra_body}


class _OpenAI(_SdkAdapter):
    _vendor = "openai"
    _key_variable = "OPENAI_API_KEY"
    _client_class = "OpenAI"
    _hosts = (".api.openai.com", ".openai.azure.com", ".cognitiveservices.azure.com")

    @property
    def _dialect(self) -> Dialect:
        return OPENAI_FINE_TUNED if self.name.startswith("ft:") else OPENAI


class OpenAI(_OpenAI):
    """A model on OpenAI's Responses API. `client` is an `openai.OpenAI` or `AsyncOpenAI`."""

    _wire = Responses()
    _resource = "responses"

    def _defaults(self, client: Any) -> Json:
        # If the server stores nothing, the history must carry the reasoning itself.
        unstored = self._options.get("store") is False
        return {"include": ["reasoning.encrypted_content"]} if unstored else {}


class OpenAIChat(_OpenAI):
    """A model on Chat Completions: OpenAI, Ollama, vLLM, llama.cpp, OpenRouter and the like."""

    _wire = Chat()
    _resource = "chat.completions"
    _stream_arguments: ClassVar[Json] = {"stream_options": {"include_usage": True}}


class Anthropic(_SdkAdapter):
    """A model on Anthropic's Messages API. `client` is any of the `anthropic` SDK's clients."""

    _wire = Messages()
    _vendor = "anthropic"
    _key_variable = "ANTHROPIC_API_KEY"
    _client_class = "Anthropic"
    _resource = "messages"
    _hosts = (".api.anthropic.com", ".amazonaws.com", ".googleapis.com")

    def _finds_credentials(self) -> bool:
        """Return whether the SDK may find credentials by itself.

        For Anthropic's own server this is assumed, because the SDK can sign in without a key.
        """
        elsewhere = self._base_url or os.environ.get("ANTHROPIC_BASE_URL")
        return super()._finds_credentials() or "ANTHROPIC_AUTH_TOKEN" in os.environ or not elsewhere

    def _defaults(self, client: Any) -> Json:
        # Unless it is given a timeout, the SDK refuses a large `max_tokens` outside a stream.
        return {"max_tokens": _MAX_TOKENS, "timeout": client.timeout}
