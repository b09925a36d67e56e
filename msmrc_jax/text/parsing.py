"""Constituents from Stanza, as ranges of our own words, and their cache on disk."""

import contextlib
import functools
import hashlib
import importlib.metadata
import importlib.util
import json
import logging
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from msmrc_jax import storage
from msmrc_jax.errors import InputError
from msmrc_jax.text.words import Words

Sentence = tuple[str, ...]
Ranges = list[tuple[int, int]]

logger = logging.getLogger(__name__)

PROCESSORS = "tokenize,pos,constituency"
# Sentences for each call to Stanza. This bounds memory, and what an interruption loses.
BATCH_SIZE = 500
# A longer sentence is not parsed.
MAX_WORDS = 80
# Stanza pads every word of a batch to the longest, so it sees only this much of each.
MAX_WORD_CHARS = 50
_CACHE_FAILURES = (OSError, sqlite3.Error, zlib.error, TypeError)
_LOCK_TIMEOUT_SECONDS = 60


class ParseCache:
    """One parser version's parses, shared by threads and processes. A fault only costs a parse."""

    def __init__(self, folder: Path, version: str) -> None:
        self._folder = folder.absolute() / f"constituents-{version}"
        self._has_warned = False

    def read(self, sentences: Iterable[Sentence]) -> dict[Sentence, Ranges]:
        """The entries that are there, up to the first that is damaged."""
        found = {}
        query = "SELECT ranges FROM parses WHERE sentence = ?"
        with contextlib.suppress(*_CACHE_FAILURES), self._open() as database:
            for sentence in sentences:
                for (entry,) in database.execute(query, [json.dumps(sentence)]):
                    ranges = json.loads(zlib.decompress(entry))
                    found[sentence] = [(first, stop) for first, stop in ranges]
        return found

    def write(self, trees: Mapping[Sentence, Ranges]) -> None:
        """Stores the entries, or warns once that it can't."""
        statement = "REPLACE INTO parses VALUES (?, ?)"
        try:
            with self._open() as database:
                for sentence, ranges in trees.items():
                    entry = zlib.compress(json.dumps(ranges).encode(), 1)  # It adds a checksum.
                    database.execute(statement, [json.dumps(sentence), entry])
        except _CACHE_FAILURES as error:
            if not self._has_warned:
                logger.warning("Parses are not being saved to %s: %s", self._folder, error)
            self._has_warned = True

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        """What the block writes is one transaction."""
        storage.make_private_folder(self._folder)
        database = sqlite3.connect(self._folder / "parses.db", timeout=_LOCK_TIMEOUT_SECONDS)
        with contextlib.closing(database), database:
            database.execute("CREATE TABLE IF NOT EXISTS parses (sentence PRIMARY KEY, ranges)")
            yield database


class Parser:
    """Parses chosen sentences of passages. Safe to share between threads.

    `model` is a folder laid out as Stanza's is; empty means its official model for `language`,
    which is never downloaded implicitly. Parses are kept in `cache_dir`.
    """

    def __init__(self, model: str, cache_dir: Path, language: str = "en") -> None:
        """Raises InputError if Stanza or a file of the model is missing. Loads nothing yet."""
        self.language = language
        self._model = model
        self._cache_dir = cache_dir
        self._folder = _model_folder(model)
        self._files = self._model_files()
        self._lock = threading.Lock()

    def constituents(
        self, requests: Sequence[tuple[Words, Sequence[int]]]
    ) -> list[dict[int, Ranges | None]]:
        """For each passage, the sorted `(first, stop)` ranges within each of the named sentences.

        Every subtree counts, single words included. A sentence over `MAX_WORDS` gives None, as
        does the rare one on which Stanza gives up.
        """
        passages = [
            {index: _sentence(words, index) for index in indices} for words, indices in requests
        ]
        wanted = {
            sentence
            for sentences in passages
            for sentence in sentences.values()
            if 0 < len(sentence) <= MAX_WORDS
        }
        trees = self._trees(wanted) if wanted else {}
        return [
            {index: trees.get(sentence) for index, sentence in sentences.items()}
            for sentences in passages
        ]

    def _trees(self, sentences: set[Sentence]) -> dict[Sentence, Ranges]:
        """Takes what it can from the cache, and parses the rest in batches of similar lengths."""
        with self._lock:
            trees = self._cache.read(sentences)
            missing = sorted(sentences - trees.keys(), key=lambda words: (len(words), words))
            for start in range(0, len(missing), BATCH_SIZE):
                parsed = self._parse(missing[start : start + BATCH_SIZE])
                self._cache.write(parsed)
                trees |= parsed
        return trees

    def _parse(self, sentences: list[Sentence]) -> dict[Sentence, Ranges]:
        """Leaves out any sentence for which Stanza gives no whole tree."""
        try:
            document = self._pipeline([list(sentence) for sentence in sentences])
        except AssertionError:
            # Stanza drops a sentence on which it gets stuck, and then fails the whole batch.
            if len(sentences) == 1:
                return {}
            half = len(sentences) // 2
            return self._parse(sentences[:half]) | self._parse(sentences[half:])
        trees = {}
        for sentence, parsed in zip(sentences, document.sentences, strict=True):
            ranges = _subtree_ranges(parsed.constituency)
            if (0, len(sentence)) in ranges:
                trees[sentence] = ranges
        return trees

    @functools.cached_property
    def _cache(self) -> ParseCache:
        version = hashlib.sha256(importlib.metadata.version("stanza").encode())
        for path in self._files:
            with path.open("rb") as file:
                version.update(hashlib.file_digest(file, "sha256").digest())
        return ParseCache(self._cache_dir, version.hexdigest()[:16])

    @functools.cached_property
    def _pipeline(self) -> Any:
        import stanza

        try:
            return stanza.Pipeline(
                self.language,
                dir=str(self._folder),
                processors=PROCESSORS,
                tokenize_pretokenized=True,
                download_method=None,
                device="cpu",
                logging_level="ERROR",
            )
        except Exception as error:  # a damaged file surfaces as any of a dozen types
            raise self._unusable(f"{type(error).__name__}: {error}") from error

    def _model_files(self) -> list[Path]:
        """The default tagger and parser in the folder's index, and the files that they need."""
        folder = self._folder
        try:
            index = json.loads((folder / "resources.json").read_bytes())
            language = index[self.language].get("alias", self.language)  # "zh" is "zh-hans".
            listed = index[language]
            parts = set()
            for processor in ("pos", "constituency"):
                package = listed["packages"]["default"][processor]
                parts.add((processor, package))
                for dependency in listed[processor][package].get("dependencies", []):
                    parts.add((dependency["model"], dependency["package"]))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            cause = f"no resources.json there lists a parser for {self.language!r}"
            raise self._unusable(cause) from error
        files = [folder / language / kind / f"{package}.pt" for kind, package in sorted(parts)]
        for path in files:
            if not (path.is_file() and os.access(path, os.R_OK)):
                raise self._unusable(f"{path.relative_to(folder)} is missing or unreadable")
        return files

    def _unusable(self, cause: str) -> InputError:
        target = f", model_dir={str(self._folder)!r}" if self._model else ""
        return InputError(
            f"Can't load a Stanza parser from {self._folder}: {cause}. Name another folder, or "
            'download the official model with: python -c "import stanza; '
            f"stanza.download('{self.language}', processors='{PROCESSORS}'{target})\""
        )


def _model_folder(model: str) -> Path:
    if importlib.util.find_spec("stanza") is None:
        raise InputError(
            'Syntactic spans need Stanza. In a clone of this project, run: pip install ".[parse]"'
        )
    if model:
        return Path(model).expanduser()
    from stanza.resources.common import DEFAULT_MODEL_DIR

    return Path(DEFAULT_MODEL_DIR)


def _sentence(words: Words, index: int) -> Sentence:
    first, stop = np.searchsorted(words.sentences, [index, index + 1])
    bounds = zip(words.starts[first:stop].tolist(), words.ends[first:stop].tolist(), strict=True)
    return tuple(words.text[start:end][:MAX_WORD_CHARS] for start, end in bounds)


def _subtree_ranges(tree: Any) -> Ranges:
    """The `(first, stop)` words under each node. It counts leaves, whose text is escaped."""
    ranges = set()
    leaf_count = 0
    # No recursion: a weak parser can stack a thousand nodes on one another. A node is pushed twice:
    # with None to be entered, and with its first leaf's number to be closed.
    stack: list[tuple[Any, int | None]] = [] if tree is None else [(tree, None)]
    while stack:
        node, first = stack.pop()
        if first is not None:
            ranges.add((first, leaf_count))
        elif node.children:
            stack.append((node, leaf_count))
            stack += [(child, None) for child in reversed(node.children)]
        else:
            leaf_count += 1
    return sorted(ranges)
