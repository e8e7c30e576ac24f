"""Undoes an export in a reply: takes off the root's wrapper, and drops nulls for absent keys.

It cuts pieces out of the text and leaves the rest as it was written, so the reader still sees
every digit, escape and slip. A document that the reader would refuse is not touched at all.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from handrail._dialects.editor import NULLS, Editor
from handrail._dialects.nulls import NullMap
from handrail._json.fast import load
from handrail._json.fences import unfence
from handrail._json.scanner import Document, ReasoningEnd, Stop, findings, read_whole
from handrail._json.values import DEEPEST, same


@dataclass(frozen=True)
class Undo:
    """`wrapper` is the key that the root was put under, if it was."""

    wrapper: str | None = None
    nulls: NullMap | None = None

    def restore(self, text: str) -> str:
        if not self.wrapper and not (self.nulls and any(null in text for null in NULLS)):
            return text
        if loaded := load(text.encode(errors="surrogatepass"), DEEPEST, keep_digits=False):
            return self._edited(text) if self._applies_to(loaded[0]) else text
        return self._restore_within(text)

    def editor(self) -> Editor:
        """For a preview of a stream. Only `restore` gives text that may be judged."""
        return Editor(self.wrapper, self.nulls)

    def _edited(self, text: str) -> str:
        editor = self.editor()
        return editor.feed(text) + editor.finish()

    def _applies_to(self, value: Any) -> bool:
        return not self.wrapper or (type(value) is dict and value.keys() == {self.wrapper})

    def _restore_within(self, text: str) -> str:
        documents: list[Document] = []
        answer_start = 0
        for finding in findings(text, DEEPEST):
            if isinstance(finding, Stop):
                return text
            if isinstance(finding, ReasoningEnd):
                documents, answer_start = [] if finding.lone else documents, finding.end
            elif isinstance(finding, Document):
                documents.append(finding)
        if self.wrapper:
            documents = [d for d in documents if self.wrapper in text[d.start : d.end]]
            if not self._can_unwrap(documents, text, answer_start):
                return text
        pieces: list[str] = []
        at = 0
        for document in documents:
            pieces += text[at : document.start], self._proven(document, text)
            at = document.end
        return "".join([*pieces, text[at:]])

    def _can_unwrap(self, documents: list[Document], text: str, answer_start: int) -> bool:
        """Without their wrappers, rival answers would share no key, and a scalar would be prose."""
        if not documents or not self._applies_to(value := documents[0].value):
            return False
        if any(other.fault or not same(other.value, value) for other in documents):
            return False
        alone = unfence(text[answer_start:]) == text[documents[0].start : documents[0].end]
        return alone or isinstance(value[self.wrapper], dict | list)

    def _proven(self, document: Document, text: str) -> str:
        """The editor knows only common slips, so the reader has the last word on its work."""
        written = text[document.start : document.end]
        if document.fault:
            return written
        edited = self._edited(written)
        again = read_whole(edited, DEEPEST)
        meant = _without(
            document.value[self.wrapper] if self.wrapper else document.value, self.nulls
        )
        faithful = not again.fault and set(again.repairs) == set(document.repairs)
        return edited if faithful and same(again.value, meant) else written


def _without(value: Any, nulls: NullMap | None) -> Any:
    if nulls and type(value) is dict:
        kept = ((k, v) for k, v in value.items() if v is not None or k not in nulls.absent)
        return {key: _without(held, nulls.members.get(key)) for key, held in kept}
    if nulls and type(value) is list:
        return [_without(item, nulls.items) for item in value]
    return value
