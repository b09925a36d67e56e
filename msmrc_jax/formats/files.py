"""Opens a data file as bytes or text, whatever its compression and encoding."""

import codecs
import contextlib
import functools
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from msmrc_jax.errors import InputError

MAX_RECORD_CHARS = 32_000_000
TOO_LARGE = f"the record is longer than the limit of {MAX_RECORD_CHARS:,} characters; split it"

Source = str | os.PathLike[str]

_BLOCK = 1 << 20
_SAMPLES = {
    f"sample:{part}": str(Path(__file__).parents[1] / "sample" / f"{part}.jsonl")
    for part in ("train", "dev", "test", "drift")
}
_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


class Row(NamedTuple):
    """One record as the file holds it, or why it can't be parsed."""

    line: int
    record: Any
    fault: str | None = None


class DataFile:
    """A local path, a URL that etils can open, a part of the sample, or "-" for standard input."""

    def __init__(self, source: Source, encoding: str | None = None) -> None:
        self.encoding = encoding
        self.path = os.fspath(source)
        self.is_stdin = self.path == "-"
        self.name = "<stdin>" if self.is_stdin else self.path
        self.path = _SAMPLES.get(self.path, self.path)
        # A pipe can be read only once, so its layout and encoding can't be looked up first.
        self.is_pipe = self.is_stdin or (
            os.path.exists(self.path)
            and not (os.path.isfile(self.path) or os.path.isdir(self.path))
        )

    @contextlib.contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        """The content, decompressed. Failures while reading it become InputErrors."""
        try:
            with self._open() as stream:
                if self._peek(stream).startswith(b"\x1f\x8b"):
                    with gzip.open(stream) as unzipped:
                        yield unzipped  # type: ignore[misc]
                else:
                    yield stream
        except FileNotFoundError:
            raise InputError(f"{self.name}: no such file; check the path") from None
        except IsADirectoryError:
            raise InputError(f"{self.name}: this is a folder; name a file in it") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.name}: damaged gzip ({error}); fetch it again") from None
        except UnicodeError as error:
            raise InputError(f"{self.name}: {error}; save the file as UTF-8") from None
        except OSError as error:
            raise InputError(f"{self.name}: can't be read ({error.strerror or error})") from None

    @contextlib.contextmanager
    def text(self) -> Iterator[IO[str]]:
        """The decoded content, with every kind of line ending read as a newline."""
        with self.binary() as stream:
            if self.encoding:
                encoding = self.encoding
            elif self.is_pipe:
                encoding = _marked_encoding(self._peek(stream)) or "utf-8"
            else:
                encoding = self._encoding
            # A bad byte becomes a lone surrogate, which fails its own record and no other.
            errors = "surrogatepass" if encoding[4:6] in ("16", "32") else "surrogateescape"
            wrapper = io.TextIOWrapper(stream, encoding, errors)
            try:
                yield wrapper
            finally:
                if not stream.closed:
                    wrapper.detach()  # or it would close standard input

    def _open(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        if self.is_stdin:
            return contextlib.nullcontext(sys.stdin.buffer)
        if "://" not in self.path:
            return open(os.path.expanduser(self.path), "rb")
        if self.path.startswith(("http://", "https://")):
            raise InputError(f"{self.name}: web addresses aren't read; download the file first")
        from etils import epath

        try:
            return epath.Path(self.path).open("rb")
        except ImportError as error:
            raise InputError(f"{self.name}: its file system is not installed ({error})") from None

    @staticmethod
    def _peek(stream: Any) -> bytes:
        if hasattr(stream, "peek"):
            return stream.peek(4)[:4]
        start = stream.read(4)
        stream.seek(0)
        return start

    @functools.cached_property
    def _encoding(self) -> str:
        with self.binary() as stream:
            block = stream.read(_BLOCK)
            if marked := _marked_encoding(block):
                return marked
            while block and block.isascii():
                block = stream.read(_BLOCK)
            block += stream.read(4096)  # the first odd byte may have been the block's last
        decoded = block.decode("utf-8", "ignore")
        undecodable = len(block) - len(decoded.encode())
        if undecodable <= len(decoded) - len(decoded.encode("ascii", "ignore")):
            return "utf-8"
        # Western text has an accent here and there; whole words of high bytes are another script.
        if 2 * sum(map(len, re.findall(rb"[\x80-\xff]{4,}", block))) > undecodable:
            raise InputError(f"{self.name}: not UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
        return "cp1252"


def _marked_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    zeros = tuple(byte == 0 for byte in start[:4])
    if zeros == (False, True, False, True):
        return "utf-16-le"
    return "utf-16-be" if zeros == (True, False, True, False) else None
