"""What the three guards share: a pipeline for each of the framework's tools, and one call of it.

A framework's guard describes a tool with a `Definition`, gets a `GuardedCall` from `Guard.call`,
and runs that with a function that starts the framework's tool. It then turns the result into
what the framework expects: a value, a message for the model, or a pause.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from threading import Lock
from typing import Any, NamedTuple

from handrail._core.errors import DefinitionError, OutcomeUnknown, ToolError
from handrail._core.results import Result
from handrail._journal import decisions, listing
from handrail._journal.identity import digest_of
from handrail._journal.journal import Approval, Journal, store_of
from handrail._journal.requests import APPROVER
from handrail._journal.store import Store
from handrail._journal.waits import Wait, find_wait, write_wait
from handrail._runtime.offload import call_user_function
from handrail._runtime.waiting import ASYNC, Waiter
from handrail._schema.graph import copy_json
from handrail._tools import (
    ApprovalRequest,
    CallRequest,
    Dispatcher,
    RunLink,
    Throttle,
    Tool,
    record_user_texts,
)
from handrail._tools.state import Settings
from handrail.integrations._bridge import Origin, dispatch, request_for
from handrail.integrations._guards.options import Options
from handrail.integrations._guards.tool import Definition, GuardedTool, Returned, text_of
from handrail.integrations._identity import CallerSource, ConversationSource, Identity

# A tool's schema or description may differ from run to run, and this many versions are kept.
_MAX_VERSIONS = 16
# These are MCP's codes for a closed connection and for a timeout.
_MCP_NO_ANSWER = (-32000, -32001)

# For the call under way, this holds the function that starts the framework's tool, and whether the
# result will be stored.
_current: ContextVar[tuple[Callable[[str], Any], bool] | None] = ContextVar("guard", default=None)


def _run(arguments: Any) -> tuple[Returned, bool]:
    start, is_stored = _current.get() or _no_call()
    return start(text_of(arguments)), is_stored


async def _run_async(arguments: Any) -> tuple[Returned, bool]:
    start, is_stored = _current.get() or _no_call()
    return await start(text_of(arguments)), is_stored


def _no_call() -> Any:
    raise AssertionError("a guarded tool runs only inside GuardedCall.run")


class Offer(NamedTuple):
    """A tool that an agent offers to its model.

    `is_guarded` is false for a tool that the guard leaves alone, such as one from a handrail
    `Toolbox`, which is already checked.
    """

    name: str
    define: Callable[[], Definition]
    is_guarded: bool = True


class _Version(NamedTuple):
    definition: Definition
    is_async: bool
    dispatcher: Dispatcher
    tool: Tool


class _RuleSubject(NamedTuple):
    """Stands for a tool while a rule checks that the tools and arguments it names exist.

    The tool is compiled only if the rule asks about one of its arguments.
    """

    name: str
    compile: Callable[[], _Version]

    def has_argument(self, path: Sequence[str]) -> bool:
        return self.compile().tool.has_argument(path)


class Guard:
    """The arguments of a `guard_...` function, and the pipelines that are built from them."""

    def __init__(
        self,
        journal: Journal | None,
        options: Mapping[str, Mapping[str, Any]] | None,
        caller: CallerSource,
        conversation: ConversationSource,
    ) -> None:
        self.store = None if journal is None else store_of(journal)
        self.options = Options(options)
        self._settings = Settings(self.store, None, True)
        dispatcher = Dispatcher(self._settings)
        self.identity = Identity(dispatcher, caller, conversation)
        self._versions: dict[str, tuple[_Version, ...]] = {}
        self._throttles: dict[str, Throttle | None] = {}
        self._seen: dict[str, Offer] = {}
        self._checked: frozenset[str] = frozenset()
        self._lock = Lock()
        # Define a placeholder tool for each table, so that a wrong option is refused at once.
        for name, table in self.options.tables.items():
            stand_in: Any = table | {"name": name, "input": {"type": "object"}}
            tool = dispatcher.define(_run, stand_in | {"output": table.get("output") or Any})
            if tool.ready_made_rules and conversation is None:
                rule = tool.ready_made_rules[0].name
                raise DefinitionError(f"tool {name!r}: its rule {rule} needs conversation=")

    def needs_check(self, names: Collection[str]) -> bool:
        """Return whether `check_tools` must run: there are options, and a name is unchecked."""
        return bool(self.options.tables) and not (names and self._checked.issuperset(names))

    def check_tools(self, offered: Sequence[Offer], hidden: Iterable[Offer] = ()) -> None:
        """Raise `DefinitionError` if the options or their rules name a tool that does not exist.

        A tool that was offered once is remembered from then on, since the list may vary between
        steps and users. `hidden` lists tools that the agent has but does not offer now. They count
        as existing, but are not remembered, because they may later be offered under other names.
        """
        seen = self._seen = self._seen | {offer.name: offer for offer in offered}
        known = {offer.name: offer for offer in hidden} | seen
        self.options.check_names([name for name, offer in known.items() if offer.is_guarded])
        subjects: dict[str, Any] = {
            name: _RuleSubject(name, partial(self._compile_offer, offer))
            for name, offer in known.items()
        }
        for name, offer in known.items():
            if offer.is_guarded and self.options.of(name):
                for rule in subjects[name].compile().tool.ready_made_rules:
                    rule.check_tools(list(subjects.values()))
        if len(known) == len(seen):
            self._checked = frozenset(seen)

    async def record_user_texts(
        self, deps: Any, texts: Sequence[str], source: str, waiter: Waiter
    ) -> None:
        """Record a run's new input as the user's words, unless a tool started the run.

        The input of a nested run was written by a model, so rules must not trust it.
        """
        if texts and _current.get() is None and (conversation := self.identity.of(deps)[1]):
            await record_user_texts(conversation, texts, source, waiter)

    def call(
        self, definition: Definition, args: object, origin: Origin, waiter: Waiter
    ) -> GuardedCall:
        """Return a call of the tool, which has not been judged or run yet."""
        version = self._compile(definition, not waiter.may_block)
        request = request_for(self.identity, definition.name, args, origin, bool(self.store))
        return GuardedCall(version.dispatcher, self.store, request, origin, waiter)

    def _compile_offer(self, offer: Offer) -> _Version:
        return self._compile(offer.define(), True, offer.is_guarded)

    def _compile(self, definition: Definition, is_async: bool, is_guarded: bool = True) -> _Version:
        name = definition.name
        for version in self._versions.get(name, ()):
            if version.is_async == is_async and version.definition == definition:
                return version
        # The framework may change its schema in place, so a copy is kept for comparing.
        definition = definition._replace(schema=copy_json(definition.schema))
        options: Any = (self.options.of(name) if is_guarded else {}) | {"name": name}
        options.pop("description", None)
        dispatcher = Dispatcher(self._settings)
        function = _run_async if is_async else _run
        tool = dispatcher.define(function, options | {"input": definition}, GuardedTool)
        # `check_tools` checks the names in rules, because it knows the other tools.
        tool.names_are_checked = True
        version = _Version(definition, is_async, dispatcher, tool)
        with self._lock:
            tool.throttle = self._throttles.setdefault(name, tool.throttle)
            dispatcher.add(tool)
            self._versions[name] = (version, *self._versions.get(name, ()))[:_MAX_VERSIONS]
        return version


class GuardedCall:
    """One call that a model has made.

    If the call has paused before, `find_wait` sets `wait` to what it waited for.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        store: Store | None,
        request: CallRequest,
        origin: Origin,
        waiter: Waiter,
    ) -> None:
        self._dispatcher, self._store, self._origin = dispatcher, store, origin
        self._request, self._waiter = request, waiter
        self.wait: Wait | None = None

    async def find_wait(self) -> Wait | None:
        """Look up what this call waited for, if it has paused before and there is a journal."""
        if self._store and self._request.derived_key:
            self.wait = await self._store.database.run(self._waiter, find_wait, self._id())
        return self.wait

    async def save_wait(self, wait: Wait) -> None:
        """Record that the call is about to pause, and which approval request it waits for.

        When the run resumes, a yes or no that a person gave the framework applies to that request
        only.
        """
        self.wait = wait
        if self._store and self._request.derived_key:
            await self._store.database.run(self._waiter, write_wait, self._id(), wait)

    async def needs_person(self) -> tuple[bool, str | None]:
        """Return whether the call must wait for a person, and its approval request's id."""
        return await self._dispatcher.needs_person(self._linked_request(None), self._waiter)

    async def run(self, start: Callable[[str], Any], answer: bool | None = None) -> Result[Any]:
        """Put the call through the pipeline.

        Args:
            start: Runs the framework's tool on checked JSON text, and gives a `Returned`. It is
                async unless the waiter may block.
            answer: What a person has told the framework about this call, if anything.

        Returns:
            The result. Its data is the `Returned` or, in a replay, the stored JSON.
        """
        if answer is False and self._store and self.wait and self.wait.request:
            deny = partial(decisions.answer, self._store.database, self.wait.request, "denied")
            # The approval request is already closed, so there is nothing to deny.
            with suppress(LookupError):
                await call_user_function(self._waiter, deny, APPROVER, None)
        request = self._linked_request(answer)
        token = _current.set((start, bool(self._store or request.conversation)))
        try:
            return await dispatch(self._dispatcher, request, self._origin, self._waiter)
        finally:
            _current.reset(token)

    def _linked_request(self, answer: bool | None) -> CallRequest:
        request, wait = self._request, self.wait
        waited_for = wait.request if wait else None
        if not self._origin.is_unique:
            request = request._replace(derived_key=wait.key if wait else None)
        if self._store:
            run = self._request.derived_key
            request = request._replace(link=RunLink(run, (), None, wait is not None, waited_for))
        if answer is None:
            return request

        def approver(asked: ApprovalRequest) -> bool | None:
            return answer if self._store is None or asked.id == waited_for else None

        return request._replace(approver=approver)

    def _id(self) -> str:
        caller, conversation = self._request.caller, self._request.conversation
        who = caller.id if caller else None, conversation.id if conversation else None
        return digest_of(*who, self._request.name, self._request.derived_key)


def needs_person(result: Result[Any]) -> bool:
    return result.error is not None and result.error.category == "approval_required"


def request_of(result: Result[Any]) -> str | None:
    """Return the id of the approval request that a result waits for, if it has one."""
    return next(iter(result.meta.approvals), None)


def cause_of(result: Result[Any]) -> BaseException | None:
    """Return the framework's exception behind the `ToolError` that a guard raised in its place."""
    return result.exception.__cause__ if isinstance(result.exception, ToolError) else None


def reported_error(message: str, error: BaseException | None) -> ToolError:
    """Return the `ToolError` for a failure that a tool reported in its framework's way.

    Frameworks report a timeout or a lost connection in the same way. Those become `OutcomeUnknown`,
    so that they lock the tool.
    """
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        code = getattr(getattr(error, "error", None), "code", None)
        is_transport = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
        if (
            isinstance(error, TimeoutError | ConnectionError)
            or is_transport
            or code in _MCP_NO_ANSWER
        ):
            return OutcomeUnknown(message)
        error = error.__cause__ or error.__context__
    return ToolError(message)


async def read_request(store: Store, id: str) -> Approval:
    """Return the approval request that a paused run waits for, or raise `DefinitionError`."""
    request: Approval | None = await store.database.run(ASYNC, listing.find, listing.REQUESTS, id)
    if request is None:
        raise DefinitionError(f"request {id} is not in this journal, or has been pruned")
    return request


def denial(request: Approval) -> str:
    """Return what the model is told of a denied request, in the words of the pipeline."""
    reason = f" The reason: {request.reason}" if request.reason else ""
    return (
        f"{request.tool} did not run, because approval was denied. Do not repeat this call."
        f"{reason}\n[approval_denied; executed: no]"
    )
