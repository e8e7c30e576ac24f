"""Workbooks and Parquet files as input, as people keep them."""

import zipfile
from datetime import date, datetime, timedelta
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from handrail import DefinitionError
from handrail.batch import export, run_batch
from handrail.batch._inputs import workbook
from tests.batch.helpers import by_id, echo_batch, write_workbook


@pytest.fixture
def book(tmp_path):
    return tmp_path / "in.xlsx"


def rewrite_sheet(path, *replacements):
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name) for name in old.namelist()}
    for before, after in replacements:
        assert before in parts["xl/worksheets/sheet1.xml"]
        parts["xl/worksheets/sheet1.xml"] = parts["xl/worksheets/sheet1.xml"].replace(before, after)
    with zipfile.ZipFile(path, "w") as new:
        for name, data in parts.items():
            new.writestr(name, data)


def test_a_workbook_gives_what_its_user_sees(book, out):
    shown = {
        "007": "007",
        7: "007",
        12.0: "12",
        0.1 + 0.7: "0.8",
        True: "true",
        date(2031, 4, 3): "2031-04-03",
        datetime(2031, 4, 3, 9, 30): "2031-04-03T09:30:00",
        "a_x000D_b": "a\rb",
        "=6*7": "42",
        None: "",
    }
    rows = [[None, f"r{n}", value] for n, value in enumerate(shown)]
    write_workbook(book, [["Orders"], [], [None, " ID", "Text "], [], *rows, [" "]], Notes=[["x"]])
    saved = openpyxl.load_workbook(book)
    saved.active["C6"].number_format = "000"
    saved.save(book)
    rewrite_sheet(book, (b"6*7</f><v></v>", b"6*7</f><v>42</v>"), (b'"A1:C15"', b'"A1:A1"'))
    echo_batch(book, out, "<{text}>")
    assert by_id(out) == {f"r{n}": f"<{text}>" for n, text in enumerate(shown.values())}


def test_a_number_keeps_the_zeros_and_units_of_its_format(book, out):
    shown = {
        (501, "00000\\-0000"): "00000-0501",
        (501, '"INV-"0000'): "INV-0501",
        (501, "0-00"): "5-01",
        (1501.255, "#,##0.00"): "1501.255",
        (-5, "#,##0_);[Red](#,##0)"): "-5",
        (0.1575, "0.0%"): "15.75%",
        (120.5, '"€"#,##0.00'): "€120.50",
        (-120.5, "_-[$£-809]* #,##0.00_-;\\-[$£-809]* #,##0.00_-;_-@_-"): "-£120.50",
        (-3, '_("$"* #,##0_);_("$"* \\(#,##0\\)'): "-$3",
        (2.5, 'General" kg"'): "2.5 kg",
        (1234500, '0.0,,"m"'): "1.2345m",
        (7, "#,##0.00\\ [$CHF]"): "7.00 CHF",
        (1250.5, "-#,##0.00"): "-1250.50",
        (1.5625, "[h]:mm"): "37:30",
    }
    saved = openpyxl.load_workbook(write_workbook(book, [["text"], *([n] for n, _ in shown)]))
    for line, (_, number_format) in enumerate(shown, 2):
        saved.active.cell(line, 1).number_format = number_format
    saved.save(book)
    assert echo_batch(book, out).asked == list(shown.values())
    for name in ("t.xlsx", "t.parquet"):
        export(out, book.with_name(name), input=book)
    cell = openpyxl.load_workbook(book.with_name("t.xlsx")).active["B8"]
    assert (cell.value, cell.number_format) == (120.5, '"€"#,##0.00')
    assert pq.read_table(book.with_name("t.parquet"))["text"].to_pylist() == list(shown.values())


def run(text, font=""):
    return f"<r><rPr>{font}</rPr><t>{text}</t></r>"


@pytest.mark.parametrize(
    ("string", "stored", "shown"),
    [
        ("<t>a_x005F_x0020_b_x0009_c</t>", "a_x005F_x0020_b\tc", "a_x0020_b\tc"),
        (run("$12") + run("99", '<vertAlign val="superscript"/>'), "$1299", "$12 99"),
        (run("500", "<strike/>") + run("400"), "500400", "~~500~~ 400"),
        (run("12", "<b/>") + run("50"), "1250", "1250"),
    ],
)
def test_a_shared_string_is_as_shown_and_is_checked_as_stored(book, out, string, stored, shown):
    write_workbook(book, [["text"], [0]])
    rewrite_sheet(book, (b't="n"', b't="s"'))
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    with zipfile.ZipFile(book) as old:
        parts = {name: old.read(name).decode() for name in old.namelist()}
    listed = f'<Types xmlns="{openpyxl.xml.constants.CONTYPES_NS}">'
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace(
        listed, f'{listed}<Override PartName="/xl/s.xml" ContentType="{kind}"/>'
    )
    text = f"<si>{string}</si>"
    parts["xl/s.xml"] = f'<sst xmlns="{openpyxl.xml.constants.SHEET_MAIN_NS}">{text}</sst>'
    with zipfile.ZipFile(book, "w") as new:
        for name, data in parts.items():
            new.writestr(name, data)
    assert echo_batch(book, out).asked == [shown]
    assert not echo_batch(write_workbook(book, [["text"], [stored]]), out).asked


@pytest.mark.parametrize(
    ("string", "font", "stored", "shown"),
    [
        (run("10") + run("6", '<vertAlign val="superscript"/>'), "Arial", "106", "10 6"),
        (run("500", "<strike/>") + run("400"), "Arial", "500400", "~~500~~ 400"),
        ("<r><t>m</t></r>" + run("g", '<rFont val="Arial"/>'), "Symbol", "mg", "μg"),
        ("<t>ü</t>", "Wingdings", "ü", "✓"),
    ],
)
def test_an_inline_string_is_as_shown_and_is_checked_as_stored(
    book, out, string, font, stored, shown
):
    sheet = openpyxl.load_workbook(write_workbook(book, [["text"], ["x"]])).active
    sheet["A2"].font = openpyxl.styles.Font(name=font)
    sheet.parent.save(book)
    rewrite_sheet(book, (b"<t>x</t>", string.encode()))
    assert echo_batch(book, out).asked == [shown]
    assert not echo_batch(write_workbook(book, [["text"], [stored]]), out).asked


def test_text_whose_style_is_not_listed_is_read(book, out):
    rewrite_sheet(write_workbook(book, [["text"], ["x"]]), (b'r="A2"', b'r="A2" s="9"'))
    assert echo_batch(book, out).asked == ["x"]


def test_rows_out_of_order_are_not_dropped(book, out):
    rewrite_sheet(write_workbook(book, [["text"], ["a"], ["b"]]), (b'<row r="2"', b'<row r="4"'))
    with pytest.raises(DefinitionError, match="has row 3 after row 4"):
        echo_batch(book, out)


def test_a_duration_has_the_checksum_of_its_earlier_text(book, out):
    echo_batch(write_workbook(book, [["text"], ["1 day, 13:30:00"]]), out)
    assert not echo_batch(write_workbook(book, [["text"], [timedelta(hours=37.5)]]), out).asked


@pytest.mark.parametrize(
    ("rows", "asked"),
    [
        ([["Text"], [], ["No", "Text"], [1, "a"]], ["a"]),
        ([["Text", "of March"], ["By", "Ann"], ["No", "Day", "Text"], [1, 2, "a"]], ["a"]),
        ([[None, "Text"], ["first", "a"], ["second", "text"]], ["a", "text"]),
        ([["Text"], ["a", "a note"], ["text", "a note"]], ["a", "text"]),
    ],
)
def test_a_title_or_a_cell_that_names_a_column_is_not_the_header(book, out, rows, asked):
    assert echo_batch(write_workbook(book, rows), out).asked == asked


def test_a_cell_with_an_error_or_no_saved_value_fails_its_row(book, out):
    write_workbook(book, [["id", "text", "x"], ["a", "=1+1"], ["b", "#N/A"], ["#REF!", "ok", "=1"]])
    assert echo_batch(book, out).asked == ["ok"]
    assert "no saved value" in by_id(out)["a"] and "line 2" in by_id(out)["a"]
    assert "#N/A" in by_id(out)["b"] and by_id(out)[3] == "ok"


def test_a_sheet_is_chosen_and_never_guessed(book, out):
    write_workbook(book, [["Read me"]], March=[["text"], ["m"]], April=[["text"], ["a"]])
    with pytest.raises(DefinitionError, match="'March', 'April'; choose one with --sheet"):
        echo_batch(book, out)
    with pytest.raises(DefinitionError, match="no sheet named 'May'; it has 'Sheet', 'March'"):
        echo_batch(book, out, sheet="May")
    with pytest.raises(DefinitionError, match=r"no header with 'text'.*Read me"):
        echo_batch(book, out, sheet="Sheet")
    assert echo_batch(book, out, sheet="april").asked == ["a"]
    with pytest.raises(DefinitionError, match="another input"):
        echo_batch(book, out, sheet="March")


def test_a_workbook_that_unpacks_past_the_limit_is_refused(book, out, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 50_000)
    assert write_workbook(book, [["text"], *[["a" * 30_000]] * 2]).stat().st_size < 10_000
    with pytest.raises(DefinitionError, match="unpacks to more"):
        echo_batch(book, out)


def test_parquet_values_reach_the_prompt_exactly(tmp_path, out):
    columns = {
        "ID": [2**62, 2],
        "Text": pa.array(["é", None]).dictionary_encode(),
        "sum": [Decimal("12345678901234567890.10")] * 2,
        "day": [date(2031, 4, 3)] * 2,
        "at": pa.array([1, 2], pa.timestamp("ns")),
        "tags": [["a"], []],
        "share": pa.array([0.1, None], pa.float32()),
    }
    pq.write_table(pa.table(columns), tmp_path / "in.parquet", row_group_size=1)
    echo_batch(tmp_path / "in.parquet", out, "{text} {sum} {day} {tags} {share} {at}")
    assert by_id(out)[2**62].startswith('é 12345678901234567890.10 2031-04-03 ["a"] 0.1 1970-01-01')
    assert "text: missing or null" in by_id(out)[2]


def test_a_parquet_page_that_fails_its_checksum_is_refused(tmp_path, out):
    path, plain = tmp_path / "in.parquet", {"compression": None, "write_statistics": False}
    pq.write_table(pa.table({"reply": ["1250"]}), path, write_page_checksum=True, **plain)
    path.write_bytes(path.read_bytes().replace(b"1250", b"7250"))
    with pytest.raises(DefinitionError, match="checksum"):
        run_batch(path, out, int)


def test_a_damaged_parquet_file_is_refused(tmp_path, out):
    (tmp_path / "in.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(DefinitionError, match="as Parquet"):
        run_batch(tmp_path / "in.parquet", out, int)
