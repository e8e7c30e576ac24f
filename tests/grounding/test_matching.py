"""Which spellings hold a value, and which near misses do not."""

import json
import random
import runpy
import tracemalloc
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated

import pytest
from babel.dates import format_date

from handrail import Contract, Grounded
from handrail._grounding import words
from handrail._grounding.source import Source
from tests.support import ROOT

KEEP = Grounded(otherwise="keep")
CONTRACTS = {k: Contract(Annotated[k, KEEP]) for k in (str, Decimal, date, time, datetime)}


def found(kind, value, source):
    span = CONTRACTS[kind].validate(value, source=source).meta.evidence[()]
    return span and source[slice(*span)]


def check(kind, marked, right, wrong):
    """The evidence of each right value is the part between the marks « and », if there are any."""
    source = marked.replace("«", "").replace("»", "")
    for value in filter(None, right.split("|")):
        evidence = found(kind, value, source)
        assert evidence, value
        assert "«" not in marked or f"«{evidence}»" in marked
    for value in filter(None, wrong.split("|")):
        assert not found(kind, value, source), value


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("at «12 Rue de\r\n  l’Église», Paris", "12 rue de l'eglise", "13 rue de l'eglise|2 Rue"),
        ("😀 «Große Straße»", "GROSSE STRASSE", "Gross|Strass"),
        ("«Cafe\u0301 ﬁve» «Łódź»", "café five|lodz", "caf"),
        ("«inter-\nnational» «co\u00adoperate»", "international|cooperate", "national|operate"),
        ("«Press #\ufe0f\u20e3 now»", "press #\ufe0f\u20e3 now|press now", "press 1 now"),
        ("«ACME, Inc.» «A C E»", "Acme Inc.|ace", "Acme Incorporated|cm"),
        ("«INV-2031-004»", "inv 2031 004|INV2031004", "INV-2031|INV-2031-04|004|INV-2031-005"),
        ("«AB1234C»", "AB 1234 C", "1234|AB1234|AB123"),
        ("«(020) 7946 0958»", "(0207) 946-0958", "020 7946 095"),
        ("«EUR»«12.50» 1-23 990", "EUR|12,50", "1250|1.250|12|50|12-3|9.90"),
        (
            "«big.jo@mail.example.org».",
            "Big.Jo@mail.example.org",
            "jo@mail.example.org|big.jo@mail.example",
        ),
        ("請求元は«東京商事»です。«ｶﾞｽ»", "東京商事|ガス", "東京工事|カス"),
        ("«서울»에서 ไป«กรุงเทพ»แล้ว «काम»", "서울|กรุงเทพ|काम", "서우|กรงเทพ|कम|क"),
        ("«ＡＢ１２» «١٢٣» 5 «€»", "ab12|123|€", "$| |-"),
        ("«_adm@x.org» «+49170@x.org» bo@x.org", "_adm@x.org|+49170@x.org", "_bo@x.org"),
        ("«o\u02bcneil@x.org»", "o'neil@x.org|o\u02bcneil@x.org", "o.neil@x.org"),
        ("To «ann.lee@x.org»,", "Ann.Lee@x.org|<ann.lee@x.org>.", "annlee@x.org|ann_lee@x.org"),
        ("«ann\\_lee @ exam-\nple.org»", "ann_lee@example.org", "ann-lee@example.org"),
        ("Nº«0123» n.º«456» Nr«4711»", "0123|456|4711", "012|711"),
        ("«1/12/2031» «192.168.1.20»", "1/12/2031|192.168.1.20", "11/2/2031|192.168.12.0"),
        ("«10:00»-«11:30» «1.9.2031»-«30.9.2031»", "10:00|11:30|1.9.2031|30.9.2031", "10|00|2031"),
        ("«2031-06-05»T«10:15» 12T30", "2031-06-05|10:15", "2031-06|12|30"),
        ("«PO-77-X» «3f-11-a3» «B-12»-bound", "PO-77-X|3f-11-a3|B-12", "PO-77|3f-11"),
        ("a,1042,foo\n7,1043,2,9", "1042|1043", "104"),
    ],
)
def test_strings(source, right, wrong):
    check(str, source, right, wrong)


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("$«1,250.00»", "1250", "1|250|1.25|125|125000|-1250|0"),
        ("«1.250,50» €", "1250.5", "1250|1.25|250.5|50"),
        ("CHF «1'250.5» «2\u202f500,75» «3 400,10»", "1250.5|2500.75|3400.1", "500.75|2|250.5"),
        ("Rs.«12,34,567.89» RM«9.90» TOTAL«4.20»", "1234567.89|9.9|4.2", "34567.89|0.12"),
        ("«1 250,00» or «12 500» € or «7 000»", "1250|12500|7000", "250|1|500|12|7|0"),
        ("«5» «250,00» «1.250,00»", "5|250|1250", ""),
        ("1,250", "1250|1.25", "250"),
        ("1,250 and 3.50", "1250", "1.25"),
        ("«2» «250.00» «.5» «007» «0.125»", "2|250|0.5|7|0.125", "5|125"),
        ("«3»x«4.50» «5»kg x«6» A12 77B3 v1.2.9", "3|4.5|5|6", "12|77|1.2|2.9|9"),
        ("sizes «8»,«9»,«10».", "8|9|10", "8.9|9.1"),
        ("balance «-$40.00», «−7» and EUR«-2.5»", "-40|-7", "40|7|2.5"),
        ("(40.00)\n7.00-\n9.00 CR", "-40|-7|-9|9", "40|7"),
        ("8.10DR Balance-25.10", "8.1|-8.1|25.1|-25.1", ""),
        ("«12€50» VAT«20»% n.º«456» «1½»", "12.5|20|456|1.5", "1250|0.5"),
        ("«1001»,2031-06-05 «17»,14:30", "1001|17", "1001.2031|17.14"),
        ("$ «1, 250. 00» or «2 ,100.75»", "1250|2100.75", "1260"),
        (
            "«3万5,000»円 «1億2000万» «2만 5천»원 «1,5 Mio»",
            "35000|120000000|25000|1500000",
            "3500|5000|30000",
        ),
        ("pages 10-12, ref A-5, 3 - 4", "10|12|4", "-12|-5|5|-10|-4"),
        ("«12. 50» and «1,\n250.00»", "12.5|1250", ""),
        ("1.2 million, 5k, 15%, 3万, 2e3", "1200000|5000|0.15|15|30000|2000", "1.5"),
        ("«Twelve», «twenty-one», «thirty second»", "12|21|32", "20|1|2|30"),
        ("«one thousand four hundred and seventy» bucks", "1470", "1000|400|70|1|4"),
        (
            "«a hundred» or «two hundred», «half a dozen», «minus two point five»",
            "100|200|6|-2.5",
            "2",
        ),
        ("someone often attends «sixteen» «１２３»", "16|123", "1|10|6"),
        (
            "«12345678901234567890.123456789012»",
            "12345678901234567890.123456789012",
            "12345678901234567890.123456789013",
        ),
    ],
)
def test_numbers(source, right, wrong):
    check(Decimal, source, right, wrong)


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("sold for $«4.7 million».", "4700000", "4.7"),
        ("«2,5 Millionen» Euro, «3 mil millones», «7 млн» руб.", "2500000|3e9|7e6", "2.5|3|3000|7"),
        ("«1,2 mld» zł, «4 mil» reais, «6 de milioane» lei", "1.2e9|4000|6e6", "1.2|4|6"),
        ("«2 tỷ» đồng, «३ करोड़» रुपये, «5 مليون»", "2e9|3e7|5e6", "2|3|5"),
        ("«3千500万»円 «2百万»円 «4兆»円", "35e6|2e6|4e12", "3|500|2|200|4"),
        ("«1 milyon 250 bin» TL, «3 lakh crore»", "1250000|3e12", "1e6|250|250000|3"),
        (
            "£5m, $6bn, €7k, 8 M€, 9 MSEK, 75 USD million",
            "5e6|6e9|7e3|8e6|9e6|75e6",
            "5|6|7|8|9|75",
        ),
        ("hose 5 m long, 6m wide, 7 min, 8 mm, 2 mile", "5|6|7|8|2", "5e6|6e6|7e3|8e6|2e3"),
        ("5 bin bags, a $20 bill, 3.99 T, 4K screen, 6千克", "5|20|3.99|4|6", ""),
        ("$1.2B, $4.7\nmillion, 2 bin dolar, 5十万", "1.2e9|4.7e6|2000|5e5", "1.2|4.7|2|5"),
        ("**$85.1** million, 7 *billion*", "85.1e6|7e9", "85.1|7"),
        ("das ist 1 Billion", "1e12", "1e9"),
        ("sold in millions of homes by 7 shops", "7", "7e6"),
        ("Saldo 12,50 €-\nref 2031/0042", "-12.5", "12.5|2031|42"),
        ("$4.7 million², 5 bn¹, $6m¹ and €12m²", "4.7e6|5e9|6e6|12", "4.7|5|6|12e6"),
        ("between $3 and $4 million", "3e6|4e6", "4"),
        ("half a million; one and a half million", "500000|1500000", "1e6|1.5"),
        ("$(1.2) million and ($3.4 billion)\n", "-1.2e6|-3.4e9", "1.2e6|3.4e9|-1.2"),
        ("(in millions)\nSales\t$812.4\t(9.5)\t15%", "812.4|812.4e6|-9.5e6", "812.4e3|15e6|9.5e6"),
        ("(in millions)\nSales of $4 billion", "4e9", "4e15|4e6|4"),
        ("Sales 7\n\f\nin Tsd. €\nCosts 8", "7|8000", "7000"),
        ("thousands of people paid 7", "7", "7000"),
    ],
)
def test_scales(source, right, wrong):
    check(Decimal, source, right, wrong)


@pytest.mark.parametrize(
    "heading",
    [
        *("(In thousands, except per share)", "$'000", "RMB’000", "(000s)", "TEUR", "k€", "£000"),
        *("en miles de euros", "(en milliers d'euros)", "Thousands of U.S. dollars", "単位：千円"),
        *("в тыс. руб.", "w tys. zł", "USDk"),
    ],
)
def test_a_heading_allows_both_readings(heading):
    check(Decimal, f"{heading}\nSales\t812", "812|812000", "812000000")


def test_a_field_has_its_own_scale():
    millions = Contract({"type": "number", "x-grounded": {"scale": 1_000_000}})
    for source in ("$4.7 million", "4,700,000", "(in millions) 4.7", "$'000\t4,700"):
        assert millions.validate(4.7, source=source) and not millions.validate(4.7e6, source=source)
    assert not millions.validate(4.7, source="$4.7 billion, or $4.70 each")
    assert Contract(Annotated[int, Grounded(scale=0.01)]).validate(1250, source="€12,50")


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("Sales\t9,400\nNet\t$«(7,215)»\t«(8)»\t«(3.5)%»", "-7215|-8|-3.5", "7215|8|3.5"),
        ("a loss of (9,166) in the year\nRebate ($5.00)", "-9166|-5", "9166|5"),
        ("a flow of negative $5, $20 minus $7\n| Net | **(966)** |", "-5|7|-7|-966", "5|966"),
        ("twelve (12) months, one thousand dollars ($1,000)", "12|1000", "-12|-1000"),
        ("the fee ($500) is due\nVAT (20%)\t4.00\nGuests (2)", "500|20|2", ""),
        ("Discount (15%)-$84.00\n-40.00\nx △7", "-84|-40|-7", "84|40|7"),
        ("-40 chairs, 5- and 10-year terms, EUR 50,-", "40|5|10|50", "-50|-10"),
        ("Sales were $64,318 against $1,204,550.", "64318", "64.318"),
        ("Summe 1.250 €, davon 19,50 € und 2,125 kg, Abschnitt 3.2", "1250|2.125", "1.25|2125"),
        ("1.250 kg at 3.50", "1.25", "1250"),
        ("1.250 € am 05.06.2031 um 14.30 Uhr", "1250", ""),
        ("Delivered 2031-07-19 at 14:30, or 21. 08. 2032", "", "2031|7|19|14|30|21|8|2032"),
        ("due 23 May 2033 or June 24, 2034 or 2035年9月26日", "", "23|2033|24|2034|2035|9|26"),
        ("INV-2031-004 PO/7781 A-5 order_66 555-123-4567", "", "2031|4|7781|5|66|555|4567"),
        (
            "No. 4711, #815, 10-year, 9/day, 2019/20, Qty:3, 12 may go",
            "4711|815|10|9|2019|3|12",
            "",
        ),
        ("«1 1/2» hours, «3/4» inch, «2-5/8» in, «7⅛»", "1.5|0.75|2.625|7.125", "1|2|3|4|5|8|7"),
        ("item,qty,price\nlamp,3,149.90\nmat,2,50", "3|149.9|2|50", "3149.9|2.5"),
        ('a,"b, c",1\r\nd,"1,250.00",7', "1250|7", "250"),
    ],
)
def test_signs_marks_and_codes(source, right, wrong):
    check(Decimal, source, right, wrong)


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("Blood group: «B-»", "B-", "B+|B"),
        ("knows «C++» and «F#»", "C++|F#", "C|C#|F"),
        ("Adjustment: -€75.00", "-€75.00|-75.00", "$75.00|€75.00|75.00|-$75.00"),
        ("Total 75,00 € or 15%", "€75.00|75,00|15|Total 75.00", "$75.00|-75,00|15€|75,00%"),
        ("Take 1-5 mg, or <2 g", "1-5 mg|1 - 5 mg|<2 g", "1.5 mg|1/5 mg|2 g|>2 g"),
        ("non-refundable, sugar-free, 非課税", "nonrefundable|sugar free", "refundable|sugar|課税"),
        ("-2 lamps\n>3 desks\nin- and outdoor, co-\nop", "2 lamps|3 desks|in and outdoor|coop", ""),
        ("keep the garden\n\n7\n\f\nand the paths", "the garden and the paths", "garden paths"),
        ("the garden\nPage 7 of 9\nand paths", "garden and paths|Page 7 of 9", ""),
        ("Lease 1\nkeep the\n\fLease 2\ngarden\n\f", "keep the garden", ""),
        ("pay within\n\n30\n\ndays", "within 30 days", "within days"),
    ],
)
def test_symbols_prefixes_and_pages(source, right, wrong):
    check(str, source, right, wrong)


def test_a_logo_at_the_end_of_a_page_does_not_interrupt_a_sentence():
    check(str, "the brass\n7\n[Picture not read]\n\f\nhinge broke", "brass hinge", "brass broke")


@pytest.mark.parametrize(
    "locale", ["pl", "ru", "el", "tr", "fi", "hu", "cs", "lt", "ca", "he", "hi", "ar", "vi", "id"]
)
def test_month_names_of_other_languages(locale):
    for month in range(1, 13):
        written = format_date(date(2031, month, 5), "long", locale)
        check(date, written, f"2031-{month:02}-05", f"2031-{month:02}-06|2032-{month:02}-05")


def test_the_words_of_cldr_are_those_that_babel_has():
    script = runpy.run_path(str(ROOT / "scripts" / "cldr_words.py"))
    assert json.loads(script["TARGET"].read_bytes()) == script["table"]()


def test_a_string_is_found_alike_by_scanning_and_by_the_sorted_words(monkeypatch):
    rng = random.Random(6)
    texts = ["".join(rng.choices(NOISE, k=400)) for _ in range(20)]
    trials = [(t, [t[at : at + rng.randint(1, 9)] for at in range(0, 400, 9)]) for t in texts]

    def mentions():
        return [list(map(Source(text).find_string, values)) for text, values in trials]

    scanned = mentions()
    monkeypatch.setattr(words, "_SCANS", 0)
    assert mentions() == scanned and sum(map(any, scanned)) == 20


@pytest.mark.parametrize(
    "written",
    [
        *("2031-06-25", "2031/6/25", "25.06.2031", "25. 6. 2031", "25-06-31", "6/25/31"),
        *("25 06 2031", "25/06/\n2031", "20310625", "25062031", "25_06_2031", "2031年6月25日"),
        *("25 June 2031", "25th of June, 2031", "25JUN31", "25-Jun-31", "25 Jun '31", "Jun-25-31"),
        *("June 25th, 2031", "Jun. 25 2031", "2031-Jun-25", "25. Juni 2031", "25 de junio de 2031"),
        *("twenty-fifth of June 2031", "25\r\nJune\r\n2031", "Jun 25 10:30:00 2031"),
        *("22-25 June 2031", "June 22-25, 2031"),
    ],
)
def test_dates(written):
    wrong = "2031-06-26|2031-07-25|2032-06-25|2031-06-05|2031-06-02|2031-06-20|2025-06-12"
    check(date, f"Room 12, «{written}» 10:30", "2031-06-25", wrong)


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("March 8th", "2019-03-08|2031-03-08", "2019-08-03"),
        ("on 5 June 12 guests, 3/4 or 7.8.", "2031-06-05|2031-04-03|2031-08-07", ""),
        ("12 ago 2031, 5/out/31, 1º set. 2031", "2031-08-12|2031-10-05|2031-09-01", "2030-10-05"),
        ("3 days ago 5 went out, 2 set menus", "", "2031-08-05|2031-09-02"),
        ("6 Jun 19.99\n8 Jun 25,00", "2031-06-06|2031-06-08", "2031-06-19|2031-06-25"),
        (
            "Tea 4.12\nJun 17 FUEL 3.10 Jun 19 TAXI",
            "2031-06-17|2031-06-19",
            "2017-06-12|2031-06-10",
        ),
        ("12 Jun 14 Jun TEA", "2031-06-12|2031-06-14", "2031-06-13"),
        ("Jun 17 Jun 18 FUEL", "2031-06-17|2031-06-18", "2031-06-19"),
        ("5 June\n12 July\n20 Main Street", "2031-06-05|2031-07-12", "2031-06-12|2031-07-20"),
        ("19 Jun 24HR GYM", "2031-06-19", "2031-06-24"),
        ("11-25 TEA on 06-07, pages 10-12", "2031-11-25|2031-06-07", "2031-10-12"),
        ("01-02-03-04 09:00-10:00", "", "2031-01-02|2031-03-04"),
        ("13.06. 14.06. 84,00 and 15.06. 2031", "2031-06-13|2031-06-14", "2030-06-15"),
        ("05 Mar 24", "2024-03-05", "2024-03-24|2031-03-05|2005-03-24"),
        ("03/04/2031", "2031-03-04|2031-04-03", "2030-03-04"),
        ("Issued 25/03/2031, due 03/04/2031", "2031-04-03", "2031-03-04"),
        ("Due (MM/DD/YYYY): 03/04/2031", "2031-03-04", "2031-04-03"),
        ("25/03/2031 03/25/2031 03/04/2031", "2031-04-03|2031-03-04", ""),
        ("01/03/2031-05/03/2031", "2031-03-01|2031-03-05", "2031-05-31"),
        ("2031-03-04T10:00:00Z", "2031-03-04", "2031-04-03"),
        ("10.3.4.31 June 2031", "", "2031-04-03|2004-03-10|2031-06-20|2031-06-01"),
    ],
)
def test_dates_with_several_readings(source, right, wrong):
    check(date, source, right, wrong)


@pytest.mark.parametrize("source", ["03/04/2031", "3.4.31", "3/4", "03042031"])
def test_order_of_day_and_month(source):
    for order, right, wrong in (
        ("dmy", "2031-04-03", "2031-03-04"),
        ("mdy", "2031-03-04", "2031-04-03"),
    ):
        contract = Contract(Annotated[date, Grounded(dates=order)])
        assert contract.validate(right, source=source)
        assert not contract.validate(wrong, source=source)
        assert contract.validate(wrong, source=wrong)


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("at «5:15 p.m».", "17:15", "05:15|17:00|15:00"),
        ("«17:15:42»", "17:15:42|17:15", "17:15:41|15:42|05:15"),
        ("«12 am», «noon», «7PM»", "00:00|12:00|19:00", "07:00"),
        ("«quarter to 12 in the morning»", "11:45", "12:00|23:45|12:15"),
        ("«half past nine at night», «evening 4»", "21:30|16:00", "09:30|21:00|04:00"),
        (
            "«14.30 Uhr» «09h05» «午後3時半» «ten thirty am»",
            "14:30|09:05|15:30|10:30",
            "03:30|10:00",
        ),
        ("7:30 or 08:30", "07:30|19:30|08:30", "20:30"),
        ("from 9 to 5 pm", "09:00|17:00", "16:51"),
        ("total 12.50 for 3, 08:00:00+02:00", "08:00", "12:50|03:00|02:00"),
        ("10:00-11:30", "10:00|11:30|10:00Z", ""),
        ("at 17:15 UTC+2", "17:15|17:15+02:00", "17:15Z|17:15-02:00"),
        ("9:30 pm GMT, 08:00+05:45", "21:30Z|08:00+05:45", "21:30+01:00|08:00+05:00"),
        ("2-4pm, 11-1pm, 10:15 - 11:45 PM", "14:00|16:00|11:00|13:00|22:15", "02:00|23:00|10:15"),
        ("2031-06-12 - 3pm", "15:00", "12:00"),
        ("à «14 h 30», Time: «16.05», kl. «09.10», alle 5", "14:30|16:05|09:10", "14:00|05:00"),
        ("2031-06-05,«14:36» «8時32分07秒»", "14:36|08:32:07", "08:32:08"),
        ("20310605T«143005»Z «0930» hrs, 1015 items", "14:30:05|09:30", "10:15"),
    ],
)
def test_times(source, right, wrong):
    check(time, source, right, wrong)


@pytest.mark.parametrize(
    ("offset", "texts"),
    [
        ("+02:00", " 17:15 (GMT + 02:00)| 17:15 UTC + 2| 17:15:00+02| 17:15 CEST (UTC+2)"),
        ("+02:00", " 17:15 +02:00| 17:15 GMT+0200 (CEST)|T17:15:00.123+0200| 17:15 +0200 UTC"),
        ("-05:00", "T17:15-05:00| 17:15 -0500| 17:15:00 -05:00| 17:15:00-05| 5:15 PM UTC-5."),
        ("+10:00", " 17:15:00 +1000| 17:15:00 +1000 (AEST)| 17:15+1000"),
        ("Z", " 17:15Z-18:15Z| 17:15 UTC-18:15 UTC| 5:15 p.m. UTC| 17:15 UTC-02:00 UTC"),
        ("Z", " 17:15Z-02:00Z| 17:15 GMT - 18:00| 17:15 UTC - 6 people| 5:15 pm GMT-6 pm"),
        (None, " 17:15:00 -1200.00 USD| 17:15 +1500.00| 17:15 +1000 points| 17:15:00 -1200 USD"),
        (None, " 17:15 z powodu| 17:15 z. B.| 17:15:00-18:00| 17:15-05:00| 17:15 GMT+5.5"),
        (None, " 17:15 (UTC 15:15)| 10:00 UTC, 17:15 local| 17:15:00-02:00:00"),
    ],
)
def test_a_time_must_have_the_offset_that_the_text_states(offset, texts):
    for text in texts.split("|"):
        for each in ("Z", "+02:00", "+10:00", "-05:00"):
            evidence = found(datetime, f"2031-06-05T17:15{each}", f"2031-06-05{text}")
            assert bool(evidence) == (offset in (each, None)), (text, each)


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("Date: «5 June 2031\nTime: 10:30»", "2031-06-05T10:30:00", "2031-06-05T10:31:00"),
        ("«2031-06-05T10:30:15»Z", "2031-06-05T10:30:15Z", "2031-06-06T10:30:15Z"),
        (
            "5 June 10:00\n6 June 12:00",
            "2031-06-05T10:00|2031-06-06T12:00",
            "2031-06-05T12:00|2031-06-06T10:00",
        ),
        ("3 pm on 5 June\n4 pm on 6 June", "2031-06-05T15:00|2031-06-06T16:00", "2031-06-05T16:00"),
        ("5 June 2031", "2031-06-05T00:00", "2031-06-05T09:00"),
        ("Thu, 5 Jun 2031 10:30:15 -0700", "2031-06-05T10:30:15-07:00", "2031-06-05T10:30:15Z"),
        ("2031-06-05T10:30:15Z", "2031-06-05T10:30:15+00:00", "2031-06-05T10:30:15+02:00"),
    ],
)
def test_dates_with_times(source, right, wrong):
    check(datetime, source, right, wrong)


@pytest.mark.parametrize(
    "around",
    [
        "Due:{}",
        "Due....{}",
        "due,{},no",
        "Day 1: {}",
        "_{}_",
        "日付:{}です",
        "7|{}|12",
        "{}: 12 items",
    ],
)
@pytest.mark.parametrize(
    ("kind", "spellings", "right", "wrong"),
    [
        (date, "5 June 2031|05.06.31|2031-06-05|20310605|5/6", "2031-06-05", "2031-06-15"),
        (time, "17:15|5.15pm|17h15|17.15 Uhr", "17:15:00", "01:17:00"),
        (Decimal, "1250.50|1,250.50|1 250,50", "1250.5", "250.5"),
    ],
)
def test_a_label_may_touch_its_value(kind, spellings, right, wrong, around):
    for written in spellings.split("|"):
        check(kind, around.format(written), right, wrong)


NOISE = [
    *"ab1209 .,-/:'()\n\r\u00a0\u0301\u00ad\ud800ßİ½²東年月日時€%e",
    "june",
    "one",
    "pm",
    "hundred",
    " to ",
    "٣",
    "°",
]


def test_value_planted_in_noise_is_found_and_its_neighbour_is_not():
    rng = random.Random(5)

    def noise():
        return "".join(rng.choices(NOISE, k=rng.randrange(30)))

    for _ in range(300):
        amount = Decimal(rng.randrange(10**6, 10**9)) / 100
        day = date(2031, 1, 1) + timedelta(rng.randrange(3000))
        code = f"Zq{rng.randrange(10**6)}"
        for kind, value, written, other in [
            (Decimal, amount, rng.choice([f"{amount:,.2f}", f"{amount:.2f}"]), amount + 1),
            (date, day, day.strftime(rng.choice(["%d.%m.%Y", "%b %d, %Y"])), None),
            (str, code, code.upper(), code[:-1]),
            (time, time(17, 43), "17:43", time(17, 44)),
            (datetime, datetime(2031, 7, 25, 17, 43), "25/07/2031 17:43", None),
        ]:
            source = f"{noise()} q; {written} ;q {noise()}"
            evidence = found(kind, str(value), source)
            assert evidence, (value, source)
            assert kind is date or evidence == written
            assert not (other and found(kind, str(other), source))
        source = noise()
        value = source.replace("\ud800", "")
        assert not value.strip() or found(str, value, value), value


def test_quotes_of_many_lengths_take_little_memory():
    rng, contract = random.Random(0), Contract(list[Annotated[str, Grounded()]])
    words = ["".join(rng.choices("abcdefgh", k=rng.randint(1, 8))) for _ in range(5000)]

    def peak(count):
        quotes = [" ".join(words[length : 2 * length]) for length in range(1, count + 1)]
        tracemalloc.start()
        result = contract.validate(quotes, source=" ".join(words))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert result.success
        return most

    assert peak(100) < 20 * len(" ".join(words))
