"""Every public name has a docstring, which describes each of its parameters and fields."""

import ast
import dataclasses
import inspect
import re
from importlib import import_module
from itertools import pairwise
from typing import get_origin

import pytest
from docstring_parser import DocstringStyle, parse

from handrail import AsyncRunStream, Conversation, RunStream
from tests.release.surface import MODULES, returned_types
from tests.support import ROOT


def is_ours(value):
    return getattr(value, "__module__", "").startswith("handrail")


def public_objects():
    """Yield the name and value of each export, and of each method and property of a class."""
    modules = [import_module(f"handrail{name}") for name in MODULES]
    named = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    named |= {cls.__name__: cls for cls in returned_types() if cls not in named.values()}
    for name, value in named.items():
        yield name, value
        if inspect.isclass(value):
            members = {member for base in value.__mro__ if is_ours(base) for member in vars(base)}
            for member in sorted(member for member in members if not member.startswith("_")):
                found = inspect.getattr_static(value, member)
                if isinstance(found, property) or inspect.isroutine(found):
                    yield f"{name}.{member}", getattr(value, member)


def documented_aliases():
    """Return the names of assignments that a string follows, which is how an alias is described."""
    found = set()
    for path in ROOT.glob("src/handrail/_*/*.py"):
        source = path.read_text(encoding="utf-8")
        if "TypeAlias" in source:
            for first, second in pairwise(ast.parse(source).body):
                if isinstance(first, ast.AnnAssign) and isinstance(second, ast.Expr):
                    found.add(first.target.id)
    return found


def described(*docstrings):
    entries = [p for text in docstrings for p in parse(text or "", DocstringStyle.GOOGLE).params]
    return {entry.arg_name.lstrip("*") for entry in entries if entry.description}


def undescribed(value):
    """Return what the docstring of a function, class or property leaves out."""
    if inspect.isclass(value):
        own = value.__doc__ or ""
        if not own or own.startswith(f"{value.__name__}("):  # A dataclass makes up the latter.
            return ["the docstring"]
        bases = [base for base in value.__mro__ if is_ours(base)]
        known = described(*(base.__doc__ for base in bases), value.__init__.__doc__)
        if dataclasses.is_dataclass(value):
            fields = [field.name for field in dataclasses.fields(value)]
            return [name for name in fields if name not in known and not name.startswith("_")]
        function = value.__init__
        handed_out = AsyncRunStream, Conversation, RunStream, *returned_types()
        if not is_ours(function) or value in handed_out:
            return []  # Users do not call this constructor.
    elif not inspect.getdoc(value):
        return ["the docstring"]
    elif not inspect.isroutine(value):
        return []
    else:
        function, known = value, described(inspect.getdoc(value))
    missing = []
    for name, parameter in inspect.signature(function).parameters.items():
        if name in known or name == "self" or name.startswith("_"):
            continue
        # `**options: Unpack[Options]` may be described key by key instead.
        unpacked = re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation))
        keys = function.__globals__[unpacked[1]].__annotations__ if unpacked else [name]
        missing += [key for key in keys if key not in known]
    return missing


def test_every_public_name_and_parameter_is_described():
    gaps, aliases = {}, documented_aliases()
    for name, value in public_objects():
        if get_origin(value):
            if name.rpartition(".")[2] not in aliases:
                gaps[name] = ["the docstring"]
        elif missing := undescribed(value):
            gaps[name] = missing
    assert gaps == {}


def half_described(first, second):
    """Do nothing.

    Args:
        first: Any value.
    """


@pytest.mark.parametrize(
    ("value", "missing"), [(half_described, ["second"]), (lambda: None, ["the docstring"])]
)
def test_a_gap_is_noticed(value, missing):
    assert undescribed(value) == missing
