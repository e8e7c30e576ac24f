"""Folders, workbooks and Parquet files, as people keep them."""

import base64
import io
import os
import zipfile
from datetime import date, datetime
from decimal import Decimal
from email.message import EmailMessage

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pypdf
import pytest

from handrail import DefinitionError, Message
from handrail.batch import run_batch
from handrail.batch._inputs import workbook
from tests.batch.helpers import by_id, echo_batch, pdf, write_folder, write_workbook


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "mails"


@pytest.fixture
def book(tmp_path):
    return tmp_path / "in.xlsx"


def mail(text=None, html=None, attach=None, **encoding):
    message = EmailMessage()
    message["Subject"] = "Café"
    message.set_content(text or "", **encoding)
    if html:
        message.add_alternative(html, subtype="html")
    if attach:
        message.add_attachment(attach, filename="old.txt")
    return message


def mail_in(label, body):
    return f"Content-Type: text/plain; charset={label}\n\n".encode() + body


def filled_form(**entries):
    writer, file = pypdf.PdfWriter(io.BytesIO(pdf())), io.BytesIO()
    name, text = pypdf.generic.NameObject, pypdf.generic.TextStringObject
    dictionary = pypdf.generic.DictionaryObject
    fields = pypdf.generic.ArrayObject(
        dictionary({name("/T"): text(key), name("/FT"): name("/Tx"), name("/V"): text(value)})
        for key, value in entries.items()
    )
    writer.pages[0][name("/Annots")] = fields
    writer.write(file)
    return file.getvalue()


TEXTS = {
    "plain.txt": ("café\n12".encode(), "café\n12"),
    "notepad.TXT": ("café\r\n12".encode("utf-8-sig"), "café\n12"),
    "deep/unicode.md": ("# café\r12".encode("utf-16"), "# café\n12"),
    "page.html": (
        "<style>p{}</style><script>a<b</script><p>caf<b>&eacute;</b>\n 1<br>2<!-- no -->"
        "<table><tr><td>3</td> <td></td><td>4<tr><td>5</table>",
        "café 1\n2\n3\t\t4\n5",
    ),
    "unclosed.html": ("R&D <b>AT&T" + "<a " * 30_000, "R&D AT&T"),
    "bare.html": ("AT&T", "AT&T"),
    "old.htm": ('<meta charset="ISO-8859-1">5 €'.encode("cp1252"), "5 €"),
    "both.eml": (mail("plain é", "<p>rich</p>").as_bytes(), "Subject: Café\n\nplain é"),
    "rich.eml": (mail(html="<p>rich &amp; é</p>").as_bytes(), "Subject: Café\n\nrich & é"),
    "latin.eml": (mail("é", charset="latin-1", cte="base64").as_bytes(), "Subject: Café\n\né"),
    "attached.eml": (
        mail("see", attach="secret").as_bytes(),
        "Subject: Café\n\nsee\n\n[Attachment: old.txt]",
    ),
    "forwarded.eml": (
        mail("see", attach=mail("inner")).as_bytes(),
        "Subject: Café\n\nsee\n\nSubject: Café\n\ninner",
    ),
    "typed.eml": ("\ufeffFrom: Zoë <z@example.com>\r\n\r\né\r\n", "From: Zoë <z@example.com>\n\né"),
    "outlook.eml": ("To: a@x.org; b@x.org\n\nhi", "To: a@x.org; b@x.org\n\nhi"),
    "japanese.eml": (mail_in("Shift_JIS", "㈱髙".encode("cp932")), "㈱髙"),
    "thai.eml": (mail_in("windows-874", "กา".encode("cp874")), "กา"),
    "unlabelled.eml": (mail_in("unknown-8bit", "é".encode()), "é"),
    "folded.eml": (
        mail_in("utf-8; format=flowed; delsp=yes", b"pay  \r\n12 \r\n50\r\n-- \r\nAnn"),
        "pay 1250\n-- \nAnn",
    ),
    "raised.html": ("$12<sup>50</sup> 1<sup>st</sup> <b>20</b>31", "$12 50 1st 2031"),
    "form.pdf": (filled_form(Name="Ann Lee", Phone=""), "Total 12\nName: Ann Lee"),
    "bill.PDF": (pdf(), "Total 12"),
    "protected.pdf": (pdf(user_password="", owner_password="x", algorithm="AES-128"), "Total 12"),
}


def test_each_kind_of_document_gives_its_text(folder, out):
    echo_batch(write_folder(folder, {name: each[0] for name, each in TEXTS.items()}), out)
    assert by_id(out) == {name: each[1] for name, each in TEXTS.items()}


def test_a_file_that_cannot_be_read_fails_alone_with_its_cause(folder, out):
    causes = {
        "scan.pdf": (pdf(b"q Q"), "no text, as with a scan; write {file}"),
        "broken.pdf": (b"%PDF-1.4 and no more", "cannot be read as .pdf"),
        "locked.pdf": (pdf(user_password="x"), "needs a password"),
        "bomb.pdf": (pdf(b" " * (2**25 + 1)), "limit of 32 MiB"),
        "large.txt": (b"", "limit of 32 MiB"),
        "photo.png": (b"\x89PNG", "an image has no text to read; write {file}"),
        "letter.docx": (b"PK\x03\x04", "not text"),
        "program": (b"ab\0cd", "not text"),
        "song.mp3": (b"ID3\x04\0\0\xff\xfb", "not text"),
        "latin.txt": (b"caf\xe9", "save it as UTF-8, and use --retry-failed"),
        "letter.rtf": (b"{\\rtf1\\ansi hello}", "not text"),
        "bill": (pdf(), "its name ends in .pdf"),
        "cut.eml": (mail("Total 1250", cte="base64").as_bytes()[:-6], "its body is cut off"),
        "cut again.eml": (mail("Total 1250", cte="base64").as_bytes()[:-4], "its body is cut off"),
        "odd.eml": (b"Content-Type: text/plain; charset=x-odd\n\nhello", "x-odd"),
        "crowd.eml": (b"To: " + b"a@example.com, " * 2001, "its To has more than 30000"),
        "torn.eml": (b"Subject: x\nContent-Type: multipart/mixed; boundary=x\n\nhi", "damaged"),
        "empty.txt": (b" \n", "no text"),
    }
    write_folder(folder, {"good.txt": "fine"} | {name: each[0] for name, each in causes.items()})
    os.truncate(folder / "large.txt", 2**25 + 1)
    assert echo_batch(folder, out).asked == ["fine"]
    for name, (_, cause) in causes.items():
        assert cause in by_id(out)[name] and f"file {name}" in by_id(out)[name]


def test_hidden_files_system_files_and_the_jobs_own_are_no_rows(folder):
    names = [".DS_Store", ".git/HEAD", "a/Thumbs.db", "~$memo.docx", "__MACOSX/a", "Desktop.ini"]
    write_folder(folder, dict.fromkeys([*names, "a/b.txt"], "x"))
    for _ in range(2):
        echo_batch(folder, folder / "out.jsonl")
        assert by_id(folder / "out.jsonl") == {"a/b.txt": "x"}


@pytest.mark.skipif(os.name == "nt", reason="needs links and pipes")
def test_links_do_not_lead_out(tmp_path, folder, out):
    write_folder(tmp_path, {"private/key": "secret", "mails/a": "fine", "mails/.env": "secret"})
    links = {"file": "../private/key", "dir": "../private", "env": ".env", "dead": "b", "me": "me"}
    for name, target in (links | {"here": ".", "copy": "a"}).items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    model = echo_batch(folder, out)
    assert model.asked == ["fine", "fine"] and model.summary.failed == len(links)
    assert "leads out" in by_id(out)["file"] and "leads out" in by_id(out)["dir"]


def test_file_attaches_images_and_pdfs_and_writes_out_the_rest(folder, out):
    write_folder(folder, {"a.png": b"\x89PNG", "b.pdf": pdf(b"q Q"), "c.txt": "words"})
    png, scan, text = echo_batch(folder, out, "Read {file}").messages
    assert base64.b64decode(png.attachments[0].base64) == b"\x89PNG" and png.content == "Read "
    assert [(a.media_type, a.name) for a in scan.attachments] == [("application/pdf", "b.pdf")]
    assert (text.content, text.attachments) == ("Read words", ())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prompt": "{body}"}, "id, text and file, and no 'body'"),
        ({"prompt": [Message("system", "{file}"), Message("user", "Go")]}, "user's message"),
        ({"sheet": "a"}, "only to a workbook"),
        ({"limit": 0}, "positive"),
    ],
)
def test_misuse_of_a_folder_is_refused(folder, out, options, cause):
    with pytest.raises(DefinitionError, match=cause):
        echo_batch(write_folder(folder, {"a": "x"}), out, **options)
    assert not out.exists()


def test_a_document_that_is_edited_during_the_run_stops_it(folder, out):
    write_folder(folder, dict.fromkeys("abcd", "old"))
    with pytest.raises(DefinitionError, match="d changed while"):
        echo_batch(folder, out, on_progress=lambda _: write_folder(folder, {"d": "new"}))
    assert set(by_id(out).values()) == {"old"}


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
    rewrite_sheet(book, (b"6*7</f><v />", b"6*7</f><v>42</v>"), (b'"A1:C15"', b'"A1:A1"'))
    echo_batch(book, out, "<{text}>")
    assert by_id(out) == {f"r{n}": f"<{text}>" for n, text in enumerate(shown.values())}


def test_a_code_keeps_the_zeros_and_text_of_its_format(book, out):
    formats = ["00000\\-0000", '"INV-"0000', "0-00", "#,##0.00", "0.00", "00%"]
    saved = openpyxl.load_workbook(write_workbook(book, [["text"], *[[501]] * len(formats)]))
    for (cell,), number_format in zip(saved.active["A2:A7"], formats, strict=True):
        cell.number_format = number_format
    saved.save(book)
    assert echo_batch(book, out).asked == ["00000-0501", "INV-0501", "5-01", "501", "501", "501"]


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


def test_a_damaged_parquet_file_is_refused(tmp_path, out):
    (tmp_path / "in.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(DefinitionError, match="as Parquet"):
        run_batch(tmp_path / "in.parquet", out, int)
