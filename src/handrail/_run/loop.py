"""The agent loop, written once for sync and async code.

A step is one model request and the calls in its reply. After a step, the run:

- ends, if the reply was a valid answer, a refusal, or no reply at all;
- pauses, if a call awaits approval. Only then does a call stay unanswered;
- stops, if a tool that is not idempotent failed and may have had an effect;
- stops, if it has reached a limit;
- and otherwise goes on, with every failure told to the model.

A streamed run uses the same loop. It pauses in `emit` until the consumer asks for more events, so
nothing new starts while the consumer handles one. A consumer that leaves early sets `is_abandoned`
and resumes the loop, which then ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from time import perf_counter
from typing import Any

from handrail._ask.feedback import Corrections, check_finish
from handrail._ask.model_client import ModelClient, NoReply
from handrail._ask.prompts import Prompt
from handrail._ask.reply_stream import ReplyStream
from handrail._contract.contract import as_contract, checker_of
from handrail._core.calls import without_repeats
from handrail._core.errors import DefinitionError
from handrail._core.faults import Fault
from handrail._core.logging import current_run_id, record, run_scope
from handrail._core.messages import Message, Reply, Request, ToolSpec
from handrail._core.results import (
    Failure,
    Meta,
    Result,
    failed,
    milliseconds,
    new_id,
    replace_error,
    stamp,
)
from handrail._core.tracing import span
from handrail._journal.calls import mark_told
from handrail._journal.database import JournalError
from handrail._run.answer import CUT_OFF, check_answer, feedback_for
from handrail._run.budget import Budget
from handrail._run.calls import CallMaker, Checkpoint, not_run
from handrail._run.open_calls import caught_up, has_open_calls
from handrail._run.state import RunState
from handrail._run.transcript import Transcript, conversations_of, new_user_texts, waiting_calls
from handrail._runtime.deadline import time_left
from handrail._runtime.offload import offload
from handrail._runtime.waiting import Waiter
from handrail._tools import (
    Caller,
    Conversation,
    Toolbox,
    caller_in,
    dispatcher_of,
    record_user_texts,
)


class Loop:
    """One call of `run`. It asks the model and judges replies. A `CallMaker` makes the calls."""

    def __init__(
        self,
        model: object,
        prompt: Prompt | Transcript,
        box: Toolbox,
        output: object,
        caller: Caller | None,
        deps: object,
        conversation: Conversation | None,
        checkpoint: Checkpoint | None,
        budget: Budget,
        waiter: Waiter,
    ) -> None:
        if not isinstance(box, Toolbox):
            raise DefinitionError(f"run takes a Toolbox, not {type(box).__name__}")
        if checkpoint is not None and not callable(checkpoint):
            raise DefinitionError("checkpoint must be a function of (transcript)")
        caller = caller_in(conversation, caller)
        self._may_have_run = isinstance(prompt, Transcript)
        if not isinstance(prompt, Transcript):
            prompt = Transcript.start(prompt, caller=caller)
        if prompt.caller != (caller.id if caller else None):
            # Journal keys belong to a caller, so under another caller the calls would run again.
            raise DefinitionError(
                f"this transcript must be resumed by its caller, {prompt.caller!r}"
            )
        tools = dispatcher_of(box)
        if conversation is None:
            conversation = tools.default_conversation(conversations_of(prompt)[-1], caller)
        else:
            tools.check_conversation(conversation)
        tools.check_calls_in(conversation, caller)
        self.state = RunState(replace(prompt, tracking=waiting_calls(prompt)), budget.started)
        self.result: Result[Any] | None = None
        self._calls = CallMaker(
            self.state, box, caller, deps, conversation, checkpoint, budget, waiter
        )
        self._box, self._caller, self._conversation = box, caller, conversation
        self._client = ModelClient(model)
        self._contract = None if output is str else as_contract(output)
        self._budget, self._waiter, self._started = budget, waiter, budget.started
        self._corrections = Corrections(self._contract, prompt.messages)
        self._replies: ReplyStream | None = None
        self._offered: tuple[object, tuple[ToolSpec, ...]] | None = None

    def stream_replies(self) -> ReplyStream:
        """Make this a streamed run, whose `run` must be driven by a `Pausable`."""
        self._replies = ReplyStream(self._client, self._contract, self._waiter)
        self.state.is_streamed = True
        return self._replies

    def cancel(self) -> None:
        """Finish as `cancelled`, unless there is a result already."""
        if self.result is None:
            self._finish(self.state.cancelled())

    async def run(self) -> Result[Any]:
        """Return the result of the run. All its work shares one parent span and one run id."""
        id = self.state.transcript.id
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": id}
        with run_scope(current_run_id() or id), span("invoke_agent", attributes) as opened:
            try:
                result = await self._take_steps()
            except BaseException as error:
                if not isinstance(error, Exception):
                    self.cancel()
                raise
            if self.state.is_abandoned:
                result = self.state.cancelled()
            if result.error:
                opened.fail(result.error.category)
            return self._finish(result)

    async def _take_steps(self) -> Result[Any]:
        if self.state.is_abandoned:
            return self.state.cancelled()
        if self.state.transcript.finished:
            return await self._check_answer(Reply(self.state.transcript.messages[-1].content))
        if (stop := await self._sync_conversation()) is not None:
            return stop
        budget, was_cut_off = self._budget, False
        while True:
            if self.state.transcript.answers:
                stop = await self._calls.make_pending()
                await self.state.emit()
                if stop is not None:
                    return stop
            if self.state.is_abandoned:
                return self.state.cancelled()
            if (stop := budget.check_request()) is not None:
                return stop
            budget.steps += 1
            reply = await self._get_reply()
            budget.usage = self._client.usage
            if reply is None:
                return self.state.cancelled()
            if isinstance(reply, NoReply):
                return reply.failure(self._started)
            if self.state.news:
                await self._mark_news_read()
            result = await self._handle_reply(reply)
            is_cut_off = reply.finish == "length"
            if result is not None and (
                result.success
                or result.error.category != "output_validation"
                or budget.steps == budget.max_steps
                # Stop at the second cut-off reply in a row, because each costs the maximum number
                # of tokens.
                or (is_cut_off and was_cut_off)
            ):
                return result
            was_cut_off = is_cut_off
            await self._leave_reply(reply, result)

    async def _get_reply(self) -> Reply | NoReply | None:
        """Return the model's next reply, or `None` if the run was abandoned while it streamed."""
        request, replies = self._next_request(), self._replies
        if replies is None:
            return await self._client.send(request, self._waiter)
        # An invalid answer is read to its end, because calls may follow the text.
        async with aclosing(replies.steps(request, stop_if_invalid=False)) as steps:
            async for events in steps:
                await self.state.emit(*events)
                if self.state.is_abandoned:
                    return None
        # The reply was too large or endless whitespace, so treat it as cut off.
        if replies.faults and isinstance(replies.outcome, Reply):
            return replace(replies.outcome, finish="length")
        return replies.outcome

    async def _leave_reply(self, reply: Reply, verdict: Result[Any] | None) -> None:
        """In a streamed run, prepare for the next reply after one that was not the final answer.

        Emit a `Restart` to void this reply's events, unless they were prose followed by tool calls.
        """
        if (replies := self._replies) is None:
            return
        has_typed_events = self._contract is not None and replies.has_events
        restart = replies.restart(
            verdict.error.faults if verdict is not None and verdict.error else ()
        )
        if has_typed_events or not self.state.transcript.answers:
            await self.state.emit(restart)

    def _next_request(self) -> Request:
        schema = self._contract.schema if self._contract else None
        tools, timeout = self._offered_tools(), time_left(self._budget.deadline)
        return Request(
            self.state.transcript.messages, schema, tools, timeout, self._corrections.repeats
        )

    async def _handle_reply(self, reply: Reply) -> Result[Any] | None:
        """Add a reply to the transcript. Return the verdict on it, if it is an answer."""
        if reply.finish == "pause" and not reply.calls:  # The model continues in the next step.
            self.state.append(reply.as_message())
            return None
        reply = replace(reply, calls=without_repeats(reply.calls)) if reply.calls[1:] else reply
        if reply.calls and reply.finish == "stop":
            await self._calls.accept(reply)
            return None
        result = await self._check_answer(reply)
        result = await self._corrections.review(reply, result, self._started, self._waiter)
        if result.success:
            self.state.append(reply.as_message(), finished=True)
        elif result.error.category == "output_validation":
            self.state.append(reply.as_message(), *(not_run(call, CUT_OFF) for call in reply.calls))
            if not reply.calls:
                self.state.append(self._correction(reply.text, result.error.faults))
        return result

    def _correction(self, text: str, faults: Sequence[Fault]) -> Message:
        told = feedback_for(faults, is_typed=self._contract is not None)
        if told:
            return Message("user", told, generated=True)
        return self._corrections.message_for(text, faults)

    async def _check_answer(self, reply: Reply) -> Result[Any]:
        if (failure := check_finish(reply, self._started)) is not None:
            return failure
        arguments = reply.text, self._contract, self._tool_names, self._started
        return await offload(self._waiter, reply.text, check_answer, *arguments)

    def _tool_names(self) -> list[str]:
        return [tool.name for tool in self._offered_tools()]

    def _offered_tools(self) -> tuple[ToolSpec, ...]:
        """Describe the caller's tools. That is done again only if a tool has come or gone."""
        tools = dispatcher_of(self._box).tools()
        if self._offered is None or self._offered[0] != tools:
            self._offered = tools, self._box.describe(caller=self._caller)
        return self._offered[1]

    async def _sync_conversation(self) -> Failure | None:
        """Record the user's new words in the conversation, and learn what has happened since.

        Return a failure if the journal cannot be used.
        """
        transcript, conversation, waiter = self.state.transcript, self._conversation, self._waiter
        try:
            for run, texts in new_user_texts(transcript).items():
                await record_user_texts(conversation, texts, run, waiter)
            if self._may_have_run or has_open_calls(transcript):
                store = conversation._store
                self.state.transcript, self.state.news = await store.database.run(
                    waiter, caught_up, transcript, store.is_journal
                )
        except JournalError as error:
            message = f"The run did not start, because the journal {error.reason}."
            return failed("internal", message, self._started, exception=error)
        return None

    async def _mark_news_read(self) -> None:
        news, self.state.news = self.state.news, []
        with suppress(JournalError):  # At worst, the model is told once more.
            database = self._conversation._store.database
            await database.run(self._waiter, mark_told, news, durable=False)

    def _finish(self, result: Result[Any]) -> Result[Any]:
        """Make the last outcome the result of the whole run, and log it."""
        executed, budget = self.state.transcript.executed, self._budget
        if isinstance(result, Failure):
            # Retrying a run that has had an effect would repeat the effect. It must be resumed.
            retryable = result.error.retryable and executed == "no"
            replace_error(result, replace(result.error, executed=executed, retryable=retryable))
        elapsed_ms = milliseconds(perf_counter() - self._started)
        meta = Meta(new_id(), budget.steps, elapsed_ms, result.meta.repairs, self._client.usage)
        meta = replace(
            meta,
            evidence=result.meta.evidence,
            approvals=tuple(self.state.approvals),
            usage_by_model=self._client.usage_by_model,
        )
        self.result = stamp(result, meta, self.state.transcript)
        declared = checker_of(self._contract).declared if self._contract else ()
        further = {"conversation": self._conversation.id}
        record(
            result,
            "run",
            self._client.name,
            declared,
            self.state.transcript.caller,
            executed,
            further,
        )
        return result
