"""A checkpoint's tokenizer, made safe for users' text.

It keeps each piece's offsets, never cuts or pads, and reads a literal `</s>` or `[SEP]` as text.
"""

import functools
import hashlib
import itertools
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from jaxtyping import Int

from msmrc_jax import atomic
from msmrc_jax.errors import InputError

# The text of each file, by its name.
Files = dict[str, str]
# The contents of tokenizer.json, in the `tokenizers` library's format.
Spec = dict[str, Any]

_SPEC = "tokenizer.json"
_SETTINGS = "tokenizer_config.json"
_FILE_NAMES = (_SPEC, _SETTINGS, "special_tokens_map.json", "added_tokens.json")
# Every run and export has this file.
_METADATA_FILE = "msmrc.json"
# A key of tokenizer_config.json. At 3, tokenizer.json says everything. At 2, the other files
# overrule it. A stored model without the key is read as the first release read it.
_READING_VERSION = "msmrc_reading_version"
_TYPE_BY_SPLITTER = {"BertPreTokenizer": "bert", "ByteLevel": "roberta"}
# Questions often share passages, so the pieces of recent texts are kept, unless they are long.
_REMEMBERED_TEXTS = 2048
_MAX_REMEMBERED_CHARACTERS = 4000
# Beyond this, other threads must go on meanwhile, and only `encode_batch` releases the GIL.
_MAX_CHARACTERS_WITH_GIL = 100_000


class Pieces(NamedTuple):
    """Token ids, and the characters that each came from."""

    ids: Int[np.ndarray, " pieces"]
    starts: Int[np.ndarray, " pieces"]
    ends: Int[np.ndarray, " pieces"]


class Frame(NamedTuple):
    """The ids before the question, between it and the passage, and after the passage."""

    before: list[int]
    between: list[int]
    after: list[int]
    passage_type: int


class Tokenizer:
    """Holds its files in memory, so that it can be saved with every run and export, and pickled.

    It reads only tokenizer.json. The other files are saved for transformers. `as_first_release`
    renumbers added tokens as if none were special, for the models that were trained that way.
    """

    def __init__(self, files: Files, as_first_release: bool = False) -> None:
        self._files = files
        self._as_first_release = as_first_release
        if not as_first_release:
            settings = _settings(files) | {_READING_VERSION: 3}
            self._files = files | {_SETTINGS: json.dumps(settings, indent=2)}
        spec = json.loads(files[_SPEC])
        added_tokens = spec.get("added_tokens", [])
        special_ids = {token["id"] for token in added_tokens if token["special"]}
        if as_first_release:
            added_tokens = [token for token in added_tokens if not token["special"]]
        self._tokenizer = _made_inert(spec | {"added_tokens": added_tokens}, special_ids)

        self.unknown_id: int | None = spec["model"].get("unk_id")
        self._control_ids = special_ids - {self.unknown_id}
        self.size = max(self._tokenizer.get_vocab_size(), max(special_ids, default=0) + 1)
        identity = json.dumps(self._files, sort_keys=True)
        self.fingerprint = hashlib.sha256(identity.encode()).hexdigest()

        self._is_byte_level = "ByteLevel" in json.dumps(spec.get("pre_tokenizer"))
        self._remembered_pieces = functools.lru_cache(_REMEMBERED_TEXTS)(self._pieces)

    def __reduce__(self) -> tuple[type["Tokenizer"], tuple[Files, bool]]:
        return Tokenizer, (self._files, self._as_first_release)

    @classmethod
    def load(cls, folder: Path) -> "Tokenizer":
        """Reads the tokenizer of a checkpoint, a run or an export."""
        try:
            paths = [folder / name for name in _FILE_NAMES]
            files = {path.name: path.read_text("utf-8") for path in paths if path.is_file()}
            version = _settings(files).get(_READING_VERSION)
            if version == 2:
                return cls(_upgraded(files))
            if version or (folder / _METADATA_FILE).is_file():
                return cls(files, as_first_release=not version)
            return cls(_imported(folder, files))
        except Exception as error:  # The Rust library raises bare exceptions.
            raise InputError(
                f"{folder}: no usable tokenizer ({error}); save the model's tokenizer.json there"
            ) from error

    @classmethod
    def placeholder(cls) -> "Tokenizer":
        """A tokenizer that knows one word, for where only the shapes of a task's arrays matter."""
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "end": 1}, "a"))
        tokenizer.post_processor = tokenizers.processors.BertProcessing(("end", 1), ("end", 1))
        return cls({_SPEC: tokenizer.to_str()})

    def save(self, folder: Path) -> None:
        for name, text in self._files.items():
            atomic.write_text(folder / name, text)

    def encode(self, text: str, *, mid_text: bool = False) -> Pieces:
        """The text's pieces, with no special tokens around them.

        With `mid_text`, the first word gets the pieces that it would get after a space.
        """
        prefix = " " if mid_text and self._is_byte_level else ""
        is_short = len(text) <= _MAX_REMEMBERED_CHARACTERS
        return self._remembered_pieces(prefix, text) if is_short else self._pieces(prefix, text)

    def decode(self, ids: Sequence[int], unknown: str = "") -> str:
        """The text of `ids` without control tokens, with `unknown` for each unknown token."""
        kept = [int(index) for index in ids if index not in self._control_ids]
        text = self._tokenizer.decode(kept, skip_special_tokens=False)
        if self.unknown_id is not None:
            text = text.replace(str(self._tokenizer.id_to_token(self.unknown_id)), unknown)
        return text.strip()

    def pair_frame(self) -> Frame:
        """The special tokens that the checkpoint puts around two texts."""
        probe = self._tokenizer.encode("a", "a")
        first = [index for index, text in enumerate(probe.sequence_ids) if text == 0]
        second = [index for index, text in enumerate(probe.sequence_ids) if text == 1]
        return Frame(
            before=probe.ids[: first[0]],
            between=probe.ids[first[-1] + 1 : second[0]],
            after=probe.ids[second[-1] + 1 :],
            passage_type=probe.type_ids[second[0]],
        )

    def _pieces(self, prefix: str, text: str) -> Pieces:
        """The pieces of `text` when it is read after `prefix`. Callers share the arrays."""
        if len(text) <= _MAX_CHARACTERS_WITH_GIL:
            encoding = self._tokenizer.encode(prefix + text, add_special_tokens=False)
        else:
            (encoding,) = self._tokenizer.encode_batch([prefix + text], add_special_tokens=False)
        offsets = np.fromiter(itertools.chain.from_iterable(encoding.offsets), np.int32)
        offsets = np.maximum(offsets - len(prefix), 0)
        table = np.stack([np.array(encoding.ids, np.int32), offsets[::2], offsets[1::2]])
        table.flags.writeable = False
        return Pieces(*table)


def _made_inert(spec: Spec, special_ids: set[int]) -> tokenizers.Tokenizer:
    """`spec`'s tokenizer, except that it never cuts, pads, or finds a special token in text."""
    if _is_unigram(spec):
        # Unigram also holds special tokens as ordinary pieces. With a space, they match no word.
        for index, entry in enumerate(spec["model"]["vocab"]):
            if index in special_ids:
                entry[0] = f" {entry[0]}"
        for token in spec["added_tokens"]:
            if token["special"]:
                token["content"] = f" {token['content']}"
    uncut = spec | {"truncation": None, "padding": None}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(uncut))
    tokenizer.encode_special_tokens = True
    return tokenizer


def _is_unigram(spec: Spec) -> bool:
    # Older files name no model type, but only Unigram's vocabulary is a list.
    return isinstance(spec["model"]["vocab"], list)


def _settings(files: Files) -> dict[str, Any]:
    return json.loads(files.get(_SETTINGS, "{}"))


def _imported(folder: Path, files: Files, tokenizer_type: str | None = None) -> Files:
    """`files`, with a tokenizer.json that says all that transformers reads in the local folder."""
    from transformers import AutoTokenizer  # It takes seconds to import.

    tokenizer = AutoTokenizer.from_pretrained(
        folder, tokenizer_type=tokenizer_type, local_files_only=True, trust_remote_code=False
    )
    # Given no vocabulary, transformers makes a tokenizer that knows only the special tokens.
    if not any((folder / name).is_file() for name in tokenizer.vocab_files_names.values()):
        raise FileNotFoundError("it has no vocabulary file")
    spec = json.loads(tokenizer.backend_tokenizer.to_str())
    is_xlm_r = str(_settings(files).get("tokenizer_class")).startswith("XLMRoberta")
    if _SPEC in files and _is_unigram(spec) and not is_xlm_r:
        # No setting overrules T5's file, but transformers replaces its rules for white space.
        spec = json.loads(files[_SPEC]) | {"added_tokens": spec["added_tokens"]}
    return files | {_SPEC: json.dumps(spec)}


def _upgraded(files: Files) -> Files:
    """Brings the files of reading version 2 to version 3."""
    tokenizer_type = None
    if not _settings(files).get("tokenizer_class"):
        # A run has no config.json from which transformers could tell the class.
        splitter = json.loads(files[_SPEC]).get("pre_tokenizer") or {}
        tokenizer_type = _TYPE_BY_SPLITTER.get(splitter.get("type", ""))
    with tempfile.TemporaryDirectory() as folder:  # The model may be in a bucket.
        for name, text in files.items():
            Path(folder, name).write_text(text, "utf-8")
        return _imported(Path(folder), files, tokenizer_type)
