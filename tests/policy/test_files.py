"""One file for every way in, and its mistakes."""

import json
from decimal import Decimal
from typing import Annotated

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field

from handrail import Caller, DefinitionError, Gate, Journal, Toolbox, rules
from tests.policy.helpers import refund, toolbox, verdict
from tests.support import handrail

ARGS = {"customer": "ann", "cents": 5}
SCHEMA = toolbox(refund).describe()[0].input_schema
RULE = "[[tools.refund.rules]]\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[tools.refund\n", "line 1"),
        ("[tools.refund]\nrepeats = 'never'", r"tools\.refund\.repeats"),
        ("[tools.refund]\nsettle_after = '5 weeks'", "settle_after: expected a number and a unit"),
        ("[tools.refund]\ntimeout = '0s'", "timeout: must be longer than zero"),
        ("[tools.refund]\nkey = 'args.customer'", r"refund\.key: this needs a journal"),
        ("[tools.refund]\nexclusive = '1 + 1'", "exclusive: the expression must give a string"),
        ("[tools.refund]\nreconcile = {tool = 'x', ran = 'result.'}", "reconcile: ran: .*1:8"),
        (RULE + "review_if = 'args.cents >'", r"rules\[0\]: the expression is wrong at 1:13"),
        (RULE + "review_if = 'cents > 5'", "undeclared reference to 'cents'"),
        (RULE + "review_if = 'tool'", "must give true or false"),
        (RULE + "review_if = 'caller.name == \"a\"'", "a caller has id and scopes, but no name"),
        (RULE + "review_if = 'args.cents > 0.10000000000000000001'", "more digits"),
        (RULE + "review_if = 'true'\nrefuse_if = 'true'", "has refuse_if and review_if"),
        (RULE + "at_most = 1\nacross = 'all'", r"rules\[0\]: this needs a journal"),
        (RULE + "at_most = 1\nwithin = '1 day'", "within: expected a number and a unit"),
        (RULE + "at_most = 1\nsince = 'x'", "since does not go with at_most"),
        (RULE + "inside = 'notes'", "the arguments that hold paths"),
        ("journal = '${NO_SUCH_VARIABLE}'", "journal: the variable NO_SUCH_VARIABLE is not set"),
    ],
)
def test_a_mistake_is_named_when_the_file_is_read(policy, text, words):
    with pytest.raises(DefinitionError, match=f"policy.toml.*(?s:.)*{words}"):
        Toolbox(policy=policy(text))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (RULE + "review_if = 'args.cent > 5'", "no argument cent; did you mean cents"),
        (RULE + "review_if = 'has(args.cent)'", "no argument cent"),
        (RULE + "review_if = 'args[\"cent\"] > 5'", "no argument cent"),
        (RULE + "review_if = 'args.cents == \"5\"'", "cents can never equal '5'"),
        (RULE + "review_if = 'args.customer in [true]'", "customer can never equal True"),
        (RULE + "at_most = 1\nper = 'custmer'", "custmer"),
        (RULE + "inside = 'a'\npaths = 'cents'", "cents of refund is not a path"),
        ("[tools.refund]\nschema.properties.cents.pattern = 'a'", "pattern cannot apply to cents"),
        ("[tools.refund]\nschema.properties.customer.maximum = 1", "maximum cannot apply"),
        ("[tools.refund]\nschema.properties.customer.maxItems = 1", "maxItems cannot apply"),
        ("[tools.refund]\nschema.maximum = 1", "maximum cannot apply to its input"),
    ],
)
def test_a_mistake_is_named_when_its_tool_is_known(policy, text, words):
    for define in (
        lambda: Toolbox(policy=policy(text)).tool(refund),
        lambda: Gate(policy=policy(text)).define("refund", SCHEMA),
    ):
        with pytest.raises(DefinitionError, match=rf"policy\.toml: tools\.refund.*{words}"):
            define()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[tools.refnd]\napproval = true", "no tool 'refnd'. Did you mean 'refund'"),
        ("deny = ['refnd']", "deny: there is no tool"),
        (RULE + "after = 'refund'\nsince = 'edit'", "no tool 'edit'"),
        (RULE + "at_most = 1\ntools = ['credit']", "no tool 'credit'"),
        ("[tools.refund]\nreconcile = {tool = 'find', ran = 'true'}", "no tool 'find'"),
        ("[tools.'*']\nschema.properties.cent.maximum = 1", "has the argument cent"),
        ("[[tools.'*'.rules]]\ninside = 'a'\npaths = ['path']", "has the argument path"),
        ("[[tools.'*'.rules]]\nrefuse_if = 'has(args.cent) && args.cent > 1'", "no argument cent"),
    ],
)
def test_a_name_that_matches_nothing_stops_every_call(policy, text, words):
    box, gate = toolbox(refund, policy=policy(text)), Gate(policy=policy(text))
    gate.define("refund", SCHEMA)
    for use in (box.describe, lambda: box.call("refund", ARGS), lambda: gate.admit("refund", ARGS)):
        with pytest.raises(DefinitionError, match=words):
            use()


def test_rules_and_scopes_add_up_and_other_settings_must_agree(policy):
    path = policy(
        "[tools.refund]\nrequires = ['b']\ntimeout = '1m'\n" + RULE + "refuse_if = 'args.cents > 9'"
    )
    own = {"requires": ["a"], "timeout": 60, "rules": [lambda args, _: args["cents"] > 1 or "Low."]}
    box, gate = Toolbox(policy=path), Gate(options={"refund": own}, policy=path)
    box.tool(refund, **own)
    gate.define("refund", SCHEMA)
    for scopes, cents in [("a", 5), ("b", 5), ("ab", 1), ("ab", 10), ("ab", 5)]:
        call = {"args": ARGS | {"cents": cents}, "caller": Caller("x", scopes=list(scopes))}
        may_run = (scopes, cents) == ("ab", 5)
        assert box.call("refund", **call).success == may_run
        assert (gate.admit("refund", **call).result is None) == may_run
    with pytest.raises(DefinitionError, match=r"policy\.toml disagree on timeout"):
        Toolbox(policy=path).tool(refund, timeout=5)


def test_a_denied_tool_is_neither_listed_nor_run(policy):
    box = toolbox(refund, policy=policy("deny = ['ref*']"))
    assert box.describe() == () and verdict(box.call("refund", ARGS)) == "refuse"


def test_the_files_journal_is_used_unless_one_is_given(policy, tmp_path, monkeypatch):
    monkeypatch.setenv("DESK", "desk")
    path = policy("journal = '${DESK}.db'\n[tools.refund]\nkey = 'caller.id + args.customer'")
    assert [toolbox(refund, policy=path).call("refund", ARGS).meta.replayed for _ in "12"] == [
        False,
        True,
    ]
    assert (tmp_path / "desk.db").exists()
    monkeypatch.delenv("DESK")
    with Journal(tmp_path / "other.db") as other:
        assert not toolbox(refund, policy=path, journal=other).call("refund", ARGS).meta.replayed


def test_a_record_has_each_verdict_and_the_digest_of_what_the_file_says(policy, journal, sql):
    text = RULE + "refuse_if = 'args.cents > 1'\nname = 'small'\n" + RULE + "review_if = 'false'"
    for written in (text, f"# A comment.\n{text}\n", text.replace("1", "2")):
        result = toolbox(refund, policy=policy(written), journal=journal).call("refund", ARGS)
        assert "[Rule: small]" in result.error.message
    [(first, verdicts), (same, _), (other, _)] = sql(
        "SELECT policy, verdicts FROM handrail_calls ORDER BY number"
    )
    assert first == same != other
    assert [(v["name"], v["verdict"]) for v in json.loads(verdicts)] == [
        ("small", "refuse"),
        ("review_if(false)", "pass"),
    ]


def test_key_approval_and_exclusive_may_take_the_context(journal):
    box = Toolbox(journal=journal)
    box.tool(
        refund,
        key=lambda args, context: context.deps,
        approval=lambda args, context: context.deps == "b",
        exclusive=lambda args, prefix="customer ": prefix + args["customer"],
    )
    results = [box.call("refund", ARGS, deps=deps) for deps in "aab"]
    assert [(verdict(r), r.meta.replayed) for r in results] == [
        ("run", False),
        ("run", True),
        ("review", False),
    ]


def pay(amount: Decimal, paths: list[str] = [], one_or_more: str | list[str] = "") -> None: ...  # noqa: B006


@pytest.mark.parametrize(
    ("bound", "passing", "failing"),
    [
        (
            "amount.maximum = 50",
            [50, "50.00", "7"],
            [51, "9999.00", "050.5", "50.000000000000000001"],
        ),
        ("amount.multipleOf = 0.5", ["1.50"], ["1.51"]),
        ("amount.not.enum = [13]", ["12"], [13, "13.0"]),
        ("amount.pattern = '^[0-9]{1,2}$'", [7, "7"], [700, "700"]),
        ("paths.pattern = '[.]py$'", [[], ["a.py"]], [["a.py", ".env"]]),
        ("paths.not.pattern = 'env'", [["a"]], [["a", ".env"]]),
        ("paths = {enum = ['a'], maxItems = 1}", [["a"]], [["b"], ["a", "a"]]),
        ("one_or_more.maxLength = 1", ["a", ["a", "b"]], ["ab", ["a", "ab"]]),
    ],
)
@pytest.mark.parametrize("table", ["pay", "'*'"])
def test_a_bound_holds_however_a_value_is_sent(policy, table, bound, passing, failing):
    path = policy(f"[tools.{table}]\nschema.properties.{bound}")
    box, gate = toolbox(pay, refund, policy=path), Gate(policy=path)
    gate.define("pay", toolbox(pay).describe()[0].input_schema)
    for value in passing + failing:
        args = {"amount": 1} | {bound.replace(" ", ".").split(".")[0]: value}
        assert verdict(box.call("pay", args)) == ("run" if value in passing else "input_validation")
        assert (gate.admit("pay", args).result is None) == (value in passing)
    assert box.call("refund", ARGS)


def test_a_bound_is_advertised_and_holds_for_a_long_number(policy):
    box = toolbox(pay, policy=policy("[tools.pay]\nschema.properties.amount.maximum = 50"))
    assert box.describe()[0].input_schema["properties"]["amount"]["maximum"] == 50
    assert not box.call("pay", '{"amount": 50.000000000000000001}')
    assert box.call("pay", '{"amount": 49.999999999999999999}')


def test_a_shared_limit_that_is_given_twice_is_judged_once(journal):
    limit = rules.at_most(1, across="all", tools=["refund"])
    gate = Gate(journal, {"refund": {"rules": [limit, limit]}})
    gate.define("refund", SCHEMA)
    assert gate.admit("refund", ARGS).result is None
    assert gate.admit("refund", ARGS).result.error.message.count("At most") == 1


def test_the_printed_schema_serves_an_editor():
    validator = jsonschema_rs.validator_for(json.loads(handrail("policy", "schema").stdout))
    assert validator.is_valid({"tools": {"a": {"rules": [{"at_most": 1, "within": "1h"}]}}})
    assert not validator.is_valid({"tools": {"a": {"rules": [{"at_mots": 1}]}}})


def test_a_default_factory_does_not_get_round_a_schema(policy):
    class Page(BaseModel):
        size: int = 500

    def mail(
        to: Annotated[list[str], Field(default_factory=lambda: ["all@x.example"])],
        cc: Annotated[list[str], Field(default_factory=list)],
        page: Annotated[Page, Field(default_factory=Page)],
    ) -> None: ...

    text = """[tools.mail.schema.properties]
    to.pattern = "^ann@"
    cc.pattern = "^ann@"
    page.properties.size.maximum = 10
    """
    box = toolbox(mail, policy=policy(text))
    assert box.describe()[0].input_schema["required"] == ["to", "page"]
    assert box.call("mail", {"to": ["ann@x.example"], "page": {"size": 10}})
    assert verdict(box.call("mail", {"page": {"size": 10}})) == "input_validation"


def test_a_default_does_not_get_round_a_schema(policy):
    class Page(BaseModel):
        size: int = 500

    def search(
        limit: int = 1000,
        offset: int = 0,
        price: Decimal = Decimal("99.50"),
        pages: list[Page] = [],  # noqa: B006
        note: str | None = None,
        is_live: bool = True,
    ) -> None: ...

    text = """[tools.search.schema.properties]
    limit.maximum = 10
    offset.maximum = 10
    price.maximum = 10
    pages.items.properties.size.maximum = 10
    note.enum = ["a"]
    is_live = false
    """
    box, args = toolbox(search, policy=policy(text)), {"limit": 10, "price": "10"}
    assert box.describe()[0].input_schema["required"] == ["limit", "price"]
    assert box.call("search", args) and box.call("search", args | {"pages": [{"size": 10}]})
    for unsafe in ({"limit": 10}, {"price": "10"}, args | {"pages": [{}]}):
        assert verdict(box.call("search", unsafe)) == "input_validation"
