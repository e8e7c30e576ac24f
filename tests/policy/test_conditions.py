"""Conditions in CEL."""

import operator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Literal
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr

from handrail import Caller, DefinitionError, Toolbox
from tests.policy.helpers import toolbox, verdict


class Line(BaseModel):
    price: Decimal
    count: int = 1


def order(
    amount: Decimal = Decimal(0),
    fee: Decimal = Decimal(0),
    count: int = 0,
    note: str | None = None,
    lines: list[Line] = [],  # noqa: B006
    tags: list[str] = [],  # noqa: B006
    id: UUID | None = None,
    due: datetime | None = None,
    pin: SecretStr | None = None,
    paid: str = "0",
    sent: datetime | None = None,
    currency: Literal["EUR", "USD"] | None = None,
    ways: list[Literal["card", "cash"]] = [],  # noqa: B006
) -> None: ...


def judge(policy, condition, typed=True):
    """Return a function from arguments to the verdict of `review_if`."""
    box = Toolbox(policy=policy(f"[[tools.order.rules]]\nreview_if = '''{condition} '''"))
    schema = toolbox(order).describe()[0].input_schema
    box.tool(order) if typed else box.tool(lambda args: None, name="order", input=schema)
    return lambda args, **options: verdict(box.call("order", args, **options))


ID = "6090a462-552a-4cc7-9502-2a5c00d00592"


@pytest.mark.parametrize("typed", [True, False], ids=["types", "schema"])
@pytest.mark.parametrize(
    ("condition", "args", "expected"),
    [
        ("args.amount > 50", {"amount": "9999.00"}, "review"),
        ("args.amount > 50", {"amount": "050.01"}, "review"),
        ("args.amount > 50", {"amount": "50.00"}, "run"),
        ("args.amount > 50", {}, "run"),
        ("args.amount > 50", {"amount": "50.000000000000000001"}, "refuse"),
        ("args.amount > 50", {"amount": "12345678901234567.89"}, "review"),
        ("args.amount > args.fee", {"amount": "100", "fee": "20"}, "review"),
        ("args.amount + args.fee > 0.3", {"amount": "0.1", "fee": "0.2"}, "run"),
        ("args.amount * args.count >= 100", {"amount": "12.50", "count": 8}, "review"),
        ("args.amount / 2 > 2", {"amount": 5}, "review"),
        ("args.count / 2 > 2", {"count": 5}, "run"),
        ("args.amount / 3 * 3 >= 100", {"amount": 100}, "refuse"),
        ("args.count > 9007199254740992", {"count": 2**53 + 1}, "review"),
        ("args.count > 9007199254740992.0", {"count": 2**53 + 1}, "refuse"),
        ("args.count > 5", {"count": 10**30}, "review"),
        ("args.lines.exists(l, l.price * l.count > 9)", {"lines": [{"price": "9.5"}]}, "review"),
        ("args.lines[0].price > 9", {"lines": []}, "refuse"),
        ("args.tags.map(t, t + '!') == ['a!']", {"tags": ["a"]}, "review"),
        ("size(args.tags + args.tags) == 2", {"tags": ["a"]}, "review"),
        ("args.note + args.note == 'aa'", {"note": "a"}, "review"),
        ("args.note.lowerAscii() == 'a'", {"note": "A"}, "review"),
        ("args.note == 'a'", {"note": "a\0b"}, "refuse"),
        ("args.note > args.paid", {"note": "100", "paid": "20"}, "review"),
        ("args.note > args.paid", {"note": "1,000", "paid": "20"}, "refuse"),
        ("args.note > args.paid", {"note": "nancy", "paid": "ann"}, "review"),
        ("args.note > args.count", {"note": "100", "count": 20}, "review"),
        ("args.amount == args.fee", {"amount": "20.0", "fee": 20}, "review"),
        ("args.note == args.amount", {"note": "20", "amount": 20}, "review"),
        ("args.count != args.note", {"note": "20.00", "count": 20}, "run"),
        ("args.count != args.note", {"note": "many", "count": 20}, "review"),
        ("args.count == args.note", {"count": 0}, "run"),
        ("args.count == args.note", {"note": "9007199254740992", "count": 2**53 + 1}, "run"),
        ("args.note == args.amount", dict.fromkeys(["note", "amount"], f"0.1{1:020}"), "refuse"),
        ("args.note == args.paid", {"note": "020", "paid": "20"}, "run"),
        ("args.note > 5 && args.note == args.paid", {"note": "20", "paid": "20"}, "review"),
        ("args.note == args.fee && size(args.note) == 2", {"note": "20", "fee": 20}, "review"),
        ("args.note.trim() == args.count", {"note": " 20", "count": 20}, "review"),
        ("args.count in args.tags", {"count": 5, "tags": ["a", "5"]}, "review"),
        ("args.count in args.tags", {"count": 5, "tags": ["a", "6"]}, "run"),
        ("args.paid in args.note", {"note": "10"}, "refuse"),
        ("args.note in args.lines[0]", {"note": "price", "lines": [{"price": 1}]}, "review"),
        ("args.lines[0] in args.lines", {"lines": [{"price": 1}]}, "review"),
        ("args.tags == [args.count]", {"count": 5, "tags": ["5"]}, "review"),
        ("args.count == (args.fee == 0)", {"count": 1}, "run"),
        ("args.id == args.due", {}, "review"),
        ("args.tags.exists(t, t == args.fee)", {"fee": "5.0", "tags": ["5"]}, "review"),
        ("args.amount == 0.1", {"amount": "0.10"}, "review"),
        ("args.amount == 0.1", {"amount": "0.0999999999999999999999"}, "refuse"),
        ("args.tags.exists(t, t == 'a')", {"tags": ["b\0a"]}, "refuse"),
        ("args.tags.exists(t, t == 'a')", {"tags": ["b"] * 20_000}, "refuse"),
        ("args.note == 10 * 2", {"note": "20"}, "review"),
        ("args.note == 7 || args.note == '7'", {"note": "7"}, "review"),
        ("args.note == 7", {"note": "NaN"}, "refuse"),
        ("5 in args.tags", {"tags": ["5"]}, "review"),
        (
            "args.currency == 'USD' && 'cash' in args.ways",
            {"currency": "USD", "ways": ["cash"]},
            "review",
        ),
        (
            "args.due > args.sent",
            {"due": "2030-01-01T23:00:00-05:00", "sent": "2030-01-02T00:00:00Z"},
            "review",
        ),
        ("args.note > 5", {"note": "many"}, "refuse"),
        ("args.note.startsWith('a')", {}, "refuse"),
        ("args.note != null && args.note.startsWith('a')", {}, "run"),
        ("args.note", {"note": "true"}, "refuse"),
        ("1 / args.count > 0", {}, "refuse"),
        (f"args.id == '{ID}'", {"id": ID.upper()}, "review"),
        ("timestamp(args.due) - now > duration('24h')", {"due": "2199-01-01T00:00:00Z"}, "review"),
        ("tool == 'order' && caller.id == '' && size(caller.scopes) == 0", {}, "review"),
    ],
)
def test_a_condition_is_exact_or_refuses(policy, condition, args, expected, typed):
    assert judge(policy, condition, typed)(args) == expected


def test_a_condition_sees_the_caller_and_the_journals_clock(policy, wait):
    ask = judge(policy, "!('lead' in caller.scopes) || now > timestamp('2500-01-01T00:00:00Z')")
    lead = Caller("ann", scopes=["lead"])
    assert [ask({}, caller=caller) for caller in (lead, Caller("bob"))] == ["run", "review"]
    wait(600 * 365 * 86_400)
    assert ask({}, caller=lead) == "review"


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("args.lines.exists(l, l.pirce > 1)", "lines.pirce; did you mean price"),
        ("args.pin == '0000'", "pin is a secret"),
        ("args.amount == '50'", "amount can never equal '50'"),
        ("args.tags == 'a'", "tags can never equal 'a'"),
        ("args.currency == 'usd'", "currency can never equal 'usd': it is one of 'EUR', 'USD'"),
        ("args.currency in ['EUR', 'usd']", "currency can never equal 'usd'"),
        ("'Cash' in args.ways", "ways can never equal 'Cash'"),
        ("args.ways.exists(way, way == 'Cash')", "ways can never equal 'Cash'"),
        (f"args.id == '{ID.upper()}'", f"as '{ID}'"),
        ("args.due > '2030-01-01T01:00:00+01:00'", "as '2030-01-01T00:00:00Z'"),
        ("args.note > 50 || args.note == '7'", "leave out the quotes"),
        ("caller.scopes == 'lead'", "scopes can never equal 'lead'"),
        ("tool == 'ordre'", "no tool 'ordre'"),
        ("tool == 'ord*'", "can never equal the glob"),
    ],
)
def test_a_condition_that_could_never_hold_is_a_mistake(policy, condition, words):
    with pytest.raises(DefinitionError, match=words):
        judge(policy, condition)({})


def test_a_callers_id_may_be_compared_with_a_number(policy):
    ask = judge(policy, "caller.id == 7")
    assert [ask({}, caller=Caller(id)) for id in ("7", "8", "ann")] == ["review", "run", "run"]


def test_under_a_glob_some_tool_must_take_the_value(policy):
    def pay(currency: Literal["GBP"]) -> None: ...

    def box(value):
        rule = f"""[[tools."*".rules]]\nreview_if = "args.currency == '{value}'" """
        return toolbox(order, pay, policy=policy(rule))

    assert verdict(box("GBP").call("pay", {"currency": "GBP"})) == "review"
    with pytest.raises(DefinitionError, match="can never equal 'gbp'"):
        box("gbp").call("pay", {"currency": "GBP"})


def test_the_cost_of_a_condition_is_bounded(policy):
    pairs = judge(policy, "args.tags.exists(a, args.tags.exists(b, a + b == 'x')) && false")
    assert [pairs({"tags": ["a"] * count}) for count in (50, 500)] == ["run", "refuse"]
    search = judge(policy, "args.tags.exists(tag, args.note.contains(tag))")
    assert search({"tags": ["b"] * 50, "note": "a" * 10_000}) == "run"
    assert search({"tags": ["b"] * 5_000, "note": "a" * 500_000}) == "refuse"
    assert judge(policy, "args.tags.exists(t, t == 'x')")({"tags": ["a" * 99] * 5_000}) == "run"


def test_a_condition_reads_an_argument_by_its_name_in_json(policy):
    def swap(a: Annotated[int, Field(alias="b")], b: Annotated[int, Field(alias="a")]) -> None: ...

    box = toolbox(swap, policy=policy("[[tools.swap.rules]]\nrefuse_if = 'args.a > 5'"))
    assert not box.call("swap", {"a": 9, "b": 1}) and box.call("swap", {"a": 1, "b": 9})


def test_threads_share_a_condition(policy):
    ask = judge(policy, "args.amount * 3 > 30")
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(ask, ({"amount": n % 20} for n in range(2_000))))
    assert found == ["review" if n % 20 > 10 else "run" for n in range(2_000)]


_NEAR = st.builds(
    lambda base, step, places: Fraction(base) + Fraction(step, 10**places),
    st.sampled_from(["0.1", "0.2", "0.3", "50", "9007199254740992"]),
    st.integers(-1, 1),
    st.sampled_from([0, 2, 15, 17, 25]),
)


@pytest.mark.parametrize("sign", ["+", "-", "*", "/"])
def test_no_comparison_is_ever_wrong(policy, sign):
    compute = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}[sign]
    asks = {
        n: judge(policy, f"args.amount {sign} args.fee > {n}") for n in ("0", "0.3", "1", "100")
    }

    @settings(max_examples=60)
    @given(_NEAR, _NEAR.filter(bool))
    def check(amount, fee):
        texts = [f"{Decimal(f'{int(number * 10**25)}e-25'):f}" for number in (amount, fee)]
        is_short = all(len(text.strip("0.-")) < 6 for text in texts) and sign != "/"
        for limit, ask in asks.items():
            right = "review" if compute(amount, fee) > Fraction(limit) else "run"
            found = ask({"amount": texts[0], "fee": texts[1]})
            assert found == right or (found == "refuse" and not is_short)

    check()
