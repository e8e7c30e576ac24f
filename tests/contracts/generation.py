"""Generated Python types, each with right values and near misses, and what must hold for them.

`python -m tests.contracts.generation TYPES SEED` is the long run.
"""

import dataclasses
import enum
import json
import re
import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import count
from typing import Annotated, Any, Literal, NamedTuple, Union
from uuid import UUID

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BeforeValidator,
    ConfigDict,
    Field,
    Json,
    NaiveDatetime,
    PlainSerializer,
    RootModel,
    StrictInt,
    TypeAdapter,
    create_model,
    with_config,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from handrail import Contract, Invalid, Item, Journal, Toolbox

VALUES_PER_TYPE = 12
_names = (f"T{n}" for n in count())


@dataclasses.dataclass(frozen=True)
class Case:
    """A type, a maker of its JSON text, and a test that a built value stands for some JSON.

    `has_own_rules` is set if a validator, or a documented refusal, is more than the schema can say.
    """

    type: Any
    text: Callable[[Any], str] = dataclasses.field(repr=False)
    kept: Callable[[Any, Any], bool] = dataclasses.field(repr=False)
    has_own_rules: bool = False


class Colour(enum.Enum):
    RED = "red"
    YES = "yes"


class Level(enum.IntEnum):
    ZERO = 0
    ONE = 1


class Rank(enum.Enum):
    FIRST = 1


MISSES = [
    *("null", "true", "false", "0", "1", "-1", "1.0", "1.5", "1.10", "0.001", "1e19", "1e2"),
    *("9007199254740993", "12345678901234567.89", "[]", "{}", "[1]", "[1, true]", '{"x": 1}'),
    *map(json.dumps, ["", "1", "-5", "1.0", "yes", "true", "nan", " 1", "1_0", "abc", "P", "01"]),
    *map(json.dumps, ["2031-06-05", "2031-02-30", "03:04", "25:00", "PT", "P1S", "[true]", "0"]),
]
KEY_MISSES = [
    "",
    "1",
    "01",
    "1.0",
    "1.00",
    "-0",
    "0",
    "nan",
    "inf",
    "yes",
    "true",
    "None",
    "A",
    "-5",
]


def read(text):
    return json.loads(text, parse_float=Decimal)


def is_number(sent):
    return type(sent) in (int, Decimal)


def same_int(built, sent):
    return type(built) is int and is_number(sent) and built == sent


def same_float(built, sent):
    if type(built) is not float or not is_number(sent):
        return False
    return built == (sent if type(sent) is int else float(sent))


def same_decimal(built, sent):
    return type(built) is Decimal and type(sent) is not bool and built == Decimal(sent)


def same_value(built, sent):
    return type(built) is type(sent) and built == sent


def same_choice(built, sent):
    built = getattr(built, "value", built)
    return same_value(built, sent) or same_int(built, sent)


def same_json(built, sent):
    if type(sent) is list:
        return len(built) == len(sent) and all(map(same_json, built, sent))
    if type(sent) is dict:
        return list(built) == list(sent) and all(same_json(built[k], sent[k]) for k in sent)
    return same_value(built, sent) or same_float(built, sent)


def parsed_by(parse):
    return lambda built, sent: type(sent) is str and same_value(built, parse(sent))


def leaf(annotation, kept, *texts, has_own_rules=False):
    def text(random):
        return random.choice(MISSES if random.random() < 0.12 else texts)

    return Case(annotation, text, kept, has_own_rules)


def limited(annotation, **rules):
    return Annotated[annotation, Field(**rules)]


def refuse_seven(value):
    if value == 7:
        raise ValueError("not seven")
    return value


INTS = ("0", "1", "7", "-3", "6.0", "1e19", "9007199254740993", "89014103211118510720")
FLOATS = ("1", "1.5", "0.1", "1.10", "123456789.99", "0.30000000000000004", "1e19", "-0.25")
DECIMALS = (*FLOATS, '"1.0"', '"1.00"', '"-5"', '"1E+2"', "1.234", "12345678901234567.89")
STRINGS = ('"a"', '"A"', '"abcd"', '"1"', '"1.5"', '"2031-06-05"', '"é"')
DURATIONS = ('"PT0.5S"', '"-P1D"', '"P1W"', '"PT1H1S"', '"P1DT2H"', '"PT1.5H"', '"PT24H"', '"P1D"')
ID = "12345678-1234-5678-1234-56781234567a"
STAMPS = ('"2031-06-05T03:04:05Z"', '"2031-06-05T04:04:05+01:00"', '"2031-06-05T03:04:05.250Z"')
KEYS = [
    leaf(int, same_int, *INTS),
    leaf(StrictInt, same_int, "1", "6.0", has_own_rules=True),
    leaf(limited(int, gt=0, multiple_of=7), same_int, *INTS),
    leaf(float, same_float, *FLOATS),
    leaf(limited(float, multiple_of=0.01), same_float, *FLOATS),
    leaf(limited(float, ge=0, lt=2), same_float, *FLOATS),
    leaf(bool, same_value, "true", "false"),
    leaf(str, same_value, *STRINGS),
    leaf(limited(str, max_length=3, pattern="^[a-z1]"), same_value, *STRINGS),
    leaf(Decimal, same_decimal, *DECIMALS),
    leaf(limited(Decimal, ge=0), same_decimal, *DECIMALS),
    leaf(limited(Decimal, max_digits=5, decimal_places=2), same_decimal, *DECIMALS),
    leaf(limited(Decimal, multiple_of=Decimal("0.25"), lt=100), same_decimal, *DECIMALS),
    leaf(date, parsed_by(date.fromisoformat), '"2031-06-05"', '"2032-02-29"'),
    leaf(datetime, parsed_by(datetime.fromisoformat), *STAMPS),
    leaf(NaiveDatetime, parsed_by(datetime.fromisoformat), '"2031-06-05T03:04:05"', STAMPS[0]),
    leaf(time, parsed_by(time.fromisoformat), '"03:04:05"', '"03:04:05Z"', '"03:04:00"'),
    leaf(timedelta, parsed_by(TypeAdapter(timedelta).validate_python), *DURATIONS),
    leaf(UUID, parsed_by(UUID), f'"{ID}"', f'"{ID.upper()}"'),
    leaf(Colour, same_choice, '"red"', '"yes"'),
    leaf(Level, same_choice, "0", "1"),
    leaf(Rank, same_choice, "1"),
    leaf(Literal[1, 2], same_choice, "1", "2"),
    leaf(Literal["a", 0, True], same_choice, '"a"', "0", "true"),
    leaf(Annotated[int, AfterValidator(refuse_seven)], same_int, *INTS, has_own_rules=True),
]
LEAVES = [
    *KEYS,
    leaf(None, same_value, "null"),
    leaf(Any, same_json, *MISSES),
    leaf(bytes, parsed_by(str.encode), *STRINGS),
    leaf(Annotated[int, PlainSerializer(str, return_type=str)], same_int, *INTS),
    leaf(
        Annotated[int, AfterValidator(lambda euros: euros * 100)],
        lambda built, sent: type(built) is int and same_int(built // 100, sent),
        *INTS,
    ),
]


def holds(kept, built, sent):
    try:
        return kept(built, sent)
    except (TypeError, ValueError, ArithmeticError, AttributeError, LookupError):
        return False


def union(cases, mode):
    annotation = Union[tuple(case.type for case in cases)]  # noqa: UP007
    if mode and len({repr(case.type) for case in cases} - {"None", "typing.Any"}) == len(cases):
        annotation = Annotated[annotation, Field(union_mode=mode)]
    return Case(
        annotation,
        lambda random: random.choice(cases).text(random),
        lambda built, sent: any(holds(case.kept, built, sent) for case in cases),
        any(case.has_own_rules for case in cases),
    )


def sequence(kind, item):
    def kept(built, sent):
        if type(built) is not kind or type(sent) is not list or len(built) != len(sent):
            return False
        if kind in (set, frozenset):
            return all(any(holds(item.kept, one, each) for one in built) for each in sent)
        return all(map(item.kept, built, sent))

    return Case(
        tuple[item.type, ...] if kind is tuple else kind[item.type],
        lambda random: f"[{', '.join(item.text(random) for _ in range(random.randrange(4)))}]",
        kept,
        item.has_own_rules,
    )


def mapping(kind, key, value):
    def text(random):
        keys = [key.text(random).strip('"') for _ in range(random.randrange(3))]
        keys += random.sample(KEY_MISSES, random.random() < 0.2)
        return object_text({name: value.text(random) for name in keys})

    def same_key(built, sent):
        if holds(key.kept, built, sent):
            return True
        return holds(lambda *_: key.kept(built, read(sent)), built, sent) or (
            key.kept(built, Decimal(sent)) and Decimal(sent).is_finite() and sent == sent.strip()
        )

    def kept(built, sent):
        pairs = zip(built.items(), sent.items(), strict=True)
        return all(same_key(k, name) and value.kept(v, item) for (k, v), (name, item) in pairs)

    return Case(kind[key.type, value.type], text, kept, key.has_own_rules or value.has_own_rules)


def object_text(members):
    return "{" + ", ".join(f"{json.dumps(key)}: {text}" for key, text in members.items()) + "}"


def inside_json(case):
    return Case(
        Json[case.type],
        lambda random: json.dumps(case.text(random)),
        lambda built, sent: case.kept(built, read(sent)),
        has_own_rules=True,
    )


def behind_a_validator(case):
    return dataclasses.replace(case, type=Annotated[case.type, BeforeValidator(lambda v: v)])


def root_model(case):
    return dataclasses.replace(
        case,
        type=create_model(next(_names), __base__=RootModel[case.type]),
        kept=lambda built, sent: case.kept(built.root, sent),
    )


def named_tuple(first, second):
    return Case(
        NamedTuple(next(_names), [("a", first.type), ("b", second.type)]),
        lambda random: f"[{first.text(random)}, {second.text(random)}]",
        lambda built, sent: first.kept(built.a, sent[0]) and second.kept(built.b, sent[1]),
        first.has_own_rules or second.has_own_rules,
    )


ABSENT = "<absent>"


def record(kind, fields, extra, by_name, camel):
    """`fields` holds each field's case, its kind of alias, and whether it may be left out."""
    annotations, ways, advertised = {}, {}, {}
    for at, (case, style, optional) in enumerate(fields):
        name, other, path = f"field_{at}", f"other{at}", AliasPath(f"box{at}", "inner")
        alias, ways[name] = {
            None: (None, [to_camel(name) if camel else name]),
            "plain": (other, [other]),
            "choices": (AliasChoices(other, f"third{at}", path), [other, f"third{at}", path]),
            "path": (path, [name, path]),
        }[style]
        advertised[name] = ways[name][0]
        ways[name] += [name] * (by_name and name not in ways[name])
        options = {"validation_alias": alias} if alias else {}
        options |= {"default_factory": lambda: ABSENT} if optional else {}
        annotations[name] = Annotated[case.type, Field(**options)]
    config = ConfigDict(validate_by_name=by_name, **({"extra": extra} if extra else {}))
    config |= {"alias_generator": to_camel} if camel else {}
    if kind == "model":
        made = create_model(next(_names), __config__=config, **annotations)
    elif kind == "dataclass":
        made = with_config(config)(dataclasses.make_dataclass(next(_names), annotations.items()))
    else:
        made = with_config(config)(TypedDict(next(_names), annotations))
    cases = {name: field[0] for name, field in zip(ways, fields, strict=True)}

    def text(random):
        members = {"unknown": "1"} if random.random() < 0.1 else {}
        for name, case in cases.items():
            chosen = [advertised[name]] * (random.random() < 0.9)
            for way in chosen + random.sample(ways[name], random.random() < 0.25):
                if isinstance(way, str):
                    members[way] = case.text(random)
                else:
                    members[way.path[0]] = object_text({"inner": case.text(random)})
        return object_text(members)

    def kept(built, sent):
        for name, case in cases.items():
            value = built[name] if kind == "typed dict" else getattr(built, name)
            given = [sent[way] for way in ways[name] if isinstance(way, str) and way in sent]
            if advertised[name] in sent:
                if not case.kept(value, sent[advertised[name]]):
                    return False
            elif value is not ABSENT:
                boxes = [sent.get(w.path[0], {}) for w in ways[name] if not isinstance(w, str)]
                given += [box["inner"] for box in boxes if "inner" in box]
                if not any(holds(case.kept, value, each) for each in given):
                    return False
        return True

    has_other_names = bool(extra in ("allow", "ignore") and any(w[1:] for w in ways.values()))
    return Case(made, text, kept, has_other_names or any(c.has_own_rules for c in cases.values()))


def _containers(inner):
    modes = st.sampled_from([None, None, "left_to_right"])
    keys = st.sampled_from(KEYS)
    keys |= st.builds(union, st.lists(keys, min_size=2, max_size=2), modes)
    fields = st.tuples(
        inner, st.sampled_from([None, None, "plain", "choices", "path"]), st.booleans()
    )
    return st.one_of(
        st.builds(union, st.lists(inner, min_size=2, max_size=3), modes),
        st.builds(sequence, st.sampled_from([list, list, tuple, deque]), inner),
        st.builds(sequence, st.sampled_from([set, frozenset]), keys),
        st.builds(mapping, st.sampled_from([dict, dict, OrderedDict]), keys, inner),
        st.builds(
            record,
            st.sampled_from(["model", "dataclass", "typed dict"]),
            st.lists(fields, min_size=1, max_size=3),
            st.sampled_from([None, "forbid", "ignore", "allow"]),
            st.booleans(),
            st.booleans(),
        ),
        st.builds(named_tuple, inner, inner),
        st.builds(
            lambda wrap, case: wrap(case),
            st.sampled_from([inside_json, behind_a_validator, root_model]),
            inner,
        ),
    )


cases = st.recursive(st.sampled_from(LEAVES), _containers, max_leaves=6)
extras = st.sampled_from([None, None, "ignore"])
# What docs/replies.md lists as refused by a type although its schema accepts it.
DOCUMENTED = ("stand for the same value", "more digits than a float", "without a point or an")


def check_reading(case, extra, random):
    """Check `VALUES_PER_TYPE` texts, and return the values that were accepted."""
    spec = list[case.type]
    contract = Contract(spec, extra=extra)
    from_schema = Contract.from_schema(contract.schema, extra=extra)
    accepted = []
    for _ in range(VALUES_PER_TYPE):
        text = f"[{case.text(random)}]"
        result, by_schema = contract.parse(text), from_schema.parse(text)
        about = (text, result, by_schema, contract.schema)
        assert result or result.error.category == "output_validation", (result.exception, about)

        if result:
            assert by_schema, ("the schema refuses it", about)
            sent = read(text)[0]
            assert holds(case.kept, result.data[0], sent), ("it changed", about)
            accepted.append(result.data)
        elif by_schema and not case.has_own_rules:
            messages = str(result.error.faults)
            is_documented = any(words in messages for words in DOCUMENTED)
            if re.search("must be|Decimal input|multiple of", messages):
                # A number that a union's float would change is explained by another branch.
                is_long = any(digits in text for digits in (*INTS[-2:], DECIMALS[-1]))
                is_documented |= is_long and "anyOf" in str(contract.schema)
            assert is_documented, ("the type refuses it", about)

        plain = json.loads(text)
        from_dict, from_text = contract.validate(plain), contract.parse(json.dumps(plain))
        if from_text:  # A dict may also be a dump, which is more than text may be.
            assert repr(from_dict.data) == repr(from_text.data), ("dict and text differ", about)

        reader, size = contract.reader(), random.randrange(1, 9)
        events = [e for at in range(0, len(text), size) for e in reader.feed(text[at : at + size])]
        assert repr(reader.finish().data) == repr(result.data)
        if result:
            assert not any(isinstance(event, Invalid) for event in events), (events, about)
            items = [event.value for event in events if isinstance(event, Item)]
            assert not items or items == result.data, ("the streamed item differs", items, about)
    return spec, accepted


def check_replay(journal, spec, values):
    """A replay equals the first result. Returns how many were compared."""
    box, compared = Toolbox(journal=journal), 0
    box.tool(lambda args: values[args["at"]], name="give", input={"at": "int"}, output=spec)
    for at in range(len(values)):
        key = next(_names)
        first, again = (box.call("give", {"at": at}, key=key) for _ in range(2))
        if first:
            assert again.meta.replayed
            assert again.data == first.data, ("the replay differs", spec, first, again)
            compared += 1
    return compared


def run(types, seed_value, journal):
    """Check that many types, and return counts of what was checked."""
    counts = Counter()

    @seed(seed_value)
    @settings(max_examples=types, deadline=None, database=None, suppress_health_check=HealthCheck)
    @given(cases, extras, st.randoms(use_true_random=True))
    def check(case, extra, random):
        spec, accepted = check_reading(case, extra, random)
        counts.update(types=1, values=VALUES_PER_TYPE, accepted=len(accepted))
        counts.update(replays=check_replay(journal, spec, accepted[:2]))

    check()
    return counts


if __name__ == "__main__":
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as folder:
        print(run(int(sys.argv[1]), int(sys.argv[2]), Journal(f"{folder}/journal.db")))
