"""Reads Word, PowerPoint and Excel files.

A library reads the body. The parts that it leaves out, such as charts, are added after it.
"""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import Any
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile

from handrail._core.errors import import_extra
from handrail._core.faults import Fault
from handrail.batch._documents import cells, drawing, rich_text, word
from handrail.batch._documents.damage import checked_zip
from handrail.batch._documents.document import PAGE_BREAK, PICTURE, File, Pieces, not_read, picture
from handrail.batch._documents.html import table_row
from handrail.batch._documents.markup import keep_one_version

_PICTURE = "a picture with little or no text, as with a scan; save it as a PDF, or use --convert"
_A4_AREA = 7_560_000 * 10_692_000  # Office measures lengths in 36,000ths of a millimetre.
_FEW_CHARACTERS = 20
_MASTER_STYLES = {
    **dict.fromkeys(("TITLE", "CENTER_TITLE"), "title"),
    **dict.fromkeys(("DATE", "FOOTER", "SLIDE_NUMBER"), "other"),
}
_SIDE_PARTS = re.compile(
    r"word/(charts/chart|diagrams/data)\d*\.xml"
    r"|xl/(drawings/drawing|comments/?(comment)?|diagrams/data)\d*\.xml"
    r"|ppt/comments/[^/]*\.xml"
)


def read_office(file: File) -> Pieces:
    archive = checked_zip(io.BytesIO(file.data))
    folders = {name.partition("/")[0] for name in archive.namelist()}
    readers = {"word": _read_word, "ppt": _read_slides, "xl": _read_sheets}
    if not (kinds := folders & readers.keys()):
        yield Fault((), "type", "an archive is not read; unpack it, or use --convert")
        return
    names = sorted(archive.namelist())
    # A reader takes out the parts that it has a place for.
    side_parts = {name: archive.read(name) for name in names if _SIDE_PARTS.fullmatch(name)}
    yield from readers[min(kinds)](file, archive, side_parts)
    yield from map(drawing.text_of_part, side_parts.values())
    # A chart has its data in an embedded workbook, and its values have been read already.
    of_charts = b"".join(archive.read(name) for name in names if "/charts/_rels/" in name)
    for name in names:
        base = PurePosixPath(name).name
        if "/embeddings/" in name and base.encode() not in of_charts:
            yield File(base, archive.read(name))


def _read_word(_file: File, archive: ZipFile, _side_parts: dict[str, bytes]) -> Pieces:
    yield from word.texts_of(archive)
    root = fromstring(archive.read(next(filter(word.MAIN_PART.fullmatch, archive.namelist()))))
    if root.find(".//{*}altChunk") is not None:
        yield Fault((), "type", "it embeds another document; open it in Word and save it again")
    for frame in root.iterfind(".//{*}drawing/*"):
        size = frame.find("{*}extent")
        area = 0 if size is None else int(size.get("cx", 0)) * int(size.get("cy", 0))
        is_picture = frame.find(".//{*}pic") is not None and frame.get("behindDoc") != "1"
        if is_picture and area > 0.35 * _A4_AREA:
            yield Fault((), "missing", f"a page was not read: {_PICTURE}")


def _read_slides(file: File, _archive: ZipFile, _side_parts: dict[str, bytes]) -> Pieces:
    deck = import_extra("pptx", "office").Presentation(io.BytesIO(file.data))
    texts, pictures = [], []
    for number, slide in enumerate(deck.slides, 1):
        keep_one_version(slide.element)
        shapes = list(_ungrouped(slide.shapes))
        lines = [line for shape in shapes for line in _text_of_shape(shape, slide)]
        # Charts and SmartArt lie in parts of their own.
        related = (each for each in slide.part.rels.values() if not each.is_external)
        parts = (r.target_part for r in related if r.reltype.endswith(("/chart", "/diagramData")))
        lines += (drawing.text_of_part(part.blob) for part in parts)
        text = "\n".join(filter(None, lines))
        area = sum(
            (s.width or 0) * (s.height or 0) for s in shapes if s.element.tag.endswith("}pic")
        )
        if (
            len(PICTURE.sub("", text).strip()) < _FEW_CHARACTERS
            and 2 * area > deck.slide_width * deck.slide_height
        ):
            pictures.append(number)
        box = slide.has_notes_slide and slide.notes_slide.notes_placeholder
        notes = "\n".join(drawing.lines_of(box.element)).strip() if box else ""
        texts.append(f"{text}\nNotes: {notes}" if notes else text)
    yield f"\n{PAGE_BREAK}\n".join(texts)
    if pictures:
        yield not_read("slide", pictures, _PICTURE)


def _ungrouped(shapes: Iterable[Any]) -> Iterator[Any]:
    for shape in shapes:
        yield from _ungrouped(shape.shapes) if hasattr(shape, "shapes") else [shape]


def _text_of_shape(shape: Any, slide: Any) -> Iterator[str]:
    styles = list(_styles_of_placeholder(shape, slide.slide_layout)) if shape.is_placeholder else []
    for text in shape.element.xpath("p:txBody | .//a:tbl"):
        yield from drawing.lines_of(text, styles)
    if shape.element.find(".//{*}blip") is not None:
        yield picture(shape.element.find(".//{*}cNvPr").get("descr", ""))


def _styles_of_placeholder(shape: Any, layout: Any) -> Iterator[Element]:
    """Yield the list styles that a placeholder inherits, from its layout and then its master."""
    own, master = shape.placeholder_format, layout.slide_master
    kind = _MASTER_STYLES.get(own.type.name, "body")
    if (model := layout.placeholders.get(idx=own.idx)) is not None:
        yield from model.element.iterfind(".//{*}lstStyle")
    yield from master.element.xpath(f".//p:sp[.//p:ph/@type='{kind}']//a:lstStyle")
    yield from master.element.xpath(f"p:txStyles/p:{kind}Style")


def _read_sheets(file: File, archive: ZipFile, side_parts: dict[str, bytes]) -> Pieces:
    import_extra("openpyxl", "office")
    book, formulas = (cells.load(io.BytesIO(file.data), values=each) for each in (True, False))
    texts = []
    for sheet in book.worksheets:
        lines = [f"[Sheet: {sheet.title}{', hidden' * (sheet.sheet_state != 'visible')}]"]
        same_sheet = partial(formulas.__getitem__, sheet.title)
        for _, values in cells.values_of(sheet, same_sheet, rich_text.text_of):
            if cells.NOT_COMPUTED in values:
                yield Fault((), "missing", f"sheet {sheet.title} has {cells.NOT_COMPUTED.message}")
            lines.append(table_row(map(cells.as_text, values)).rstrip())
        parts = _take_related(sheet._worksheet_path, archive, side_parts)
        extras = list(filter(None, map(drawing.text_of_part, parts)))
        if lines[1:] or extras:
            texts.append("\n\n".join(["\n".join(lines), *extras]))
    yield f"\n{PAGE_BREAK}\n".join(texts)


def _take_related(name: str, archive: ZipFile, side_parts: dict[str, bytes]) -> Iterator[bytes]:
    """Take from `side_parts` those that belong to a part, such as the comments of a sheet."""
    from openpyxl.packaging.relationship import get_dependents, get_rels_path

    if (listing := get_rels_path(name)) in archive.NameToInfo:
        for target in sorted(each.target for each in get_dependents(archive, listing)):
            if target in side_parts:
                yield side_parts.pop(target)
                yield from _take_related(target, archive, side_parts)
