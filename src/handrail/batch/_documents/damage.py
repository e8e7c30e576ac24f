"""Checks a file against its own checksums and index. The libraries that read it skip a bad part."""

from __future__ import annotations

import re
import zlib
from base64 import a85decode
from collections.abc import Iterator
from typing import IO
from zipfile import BadZipFile, ZipFile

_CHUNK = 2**20
_OBJECT = re.compile(rb"(?<!\d)(\d{1,10})\s+\d{1,5}\s+obj")
_BODY_END = re.compile(rb"endobj|(?<=>>)\s*+stream[ \t]*+\r?\n?")
_LENGTH = re.compile(rb"/Length\s++(\d{1,10}+)(?!\s++\d)")
_STREAM_END = re.compile(rb"\s{0,9}endstream")
_REFERENCE = re.compile(rb"(?<!\d)(\d{1,10})\s++\d{1,5}\s++R\b")
_TABLE = re.compile(rb"(?<!start)xref\s([\d\sfn]*+)trailer")
_ENTRY = re.compile(rb"(\d+) +\d+ *([fn]?)")
_FILTER = re.compile(rb"/Filter\s*+\[?\s*+(/ASCII85Decode\s*+)?/FlateDecode")
_INDEX = re.compile(rb"/Type\s*+/XRef")
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f]")
_FLUSHED = b"\0\0\xff\xff"  # Some writers end a stream with this, and never finish it.


def checked_zip(file: IO[bytes]) -> ZipFile:
    """Open an archive. Raise if a part fails its CRC, or is missing from the directory."""
    archive = ZipFile(file)
    if (part := archive.testzip()) is not None:
        raise BadZipFile(f"its part {part!r} is damaged")
    file.seek(archive.start_dir)
    if file.read().count(b"PK\x01\x02") > len(archive.infolist()):
        raise BadZipFile("its list of parts is damaged")
    return archive


def has_lost_objects(pdf: bytes, is_index_used: bool) -> bool:
    """Return whether a PDF's end is missing, or an object that its index lists is lost or garbled.

    With `is_index_used`, an object must be where the index says, since PDFium looks nowhere else.
    """
    if b"endobj" in pdf.rpartition(b"%%EOF")[2]:
        return True
    pdf = pdf[pdf.find(b"%PDF-") :]
    if b"%PDF-" in pdf[1:]:  # The objects of an embedded PDF would be taken for this one's.
        return False
    objects = list(_objects(pdf))
    # Only a string may hold binary data.
    if any(_CONTROL.search(re.sub(rb"(?s)\(.*\)|\(.*", b"", body)) for _, body, _ in objects):
        return True
    numbers = {number for number, _, _ in objects}
    used = {int(number) for _, body, _ in objects for number in _REFERENCE.findall(body)}
    for number, offset in (entry for entry in _index(pdf) if entry[0] in used):
        found = _OBJECT.match(pdf[offset : offset + 40].lstrip())
        if not (found and int(found[1]) == number if is_index_used else number in numbers):
            return True
    return False


def has_corrupt_stream(pdf: bytes) -> bool:
    """Return whether a compressed stream of an unencrypted PDF is cut off or fails its checksum."""
    for _, body, stream in _objects(pdf):
        # PDFium garbles a cross-reference stream in a decrypted copy, as it was never encrypted.
        if stream.strip() and (filters := _FILTER.search(body)) and not _INDEX.search(body):
            try:
                if not _is_whole(a85decode(stream.strip(), adobe=True) if filters[1] else stream):
                    return True
            except (zlib.error, ValueError):
                return True
    return False


def _objects(pdf: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield each object's number, its body, and the data of its stream."""
    at = 0
    while (start := _OBJECT.search(pdf, at)) and (end := _BODY_END.search(pdf, start.end())):
        at = end.end()
        body = pdf[start.end() : end.start()]
        if (length := _LENGTH.search(body)) and _STREAM_END.match(pdf, at + int(length[1])):
            at += int(length[1])
        elif end[0] != b"endobj" and (at := pdf.find(b"endstream", at)) < 0:
            at = len(pdf)
        yield int(start[1]), body, pdf[end.end() : at]


def _index(pdf: bytes) -> Iterator[tuple[int, int]]:
    """Yield the number and the offset of each object that a cross-reference table lists."""
    for table in _TABLE.findall(pdf):
        number = 0
        for first, kind in _ENTRY.findall(table):
            if kind == b"n" and int(first):  # macOS lists unused objects at the offset 0.
                yield number, int(first)
            number = number + 1 if kind else int(first)


def _is_whole(packed: bytes) -> bool:
    """Return whether zlib data is complete, and meets its checksum if it has one."""
    if int.from_bytes(packed[:2]) % 31:
        return False
    unpacker, rest, checksum = zlib.decompressobj(-zlib.MAX_WBITS), packed[2:], zlib.adler32(b"")
    while not unpacker.eof and (data := unpacker.decompress(rest, _CHUNK)):
        rest, checksum = unpacker.unconsumed_tail, zlib.adler32(data, checksum)
    if not unpacker.eof:
        return packed.rstrip().endswith(_FLUSHED)
    return unpacker.unused_data.startswith(checksum.to_bytes(4)) or not unpacker.unused_data.strip()
