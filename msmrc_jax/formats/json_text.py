"""Parses JSON one value at a time, with line numbers and limits.

This is built on the `json` module and not on ijson, which gives no line numbers, refuses the NaN
that Python writes, and ends the whole file at one bad byte.
"""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from msmrc_jax.errors import InputError
from msmrc_jax.formats.files import MAX_RECORD_CHARS, TOO_LARGE, FileRecord

MAX_DEPTH = 64
_TOO_DEEP = f"the record is nested deeper than the limit of {MAX_DEPTH} levels; flatten it"
CHUNK_CHARS = 1 << 18
_LOOKAHEAD_CHARS = 32  # Longer than any literal or escape that the end of the buffer could cut.
_CONTENT = re.compile(r"[^ \t\r\n]")
_DECODER = json.JSONDecoder(strict=False)  # A raw tab in a string can mean only one thing.


def parse(text: str, advice: str) -> Any:
    """Parses one value. `advice` ends the message if the text is not JSON."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except ValueError as error:
        raise InputError(f"{_cause(error)}; {advice}") from None
    if _is_too_deep(value):
        raise InputError(_TOO_DEEP)
    return value


def parse_line(number: int, line: str) -> FileRecord:
    """Parses one line of JSON Lines into a row, which holds the fault if there is one."""
    try:
        return FileRecord(number, parse(line, "each line must be one complete JSON object"))
    except InputError as error:
        return FileRecord(number, None, str(error))


def _cause(error: ValueError) -> str:
    cause = error.msg if isinstance(error, json.JSONDecodeError) else "a number is too long"
    return f"invalid JSON ({cause.removesuffix(' at').removesuffix(' starting')})"


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if type(item) in (dict, list)]
        if not containers:
            return False
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
    return True


class JsonCursor:
    """Walks the outer levels of a large document, and hands inner values to the `json` module.

    Attributes:
        offset: How many characters have been passed.
        line: The line of the next character.
    """

    def __init__(self, stream: IO[str], name: str) -> None:
        self._stream = stream
        self._name = name
        self._buffer = ""
        self._index = 0
        self.offset = 0
        self.line = 1

    def peek(self) -> str:
        """Moves to the next character that is not white space. Returns it, or "" at the end."""
        while not (match := _CONTENT.search(self._buffer, self._index)):
            self._advance(len(self._buffer))
            if not self._read_more():
                return ""
        self._advance(match.start())
        return match.group()

    def value(self) -> Any:
        """Parses the next value whole, and moves past it."""
        self.peek()
        value, end = self._decode()
        if end - self._index > MAX_RECORD_CHARS:
            raise self.error(TOO_LARGE)
        if _is_too_deep(value):
            raise self.error(_TOO_DEEP)
        self._advance(end)
        return value

    def rows(self) -> Iterator[FileRecord]:
        """Yields the items of the array that comes next."""
        for _ in self.items():
            yield FileRecord(self.line, self.value())

    def items(self, opening: str = "[", closing: str = "]") -> Iterator[None]:
        """Stops before each item of the array that comes next, for the caller to read it."""
        self._expect(opening)
        while self.peek() != closing:
            yield
            if self.peek() != closing:
                self._expect(",")
        self._expect(closing)

    def members(self) -> Iterator[str]:
        """Yields the keys of the object that comes next. The caller reads the value after each."""
        for _ in self.items("{", "}"):
            if self.peek() != '"':
                raise self.error("invalid JSON (expected a name in double quotes)")
            key = self.value()
            self._expect(":")
            self.peek()
            yield key

    def skip_to(self, offset: int) -> None:
        """Moves forward to a character's offset, without parsing."""
        while self.offset < offset and (self._index < len(self._buffer) or self._read_more()):
            self._advance(min(len(self._buffer), self._index + offset - self.offset))

    def error(self, cause: str) -> InputError:
        """Returns an error that names the file and the present line."""
        return InputError(f"{self._name}:{self.line}: {cause}")

    def _decode(self) -> tuple[Any, int]:
        """Returns the next value and its end, reading on while the buffer may have cut it short."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._index)
            except RecursionError:
                raise self.error(_TOO_DEEP) from None
            except ValueError as error:
                position = getattr(error, "pos", self._index)
                # An unterminated string is reported where it starts, however long it is.
                may_be_cut = self._is_near_end(position) or str(error).startswith("Unterminated")
                if may_be_cut and self._read_more():
                    continue
                self._advance(position)
                raise self.error(f"{_cause(error)}; the file is cut off or damaged") from None
            may_be_cut = isinstance(value, int | float) and self._is_near_end(end)
            if not (may_be_cut and self._read_more()):
                return value, end

    def _is_near_end(self, index: int) -> bool:
        return len(self._buffer) - index < _LOOKAHEAD_CHARS

    def _expect(self, character: str) -> None:
        found = self.peek()
        if found != character:
            seen = repr(found) if found else "the end of the file"
            raise self.error(f"invalid JSON (expected {character!r}, found {seen})")
        self._advance(self._index + 1)

    def _advance(self, index: int) -> None:
        self.line += self._buffer.count("\n", self._index, index)
        self.offset += index - self._index
        self._index = index

    def _read_more(self) -> bool:
        """Extends the buffer, and returns False at the end of the file."""
        pending = len(self._buffer) - self._index
        if pending > MAX_RECORD_CHARS:
            raise self.error(TOO_LARGE)
        # Doubling keeps the repeated attempts to parse a long value linear in its length.
        more = self._stream.read(max(CHUNK_CHARS, pending))
        if more:
            self._buffer = self._buffer[self._index :] + more
            self._index = 0
        return bool(more)
