"""What the TFDS builders of named splits share. They write ArrayRecord, and need no TensorFlow."""

import abc
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from msmrc_jax.dataset.named_splits import NamedSplit
from msmrc_jax.dataset.official_files import official_file
from msmrc_jax.errors import InputError
from msmrc_jax.formats import layouts
from msmrc_jax.formats.files import DataFile, FileRecord

logger = logging.getLogger(__name__)


class SplitBuilder(tfds.core.GeneratorBasedBuilder):
    """Builds one named split from one official file, in the file's order.

    A subclass's configs are named for the subsets, with "_" in the place of "/".
    """

    def __init__(self, *, split: NamedSplit, data_dir: Path) -> None:
        self.split = split
        super().__init__(
            config=split.subset.replace("/", "_") or None,
            data_dir=data_dir,
            file_format="array_record",
        )

    @abc.abstractmethod
    def official_url(self) -> str:
        """Returns the address of the official file that holds the split."""

    @abc.abstractmethod
    def stored_features(self) -> Any:
        """Returns the `FeaturesDict` of a stored row."""

    @abc.abstractmethod
    def encode(self, record: Any, number: int) -> dict[str, Any] | None:
        """Returns the features to store for an official record, or None if it is not in the split.

        `number` counts the file's records from 1. A bad record raises `InputError`.
        """

    @abc.abstractmethod
    def decode(self, features: dict[str, Any]) -> dict[str, Any]:
        """Turns stored features back into a record."""

    def official_rows(self, path: Path) -> Iterator[FileRecord]:
        """Yields a record for each question of the official file."""
        file = DataFile(path)
        return layouts.read_rows(file, layouts.detect(file, {}), {})

    def _info(self) -> Any:
        terms = self.split.data_set.terms
        return tfds.core.DatasetInfo(
            builder=self,
            description=terms,
            features=self.stored_features(),
            license=terms,
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {self.split.part: self._generate_examples(dl_manager)}

    def _generate_examples(self, dl_manager: Any) -> Iterator[tuple[int, dict[str, Any]]]:
        with official_file(self.split, self.official_url(), dl_manager) as path:
            yield from enumerate(self._encoded_rows(path))

    def _encoded_rows(self, path: Path) -> Iterator[dict[str, Any]]:
        """Yields the split's rows of the file. Users can't mend bad ones, so we count them."""
        kept = 0
        skipped = 0
        first_fault = ""
        for number, row in enumerate(self.official_rows(path), 1):
            try:
                if row.fault:
                    raise InputError(row.fault)
                features = self.encode(row.record, number)
            except InputError as error:
                skipped += 1
                first_fault = first_fault or f"{path}:{row.line}: {error} (record {number})"
                continue
            if features is not None:
                kept += 1
                yield features
        if not kept:
            raise InputError(first_fault or f"{path}: no rows belong to {self.split}")
        if skipped:
            logger.warning(
                "%s: left out %d bad rows. The first: %s", self.split, skipped, first_fault
            )
