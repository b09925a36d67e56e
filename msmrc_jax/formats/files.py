"""Opens a data file as bytes or text, wherever it lies and whatever its compression."""

import codecs
import contextlib
import functools
import gzip
import io
import logging
import os
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from msmrc_jax.errors import InputError, is_infrastructure_fault

MAX_RECORD_CHARS = 32_000_000
TOO_LARGE = f"the record is longer than the limit of {MAX_RECORD_CHARS:,} characters; split it"

Source = str | os.PathLike[str]

_START_BYTES = 1 << 20
# chardet gives a few words in their true encoding 0.02 or more. It gives 0.01 or less to its best
# guess at Russian or Chinese UTF-8 with a stray byte, which it never calls UTF-8.
_MIN_CONFIDENCE = 0.015
_FIRST_ACCENT = re.compile(r"\w{0,20}[^\0-\x7f]\S{0,20}")
_WIDE_CODECS = ("utf-16", "utf-32")
_SAMPLES = {
    f"sample:{part}": str(Path(__file__).parents[1] / "sample" / f"{part}.jsonl")
    for part in ("train", "train_extra", "train_pairs", "dev", "test", "drift")
}

logger = logging.getLogger(__name__)


class FileRecord(NamedTuple):
    """One record as the file holds it and the line where it starts, or why it can't be parsed."""

    line: int
    record: Any
    fault: str | None = None


class DataFile:
    """A local path, a URL that fsspec can open, a part of the sample, or "-" for standard input.

    Attributes:
        name: What messages call the file.
        is_pipe: Whether it can be read only once, so that nothing can be looked up in it first.
    """

    encoding_advice = "give --encoding. With utf-8, only a record that has a stray byte fails"

    def __init__(self, source: Source, encoding: str | None = None) -> None:
        """`encoding` overrules the guess."""
        try:
            "text".encode(encoding or "utf-8")
        except (LookupError, ValueError):
            raise InputError(f"no encoding called {encoding!r}; use one such as cp1250") from None
        given = os.fspath(source)
        self._path = _SAMPLES.get(given, given)
        self._encoding = encoding and codecs.lookup(encoding).name
        self._has_warned = False
        self.name = "<stdin>" if given == "-" else given
        is_ordinary = os.path.isfile(self._path) or os.path.isdir(self._path)
        self.is_pipe = given == "-" or (os.path.exists(self._path) and not is_ordinary)

    @functools.cached_property
    def start(self) -> bytes:
        """The first bytes, which tell the layout and the encoding. Not for a pipe."""
        with self.binary() as stream:
            return stream.read(_START_BYTES)

    @contextlib.contextmanager
    def binary(self) -> Iterator[Any]:
        """Opens the content, decompressed. Failures while reading it become InputErrors."""
        try:
            with self._open() as stream:
                is_gzip = stream.peek(2).startswith(b"\x1f\x8b")
                yield gzip.GzipFile(fileobj=stream) if is_gzip else stream
        except FileNotFoundError:
            raise InputError(f"{self.name}: no such file; check the path") from None
        except IsADirectoryError:
            raise InputError(f"{self.name}: this is a folder; name a file in it") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.name}: damaged gzip ({error}); fetch it again") from None
        except UnicodeError as error:
            raise InputError(f"{self.name}: {error}; save the file as UTF-8") from None
        except OSError as error:
            if is_infrastructure_fault(error):
                raise
            raise InputError(f"{self.name}: can't be read ({error.strerror or error})") from None

    @contextlib.contextmanager
    def text(self, newline: str | None = None) -> Iterator[IO[str]]:
        """Opens the decoded content. `newline` means what it does to `open`."""
        with self.binary() as stream:
            codec = self._codec(stream.peek(4)[:4] if self.is_pipe else self.start)
            # A bad byte becomes a lone surrogate, which fails its own record and no other.
            errors = "surrogatepass" if codec.startswith(_WIDE_CODECS) else "surrogateescape"
            wrapper = io.TextIOWrapper(stream, codec, errors, newline)
            try:
                yield wrapper
            finally:
                if not stream.closed:
                    wrapper.detach()  # Or it would close standard input.

    def _open(self) -> contextlib.AbstractContextManager[Any]:
        if self._path == "-":
            return contextlib.nullcontext(sys.stdin.buffer)
        if "://" not in self._path:
            return open(os.path.expanduser(self._path), "rb")
        if self._path.startswith(("http://", "https://")):
            raise InputError(f"{self.name}: web addresses aren't read; download the file first")
        import fsspec

        try:
            file_system = fsspec.filesystem(self._path.partition("://")[0])
        except (ImportError, ValueError) as error:
            raise InputError(f"{self.name}: its file system is not installed ({error})") from None
        return io.BufferedReader(file_system.open(self._path))

    def _codec(self, start: bytes) -> str:
        import chardet

        guess = chardet.detect(
            start,
            encoding_era=chardet.EncodingEra.MODERN_WEB,  # In DOS's code pages, "é" can be "Θ".
            max_bytes=_START_BYTES,
            compat_names=False,
            # A pipe shows only four bytes, which can prove a byte-order mark and no more.
            include_encodings=["utf-8", "utf-8-sig", *_WIDE_CODECS] if self.is_pipe else None,
            no_match_encoding="utf-8",
        )
        # Plain ASCII may go on as UTF-8.
        codec = "utf-8" if guess["encoding"] in ("ascii", None) else str(guess["encoding"])
        if self._encoding and not codec.startswith(("utf-8-sig", *_WIDE_CODECS)):
            return self._encoding
        if codec.startswith("utf-8") or self._encoding:
            return codec
        advice = self.encoding_advice
        if guess["confidence"] < _MIN_CONFIDENCE:
            raise InputError(f"{self.name}: not valid UTF-8, and no other encoding fits; {advice}")
        if not self._has_warned:
            example = _FIRST_ACCENT.findall(start.decode(codec, "replace"))[:1]
            notice = "%s: not valid UTF-8; read as %s, which gives %r. If that is wrong, %s"
            logger.warning(notice, self.name, codec, "".join(example), advice)
            self._has_warned = True
        return codec
