"""The reference tool.

handrail call examples/multiply.py:box multiply '{"a": 6, "b": 7}'
"""

from pydantic import BaseModel, ConfigDict, Field

from handrail import Toolbox

box = Toolbox()


class MultiplyInput(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    a: int = Field(ge=-10_000, le=10_000)
    b: int = Field(ge=-10_000, le=10_000)


class MultiplyOutput(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    value: int


@box.tool(input=MultiplyInput, ensure=lambda args, result: result.value == args.a * args.b)
def multiply(args: MultiplyInput) -> MultiplyOutput:
    """Multiply two integers."""
    return MultiplyOutput(value=args.a * args.b)


if __name__ == "__main__":
    print(box.call("multiply", {"a": 6, "b": 7}).to_json())
    print(box.call("multiply", {"a": "6", "b": 7}).to_json())
