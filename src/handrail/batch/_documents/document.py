"""What the readers take and give."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TypeAlias

import webencodings

from handrail._core.faults import Fault, shorten
from handrail._core.messages import PDF, Attachment, media_type_of

PAGE_BREAK = "\f"
FILE_BREAK = "\x1c"  # This starts an attachment, whose pages are counted from 1 again.
BY_SIGHT = "write {file} in the prompt for a model that can see it, or use --convert for OCR"
PICTURE = re.compile(r"\[Picture not read(?:: [^][\n]*+)?\]")

_MARKS = codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
_SAYS_NOTHING = ("", "us-ascii", "ascii", "unknown-8bit", "x-unknown")
# The web's standard reads these two as their supersets, and Python does not.
_SUPERSETS = {"gbk": "gb18030", "iso2022_jp": "iso2022_jp_ext"}


@dataclass(frozen=True)
class File:
    """A file of the folder, or an attachment.

    Attributes:
        charset: The label of the encoding that a mail declares for it.
        encoding: The job's encoding, for text that declares none.
    """

    name: str
    data: bytes
    charset: str | None = None
    encoding: str | None = None

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    @property
    def media_type(self) -> str | None:
        """The type of an image or a PDF, which a model can see. It is `None` for other files."""
        if self.suffix == ".pdf" or self.data.startswith(b"%PDF-"):
            return PDF
        named = media_type_of(self.name) or ""
        return named if named.startswith("image/") else None

    def attachment(self) -> Attachment | None:
        if not (self.data and self.media_type):
            return None
        return Attachment.from_bytes(self.data, self.media_type, PurePosixPath(self.name).name)

    def decode(self) -> str:
        """Return the file as text, with every line ending as a newline."""
        name: str
        if self.data.startswith(_MARKS):
            name = json.detect_encoding(self.data)
        else:
            name = codec_of(self.charset or "") or self.encoding or json.detect_encoding(self.data)
        return io.TextIOWrapper(io.BytesIO(self.data), _SUPERSETS.get(name, name)).read()


# A reader yields text, attachments, and a fault for each part that it could not read.
Pieces: TypeAlias = Iterator[str | File | Fault]


@dataclass(frozen=True)
class Section:
    """The text of one file, without its attachments.

    Attributes:
        fault: Why some or all of the file is missing from `text`.
        unread: The file, if there is a fault.
    """

    name: str
    text: str
    fault: Fault | None = None
    unread: File | None = None


@dataclass(frozen=True)
class Document:
    """A file's own section, followed by one for each attachment."""

    sections: list[Section]

    @property
    def text(self) -> str:
        """All the text that could be read."""
        first, *attached = self.sections
        texts = (f"{FILE_BREAK}[Attachment: {each.name}]\n{each.text}" for each in attached)
        return "\n\n".join([first.text, *texts])

    def whole_text(self) -> str | Fault:
        """Return the text, or a fault that says what is missing from it."""
        faults = [
            (each.fault, f"attachment {each.name}: " * bool(at))
            for at, each in enumerate(self.sections)
            if each.fault
        ]
        if faults:
            message = ". ".join(where + fault.message for fault, where in faults)
            return Fault((), faults[0][0].kind, shorten(message, 600))
        text = self.text
        has_text = PICTURE.sub("", text).strip()
        return text if has_text else Fault((), "missing", "the file has no text")


def codec_of(label: str) -> str | None:
    """Return the codec that mail programs use for a charset, or `None` for a vague label."""
    if label.lower() in _SAYS_NOTHING:
        return None
    known = webencodings.lookup(label)
    name = known.codec_info.name if known and known.name != "replacement" else label
    return _SUPERSETS.get(name, name)


def picture(description: str = "") -> str:
    """Return the mark that stands for a picture in the text, so that the model knows of it."""
    description = " ".join(re.sub(r"[][]", " ", description).split())
    return f"[Picture not read{': ' * bool(description)}{description}]"


def not_read(what: str, numbers: list[int], why: str) -> Fault:
    """Return the fault for some pages or slides. `what` is the word for one of them."""
    listed = ", ".join(map(str, numbers[:10])) + f" and {len(numbers) - 10} more" * (
        len(numbers) > 10
    )
    return Fault((), "missing", f"{what}{'s' * (len(numbers) > 1)} {listed} not read: {why}")
