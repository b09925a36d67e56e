"""JSON read one value at a time, with line numbers and limits, which ijson does not give."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from msmrc_jax.errors import InputError
from msmrc_jax.formats.files import MAX_RECORD_CHARS, TOO_LARGE, DataFile, Row

MAX_DEPTH = 64
_TOO_DEEP = f"the record is nested deeper than the limit of {MAX_DEPTH} levels; flatten it"
_CHUNK = 1 << 18
_LOOKAHEAD = 32  # longer than any literal or escape that the end of the buffer could cut
_CONTENT = re.compile(r"[^ \t\r\n]")
_DECODER = json.JSONDecoder(strict=False)  # a raw tab in a string can mean only one thing


def json_lines(file: DataFile) -> Iterator[Row]:
    """One row for each line that is not blank. A bad line does not stop the rest."""
    with file.text() as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_RECORD_CHARS + 1), ""), 1):
            if len(line) > MAX_RECORD_CHARS and not line.endswith("\n"):
                yield Row(number, None, TOO_LARGE)
                while line and not line.endswith("\n"):
                    line = stream.readline(_CHUNK)
            elif line := line.lstrip("\ufeff").strip():  # joined files keep their marks
                yield _parse_line(number, line)


def _parse_line(number: int, line: str) -> Row:
    try:
        record = _DECODER.decode(line)
    except RecursionError:
        return Row(number, None, _TOO_DEEP)
    except ValueError as error:
        return Row(number, None, f"{_syntax(error)}; each line must be one complete JSON object")
    if _too_deep(record, line):
        return Row(number, None, _TOO_DEEP)
    return Row(number, record)


def _syntax(error: ValueError) -> str:
    cause = error.msg if isinstance(error, json.JSONDecodeError) else "a number is too long"
    return f"invalid JSON ({cause.removesuffix(' at').removesuffix(' starting')})"


def _too_deep(value: Any, text: str) -> bool:
    if isinstance(value, str) or text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for items in children for item in items if isinstance(item, dict | list)]
        if not level:
            return False
    return True


class JsonCursor:
    """Walks the outer levels of a large document, and hands inner values to the `json` module."""

    def __init__(self, stream: IO[str], name: str) -> None:
        self._stream = stream
        self._name = name
        self._buffer = ""
        self._index = 0
        self.offset = 0
        self.line = 1

    def peek(self) -> str:
        """Moves to the next character that is not white space. It is empty at the end."""
        while not (match := _CONTENT.search(self._buffer, self._index)):
            self._advance(len(self._buffer))
            if not self._fill():
                return ""
        self._advance(match.start())
        return match.group()

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._index)
            except RecursionError:
                raise self.error(_TOO_DEEP) from None
            except ValueError as error:
                position = getattr(error, "pos", self._index)
                near_end = len(self._buffer) - position < _LOOKAHEAD
                if (near_end or str(error).startswith("Unterminated")) and self._fill():
                    continue
                self._advance(position)
                raise self.error(f"{_syntax(error)}; the file is cut off or damaged") from None
            is_number = isinstance(value, int | float)
            if is_number and len(self._buffer) - end < _LOOKAHEAD and self._fill():
                continue
            if end - self._index > MAX_RECORD_CHARS:
                raise self.error(TOO_LARGE)
            if _too_deep(value, self._buffer[self._index : end]):
                raise self.error(_TOO_DEEP)
            self._advance(end)
            return value

    def rows(self) -> Iterator[Row]:
        """The items of the array that comes next."""
        for _ in self.entries("[", "]"):
            yield Row(self.line, self.value())

    def members(self) -> Iterator[str]:
        """The keys of the object that comes next. The caller reads the value after each."""
        for _ in self.entries("{", "}"):
            if self.peek() != '"':
                raise self.error("invalid JSON (expected a name in double quotes)")
            key = self.value()
            self._expect(":")
            self.peek()
            yield key

    def entries(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each entry of the array or object that comes next."""
        self._expect(opening)
        while self.peek() != closing:
            yield
            if self.peek() != closing:
                self._expect(",")
        self._expect(closing)

    def skip_to(self, offset: int) -> None:
        while self.offset < offset and (self._index < len(self._buffer) or self._fill()):
            self._advance(min(len(self._buffer), self._index + offset - self.offset))

    def error(self, cause: str) -> InputError:
        return InputError(f"{self._name}:{self.line}: {cause}")

    def _expect(self, character: str) -> None:
        if (found := self.peek()) != character:
            seen = repr(found) if found else "the end of the file"
            raise self.error(f"invalid JSON (expected {character!r}, found {seen})")
        self._advance(self._index + 1)

    def _advance(self, index: int) -> None:
        self.line += self._buffer.count("\n", self._index, index)
        self.offset += index - self._index
        self._index = index

    def _fill(self) -> bool:
        pending = len(self._buffer) - self._index
        if pending > MAX_RECORD_CHARS:
            raise self.error(TOO_LARGE)
        # Doubling keeps the repeated attempts to parse a long value linear in its length.
        if more := self._stream.read(max(_CHUNK, pending)):
            self._buffer, self._index = self._buffer[self._index :] + more, 0
        return bool(more)
