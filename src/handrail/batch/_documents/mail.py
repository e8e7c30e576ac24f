"""Reads mails: `.eml`, mailboxes, saved web pages and Outlook's `.msg`."""

from __future__ import annotations

import codecs
import email
import email.errors
import mimetypes
import re
from typing import Any
from urllib.parse import unquote

from handrail._core.errors import import_extra
from handrail._core.faults import Fault
from handrail.batch._documents import mail_headers
from handrail.batch._documents.document import PICTURE, File, Pieces, picture
from handrail.batch._documents.html import html_text, read_html

_NEXT_MAIL = re.compile(rb"^From \S.*\d\d:\d\d.*\n(?=[\w-]+:)", re.MULTILINE)
_CUT_OFF = (
    email.errors.InvalidBase64LengthDefect,
    email.errors.InvalidBase64PaddingDefect,
    email.errors.CloseBoundaryNotFoundDefect,
)
_NO_CONTENT = re.compile(r"application/(x-)?(pkcs7|pgp)-(signature|keys)|text/css|font/.*")
_CID = re.compile(rb"""\bcid:([^\s"'<>)]+)""", re.IGNORECASE)
# A smaller picture inside a mail's body is taken for a logo.
_LOGO_BYTES = 50_000
# Matches what only one version of a body may have: a link's address, or a picture's mark.
_ASIDE = re.compile(rf"(?<!\w)\w++://[^\s<>]++|{PICTURE.pattern}")
# Matches what mail programs write in plain text for emphasis, rules, bullets, quotes and pictures.
_PLAIN_MARKUP = re.compile(
    r"(?m)[*_|]|[-=]{3,}|^(?:> ?)++|^ *+[-•] (?!\d)|[<(\[]\0[>)\]]?|\0"
    r"|<(?:mailto|tel):[^<>]*+>|\[(?:image|cid):[^][]*+\]"
)
_OTHER_VERSION = "[The same mail in another format, whose text differs]"
_OUTLOOK_TO, _OUTLOOK_CC, _OUTLOOK_CONTENT_ID = 0x0E04, 0x0E03, 0x3712


def read_mail(file: File) -> Pieces:
    """Read one mail, or each mail of a mailbox."""
    data = file.data.removeprefix(codecs.BOM_UTF8).lstrip()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = file.decode().encode()
    for each in _NEXT_MAIL.split(data) if data.startswith(b"From ") else [data]:
        mail = email.message_from_bytes(each, policy=mail_headers.Policy())
        yield from _read_part(mail, file.encoding, _shown_ids(mail))


def _shown_ids(mail: Any) -> set[str]:
    """Return the Content-IDs that a mail's HTML refers to."""
    pages = (part for part in mail.walk() if part.get_content_type() == "text/html")
    links = (link for page in pages for link in _CID.findall(page.get_payload(decode=True)))
    return set(map(unquote, links))


def _read_part(part: Any, encoding: str | None, shown_ids: set[str]) -> Pieces:
    yield mail_headers.text_of(part, encoding)
    kind, data = part.get_content_type(), part.get_payload(decode=True)
    if any(isinstance(defect, _CUT_OFF) for defect in part.defects):
        yield Fault((), "syntax", "the mail is damaged: its body is cut off or garbled")
    elif kind.startswith("multipart/") and not part.is_multipart():
        yield Fault((), "syntax", "the mail is damaged: its parts have no boundary")
    elif kind == "multipart/alternative":
        versions = (_read_part(each, encoding, shown_ids) for each in part.iter_parts())
        yield from _distinct([list(each) for each in versions])
    elif part.is_multipart():
        for inner in part.get_payload():
            yield from _read_part(inner, encoding, shown_ids)
    elif kind in ("text/plain", "text/html") and not (part.is_attachment() or part.get_filename()):
        yield from _read_body(part, File("", data, part.get_content_charset(), encoding))
    elif not _NO_CONTENT.fullmatch(kind):
        name = part.get_filename() or "unnamed"
        if "." not in name:
            name += mimetypes.guess_extension(kind) or ""
        content_id = part.get("Content-ID", "").strip("<> ")
        is_inline = bool(content_id or part["Content-Location"]) and not part.is_attachment()
        file = File(name, data, part.get_content_charset())
        yield _attached(file, is_inline or content_id in shown_ids)


def _read_body(part: Any, body: File) -> Pieces:
    if part.get_content_subtype() == "html":
        yield from read_html(body)
    elif str(part.get_param("format")).lower() == "flowed":
        yield _unfolded(body.decode(), str(part.get_param("delsp")).lower() == "yes").strip()
    else:
        yield body.decode().strip()


def _unfolded(text: str, deletes_space: bool) -> str:
    """Join the lines of flowed text (RFC 3676), where a last space marks a line that goes on."""
    pieces: list[str] = []
    open_depth = None  # This is how deeply the last line is quoted, if it goes on.
    for line in text.split("\n"):
        depth = len(line) - len(line.lstrip(">"))
        content = line[depth:].removeprefix(" ")
        is_signature = content == "-- "
        if depth != open_depth or is_signature:
            pieces.append("\n" + ">" * depth + " " * bool(depth and content))
        goes_on = content.endswith(" ") and not is_signature
        pieces.append(content[:-1] if goes_on and deletes_space else content)
        open_depth = depth if goes_on else None
    return "".join(pieces)


def _attached(file: File, is_in_body: bool) -> File | str:
    is_image = (file.media_type or "").startswith("image/")
    is_logo = is_in_body and is_image and len(file.data) < _LOGO_BYTES
    return picture(file.name) if is_logo else file


def _distinct(versions: list[list[str | File | Fault]]) -> Pieces:
    """Yield each version of a body, except one that repeats an earlier one word for word.

    Versions should say the same, but one may be a stub, or still have a template's amount.
    """
    known: list[list[str]] = []
    asides: set[str] = set()
    for version in versions:
        text = "\n\n".join(piece for piece in version if isinstance(piece, str) and piece)
        words = re.findall(r"\w+|\S", _PLAIN_MARKUP.sub(" ", _ASIDE.sub("\0", text)).casefold())
        found = dict.fromkeys(_ASIDE.findall(text))
        if words and words not in known:
            yield from [_OTHER_VERSION] * bool(known)
            yield text
            known.append(words)
        else:
            yield "\n".join(each for each in found if each not in asides)
        asides.update(found)
        yield from (piece for piece in version if not isinstance(piece, str))


def read_outlook(file: File) -> Pieces:
    mail = import_extra("oxmsg", "office").Message.load(file.data)
    to, cc = map(mail.properties.str_prop_value, (_OUTLOOK_TO, _OUTLOOK_CC))
    sent = mail.message_headers
    values = mail.sender, sent.get("To", to), sent.get("Cc", cc), sent.get("Date", mail.sent_date)
    headers = zip(mail_headers.SHOWN, (*values, mail.subject), strict=True)
    yield "\n".join(mail_headers.line(h, str(v).strip("\0")) for h, v in headers if v)
    if mail.body is None and mail.html_body is None:
        yield Fault((), "type", "its body is only in RTF; save the mail as .eml")
    plain = (mail.body or "").replace("\r\n", "\n").strip("\0 \n")
    yield from _distinct([[html_text((mail.html_body or "").rstrip("\0"))], [plain]])
    for each in mail.attachments:
        name = (each.file_name or "unnamed").rstrip("\0")
        if each.file_bytes is None:
            reason = f"its attachment {name} is an Outlook item or a link; save the mail as .eml"
            yield Fault((), "type", reason)
        else:
            is_in_body = bool(each.properties.str_prop_value(_OUTLOOK_CONTENT_ID))
            yield _attached(File(name, each.file_bytes), is_in_body)
