"""`Toolbox`, the public way to register tools and to call them."""

from __future__ import annotations

from collections.abc import Callable
from os import PathLike
from typing import Any, TypeVar, Unpack, overload

from handrail._core.errors import DefinitionError
from handrail._core.messages import ToolSpec
from handrail._core.results import Result, new_id
from handrail._journal.journal import Journal
from handrail._journal.records import CallRecord
from handrail._policy.context import Caller
from handrail._policy.options import ToolOptions
from handrail._runtime.waiting import ASYNC, BLOCKING, run_blocking
from handrail._tools.conversation import Conversation, caller_in
from handrail._tools.dispatcher import Dispatcher, read_settings
from handrail._tools.state import Approver, CallRequest
from handrail._tools.wrapping import note_options

F = TypeVar("F", bound=Callable[..., Any])


class Toolbox:
    """The tools that a model may call. One toolbox serves any number of threads and tasks.

    Args:
        journal: Keeps a record of calls across restarts and processes. Without one, the toolbox
            remembers its conversations for as long as it lives.
        policy: A TOML file of settings and rules for the tools. Its `journal` is used if none is
            given here.
        approver: A function, sync or async, that is given an `ApprovalRequest` for each call that
            needs approval. It returns `True`, `False`, or `None` for "not yet".
        repair: Whether arguments given as text may have slips such as a trailing comma. If false,
            they must be plain JSON.

    Raises:
        DefinitionError: If `journal` is not a `Journal`, `approver` is not callable, or the
            policy has a mistake. A name in it that matches no tool is raised on first use.

    Example:
        >>> box = Toolbox()
        >>> @box.tool
        ... def add(a: int, b: int) -> int:
        ...     return a + b
        >>> box.call("add", '{"a": 1, "b": 2}')
        Success(3)
    """

    def __init__(
        self,
        *,
        journal: Journal | None = None,
        policy: str | PathLike[str] | None = None,
        approver: Approver | None = None,
        repair: bool = True,
    ) -> None:
        settings, file = read_settings(journal, policy, approver, repair)
        self._dispatcher = Dispatcher(settings, file=file)

    @overload
    def tool(self, function: F, /, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Register a function as a tool. Use it as a decorator, with or without options.

        Example:
            >>> box = Toolbox()
            >>> @box.tool(timeout=10, requires=["billing"])
            ... def refund(order: str, cents: int) -> str:
            ...     return "refunded"

        Args:
            function: The tool, sync or async. Each parameter needs a type annotation.
            **options: Any of the following.
            name: The name that the model calls. By default it is the function's.
            description: What the model is told of the tool. By default it is the docstring.
            input: A spec for all the arguments. The function then takes the validated value as
                its one argument. By default the spec is read from the parameters.
            output: A spec for the result. By default it is the return annotation, or any JSON.
            ensure: A postcondition `ensure(args, value)`. It returns a boolean, or a tuple of a
                boolean and the reason to tell the model.
            requires: The scopes that the caller must have to see and to call the tool.
            allow: A function `allow(caller, args)` that must return `True` for the call to run.
            approval: Whether a person must approve each call, or a function of the arguments
                that says so.
            key: A function of the arguments that returns the call's idempotency key. Calls with
                the same caller and key run at most once. It needs a journal.
            rules: Functions `rule(args, context)`, sync or async, that judge the call. Each returns
                `True`, a string that refuses it and is shown to the model, or a `rules.Review`.
                `handrail.rules` has ready-made ones.
            exclusive: A function of the arguments that returns a string. Calls that give the same
                string run one at a time, whatever their tool, caller or process, and their rules
                are judged in that time. It needs a journal.
            timeout: Seconds allowed for all attempts together, and again for each resend. A sync
                tool may keep running after it expires.
            attempts: The most times that the tool is tried. It is tried again only if the error
                is transient and repeating is safe. It is 1 by default, or 3 with `resend_within`.
            retry_on: The exception classes that count as transient.
            idempotent: Whether running the tool twice with the same arguments is harmless.
            read_only: Whether the tool changes nothing. That implies `idempotent`, and lets `run`
                make such calls side by side.
            repeats: What becomes of a call that equals an earlier one of its conversation.
                "confirm" tells the model, and runs it if the model calls once more. "review" asks a
                person, "refuse" never runs it, and "allow" always does. The default is "review" for
                a tool with a key, an approval, an exclusive value or a rule, and else "confirm".
            reconcile: A function `reconcile(args, context)`, sync or async, that asks the service
                about a call with an unknown outcome. It returns `Ran(result)`, `NotRun()`, or
                `None` if it cannot tell yet.
            settle_after: Seconds after an attempt has ended from which `NotRun()` is believed.
            resend_within: Seconds for which the service drops duplicates of `Context.effect_id`.
                Within them, a call that got no answer is sent again.
            isolation: "process" runs the tool in a worker process, which a timeout can kill.
            max_concurrency: The most calls that may run at once in this process.
            rate: `(calls, seconds)`, the most calls that may start in any such period in this
                process.
            max_result_bytes: The largest size of the result as JSON.
            max_shown_chars: The most characters of a result that a model is shown. Past them it is
                told how much was left out. The program still gets all of it.

        Returns:
            The function unchanged or, if none is given, a decorator. Calling the function itself
            checks nothing, so give another framework `Gate.wrap` of it, which keeps these options.

        Raises:
            DefinitionError: If the function or an option is unusable, or the name is taken.
        """

        def register(function: F) -> F:
            self._dispatcher.add(self._dispatcher.define(function, options))
            note_options(function, options)
            return function

        return register if function is None else register(function)

    def describe(self, *, caller: Caller | None = None) -> tuple[ToolSpec, ...]:
        """List the tools as a model should see them.

        Args:
            caller: Only the tools that this caller has the scopes for are listed.

        Returns:
            The name, description and schemas of each tool, in the order of registration.

        Raises:
            DefinitionError: If a rule names a tool that is not registered.
        """
        tools = self._dispatcher.tools_for(caller)
        for tool in tools:
            self._dispatcher.check_rules(tool, has_conversation=True)
        return tuple(tool.spec() for tool in tools)

    def conversation(self, id: str, *, caller: Caller | None = None) -> Conversation:
        """Return a conversation, to pass as `conversation=` to the calls and runs of its turns.

        With a journal, the same caller and id give the same conversation in any process. Without
        one, it lasts as long as the toolbox.

        Args:
            id: Names it among the caller's conversations. It comes from the program, never from
                the model.
            caller: Who it belongs to. Its calls are made as this caller.

        Returns:
            The conversation. Nothing is stored until something is said or called in it.

        Raises:
            DefinitionError: If `id` is not 1 to 256 printable characters.
        """
        return self._dispatcher.conversation(id, caller)

    def call(
        self,
        name: str,
        args: object = None,
        *,
        caller: Caller | None = None,
        key: str | None = None,
        deps: Any = None,
        conversation: Conversation | None = None,
    ) -> Result[Any]:
        """Run a tool if the call is permitted and its arguments meet its contract.

        Args:
            name: The tool's name. It is only looked up in this toolbox, never imported.
            args: The arguments, as a dict or as JSON text. `None` means that there are none.
            caller: On whose behalf the call is made.
            key: An idempotency key, used if the tool has no `key` of its own. It needs a journal.
            deps: Any object, which the tool finds in its `Context`.
            conversation: The conversation that the call belongs to, and whose caller makes it.

        Returns:
            A `Success` with the checked result, or a `Failure` that says whether the tool ran.

        Raises:
            DefinitionError: If `caller`, `key` or `conversation` is unusable, if a ready-made
                rule has no conversation, or if the tool is async and this thread runs an event
                loop.
        """
        request = CallRequest(name, args, caller, key, deps)
        if conversation is not None:
            request = self._in(conversation, request)
        return run_blocking(self._dispatcher.dispatch(request, BLOCKING))

    async def call_async(
        self,
        name: str,
        args: object = None,
        *,
        caller: Caller | None = None,
        key: str | None = None,
        deps: Any = None,
        conversation: Conversation | None = None,
    ) -> Result[Any]:
        """Do what `call` does without blocking the event loop. A sync tool runs on a thread.

        Args:
            name: The tool's name.
            args: The arguments, as a dict or as JSON text.
            caller: On whose behalf the call is made.
            key: An idempotency key, used if the tool has no `key` of its own. It needs a journal.
            deps: Any object, which the tool finds in its `Context`.
            conversation: The conversation that the call belongs to, and whose caller makes it.

        Returns:
            A `Success` with the checked result, or a `Failure` that says whether the tool ran.

        Raises:
            DefinitionError: If `caller`, `key` or `conversation` is unusable, or if a ready-made
                rule has no conversation.
        """
        request = CallRequest(name, args, caller, key, deps)
        if conversation is not None:
            request = self._in(conversation, request)
        return await self._dispatcher.dispatch(request, ASYNC)

    def recover(self, deps: Any = None) -> list[CallRecord]:
        """Settle what unknown outcomes the tools' `reconcile` and `resend_within` can.

        Any process may do this, and two that race settle a call once. A call that resists is tried
        less and less often, and at least every ten minutes.

        Args:
            deps: Any object, which `reconcile` and the tool find in their `Context`.

        Returns:
            The calls that have now been settled.
        """
        return run_blocking(self._dispatcher.recover(deps, BLOCKING))

    async def recover_async(self, deps: Any = None) -> list[CallRecord]:
        """Do what `recover` does, without blocking the event loop.

        Args:
            deps: Any object, which `reconcile` and the tool find in their `Context`.

        Returns:
            The calls that have now been settled.
        """
        return await self._dispatcher.recover(deps, ASYNC)

    def _in(self, conversation: Conversation, request: CallRequest) -> CallRequest:
        caller = caller_in(conversation, request.caller)
        self._dispatcher.check_conversation(conversation)
        place = conversation._place(new_id(), is_models=False)
        return request.but(caller=caller, conversation=conversation, place=place)


def dispatcher_of(box: Toolbox) -> Dispatcher:
    """Return the dispatcher behind `box`. Raises `DefinitionError` if it is not a `Toolbox`."""
    if not isinstance(box, Toolbox):
        raise DefinitionError(f"expected a Toolbox, not {type(box).__name__}")
    return box._dispatcher
