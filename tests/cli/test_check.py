import json

import pytest
from click.testing import CliRunner

from handrail._cli.main import cli
from tests.support import handrail

AB = '{"b":"float","a":"int"}'


def check(*lines, end="\n"):
    return CliRunner().invoke(cli, ["check"], input="".join(line + end for line in lines).encode())


def verdict(attempts, missing=(), wrong=(), extra=(), result="null"):
    lists = [
        json.dumps(keys, separators=(",", ":"), ensure_ascii=False)
        for keys in (missing, wrong, extra)
    ]
    return (
        f'{{"valid":{json.dumps(result != "null")},"attempts":{attempts},"missing_keys":{lists[0]},'
        f'"wrong_types":{lists[1]},"extra_keys":{lists[2]},"result":{result}}}\n'
    )


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([AB, "1", "3", "", '{"b":5,"a":1}', '{"b":6,"a":2}'], verdict(2, result='{"a":1,"b":5}')),
        ([AB, "0", "1", '{"b":3.0,"z":[],"a":1}'], verdict(1, result='{"a":1,"b":3.0}')),
        ([AB, "0", "1", '{"b":0.00000010,"a":1,"a":1}'], verdict(1, result='{"a":1,"b":1e-07}')),
        ([AB, "1", "2", "x", '{"a":1.0,"z":1,"y":1}'], verdict(2, ["b"], ["a"], ["y", "z"])),
        ([AB, "0", "1", '{"a":true,"b":true,"z":1}'], verdict(1, [], ["a", "b"])),
        ([AB, "1", "5", *['{"a":1}'] * 5], verdict(5, ["b"])),
        (["{}", "1", "2", '{"a":1}', "{}"], verdict(2, result="{}")),
        (["{}", "0", "1", "[]"], verdict(1)),
        (
            ['{"type":"str","":"int","7":"bool"}', "1", "1", '{"type":1,"":"x","7":0}'],
            verdict(1, [], ["", "7", "type"]),
        ),
        (
            ['{"é":"str"}', "1", "1", '{"é":"\\frac \u2028"}'],
            verdict(1, result='{"é":"\\frac \u2028"}'),
        ),
    ],
)
def test_verdicts(lines, expected, end):
    done = check(*lines, end=end)
    assert (done.stdout, done.exit_code) == (expected, 0)


@pytest.mark.parametrize(
    "candidate",
    [
        "",
        "[]",
        "null",
        '{"a":1,"b":NaN}',
        '{"a":1,"b":1e400}',
        '{"a":1,"a":2,"b":1}',
        '{"a":1,"b":1,}',
        '{"a":1,"b":1',
        '"{\\"a\\":1,\\"b\\":1}"',
        '{"a":1,"b":1,"z":[NaN]}',
    ],
)
def test_an_unparsable_last_attempt_misses_every_field(candidate):
    assert check(AB, "0", "2", '{"a":"x"}', candidate).stdout == verdict(2, ["a", "b"])


@pytest.mark.parametrize(
    ("lines", "number"),
    [
        ([], 1),
        (["[]", "1", "1", ""], 1),
        (['{"a":"string"}', "1", "1", ""], 1),
        ([AB], 2),
        ([AB, "2", "1", ""], 2),
        ([AB, "1", "0"], 3),
        ([AB, "1", "6"], 3),
        ([AB, "1", "2", '{"a":1,"b":1}'], 5),
    ],
)
def test_a_malformed_input_names_its_line(lines, number):
    done = check(*lines)
    assert (done.stdout, done.exit_code) == ("", 2)
    assert f"line {number}" in done.stderr


def test_the_bytes_do_not_depend_on_the_locale():
    stdin = '\ufeff{"é":"str"}\n1\n2\n'.encode() + b'{"\xff"}\n' + '{"é":"ж"}'.encode()
    done = handrail("check", stdin=stdin, env={"PYTHONIOENCODING": "ascii", "LC_ALL": "C"})
    assert done.stdout == verdict(2, result='{"é":"ж"}')
