"""A folder's row has all of its file, or fails and says what was not read."""

import base64
import io
import os
import random
import zipfile

import openpyxl
import pptx
import pytest
from PIL import Image
from pptx.chart.data import CategoryChartData

from handrail import DefinitionError, Message
from handrail.batch._documents import reader
from handrail.batch._documents.document import Document, File
from handrail.batch._documents.formats import sections_of
from tests.batch.documents import LOGO, SCAN, annotated, mail, paragraph, pdf, put, saved, word
from tests.batch.helpers import by_id, echo_batch, write_folder
from tests.support import handrail


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "mails"


def mail_in(label, body):
    return f"Content-Type: text/plain; charset={label}\n\n".encode() + body


def corrupted(data):
    at = data.index(b"stream\nx") + 30
    return data[:at] + bytes(9) + data[at + 9 :]


def with_picture(size):
    message = mail("see")
    message.add_related(
        bytes(size), "image", "png", cid="<a>", filename="a.png", disposition="inline"
    )
    return message.as_bytes()


def slides(is_scan=False):
    deck = pptx.Presentation()
    first, second = (deck.slides.add_slide(deck.slide_layouts[6]) for _ in "12")
    first.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "Sales"
    first.notes_slide.notes_text_frame.text = "up 4%"
    first.shapes.add_table(1, 2, 0, 0, 9, 9).table.cell(0, 1).text = "7"
    if is_scan:
        second.shapes.add_picture(png(), 0, 0, deck.slide_width)
    else:
        (data := CategoryChartData()).categories = ["May", "June"]
        data.add_series("Units", [31, 42])
        second.shapes.add_chart(pptx.enum.chart.XL_CHART_TYPE.LINE, 0, 0, 9, 9, data)
    return saved(deck)


def sheets(last):
    book = openpyxl.Workbook()
    book.active.append(["Rent", None, 0.5])
    book.active["C1"].number_format = "0%"
    book.active["A1"].comment = openpyxl.comments.Comment("since May", "Ann")
    book.create_sheet("More").append([last])
    return saved(book)


def table(*rows):
    cells = ("".join(f"<w:tc>{paragraph(cell)}</w:tc>" for cell in row) for row in rows)
    return f"<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in cells)}</w:tbl>"


def draw(*rows, by_column=False):
    cells = [
        (60 + 150 * x, 700 - 14 * y, t) for y, row in enumerate(rows) for x, t in enumerate(row)
    ]
    order = sorted(cells, key=lambda cell: cell[0]) if by_column else cells
    return b"".join(put(*cell) for cell in order if cell[2])


def spelt(x, text):
    """A glyph whose letters are given apart, as browsers write ligatures and Arabic."""
    actual = b"FEFF" + text.encode("utf-16-be").hex().encode()
    return b"/Span <</ActualText <%b>>> BDC %b EMC " % (actual, put(x, 90, "b"))


def png():
    Image.new("L", (4, 3)).save(picture := io.BytesIO(), "png")
    return picture


def illustrated_letter(part="document"):
    office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    image = f'<v:imagedata xmlns:v="urn:schemas-microsoft-com:vml" xmlns:r="{office}" r:id="a"/>'
    line = paragraph("Pay", f"<w:r><w:pict>{image}</w:pict></w:r>")
    file = io.BytesIO(word(line) if part == "document" else word("", **{part: line}))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(
            f"word/_rels/{part}.xml.rels",
            '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
            f'<Relationship Id="a" Type="{office}/image" Target="a.png"/></Relationships>',
        )
    return file.getvalue()


def illustrated_slide():
    deck = pptx.Presentation()
    shapes = deck.slides.add_slide(deck.slide_layouts[6]).shapes
    shapes.add_textbox(0, 0, 9, 9).text = "Pay"
    shapes.add_picture(png(), 0, 0)
    return saved(deck)


def illustrated_sheet():
    book = openpyxl.Workbook()
    book.active.append(["Pay"])
    book.active.add_image(openpyxl.drawing.image.Image(png()))
    return saved(book)


STATEMENT = ("Item", "Debit", "Credit"), ("Rent", "", "500.00"), ("Fee", "4.20", "")
STATEMENT_TEXT = "Item\tDebit\tCredit\nRent\t\t500.00\nFee\t4.20"
FIELD = {"/Subtype": "/Widget", "/FT": "/Tx"}
BOX = {"/Subtype": "/Widget", "/FT": "/Btn"}
PICTURE = "[Picture not read]"
OTHER = "[The same mail in another format, whose text differs]\n\n"
TEXTS = {
    "inline.pdf": (
        pdf(put(9, 90, "Pay") + b"q 40 0 0 12 30 88 cm /Picture Do Q\n" + put(75, 90, "now")),
        f"Pay {PICTURE}\tnow",
    ),
    "stamped.pdf": (annotated({"/Subtype": "/Stamp"}), f"Total 12\nNote: {PICTURE}"),
    "inline.html": ("Pay <img src=a.png> now<img src=t.gif width=1>", f"Pay {PICTURE} now"),
    "inline.docx": (illustrated_letter(), f"Pay\n{PICTURE}"),
    "letterhead.docx": (illustrated_letter("header1"), f"Pay\n{PICTURE}"),
    "illustrated.pptx": (illustrated_slide(), "Pay\n[Picture not read: image.png]"),
    "illustrated.xlsx": (illustrated_sheet(), f"[Sheet: Sheet]\nPay\n\n{PICTURE}"),
    "struck.pdf": (
        pdf(put(9, 90, "99.00 79.00") + b"9 92.5 25 .5 re f 37 88 25 .5 re f\n"),
        "~~99.00~~ 79.00",
    ),
    "ruled.pdf": (pdf(put(60, 90, "99.00") + b"9 92.5 500 .5 re f\n"), "99.00"),
    "cents.pdf": (pdf(b"BT /Plain 10 Tf 9 9 Td (12) Tj 3 Ts (50) Tj 0 Ts (.) Tj ET"), "12 50."),
    "ligature.pdf": (  # Its wide gaps make PDFium take the page for vertical writing.
        pdf(
            b"".join(put(9, y, "a") + put(500, y, "7") for y in (130, 120, 110, 100))
            + (put(9, 90, "o") + spelt(14.6, "ff") + put(20.2, 90, "er"))
        ),
        "a\t7\n" * 4 + "offer",
    ),
    "name.pdf": (
        pdf(
            put(9, 90, "Pay this to")
            + b"".join(map(spelt, (60, 65.6, 75, 80.6), "ןבלא"))
            + put(90, 90, "by the end of the week")
        ),
        "Pay this to\tאל בן by the end of the week",
    ),
    "arabic.pdf": (pdf(b"".join(map(spelt, (9, 14.6, 20.2), "بتك"))), "كتب"),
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
    "both.eml": (mail("pay *12* é", "<p>pay 12 é</p>").as_bytes(), "Subject: Café\n\npay *12* é"),
    "stub.eml": (
        mail("Please open this in another program", "<p>Pay 64.10</p>").as_bytes(),
        "Subject: Café\n\nPlease open this in another program\n\n" + OTHER + "Pay 64.10",
    ),
    "logo.eml": (with_picture(900), "Subject: Café\n\nsee\n\n[Picture not read: a.png]"),
    "inbox": (
        b"".join(
            b"From a@x.org Mon May  5 10:00:00 2031\n" + mail(text, cte="base64").as_bytes()
            for text in ("één", "twee")
        ),
        "Subject: Café\n\néén\n\nSubject: Café\n\ntwee",
    ),
    "chinese.eml": (mail_in("gb2312", "€𠀀".encode("gb18030")), "€𠀀"),
    "rich.eml": (mail(html="<p>rich &amp; é</p>").as_bytes(), "Subject: Café\n\nrich & é"),
    "latin.eml": (mail("é", charset="latin-1", cte="base64").as_bytes(), "Subject: Café\n\né"),
    "spaced.eml": (b"Content-Transfer-Encoding: base64\n\nVG90YWwg \nMTI= \n \n", "Total 12"),
    "attached.eml": (
        mail("see", attach={"old.txt": "é", "bill": pdf()}).as_bytes(),
        "Subject: Café\n\nsee\n\n\x1c[Attachment: old.txt]\né\n\n\n"
        "\x1c[Attachment: bill.bin]\nTotal 12",
    ),
    "forwarded.eml": (
        mail("see", attach={"a.eml": mail("inner")}).as_bytes(),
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
    "neighbours.html": (
        "<del>20</del><ins>15</ins> <span>3</span><span>18.50</span> <span lang=de>1</span>"
        "<span lang=en>2</span>",
        "~~20~~ 15 3 18.50 12",
    ),
    "columns.html": (
        "<table><tr><td><h1>Shop</h1><table><tr><th rowspan=2><p>Rent</p><td colspan=2>Sum"
        "<tr><td><p>&nbsp;</p><td><p>500</p><p>600</p></table>Bye</table>",
        "Shop\nRent\tSum\n\t\t500\n\t\t600\nBye",
    ),
    "form.html": (
        "Sum<input value=312.40><input type=hidden value=x><input type=checkbox checked>Paid"
        "<select><option>EUR<option selected>GBP</select><textarea>a\nb</textarea>",
        "Sum 312.40 [x] Paid GBP a\nb",
    ),
    "form.pdf": (
        annotated(
            FIELD | {"/T": "Name", "/V": "Ann Lee"},
            FIELD | {"/T": "Phone", "/V": ""},
            BOX | {"/T": "Paid", "/V": "/Yes", "/AS": "/Yes", "/AP": {"/N": {"/Yes": {}}}},
            {"/Subtype": "/FreeText", "/Contents": "less 5"},
        ),
        "Total 12\nName: Ann Lee\nPaid: Yes\nNote: less 5",
    ),
    "backwards.pdf": (
        pdf(put(400, 700, "29.99") + put(300, 700, "5.00") + put(60, 700, "Brass hinge")),
        "Brass hinge\t5.00\t29.99",
    ),
    "statement.pdf": (pdf(draw(*STATEMENT)), STATEMENT_TEXT),
    "by column.pdf": (
        pdf(draw(("Lamp", "2"), ("Desk", "3"), ("Chair", "4"), by_column=True)),
        "Lamp\t2\nDesk\t3\nChair\t4",
    ),
    "addresses.pdf": (
        pdf(draw(("Ann Lee", "Bo Ray"), ("1 Elm Road", "2 Oak Lane"), by_column=True)),
        "Ann Lee\n1 Elm Road\nBo Ray\n2 Oak Lane",
    ),
    "tight.pdf": (
        pdf(put(9, 9, "Oak desk") + put(60, 9, "3") + put(70, 9, "250")),
        "Oak desk\t3\t250",
    ),
    "digits.pdf": (
        pdf(draw(*((f"Hinge{n}", n, f"{n}.99") for n in range(1, 31)))),
        "\n".join(f"Hinge{n}\t{n}\t{n}.99" for n in range(1, 31)),
    ),
    "raised.docx": (
        word(paragraph("12", '<w:r><w:rPr><w:position w:val="8"/></w:rPr><w:t>50</w:t></w:r>')),
        "12 50",
    ),
    "raised.pdf": (pdf(put(60, 700, "12") + put(71, 704, "50", size=6)), "12 50"),
    "pages.pdf": (
        pdf(LOGO + put(9, 9, "one"), b"", put(9, 9, "three")),
        f"one\n{PICTURE}\n\f\n\n\f\nthree",
    ),
    "letterhead.pdf": (pdf(SCAN + draw(*[["line"]] * 5)), "line\n" * 5 + PICTURE),
    "embedded.pdf": (
        pdf(change=lambda writer: writer.add_attachment("data.xml", b"<sum>12</sum>")),
        "Total 12\n\n\x1c[Attachment: data.xml]\n<sum>12</sum>",
    ),
    "statement.docx": (word(table(*STATEMENT)), STATEMENT_TEXT),
    "edited.docx": (
        word(
            paragraph(
                "Sum",
                "<w:r><w:tab/></w:r><w:del><w:r><w:delText>9</w:delText></w:r></w:del>",
                '<w:ins><w:fldSimple w:instr="=SUM(A)"><w:r><w:t>12</w:t></w:r>',
                "</w:fldSimple></w:ins>",
                '<w:r><w:rPr><w:vertAlign w:val="superscript"/></w:rPr><w:t>50</w:t></w:r>',
            )
            + paragraph("<m:oMath><m:r><m:t>x=2</m:t></m:r></m:oMath>"),
            footer1=paragraph("IBAN ", "DE02"),
        ),
        "Sum\t12 50\nx=2\n\nIBAN DE02",
    ),
    "talk.pptx": (slides(), "Sales\n\t7\nNotes: up 4%\n\f\nUnits\nMay\tJune\n31\t42"),
    "book.xlsx": (
        sheets(7),
        "[Sheet: Sheet]\nRent\t\t50%\n\nComment A1: since May\n\f\n[Sheet: More]\n7",
    ),
    "bill.PDF": (pdf(), "Total 12"),
    "protected.pdf": (pdf(user_password="", owner_password="x", algorithm="AES-128"), "Total 12"),
}


def test_each_kind_of_document_gives_its_text(folder, out):
    echo_batch(write_folder(folder, {name: each[0] for name, each in TEXTS.items()}), out)
    assert by_id(out) == {name: each[1] for name, each in TEXTS.items()}


def test_a_file_that_cannot_be_read_fails_alone_with_its_cause(folder, out):
    causes = {
        "scan.pdf": (pdf(SCAN), "as with a scan; write {file}"),
        "mixed.pdf": (
            pdf(put(9, 9, "Cover"), SCAN, SCAN + put(9, 9, "Received")),
            "pages 2, 3 not",
        ),
        "outlines.pdf": (pdf(b"9 9 m 9 20 l 20 20 l h f\n" * 99), "page 1 not read"),
        "glyphs.pdf": (pdf(put(9, 9, r"\0\67\0\122\0\127", font="Unnamed")), "its font"),
        "cut.pdf": (pdf()[:-30], "PDF"),
        "corrupt.pdf": (corrupted(pdf(draw(*STATEMENT))), "cut off or damaged"),
        "scanned.pptx": (slides(is_scan=True), "slide 2 not read"),
        "stale.xlsx": (sheets("=1+1"), "sheet More has a formula with no saved value"),
        "photo.eml": (mail(attach={"a.jpg": b"x"}).as_bytes(), "attachment a.jpg: an image"),
        "pasted.eml": (with_picture(90_000), "attachment a.png: an image"),
        "short.eml": (mail(attach={"a.txt": "b"}).as_bytes()[:-20], "cut off"),
        "broken.pdf": (b"%PDF-1.4 and no more", "cannot be read as .pdf"),
        "locked.pdf": (pdf(user_password="x"), "needs a password"),
        "large.txt": (b"", "limit of 32 MiB"),
        "photo.png": (b"\x89PNG", "an image has no text to read; write {file}"),
        "letter.docx": (b"PK\x03\x04", "cannot be read as .docx"),
        "program": (b"ab\0cd", "not text"),
        "song.mp3": (b"ID3\x04\0\0\xff\xfb", "not text"),
        "latin.txt": (b"caf\xe9", "save it as UTF-8, and use --retry-failed"),
        "letter.rtf": (b"{\\rtf1\\ansi hello}", "not text"),
        "cut.eml": (mail("Total 1250", cte="base64").as_bytes()[:-6], "its body is cut off"),
        "cut again.eml": (mail("Total 1250", cte="base64").as_bytes()[:-4], "its body is cut off"),
        "odd.eml": (b"Content-Type: text/plain; charset=x-odd\n\nhello", "x-odd"),
        "crowd.eml": (b"To: " + b"a@example.com, " * 2001, "its To has more than 30000"),
        "torn.eml": (b"Subject: x\nContent-Type: multipart/mixed; boundary=x\n\nhi", "damaged"),
        "logo.html": (b"<img src=a.png>", "no text"),
        "lost.pdf": (pdf().replace(b"\n7 0 obj", b"\n7 0 ob?"), "cut off or damaged"),
        "empty.txt": (b" \n", "no text"),
    }
    write_folder(folder, {"good.txt": "fine"} | {name: each[0] for name, each in causes.items()})
    os.truncate(folder / "large.txt", 2**25 + 1)
    assert echo_batch(folder, out).asked == ["fine"]
    for name, (_, cause) in causes.items():
        assert cause in by_id(out)[name] and f"file {name}" in by_id(out)[name]


def text_of(name, data):
    return Document(list(sections_of(File(name, data)))).whole_text()


@pytest.mark.parametrize(
    ("plain", "rich"),
    [
        ("5", "7"),
        ("12.50", "50.12"),
        ("-40", "40"),
        ("$40", "€40"),
        ("1,250", "1.250"),
        ("12", "12 million"),
        ("12 to Ann and 50 to Bo", "50 to Ann and 12 to Bo"),
        ("nothing", "everything"),
    ],
)
def test_a_second_body_that_differs_at_all_is_kept(plain, rich):
    form = "Dear Ann, for the lamp that we sent you please pay {} this week"
    text = text_of("a.eml", mail(form.format(plain), form.format(rich)).as_bytes())
    assert text == f"Subject: Café\n\n{form.format(plain)}\n\n{OTHER}{form.format(rich)}"


def test_a_second_body_that_differs_only_in_form_adds_just_its_pictures():
    plain = "> *Pay* here <https://example.com/a>\n-----\n- now [image: logo]"
    rich = "<b>Pay</b> <a href=x>here</a><hr><ul><li>now <img src=x></ul>"
    assert text_of("a.eml", mail(plain, rich).as_bytes()).endswith(f"{plain}\n\n{PICTURE}")


@pytest.mark.parametrize("name", ["statement.pdf", "protected.pdf", "edited.docx", "book.xlsx"])
def test_damage_under_a_checksum_never_alters_the_text(name):
    (data, text), chance = TEXTS[name], random.Random(0)
    if name.endswith(".pdf"):
        places = range(data.rindex(b"\nstream\n") + 8, data.rindex(b"\nendstream"))
    else:
        places = range(data.index(b"PK\x01\x02"), len(data))
    for at in chance.choices(places, k=300):
        junk = chance.choice([b"", b"\0", chance.randbytes(1)])
        found = text_of(name, data[:at] + junk + data[at + 1 :])
        assert found == text or not isinstance(found, str), (at, junk)


def test_a_pdf_with_a_wrong_index_that_can_be_rebuilt_is_read():
    assert text_of("a.pdf", pdf().replace(b"\n1 0 obj", b"\n% edited\n1 0 obj")) == "Total 12"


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
    write_folder(folder, {"a.png": b"\x89PNG", "b.pdf": pdf(SCAN), "c.txt": "words"})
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


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [("MAX_CPU_SECONDS", 1, "more than 1 s"), ("MAX_MEMORY", 2**27, "more than 128 MiB")],
)
def test_a_file_that_passes_a_cap_fails_alone(folder, out, monkeypatch, limit, value, cause):
    monkeypatch.setattr(reader, limit, value)
    huge = word("<w:p/>" * 3_000_000)
    echo_batch(write_folder(folder, {"a.docx": huge, "b.html": "<p>fine"}), out)
    assert cause in by_id(out)["a.docx"] and by_id(out)["b.html"] == "fine"


def test_a_reader_that_dies_fails_one_row_and_is_replaced(folder, out, monkeypatch):
    read = reader._Worker.read

    def dying(worker, file):
        if file.name == "a.html":
            worker._process.kill()
        return read(worker, file)

    monkeypatch.setattr(reader._Worker, "read", dying)
    echo_batch(write_folder(folder, dict.fromkeys(["a.html", "b.html"], "fine")), out)
    assert "crash" in by_id(out)["a.html"] and by_id(out)["b.html"] == "fine"


def test_file_attaches_the_scans_of_a_mail(folder, out):
    write_folder(
        folder, {"a.eml": mail("see", attach={"a.pdf": pdf(SCAN), "b.txt": "12"}).as_bytes()}
    )
    [message] = echo_batch(folder, out, "{file}").messages
    assert [each.name for each in message.attachments] == ["a.pdf"]
    assert "see" in message.content and message.content.endswith("12\n")


def ocr(path):
    if path.suffix == ".png":
        return path.read_text()
    if path.suffix == ".jpg":
        raise ValueError("too dark")
    return None


def test_convert_reads_the_files_and_attachments_that_it_can(folder, out):
    files = {"a.png": "Total 12", "b.jpg": "x", "c.txt": "plain", "d.png": " "}
    files["e.eml"] = mail(attach={"../e.png": b"Total 7"}).as_bytes()
    echo_batch(write_folder(folder, files), out, convert=ocr)
    a, b, c, d, e = by_id(out).values()
    assert (a, c) == ("Total 12", "plain") and e.endswith("Total 7")
    assert "convert raised ValueError: too dark" in b and "convert gave no text" in d


def test_convert_on_the_command_line(tmp_path, folder, out, schema):
    (tmp_path / "ocr.py").write_text("def read(path): return '{n: %d}' % path.stat().st_size")
    options = "--schema", schema, "--column", "text", "--convert", f"{tmp_path / 'ocr.py'}:read"
    handrail("batch", write_folder(folder, {"a.png": "abc"}), "-o", out, *options)
    assert by_id(out) == {"a.png": {"n": 3}}
