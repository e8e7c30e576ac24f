"""What Word, PowerPoint, Excel and a browser show through markup is in a row's text."""

import io
from zipfile import ZipFile

import openpyxl
import pptx
import pytest
from mammoth.docx.dingbats import dingbats
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont

from handrail._core.faults import Fault
from handrail.batch._documents import symbols
from handrail.batch._documents.document import File
from handrail.batch._documents.html import html_text, read_html
from handrail.batch._documents.office import read_office
from tests.batch.documents import paragraph, saved, word

DRAWING = "http://schemas.openxmlformats.org/drawingml/2006/main"
COMPATIBILITY = "http://schemas.openxmlformats.org/markup-compatibility/2006"
VERSIONS = "Choice", "Fallback"
RAISED = 'baseline="30000"'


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


HEIGHTS = [
    ("$450.", "12", " The", "$450. 12 The"),
    ("$300,", "5", "", "$300, 5"),
    ("4.7 million", "2", ".", "4.7 million 2."),
    ("4.7 million", "a", "", "4.7 million a"),
    ("Ltd", "1", "", "Ltd 1"),
    ("10", "-3", "", "10 -3"),
    ("(", "1", "Acme)", "(1 Acme)"),
    ("25m", "2", ", net", "25m², net"),
    ("$4.7m", "2", "", "$4.7m 2"),
    ("item", "2", "", "item 2"),
    ("1", "st", " May", "1st May"),
    ("$19", ".99", "", "$19.99"),
]


def slide_text(*paragraphs, change=None):
    """The text of a slide whose title has these paragraphs. `change` is given the slide."""
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text_frame._txBody[2:] = [drawn(f"<p>{each}</p>") for each in paragraphs]
    if change:
        change(slide)
    return text_of(saved(deck))


def drawn(xml):
    return pptx.oxml.parse_xml(f'<all xmlns="{DRAWING}">{xml}</all>')[0]


def drawn_run(text, attributes="", fonts=""):
    return f"<r><rPr {attributes}>{fonts}</rPr><t>{text}</t></r>"


def cell_text(value, **font):
    book = openpyxl.Workbook()
    book.active["A1"] = value
    book.active["A1"].font = openpyxl.styles.Font(**font)
    return text_of(saved(book)).removeprefix("[Sheet: Sheet]\n")


@pytest.mark.parametrize(("before", "raised", "after", "text"), HEIGHTS)
def test_raised_text_is_set_apart_alike_in_every_format(before, raised, after, text):
    assert html_text(f"{before}<sup><a class=n>{raised}</a></sup>{after}") == text
    assert html_text(f'{before}<span style="vertical-align:super">{raised}</span>{after}') == text
    for properties in (setting(vertAlign="superscript"), setting(position=6)):
        assert text_of(word(paragraph(before, run(raised, properties), after))) == text
    halves = (drawn_run(each, RAISED) for each in raised)
    assert slide_text(drawn_run(before) + "".join(halves) + drawn_run(after)) == text
    block = TextBlock(InlineFont(vertAlign="superscript"), raised)
    assert cell_text(CellRichText(before, block, after)) == text


def test_a_lowered_digit_stays_in_its_formula():
    assert html_text("H<sub>2</sub>O 101<sub>2</sub>") == "H2O 101 2"
    assert text_of(word(paragraph("H", run("2", setting(position=-6)), "O"))) == "H2O"
    assert (
        slide_text(drawn_run("H") + drawn_run("2", 'baseline="-25000"') + drawn_run("O")) == "H2O"
    )


SYMBOL = '<w:rFonts w:ascii="Symbol"/>'
STYLES = "".join(
    f'<w:style w:styleId="{name}">{setting(basedOn=parent)}<w:rPr>{properties}</w:rPr></w:style>'
    for name, parent, properties in [
        ("Cents", "", setting(vertAlign="superscript")),
        ("Old", "", "<w:strike/>"),
        ("Older", "Old", "<w:b/>"),
        ("Greek", "Greek", SYMBOL),
        ("Lifted", "", setting(position=6)),
    ]
)
RUBY = (
    f"<w:r><w:ruby><w:rt>{run('やまだ', '')}</w:rt>"
    f"<w:rubyBase>{run('山田', '')}</w:rubyBase></w:ruby></w:r>"
)


def in_style(name):
    return f"<w:pPr>{setting(pStyle=name)}</w:pPr>"


def versions(*contents):
    inside = (f"<{tag}>{each}</{tag}>" for tag, each in zip(VERSIONS, contents, strict=False))
    return f'<AlternateContent xmlns="{COMPATIBILITY}">{"".join(inside)}</AlternateContent>'


def text_box(frame, *lines):
    box = f"<w:txbxContent>{''.join(map(paragraph, lines))}</w:txbxContent>"
    return f"<w:{frame}><w:oval>{box}</w:oval></w:{frame}>"


@pytest.mark.parametrize("part", ["body", "footer1", "footnotes"])
@pytest.mark.parametrize(
    ("runs", "text"),
    [
        (["19", run("99", setting(rStyle="Cents"))], "19 99"),
        ([run("500", setting(rStyle="Older")), "400"], "~~500~~ 400"),
        ([in_style("Older"), "500", run("400", setting(strike=0))], "~~500~~ 400"),
        ([in_style("Old"), "500", run("400", setting(rStyle="Old"))], "~~500~~ 400"),
        ([in_style("Lifted"), "19", run("99", setting(vertAlign="superscript"))], "19 99"),
        (["1,2", run("50", setting(position=1))], "1,250"),
        (["19", run("99", setting(position="3pt", sz=96))], "19 99"),
        (["50 ", run("m", SYMBOL), "g ", run("\uf0b1", setting(rStyle="Greek"))], "50 μg ±"),
        (['<w:r><w:sym w:font="Arial" w:char="2212"/></w:r>', "40"], "−40"),
        (['<w:r><w:sym w:font="Symbol" w:char="F02D"/></w:r>', "40"], "−40"),
        (["To ", RUBY, "様 pays"], "To 山田様 pays (やまだ)"),
        (["a ", f"<w:new>{run('b', '')}</w:new>", " c"], "a b c"),
        (["1", f"<w:moveFrom>{run('5', '')}</w:moveFrom>"], "1"),
        ([f"<w:r>{versions(text_box('drawing', '5', '5'))}</w:r>"], "5\n5"),
        (
            [f"<w:r>{versions(text_box('drawing', '5', '5'), text_box('pict', '5', '5'))}</w:r>"],
            "5\n5",
        ),
    ],
)
def test_word_s_text_is_as_its_styles_and_fonts_show_it(runs, text, part):
    line = paragraph(*runs)
    if part == "footnotes":
        note = f'<w:footnote w:id="1">{line}</w:footnote>'
        mark = paragraph('<w:r><w:footnoteReference w:id="1"/></w:r>')
        found = text_of(word(mark, footnotes=note, styles=STYLES))
        assert found.removeprefix("[1]\n1.").removesuffix("↑").strip() == text
    else:
        assert text_of(word(**{"body": "", part: line}, styles=STYLES)) == text


def test_a_footer_keeps_its_rows_and_repeated_values_and_is_read_once():
    rows = [("Net", "100.00"), ("VAT", "0.00"), ("Total", "100.00")]
    cells = ("".join(f"<w:tc>{paragraph(each)}</w:tc>" for each in row) for row in rows)
    table = f"<w:tbl>{''.join(f'<w:tr>{each}</w:tr>' for each in cells)}</w:tbl>"
    text = text_of(word("", footer1=table, footer2=table))
    assert text == "Net\t100.00\nVAT\t0.00\nTotal\t100.00"


def test_symbols_are_read_on_slides_and_in_cells():
    greek = drawn_run("m", fonts='<latin typeface="Symbol"/>')
    inserted = drawn_run("\uf06dg", fonts='<sym typeface="Symbol"/>')
    assert slide_text(greek + drawn_run("g"), inserted) == "μg\nμg"
    assert cell_text(CellRichText(TextBlock(InlineFont(rFont="Symbol"), "<m"), "g")) == "<μg"
    assert cell_text("ü", name="Wingdings") == "✓"


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ('50 <font face="Symbol">m</font>g', "50 μg"),
        ("<span style='font-size:9pt;font-family:Symbol'>&pound;<b>m</b></span>m", "≤μm"),
        ("""<span style='font:7.0pt "Symbol", serif'>W</span>""", "Ω"),
        ("<font face=Symbol>m<font face=Arial>m</font><font size=1>m</font>m</font>m", "μmμμm"),
        ('<span style="font-family:Symbol">·<span style="font:7pt Times">a</span></span>', "•a"),
        ('<span style="font-family:Segoe UI Symbol">£5</span>', "£5"),
        ('<span style="font-family:Arial, Symbol">£5</span>', "£5"),
        ('<span style="mso-bidi-font-family:Symbol">£5</span>', "£5"),
        ('<span style="font-family:Symbol">Pay £5</span>', "Pay £5"),
        ('<li style="font-family:Symbol">£5', "£5"),
        ("<p><font face=Symbol>m<p>5 m", "μ\n5 m"),
    ],
)
def test_a_page_s_symbols_are_read_as_shown(html, text):
    assert html_text(html) == text


def test_the_symbol_font_agrees_with_mammoth_s_table():
    theirs = {code: chr(each) for (font, code), each in dingbats.items() if font == "Symbol"}
    ours = {code: symbols.shown(chr(code), "Symbol") for code in theirs}
    # A no-break space stays one, and the angle brackets are those that Unicode recommends.
    assert ours == theirs | {0xA0: "\xa0", 0xE1: "⟨", 0xF1: "⟩", 0xF0: "\xf0"}


@pytest.mark.parametrize("owner", ["slide", "layout", "master"])
def test_a_slide_s_text_inherits_its_line_through(owner):
    def strike(slide):
        layout = slide.slide_layout
        holder = {"slide": slide, "layout": layout, "master": layout.slide_master}[owner]
        style = holder.element.find(".//{*}lstStyle")
        style[:] = [drawn('<lvl1pPr><defRPr strike="sngStrike"/></lvl1pPr>')]

    line = drawn_run("5") + drawn_run("00") + drawn_run("400", 'strike="noStrike"')
    assert slide_text(line, change=strike) == "~~500~~ 400"


def test_a_slide_s_notes_and_shapes_in_two_versions_are_read():
    def change(slide):
        notes = slide.notes_slide.notes_text_frame._txBody
        notes.append(drawn(f"<p>{drawn_run('19')}{drawn_run('99', RAISED)}</p>"))
        title, wrapper = slide.shapes.title.element, pptx.oxml.parse_xml(versions("", ""))
        title.addnext(wrapper)
        wrapper[0].append(title)

    assert slide_text(drawn_run("Sum"), change=change) == "Sum\nNotes: 19 99"


def test_a_sheet_has_its_own_comments_and_all_of_its_text_boxes():
    book = openpyxl.Workbook()
    book.active.add_chart(openpyxl.chart.BarChart())
    for sheet in (book.active, book.create_sheet("Two")):
        sheet["B2"].comment = openpyxl.comments.Comment("waived", "Ann")
    box = "".join(f"<p>{drawn_run(each)}</p>" for each in ("Paid", 100, "Owed", 100))
    with ZipFile(io.BytesIO(saved(book))) as old, ZipFile(file := io.BytesIO(), "w") as new:
        for name in old.namelist():
            is_drawing = name == "xl/drawings/drawing1.xml"
            new.writestr(
                name, f"<wsDr>{versions(box, box)}</wsDr>" if is_drawing else old.read(name)
            )
    assert text_of(file.getvalue()) == (
        "[Sheet: Sheet]\n\nComment B2: waived\n\nPaid\n100\nOwed\n100\n\f\n"
        "[Sheet: Two]\n\nComment B2: waived"
    )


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
