"""The decoding loop.

A grammar masks the tokens that may not come next. Where it allows only one continuation, those
tokens are added without asking the model.
"""

from __future__ import annotations

import atexit
import inspect
import os
from collections import deque
from collections.abc import Iterator
from threading import RLock
from typing import Any

import torch
from llguidance import LLMatcher
from llguidance.hf import from_tokenizer
from transformers import DynamicCache, DynamicLayer

from handrail._core.errors import DefinitionError
from handrail._core.messages import ModelError

_MAX_BLANK_BYTES = 80
# A long prompt is processed in parts of this size, so the deadline can be checked between them.
_TOKENS_PER_PASS = 256
_IMPOSSIBLE = float("-inf")

# A forward pass uses every core, so threads take turns. The interpreter also takes the lock at
# exit, because a thread that is still inside torch after a timeout would abort the process.
_pass_lock = RLock()
atexit.register(_pass_lock.acquire)


def _after_fork() -> None:
    _pass_lock.release()
    torch.set_num_threads(1)  # OpenMP would wait for ever for the parent's worker threads.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pass_lock.acquire, after_in_parent=_pass_lock.release, after_in_child=_after_fork
    )


class Engine:
    """A model with its tokenizer. Several threads may generate at once."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        if not getattr(tokenizer, "chat_template", None):
            raise DefinitionError("Local needs a chat model, and this one has no chat template")
        self.model, self.tokenizer = model, tokenizer
        config = model.config.get_text_config()
        self.context: int = getattr(config, "max_position_embeddings", None) or 1 << 30
        listed = model.generation_config.eos_token_id
        ends = [tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])]
        self._ends = [token for token in dict.fromkeys(ends) if token is not None]
        self.vocabulary = from_tokenizer(
            tokenizer, max(config.vocab_size, len(tokenizer)), self._ends
        )
        pieces = map(self.token_bytes, range(self.vocabulary.vocab_size))
        self._blank = torch.tensor([piece.isspace() for piece in pieces], device=model.device)
        # Copy the global generator, so that sampling follows the program's seed without advancing
        # it.
        self._generator = torch.Generator().set_state(torch.get_rng_state())
        takes = inspect.signature(model.forward).parameters
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in takes else {}
        # This holds the last conversation's tokens and attention cache. A thread pops the entry to
        # use it, so no two threads share a cache.
        self._last_cache: deque[tuple[list[int], Any]] = deque(maxlen=1)

    def token_bytes(self, token: int) -> bytes:
        return bytes(self.vocabulary.decode_bytes([token]))

    def generate(
        self, prompt: list[int], grammar: str, limit: int, temperature: float
    ) -> Iterator[tuple[list[int], bool]]:
        """Yield (new tokens, whether the reply is complete) for each pass of the model."""
        matcher = LLMatcher(self.vocabulary, grammar, log_level=0)
        tokens, end = list(prompt), min(len(prompt) + limit, self.context)
        cache, read = self._resume(prompt)
        new, blanks = self._forced(matcher), 0
        while True:
            if matcher.is_error():
                raise ModelError(f"the grammar failed: {matcher.get_error().splitlines()[0]}")
            room = end - len(tokens)
            tokens += new[:room]
            yield new[:room], matcher.is_stopped() and len(new) <= room
            if matcher.is_stopped() or len(new) >= room:
                break
            for piece in map(self.token_bytes, new):
                blanks = blanks + len(piece) if piece.isspace() else 0
            while len(tokens) - read > _TOKENS_PER_PASS:
                with _pass_lock:
                    _, cache = self._forward(tokens[read : read + _TOKENS_PER_PASS], cache)
                read += _TOKENS_PER_PASS
                yield [], False
            with _pass_lock:
                logits, cache = self._forward(tokens[read:], cache)
                token = self._pick(logits, matcher, temperature, blanks >= _MAX_BLANK_BYTES)
            read = len(tokens)
            matcher.consume_token(token)
            new = [] if token in self._ends else [token, *self._forced(matcher)]
        self._last_cache.append((tokens[:read], cache))

    def _forced(self, matcher: LLMatcher) -> list[int]:
        tokens: list[int] = matcher.compute_ff_tokens()
        matcher.consume_tokens(tokens)
        return tokens

    def _resume(self, prompt: list[int]) -> tuple[Any, int]:
        """Return (the last attention cache, how many tokens at the start of `prompt` it holds).

        A re-ask starts like the prompt before it, so those tokens need not be processed again.
        Return `(None, 0)` if nothing can be reused.
        """
        try:
            held, cache = self._last_cache.pop()
        except IndexError:
            return None, 0
        if type(cache) is not DynamicCache or {*map(type, cache.layers)} != {DynamicLayer}:
            return None, 0  # Sliding windows and recurrent states cannot be wound back.
        shared = 0
        while shared < min(len(held), len(prompt) - 1) and held[shared] == prompt[shared]:
            shared += 1
        if not shared:
            return None, 0
        cache.crop(shared - len(held))
        return cache, shared

    def _forward(self, tokens: list[int], cache: Any) -> tuple[torch.Tensor, Any]:
        inputs = torch.tensor([tokens], device=self.model.device)
        with torch.inference_mode():
            output = self.model(inputs, cache=cache, use_cache=True, **self._last_only)
        return output.logits[0, -1].float(), output.cache

    def _pick(
        self, logits: torch.Tensor, matcher: LLMatcher, temperature: float, no_blanks: bool
    ) -> int:
        bias = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
        allowed = bias[: len(logits)].to(logits.device) != 0
        if no_blanks and (visible := allowed & ~self._blank[: len(logits)].to(logits.device)).any():
            allowed = visible
        logits = logits.masked_fill(~allowed, _IMPOSSIBLE)
        if not temperature:
            return int(logits.argmax())
        chances = torch.softmax(logits / temperature, dim=0).cpu()
        return int(torch.multinomial(chances, 1, generator=self._generator))
