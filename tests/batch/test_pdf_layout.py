"""A PDF's values stay whole, with their labels and under their headings."""

import math
import random
from itertools import product

import pytest
from pypdf.generic import StreamObject

from handrail.batch._documents.damage import has_corrupt_stream
from tests.batch.documents import annotated, pdf, pdf_object, put
from tests.batch.test_pdf_text import text_of, with_hebrew

HEADING = ("Date", "Text", "Debit", "Credit", "Balance")
FIELD = {"/Subtype": "/Widget", "/FT": "/Tx"}


def read(*pages):
    return text_of(pdf(*pages))


def table(rows, sides, top=700):
    """Draw rows in columns 100 points wide. A side is 0 for left, 0.5 for centred, 1 for right."""

    def left(x, text, side):
        return 30 + 100 * x + side * (88 - sum(2.8 if each in ".," else 5.5 for each in text))

    return b"".join(
        put(left(x, text, sides(y, x)), top - 14 * y, text)
        for y, row in enumerate(rows)
        for x, text in enumerate(row)
        if text
    )


def block(x, *lines, top=700):
    return b"".join(put(x, top - 14 * y, text) for y, text in enumerate(lines) if text)


def written(rows):
    return "\n".join("\t".join(row).rstrip("\t") for row in rows)


def statement(chance, count):
    def row():
        amounts = [f"{chance.randrange(10 ** chance.randint(1, 6)):,}.00", ""]
        chance.shuffle(amounts)
        return ("01/03", chance.choice(["Rent", "Salary March"]), *amounts, "1,100.00")

    return [row() for _ in range(count)]


@pytest.mark.parametrize(("headings", "amounts"), [*product((0, 0.5, 1), [1]), (0, 0), (0.5, 0)])
def test_an_amount_stays_under_its_heading_however_they_are_aligned(headings, amounts):
    chance = random.Random(0)
    for _ in range(25):
        rows = [HEADING, *statement(chance, chance.randint(1, 5))]
        drawn = table(rows, lambda y, x: (x > 1) * amounts if y else headings)
        assert read(drawn) == written(rows)


def test_a_table_keeps_its_columns_on_a_page_with_no_heading():
    credit, debit = ("01/03", "Pay", "", "9.00", "9.00"), ("02/03", "Fee", "4.00", "", "5.00")
    pages = [HEADING, credit], [credit], [debit, credit]
    drawn = (table(rows, lambda y, x: 0) for rows in pages)
    assert read(*drawn) == "\n\f\n".join(map(written, pages))


@pytest.mark.parametrize("money", ["{}", "USD {}", "{} kr", "R {}", "{} CR", "${}"])
@pytest.mark.parametrize("headings", [0, 0.5, 1])
def test_a_statement_keeps_its_columns_under_a_page_s_header(money, headings):
    chance, header = random.Random(1), block(30, "Bank", top=730) + block(240, "No 7", top=730)
    header += block(470, "Page 1", top=730)
    rows = [(*row[:2], *(c and money.format(c) for c in row[2:])) for row in statement(chance, 9)]
    pages = [HEADING, *rows[:6]], rows[6:]
    drawn = [
        table(each, lambda y, x, e=each: headings if e[y] is HEADING else x > 1) for each in pages
    ]
    texts = ("Bank\tNo 7\tPage 1\n" + written(each) for each in pages)
    assert read(*(header + each for each in drawn)) == "\n\f\n".join(texts)


@pytest.mark.parametrize(
    "rows",
    [
        [("", "2030", "2029"), ("Sales", "12,000", "11,000"), ("Other", "", "300")],
        [("Client", "1-30", "31-60", "90+"), ("Acme", "", "5.00", ""), ("Bolt", "7.00", "", "")],
    ],
)
def test_years_and_ranges_are_headings(rows):
    assert read(table(rows, lambda y, x: x and y and 1)) == written(rows)


def test_a_sign_at_the_edge_of_a_cell_joins_its_amount():
    cells = [(30, 700, "Text"), (130, 700, "Debit"), (230, 700, "Credit")]
    cells += [(30, 686, "Rent"), (130, 686, "$"), (190, 686, "900.00")]
    assert read(b"".join(put(*cell) for cell in cells)) == "Text\tDebit\tCredit\nRent\t$900.00"


def test_wrapped_headings_keep_their_columns():
    rows = [("01/03", "Pay", "", "9.00", "9.00"), ("02/03", "Fee", "4.00", "", "5.00")]
    headings = block(30, "Date") + block(130, "Text") + block(230, "Paid", "out")
    drawn = headings + block(330, "Paid", "in") + block(430, "Balance")
    assert read(drawn + table(rows, lambda y, x: 0, top=670)) == (
        "Date\tText\tPaid\n\t\tout\n\t\t\tPaid\n\t\t\tin\n\t\t\t\tBalance\n" + written(rows)
    )


PROSE = "the tenant shall pay a deposit of", "which is held by the agent and", "is returned in full"


@pytest.mark.parametrize(
    ("blocks", "text"),
    [
        (
            [("Account", "Sort code"), ("Subtotal", "Total"), ("100.00", "120.00")],
            "Account\tSubtotal\t100.00\nSort code\tTotal\t120.00",
        ),
        (
            [PROSE, ("Net", "Tax", "Total"), ("100", "20", "120")],
            "\n".join([*PROSE, "Net\t100", "Tax\t20", "Total\t120"]),
        ),
        ([("Name", "Firm", "Town"), ("Ann Lee", "", "Leeds")], "Name\tAnn Lee\nFirm\nTown\tLeeds"),
        ([("Name:", "Town:"), ("Ann Lee", "Leeds")], "Name:\tAnn Lee\nTown:\tLeeds"),
        ([("Acme", "High Street", "Leeds", "England"), ("Invoice", "20417", "Client", "88")], None),
        ([PROSE, ("the monthly rent is a sum of", "1,200.00", "and it is due on the first")], None),
    ],
)
def test_columns_that_are_drawn_apart_are_joined_only_if_they_are_values(blocks, text):
    drawn = b"".join(block(30 + 200 * x, *lines) for x, lines in enumerate(blocks))
    assert read(drawn) == (text or "\n".join(line for lines in blocks for line in lines))


def test_figures_a_little_off_their_labels_line_join_it():
    drawn = block(30, "Net", "Tax", "Total") + block(200, "100", "", "100", top=702.5)
    assert read(drawn) == "Net\t100\nTax\nTotal\t100"


def test_words_that_are_typed_onto_a_blank_take_its_place():
    drawn = block(30, "Pay __________ euros", "to ____________, or ______")
    assert read(drawn + put(55, 701, "1250") + put(45, 687, "Ann Lee")) == (
        "Pay 1250 euros\nto Ann Lee , or ______"
    )


def turned(degrees, commands):
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return b"q %.3f %.3f %.3f %.3f 300 420 cm\n%bQ\n" % (cos, sin, -sin, cos, commands)


@pytest.mark.parametrize("shown", [0, 90, 180, 270])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_turned_text_is_read_as_level_text_is(degrees, shown):
    rows = [("Text", "Debit", "Credit"), ("Rent", "", "12,345.67")]
    letters = b"".join(put(30 + 5.56 * at, 40, each) for at, each in enumerate("20417"))
    drawn = turned(degrees, table(rows, lambda y, x: 0, top=90) + letters)
    data = pdf(drawn, change=lambda writer: writer.pages[0].rotate(shown))
    assert text_of(data) == written(rows) + "\n20417"


@pytest.mark.parametrize("degrees", [40, 90, 270])
def test_text_in_another_direction_follows_the_page(degrees):
    drawn = put(30, 440, "The total is") + turned(degrees, put(0, 0, "GB 12345"))
    assert read(drawn + put(30, 426, "1,250.00")) == "The total is\n1,250.00\nGB 12345"


@pytest.mark.parametrize(
    ("commands", "text"),
    [
        (b"($450.) Tj /Plain 6 Tf 4 Ts (12) Tj", "$450. 12"),
        (b"(4.7 million) Tj /Plain 6 Tf 4 Ts (2) Tj", "4.7 million 2"),
        (b"(45 m) Tj /Plain 6 Tf 4 Ts (2) Tj", "45 m2"),
        (b"($19) Tj /Plain 6 Tf (99) Tj", "$19 99"),
        (b"($19.) Tj /Plain 6 Tf (99) Tj", "$19.99"),
        (b"[(1) -250 (,) -250 (2) -250 (5) -250 (0) -250 (0)] TJ", "1,2500"),
        (b"[(P) -250 (A) -250 (I) -250 (D) -800 (U) -250 (P)] TJ", "PAID UP"),
        (b"[(A) -250 (B) -250 (A) -250 (C) -250 (12) -250 (9)] TJ", "A B A C 12 9"),
        (b"[(as) -250 (a) -250 (L3) -250 (by) -250 (OS)] TJ", "as a L3 by OS"),
        (b"[(1) -250 (2) -250 (5) -250 (0)] TJ", "1 2 5 0"),
    ],
)
def test_a_word_is_split_only_where_it_is_shown_apart(commands, text):
    assert read(b"BT /Plain 10 Tf 30 700 Td %b ET" % commands) == text


def test_a_row_that_is_drawn_twice_is_read_once():
    cells = ["a", "b", "c", "d", "e", "f", "1", "1", "1,100.00"]
    drawn = (put(30 + 40 * x + off, 700, text) for off in (0, 0.3) for x, text in enumerate(cells))
    assert read(b"".join(drawn)) == "\t".join(cells)


def test_text_that_was_painted_over_is_marked_as_struck():
    paint, old, label = b"q 1 g 148 695 60 16 re f Q\n", put(150, 700, "1,100"), put(30, 700, "Sum")
    assert read(label + old + paint + put(150, 700, "1,900")) == "Sum\t~~1,100~~ 1,900"
    assert read(label + paint + old) == "Sum\t1,100"
    assert read(label + old + b"q 0 0 9 9 re W n " + paint + b"Q") == "Sum\t1,100"


def test_a_ligature_of_lam_and_alef_keeps_its_order():
    def add_font(writer):
        with_hebrew(writer)
        font = writer.pages[0]["/Resources"]["/Font"]["/Hebrew"]
        (names := StreamObject()).set_data(
            b"3 beginbfchar <41> <06440627> <42> <0645> <43> <0633> endbfchar"
        )
        font.update(pdf_object({"/ToUnicode": writer._add_object(names)}))

    assert text_of(pdf(put(9, 90, "BAC", font="Hebrew"), change=add_font)) == "سلام"


def test_a_field_shows_its_value_beside_its_label():
    choice = {"/Subtype": "/Widget", "/FT": "/Ch", "/Opt": [["1", "Oak"], ["2", "Elm"], "Ash"]}
    button = {"/Subtype": "/Widget", "/FT": "/Btn", "/AS": "/Off"}
    data = annotated(
        FIELD | {"/T": "f1", "/V": "41000", "/Rect": [200, 15, 260, 33]},
        button | {"/T": "Paid", "/Rect": [5, 18, 15, 28]},
        button | {"/T": "Late"},
        FIELD | {"/T": "Heating", "/V": "Off"},
        choice | {"/T": "Wood", "/V": "2"},
        choice | {"/T": "Woods", "/V": ["1", "Ash"], "/Ff": 1 << 21},
    )
    assert text_of(data) == "[ ]\tTotal 12\tf1: 41000\nHeating: Off\nWood: Elm\nWoods: Oak; Ash"


def test_the_index_of_a_decrypted_copy_is_not_checked():
    stream = b"1 0 obj <</Type /%b /Filter /FlateDecode /Length 4>> stream\nabcd endstream endobj"
    assert has_corrupt_stream(stream % b"XObject") and not has_corrupt_stream(stream % b"XRef")


def test_a_row_of_fields_stands_under_its_labels():
    def add(writer):
        fields = [
            FIELD | {"/T": "a", "/V": "12", "/Rect": [x, 675, x + 60, 692]} for x in (30, 230)
        ]
        added = [writer._add_object(pdf_object(each)) for each in fields]
        writer.pages[0].update(pdf_object({"/Annots": added}))
        writer.root_object.update(pdf_object({"/AcroForm": {"/Fields": added}}))

    drawn = table([("Miles", "Meals", "Hotel")], lambda y, x: 0) + block(30, "End", top=600)
    assert text_of(pdf(drawn, change=add)) == "Miles\tMeals\tHotel\na: 12\t\ta: 12\nEnd"
