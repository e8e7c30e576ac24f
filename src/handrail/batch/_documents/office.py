"""Reads Word, PowerPoint and Excel files.

A library reads the body. The parts that it leaves out, such as footers, are added after it.
"""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

from handrail._core.errors import import_extra
from handrail._core.faults import Fault
from handrail.batch._documents import cells, rich_text, word
from handrail.batch._documents.damage import checked_zip
from handrail.batch._documents.document import PAGE_BREAK, PICTURE, File, Pieces, not_read, picture
from handrail.batch._documents.html import html_text, table_row

_PICTURE = "a picture with little or no text, as with a scan; save it as a PDF, or use --convert"
_A4_AREA = 7_560_000 * 10_692_000  # Office measures lengths in 36,000ths of a millimetre.
_FEW_CHARACTERS = 20
_STRUCK = ("sngStrike", "dblStrike")
_SIDE_PARTS = re.compile(
    r"word/(header|footer|charts/chart|diagrams/data)\d*\.xml"
    r"|xl/(drawings/drawing|comments/?(comment)?|diagrams/data)\d*\.xml"
    r"|ppt/comments/[^/]*\.xml"
)
_UNRECOGNISED = re.compile(r"unrecognised element was ignored: .*?(\w+)$")
# A list's items stay plain paragraphs, since they have their numbers already.
_STYLES = "comment-reference => sup\nu => u\np => p:fresh"
_SIGNS = {"br": "\n", "cr": "\n", "tab": " ", "ptab": " ", "noBreakHyphen": "-"}


def read_office(file: File) -> Pieces:
    archive = checked_zip(io.BytesIO(file.data))
    folders = {name.partition("/")[0] for name in archive.namelist()}
    readers = {"word": _read_word, "ppt": _read_slides, "xl": _read_sheets}
    if not (kinds := folders & readers.keys()):
        yield Fault((), "type", "an archive is not read; unpack it, or use --convert")
        return
    yield from readers[min(kinds)](file, archive)
    names = sorted(archive.namelist())
    side_parts = (archive.read(name) for name in names if _SIDE_PARTS.fullmatch(name))
    yield from dict.fromkeys(map(_text_of_part, side_parts))
    # A chart has its data in an embedded workbook, and its values have been read already.
    of_charts = b"".join(archive.read(name) for name in names if "/charts/_rels/" in name)
    for name in names:
        base = PurePosixPath(name).name
        if "/embeddings/" in name and base.encode() not in of_charts:
            yield File(base, archive.read(name))


def _read_word(_: File, archive: ZipFile) -> Pieces:
    mammoth = import_extra("mammoth", "office")
    body = mammoth.convert_to_html(
        word.for_mammoth(archive),
        style_map=_STYLES,
        include_embedded_style_map=False,
        convert_image=mammoth.images.img_element(lambda _: {}),
    )
    yield html_text(body.value, keep_tabs=True)
    main = next(filter(word.MAIN_PART.fullmatch, archive.namelist()))
    root = ElementTree.fromstring(archive.read(main))
    skipped = {found[1] for each in body.messages if (found := _UNRECOGNISED.search(each.message))}
    if "altChunk" in skipped:
        yield Fault((), "type", "it embeds another document; open it in Word and save it again")
    for name in sorted(skipped):
        yield from filter(None, map(_line, root.iterfind(f".//{{*}}{name}")))
    for drawing in root.iterfind(".//{*}drawing/*"):
        size = drawing.find("{*}extent")
        area = 0 if size is None else int(size.get("cx", 0)) * int(size.get("cy", 0))
        is_picture = drawing.find(".//{*}pic") is not None and drawing.get("behindDoc") != "1"
        if is_picture and area > 0.35 * _A4_AREA:
            yield Fault((), "missing", f"a page was not read: {_PICTURE}")


def _read_slides(file: File, _: ZipFile) -> Pieces:
    deck = import_extra("pptx", "office").Presentation(io.BytesIO(file.data))
    texts, pictures = [], []
    for number, slide in enumerate(deck.slides, 1):
        shapes = list(_ungrouped(slide.shapes))
        lines = [line for shape in shapes for line in _text_of_shape(shape)]
        # Charts and SmartArt lie in parts of their own.
        related = (each for each in slide.part.rels.values() if not each.is_external)
        parts = (r.target_part for r in related if r.reltype.endswith(("/chart", "/diagramData")))
        text = "\n".join(filter(None, [*lines, *(_text_of_part(part.blob) for part in parts)]))
        area = sum(
            (s.width or 0) * (s.height or 0) for s in shapes if s.element.tag.endswith("}pic")
        )
        if (
            len(PICTURE.sub("", text).strip()) < _FEW_CHARACTERS
            and 2 * area > deck.slide_width * deck.slide_height
        ):
            pictures.append(number)
        notes = slide.has_notes_slide and slide.notes_slide.notes_text_frame
        texts.append(f"{text}\nNotes: {notes.text}" if notes and notes.text.strip() else text)
    yield f"\n{PAGE_BREAK}\n".join(texts)
    if pictures:
        yield not_read("slide", pictures, _PICTURE)


def _ungrouped(shapes: Iterable[Any]) -> Iterator[Any]:
    for shape in shapes:
        yield from _ungrouped(shape.shapes) if hasattr(shape, "shapes") else [shape]


def _text_of_shape(shape: Any) -> Iterator[str]:
    if getattr(shape, "has_table", False):
        for row in shape.element.iterfind(".//{*}tr"):
            lines = (map(_line, cell.iterfind(".//{*}p")) for cell in row.iterfind("{*}tc"))
            yield table_row(map("\n".join, lines))
    elif shape.has_text_frame:
        yield from map(_line, shape.element.iterfind(".//{*}p"))
    if shape.element.find(".//{*}blip") is not None:
        yield picture(shape.element.find(".//{*}cNvPr").get("descr", ""))


def _read_sheets(file: File, archive: ZipFile) -> Pieces:
    import_extra("openpyxl", "office")
    data = rich_text.with_marks(archive) or file.data
    book, formulas = (cells.load(io.BytesIO(data), values=each) for each in (True, False))
    texts = []
    for sheet in book.worksheets:
        lines = [f"[Sheet: {sheet.title}{', hidden' * (sheet.sheet_state != 'visible')}]"]
        same_sheet = partial(formulas.__getitem__, sheet.title)
        for _, values in cells.values_of(sheet, same_sheet, rich_text.value_of):
            if cells.NOT_COMPUTED in values:
                yield Fault((), "missing", f"sheet {sheet.title} has {cells.NOT_COMPUTED.message}")
            lines.append(table_row(map(cells.as_text, values)).rstrip())
        texts += ["\n".join(lines)] * (len(lines) > 1)
    yield f"\n{PAGE_BREAK}\n".join(texts)


def _text_of_part(xml: bytes) -> str:
    """Return the paragraphs, comments and chart series of a part, each on a line."""
    root, lines = ElementTree.fromstring(xml), []
    for element in root.iter():
        name = element.tag.rpartition("}")[2]
        if name == "p" and element.find(".//{*}p") is None:
            lines.append(_line(element))
        elif name in ("comment", "cm"):
            text = _line(element) or element.findtext("{*}text", "")
            lines.append(f"Comment {element.get('ref', '')}".strip() + f": {text}")
        elif name in ("blip", "imagedata"):
            lines.append(picture())
        elif name == "ser":
            lines += (table_row(v.text or "" for v in each.iterfind(".//{*}v")) for each in element)
    # A text box is stored twice, for old and new versions of Office.
    return "\n".join(
        filter(str.strip, lines if root.tag.endswith("chartSpace") else dict.fromkeys(lines))
    )


def _line(paragraph: Any) -> str:
    """Return the text inside an element. Raised or lowered text is set apart, and struck marked."""
    pieces, form = [], "{}"
    for element in paragraph.iterfind(".//*"):
        name = element.tag.rpartition("}")[2]
        setting = next((v for key, v in element.items() if key.endswith("val")), "")
        is_on = setting not in ("0", "false", "off", "baseline")
        if name == "t":
            pieces.append(form.format(element.text or ""))
        elif name in ("p", "r", "fld"):
            form = "{}"
        elif (name in ("strike", "dstrike") and is_on) or element.get("strike") in _STRUCK:
            form = " ~~{}~~ "
        elif (name == "vertAlign" and is_on) or element.get("baseline", "0") != "0":
            form = f" {form} "
        else:
            pieces.append(_SIGNS.get(name, ""))
    return re.sub(" +", " ", "".join(pieces)).strip()
