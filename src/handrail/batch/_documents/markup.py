"""Looks things up in Office's XML, whose namespaces differ from version to version."""

from __future__ import annotations

from collections.abc import Iterator
from xml.etree.ElementTree import Element


def name_of(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def find(element: Element, path: str) -> Element | None:
    return element.find("{*}" + path.replace("/", "/{*}"))


def value(element: Element, path: str) -> str:
    return "" if (found := find(element, path)) is None else attribute(found, "val")


def attribute(element: Element, name: str) -> str:
    """Return an attribute that is in its element's namespace, as Word's are."""
    return element.get(element.tag.partition("}")[0] + "}" + name, "")


def by(parent: Element, tag: str, key: str) -> dict[str, Element]:
    """Return the children with a tag, under the value of their attribute `key`."""
    children = parent.iterfind("{*}" + tag)
    return {name: each for each in children if (name := attribute(each, key))}


def keep_one_version(root: Element) -> None:
    """Leave one copy of what is stored for both new and old programs, such as a text box."""
    for parent in root.findall(".//{*}AlternateContent/.."):
        parent[:] = list(_chosen(parent))


def _chosen(parent: Element) -> Iterator[Element]:
    for child in list(parent):
        if name_of(child) != "AlternateContent":
            yield child
        elif len(child):
            # The last version is the plainest, but it may be only a picture of the text.
            yield from _chosen(max(reversed(child), key=_has_text))


def _has_text(element: Element) -> bool:
    return any((each.text or "").strip() for each in element.iterfind(".//{*}t"))
