"""A checkpoint's tokenizer, made safe for users' text.

It keeps each piece's offsets, never cuts or pads, and reads a literal `</s>` or `[SEP]` as text.
"""

import functools
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tokenizers
from jaxtyping import Int

from msmrc_jax import atomic
from msmrc_jax.errors import InputError
from msmrc_jax.text import tokenizer_files
from msmrc_jax.text.tokenizer_files import SETTINGS, SPEC, Files, Spec
from msmrc_jax.text.words import ChunkCache, pack_items, split_chunks, unpack_items

_PROBE = "So it's 5 km (or 3.1 mi.), A B  c."
# Every run and export has this file.
_METADATA_FILE = "msmrc.json"
# Saved in tokenizer_config.json wherever the first release would read the files differently.
_READING_VERSION = "msmrc_reading_version"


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

    The first release read tokenizer.json alone, and renumbered added tokens. `as_first_release`
    does the same, for the models that were trained on that reading.
    """

    def __init__(self, files: Files, as_first_release: bool = False) -> None:
        self._files = files
        self._as_first_release = as_first_release
        spec = json.loads(files[SPEC])
        is_overruled = not as_first_release and tokenizer_files.apply_other_files(spec, files)
        special_ids = {token["id"] for token in spec.get("added_tokens", []) if token["special"]}
        self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(_made_inert(spec, special_ids)))

        # The library numbers added tokens in order, so it moves those after a removed special one.
        self._library_ids = {} if as_first_release else _moved_ids(spec, self._tokenizer)
        self._model_ids = {library: model for model, library in self._library_ids.items()}
        if is_overruled or self._library_ids:
            settings = tokenizer_files.settings_of(files) | {_READING_VERSION: 2}
            self._files = files | {SETTINGS: json.dumps(settings, indent=2)}

        self.unknown_id: int | None = spec["model"].get("unk_id")
        self._control_ids = special_ids - {self.unknown_id}
        highest_id = max([*special_ids, *self._library_ids], default=0)
        self.size = max(self._tokenizer.get_vocab_size(), highest_id + 1)
        identity = json.dumps(self._files, sort_keys=True)
        self.fingerprint = hashlib.sha256(identity.encode()).hexdigest()

        # Once the common words are known, remembering their pieces is faster than `encode_batch`.
        self._is_byte_level = "ByteLevel" in json.dumps(spec.get("pre_tokenizer"))
        self._pieces_at_start = ChunkCache(functools.partial(self._packed_pieces, ""))
        self._pieces_after_space = ChunkCache(functools.partial(self._packed_pieces, " "))
        self._encodes_by_chunks = self._chunks_are_independent()

    def __reduce__(self) -> tuple[type["Tokenizer"], tuple[Files, bool]]:
        return Tokenizer, (self._files, self._as_first_release)

    @classmethod
    def load(cls, folder: Path) -> "Tokenizer":
        """Reads the tokenizer of a checkpoint, a run or an export."""
        try:
            files = tokenizer_files.read_files(folder)
            is_ours = (folder / _METADATA_FILE).is_file()
            has_version = _READING_VERSION in files.get(SETTINGS, "")
            return cls(files, as_first_release=is_ours and not has_version)
        except Exception as error:  # The Rust library raises bare exceptions.
            raise InputError(
                f"{folder}: no usable tokenizer ({error}); save the model's tokenizer.json there"
            ) from error

    @classmethod
    def placeholder(cls) -> "Tokenizer":
        """A tokenizer that knows one word, for where only the shapes of a task's arrays matter."""
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "end": 1}, "a"))
        tokenizer.post_processor = tokenizers.processors.BertProcessing(("end", 1), ("end", 1))
        return cls({SPEC: tokenizer.to_str()})

    def save(self, folder: Path) -> None:
        for name, text in self._files.items():
            atomic.write_text(folder / name, text)

    def encode(self, text: str, *, mid_text: bool = False) -> Pieces:
        """The text's pieces, with no special tokens around them.

        With `mid_text`, the first word gets the pieces that it would get after a space.
        """
        adds_space = mid_text and self._is_byte_level
        opening_pieces = self._pieces_after_space if adds_space else self._pieces_at_start
        first, *rest = split_chunks(text) if self._encodes_by_chunks else [text]
        packed = [opening_pieces[first], *map(self._pieces_after_space.__getitem__, rest)]
        if not all(packed):  # A chunk with no piece can't record its length.
            packed = [opening_pieces[text]]
        starts, ends, ids = unpack_items(packed)
        if mid_text:  # The added space lies before the text.
            starts = np.maximum(starts, 0)
            ends = np.maximum(ends, 0)
        return Pieces(ids, starts, ends)

    def decode(self, ids: Sequence[int], unknown: str = "") -> str:
        """The text of `ids` without control tokens, with `unknown` for each unknown token."""
        kept = [int(index) for index in ids if index not in self._control_ids]
        library_ids = [self._library_ids.get(index, index) for index in kept]
        text = self._tokenizer.decode(library_ids, skip_special_tokens=False)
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

    def _packed_pieces(self, prefix: str, text: str) -> bytes:
        """The pieces of `text` when it is read after `prefix`, in `pack_items`'s form."""
        encoding = self._tokenizer.encode(prefix + text, add_special_tokens=False)
        shift = len(prefix)
        pieces = [
            (start - shift, end - shift, self._model_ids.get(index, index))
            for (start, end), index in zip(encoding.offsets, encoding.ids, strict=True)
        ]
        return pack_items(text, pieces)

    def _chunks_are_independent(self) -> bool:
        """Whether a text's pieces are always those of its space-separated chunks."""
        splitter = self._tokenizer.pre_tokenizer
        if not splitter or len(splitter.pre_tokenize_str("a b")) != 2:
            return False
        added_tokens = self._tokenizer.get_added_tokens_decoder().values()
        if any(" " in token.content or token.rstrip for token in added_tokens):
            return False
        first, *rest = split_chunks(_PROBE)
        by_chunks = [self._packed_pieces("", first)]
        by_chunks += [self._packed_pieces(" ", chunk) for chunk in rest]
        whole = [self._packed_pieces("", _PROBE)]
        return np.array_equal(unpack_items(by_chunks), unpack_items(whole))


def _made_inert(spec: Spec, special_ids: set[int]) -> Spec:
    """The same tokenizer, except that it never cuts, pads, or finds a special token in text."""
    model = spec["model"]
    # Older files name no model type, but only Unigram's vocabulary is a list.
    if isinstance(model["vocab"], list):
        # Unigram also holds special tokens as ordinary pieces. With a space, they match no word.
        vocab = [
            [f" {piece}" if index in special_ids else piece, score]
            for index, (piece, score) in enumerate(model["vocab"])
        ]
        model = {**model, "vocab": vocab}
    added = [token for token in spec.get("added_tokens", []) if not token["special"]]
    return {**spec, "model": model, "added_tokens": added, "truncation": None, "padding": None}


def _moved_ids(spec: Spec, built: tokenizers.Tokenizer) -> dict[int, int]:
    """From an ordinary added token's id in the files to its id in `built`, where they differ."""
    ordinary = [token for token in spec.get("added_tokens", []) if not token["special"]]
    built_ids = {token["id"]: built.token_to_id(token["content"]) for token in ordinary}
    return {index: moved for index, moved in built_ids.items() if moved not in (index, None)}
