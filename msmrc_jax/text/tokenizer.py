"""A checkpoint's tokenizer, made safe for users' text: offsets kept, control tokens inert."""

import functools
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from jaxtyping import Int

from msmrc_jax import atomic
from msmrc_jax.errors import InputError
from msmrc_jax.text.chunks import ChunkCache, pack_items, split_chunks, unpack_items

_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
_PROBE = "So it's 5 km (or 3.1 mi.), A B  c."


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
    """Holds its files in memory, so that it can be saved with every run and export."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files
        spec = json.loads(files["tokenizer.json"])
        special = {token["id"] for token in spec.get("added_tokens", []) if token["special"]}
        self.unknown_id: int | None = spec["model"].get("unk_id")
        self._byte_level = "ByteLevel" in json.dumps(spec.get("pre_tokenizer"))
        self._control_ids = special - {self.unknown_id}
        self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(_made_inert(spec, special)))
        self.size = max([self._tokenizer.get_vocab_size(), *(index + 1 for index in special)])
        self.fingerprint = hashlib.sha256(files["tokenizer.json"].encode()).hexdigest()
        # For chunks that start a text, and for those after a space.
        self._known = [ChunkCache(functools.partial(self._packed, spaces)) for spaces in (0, 1)]
        self._by_chunks = self._chunks_are_independent()

    @classmethod
    def load(cls, folder: Path) -> "Tokenizer":
        try:
            paths = [folder / name for name in _FILES]
            files = {path.name: path.read_text("utf-8") for path in paths if path.is_file()}
            if "tokenizer.json" not in files:
                files["tokenizer.json"] = _converted(folder)
            return cls(files)
        except Exception as error:  # The Rust library raises bare exceptions.
            raise InputError(
                f"{folder}: no usable tokenizer ({error}); save the model's tokenizer.json there"
            ) from error

    @classmethod
    def placeholder(cls) -> "Tokenizer":
        """Knows one word. It serves where only the shapes of a task's arrays matter."""
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "end": 1}, "a"))
        tokenizer.post_processor = tokenizers.processors.BertProcessing(("end", 1), ("end", 1))
        return cls({"tokenizer.json": tokenizer.to_str()})

    def save(self, folder: Path) -> None:
        for name, text in self._files.items():
            atomic.write_text(folder / name, text)

    def encode(self, text: str, *, mid_text: bool = False) -> Pieces:
        """With `mid_text`, the first word gets the pieces that it would get after a space."""
        opening = self._known[mid_text and self._byte_level]
        first, *rest = split_chunks(text) if self._by_chunks else [text]
        packed = [opening[first], *map(self._known[1].__getitem__, rest)]
        starts, ends, ids = unpack_items(packed if all(packed) else [opening[text]])
        if mid_text:  # Its added space lies before the text.
            starts, ends = np.maximum(starts, 0), np.maximum(ends, 0)
        return Pieces(ids, starts, ends)

    def decode(self, ids: Sequence[int], unknown: str = "") -> str:
        kept = [int(index) for index in ids if index not in self._control_ids]
        text = self._tokenizer.decode(kept, skip_special_tokens=False)
        if self.unknown_id is not None:
            text = text.replace(str(self._tokenizer.id_to_token(self.unknown_id)), unknown)
        return text.strip()

    def pair_frame(self) -> Frame:
        """The checkpoint's own template for two texts."""
        probe = self._tokenizer.encode("a", "a")
        first, second = ([i for i, s in enumerate(probe.sequence_ids) if s == n] for n in (0, 1))
        ids = probe.ids
        return Frame(
            ids[: first[0]],
            ids[first[-1] + 1 : second[0]],
            ids[second[-1] + 1 :],
            probe.type_ids[second[0]],
        )

    def _packed(self, spaces: int, text: str) -> bytes:
        """The pieces of `text`, read after that many spaces."""
        encoding = self._tokenizer.encode(" " * spaces + text, add_special_tokens=False)
        pieces = zip(encoding.offsets, encoding.ids, strict=True)
        return pack_items(text, [(a - spaces, b - spaces, index) for (a, b), index in pieces])

    def _chunks_are_independent(self) -> bool:
        """Whether a text's pieces are those of its chunks, which is several times faster."""
        splitter, added = self._tokenizer.pre_tokenizer, self._tokenizer.get_added_tokens_decoder()
        if not splitter or len(splitter.pre_tokenize_str("a b")) != 2:
            return False
        if any(" " in token.content or token.rstrip for token in added.values()):
            return False
        parts = [self._packed(min(i, 1), chunk) for i, chunk in enumerate(split_chunks(_PROBE))]
        return np.array_equal(unpack_items(parts), unpack_items([self._packed(0, _PROBE)]))


def _made_inert(spec: dict[str, Any], special: set[int]) -> dict[str, Any]:
    """The same tokenizer, except that it never cuts, pads, or reads `</s>` as a control token."""
    model = spec["model"]
    # Older files name no model type, but only Unigram's vocabulary is a list.
    if isinstance(model["vocab"], list):
        # Unigram also holds control tokens as ordinary pieces. No word contains a space.
        vocab = [
            [f" {piece}" if index in special else piece, score]
            for index, (piece, score) in enumerate(model["vocab"])
        ]
        model = {**model, "vocab": vocab}
    added = [token for token in spec.get("added_tokens", []) if not token["special"]]
    return {**spec, "model": model, "added_tokens": added, "truncation": None, "padding": None}


def _converted(folder: Path) -> str:
    """Builds tokenizer.json from a repository's older vocabulary files."""
    if not any((folder / name).is_file() for name in ("vocab.txt", "vocab.json", "spiece.model")):
        raise FileNotFoundError("it has no vocabulary file")
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, local_files_only=True).backend_tokenizer.to_str()
