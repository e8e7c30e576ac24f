"""No text or quick digest in the journal gives a secret away."""

import json
import re
from datetime import datetime
from decimal import Decimal
from hashlib import sha256

import pytest
from pydantic import BaseModel, Secret, SecretBytes, SecretStr

import handrail
from handrail import Call, Gate, Reply, Toolbox, ToolError, rules
from handrail._journal import schema
from handrail._journal.calls import digest_of
from handrail.testing import Scripted
from tests.execution.helpers import verdict

CARD = "4242424242424242"


@pytest.fixture
def stored(sql):
    return lambda: repr([sql(f"SELECT * FROM {table}") for table in schema.TABLES])


def plain(args):
    return args["card"].get_secret_value()


@pytest.mark.parametrize(
    "options",
    [
        {"rules": [lambda args, context: f"{plain(args)} is blocked."]},
        {"rules": [lambda args, context: rules.Review(f"Check {plain(args)}.")]},
        {"key": lambda args: plain(args)[::-1]},
        {"key": lambda args: sha256(plain(args).encode()).hexdigest()},
        {"exclusive": plain},
    ],
)
def test_an_option_that_reads_a_secret(journal, stored, options):
    def pay(card: SecretStr) -> None: ...

    (box := Toolbox(journal=journal)).tool(pay, **options)
    box.call("pay", {"card": CARD})
    traces = CARD, CARD[::-1], sha256(CARD.encode()).hexdigest(), digest_of(CARD)
    assert journal.calls() and not [trace for trace in traces if trace in stored()]


def test_a_key_is_the_same_whatever_secret_comes_with_it(journal):
    def pay(order: str, pin: SecretStr) -> None: ...

    (box := Toolbox(journal=journal)).tool(pay, key=lambda args: args["order"])
    assert box.call("pay", {"order": "A1", "pin": "1"})
    assert verdict(box.call("pay", {"order": "A1", "pin": "2"})) == ("conflict", "no")
    assert journal.calls()[1].key == "A1"


@pytest.mark.parametrize(("kind", "card"), [(SecretBytes, CARD), (Secret[int], int(CARD))])
def test_an_error_that_quotes_a_secret_of_any_type(journal, stored, kind, card):
    def pay(card: kind) -> None:
        raise ToolError(f"{card.get_secret_value()} was declined.")

    (box := Toolbox(journal=journal)).tool(pay)
    box.call("pay", {"card": card}, key="k")
    assert "declined" in stored() and CARD not in stored()


def test_a_postcondition_that_quotes_a_secret_of_the_result(journal, stored):
    class Card(BaseModel):
        number: SecretStr

    def issue() -> Card:
        return Card(number=CARD)

    box = Toolbox(journal=journal)
    box.tool(issue, ensure=lambda args, card: (False, f"{card.number.get_secret_value()} is odd"))
    box.call("issue", key="k")
    assert "is odd" in stored() and CARD not in stored()


@pytest.mark.parametrize("kind", [SecretStr, Secret[int]])
@pytest.mark.parametrize("echo", [int, float, lambda card: {str(card): True}])
def test_a_result_that_has_a_secret_as_a_number_or_a_key(journal, stored, kind, echo):
    def pay(card: kind) -> dict:
        return {"card": echo(card.get_secret_value()), "amount": 1200}

    (box := Toolbox(journal=journal)).tool(pay)
    result = box.call("pay", {"card": CARD if kind is SecretStr else int(CARD)}, key="k")
    assert result.data["card"] == echo(CARD)
    assert journal.calls()[0].data["amount"] == 1200 and CARD not in stored()


class Login(BaseModel):
    password: str
    keys: list[str] = []
    remember: bool = True


@pytest.mark.parametrize(
    ("kind", "sent", "echo", "text"),
    [
        (Login, {"password": CARD}, lambda login: f"{login.password} is wrong", CARD),
        (list[str], [CARD], list, CARD),
        (dict[str, list[int]], {"cards": [int(CARD)]}, dict, CARD),
        (list[str], [*map(str, range(1000, 1300)), CARD], lambda cards: f"({cards[-1]})", CARD),
        (dict[str, int], {CARD: 1}, dict, CARD),
        (float, 7654321.0, float, "7654321"),
        (Decimal, "7654321.40", float, "7654321"),
        (str, "007654321", int, "7654321"),
        (datetime, "1984-03-07T05:06:07", lambda born: born, "1984-03-07"),
    ],
)
def test_a_secret_that_has_parts_or_another_spelling(journal, stored, kind, sent, echo, text):
    def pay(secret: Secret[kind]) -> dict:
        return {"echo": echo(secret.get_secret_value()), "note": "True"}

    (box := Toolbox(journal=journal)).tool(pay)
    assert box.call("pay", {"secret": sent}, key="k").success
    assert journal.calls()[0].data["note"] == "True" and text not in stored()


@pytest.mark.parametrize("card", [CARD, CARD * 9])
def test_a_secret_in_the_path_of_a_fault(journal, stored, card):
    def pay(card: SecretStr) -> dict[str, list[int]]:
        return {card.get_secret_value(): ["declined"]}

    (box := Toolbox(journal=journal)).tool(pay)
    box.call("pay", {"card": card}, key="k")
    assert journal.calls()[0].error.faults[0].path == ("**********", 0) and CARD not in stored()


def test_a_secret_number_in_the_path_of_a_fault(journal, stored):
    def pay(card: Secret[int]) -> dict[int, int]:
        return {card.get_secret_value(): "declined"}

    (box := Toolbox(journal=journal)).tool(pay)
    assert not box.call("pay", {"card": int(CARD)}, key="k").success
    assert "**********" in str(journal.calls()[0].error.faults[0].path) and CARD not in stored()


def test_a_result_that_only_begins_like_a_secret_is_replayed(journal):
    def pay(password: SecretStr) -> str:
        return "See the latest…"

    (box := Toolbox(journal=journal)).tool(pay)
    results = [box.call("pay", {"password": "testpass"}, key="k") for _ in range(2)]
    assert [result.data for result in results] == ["See the latest…"] * 2


class Receipt(BaseModel):
    cents: int
    paid: datetime


@pytest.mark.parametrize(
    "result",
    [
        {"cents": 2027, "share": 2027.0, "R-2027": ["2027-01-04", "visa, 2027"]},
        Receipt(cents=2027, paid=datetime(2027, 1, 4)),
        b"2027",
    ],
)
def test_a_result_that_quotes_a_secret_is_replayed_whole(journal, sql, result):
    def pay(card: Secret[list[str]]) -> type(result):
        return result

    results = []
    for box in (Toolbox(journal=journal), Toolbox(journal=journal)):
        box.tool(pay)
        results.append(box.call("pay", {"card": ["visa", "2027"]}, key="k"))
    assert repr(results[1].data) == repr(result) and results[1].meta.replayed
    stored = re.sub("[0-9a-f]{32}", "", repr(sql("SELECT data, value FROM handrail_calls")))
    assert "2027" not in stored and "visa" not in stored


def test_a_secret_in_another_spelling_never_replays_another_result(journal):
    def pay(salary: Secret[Decimal]) -> str:
        return f"Paid {salary.get_secret_value()}."

    (box := Toolbox(journal=journal)).tool(pay)
    box.call("pay", {"salary": "7654.5"}, key="k")
    error = box.call("pay", {"salary": "7654.50"}, key="k").error
    assert (error.category, error.executed) == ("output_validation", "yes")


@pytest.mark.parametrize("before", [1900, 1950, 1980])
def test_a_secret_in_which_a_long_error_is_cut_off(journal, stored, before):
    def pay(card: SecretStr) -> None:
        raise ToolError("x" * before + card.get_secret_value())

    (box := Toolbox(journal=journal)).tool(pay)
    box.call("pay", {"card": CARD * 9}, key="k")
    assert journal.calls()[0].error.message == "x" * before + "**********…"
    assert CARD not in stored()


@pytest.mark.parametrize(
    "ending",
    [
        {"value": f"Paid with {CARD}."},
        {"value": [int(CARD)]},
        {"value": {CARD: True}},
        {"error": ToolError(CARD)},
    ],
)
def test_a_process_that_settles_without_having_the_secret(journal, stored, ending):
    gates = Gate(journal), Gate(journal)
    for gate in gates:
        gate.define("pay", {"properties": {"card": {"type": "string", "format": "password"}}})
    gates[1].settle(gates[0].admit("pay", {"card": CARD}).id, **ending)
    assert journal.calls()[0].state != "running" and CARD not in stored()


def test_the_ids_of_a_runs_calls_cannot_be_tried_against_guesses(journal, stored):
    def pay(pin: SecretStr) -> None: ...

    (box := Toolbox(journal=journal)).tool(pay)
    model = Scripted([Reply(calls=(Call("1", "pay", {"pin": "7391"}),)), "Done."])
    transcript = handrail.run(model, "Pay.", box).transcript

    def id_with(salt):
        parts = [transcript.id + salt, 2, 0, "pay", {"pin": "7391"}]
        return sha256(json.dumps(parts).encode()).hexdigest()[:32]

    assert id_with(transcript.salt) in stored()
    assert id_with("") not in stored() and transcript.salt not in stored()
