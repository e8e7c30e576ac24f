"""Types, patterns, URLs and results as people write them."""

import json
import subprocess
import sys
import tracemalloc
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    HttpUrl,
    Json,
    field_serializer,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import Doc, TypeAliasType, TypedDict

from handrail import Contract, DefinitionError, Limits, Toolbox, parse


def tool_of(function):
    box = Toolbox()
    box.tool(function, name="it")
    return box


def returning(value, annotation):
    box = Toolbox()
    box.tool(lambda: value, name="it", output=annotation)
    return box.call("it", {})


class Person(BaseModel):
    title: str = None
    age: int = Field(None, ge=0, description="In years")
    kind: Literal["a", "b"] = None
    hidden: str | SkipJsonSchema[None] = None
    boss: "Person" = None
    tags: set[float] = None


@pytest.mark.parametrize("name", Person.model_fields)
def test_field_whose_default_is_null_takes_null(name):
    assert parse(json.dumps({name: None}), Person).data == Person()
    assert Contract(Contract(Person).schema).validate({name: None})
    assert not parse(json.dumps({name: -1}), Person)


def test_null_default_in_a_result_a_dataclass_and_a_parameter():
    @dataclass
    class Row:
        note: str = None

    def greet(title: str = None, row: Row = None) -> Row:  # noqa: RUF013
        return row or Row(title)

    assert returning(Person(), Person).data == Person()
    assert tool_of(greet).call("it", {"title": None, "row": {"note": None}}).data == Row()


def test_null_is_still_refused_without_that_default_and_under_a_json_schema():
    class Named(BaseModel):
        name: str = "x"

    assert not parse('{"name": null}', Named)
    assert not parse('{"a": null}', {"properties": {"a": {"type": "string", "default": None}}})


def test_validator_of_an_optional_field_still_sees_null():
    class Filled(BaseModel):
        name: Annotated[str | None, AfterValidator(lambda name: name or "nobody")] = None

    assert parse('{"name": null}', Filled).data.name == "nobody"


Delay = TypeAliasType("Delay", Annotated[int, "d"])


def test_string_in_annotated_describes_its_parameter():
    def wait(
        a: Annotated[int, "a", Field(ge=1)],
        b: Annotated[int, "b"] | None,
        c: Annotated[int, Doc("c")],
        d: Delay,
        e: Annotated[int, "other", Field(description="e")] = 1,
    ) -> None: ...

    properties = tool_of(wait).describe()[0].input_schema["properties"]
    assert [rule["description"] for rule in properties.values()] == list("abcde")


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^[\w-.]+$", "notes-1.txt", "a/b"),
        (r"^[a-\d]$", "-", "b"),
        (r"^[^\s-\w]$", "!", "-"),
        (r"^\<a\>$", "<a>", "a"),
        (r"^a\Z", "a", "ab"),
        (r"^a{,2}$", "aa", "aaa"),
        (r"^{{\w+}}$", "{{name}}", "{name}"),
        (r"^\${a}$", "${a}", "$a"),
        (r"^[^]$", "\n", "ab"),
        (r"^a$|[]", "a", "b"),
        (r"^[]\w-.]$", "]", "/"),
        (r"^(?P<q>['\"]).*(?P=q)$", "'a'", "'a\""),
        (r"(?a)^\w(?#letter)$", "a", "é"),
        (r"^(?>a+)b$", "aab", "aa"),
        (r"^(<)?a(?(1)>)$", "<a>", "<a"),
        (r"^\é\N{EM DASH}\012$", "é—\n", "e-\n"),
        (r"^\ud83d\ude00$", "😀", "😁"),
        (r"^[\uD800-\uDBFF][\uDC00-\uDFFF]$", "😁", "a"),
        (r"^[^\ud800-\udfff]*$", "é", "😁"),
        (r"^(?!x)[\w-.\p{L}]+$", "é-1", "x"),
    ],
)
def test_pattern_that_javascript_or_python_takes(pattern, good, bad):
    contract = Contract({"type": "string", "pattern": pattern})
    assert contract.validate(good)
    assert contract.validate(bad).error.faults[0].message == f"must match the pattern {pattern}"
    assert contract.schema["pattern"] == pattern
    keyed = Contract(
        {"type": "object", "patternProperties": {pattern: {}}, "properties": {}}, extra="ignore"
    )
    assert keyed.validate({good: 1, bad: 2}).data == {good: 1}


@pytest.mark.parametrize("pattern", ["(", "[a", "[z-a]", "*a", r"\N{NO SUCH NAME}"])
def test_invalid_pattern_is_named(pattern):
    with pytest.raises(DefinitionError, match="regex"):
        Contract({"type": "string", "pattern": pattern})


@pytest.mark.parametrize("pattern", [r"^(?!\.)[a-z.]+$", r"^\w[\w-.]+$"])
def test_parameter_with_a_pattern_that_pydantics_engine_refuses(pattern):
    def read(names: list[Annotated[str, Field(pattern=pattern)]]) -> int:
        return len(names)

    box = tool_of(read)
    assert box.call("it", {"names": ["a.txt"]}).data == 1
    assert box.call("it", {"names": [".env"]}).error.category == "input_validation"


@pytest.mark.parametrize("spec", [HttpUrl, {"type": "string", "format": "uri"}])
def test_urls_as_a_browser_shows_them(spec):
    contract = Contract(spec)
    for url in [
        "https://münchen.example/Köln",
        "http://[::1]/?a[]=1|2#/b#c",
        "https://a.example/9%",
    ]:
        assert contract.validate(url), url
    for url in [
        "Köln",
        "https://a.example/ is it",
        "https://a.example\\@b",
        "https://a.example/\u202e",
        "http://{host}/",
    ]:
        assert not contract.validate(url), url


def test_numpy_scalars_count_as_what_they_are():
    np = pytest.importorskip("numpy")

    @dataclass(frozen=True)
    class Stats:
        count: int
        ok: bool

    class Pair(NamedTuple):
        count: int

    class Totals(TypedDict):
        mean: float

    class Box(BaseModel):
        held: Any

    for value, annotation, expected in [
        (np.int64(3), int, 3),
        (np.bool_(True), bool, True),
        ({"mean": np.float32(0.5)}, Totals, {"mean": 0.5}),
        ({np.int8(1): [np.uint8(2)]}, dict[int, list[int]], {"1": [2]}),
        (Stats(np.int32(2), np.bool_(False)), Stats, {"count": 2, "ok": False}),
        (Pair(np.int32(2)), Pair, [2]),
        (Box(held=[np.int64(1)]), Any, {"held": [1]}),
        ({"n": np.int64(1)}, {"n": "int"}, {"n": 1}),
    ]:
        assert json.dumps(returning(value, annotation).to_dict()["data"]) == json.dumps(expected)
    for value, annotation in [
        (np.bool_(True), float),
        ({"mean": np.bool_(True)}, Totals),
        (np.float32("nan"), float),
        (np.float32(1.5), int),
        (np.timedelta64(1, "ns"), int),
    ]:
        assert returning(value, annotation).error.category == "output_validation"


def test_numpy_is_not_imported():
    code = "import handrail, sys; handrail.Contract(set[int]).validate({1})"
    code += "; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_fraction_is_exact_and_complex_is_finite():
    exact = [Fraction(1, 10), Fraction(1, 3), 2]
    assert parse('["0.1", "1/3", "2"]', list[Fraction]).data == exact
    takes_numbers = Contract(Fraction).schema.get("type") != "string"  # Pydantic 2.12 takes none.
    assert parse('[0.1, "1/3", 2]', list[Fraction]).data == (exact if takes_numbers else None)
    for text in ["[0.12345678901234567890123]", '["1e999999999"]', '["1/0"]']:
        assert parse(text, list[Fraction]).error.category == "output_validation", text
    assert parse('"1+2j"', complex).data == 1 + 2j
    for text in ['"nan"', '"1+infj"', '"1e999"']:
        assert not parse(text, complex)


class Answer(BaseModel):
    text: str


class WithInit(BaseModel):
    flag: bool | Literal["yes"] | Answer = False
    sizes: set[float | bool] = set()
    held: Json[int] = 0
    note: str = None
    child: "WithInit | None" = None
    checks: int = 0

    def __init__(self, **fields):
        super().__init__(**{"note": "filled"} | fields)
        assert self.checks

    @model_validator(mode="after")
    def count(self):
        self.checks += 1
        return self


def test_model_with_its_own_init_is_held_to_the_same_rules():
    built = parse('{"flag": "yes", "child": {"note": null}}', WithInit).data
    assert (built.flag, built.note, built.child.note) == ("yes", "filled", None)
    assert vars(built).keys() == WithInit.model_fields.keys()
    for text in ['{"sizes": [1, true]}', '{"held": "true"}', '{"child": {"held": "\\"1\\""}}']:
        assert parse(text, WithInit).error.category == "output_validation", text


class Tree(BaseModel):
    parts: list["Tree"]


def test_shared_parts_are_refused_before_they_are_dumped():
    tree = Tree(parts=[])
    for _ in range(40):
        tree = Tree(parts=[tree, tree])
    small = Limits(max_bytes=10_000)
    for spec, value in [
        (Tree, tree),
        (Any, tree),
        (tuple[Answer, ...], (Answer(text="x" * 5000),) * 2000),
    ]:
        assert Contract(spec, limits=small).validate(value).error.faults[0].kind == "limit"


def test_shared_parts_of_a_plain_type_are_refused_before_they_are_dumped():
    class Grid(BaseModel):
        cells: list[list[list[str]]] | None

    grid = Grid.model_construct(cells=[[["x"] * 1000] * 1000] * 1000)
    wide = Grid.model_construct(cells=[[["x" * 10**6] * 10**5]])
    for spec, value in [(Grid, grid), (list[Grid], [grid]), (Grid, wide)]:
        small = Contract(spec, limits=Limits(max_bytes=10**6))
        assert small.validate(value).error.faults[0].kind == "limit"


def test_field_of_the_wrong_class_is_refused_after_good_instances():
    class Count(BaseModel):
        n: int

    contract = Contract(Count)
    for wrong in (1.0, True, "1", None) * 2:
        assert contract.validate(Count(n=1))
        assert not contract.validate(Count.model_construct(n=wrong))


def test_what_a_dump_leaves_out_does_not_count_towards_the_limits():
    class Excluding(BaseModel):
        rows: list[str] = Field(exclude=True)

    class Counting(BaseModel):
        rows: list[str]

        @field_serializer("rows")
        def count(self, rows) -> int:
            return len(rows)

    for model in Excluding, Counting:
        for spec in model, Any:
            assert Contract(spec, limits=Limits(max_bytes=50)).validate(model(rows=["x"] * 99))


def test_faults_against_a_long_enum_are_small_and_worded_alike():
    contract = Contract({"type": "array", "items": {"enum": [f"choice {n}" for n in range(300)]}})
    expected = contract.validate(["no"]).error.faults[0].message
    tracemalloc.start()
    faults = contract.validate(["no", "choice 7"] * 1000).error.faults
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [fault.message for fault in faults] == [expected] * 1000
    assert peak < 3000 * len(faults)
