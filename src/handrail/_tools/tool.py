"""One registered tool: its contracts, and the checks before and after it runs."""

from __future__ import annotations

import re
from collections.abc import Callable
from inspect import isawaitable
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from handrail._contract.checker import Checked, Repairs
from handrail._contract.contract import Contract, as_contract, checker_of, outputs_of
from handrail._contract.read import read
from handrail._core.errors import DefinitionError, Executed, ToolError
from handrail._core.faults import Fault, Refused
from handrail._core.logging import record
from handrail._core.messages import ToolSpec
from handrail._core.results import Failure, Result, failed, succeeded, worst
from handrail._runtime.waiting import discard, on_new_loop
from handrail._schema.graph import as_dict
from handrail._tools.arguments import duplicate
from handrail._tools.context import Caller, Context
from handrail._tools.outcomes import CRASHES
from handrail._tools.policy import Policy, is_plain_function
from handrail._tools.signature import is_async, read_signature
from handrail._tools.throttle import Throttle

if TYPE_CHECKING:
    from handrail._tools.process.pool import Workers

_NAME = re.compile(r"[^\s\x00-\x1f\ud800-\udfff]{1,128}")
_OPEN_BRACE = ord("{")
_NOT_AN_OBJECT = Fault((), "type", "the arguments must be one JSON object")


class Tool:
    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        input: object = None,
        output: object = None,
        ensure: Callable[[Any, Any], bool] | None = None,
        **options: Any,
    ) -> None:
        whole = read_signature(function)
        signature, self.context_name = whole.split_context()
        self.function = function
        self.name = signature.name if name is None else name
        if (
            not isinstance(self.name, str)
            or not _NAME.fullmatch(self.name)
            or self.name == "<lambda>"
        ):
            raise DefinitionError("a tool needs a name of 1 to 128 characters, without spaces")
        if ensure is not None and not is_plain_function(ensure):
            raise DefinitionError("ensure must be a plain function of (args, value)")
        self.description = signature.description if description is None else description
        self.is_async = is_async(function)
        self.ensure = ensure
        self.takes_whole_input = input is not None
        self._whole_by_name = None
        if self.takes_whole_input:
            signature.expect_one_argument()
            if whole.parameters[0].name == self.context_name:
                self._whole_by_name = signature.parameters[0].name
        spec = signature.input_type() if input is None else input
        self.inputs = checker_of(Contract(spec, extra="forbid"))
        self.outputs = outputs_of(
            as_contract(signature.output_type() if output is None else output)
        )
        self.declared = self.inputs.declared | self.outputs.checker.declared
        if "object" not in self.spec().input_schema["type"]:
            raise DefinitionError("a tool's input must be an object")

        self.policy = policy = Policy(**options)
        self.idempotent = policy.idempotent
        self.abandoned: set[Any] = set()
        self.throttle: Throttle | None = None
        self.workers: Workers | None = None
        if policy.max_concurrency or policy.rate:
            self.throttle = Throttle(policy.max_concurrency, policy.rate)
        if policy.isolation:
            from handrail._tools.process import pool as workers

            self.workers = workers.Workers(function, policy.max_concurrency)
        checks_only = Policy(idempotent=policy.idempotent, max_result_bytes=policy.max_result_bytes)
        self.is_plain = policy == checks_only and not self.context_name

    def spec(self) -> ToolSpec:
        input_schema = as_dict(self.inputs.schema)
        input_schema.setdefault("type", "object")
        if not self.takes_whole_input:
            input_schema.pop("title", None)
        return ToolSpec(
            self.name, self.description, input_schema, as_dict(self.outputs.schema) or None
        )

    def permits(self, caller: Caller | None) -> bool:
        requires = self.policy.requires
        return not requires or (caller is not None and requires <= caller.scopes)

    def admit(self, args: object, repair: bool, started: float) -> Checked | Failure:
        """The validated arguments, their JSON and their repairs; or why the tool must not run."""
        try:
            if isinstance(args, str):
                text = "{}" if args.strip() in ("", "null") else args
                checked = read(self.inputs, text, repair, True)
            else:
                checked = self.inputs.check_value({} if args is None else args)
            if checked[1][0] != _OPEN_BRACE and not checked[1].lstrip().startswith(b"{"):
                raise Refused(_NOT_AN_OBJECT)
        except Refused as refused:
            heading = f"{self.name} did not run, because its arguments were refused:"
            return failed("input_validation", heading, started, faults=refused.faults)
        except CRASHES as error:
            message = f"{self.name} did not run, because a validator crashed."
            return failed("internal", message, started, exception=error)
        return checked

    def bind(
        self, arguments: Any, context: Context[Any] | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the named arguments of the function."""
        named = {self.context_name: context} if self.context_name else {}
        if not self.takes_whole_input:
            return (), arguments | named
        if self._whole_by_name:
            return (), named | {self._whole_by_name: arguments}
        return (arguments,), named

    def invoke(self, arguments: Any, context: Context[Any] | None) -> Any:
        positional, named = self.bind(arguments, context)
        return self.function(*positional, **named)

    def run_plain(self, checked: Checked, started: float) -> Result[Any]:
        """Run a tool that `is_plain`, right here."""
        arguments, _, repairs = checked
        as_sent = arguments if self.ensure is None else duplicate(arguments)
        try:
            if self.takes_whole_input:
                value = self.function(arguments)
            else:
                value = self.function(**arguments)
            result = self.returned(as_sent, value, repairs, started, "yes")
            if type(result) is Failure and isawaitable(value):  # No awaitable passes the check.
                result = self.returned(as_sent, on_new_loop(value), repairs, started, "yes")
        except CRASHES as error:
            return self.raised(error, repairs, started)
        return result

    async def await_plain(self, checked: Checked, started: float) -> Result[Any]:
        """`run_plain`, for an async tool."""
        arguments, _, repairs = checked
        as_sent = arguments if self.ensure is None else duplicate(arguments)
        try:
            if self.takes_whole_input:
                value = await self.function(arguments)
            else:
                value = await self.function(**arguments)
        except CRASHES as error:
            return self.raised(error, repairs, started)
        return self.returned(as_sent, value, repairs, started, "yes")

    def record(self, result: Result[Any], caller: Caller | None) -> None:
        record(result, "call", self.name, self.declared, caller.id if caller else None, "yes")

    def cancelled(self, started: float, executed: Executed) -> Failure:
        return failed("cancelled", f"{self.name} was cancelled.", started, executed=executed)

    def raised(
        self, error: BaseException, repairs: Repairs, started: float, before: Executed = "no"
    ) -> Failure:
        """The failure for what the tool raised. Only a `ToolError` speaks to the model."""
        masked = error
        if not isinstance(masked, ToolError):
            masked = ToolError(f"{self.name} failed. It may or may not have had an effect.")
        return failed(
            "tool_error",
            masked.message,
            started,
            executed=worst(before, masked.executed),
            retryable=masked.retryable,
            repairs=repairs,
            exception=error,
        )

    def returned(
        self, arguments: Any, value: Any, repairs: Repairs, started: float, executed: Executed
    ) -> Result[Any]:
        """The result for what the tool returned. `arguments` are as they were before it ran."""
        try:
            data, snapshot, _ = self.outputs.check(value)
            if (most := self.policy.max_result_bytes) and (size := _size(snapshot)) > most:
                message = f"{self.name} ran, but its result is too large: {size} bytes, of {most}."
                return failed(
                    "limit_exceeded", message, started, executed=executed, repairs=repairs
                )
            if self.ensure is None or (holds := self.ensure(arguments, data)) is True:
                return succeeded(data, snapshot, repairs, started)
            if isawaitable(holds):
                discard(holds)
                raise TypeError("ensure returned an awaitable, which is no answer")
            if holds:
                return succeeded(data, snapshot, repairs, started)
        except CRASHES as error:
            return self.unfit(error, repairs, started, executed)
        message = f"{self.name} ran, but its result failed its postcondition."
        return failed("postcondition", message, started, executed=executed, repairs=repairs)

    def unfit(
        self, error: BaseException, repairs: Repairs, started: float, executed: Executed
    ) -> Failure:
        """The failure for what a check of the result raised."""
        known: dict[str, Any] = {"executed": executed, "repairs": repairs}
        if isinstance(error, Refused):
            heading = f"{self.name} ran, but its result was refused:"
            return failed("output_validation", heading, started, faults=error.faults, **known)
        message = f"{self.name} ran, but a check of its result crashed."
        return failed("internal", message, started, exception=error, **known)


def _size(snapshot: Any) -> int:
    return len(snapshot if isinstance(snapshot, bytes) else to_json(snapshot))
