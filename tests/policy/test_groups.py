"""Which calls share a limit, and which amount it counts."""

from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import (
    BaseModel,
    Field,
    PlainSerializer,
    Secret,
    SecretStr,
    field_serializer,
    model_serializer,
)
from typing_extensions import TypeAliasType

from handrail import DefinitionError, Toolbox, rules
from handrail._journal import totals
from tests.policy.helpers import verdict


@pytest.fixture(params=["conversation", "all"])
def pay(request, journal):
    """Call it to pay cents under a limit of 100 for each payee, and learn whether that ran."""
    box = Toolbox(journal=journal)
    limit = rules.at_most(100, total="cents", per="to", across=request.param)

    @box.tool(rules=[limit], repeats="allow")
    def pay(to: Any, cents: int) -> None: ...

    chat = box.conversation("c")
    return lambda to, cents: verdict(box.call("pay", {"to": to, "cents": cents}, conversation=chat))


def test_no_spelling_has_a_limit_of_its_own(pay):
    for first, *others in [
        ("Zo\u00eb Ng", "zo\u00eb ng", "ZOE\u0308 NG", " Zo\u00eb  Ng\n", "Z\u200bo\u00eb\u00a0Ng"),
        ("Stra\u00dfe", "STRASSE", "\uff53trasse", ["strasse"]),
        ("DE89370400", "DE89 3704 00", *(f"DE89{each}370400" for each in "\0\u034f\u3164\ufe0f")),
        ("FR76", "FR\ufffc76", "FR\U0001d15976"),
        (7, "7", "007", "+7", " 7", 7.0),
        ({"name": "Ann", "tags": ["a", "b"]}, {"tags": ["B", "A"], "name": "ann"}),
    ]:
        assert pay(first, 60) == "run"
        assert [pay(other, 60) for other in others] == ["refuse"] * len(others)
    assert {pay(other, 60) for other in ("Zoe Ng", "70", "-7", "1.1", "1.10", "", None)} == {"run"}


def test_each_item_of_a_list_has_its_limit(pay, monkeypatch):
    monkeypatch.setattr(totals, "_BATCH", 2)
    assert pay(["ann", "bob", "cy"], 60) == "run"
    for to in (["cy", "bob", "ann"], ["dee", "Bob"], "cy", [["ann"]], ["dee", "dee"]):
        assert pay(to, 60) == "refuse"
    assert pay(["ann", "ann", "dee"], 20) == "run"
    assert [pay("ann", 1), pay("dee", 81), pay("dee", 80)] == ["refuse", "refuse", "run"]
    assert [pay([], 60), pay([], 60)] == ["run", "refuse"]


@pytest.mark.parametrize("rule", [rules.at_most(1, per="card"), rules.after("look", same="card")])
def test_a_rule_cannot_compare_secrets(rule):
    def pay(card: SecretStr) -> None: ...

    with pytest.raises(DefinitionError, match="card is a secret"):
        Toolbox().tool(pay, rules=[rule])


def test_secrets_that_no_schema_marks_do_not_share_a_limit():
    box = Toolbox()

    @box.tool(rules=[rules.at_most(1, per="pin")])
    def pay(pin: Secret[int]) -> None: ...

    result = box.call("pay", {"pin": 1234}, conversation=box.conversation("c"))
    assert result.error.executed == "no" and "pin is a secret" in str(result.exception)


def test_a_lookup_permits_only_the_spelling_that_it_had():
    box = Toolbox()
    box.tool(lambda args: None, name="look", input={"type": "object"})

    @box.tool(rules=[rules.after("look", same="id")])
    def delete(id: str) -> None: ...

    chat = box.conversation("c")
    assert box.call("look", {"id": "aB"}, conversation=chat)
    found = [verdict(box.call("delete", {"id": id}, conversation=chat)) for id in ("ab", "aB")]
    assert found == ["refuse", "run"]


def in_cents(euros):
    return int(euros * 100)


Euros = TypeAliasType("Euros", Annotated[Decimal, PlainSerializer(in_cents)])


class Aliased(BaseModel):
    amount: Euros | None = Field(alias="euros")
    fee: Euros


class ByMethod(BaseModel):
    euros: Decimal

    @field_serializer("euros")
    def write(self, euros):
        return in_cents(euros)


class AsWhole(BaseModel):
    euros: Decimal

    @model_serializer
    def write(self):
        return {"euros": in_cents(self.euros)}


def scaled(euros: Euros) -> None: ...


@pytest.mark.parametrize("input", [None, Aliased, ByMethod, AsWhole])
def test_a_limit_that_could_be_on_a_serializers_scale_is_a_mistake(input):
    with pytest.raises(DefinitionError, match=r"either scale.*when_used"):
        Toolbox().tool(scaled, input=input, rules=[rules.at_most(10_000, total="euros")])


@pytest.mark.parametrize(
    "serializer", [PlainSerializer(in_cents, when_used="json"), PlainSerializer(str)]
)
def test_a_limit_counts_what_the_tool_gets_beside_other_serializers(serializer):
    box = Toolbox()

    @box.tool(rules=[rules.at_most(100, total="euros")])
    def pay(euros: Annotated[Decimal, serializer], fee: Euros = 0, to: ByMethod | None = None): ...

    chat = box.conversation("c")
    found = [verdict(box.call("pay", {"euros": n}, conversation=chat)) for n in (101, 100)]
    assert found == ["refuse", "run"]
