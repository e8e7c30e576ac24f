"""Scores a parser on the reply cases. All get the same Pydantic model of each schema."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, RootModel, create_model

from benchmarks.peers.work import plain

CASES = Path(__file__).resolve().parents[2] / "tests" / "cases" / "replies.jsonl"
_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool, "null": type(None)}


def score(parser, strict):
    """Counts of verdicts. "refused" is a reply that had one right reading."""
    counts = Counter()
    with open(CASES, encoding="utf-8") as file:
        for case in map(json.loads, file):
            verdict, answer = _verdict(parser, model_of(case["schema"], strict), case)
            print(f"{case['id']}: {verdict}: {answer!r:.300}")  # To its stderr.txt.
            counts[verdict] += 1
            if verdict == "wrong":
                counts["misread"] += "value" in case["expect"]
                counts["cut off"] += case["expect"].get("refuse") == "truncated"
    return counts


def _verdict(parser, model, case):
    expect = case["expect"]
    try:
        parse = parser(model)
    except Exception as error:
        return "unsupported", error
    try:
        value = plain(parse(case["reply"]))
    except Exception as error:
        return "right" if "refuse" in expect else "refused", error
    return "right" if "value" in expect and _same(value, expect["value"]) else "wrong", value


def _same(ours, theirs):
    """Equal as JSON: 6.0 is 6, but true is not 1. A null may stand for a missing key."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return all(_same(ours.get(key), theirs.get(key)) for key in ours | theirs)
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(_same, ours, theirs))
    return ours == theirs and isinstance(ours, bool) == isinstance(theirs, bool)


def model_of(root, strict):
    """Covers the keywords that the cases use."""
    root_name = root.get("title", "Reply")

    def type_of(schema, name):
        if reference := schema.get("$ref"):
            name = reference.rpartition("/")[2]
            return root_name if reference == "#" else type_of(root["$defs"][name], name.title())
        if "enum" in schema:
            return Literal[tuple(schema["enum"])]
        match schema["type"]:
            case [first, second]:
                return _SCALARS[first] | _SCALARS[second]
            case "array":
                return list[type_of(schema["items"], f"{name}Item")]
            case "object":
                return object_of(schema, name)
        if "minimum" in schema:
            return Annotated[int, Field(ge=schema["minimum"], le=schema["maximum"])]
        return _SCALARS[schema["type"]]

    def object_of(schema, name):
        fields = {}
        for key, value in schema["properties"].items():
            hint = type_of(value, f"{name}Part")
            fields[key] = (hint, ...) if key in schema["required"] else (hint | None, None)
        extra = "allow" if schema.get("additionalProperties", True) else "forbid"
        return create_model(name, __config__=ConfigDict(extra=extra, strict=strict), **fields)

    if root["type"] == "object":
        return type_of(root, root_name)

    class Reply(RootModel[type_of(root, root_name)]):
        model_config = ConfigDict(strict=strict)

    return Reply
