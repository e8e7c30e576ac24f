"""The public class `Local`, which gives an embedded model the interface of a `Model`."""

from __future__ import annotations

import codecs
import os
from collections.abc import Generator
from math import inf
from typing import Any

from handrail._core.errors import DefinitionError, import_extra
from handrail._core.messages import Call, ModelError, Reply, Request
from handrail._core.usage import Usage
from handrail._runtime.deadline import deadline_after, has_passed
from handrail._runtime.threads import submit
from handrail._runtime.waiting import ASYNC

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_TEMPERATURE_AFTER_A_REPEAT = 0.7


class Local:
    """A Hugging Face chat model that runs in this process. It is loaded when it is constructed.

    Args:
        name: The model's name on the hub, from which it is downloaded once, or its folder.
        client: A `(model, tokenizer)` pair that is already loaded.
        device: A torch device. The default is a GPU if there is one, and otherwise the CPU.
        dtype: The type of the weights. The default is their own on a GPU, and float32 on the CPU.
        max_tokens: The most tokens in one reply.
        temperature: Zero decodes greedily. Anything higher samples.
        constrained: Whether a grammar holds the answer to its schema. Without it, the form is only
            described in the prompt. Tool calls always use a grammar.

    Raises:
        DefinitionError: An argument is invalid, the model cannot be loaded, or the `local` extra
            is not installed.
    """

    provider = "local"

    def __init__(
        self,
        name: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        client: tuple[Any, Any] | None = None,
        device: str | None = None,
        dtype: str | None = None,
        max_tokens: int = 1024,
        temperature: float = 0.0,
        constrained: bool = True,
    ) -> None:
        if not isinstance(name, str | os.PathLike) or not os.fspath(name):
            raise DefinitionError("Local takes a model's name on the hub, or its folder")
        if type(max_tokens) is not int or max_tokens < 1:
            raise DefinitionError("max_tokens must be a positive integer")
        if type(temperature) not in (int, float) or not 0 <= temperature < inf:
            raise DefinitionError("temperature must be a number, zero or more")
        if client is not None and not (isinstance(client, tuple) and len(client) == 2):
            raise DefinitionError("client must be a (model, tokenizer) pair")
        if client is not None and (device or dtype):
            raise DefinitionError("a client keeps its own device and dtype")
        for module in ("llguidance", "torch", "transformers"):
            import_extra(module, "local")
        from handrail.models._local import chat, decoding, loading

        self.name = os.fspath(name)
        self.client = client or loading.load(self.name, device, dtype)
        self._engine = decoding.Engine(*self.client)
        self._prompts = chat.PromptBuilder(self.client[1])
        self._max_tokens, self._temperature = max_tokens, temperature
        self._constrained = constrained
        self._arguments = {
            "name": name,
            "client": client,
            "device": device,
            "dtype": dtype,
            "max_tokens": max_tokens,
            "temperature": temperature,
            "constrained": constrained,
        }

    def complete(self, request: Request) -> Reply:
        """Generate a whole reply and return it.

        Args:
            request: The messages, schema and tools to send.
        """
        *_, reply = self.stream(request)
        assert isinstance(reply, Reply)
        return reply

    async def complete_async(self, request: Request) -> Reply:
        """Generate on a thread, one pass at a time, so that cancelling stops the work.

        Args:
            request: The messages, schema and tools to send.
        """
        pieces = self.stream(request)
        while True:
            await ASYNC.wait(step := submit(next, pieces), None)
            if isinstance(piece := step.result(), Reply):
                return piece

    def stream(self, request: Request) -> Generator[str | Reply, None, None]:
        """Yield the text that each pass of the model adds, which may be empty, and then the reply.

        Args:
            request: The messages, schema and tools to send.
        """
        from handrail.models._local import chat, grammar

        deadline = deadline_after(request.timeout)
        fresh = chat.restart_after_repeat(request)
        engine, prompt = self._engine, self._prompts.tokens(fresh or request)
        if len(prompt) >= engine.context:
            raise ModelError(
                f"the prompt has {len(prompt)} tokens, and the model reads {engine.context} at most"
            )
        if request.tools:
            rules = grammar.for_call((*request.tools, grammar.answer_tool(request)))
        else:
            rules = grammar.for_answer(request.schema if self._constrained else None)
        # After the first repeat, restarting the prompt is tried before sampling.
        stuck = request.repeats > (1 if fresh else 0)
        temperature = max(self._temperature, _TEMPERATURE_AFTER_A_REPEAT if stuck else 0)
        passes = engine.generate(prompt, rules, self._max_tokens, temperature)
        # A character may be spread over several tokens.
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        pieces: list[str] = []
        written, ended, answer = 0, False, grammar.AnswerSoFar(request)
        for tokens, ended in passes:
            written += len(tokens)
            pieces.append(decoder.decode(b"".join(map(engine.token_bytes, tokens))))
            yield answer.feed(pieces[-1]) if request.tools else pieces[-1]
            if not ended and has_passed(deadline):
                raise TimeoutError("the time ran out")
        text, usage = "".join(pieces), Usage(len(prompt), written, 1)
        if not ended:
            yield Reply(text, finish="length", usage=usage, turn=dict(chat.CUT_OFF))
            return
        calls: tuple[Call, ...] = ()
        if request.tools:
            text, calls = grammar.read_call(text, request)
            yield text[answer.length :]
        yield Reply(text, calls, usage=usage)

    def __getstate__(self) -> dict[str, Any]:
        # Only the arguments are pickled, so another process loads the weights itself.
        return self._arguments

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        Local.__init__(self, **arguments)

    def __repr__(self) -> str:
        return f"Local({self.name!r})"
