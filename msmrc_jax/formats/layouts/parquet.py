"""Parquet: one record in each row."""

from collections.abc import Iterator

from msmrc_jax.errors import InputError
from msmrc_jax.formats.files import DataFile, FileRecord
from msmrc_jax.formats.names import Columns


def read(file: DataFile, columns: Columns) -> Iterator[FileRecord]:
    """Yields the rows, with their numbers from 1 in the place of lines."""
    import pyarrow
    import pyarrow.parquet

    with file.binary() as stream:
        try:
            table = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            batches = table.iter_batches(batch_size=256, use_threads=False)
            records = (record for batch in batches for record in batch.to_pylist())
            for number, record in enumerate(records, 1):
                yield FileRecord(number, record)
        except pyarrow.ArrowException as error:
            raise InputError(f"{file.name}: damaged Parquet ({error}); export it again") from None
