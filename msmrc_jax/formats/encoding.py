"""Works out how a text file is encoded: UTF-8, UTF-16, UTF-32 or Windows-1252."""

import codecs
import json
import re
from typing import IO, NamedTuple

from msmrc_jax.errors import InputError

_BLOCK_BYTES = 1 << 20
_ENOUGH_BAD_BYTES = 1000
# charset-normalizer's default of 0.2 refuses Western text that is rich in symbols.
_MAX_DISORDER = 0.5
_BAD_BYTE = re.compile("[\udc80-\udcff]")  # As the "surrogateescape" handler decodes one.
# Windows-1252 bytes hardly ever spell these by chance, as they would have to read "Ã©" or "â€™".
_ACCENT_OR_PUNCTUATION = re.compile("[\u00a0-\u017f\u2000-\u20ff]")


class Encoding(NamedTuple):
    """A Python codec's name, and what to tell the user about the choice, if anything."""

    codec: str
    notice: str | None = None


def check_encoding(name: str) -> str:
    """Returns the standard name of the text encoding that the user named."""
    try:
        "text".encode(name)
    except (LookupError, ValueError):
        raise InputError(f"no encoding called {name!r}; use one such as utf-8 or cp1250") from None
    return codecs.lookup(name).name


def marked_encoding(start: bytes) -> Encoding | None:
    """The encoding that a file's first four bytes prove, by a byte-order mark or by zero bytes."""
    codec = json.detect_encoding(start)
    if codec == "utf-8":
        return None
    return Encoding(codec, None if codec == "utf-8-sig" else f"not UTF-8; read as {codec.upper()}")


def guess_encoding(stream: IO[bytes], name: str) -> Encoding:
    """Chooses between UTF-8 and Windows-1252 for an unmarked file, and refuses any other."""
    sample = _sample_unless_utf8(stream)
    if sample is None:
        return Encoding("utf-8")
    import charset_normalizer

    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=["cp1252"], threshold=_MAX_DISORDER
    )
    if not matches:
        raise InputError(
            f"{name}: not UTF-8, UTF-16 or Windows-1252; save it as UTF-8, or name its encoding, "
            "as in --encoding cp1251"
        )
    words = re.split(r"[\s,;|\"]", str(matches[0]), flags=re.ASCII)
    example = next((word for word in words if not word.isascii()), "")
    return Encoding(
        "cp1252",
        f"not UTF-8; read as Windows-1252, which gives {example[:40]!r}. If that is wrong, name "
        "the encoding, as in --encoding cp1250",
    )


def _sample_unless_utf8(stream: IO[bytes]) -> bytes | None:
    """Returns the bytes around the first one that is not UTF-8, or None if the file is UTF-8.

    UTF-8 with a few stray bytes still counts, so that only the records with those bytes fail.
    charset-normalizer would take such a file for Windows-1252, and garble all its other accents.
    """
    sample = None
    good_characters = 0
    bad_bytes = 0
    blocks = iter(lambda: stream.read(_BLOCK_BYTES), b"")
    for text in codecs.iterdecode(blocks, "utf-8", "surrogateescape"):
        if text.isascii():
            continue
        if _ACCENT_OR_PUNCTUATION.search(text):
            return None
        if sample is None and (first := _BAD_BYTE.search(text)):
            around = text[max(first.start() - 200, 0) : first.start() + 2000]
            sample = around.encode("utf-8", "surrogateescape")
        valid = _BAD_BYTE.sub("", text)
        bad_bytes += len(text) - len(valid)
        good_characters += len(valid) - len(valid.encode("ascii", "ignore"))
        if good_characters > bad_bytes:
            return None
        if bad_bytes > _ENOUGH_BAD_BYTES:
            break
    return sample
