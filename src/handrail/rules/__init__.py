"""Ready-made rules, which judge a call by its arguments and by earlier calls.

Give them to a tool with `@box.tool(rules=[...])`, beside any of your own. A rule that reads the
conversation needs its calls to be made with `conversation=`. The name of a tool may be a glob.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from decimal import Decimal
from pathlib import Path

from handrail._core.errors import DefinitionError
from handrail._policy.rules.base import Review, Rule, Watched
from handrail._policy.rules.inside import Folder, Inside
from handrail._policy.rules.limits import Across, AtMost
from handrail._policy.rules.order import After, ReviewAfter
from handrail._policy.rules.origin import Origin

__all__ = ["Review", "after", "at_most", "inside", "origin", "review_after", "watch"]


def after(
    *tools: str,
    same: str | Iterable[str] = (),
    since: str | Iterable[str] = (),
    within: float | None = None,
) -> Rule:
    """Refuse a call unless one of `tools` has succeeded in the conversation.

    Args:
        *tools: The tools of which one must come first.
        same: The arguments that must be equal in both calls.
        since: Tools of which none may have run since that call started.
        within: The most seconds that may have passed since that call ended.

    Returns:
        The rule.

    Example:
        @box.tool(rules=[rules.after("get_order", same=["order"])])
        def refund(order: str, cents: int) -> str: ...
    """
    return After(tools, same, since, within)


def at_most(
    limit: float | Decimal,
    *,
    total: str | None = None,
    per: str | None = None,
    within: float | None = None,
    across: Across = "conversation",
    tools: str | Iterable[str] = (),
) -> Rule:
    """Refuse a call that would take the tool past `limit`.

    Calls with an unknown outcome count, and so do those under way. Calls that did not run do not.

    Args:
        limit: The most calls, or the largest sum.
        total: The argument to add up, exactly. A negative or missing amount is refused. Without
            it, calls are counted.
        per: An argument whose every value has a limit of its own, whatever its letter case, spacing
            or Unicode form. A call counts toward each item of a list.
        within: The seconds of a sliding window. A call with an unknown outcome counts until it is
            settled, and then from its last attempt.
        across: Whose calls count: those of the "conversation", those of the "caller", or "all".
            The last two need a journal, and no conversation.
        tools: Other tools that share the limit. They are all judged by it.

    Returns:
        The rule.

    Example:
        @box.tool(rules=[rules.at_most(10_000, total="cents", per="order")])
        def refund(order: str, cents: int) -> str: ...
    """
    return AtMost(limit, total, per, within, across, tools)


def inside(*folders: Folder, paths: str | Iterable[str], base: Folder | None = None) -> Rule:
    """Refuse a call unless its paths lie in one of `folders`. It needs no conversation.

    It resolves `..`, links and `~` on this machine, when the call is judged. It is no sandbox.

    Args:
        *folders: The folders. A relative one is read from the current working folder.
        paths: The dotted names of the arguments that hold paths. A list is checked item by item.
            An absent or null value passes.
        base: The folder from which the tool reads a relative path. Without it, one is refused.

    Returns:
        The rule.

    Example:
        @box.tool(rules=[rules.inside("notes", paths=["path"])])
        def write_file(path: str, text: str) -> None: ...
    """
    return Inside(folders, paths, base, Path.cwd())


def origin(
    path: str, *, user: bool = True, results: Mapping[str, str | Iterable[str]] | None = None
) -> Rule:
    """Ask for a review unless a value came from the user, or from a named field of a result.

    It suits addresses, accounts and ids. Dates and amounts are computed, and have no origin. Only
    `http://` or `https://`, and a URL's last slash, may be added or dropped.

    Args:
        path: The dotted path of the value in the arguments. A list is checked item by item. An
            absent, null or empty value passes.
        user: Whether to accept a value that appears, as whole tokens, in the user's words.
        results: For each tool, the dotted paths in its results at which an equal value is accepted.
            A path looks through lists, `*` is any key, and `""` is every value. The result of a
            failed call does not count, nor does a value that was also among the same call's
            arguments.

    Returns:
        The rule.

    Example:
        @box.tool(rules=[rules.origin("to", results={"find_contact": "email"})])
        def send_mail(to: list[str], text: str) -> None: ...
    """
    return Origin(path, user, results)


def review_after(*tools: str) -> Rule:
    """Ask for a review once any of `tools` has run in the conversation, even if it failed.

    Args:
        *tools: Tools that bring in text which may mislead the model, such as one that reads the
            web.

    Returns:
        The rule.
    """
    return ReviewAfter(tools)


def watch(rule: Rule) -> Rule:
    """Judge a rule and log its verdict, but let it stop nothing.

    `handrail report` counts the verdicts, so that you can see what a rule would do.

    Args:
        rule: A ready-made rule, or one of your own.

    Returns:
        The rule to give to the tool.
    """
    if not callable(rule):
        raise DefinitionError("watch takes a rule: a function of (args, context)")
    return Watched(rule)
