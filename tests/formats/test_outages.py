"""A read that times out is never blamed on the file, whichever read it is."""

import io
import itertools
import json

import fsspec
import openpyxl
import pyarrow.parquet
import pytest

from msmrc_jax.dataset.reading import read_examples
from msmrc_jax.errors import is_infrastructure_fault

RECORD = {"question": "q", "passage": "p"}


def content_of(layout):
    file = io.BytesIO()
    if layout == "xlsx":
        book = openpyxl.Workbook()
        book.active.append(list(RECORD))
        book.active.append(list(RECORD.values()))
        book.save(file)
    elif layout == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([RECORD]), file)
    else:
        file.write(b"question,passage\nq,p\n" if layout == "csv" else json.dumps(RECORD).encode())
    return file.getvalue()


@pytest.mark.parametrize("layout", ["jsonl", "csv", "xlsx", "parquet"])
def test_a_timeout_while_reading_is_no_mistake(monkeypatch, layout):
    content = content_of(layout)
    reads_left = 0

    class Failing(io.BytesIO):
        def readinto(self, buffer):
            nonlocal reads_left
            reads_left -= 1
            if reads_left < 0:
                raise TimeoutError
            return super().readinto(buffer)

        def read(self, size=-1):
            buffer = bytearray(len(content) if size < 0 else size)
            return bytes(buffer[: self.readinto(buffer)])

    monkeypatch.setattr(type(fsspec.filesystem("memory")), "open", lambda *_: Failing(content))
    for allowed in itertools.count():
        reads_left = allowed
        try:
            examples = list(read_examples("memory://data"))
            break
        except Exception as error:
            assert reads_left < 0 and is_infrastructure_fault(error)
    assert allowed and [example.question for example in examples] == ["q"]
