"""What Word, PowerPoint, Excel and a browser show through markup is in a row's text."""

import openpyxl
import pptx
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont

from handrail._core.faults import Fault
from handrail.batch._documents.document import File
from handrail.batch._documents.html import html_text, read_html
from handrail.batch._documents.office import read_office
from tests.batch.documents import paragraph, saved, word


def text_of(data):
    return "\n".join(read_office(File("a", data))).strip()


def setting(**values):
    return "".join(f'<w:{name} w:val="{value}"/>' for name, value in values.items())


def run(text, properties):
    return f"<w:r><w:rPr>{properties}</w:rPr><w:t>{text}</w:t></w:r>"


def item(text, list_id, depth=0, more=""):
    return paragraph(
        f"<w:pPr><w:numPr>{setting(ilvl=depth, numId=list_id)}</w:numPr>{more}</w:pPr>", text
    )


def test_word_s_lists_have_their_numbers():
    def levels(*forms):
        return "".join(
            f'<w:lvl w:ilvl="{at}">{setting(start=1, numFmt=kind, lvlText=text)}</w:lvl>'
            for at, (kind, text) in enumerate(forms)
        )

    clauses = levels(("decimal", "%1."), ("lowerLetter", "%1(%2)"), ("upperRoman", "%3)"))
    restart = f'<w:lvlOverride w:ilvl="0">{setting(startOverride=7)}</w:lvlOverride>'
    numbering = (
        f'<w:abstractNum w:abstractNumId="0">{clauses}</w:abstractNum>'
        f'<w:abstractNum w:abstractNumId="1">{levels(("bullet", "o"))}</w:abstractNum>'
        f'<w:num w:numId="1">{setting(abstractNumId=0)}</w:num>'
        f'<w:num w:numId="2">{setting(abstractNumId=0)}{restart}</w:num>'
        f'<w:num w:numId="3">{setting(abstractNumId=1)}</w:num>'
    )
    styles = (
        f'<w:style w:type="paragraph" w:styleId="A">'
        f"<w:pPr><w:numPr>{setting(numId=1)}</w:numPr></w:pPr></w:style>"
        f'<w:style w:type="paragraph" w:styleId="B">{setting(basedOn="A")}</w:style>'
    )
    lines = {
        item("Fees", 1): "1.\tFees",
        item("Rent", 1, 1): "1(a)\tRent",
        item("Dot", 3): "Dot",
        item("Tax", 1, 1): "1(b)\tTax",
        **{item(n, 1, 2): f"{n})\t{n}" for n in ("I", "II", "III", "IV")},
        item("", 1, more="<w:rPr><w:del/></w:rPr>"): "",
        item("Plain", 0, more=setting(pStyle="B")): "Plain",
        paragraph(f"<w:pPr>{setting(pStyle='B')}</w:pPr>", "Term"): "2.\tTerm",
        item("Start", 1, 1): "2(a)\tStart",
        item("Annex", 2): "7.\tAnnex",
        item("End", 2): "8.\tEnd",
    }
    text = text_of(word("".join(lines), numbering=numbering, styles=styles))
    assert text.splitlines() == list(filter(None, lines.values()))


@pytest.mark.parametrize("is_footer", [False, True])
@pytest.mark.parametrize(
    ("between", "words"),
    [
        ('<w:r><w:ptab w:alignment="right"/></w:r>', "2 50"),
        ("<w:r><w:cr/></w:r>", "2 50"),
        ('<w:r><w:br w:type="page"/></w:r>', "2 50"),
        (run("9", "<w:dstrike/>"), "2 ~~9~~ 50"),
        (run("9", setting(vertAlign="superscript")), "2 9 50"),
        (run("9", setting(vertAlign="baseline", strike=0, dstrike=0)), "2950"),
        ("<w:r><w:noBreakHyphen/></w:r>", "2-50"),
    ],
)
def test_word_s_numbers_are_not_run_together(between, words, is_footer):
    line = paragraph("2", between, "50")
    text = text_of(word("", footer1=line) if is_footer else word(line))
    assert text.replace("\u2011", "-").split() == words.split()


def test_a_word_row_that_starts_late_keeps_its_columns_and_a_menu_its_choice():
    menu = setting(result=1) + setting(listEntry="cash") + setting(listEntry="card")
    field = f"<w:r><w:fldChar><w:ffData><w:ddList>{menu}</w:ddList></w:ffData></w:fldChar></w:r>"
    cells = "".join(f"<w:tc>{paragraph(each)}</w:tc>" for each in ("5", field))
    rows = f"<w:tr>{cells}</w:tr><w:tr><w:trPr>{setting(gridBefore=2)}</w:trPr>{cells}</w:tr>"
    assert text_of(word(f"<w:tbl>{rows}</w:tbl>")) == "5\tcard\n\t\t5\tcard"


def test_raised_cents_in_a_slide_s_table_stay_apart():
    deck = pptx.Presentation()
    table = deck.slides.add_slide(deck.slide_layouts[6]).shapes.add_table(1, 1, 0, 0, 9, 9).table
    table.cell(0, 0).text = "12"
    cents = table.cell(0, 0).text_frame.paragraphs[0].add_run()
    cents.text = "50"
    cents.font._element.set("baseline", "30000")
    assert text_of(saved(deck)) == "12 50"


@pytest.mark.parametrize(
    ("value", "is_struck", "text"),
    [
        (120, True, "~~120~~"),
        (
            CellRichText("$12", TextBlock(InlineFont(vertAlign="superscript"), "99")),
            False,
            "$12 99",
        ),
        (CellRichText(TextBlock(InlineFont(strike=True), "5"), "7"), False, "~~5~~ 7"),
        (CellRichText("5", TextBlock(InlineFont(strike=False, b=True), "7")), True, "~~5~~ 7"),
        (CellRichText("5", TextBlock(InlineFont(b=True), "7")), False, "57"),
    ],
)
def test_a_cell_s_struck_and_raised_text_is_told_apart(value, is_struck, text):
    book = openpyxl.Workbook()
    book.active["A1"] = value
    book.active["A1"].font = openpyxl.styles.Font(strike=is_struck)
    assert text_of(saved(book)) == f"[Sheet: Sheet]\n{text}"


def test_a_cell_takes_no_unit_from_a_condition_that_it_does_not_meet():
    book = openpyxl.Workbook()
    book.active["A1"] = 50
    book.active["A1"].number_format = '[>=1000000]0.0,,"M";[>=1000]0.0,"K";0'
    assert text_of(saved(book)) == "[Sheet: Sheet]\n50"


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<ol start=4><li>a<ul><li>b</ul><li>c<li value=9>d</ol>", "4. a\nb\n5. c\n9. d"),
        ("<ol type=i><li>a<li>b</ol>", "i. a\nii. b"),
        ('<span style="text-decoration:line-through"><span>200</span></span>15', "~~200~~ 15"),
        ('<span style="display:none">1</span>5', "1 5"),
        ('$19<span class="cents">99</span>', "$19 99"),
        ('<b class="whole"><b>1</b>9</b>99', "19 99"),
        ('1250<a class="note" href="#n">1</a>', "1250 1"),
        ('<b style="vertical-align:super">1</b>5', "1 5"),
        ('12<span class="">50</span> in<span class="hit">voice</span>', "1250 invoice"),
        ('<span class="whole">19</span>.99', "19.99"),
        ('$19<span style="font-size:12px; vertical-align: top">95</span>', "$19 95"),
        ('$19<b style="position:relative;top:-4px">95</b>', "$19 95"),
        ('19<span style="vertical-align: baseline">95</span>', "1995"),
    ],
)
def test_a_page_has_its_list_numbers_and_struck_prices(html, text):
    assert html_text(html) == text


def test_a_page_that_is_one_embedded_picture_is_a_scan():
    picture = b'<img src="data:image/png;base64,' + b"A" * 70_000 + b'">'
    assert type(list(read_html(File("a", b"Invoice" + picture)))[-1]) is Fault
    assert list(read_html(File("a", b"word " * 30 + picture))) == [
        "word " * 30 + "[Picture not read]"
    ]
