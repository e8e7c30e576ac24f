"""Reads a folder as one row for each file."""

from __future__ import annotations

import os
import stat
from array import array
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from zlib import crc32

from handrail._core.errors import DefinitionError, import_extra
from handrail._core.faults import Fault
from handrail.batch._inputs.documents import MAX_BYTES, TOO_LARGE, attachment_of, is_pdf, text_of
from handrail.batch._inputs.header import Needs
from handrail.batch._inputs.rows import ID, Cells, Fields, Row
from handrail.batch._inputs.text import codec

_SYSTEM_NAMES = {
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "lost+found"),
    *("$recycle.bin", "system volume information", "@eadir"),
}
_HIDDEN_ON_WINDOWS = stat.FILE_ATTRIBUTE_HIDDEN | stat.FILE_ATTRIBUTE_SYSTEM
# These values replace the checksum of a file that is absent or unreadable.
_ABSENT, _UNREADABLE = 0, 1


class FolderInput:
    """The files of a folder, as they were when the run started.

    A file keeps its row number for the whole job, and later files take later numbers. `files` has
    the name for each number, including those of files that have since been removed.
    """

    sheet = None

    def __init__(
        self, path: Path, encoding: str | None, needs: Needs, is_own: Callable[[Path], bool]
    ) -> None:
        if unknown := set(needs.required) - {"id", "text", "file"}:
            missing = min(unknown)
            advice = (
                "give a schema"
                if missing == "schema"
                else "give a model and a prompt with {text}, or --column text for saved replies"
            )
            raise DefinitionError(
                f"a folder's rows have the fields id, text and file, and no {missing!r}; {advice}"
            )
        self.path, self._root, self.needs = path, path.resolve(), needs
        self.encoding = encoding and codec(encoding)
        paths = (each for each in self._walk() if not is_own(each))
        self._paths = {_name(each.relative_to(self._root)): each for each in paths}
        if "text" in needs.required and any(map(is_pdf, self._paths)):
            import_extra("pypdf", "pdf")
        self._checksums = {name: _checksum(self._read(name)) for name in self._paths}
        self.total = len(self._paths)
        self.keep_numbers([])

    def keep_numbers(self, files: Sequence[str]) -> None:
        """Keep the row numbers of `files`, from an earlier run. New files get later numbers."""
        self.files = [*files, *sorted(self._paths.keys() - files)]
        self.checksums = array("I", [self._checksums.get(name, _ABSENT) for name in self.files])

    def find(self, names: Collection[str]) -> set[str]:
        return set()

    def rows(self, is_done: Callable[[int], bool]) -> Iterator[Row]:
        """Yield the rows that are not done. Raise `DefinitionError` if a file has changed."""
        for number, name in enumerate(self.files, 1):
            if name in self._paths and not is_done(number):
                yield number, name, self._fields(name, self.needs.required)

    def cells(self) -> Iterator[tuple[int, Cells]]:
        """Yield each file's number, id and text, in the order of their names."""
        for number, name in sorted(enumerate(self.files, 1), key=lambda each: each[1]):
            if name in self._paths:
                text = self._fields(name, ["text"])["text"]
                yield number, {ID: name, (0, "text"): text if isinstance(text, str) else None}

    def _fields(self, name: str, wanted: Collection[str]) -> Fields:
        data = self._read(name)
        if _checksum(data) != self._checksums[name]:
            raise DefinitionError(f"{self.path / name} changed while the job was running")
        if isinstance(data, Fault):
            return {"id": name, "text": data, "file": data}
        attachment = attachment_of(name, data) if "file" in wanted else None
        needs_text = "text" in wanted or ("file" in wanted and not attachment)
        text = text_of(name, data, self.encoding) if needs_text else None
        return {"id": name, "text": text, "file": attachment or text}

    def _walk(self) -> Iterator[Path]:
        """Yield each file, and each bad link or unreadable folder, which becomes a failed row."""
        folders = [self._root]
        while folders:
            folder = folders.pop()
            try:
                entries = [each for each in folder.iterdir() if not _is_hidden(each)]
            except OSError as error:
                if folder == self._root:
                    raise DefinitionError(f"cannot read {self.path}: {error.strerror}") from None
                yield folder
                continue
            for entry in entries:
                target = Path(os.path.realpath(entry))
                if (
                    not self._is_inside(target)
                    or os.path.isfile(target)
                    or not os.path.exists(target)
                ):
                    yield entry
                elif target == entry and entry.is_dir():
                    # Links to folders are not followed, because the real folder is read at its own
                    # path.
                    folders.append(entry)

    def _is_inside(self, target: Path) -> bool:
        """Return whether `target` is inside the folder, with no dot-file or dot-folder on its path.

        A link is followed only if its target passes this test.
        """
        return target.is_relative_to(self._root) and not any(
            part.startswith(".") for part in target.relative_to(self._root).parts
        )

    def _read(self, name: str) -> bytes | Fault:
        target = Path(os.path.realpath(self._paths[name]))
        if not self._is_inside(target):
            return Fault((), "constraint", "a link that leads out of the folder is not followed")
        try:
            if target.stat().st_size > MAX_BYTES:
                return TOO_LARGE
            return target.read_bytes()
        except OSError as error:
            return Fault((), "syntax", f"cannot be read: {error.strerror}")


def _is_hidden(path: Path) -> bool:
    if path.name.startswith((".", "~$")) or path.name.lower() in _SYSTEM_NAMES:
        return True
    return bool(getattr(path.lstat(), "st_file_attributes", 0) & _HIDDEN_ON_WINDOWS)


def _name(relative: Path) -> str:
    """Return a file's id. A byte of its name that is not UTF-8 is written as an escape."""
    return os.fsencode(relative.as_posix()).decode("utf-8", "backslashreplace")


def _checksum(data: bytes | Fault) -> int:
    # The seed makes an empty file's checksum 2, which differs from `_ABSENT` and `_UNREADABLE`.
    return _UNREADABLE if isinstance(data, Fault) else crc32(data, 2)
