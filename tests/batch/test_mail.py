"""A mail's headers, folded lines and pictures are read as a mail program shows them."""

from base64 import b64encode

import pytest

from handrail.batch._documents.document import Document, File
from handrail.batch._documents.formats import sections_of
from tests.batch.documents import mail


def text_of(data):
    return Document(list(sections_of(File("a.eml", data)))).whole_text()


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("iso-8859-8-i", "iso8859-8", "חשבונית"),
        ("windows-874", "cp874", "ใบแจ้งหนี้"),
        ("GB2312", "gbk", "朱镕基"),
        ("iso-8859-1*de", "cp1252", "€120"),
        ("utf-8", "utf-8", "M\ufffdller"),
        ("iso-2022-kr", "iso2022_kr", "청구서"),
    ],
)
def test_headers_and_file_names_are_read_in_the_charsets_of_bodies(label, codec, text):
    word = f"=?{label}?B?{b64encode(text.encode(codec)).decode()}?="
    headers = f'Subject: {word}\n {word}\nContent-Disposition: attachment; filename="{word}.txt"'
    found = text_of(f"{headers}\n\nx".encode())
    assert found == f"Subject: {text}{text}\n\n\x1c[Attachment: {text}.txt]\nx"


def test_a_header_with_no_charset_has_that_of_the_body():
    data = b"Subject: M\xfcller\nContent-Type: text/plain; charset=latin1\n\nx"
    assert text_of(data) == "Subject: Müller\n\nx"


@pytest.mark.parametrize("subject", [b"M\xfcller", b"=?utf-8?Q?M=FCller?=", b"=?odd?Q?M=FCller?="])
def test_a_header_that_would_lose_letters_fails_its_row(subject):
    assert "not valid in" in text_of(b"Subject: %b\n\nx" % subject).message


@pytest.mark.parametrize(
    ("delsp", "body", "text"),
    [
        ("yes", "> is 1  \n> 250 and Donau \n> dampf", "> is 1 250 and Donaudampf"),
        ("no", ">> is 1 \n>> 250\n>\nok", ">> is 1 250\n>\nok"),
        ("yes", "> 12 \n50 \n>> 7", "> 12\n50\n>> 7"),
        ("yes", "a  \n > 5 \n-- \nAnn", "a > 5\n-- \nAnn"),
    ],
)
def test_flowed_lines_are_joined_within_their_quote(delsp, body, text):
    header = f"Content-Type: text/plain; format=flowed; delsp={delsp}"
    assert text_of(f"{header}\n\n{body}".encode()) == text


@pytest.mark.parametrize(
    ("link", "size", "is_logo"),
    [("a%40b", 900, True), ("a@bc", 900, False), ("a@b", 90_000, False)],
)
def test_a_small_attached_picture_is_a_logo_only_if_the_body_shows_it(link, size, is_logo):
    message = mail("Pay", f'Pay<img src="cid:{link}">')
    message.add_attachment(bytes(size), "image", "png", cid="<a@b>", filename="a.png")
    found = text_of(message.as_bytes())
    if is_logo:
        assert found.endswith("[Picture not read: a.png]")
    else:
        assert "attachment a.png: an image" in found.message
