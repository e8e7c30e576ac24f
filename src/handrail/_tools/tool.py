"""One registered tool: its function, its contracts, and the checks of its input and result."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from inspect import isawaitable
from typing import TYPE_CHECKING, Any, NoReturn

from pydantic_core import to_json

from handrail._contract.checker import Checked
from handrail._contract.contract import Contract, as_contract, checker_of, is_grounded, outputs_of
from handrail._contract.pydantic.json_schema import WithEveryDefault
from handrail._contract.pydantic.types import schema_of
from handrail._contract.read import check_decoded, read
from handrail._core.errors import DefinitionError, Executed
from handrail._core.faults import Fault, Refused
from handrail._core.logging import advice
from handrail._core.messages import ToolSpec
from handrail._core.outcomes import CRASHES, CallStopped, Outcome
from handrail._journal.calls import digest_of
from handrail._journal.identity import Server
from handrail._journal.records import Request
from handrail._policy.context import Caller, Context
from handrail._policy.expressions.options import Inquiry, Text
from handrail._policy.narrowing import Narrowing
from handrail._policy.options import Policy
from handrail._policy.rules.base import ReadyMadeRule, ToolRule, blaming, read_rules
from handrail._policy.rules.names import is_named
from handrail._runtime.forking import reset_after_fork
from handrail._runtime.offload import is_async
from handrail._runtime.waiting import discard
from handrail._schema.graph import Node, SchemaGraph, as_dict
from handrail._schema.shape import Shape
from handrail._tools.arguments import Display
from handrail._tools.signature import read_signature
from handrail._tools.throttle import Throttle

if TYPE_CHECKING:
    from handrail._tools.process.pool import Pool

_NAME = re.compile(r"(?!<lambda>\Z)[^\s\x00-\x1f\ud800-\udfff]{1,128}")
DEFERRED_SECONDS = 3600  # A call that runs elsewhere, and has no timeout, gets this long.
_REMEMBERED = 1_000
_OPEN_BRACE = ord("{")
_NOT_AN_OBJECT = Fault((), "type", "the arguments must be one JSON object")


class Tool:
    """A registered tool, built from the function and options given to `Toolbox.tool`.

    Attributes:
        can_run_alone: Whether handrail can start the tool with no host's call in hand.
        can_be_cancelled: Whether cancelling an async attempt really stops the tool.
        counts_jobs: Whether a call that is deferred keeps its slot, which its gate then frees.
        time_limit: If the tool runs out of handrail's sight, the seconds that replace a lease.
        options: Those that it was given, except the ones for its name and its contracts.
        find_other: Returns another tool of its toolbox or server by name, if there is one.
        stages: Its pipelines, by whether the call is recorded and by the waiter.
    """

    can_run_alone = True
    can_be_cancelled = True
    counts_jobs = False
    time_limit: float | None = None
    find_other: Callable[[str], Tool | None]

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        input: object = None,
        output: object = None,
        **options: Any,
    ) -> None:
        with_context = read_signature(function)
        signature, self.context_name = with_context.split_context()
        self.function = function
        self._narrowings: tuple[Narrowing, ...] = ()
        self.is_async = is_async(function)
        self.name = signature.name if name is None else name
        if not (isinstance(self.name, str) and _NAME.fullmatch(self.name)):
            raise DefinitionError("a tool needs a name of 1 to 128 characters, without spaces")
        self.description = signature.description if description is None else description

        # With `input=`, the function takes the whole input as one argument. It is passed by name
        # if the Context parameter comes first.
        self._takes_whole_input = input is not None
        self._input_name = None
        if self._takes_whole_input:
            signature.expect_one_argument()
            if with_context.parameters[0].name == self.context_name:
                self._input_name = signature.parameters[0].name
        input_spec = signature.input_type() if input is None else input
        output_spec = signature.output_type() if output is None else output
        self._input_contract = Contract(input_spec, extra="forbid")
        if is_grounded(self._input_contract):
            raise DefinitionError(
                "a tool's arguments cannot be grounded, because a call has no source; "
                "check where they come from with a rule"
            )
        self.inputs = checker_of(self._input_contract)
        self.outputs = outputs_of(as_contract(output_spec))
        self.declared = self.inputs.declared | self.outputs.checker.declared
        if "object" not in self.spec().input_schema["type"]:
            raise DefinitionError("a tool's input must be an object")

        if "rules" in options:  # A limit that the tool shares with others counts its calls too.
            rules = read_rules(options["rules"])
            options["rules"] = [r.under(self.name) if r.shared_with else r for r in rules]
        self.options = options
        self.policy = policy = Policy(**options)
        self.shape, self.result_shape = Shape(self.inputs.schema), Shape(self.outputs.schema)
        self._apply_files()
        self.show = Display(self.inputs, self.shape).show
        self.stages: dict[tuple[bool, Any], Any] = {}
        self._explained: list[bool] = []  # Copies of the tool share this and the next.
        self._in_doubt: dict[str, Any] = {}
        # The other tools that the rules name may be registered later, so they are checked on use.
        self.names_are_checked = not policy.ready_made_rules
        # Only tools from an MCP server set these two. `data_to_record` picks the part of a result's
        # JSON that a conversation stores.
        self.server: Server | None = None
        self.data_to_record: Callable[[Any], Any] = lambda data: data
        self.throttle: Throttle | None = None
        if policy.max_concurrency or policy.rate:
            self.throttle = Throttle(policy.max_concurrency, policy.rate)
        self.pool: Pool | None = None
        if policy.isolation:
            from handrail._tools.process import pool

            self.pool = pool.Pool(function, policy.max_concurrency)
        self.after_fork()
        reset_after_fork(self)

    def _apply_files(self) -> None:
        """Narrow the input as the policy files say, and check the arguments that rules name."""
        if self.policy.is_denied:
            return
        for bounds in filter(None, (file.bounds for file in self.policy.files)):
            python = self.inputs.python
            with_defaults = schema_of(python, WithEveryDefault(), "validation") if python else None
            self._narrowings += (Narrowing(self._advertised(), bounds, with_defaults),)
        for name, option in self.options.items():
            if isinstance(option, Text | Inquiry):
                with blaming(f"its policy's {name}"):
                    option.check_arguments(self)
        self._check_rules(self.policy.rules)

    def _check_rules(self, rules: Sequence[ToolRule]) -> None:
        for rule in rules:
            if isinstance(rule.function, ReadyMadeRule):
                with blaming(rule.where):
                    rule.function.check_arguments(self)

    def share(self, limits: Sequence[ToolRule]) -> None:
        """Have the tool judged by those of other tools' limits that name it."""
        more = [rule for rule in limits if is_named(self.name, rule.shared_with)]
        rules = read_rules([*self.policy.rules, *more])
        if len(rules) > len(self.policy.rules):
            self._check_rules(rules)
            options: Any = self.options | {"rules": rules}
            self.policy, self.stages = Policy(**options), {}

    def standalone(self) -> Tool:
        """Return the tool in a form that handrail can run by itself, for a policy's `reconcile`."""
        if not self.can_run_alone:
            raise DefinitionError(f"handrail cannot call {self.name} by itself")
        return self

    @cached_property
    def stored_schema(self) -> tuple[str, str]:
        """The id of the input schema, and that schema as JSON text."""
        text = json.dumps(self.inputs.schema)
        return digest_of(text), text

    def _advertised(self) -> Node | bool:
        return self._narrowings[-1].schema if self._narrowings else self.inputs.schema

    def after_fork(self) -> None:
        # These are the futures of the attempts that were given up and are still running.
        self.attempts_left_running: set[Any] = set()

    def spec(self) -> ToolSpec:
        """Return the tool as a model should see it."""
        input_schema = as_dict(self._advertised())
        input_schema.setdefault("type", "object")
        if not self._takes_whole_input:
            input_schema.pop("title", None)
        output_schema = as_dict(self.outputs.schema) or None
        return ToolSpec(self.name, self.description, input_schema, output_schema)

    def is_as_shown(self, request: Request) -> bool:
        """Return whether the tool's description and schema match an approval request's.

        The schemas' defaults may differ, because an approved call runs with the defaults that were
        shown.
        """
        if request.input_schema is None:  # Nobody was shown a schema.
            return True
        schemas = [as_dict(request.input_schema), self.spec().input_schema]
        for node in (node for schema in schemas for node in SchemaGraph(schema).nodes):
            node.pop("default", None)
        return request.description == self.description and schemas[0] == schemas[1]

    def has_argument(self, path: Sequence[str]) -> bool:
        """Return whether an argument can exist at `path`, in both the input and its dumped form."""
        schemas = self.inputs.schema, outputs_of(self._input_contract).schema
        return all(SchemaGraph(schema).allows_path(path) for schema in schemas)

    def values(self, arguments: Any) -> Any:
        """Return the arguments as keys, rules and approvers get them.

        With only a schema to go by, defaults are filled in, and equal values have one spelling.
        """
        return arguments if self.inputs.python else self.shape.spelled(self.shape.filled(arguments))

    def other_keys(self, arguments: Any) -> list[str]:
        """Return the key for the arguments as they were spelt, under which it may be stored."""
        if self.policy.key and not self.inputs.python:
            with suppress(CallStopped):
                return list(filter(None, [self.policy.key_for(self.shape.filled(arguments))]))
        return []

    @property
    def has_aliases(self) -> bool:
        """Whether a validated argument may have another name than it has in JSON."""
        parts = self.inputs.python.parts if self.inputs.python else ()
        return any(part.get("validation_alias") or part.get("alias") for part in parts)

    @cached_property
    def may_take_secrets(self) -> bool:
        parts = self.inputs.python.parts if self.inputs.python else ()
        return self.shape.has_secrets or any(map(_is_secret, parts))

    @cached_property
    def output_schemas(self) -> str | None:
        """The schemas of which a result must meet one, as JSON text: as it is dumped, or read."""
        schemas = dict.fromkeys(map(json.dumps, (self.outputs.schema, self.outputs.checker.schema)))
        return None if {"true", "{}"} & schemas.keys() else f"[{', '.join(schemas)}]"

    def remember_arguments(self, call: str, arguments: Any) -> None:
        """Keep the arguments of a call in doubt, if its record cannot have them all."""
        if arguments is not None:
            self._in_doubt[call] = arguments
            for oldest in list(self._in_doubt)[:-_REMEMBERED]:
                self._in_doubt.pop(oldest, None)

    def remembered_arguments(self, call: str) -> Any:
        return self._in_doubt.get(call)

    def explain_locks(self) -> None:
        """Tell the programmer, once, why the tool gets locked and how to avoid that."""
        if not self._explained:
            self._explained.append(True)
            advice.warning(
                "handrail: a call of %s gave no answer and may have had its effect, so the tool is "
                "locked in that conversation. If it only reads, mark it with read_only=True.",
                self.name,
            )

    def permits(self, caller: Caller | None) -> bool:
        """Return whether `caller` has the tool's scopes, and no policy denies the tool."""
        if self.policy.is_denied:
            return False
        requires = self.policy.requires
        return not requires or (caller is not None and requires <= caller.scopes)

    def check_arguments(self, args: object, repair: bool) -> Checked:
        """Return the validated arguments, their JSON and their repairs, or raise `CallStopped`."""
        try:
            if isinstance(args, str):
                text = "{}" if args.strip() in ("", "null") else args
                checked = read(self.inputs, text, repair, True)
            else:
                checked = check_decoded(self.inputs, {} if args is None else args, repair)
            if checked[1][0] != _OPEN_BRACE and not checked[1].lstrip().startswith(b"{"):
                raise Refused(_NOT_AN_OBJECT)
            for narrowing in self._narrowings:
                narrowing.check(checked[1])
        except Refused as refused:
            reason = "did not run, because its arguments were refused:"
            raise CallStopped("input_validation", reason, faults=refused.faults) from None
        except CRASHES as error:
            raise CallStopped("internal", "did not run, because a validator crashed.") from error
        return checked

    def bind(
        self, arguments: Any, context: Context[Any] | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the positional and the named arguments to call the function with."""
        named = {self.context_name: context} if self.context_name else {}
        if not self._takes_whole_input:
            return (), arguments | named
        if self._input_name:
            return (), named | {self._input_name: arguments}
        return (arguments,), named

    def invoke(self, arguments: Any, context: Context[Any] | None) -> Outcome:
        """Call the function. Return `(value, None)`, or `(None, exception)` if it raised."""
        try:
            if context is None:  # This spares most calls the cost of `bind`.
                whole = self._takes_whole_input
                return self.function(arguments) if whole else self.function(**arguments), None
            positional, named = self.bind(arguments, context)
            return self.function(*positional, **named), None
        except CRASHES as error:
            return None, error

    def check_result(self, arguments: Any, returned: Any) -> tuple[Any, Any]:
        """Return the validated result and its JSON, or raise `CallStopped`."""
        policy = self.policy
        try:
            data, snapshot, _ = self.outputs.check(returned)
            if policy.max_result_bytes:
                _check_size(snapshot, policy.max_result_bytes)
            if policy.ensure:
                _check_postcondition(policy.ensure(arguments, data))
        except CallStopped:
            raise
        except CRASHES as error:
            raise_result_refused(error)
        return data, snapshot

    def content_beside(self, returned: Any) -> list[Any]:
        """Return the MCP content blocks that a model is shown beside the result's data."""
        return []

    def check_found(self, arguments: Any, value: Any) -> tuple[Any, Any]:
        """Do what `check_result` does, for a result that `reconcile` has found."""
        return self.check_result(arguments, value)


def raise_result_refused(error: BaseException, executed: Executed | None = None) -> NoReturn:
    """Raise the `CallStopped` for an exception that came from checking a result."""
    if isinstance(error, Refused):
        reason = "ran, but its result was refused:"
        raise CallStopped(
            "output_validation", reason, executed=executed, faults=error.faults
        ) from None
    reason = "ran, but a check of its result crashed."
    raise CallStopped("internal", reason, executed=executed) from error


def _check_size(snapshot: Any, max_bytes: int) -> None:
    size = len(snapshot if isinstance(snapshot, bytes) else to_json(snapshot))
    if size > max_bytes:
        reason = f"ran, but its result is too large: {size} bytes, of {max_bytes}."
        raise CallStopped("limit_exceeded", reason)


def _check_postcondition(verdict: object) -> None:
    """Raise `CallStopped` unless `ensure` returned a true value, or `(true value, reason)`."""
    ending = "."
    while isinstance(verdict, tuple) and verdict:
        if len(verdict) > 1 and isinstance(verdict[1], str):
            ending = f": {verdict[1]}"
        verdict = verdict[0]
    if isawaitable(verdict):
        discard(verdict)
        raise TypeError("ensure returned an awaitable, which is no answer")
    if not verdict:
        raise CallStopped("postcondition", f"ran, but its result failed its postcondition{ending}")


def _is_secret(part: Mapping[str, Any]) -> bool:
    """Return whether part of a core schema is a secret. `Secret[int]` has only a serializer."""
    serializer = (part.get("serialization") or {}).get("function")
    is_generic = getattr(serializer, "__name__", "").startswith("_serialize_secret")
    return is_generic or hasattr(part.get("cls"), "get_secret_value")
