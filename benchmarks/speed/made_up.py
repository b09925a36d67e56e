"""Made-up questions with MS MARCO's lengths, and their tokenizer. Nothing is downloaded."""

import itertools
import json
import string
from pathlib import Path

import numpy as np
import tokenizers

from msmrc_jax import Example

# Quantiles of length in the word pieces of BERT's uncased tokenizer, without special tokens. They
# are `numpy.quantile` of 180 rows of MS MARCO v2.1's dev set: their questions, their 1,800
# passages, and the first answer of the 150 that have one. The means were 6.5, 71.8 and 18.1.
_LEVELS = (0, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 1)
_QUESTION_TOKENS = (2, 3, 3, 5, 6, 8, 9, 10, 13, 16)
_PASSAGE_TOKENS = (14, 38, 45, 55, 66, 82, 109, 128, 156, 224)
_ANSWER_TOKENS = (1, 1, 3, 7, 15, 25, 37, 46, 65, 88)
MEAN_ANSWER_TOKENS = 18

# Those passages have 1.33 tokens to a word, and 4.4 characters to a token. Here a word is a stem of
# four letters, and one in four has a suffix of two. A word's frequency follows Zipf's law, so that
# new words keep coming, and the caches of words miss as they do on real text.
_STEMS = 29_000
_WORDS = 200_000
_SUFFIX_SHARE = 0.25
_SENTENCE_WORDS = 16
_SPECIAL = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
}
END_ID = list(_SPECIAL).index("sep_token")


class Language:
    """A vocabulary, and a seeded source of text in it."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        letters = string.ascii_lowercase
        all_stems = list(map("".join, itertools.product(letters, repeat=4)))
        self._stems = self._rng.choice(all_stems, _STEMS, replace=False).tolist()
        self._suffixes = list(map("".join, itertools.product(letters, repeat=2)))

        has_suffix = self._rng.random(_WORDS) < _SUFFIX_SHARE
        stems = self._rng.choice(self._stems, _WORDS)
        suffixes = np.where(has_suffix, self._rng.choice(self._suffixes, _WORDS), "")
        self._words = np.char.add(stems, suffixes)
        self._word_tokens = 1 + has_suffix
        frequencies = 1 / (np.arange(_WORDS) + 3)
        self._cumulative_shares = frequencies.cumsum() / frequencies.sum()

    def save_tokenizer(self, folder: Path) -> None:
        """Writes a WordPiece tokenizer that transformers can load too."""
        pieces = [*_SPECIAL.values(), ".", *self._stems, *(f"##{s}" for s in self._suffixes)]
        ids = {piece: index for index, piece in enumerate(pieces)}
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token="[UNK]"))
        tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        tokenizer.post_processor = tokenizers.processors.BertProcessing(
            ("[SEP]", ids["[SEP]"]), ("[CLS]", ids["[CLS]"])
        )
        tokenizer.decoder = tokenizers.decoders.WordPiece()
        tokenizer.add_special_tokens(list(_SPECIAL.values()))
        settings = json.dumps({"tokenizer_class": "BertTokenizer", **_SPECIAL})
        tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "tokenizer_config.json").write_text(settings)

    def example(self, passages: int) -> Example:
        """A question whose answer is the start of its first passage."""
        texts = [self._text(self._length(_PASSAGE_TOKENS)) for _ in range(passages)]
        words_per_token = 1 / (1 + _SUFFIX_SHARE + 1 / _SENTENCE_WORDS)
        answer_words = max(round(self._length(_ANSWER_TOKENS) * words_per_token), 1)
        answer = " ".join(texts[0].split()[:answer_words])
        return Example(self._text(self._length(_QUESTION_TOKENS)), texts, [answer])

    def _length(self, quantiles: tuple[int, ...]) -> int:
        return round(float(np.interp(self._rng.random(), _LEVELS, quantiles)))

    def _text(self, tokens: int) -> str:
        """Sentences of that many tokens in all, or of one or two more."""
        drawn = self._cumulative_shares.searchsorted(self._rng.random(tokens))
        ends_sentence = np.arange(1, tokens + 1) % _SENTENCE_WORDS == 0
        count = 1 + (self._word_tokens[drawn] + ends_sentence).cumsum().searchsorted(tokens)
        words = self._words[drawn[:count]].tolist()
        for index in np.flatnonzero(ends_sentence[:count]):
            words[index] += "."
        return " ".join(words)
