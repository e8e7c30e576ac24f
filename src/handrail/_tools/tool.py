"""One registered tool: its contracts, and the checks before and after it runs."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from handrail._contract.checker import Checked, Repairs
from handrail._contract.contract import Contract, as_contract
from handrail._contract.reading import read
from handrail._contract.specs import as_dict
from handrail._errors import DefinitionError, Executed, ToolError
from handrail._faults import Fault, Refused
from handrail._protocols import ToolSpec
from handrail._results import Failure, Result, failed, succeeded
from handrail._tools.context import Context, read_scopes
from handrail._tools.signature import is_async, read_signature

_NAME = re.compile(r"[^\s\x00-\x1f\ud800-\udfff]{1,128}")
_OPEN_BRACE = ord("{")
_NOT_AN_OBJECT = Fault((), "type", "the arguments must be one JSON object")


class Tool:
    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None,
        description: str | None,
        input: object,
        output: object,
        ensure: Callable[[Any, Any], bool] | None,
        requires: Any = (),
        allow: Any = None,
        idempotent: bool = False,
        **pending: Any,
    ) -> None:
        if pending:
            raise DefinitionError(f"not supported yet: {', '.join(pending)}")
        self.requires, self.allow, self.idempotent = read_scopes(requires), allow, idempotent
        signature, self.context_name = read_signature(function).split_context()
        self.function = function
        self.name = signature.name if name is None else name
        if (
            not isinstance(self.name, str)
            or not _NAME.fullmatch(self.name)
            or self.name == "<lambda>"
        ):
            raise DefinitionError("a tool needs a name of 1 to 128 characters, without spaces")
        if ensure is not None and (not callable(ensure) or is_async(ensure)):
            raise DefinitionError("ensure must be a plain function of (args, value)")
        self.description = signature.description if description is None else description
        self.is_async = is_async(function)
        self.ensure = ensure
        self.takes_whole_input = input is not None
        if self.takes_whole_input:
            signature.expect_one_argument()
        spec = signature.input_type() if input is None else input
        self.inputs = Contract(spec, extra="forbid")._checker
        self.outputs = as_contract(signature.output_type() if output is None else output)._outputs
        self.declared = self.inputs.declared | self.outputs.checker.declared
        if "object" not in self.spec().input_schema["type"]:
            raise DefinitionError("a tool's input must be an object")

    def spec(self) -> ToolSpec:
        input_schema = as_dict(self.inputs.schema)
        input_schema.setdefault("type", "object")
        if not self.takes_whole_input:
            input_schema.pop("title", None)
        return ToolSpec(
            self.name, self.description, input_schema, as_dict(self.outputs.schema) or None
        )

    def admit(self, args: object, repair: bool, started: float) -> Checked | Failure:
        """The validated arguments, their JSON and their repairs; or why the tool must not run."""
        try:
            if isinstance(args, str):
                text = "{}" if args.strip() in ("", "null") else args
                checked = read(self.inputs, text, repair, alone=True)
            else:
                checked = self.inputs.take({} if args is None else args)
            if checked[1][0] != _OPEN_BRACE and not checked[1].lstrip().startswith(b"{"):
                raise Refused(_NOT_AN_OBJECT)
        except Refused as refused:
            heading = f"{self.name} did not run, because its arguments were refused:"
            return failed("input_validation", heading, started, faults=refused.faults)
        except Exception as error:
            return self._crashed("a validator", error, "no", started)
        return checked

    def invoke(self, arguments: Any, context: Context[Any]) -> Any:
        extra = {self.context_name: context} if self.context_name else {}
        if self.takes_whole_input:
            return self.function(arguments, **extra)
        return self.function(**arguments, **extra)

    def raised(self, error: Exception, repairs: Repairs, started: float) -> Failure:
        """The failure for what the tool raised. Only a `ToolError` speaks to the model."""
        masked = error
        if not isinstance(masked, ToolError):
            masked = ToolError(f"{self.name} failed. It may or may not have had an effect.")
        return failed(
            "tool_error",
            masked.message,
            started,
            executed=masked.executed,
            retryable=masked.retryable,
            repairs=repairs,
            exception=error,
        )

    def returned(self, arguments: Any, value: Any, repairs: Repairs, started: float) -> Result[Any]:
        """The result for what the tool returned."""
        try:
            data, snapshot, _ = self.outputs.check(value)
            holds = self.ensure is None or self.ensure(arguments, data)
            if holds:
                return succeeded(data, snapshot, repairs, started)
        except Refused as refused:
            heading = f"{self.name} ran, but its result was refused:"
            return failed(
                "output_validation",
                heading,
                started,
                executed="yes",
                faults=refused.faults,
                repairs=repairs,
            )
        except Exception as error:
            return self._crashed("a check of its result", error, "yes", started)
        message = f"{self.name} ran, but its result failed its postcondition."
        return failed("postcondition", message, started, executed="yes", repairs=repairs)

    def _crashed(self, what: str, error: Exception, executed: Executed, started: float) -> Failure:
        ran = "ran, but" if executed == "yes" else "did not run, because"
        message = f"{self.name} {ran} {what} crashed."
        return failed("internal", message, started, executed=executed, exception=error)
