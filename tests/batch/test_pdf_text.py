"""A PDF's words are in the order of reading, with struck and raised text told apart."""

import random

import pytest
from pypdf.generic import StreamObject

from handrail.batch._documents.document import File
from handrail.batch._documents.pdf import read_pdf
from tests.batch.documents import pdf, pdf_object, put


def text_of(data):
    return "".join(read_pdf(File("a.pdf", data)))


def line(shown, y=90):
    """Draw characters from left to right in 10-point type, 6 points apart. Capitals are Hebrew."""
    return put(9, y, shown.replace("(", r"\(").replace(")", r"\)"), font="Hebrew")


def hebrew(text):
    return text.translate({ord("A") + at: 0x5D0 + at for at in range(26)})


def with_hebrew(writer):
    names = [f"/uni{0x5D0 + at:04X}" for at in range(26)]
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Courier"}
    font |= {"/Encoding": {"/Differences": [ord("A"), *names]}, "/FirstChar": 32, "/LastChar": 126}
    font["/Widths"] = [600] * 95
    writer.pages[0]["/Resources"]["/Font"].update(pdf_object({"/Hebrew": font}))


@pytest.mark.parametrize(
    ("shown", "read"),
    [
        ("customer: IHG FED CBA paid 100", "customer: ABC DEF GHI paid 100"),
        ("at: HG FE ,12 DC BA end", "at: AB CD 12, EF GH end"),
        ("pay (FE DC) BA now", "pay AB (CD EF) now"),
        ("HG FE bank of america DC BA", "AB CD bank of america EF GH"),
        ("FE sa03 8000 0000 7519 DC BA", "AB CD sa03 8000 0000 7519 EF"),
        ("DC acme, inc. (usa) BA", "AB acme, inc. (usa) CD"),
        ("250.00- FE 15% DC 03-1234 BA", "AB 03-1234 CD 15% EF -250.00"),
        ("phone 15 pro :BA", "AB: phone 15 pro"),
        ("to: HGFE DCBA", "to: ABCD EFGH"),
    ],
)
def test_a_line_in_two_directions_is_in_the_order_of_reading(shown, read):
    assert text_of(pdf(line(shown), change=with_hebrew)) == hebrew(read)


def test_phrases_in_either_direction_keep_their_words_in_order():
    chance = random.Random(0)
    for _ in range(60):
        first = chance.randrange(2)
        phrases = [
            " ".join("".join(chance.choices(letters, k=3)) for _ in range(chance.randint(1, 4)))
            for letters in (("abcdef", "ABCDEF")[(first + at) % 2] for at in range(5))
        ]
        shown = [each[::-1] if each.isupper() else each for each in phrases]
        drawn = line(" ".join(shown[::-1] if first else shown))
        assert text_of(pdf(drawn, change=with_hebrew)) == hebrew(" ".join(phrases))


def test_figures_stay_under_a_heading_that_is_read_from_the_right():
    drawn = line("FE     DC     BA") + line("15     30     77", y=76)
    assert text_of(pdf(drawn, change=with_hebrew)) == hebrew("AB\tCD\tEF\n") + "77\t30\t15"


@pytest.mark.parametrize(
    ("spans", "read"),
    [
        ([(0, 4), (4, 7), (7, 12)], "~~pay 500 each~~ 57"),
        ([(13, 14)], "pay 500 each ~~5~~7"),
        ([(4, 5), (5, 7)], "pay ~~500~~ each 57"),
        ([(0, 40)], "pay 500 each 57"),
    ],
)
def test_struck_text_is_marked_however_its_line_is_divided(spans, read):
    strokes = b"".join(b"%d 92.5 %d .5 re f\n" % (9 + 6 * a, 6 * (b - a)) for a, b in spans)
    assert text_of(pdf(line("pay 500 each 57") + strokes, change=with_hebrew)) == read


def test_a_strike_out_annotation_marks_its_text():
    def strike(writer):
        mark = {"/Subtype": "/StrikeOut", "/Rect": [33, 87, 51, 99]}
        mark["/QuadPoints"] = [33, 99, 51, 99, 33, 87, 51, 87]
        writer.pages[0].update(pdf_object({"/Annots": [writer._add_object(pdf_object(mark))]}))
        with_hebrew(writer)

    assert text_of(pdf(line("pay 500 now"), change=strike)) == "pay ~~500~~ now"


def test_a_font_s_own_superscripts_are_set_apart():
    def add_font(writer):
        font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
        font["/Encoding"] = {"/Differences": [ord("3"), "/threesuperior"]}
        (names := StreamObject()).set_data(b"1 beginbfchar <33> <0033> endbfchar")
        font["/ToUnicode"] = writer._add_object(names)
        writer.pages[0]["/Resources"]["/Font"].update(pdf_object({"/Plain": font}))

    assert text_of(pdf(put(9, 90, "1233"), change=add_font)) == "12 33"


def test_inline_fractions_keep_their_place_in_the_line():
    drawn = b"".join(
        put(x, 90, "add") + put(x + 19, 94.5, n, 7) + put(x + 19, 86.5, "8", 7)
        for x, n in ((9, "1"), (34, "3"), (59, "5"))
    )
    assert text_of(pdf(drawn)).split() == ["add", "1", "8", "add", "3", "8", "add", "5", "8"]
