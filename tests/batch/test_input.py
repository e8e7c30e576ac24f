import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import Contract, DefinitionError, load_result, parse
from handrail.batch import run_batch
from handrail.batch._inputs import text as text_files
from tests.batch.helpers import SPEC, read_lines, replies, write_rows
from tests.support import cases, shared, shared_path

ROWS = [("a", '{"s": "café, 5;6"}'), ("b", '{\n  "s": "two\\nlines"\n}')]
DATED = [(5, *row, "Monday") for row in ROWS]
WIDE = ("cost", "id", "reply", "paid")
EXPECTED = [("a", {"s": "café, 5;6"}), ("b", {"s": "two\nlines"})]
JSON_LINES = "".join(json.dumps({"id": i, "reply": r}, ensure_ascii=False) + "\n" for i, r in ROWS)


def table(header=("id", "reply"), rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows])
    return text.getvalue()


SAVED = {
    "plain.jsonl": JSON_LINES.encode(),
    "bom.jsonl": JSON_LINES.encode("utf-8-sig"),
    "joined.jsonl": b"".join(line.encode("utf-8-sig") for line in JSON_LINES.splitlines(True)),
    "powershell.jsonl": JSON_LINES.replace("\n", "\r\n").encode("utf-16"),
    "gaps.jsonl": ("\n \n" + JSON_LINES.replace("\n", "\n\n").rstrip()).encode(),
    "unnamed.txt": JSON_LINES.encode(),
    "plain.csv": table().encode(),
    "excel.CSV": table().encode("utf-8-sig"),
    "mac.csv": table(lineterminator="\r", quoting=csv.QUOTE_ALL).encode(),
    "german.csv": table(delimiter=";").encode(),
    "hinted.csv": ("sep=;\r\n" + table(delimiter=";")).encode(),
    "unicode.txt": table(delimiter="\t").encode("utf-16"),
    "titled.csv": ("Replies, March\r\n,\r\n" + table((" ID", "Reply ")) + ",\r\n\r\n").encode(),
    "named.csv": ("Reply\r\nBy;Ann\r\n" + table(WIDE, DATED, delimiter=";")).encode(),
    "wrapped.csv": table(("Cost\n(EUR)", "id", "reply", "Paid\non"), DATED).encode(),
    "typed.csv": table().replace("id,", "id, ").replace(',"', ', "').encode(),
    "padded.csv": table(("", "id", "reply", ""), [("", *row, "", "") for row in ROWS]).encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, out, name):
    (tmp_path / name).write_bytes(SAVED[name])
    summary = run_batch(tmp_path / name, out, {"s": "str"})
    assert [(line["id"], line["data"]) for line in read_lines(out)] == EXPECTED
    assert (summary.finished, summary.total, summary.succeeded) == (True, 2, 2)


@pytest.mark.parametrize(("name", "text"), [("in.csv", table()), ("in.jsonl", JSON_LINES)])
def test_another_encoding_is_never_guessed(tmp_path, out, name, text):
    (tmp_path / name).write_bytes(text.encode("cp1252"))
    run_batch(tmp_path / name, tmp_path / "unnamed", {"s": "str"})
    spoilt, fine = read_lines(tmp_path / "unnamed")
    assert "cp1252" in spoilt["error"]["message"] and fine["success"]
    run_batch(tmp_path / name, out, {"s": "str"}, encoding="cp1252")
    assert [(line["id"], line["data"]) for line in read_lines(out)] == EXPECTED


@settings(max_examples=30)
@given(st.lists(st.text(), min_size=1, max_size=5), st.sampled_from(",;\t|"), st.booleans())
def test_any_text_survives_a_table(tmp_path_factory, texts, separator, escaped):
    folder = tmp_path_factory.mktemp("table")
    sent = [json.dumps([text], ensure_ascii=escaped, indent=1) for text in texts]
    (folder / "in.csv").write_bytes(table(rows=enumerate(sent), delimiter=separator).encode())
    run_batch(folder / "in.csv", folder / "out", list[str], repair=False)
    expected = [parse(reply, list[str], repair=False).data for reply in sent]
    assert [line["data"] for line in read_lines(folder / "out")] == expected


def test_a_line_is_the_envelope_that_parse_gives(source, out):
    texts = [case["reply"] for case in cases("replies.jsonl")]
    write_rows(source, ({"reply": text} for text in texts))
    anything = Contract.from_schema({})
    run_batch(source, out, anything)
    for row, (line, text) in enumerate(zip(read_lines(out), texts, strict=True), 1):
        expected = anything.parse(text).to_dict()
        expected["meta"] |= {name: line["meta"][name] for name in ("id", "elapsed_ms")}
        assert line == {"v": 1, "row": row, "id": row, **expected}
        assert load_result(line).success == line["success"]


def test_real_replies_are_checked_against_their_own_schemas(out):
    run_batch(shared_path("model_replies.jsonl"), out)
    expected = [
        (row["id"], parse(row["reply"], row["schema"])) for row in shared("model_replies.jsonl")
    ]
    assert [(line["id"], load_result(line)) for line in read_lines(out)] == expected


@pytest.mark.parametrize(
    ("bad", "kind"),
    [
        ('{"reply": "{}"', "syntax"),
        ('{"reply": "1", "reply": "2"}', "syntax"),
        ("[" * 100_000, "syntax"),
        ("[1]", "type"),
        ('{"text": "{}"}', "missing"),
        ('{"reply": null}', "missing"),
        ('{"reply": {"n": 1}}', "type"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_row_names_its_line_and_the_job_goes_on(source, out, bad, kind):
    good = json.dumps({"reply": '{"n": 1}'})
    source.write_text(f"{good}\n\n{bad}\n{good}\n")
    run_batch(source, out, SPEC)
    first, failure, last = read_lines(out)
    assert first["success"] and last["success"] and failure["id"] == 2
    assert failure["error"]["category"] == "input_validation"
    assert failure["error"]["faults"][0]["kind"] == kind
    assert "line 3 " in failure["error"]["message"]


def test_bad_rows_of_a_table_name_their_lines(tmp_path, out):
    text = 'Title\nid,reply\na,"[\n1]"\nb,[1,2]\nc\nd,"[3]"x\ne,[4]\nf,"[5\ng,6\n'
    (tmp_path / "in.csv").write_text(text)
    run_batch(tmp_path / "in.csv", out, list[int])
    a, b, c, d, e, f = read_lines(out)
    assert (a["data"], e["data"], c["id"]) == ([1], [4], "c")
    for failure, line in ((b, 5), (c, 6), (d, 7), (f, 9)):
        assert f"line {line} " in failure["error"]["message"]
    assert "up to line 10" in f["error"]["message"]


def test_a_row_past_the_limit_is_skipped_whole(source, out, monkeypatch):
    monkeypatch.setattr(text_files, "LONGEST_ROW", 100)
    write_rows(source, [{"reply": " " * 350}, *replies(1)])
    run_batch(source, out, SPEC)
    long, short = read_lines(out)
    assert long["error"]["faults"][0]["kind"] == "limit" and short["data"] == {"n": 1}


def test_a_cell_may_be_larger_than_the_csv_default(tmp_path, out):
    (tmp_path / "in.csv").write_text(table(rows=[("a", json.dumps("x" * 200_000))]), newline="")
    assert run_batch(tmp_path / "in.csv", out, str).succeeded == 1


def test_ids_are_kept_as_given_and_may_repeat(source, out):
    ids = ["a", "a", 0, 2**70, {"$oid": "x"}, None, "", float("nan")]
    write_rows(source, ({"id": each, "answer": "1"} for each in ids))
    assert run_batch(source, out, int, column="answer").succeeded == 8
    assert [line["id"] for line in read_lines(out)] == [*ids[:5], 6, 7, 8]


def test_a_rows_own_schema_may_be_text_and_may_be_bad(source, out):
    schemas = [SPEC, json.dumps(SPEC), True, {"n": "string"}, "{", 5, None]
    write_rows(source, ({"schema": each, "reply": '{"n": 1}'} for each in schemas))
    run_batch(source, out)
    lines = read_lines(out)
    assert [line["success"] for line in lines] == [True] * 3 + [False] * 4
    assert all(line["error"]["faults"][0]["path"] == ["schema"] for line in lines[3:])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in.csv", b"id,text\n1,x\n", "no header with 'reply'.*id,text"),
        ("in.csv", b"reply,Reply\n1,2\n", "more than one column"),
        ("in.csv", b"", "empty"),
        ("in.json", b'[\n {"reply": "1"}\n]', "not JSON Lines"),
        ("in.json", b'[{"reply": "1"}]', "not JSON Lines"),
        ("in.xlsx", b"PK\x03\x04...", "workbook"),
    ],
)
def test_an_unreadable_file_is_refused_before_anything_is_written(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DefinitionError, match=cause):
        run_batch(tmp_path / name, tmp_path / "out", SPEC)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_no_rows_is_a_finished_job(source, out):
    source.touch()
    summary = run_batch(source, out, SPEC)
    assert (summary.finished, summary.total, out.read_bytes()) == (True, 0, b"")


def test_the_total_is_known_from_the_start(tmp_path, out):
    (tmp_path / "in.csv").write_text("Title\n\nreply\n" + "1\n" * 500)
    seen = []
    run_batch(tmp_path / "in.csv", out, int, on_progress=seen.append)
    assert seen[0].succeeded < seen[0].total == 500
