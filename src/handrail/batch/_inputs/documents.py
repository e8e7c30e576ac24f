"""Gets the text out of a document: plain text, HTML, a mail or a PDF."""

from __future__ import annotations

import codecs
import email
import email.errors
import email.policy
import io
import re
from collections.abc import Iterator
from email.message import EmailMessage
from html.parser import HTMLParser
from pathlib import PurePosixPath
from typing import Any

from handrail._core.errors import DefinitionError, import_extra
from handrail._core.faults import Fault, shorten
from handrail._core.messages import PDF, Attachment, media_type_of
from handrail.batch._inputs.rows import BadRow
from handrail.batch._inputs.text import codec

MAX_BYTES = 32 * 2**20
TOO_LARGE = Fault(
    (), "limit", f"larger than the limit of {MAX_BYTES >> 20} MiB, packed or unpacked"
)

_USE_FILE = "write {file} in the prompt, for a model that can see it"
_OTHER_FORMAT = "not text, Markdown, HTML, a mail (.eml) or a PDF; save it as one of those"
# `--encoding` would garble the folder's UTF-8 files, so converting the one file is advised first.
_UNDECODABLE = Fault(
    (),
    "syntax",
    "not valid in the job's encoding; save it as UTF-8, and use --retry-failed. "
    "Use --encoding cp1252 only if all the text files have that encoding",
)
# Office files, archives and RTF start with these bytes.
_OTHER_FORMATS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"{\\rtf")
_CUT_BASE64 = (email.errors.InvalidBase64LengthDefect, email.errors.InvalidBase64PaddingDefect)
_MAIL_HEADERS = ("From", "To", "Cc", "Date", "Subject")
_MAX_HEADER = 30_000
_CHARSET = re.compile(rb"<meta[^>]+charset\s*=\s*[\"']?([\w-]+)", re.IGNORECASE)
# Senders often name a smaller character set than the one they use. Each of these labels is read as
# its superset, as browsers and mail programs do. Python does not know the last five by these names.
_SUPERSETS = {
    **dict.fromkeys(("iso-8859-1", "iso8859-1", "latin1"), "cp1252"),
    **dict.fromkeys(("gb2312", "gbk"), "gb18030"),
    **dict.fromkeys(("euc-kr", "ks_c_5601-1987"), "cp949"),
    **dict.fromkeys(("shift_jis", "shift-jis"), "cp932"),
    "iso-2022-jp": "iso2022_jp_ext",
    "iso-8859-9": "cp1254",
    "big5": "cp950",
    "tis-620": "cp874",
    "windows-874": "cp874",
    "windows-31j": "cp932",
    "x-sjis": "cp932",
    "iso-8859-8-i": "iso8859_8",
    "unicode-1-1-utf-7": "utf-7",
}
_SAYS_NOTHING = ("us-ascii", "ascii", "unknown-8bit", "x-unknown")
_UNSEEN = {"script", "style", "template"}
_RAISED = {"sup", "sub"}
_BLOCK = re.compile(
    "p|div|br|hr|h[1-6]|li|[oud]l|d[td]|tr|table|caption|title|pre|blockquote|address|section"
    "|article|header|footer|aside|nav|main|figure|figcaption|form|fieldset|option|center|summary"
)


def text_of(name: str, data: bytes, encoding: str | None) -> str | Fault:
    """Return the text of a file, or the reason that it has none."""
    suffix = PurePosixPath(name).suffix.lower()
    try:
        if is_pdf(name):
            text = _pdf_text(data)
        elif _is_image(name):
            return Fault((), "type", f"an image has no text to read; {_USE_FILE}")
        elif data.startswith(b"%PDF-"):
            return Fault((), "type", "a PDF is read only if its name ends in .pdf")
        elif data.startswith(_OTHER_FORMATS):
            return Fault((), "type", _OTHER_FORMAT)
        elif suffix == ".eml":
            raw = data.removeprefix(codecs.BOM_UTF8).lstrip()
            mail = email.message_from_bytes(raw, policy=_MailPolicy())
            text = "\n\n".join(filter(None, _mail_text(mail, encoding)))
        elif suffix in (".html", ".htm", ".xhtml"):
            declared = _CHARSET.search(data[:4096])
            text = _html_text(_decode(data, declared[1].decode() if declared else None, encoding))
        else:
            text = _decode(data, None, encoding)
        text.encode()
    except BadRow as bad:
        return bad.fault
    except UnicodeError:
        return Fault((), "type", _OTHER_FORMAT) if b"\0" in data else _UNDECODABLE
    except DefinitionError:
        raise
    except Exception as error:  # A damaged file makes these parsers raise almost anything.
        return Fault((), "syntax", shorten(f"cannot be read as {suffix or 'text'}: {error}", 300))
    if "\0" in text:
        return Fault((), "type", _OTHER_FORMAT)
    return text if text.strip() else Fault((), "missing", "the file has no text")


def attachment_of(name: str, data: bytes) -> Attachment | None:
    """Return an image or a PDF as an attachment, and `None` for any other file."""
    if not (data and (is_pdf(name) or _is_image(name))):
        return None
    return Attachment.from_bytes(data, media_type_of(name) or PDF, PurePosixPath(name).name)


def is_pdf(name: str) -> bool:
    return name.lower().endswith(".pdf")


def _is_image(name: str) -> bool:
    return (media_type_of(name) or "").startswith("image/")


def _decode(data: bytes, declared: str | None, fallback: str | None) -> str:
    """Decode `data`, and turn every line ending into a newline.

    The encoding comes from a byte-order mark, or else from `declared`, or else from `fallback`.
    """
    if data.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        name = codec(None, data)
    elif declared and declared.lower() not in _SAYS_NOTHING:
        name = _SUPERSETS.get(declared.lower(), declared)
    else:
        name = codec(fallback, data)
    return io.TextIOWrapper(io.BytesIO(data), name).read()


class _HtmlText(HTMLParser):
    """Collects what a page shows, with a line for each block and a tab between cells."""

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._unseen: str | None = None
        self._preformatted = False
        self._follows_digit = self._changed_height = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in _UNSEEN and not self._unseen:
            self._unseen = tag
        self._preformatted |= tag == "pre"
        self._changed_height |= tag in _RAISED
        self.pieces.append("\n" if _BLOCK.fullmatch(tag) else "\t" * (tag in ("td", "th")))

    def handle_endtag(self, tag: str) -> None:
        if tag == self._unseen:
            self._unseen = None
        self._preformatted &= tag != "pre"
        self._changed_height |= tag in _RAISED
        self.pieces.append("\n" if _BLOCK.fullmatch(tag) else "")

    def handle_data(self, data: str) -> None:
        if self._unseen:
            return
        # Raised cents or a footnote's number must not join a number: 12<sup>50</sup> is not 1250.
        if self._changed_height and self._follows_digit and data[:1].isdecimal():
            self.pieces.append(" ")
        self._follows_digit, self._changed_height = data[-1:].isdecimal(), False
        self.pieces.append(data if self._preformatted else re.sub(r"\s+", " ", data))


def _html_text(html: str) -> str:
    parser = _HtmlText()
    # The extra tag flushes the pending text. `close` would too, but on older Pythons it takes
    # quadratic time in the number of unclosed tags.
    parser.feed(html + "<br>")
    lines = "".join(parser.pieces).split("\n")
    cells = (map(str.strip, line.split("\t")) for line in lines if line.strip())
    return "\n".join("\t".join(each).removeprefix("\t") for each in cells)


class _MailPolicy(email.policy.EmailPolicy):
    """Refuses a huge header, which `email` would take quadratic time to parse.

    The headers that are shown are read as plain text. Parsed as addresses, they would lose all that
    follows a semicolon, which is how Outlook separates them.
    """

    def header_fetch_parse(self, name: str, value: str) -> Any:
        if len(value) > _MAX_HEADER:
            raise BadRow(Fault((), "limit", f"its {name} has more than {_MAX_HEADER} characters"))
        return super().header_fetch_parse(
            "Subject" if name.title() in _MAIL_HEADERS else name, value
        )


def _mail_text(part: Any, encoding: str | None) -> Iterator[str]:
    """Yield the main headers and the body of a mail, and of each mail that it forwards."""
    yield "\n".join(f"{name}: {part[name]}" for name in _MAIL_HEADERS if part[name])
    if part.get_content_maintype() == "multipart" and not part.is_multipart():
        raise BadRow(Fault((), "syntax", "the mail is damaged: its parts have no boundary"))
    if part.get_content_type() == "multipart/alternative":
        plain_first = sorted(part.iter_parts(), key=lambda p: p.get_content_type() != "text/plain")
        versions = ("\n\n".join(filter(None, _mail_text(p, encoding))) for p in plain_first)
        yield next(filter(None, versions), "")
    elif part.is_multipart():
        for inner in part.get_payload():
            yield from _mail_text(inner, encoding)
    elif part.is_attachment() or part.get_content_type() not in ("text/plain", "text/html"):
        yield f"[Attachment: {part.get_filename()}]" if part.get_filename() else ""
    else:
        yield _body_text(part, encoding)


def _body_text(part: EmailMessage, encoding: str | None) -> str:
    data: Any = part.get_payload(decode=True)
    if any(isinstance(defect, _CUT_BASE64) for defect in part.defects):
        raise BadRow(Fault((), "syntax", "the mail is damaged: its body is cut off"))
    text = _decode(data, part.get_content_charset(), encoding)
    if part.get_content_subtype() == "html":
        return _html_text(text)
    # In such a mail, a space before a line break marks where a long line or word was folded.
    if str(part.get_param("delsp")).lower() == "yes":
        text = re.sub(r"(?<!\n--) \n", "", text)
    return text.strip()


def _pdf_text(data: bytes) -> str:
    pypdf = import_extra("pypdf", "pdf")
    try:
        pages = pypdf.PdfReader(io.BytesIO(data)).pages
        unpacked, seen = 0, set[int]()
        # Check the unpacked size first, because unpacking is quick and extracting the text is slow.
        for page in pages:
            for size in _stream_sizes(page, seen):
                if (unpacked := unpacked + size) > MAX_BYTES:
                    raise BadRow(TOO_LARGE)
        text = "\n\n".join(map(_page_text, pages)).replace("\0", "")
    except pypdf.errors.LimitReachedError:
        raise BadRow(TOO_LARGE) from None
    except pypdf.errors.FileNotDecryptedError:
        raise BadRow(Fault((), "syntax", "the PDF needs a password")) from None
    if not text.strip():
        raise BadRow(Fault((), "missing", f"the PDF has no text, as with a scan; {_USE_FILE}"))
    return text


def _page_text(page: Any) -> str:
    """Return the text of a PDF page, and then what was filled in on its form, which lies apart."""
    entries = {}
    annotations = page.annotations if isinstance(page.annotations, list) else []
    for widget in (each.get_object() for each in annotations):
        if not isinstance(widget, dict):
            continue
        field = widget if "/V" in widget else _entry(widget, "/Parent")
        value = field["/V"] if "/V" in field else None  # noqa: SIM401
        if isinstance(value, str) and value.strip() and value != "/Off":
            # The value of a ticked box is a PDF name, such as /Yes.
            entries[id(field)] = f"{field.get('/T', '')}: {value.removeprefix('/')}"
    return "\n".join([page.extract_text(), *entries.values()])


def _stream_sizes(holder: Any, seen: set[int]) -> Iterator[int]:
    """Yield the unpacked size of each content stream of a PDF page, and of the forms it embeds.

    A form here is a Form XObject, which is a reusable drawing that may embed further forms.
    """
    contents = holder["/Contents"] if "/Contents" in holder else holder  # noqa: SIM401
    for stream in contents if isinstance(contents, list) else [contents]:
        if hasattr(stream := stream.get_object(), "get_data"):
            yield len(stream.get_data())
    for form in _entry(_entry(holder, "/Resources"), "/XObject").values():
        form = form.get_object()
        if isinstance(form, dict) and form.get("/Subtype") == "/Form" and id(form) not in seen:
            seen.add(id(form))
            yield from _stream_sizes(form, seen)


def _entry(holder: Any, key: str) -> Any:
    """Return the PDF dictionary `holder[key]`, or `{}` if there is none.

    pypdf follows an indirect reference only on indexing, so `holder.get(key)` would not do.
    """
    return holder[key] if key in holder and isinstance(holder[key], dict) else {}
