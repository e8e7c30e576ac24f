"""Holds the options that say who may run a tool and how, and calls those that are functions.

Each function is given a copy of the arguments, so that it cannot change what runs. A function that
crashes refuses the call. Only a real boolean can permit a call, so that a forgotten `return` never
does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from inspect import signature
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar, get_args

from handrail._core.errors import DefinitionError
from handrail._core.outcomes import CRASHES, CallStopped
from handrail._policy.context import Caller, Context, read_scopes
from handrail._policy.copying import duplicate
from handrail._policy.expressions.options import Inquiry
from handrail._policy.narrowing import Bounds
from handrail._policy.rules.base import ReadyMadeRule, Rule, ToolRule, read_rules
from handrail._policy.rules.limits import AtMost
from handrail._runtime.deadline import is_seconds
from handrail._runtime.offload import is_async
from handrail._runtime.waiting import discard

T = TypeVar("T")

Postcondition = Callable[[Any, Any], bool | tuple[Any, ...]]
# A function of `(args)`, or of `(args, context)`.
OfArguments = Callable[[Any], T] | Callable[[Any, Context[Any]], T]
Repeats = Literal["confirm", "review", "refuse", "allow"]

_RESEND_ATTEMPTS = 3


class ToolOptions(TypedDict, total=False):
    """The options of `Toolbox.tool`, which explains them."""

    name: str | None
    description: str | None
    input: object
    output: object
    ensure: Postcondition | None
    requires: Iterable[str]
    allow: Callable[[Any, Any], bool] | None
    approval: bool | OfArguments[bool]
    key: OfArguments[str] | None
    rules: Iterable[Rule]
    exclusive: OfArguments[str] | None
    timeout: float | None
    attempts: int
    retry_on: type[Exception] | tuple[type[Exception], ...]
    idempotent: bool
    read_only: bool
    repeats: Repeats | None
    reconcile: Callable[[Any, Any], object] | None
    settle_after: float
    resend_within: float | None
    isolation: Literal["process"] | None
    max_concurrency: int | None
    rate: tuple[int, float] | None
    max_result_bytes: int | None
    max_shown_chars: int | None


class FileTerms(NamedTuple):
    """What a policy file says of a tool, beside its options.

    Attributes:
        digest: Stands for the whole file.
        options: The names of the options that the file has set.
        is_allowed: Whether its `allow` and `deny` let the tool be used.
        bounds: Its `schema`.
    """

    digest: str
    options: frozenset[str]
    is_allowed: bool
    bounds: Bounds | None


@dataclass(slots=True, kw_only=True)
class Policy:
    """The options that are no part of the tool's contract, checked when the tool is registered.

    Attributes:
        is_sensitive: Whether the program has asked for care with the tool, by a key, an approval,
            an exclusive value or a rule.
        recovers: Whether a machine can settle its unknown outcomes.
        totals: Its limits across conversations.
        reads_history: Whether a rule that is enforced may depend on the conversation.
        may_read_history: Whether any rule may, a watched one too.
        longest_window: The seconds for which one of its rules counts a call, or 0.
        has_functions: Whether `judge` has anything to say of a call.
    """

    ensure: Postcondition | None = None
    requires: frozenset[str] = frozenset()
    allow: Callable[[Any, Any], bool] | None = None
    approval: bool | OfArguments[bool] = False
    key: OfArguments[str] | None = None
    rules: tuple[ToolRule, ...] = ()
    exclusive: OfArguments[str] | None = None
    timeout: float | None = None
    attempts: int = None  # type: ignore[assignment]
    retry_on: tuple[type[Exception], ...] = ()
    idempotent: bool = False
    read_only: bool = False
    repeats: Repeats | None = None
    reconcile: Callable[[Any, Any], object] | Inquiry | None = None
    settle_after: float = 60
    resend_within: float | None = None
    isolation: Literal["process"] | None = None
    max_concurrency: int | None = None
    rate: tuple[int, float] | None = None
    max_result_bytes: int | None = None
    max_shown_chars: int | None = None
    files: tuple[FileTerms, ...] = ()

    is_denied: bool = field(init=False)
    is_sensitive: bool = field(init=False)
    recovers: bool = field(init=False)
    ready_made_rules: list[ReadyMadeRule] = field(init=False)
    has_own_rules: bool = field(init=False)
    totals: list[AtMost] = field(init=False)
    reads_history: bool = field(init=False)
    may_read_history: bool = field(init=False)
    longest_window: float = field(init=False)
    has_functions: bool = field(init=False)
    _with_context: set[str] = field(init=False)

    def __post_init__(self) -> None:
        self.requires = read_scopes(self.requires)
        self.rules = read_rules(self.rules)
        given: Any = self.retry_on
        self.retry_on = tuple(given) if isinstance(given, tuple | list | set) else (given,)
        if self.attempts is None:
            self.attempts = _RESEND_ATTEMPTS if self.resend_within else 1
        for name, (is_valid, expected) in _CHECKS.items():
            if not is_valid(getattr(self, name)):
                raise DefinitionError(f"{name} must be {expected}")
        self.is_denied = not all(file.is_allowed for file in self.files)
        self.idempotent |= self.read_only
        self.recovers = bool(self.reconcile or self.resend_within)
        functions = [rule.function for rule in self.rules]
        self.ready_made_rules = [rule for rule in functions if isinstance(rule, ReadyMadeRule)]
        self.has_own_rules = len(self.ready_made_rules) < len(functions)
        self.totals = [r for r in functions if isinstance(r, AtMost) and r.needs_journal]
        enforced = [rule.function for rule in self.rules if not rule.is_watched]
        self.reads_history = any(getattr(rule, "needs_conversation", True) for rule in enforced)
        self.may_read_history = any(getattr(rule, "needs_conversation", True) for rule in functions)
        self.longest_window = max((rule.window or 0 for rule in self.ready_made_rules), default=0)
        self.has_functions = bool(self.allow or self.key or self.approval or self.exclusive)
        asked = {"key": self.key, "approval": self.approval, "exclusive": self.exclusive}
        self._with_context = {name for name, function in asked.items() if _takes_context(function)}
        has_rule = any(rule.makes_sensitive for rule in self.rules)
        self.is_sensitive = bool(self.key or self.approval or self.exclusive or has_rule)
        self.repeats = self.repeats or ("review" if self.is_sensitive else "confirm")

    @property
    def can_be_locked(self) -> bool:
        """Whether a call that repeats an earlier one, or follows an unknown one, needs care."""
        return not (self.idempotent or self.repeats == "allow")

    def key_for(self, arguments: Any) -> str | None:
        """Return the key, if the arguments alone decide it."""
        return None if "key" in self._with_context else self._text("key", arguments, Context)

    def judge(
        self, caller: Caller | None, arguments: Any, context: Callable[[], Context[Any]]
    ) -> tuple[str | None, bool, str | None]:
        """Return `(key, whether approval is needed, exclusive value)` for these arguments.

        Raise `CallStopped` if `allow` refuses the call, or if one of the four functions fails.
        """
        self._check_allowed(caller, arguments)
        return (
            self._text("key", arguments, context),
            self._needs_approval(arguments, context),
            self._text("exclusive", arguments, context),
        )

    def _ask(self, option: str, arguments: Any, context: Callable[[], Context[Any]]) -> object:
        further = [context()] if option in self._with_context else []
        return _ask(option, getattr(self, option), duplicate(arguments), *further)

    def _text(self, option: str, arguments: Any, context: Callable[[], Context[Any]]) -> str | None:
        if getattr(self, option) is None:
            return None
        text = self._ask(option, arguments, context)
        if not (isinstance(text, str) and text):
            raise unusable_answer(f"its {option} rule", text, "a non-empty string")
        return text

    def _check_allowed(self, caller: Caller | None, arguments: Any) -> None:
        if self.allow is None:
            return
        answer = _ask("allow", self.allow, caller, duplicate(arguments))
        if not answer:
            reason = "did not run, because this caller may not use it with these arguments."
            raise CallStopped("permission_denied", reason)
        if answer is not True:
            raise unusable_answer("its allow rule", answer, "True or False")

    def _needs_approval(self, arguments: Any, context: Callable[[], Context[Any]]) -> bool:
        if isinstance(self.approval, bool):
            return self.approval
        answer = self._ask("approval", arguments, context)
        if answer is not False and not answer:
            raise unusable_answer("its approval rule", answer, "True or False")
        discard(answer)
        return bool(answer)


def unusable_answer(who: str, answer: object, expected: str) -> CallStopped:
    """Return the refusal for a user's function that returned something other than `expected`."""
    discard(answer)
    stopped = CallStopped("internal", f"did not run, because {who} gave no usable answer.")
    given = "False" if answer is False else type(answer).__name__
    stopped.__cause__ = TypeError(f"{who} must return {expected}, not {given}")
    return stopped


def _ask(option: str, function: Callable[..., object], *arguments: Any) -> object:
    try:
        return function(*arguments)
    except CRASHES as error:
        raise CallStopped("internal", f"did not run, because its {option} rule crashed.") from error


def _takes_context(function: Any) -> bool:
    """Return whether a function has a second parameter for the context, and not for a default."""
    with suppress(TypeError, ValueError, IndexError):
        second = list(signature(function).parameters.values())[1]
        is_positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
        return is_positional and (second.default is second.empty or second.name == "context")
    return False


def _is_plain_function(value: Any) -> bool:
    return callable(value) and not is_async(value)


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


def _is_rate(value: object) -> bool:
    match value:
        case [calls, seconds]:
            return _is_count(calls) and is_seconds(seconds)
    return False


def _are_exceptions(kinds: tuple[object, ...]) -> bool:
    return all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds)


def _optional(is_valid: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: value is None or is_valid(value)


# Maps each option to its check, and to the words that complete "... must be".
_CHECKS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "ensure": (_optional(_is_plain_function), "a plain function of (args, value)"),
    "allow": (_optional(_is_plain_function), "a plain function of (caller, args)"),
    "approval": (
        lambda value: type(value) is bool or _is_plain_function(value),
        "True, False or a plain function of (args)",
    ),
    "key": (_optional(_is_plain_function), "a plain function of (args)"),
    "exclusive": (_optional(_is_plain_function), "a plain function of (args)"),
    "timeout": (_optional(is_seconds), "a positive number of seconds"),
    "attempts": (_is_count, "a positive integer"),
    "retry_on": (_are_exceptions, "an Exception class, or a tuple of them"),
    "idempotent": (lambda value: type(value) is bool, "True or False"),
    "read_only": (lambda value: type(value) is bool, "True or False"),
    "repeats": (
        _optional(get_args(Repeats).__contains__),
        '"confirm", "review", "refuse" or "allow"',
    ),
    "reconcile": (
        _optional(lambda value: callable(value) or isinstance(value, Inquiry)),
        "a function of (args, context)",
    ),
    "settle_after": (
        lambda value: is_seconds(value) or (value == 0 and value is not False),
        "a number of seconds, zero or more",
    ),
    "resend_within": (_optional(is_seconds), "a positive number of seconds"),
    "isolation": (lambda value: value in (None, "process"), '"process" or None'),
    "max_concurrency": (_optional(_is_count), "a positive integer"),
    "rate": (_optional(_is_rate), "(calls, seconds), both positive"),
    "max_shown_chars": (_optional(_is_count), "a positive integer"),
    "max_result_bytes": (_optional(_is_count), "a positive integer"),
}
