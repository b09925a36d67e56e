"""Finds a folder's documents, and reads each with the reader of its format."""

import logging
import os
import pkgutil
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from msmrc_jax.documents.quotes import Quote, cut_quotes
from msmrc_jax.errors import InputError, summary
from msmrc_jax.formats.files import DataFile

logger = logging.getLogger(__name__)

# docutils takes more than linear time, hence its low limit.
MAX_BYTES = {".pdf": 100_000_000, ".docx": 100_000_000, ".rst": 1_000_000}
MAX_TEXT_BYTES = 20_000_000

# Each suffix's module and function. A module's library is imported only when a file needs it.
_READERS = {
    **dict.fromkeys((".md", ".markdown"), "markdown:read_markdown"),
    **dict.fromkeys((".html", ".htm"), "html:read_html"),
    ".rst": "rst:read_rst",
    ".txt": "lines:read_text",
    ".pdf": "pdf:read_pdf",
    ".docx": "docx:read_docx",
}
SUFFIXES = tuple(_READERS)
_BINARY_SUFFIXES = (".pdf", ".docx")  # Their readers take a path, and the others the text.
# Word keeps its lock on an open document in a file that starts with "~$".
_HIDDEN = (".", "~$")
_NOISE = re.compile(r"\0|\x1b\[[\d;]*m")  # A saved terminal has its colours.
_UNDECODED = re.compile("[\ud800-\udfff]")


def find_files(root: Path) -> Iterator[Path]:
    """The files under `root`, but for hidden ones and links that leave it."""
    if not root.is_dir():
        yield root
        return
    inside = root.resolve()
    for folder, subfolders, names in os.walk(root, onerror=_warn_unread):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(_HIDDEN))
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(_HIDDEN)):
            if path.is_file() and (not path.is_symlink() or _is_visible(path.resolve(), inside)):
                yield path


def _warn_unread(error: OSError) -> None:
    logger.warning("%s was not read: %s", error.filename, error.strerror)


def _is_visible(target: Path, root: Path) -> bool:
    parts = target.parts[len(root.parts) :]
    return target.is_relative_to(root) and not any(part.startswith(_HIDDEN) for part in parts)


def read_quotes(path: Path) -> list[Quote]:
    """Raises an `InputError` with the cause if the file can't be read."""
    suffix = path.suffix.lower()
    limit = MAX_BYTES.get(suffix, MAX_TEXT_BYTES)
    with path.open("rb") as file:  # If that fails, it is no fault of the content.
        if file.seek(0, os.SEEK_END) > limit:
            raise InputError(f"it is over the limit of {limit:,} bytes")
    read = pkgutil.resolve_name(f"{__package__}.{_READERS[suffix]}")
    try:
        blocks = read(path if suffix in _BINARY_SUFFIXES else _text_of(path, limit))
    except InputError:
        raise
    except Exception as error:  # The libraries' errors share no base class.
        raise InputError(f"it is encrypted or broken ({summary(error)})") from error
    cleaned = (block._replace(text=_clean(block.text)) for block in blocks)
    return list(cut_quotes(cleaned, path.name, is_paged=suffix == ".pdf"))


def _text_of(path: Path, limit: int) -> str:
    file = DataFile(path.absolute())
    file.encoding_advice = "save it as UTF-8"
    try:
        with file.text() as stream:
            text = stream.read(limit + 1)  # It may have been compressed.
    except InputError as error:
        raise InputError(str(error).removeprefix(f"{file.name}: ")) from None
    if text.count("\0") > len(text) / 20 or len(text) > limit:
        raise InputError("it is not text")
    return _NOISE.sub("", text).replace("\xa0", " ")


def _clean(text: str) -> str:
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _UNDECODED.sub("\ufffd", text).replace("\xad", ""))
