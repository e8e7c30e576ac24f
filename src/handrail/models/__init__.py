"""Adapters for real models. Each loads, with its SDK, on first use."""

from importlib import import_module

from handrail._protocols import Attachment, ModelError

__all__ = ["Attachment", "ModelError"]

_LAZY = {"Local": "_local"}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
