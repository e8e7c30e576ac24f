"""The base class of the adapters. A subclass supplies the SDK calls and a `_wire` format."""

from __future__ import annotations

import asyncio
import json
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Collection, Generator
from contextlib import aclosing, closing
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256
from math import inf
from typing import Any, ClassVar
from urllib.parse import urlsplit

from handrail._core.errors import DefinitionError
from handrail._core.messages import ANSWER_IN_REASONING, MAX_RETRIES, ModelError, Reply, Request
from handrail._core.usage import Usage
from handrail._dialects.outline import with_outline
from handrail._dialects.providers import Dialect
from handrail._dialects.request import RequestSchemas, schemas_for
from handrail._json.scanner import read_whole
from handrail._json.values import DEEPEST
from handrail._runtime.offload import offload
from handrail._runtime.waiting import ASYNC
from handrail.models._cut_prompts import refuse_cut_prompt
from handrail.models._failures import as_model_error, bad_generation
from handrail.models._wire.base import Json, Server, Wire

_SAMPLING_TEMPERATURE = 0.7
# With one of these, the user has asked the server to drop parts of a long prompt.
_SHORTENING_OPTIONS = {"truncation", "context_management"}
_RESERVED_OPTIONS = {"model", "messages", "input", "stream", "n", "candidate_count", "background"}


class Adapter(ABC):
    """A `Model` that sends each request through a provider's SDK."""

    _wire: ClassVar[Wire]
    _vendor: ClassVar[str]
    _key_variable: ClassVar[str]

    def __init__(
        self,
        name: str,
        *,
        client: Any = None,
        api_key: str | None = None,
        base_url: str | None = None,
        max_retries: int = MAX_RETRIES,
        strict: bool = True,
        **options: Any,
    ) -> None:
        """Set up the model. No request is made.

        Args:
            name: The provider's name for the model.
            client: Your own SDK client, sync or async. Its own retries are not used.
            api_key: The key for a client that handrail makes. By default the SDK reads it from
                the environment.
            base_url: The server for a client that handrail makes.
            max_retries: The further tries after a rate limit, an overload or a lost connection.
            strict: Whether the provider is asked to enforce schemas. Without it, the form of the
                answer is only described. handrail checks each reply either way.
            **options: Passed to the SDK with each request, such as `temperature`.

        Raises:
            DefinitionError: An argument is invalid, the SDK has no such option, or the SDK is not
                installed.
        """
        if not (isinstance(name, str) and name):
            raise DefinitionError("a model's name must be a non-empty string")
        if type(max_retries) is not int or max_retries < 0:
            raise DefinitionError("max_retries must be a whole number, 0 or more")
        if client is not None and (api_key or base_url):
            raise DefinitionError("give api_key and base_url to the client, or pass no client")
        if base_url is not None and not str(base_url).startswith(("http://", "https://")):
            raise DefinitionError("base_url must start with http:// or https://")
        if unknown := options.keys() - (set(self._option_names()) - _RESERVED_OPTIONS):
            raise DefinitionError(f"{type(self).__name__} takes no option {min(unknown)!r}")
        self.name = name
        self.max_retries = max_retries
        self._strict, self._options = strict, options
        self._api_key, self._base_url = api_key, base_url
        self._by_process: dict[int, Any] = {}
        self._by_loop: dict[object, tuple[Any, AsyncGenerator[None]]] = {}
        self._given = None if client is None else self._adopt(client)
        # With a sync client, hiding the async methods makes async callers use a thread.
        if self._given and self._given[1] is None:
            self.complete_async = self.stream_async = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def provider(self) -> str:
        """OpenTelemetry's name for who serves the model, such as "anthropic" or "aws.bedrock"."""
        return next(map(self._cloud, self._clients()), None) or self._vendor

    @property
    def usage_name(self) -> str:
        """The model's key in `meta.usage_by_model`.

        The key is "NAME@HOST" at an https host that is not the vendor's, because one model has
        different prices at different hosts.
        """
        url = next((self._url(client) for client in self._clients()), "")
        host = _server(url, self.name).host
        is_elsewhere = url.startswith("https://") and not self._is_hosted(host)
        return f"{self.name}@{host}" if is_elsewhere else self.name

    def complete(self, request: Request) -> Reply:
        """Make one try, and return the reply or raise `ModelError`.

        Args:
            request: The messages, schema and tools to send.
        """
        try:
            client = self._client
            schemas, server, arguments = self._prepare(client, request)
            return self._read(self._post(client, arguments), request, schemas, server)
        except Exception as error:
            failure = self._failure(error)
        # Raising outside `except` keeps the SDK's exception, which holds the API key, out of
        # `__context__`.
        raise failure

    async def complete_async(self, request: Request) -> Reply:
        """Do what `complete` does, in async code.

        Args:
            request: The messages, schema and tools to send.
        """
        try:
            client = await self._async_client()
            schemas, server, arguments = self._prepare(client, request)
            body = await self._post_async(client, arguments)
            return await offload(ASYNC, body, self._read, body, request, schemas, server)
        except Exception as error:
            failure = self._failure(error)
        raise failure

    def stream(self, request: Request) -> Generator[str | Reply]:
        """Make one try, and yield pieces of the answer's text and then the reply.

        Args:
            request: The messages, schema and tools to send.
        """
        try:
            client = self._client
            schemas, server, arguments = self._prepare(client, request)
            assembler, editor = self._wire.assembler(), schemas.undo.editor()
            event = None
            with closing(self._events(client, arguments)) as events:
                for event in events:
                    yield editor.feed(assembler.add(event))
            if event is None:
                raise _no_events()
            yield self._read(assembler.body(), request, schemas, server)
            return
        except Exception as error:
            failure = self._failure(error)
        raise failure

    async def stream_async(self, request: Request) -> AsyncGenerator[str | Reply]:
        """Do what `stream` does, in async code.

        Args:
            request: The messages, schema and tools to send.
        """
        try:
            client = await self._async_client()
            schemas, server, arguments = self._prepare(client, request)
            assembler, editor = self._wire.assembler(), schemas.undo.editor()
            event = None
            async with aclosing(self._events_async(client, arguments)) as events:
                async for event in events:
                    text = assembler.add(event)
                    yield await offload(ASYNC, text, editor.feed, text)
            if event is None:
                raise _no_events()
            body = assembler.body()
            yield await offload(ASYNC, body, self._read, body, request, schemas, server)
            return
        except Exception as error:
            failure = self._failure(error)
        raise failure

    def _prepare(self, client: Any, request: Request) -> tuple[RequestSchemas, Server, Json]:
        """Return (the exported schemas, the server, the SDK's keyword arguments) for `request`."""
        server = _server(self._url(client), self.name, self.provider)
        hosted = self._is_hosted(server.host)
        sent = request.schema if not request.tools or self._mixes_tools_and_schema(hosted) else None
        schemas = schemas_for(self._dialect, sent, request.tools, self._strict)
        messages = request.messages
        # Other servers may never show the schema to the model, so the prompt describes it too.
        if not (hosted and schemas.answer):
            messages = with_outline(
                messages, schemas.answer.schema if schemas.answer else request.schema
            )
        arguments: Json = self._defaults(client) | self._options | {"model": self.name}
        for key, value in self._wire.request(messages, schemas, server).items():
            arguments[key] = arguments.get(key, {}) | value if isinstance(value, dict) else value
        if schemas.tools:
            arguments["tools"] = [*self._wire.tools(schemas), *arguments.get("tools", ())]
        if request.timeout is not None:
            own = arguments.get("timeout")
            arguments["timeout"] = min(
                own if isinstance(own, int | float) else inf, request.timeout
            )
        # Raise the temperature only if the user set one, because some models refuse the option.
        if request.repeats and arguments.get("temperature") is not None:
            arguments["temperature"] = max(arguments["temperature"], _SAMPLING_TEMPERATURE)
        return schemas, server, arguments

    def _read(
        self, response: str | Json, request: Request, schemas: RequestSchemas, server: Server
    ) -> Reply:
        """Return the `Reply` in `response`: a body's JSON text, or a dict built from a stream."""
        wire = self._wire
        body, text = (
            (json.loads(response), response) if isinstance(response, str) else (response, None)
        )
        reply = wire.read(body, text)
        if schemas.tools and not reply.calls and wire.announces_calls(body):
            raise bad_generation("the reply stopped for tool calls, but none came", reply.usage)
        if _SHORTENING_OPTIONS.isdisjoint(self._options):
            refuse_cut_prompt(request.messages, reply.usage)
        reply = wire.for_history(reply, server)
        said_nothing = reply.finish == "stop" and not (reply.calls or reply.text.strip())
        # Under a schema, a model cannot write the tag that ends its reasoning, so a server may file
        # the whole answer as reasoning.
        if schemas.answer and said_nothing and _is_one_document(thought := wire.reasoning(body)):
            reply = replace(reply, text=reply.text + thought, turn=ANSWER_IN_REASONING)
        return schemas.restore(reply)

    def _failure(self, error: Exception) -> Exception:
        if isinstance(error, DefinitionError):
            return error
        return as_model_error(error, self._secrets())

    def _clients(self) -> list[Any]:
        clients = [*(self._given or ()), *self._by_process.values()]
        clients += (client for client, _ in list(self._by_loop.values()))
        return [client for client in clients if client is not None]

    def _secrets(self) -> list[object]:
        return [self._api_key, *(getattr(client, "api_key", None) for client in self._clients())]

    def _no_key(self) -> ModelError:
        message = f"there is no API key: set {self._key_variable}"
        return ModelError(message, kind="credentials", usage=Usage())

    @property
    def _client(self) -> Any:
        """The sync client of this process.

        A forked child gets a new client. If it shared its parent's connections, it could read a
        reply that was meant for the parent.
        """
        if self._given and self._given[0] is None:
            raise DefinitionError("an async client needs the _async form of this function")
        if self._given:
            return self._given[0]
        if (process := os.getpid()) not in self._by_process:
            self._by_process[process] = self._connect(is_async=False)
        return self._by_process[process]

    async def _async_client(self) -> Any:
        """Return this event loop's client. Connections cannot be shared between loops."""
        if self._given:
            return self._given[1]
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            client, lifetime = self._connect(is_async=True), self._until_shutdown(loop)
            self._by_loop[loop] = client, lifetime
            await anext(lifetime)
        return self._by_loop[loop][0]

    async def _until_shutdown(self, loop: object) -> AsyncGenerator[None]:
        try:
            # An event loop closes its open async generators at shutdown, which runs the `finally`
            # block.
            yield
        finally:
            await self._disconnect(self._by_loop.pop(loop)[0])

    @property
    def _dialect(self) -> Dialect:
        return self._wire.dialect

    def _mixes_tools_and_schema(self, hosted: bool) -> bool:
        """Return whether the model can still call tools if a schema for its answer is sent too."""
        return hosted

    def _defaults(self, client: Any) -> Json:
        return {}

    @abstractmethod
    def _option_names(self) -> Collection[str]: ...

    @abstractmethod
    def _adopt(self, client: Any) -> tuple[Any, Any]:
        """Return the user's client as the pair (sync, async). One of the two may be `None`."""

    @abstractmethod
    def _connect(self, is_async: bool) -> Any: ...

    @abstractmethod
    async def _disconnect(self, client: Any) -> None: ...

    @abstractmethod
    def _url(self, client: Any) -> str: ...

    @abstractmethod
    def _cloud(self, client: Any) -> str | None:
        """Return OpenTelemetry's name for the cloud that `client` speaks to, if it is one."""

    @abstractmethod
    def _is_hosted(self, host: str) -> bool:
        """Return whether the server is the vendor's own."""

    @abstractmethod
    def _post(self, client: Any, arguments: Json) -> str:
        """Make one request, and return the response's body."""

    @abstractmethod
    async def _post_async(self, client: Any, arguments: Json) -> str: ...

    @abstractmethod
    def _events(self, client: Any, arguments: Json) -> Generator[Json]: ...

    @abstractmethod
    def _events_async(self, client: Any, arguments: Json) -> AsyncGenerator[Json]: ...


def _no_events() -> ModelError:
    return ModelError("the server answered with no stream of events", kind="transient")


def _is_one_document(text: str) -> bool:
    document = read_whole(text, DEEPEST, lenient=False)
    return isinstance(document.value, dict | list) and not (document.fault or document.repairs)


@lru_cache(maxsize=64)
def _server(url: str, model: str, provider: str = "") -> Server:
    """Return the server at `url`. Its id is a hash, to keep the URL out of stored transcripts."""
    parts = urlsplit(url)
    # Behind a router, "google/NAME" and "anthropic/NAME" go to different servers.
    vendor = model.removeprefix("models/").rpartition("/")[0]
    where = f"{parts.hostname}:{parts.port}{parts.path.rstrip('/')} {vendor}"
    return Server(sha256(where.encode()).hexdigest()[:12], parts.hostname or "", model, provider)
