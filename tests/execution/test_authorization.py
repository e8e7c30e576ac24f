import pytest

from handrail import Caller, DefinitionError
from tests.execution.helpers import verdict

CLERK = Caller("ana", scopes=["billing", "write"])


@pytest.fixture
def ran(box):
    ran = []

    @box.tool
    def lookup(order: str) -> None: ...

    @box.tool(requires=["billing", "write"])
    def refund(order: str) -> None:
        ran.append(order)

    return ran


@pytest.mark.parametrize("caller", [None, Caller("guest"), Caller("half", scopes="billing")])
def test_per_caller_tools(box, call, ran, records, caller):
    assert [spec.name for spec in box.describe(caller=caller)] == ["lookup"]
    assert verdict(call("refund", {"order": "A"}, caller=caller)) == ("permission_denied", "no")
    assert not ran
    assert records()[0]["caller"] == (caller and caller.id)


def test_every_scope_opens_the_tool(box, call, ran):
    assert [spec.name for spec in box.describe(caller=CLERK)] == ["lookup", "refund"]
    assert call("refund", {"order": "A"}, caller=CLERK).success and ran == ["A"]


def test_a_refusal_teaches_nothing_about_a_hidden_tool(call, ran):
    refused = call("refund", {"ordr": 1})
    assert verdict(refused) == ("permission_denied", "no") and not refused.error.faults
    assert "refund" not in call("refnud").error.message
    assert "Did you mean refund?" in call("refnud", caller=CLERK).error.message


def test_only_your_own_orders(box, call):
    ran, judged = [], []

    def own(caller, args):
        judged.append(dict(args))
        return args["owner"] == caller.id

    @box.tool(allow=own)
    def orders(owner: str, limit: int = 5) -> None:
        ran.append(owner)

    assert verdict(call("orders", {"owner": "bo"}, caller=CLERK)) == ("permission_denied", "no")
    assert verdict(call("orders", {"owner": 1}, caller=CLERK)) == ("input_validation", "no")
    assert verdict(call("orders", {"owner": "bo"})) == ("internal", "no")
    assert call("orders", {"owner": "ana"}, caller=CLERK).success
    assert ran == ["ana"] and judged[-1] == {"owner": "ana", "limit": 5} and len(judged) == 3


async def eventually():
    return False


@pytest.mark.parametrize("answer", [lambda: 1 / 0, lambda: "no", lambda: None, eventually])
def test_a_rule_without_a_clear_yes_fails_closed(box, call, answer):
    ran = []
    box.tool(lambda: ran.append(1), name="allowed", allow=lambda *_: answer())
    box.tool(lambda: ran.append(1), name="gated", approval=lambda _: answer())
    assert verdict(call("allowed"))[1] == verdict(call("gated"))[1] == "no"
    assert not ran


def test_a_rule_cannot_change_what_runs(box, call):
    @box.tool(allow=lambda _, args: args["items"].clear() is None)
    def count(items: list[int]) -> int:
        return len(items)

    assert call("count", {"items": [1, 2]}).data == 2


@pytest.mark.parametrize(
    "options",
    [
        {"requires": [""]},
        {"requires": 1},
        {"allow": True},
        {"allow": eventually},
        {"approval": "yes"},
        {"key": lambda _: "needs a journal"},
        {"timeout": 0},
        {"timeout": float("nan")},
        {"timeout": "1"},
        {"attempts": 0},
        {"retry_on": KeyboardInterrupt},
        {"idempotent": "no"},
        {"isolation": "thread"},
        {"isolation": "process"},
        {"max_concurrency": 0},
        {"rate": 5},
        {"rate": (1, 0)},
        {"max_result_bytes": -1},
        {"retries": 3},
    ],
)
def test_a_bad_option_is_named_at_registration(box, options):
    with pytest.raises(DefinitionError, match=f"{next(iter(options))}|scopes"):
        box.tool(lambda: 1, name="one", **options)


@pytest.mark.parametrize("options", [{"caller": "ana"}, {"key": "needs a journal"}, {"key": ""}])
def test_a_bad_call_is_misuse(call, ran, options):
    with pytest.raises(DefinitionError):
        call("lookup", {"order": "A"}, **options)
