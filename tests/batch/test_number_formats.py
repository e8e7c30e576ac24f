"""A workbook's number has the signs, text and zeros that its format shows, and all its digits."""

import openpyxl
import pytest

from handrail.batch._documents.document import File
from handrail.batch._documents.office import read_office
from tests.batch.documents import saved

ACCOUNTS = '_($* #,##0.00_);_($* (#,##0.00);_($* "-"??_);_(@_)'
PHONE = "[<=9999999]###-####;(###) ###-####"
SHOWN = [
    (1250.5, "-#,##0.00", "-1250.50"),
    (1250.5, '"-"€#,##0.00', "-€1250.50"),
    (1250.5, "(#,##0.00)", "(1250.50)"),
    (-5, "-0;0", "5"),
    (-5, "0;[Red]0", "-5"),
    (-5, "0.00_-;0.00-", "-5"),
    (-5, '0" (net)"', "-5 (net)"),
    (-5, '"Owed "0;"Credit "0', "Credit -5"),
    (-0.05, "+0%;-0%", "-5%"),
    (-3, ACCOUNTS, "-$3.00"),
    (0, ACCOUNTS, "$0.00"),
    (0, '0.00;-0.00;"–"', "0"),
    (1, '"Yes";;"No"', "Yes"),
    (0, '"Yes";;"No"', "No"),
    (0, '0" CR";0" DR";"nil"', "nil"),
    (7, ";;;", "7"),
    (7, "@", "7"),
    (-7, '0" kg";@', "-7 kg"),
    (612345678, '0#" "##" "##" "##" "##', "06 12 34 56 78"),
    (42, '"INV-"####', "INV-42"),
    (1234567, PHONE, "123-4567"),
    (5551234567, PHONE, "(555) 123-4567"),
    (1234, PHONE, "1234"),
    (1234567, '"₹"##\\,##\\,##0.00', "₹1234567.00"),
    (1234567, "# ##0.00", "1234567"),
    (1500, '[>=1000000]0.0,,"M";[>=1000]0.0,"K";0', "1.5K"),
    (1250000, "#,##0,", "1250000"),
    (12.345, "0.00 \\F\\r.", "12.345 Fr."),
    (0.5, "$.00", "$0.50"),
    (1.5, '# ?/8" in"', "1.5 in"),
    (1500, '0.0E+00" Pa"', "1500.0 Pa"),
    (1.5625, "[h]:mm", "37:30"),
    (1.5625, "[h]:mm:ss", "37:30:00"),
    (1.5625, "[mm]:ss", "2250:00"),
    (-0.0625, "[h]:mm", "-1:30"),
    (90.5 / 86400, "[h]:mm", "0:01:30.5"),
]


@pytest.mark.parametrize(("number", "number_format", "text"), SHOWN)
def test_a_number_is_as_its_format_shows_it(number, number_format, text):
    book = openpyxl.Workbook()
    book.active["A1"] = number
    book.active["A1"].number_format = number_format
    assert list(read_office(File("a", saved(book)))) == [f"[Sheet: Sheet]\n{text}"]
