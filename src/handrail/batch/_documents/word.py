"""Reads a Word file with Mammoth, after rewriting what that would leave out or run together."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring
from zipfile import ZipFile

from handrail._core.errors import import_extra
from handrail.batch._documents import symbols
from handrail.batch._documents.document import picture
from handrail.batch._documents.html import html_text
from handrail.batch._documents.markup import attribute, find, keep_one_version, name_of, value
from handrail.batch._documents.word_lists import Lists
from handrail.batch._documents.word_styles import Styles

MAIN_PART = re.compile(r"word/document\d*\.xml")
_NOTES = re.compile(r"word/(footnotes|endnotes|comments)\d*\.xml")
_MARGINS = re.compile(r"word/(header|footer)\d*\.xml")
_STYLE_MAP = "comment-reference => sup\nr.Up => sup\nr.Down => sub\np => p:fresh"
# Each of these is renamed to something that Mammoth reads.
_RENAMED = {
    rb"<w:(br|cr)\b[^>]*/>": rb"<w:br/>",
    rb"<w:ptab\b[^>]*/>": rb"<w:tab/>",
    rb"</m:t>": rb" </m:t>",
    rb"</m:num>": rb"<w:r><w:t>/ </w:t></w:r></m:num>",
    rb"(</?)m:([rt])\b": rb"\1w:\2",
    rb"(</?)(?:w:(?:fldSimple|dir|bdo)|m:\w+)\b": rb"\1w:smartTag",
}
# Mammoth skips an element that it does not know, so any other that holds text becomes a
# `smartTag`, which it reads through.
_MEANINGFUL = re.compile("body|p|r|t|tbl|tr|tc|sdt|sdtContent|pict|footnote|endnote|comment")


def texts_of(archive: ZipFile) -> Iterator[str]:
    """Yield the body with its notes, and then each header and footer that differs."""
    parts = {n: archive.read(n) for n in archive.namelist() if n.endswith((".xml", ".rels"))}
    # Mammoth is not given these two, since the rewriter applies them.
    styles, numbering = (
        fromstring(parts.pop(f"word/{name}.xml", b"<none/>")) for name in ("styles", "numbering")
    )
    rewriter = _Rewriter(Styles(styles), numbering)
    stories = (name for name in parts if MAIN_PART.fullmatch(name) or _NOTES.fullmatch(name))
    yield _converted(parts | {name: _xml(rewriter.rewritten(parts[name])) for name in stories})
    margins = []
    for name in sorted(filter(_MARGINS.fullmatch, parts)):
        body = rewriter.rewritten(parts[name])
        body.tag = body.tag.removesuffix(name_of(body)) + "body"
        (root := Element("document")).append(body)
        links = parts.get(name.replace("/", "/_rels/") + ".rels", b"<none/>")
        alone = {"word/document.xml": _xml(root), "word/_rels/document.xml.rels": links}
        margins.append(_converted(alone))
    yield from dict.fromkeys(margins)


def _converted(parts: dict[str, bytes]) -> str:
    mammoth = import_extra("mammoth", "office")
    with ZipFile(file := io.BytesIO(), "w") as archive:
        for name, xml in parts.items():
            archive.writestr(name, xml)
    html = mammoth.convert_to_html(
        file,
        style_map=_STYLE_MAP,
        include_embedded_style_map=False,
        convert_image=mammoth.images.img_element(lambda _: {}),
    )
    return html_text(html.value, keep_tabs=True)


def _xml(root: Element) -> bytes:
    return tostring(root, "unicode").encode()


class _Rewriter:
    """Writes out what Word works out, such as list numbers and the formatting from styles."""

    def __init__(self, styles: Styles, numbering: Element) -> None:
        self._styles, self._lists = styles, Lists(numbering, styles)
        self._w = ""  # This is the part's namespace, as it starts a tag.

    def rewritten(self, xml: bytes) -> Element:
        for old, new in _RENAMED.items():
            xml = re.sub(old, new, xml)
        keep_one_version(root := fromstring(xml))
        self._w = root.tag.removesuffix(name_of(root))
        self._lists.restart()
        for child in root:
            self._rewrite(child, "", [])
        return root

    def _rewrite(self, element: Element, style: str, readings: list[str]) -> bool:
        """Rewrite an element, and return whether it holds text.

        `style` is that of its paragraph, and `readings` gathers the ruby of that paragraph.
        """
        name, label = name_of(element), ""
        if name in ("del", "moveFrom") or (name == "tr" and find(element, "trPr/del") is not None):
            return False
        if name == "p":
            style, readings = value(element, "pPr/pStyle"), []
            label = self._lists.next_label(element)
        elif name == "r" and find(element, "ruby") is not None:
            name = "smartTag"  # The runs inside it have their own formatting.
        elif name == "r":
            self._rewrite_run(element, style)
        elif name == "rt":
            readings.append("".join(each.text or "" for each in element.iterfind(".//{*}t")))
            element.clear()
        elif name == "tr" and int(skipped := value(element, "trPr/gridBefore") or 0):
            element.insert(0, cell := Element(f"{self._w}tc"))
            self._set(SubElement(cell, f"{self._w}tcPr"), "gridSpan", str(skipped))
        has_text = name == "t"
        for child in element:
            has_text |= self._rewrite(child, style, readings)
        if label:
            element.insert(0, self._run(f"{label}\t"))
        if name == "p":  # In its place, a reading would split the name that it stands over.
            element.extend([self._run(f" ({each})") for each in readings if each])
        if has_text and name == "drawing":
            name = "pict"
            element.extend([self._run(picture()) for _ in element.iterfind(".//{*}blip")])
        if has_text:
            element.tag = self._w + (name if _MEANINGFUL.fullmatch(name) else "smartTag")
        return has_text

    def _rewrite_run(self, run: Element, style: str) -> None:
        look = self._styles.look_of(run, style)
        for child in run:
            if (name := name_of(child)) == "t":
                child.text = symbols.shown(child.text or "", look.font)
            elif name == "sym":
                character = chr(int(attribute(child, "char"), 16))
                child.text = symbols.shown(character, attribute(child, "font") or look.font)
                child.tag = f"{self._w}t"
        if (menu := find(run, "fldChar/ffData/ddList")) is not None:
            chosen = int(value(menu, "result") or value(menu, "default") or 0)
            for entry in menu.findall("{*}listEntry")[chosen : chosen + 1]:
                SubElement(run, f"{self._w}t").text = attribute(entry, "val")
        properties = Element(f"{self._w}rPr")
        if look.is_struck:
            self._set(properties, "strike", "1")
        if look.script != "baseline":
            self._set(properties, "vertAlign", look.script)
        if look.shift or look.is_hidden:  # Hidden text is set apart as if it were raised.
            self._set(properties, "rStyle", "Down" if look.shift < 0 else "Up")
        run[:] = [properties, *(child for child in run if name_of(child) != "rPr")]

    def _set(self, properties: Element, name: str, setting: str) -> None:
        SubElement(properties, self._w + name, {f"{self._w}val": setting})

    def _run(self, text: str) -> Element:
        SubElement(run := Element(f"{self._w}r"), f"{self._w}t").text = text
        return run
