"""`stream` and `stream_async`, over models that say what they are told to."""

import asyncio
import itertools
import json
from typing import Literal

import pytest
from pydantic import BaseModel, model_validator

import handrail
from handrail import (
    Contract,
    DefinitionError,
    Delta,
    Invalid,
    Item,
    Limits,
    Reply,
    Restart,
    Value,
)
from handrail.testing import Scripted
from tests.asking import stream
from tests.support import cases, faults


class Span(BaseModel):
    unit: Literal["minutes", "miles"]
    start: int
    end: int

    @model_validator(mode="after")
    def is_ordered(self):
        if self.end < self.start:
            raise ValueError("end is before start")
        return self


GOOD = '{"unit": "miles", "start": 1, "end": 25}'
BAD = '{"unit": "metres", "start": 1, "end": 25}'


class Pieces:
    """A model with no async methods. It notes what was read of each reply, once that is closed."""

    def __init__(self, *replies, ends=True):
        self.replies, self.ends, self.read = list(replies), ends, []

    def complete(self, request):
        raise AssertionError("it is streamed")

    def stream(self, request):
        said = []
        try:
            for piece in self.replies.pop(0):
                said.append(piece)
                yield piece
            if self.ends:
                yield Reply("".join(said))
        finally:
            self.read.append("".join(said))


def kinds(events):
    return [type(event) for event in events if isinstance(event, Invalid | Restart)]


def test_partials_are_not_validated_and_the_final_value_is(is_async):
    backwards = GOOD.replace("25", "0")
    model = Pieces(backwards, GOOD)
    seen, snapshots, result = stream(is_async, model, "How far?", Span)
    assert kinds(seen) == [Restart] and model.read == [backwards, GOOD]
    assert "end is before start" in str(next(e for e in seen if isinstance(e, Restart)).faults)
    assert {"unit": "mi"} in snapshots
    assert not any(snapshot and snapshot.get("end") == 2 for snapshot in snapshots)
    assert result.data == Span(unit="miles", start=1, end=25)


def test_a_bad_reply_is_hung_up_on_but_the_last_is_read_to_its_end(is_async):
    model = Pieces(BAD, BAD)
    seen, snapshots, result = stream(is_async, model, "How far?", Span, attempts=2)
    assert kinds(seen) == [Invalid, Restart, Invalid]
    assert snapshots[[type(event) for event in seen].index(Restart)] is None
    assert "start" not in model.read[0] and model.read[1] == BAD
    assert (faults(result), result.raw) == ([(("unit",), "constraint")], BAD)


def test_the_model_is_told_why_it_was_hung_up_on():
    model = Scripted([BAD, GOOD])
    assert stream(False, model, "How far?", Span)[2].meta.attempts == 2
    _, said, feedback = model.requests[1].messages
    assert BAD.startswith(said.content) and "start" not in said.content
    assert '"minutes"' in feedback.content and "cut off" not in feedback.content


@pytest.mark.parametrize(
    "reply", [f'Not {{"colour": 1}}, but {GOOD}', f"<think>\n{BAD}\n</think>\n{GOOD}"]
)
def test_an_example_or_a_draft_is_not_hung_up_on(reply):
    result = stream(False, Pieces(reply), "How far?", Span)[2]
    assert (result.success, result.meta.attempts) == (True, 1)


def test_a_reply_split_at_any_offset_gives_the_same_value():
    text = 'A `b` \\ "c" ``` </think> é😀'
    reply = f'<think>{{"text": "draft"}}</think>\n```json\n{json.dumps({"text": text})}\n```'
    for at in range(len(reply)):
        seen, _, result = stream(False, Pieces([reply[:at], reply[at:]]), "Say.", {"text": "str"})
        assert result.data == {"text": text}
        assert "".join(event.text for event in seen if isinstance(event, Delta)) == text


@pytest.mark.parametrize("size", [1, 7])
def test_every_reply_case_ends_as_parse_says(size):
    for case in cases("replies.jsonl"):
        contract = Contract.from_schema(case["schema"])
        model = Scripted([case["reply"]], chunk_size=size)
        result = stream(False, model, "Go.", contract, attempts=1)[2]
        assert result == contract.parse(case["reply"]), case["id"]


def test_items_come_typed_while_the_list_is_still_open():
    model = Pieces(f"[{GOOD}, {GOOD}]")
    with handrail.stream(model, "How far?", list[Span]) as running:
        first = next(event for event in running if isinstance(event, Item))
        assert (first, model.read) == (Item(0, Span.model_validate_json(GOOD)), [])
        assert running.result.data == [first.value] * 2


@pytest.mark.parametrize(
    "model",
    [
        lambda: Pieces(GOOD[:-1]),
        lambda: Pieces(GOOD, ends=False),
        lambda: Pieces(itertools.chain([GOOD[:-1]], itertools.repeat(" \n" * 50))),
    ],
    ids=["closes early", "never says it has ended", "endless whitespace"],
)
def test_a_partial_is_never_the_result(is_async, model):
    assert faults(stream(is_async, model(), "How far?", Span, attempts=1)[2]) == [((), "truncated")]


def test_an_endless_reply_ends_at_the_size_limit():
    model = Pieces(itertools.chain(['["'], itertools.repeat("ab")))
    contract = Contract(list[str], limits=Limits(max_bytes=1000))
    assert faults(stream(False, model, "Say.", contract, attempts=1)[2]) == [((), "limit")]


def test_an_endless_reply_ends_at_the_deadline(is_async):
    model = Pieces(itertools.chain(['["'], itertools.repeat("a")))
    assert stream(is_async, model, "Say.", list[int] | list[str], timeout=0.1)[
        2
    ].error.category == ("timeout")


def test_a_model_that_cannot_stream_gives_its_events_at_once(is_async):
    seen, _, result = stream(is_async, lambda prompt: GOOD, "How far?", Span)
    assert result and Value(("end",), 25) in seen


def test_an_exception_in_the_block_closes_the_line_and_is_recorded_once(records):
    model = Pieces(GOOD)
    with pytest.raises(KeyError), handrail.stream(model, "How far?", Span) as running:
        next(running)
        raise KeyError
    assert len(model.read) == 1 and running.result.error.category == "cancelled"
    assert list(running) == []
    assert [record["category"] for record in records()] == ["cancelled"]


def test_cancelling_the_task_closes_the_line():
    closed = []

    class Stalling(Scripted):
        async def stream_async(self, request):
            try:
                asyncio.current_task().cancel()
                yield await asyncio.Event().wait()
            finally:
                closed.append(True)

    with pytest.raises(asyncio.CancelledError):
        stream(True, Stalling([]), "How far?", Span)
    assert closed


def test_a_stream_is_read_only_inside_its_block():
    with pytest.raises(DefinitionError, match="with block"):
        next(handrail.stream(Scripted([GOOD]), "How far?", Span))


def test_the_result_of_an_async_stream_is_ready_only_at_its_end():
    async def main():
        async with handrail.stream_async(Scripted([GOOD]), "How far?", Span) as running:
            with pytest.raises(DefinitionError, match="last event"):
                running.result  # noqa: B018
        return running.result

    assert asyncio.run(main()).error.category == "cancelled"


def test_a_sync_stream_works_inside_an_event_loop():
    async def main():
        return stream(False, Scripted([BAD, GOOD]), "How far?", Span)[2]

    assert asyncio.run(main()).meta.attempts == 2


def test_a_stream_whose_read_was_cancelled_ends_as_cancelled():
    class Stalling(Scripted):
        async def stream_async(self, request):
            yield await asyncio.Event().wait()

    async def main():
        async with handrail.stream_async(Stalling([]), "How far?", Span) as running:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(running), 0.01)
            return [event async for event in running], running.result.error.category

    assert asyncio.run(main()) == ([], "cancelled")
