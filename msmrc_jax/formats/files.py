"""Opens a data file as bytes or text, wherever it lies and whatever its compression."""

import contextlib
import functools
import gzip
import io
import logging
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from msmrc_jax.errors import InputError
from msmrc_jax.formats.encoding import Encoding, check_encoding, guess_encoding, marked_encoding

MAX_RECORD_CHARS = 32_000_000
TOO_LARGE = f"the record is longer than the limit of {MAX_RECORD_CHARS:,} characters; split it"

Source = str | os.PathLike[str]

_GZIP_SIGNATURE = b"\x1f\x8b"
_SAMPLES = {
    f"sample:{part}": str(Path(__file__).parents[1] / "sample" / f"{part}.jsonl")
    for part in ("train", "train_extra", "dev", "test", "drift")
}

logger = logging.getLogger(__name__)


class FileRecord(NamedTuple):
    """One record as the file holds it and the line where it starts, or why it can't be parsed."""

    line: int
    record: Any
    fault: str | None = None


class DataFile:
    """A local path, a URL that etils can open, a part of the sample, or "-" for standard input.

    Attributes:
        name: What messages call the file.
        is_pipe: Whether it can be read only once, so that nothing can be looked up in it first.
    """

    def __init__(self, source: Source, encoding: str | None = None, *, quiet: bool = False) -> None:
        """`encoding` overrules the guess. With `quiet`, a guess is not reported."""
        given = os.fspath(source)
        self._path = _SAMPLES.get(given, given)
        self._is_stdin = given == "-"
        self._named_encoding = check_encoding(encoding) if encoding else None
        self._quiet = quiet
        self.name = "<stdin>" if self._is_stdin else given
        is_ordinary = os.path.isfile(self._path) or os.path.isdir(self._path)
        self.is_pipe = self._is_stdin or (os.path.exists(self._path) and not is_ordinary)

    @contextlib.contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        """Opens the content, decompressed. Failures while reading it become InputErrors."""
        try:
            with self._open() as stream:
                if _first_bytes(stream).startswith(_GZIP_SIGNATURE):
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
    def text(self, newline: str | None = None) -> Iterator[IO[str]]:
        """Opens the decoded content. `newline` means what it does to `open`."""
        with self.binary() as stream:
            codec = self._choose_codec(stream) if self.is_pipe else self._codec
            # A bad byte becomes a lone surrogate, which fails its own record and no other.
            is_wide = codec.startswith(("utf-16", "utf-32"))
            errors = "surrogatepass" if is_wide else "surrogateescape"
            wrapper = io.TextIOWrapper(stream, codec, errors, newline)
            try:
                yield wrapper
            finally:
                if not stream.closed:
                    wrapper.detach()  # Or it would close standard input.

    def _open(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        if self._is_stdin:
            return contextlib.nullcontext(sys.stdin.buffer)
        if "://" not in self._path:
            return open(os.path.expanduser(self._path), "rb")
        if self._path.startswith(("http://", "https://")):
            raise InputError(f"{self.name}: web addresses aren't read; download the file first")
        from etils import epath

        try:
            return epath.Path(self._path).open("rb")
        except ImportError as error:
            raise InputError(f"{self.name}: its file system is not installed ({error})") from None

    @functools.cached_property
    def _codec(self) -> str:
        with self.binary() as stream:
            return self._choose_codec(stream)

    def _choose_codec(self, stream: IO[bytes]) -> str:
        encoding = marked_encoding(_first_bytes(stream))
        if self._named_encoding:
            # A byte-order mark is no guess, so there is nothing to overrule.
            return encoding.codec if encoding else self._named_encoding
        if encoding is None:
            encoding = Encoding("utf-8") if self.is_pipe else guess_encoding(stream, self.name)
        if encoding.notice and not self._quiet:
            logger.warning("%s: %s", self.name, encoding.notice)
        return encoding.codec


def _first_bytes(stream: Any) -> bytes:
    """Returns the first four bytes of a new stream, and leaves them to be read."""
    if hasattr(stream, "peek"):
        return stream.peek(4)[:4]
    start = stream.read(4)
    stream.seek(0)
    return start
