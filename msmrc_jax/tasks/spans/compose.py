"""A span reader's answers: spans of its best passages, or yes or no."""

import dataclasses
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from msmrc_jax.answer import Answer, Span
from msmrc_jax.config.answering import SpanDecoding
from msmrc_jax.dataset.packing import Row
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.features import Features, begin_slice
from msmrc_jax.tasks.scores import (
    PassageScores,
    PieceScores,
    Scores,
    best_pointer_span,
    expected_overlap,
    in_span_probabilities,
    is_guess,
    logit,
    marked,
    peak,
    sigmoid,
    with_pointer,
)
from msmrc_jax.tasks.spans import composers, joining
from msmrc_jax.tasks.spans.composers.base import SpanChoice, SpanComposer
from msmrc_jax.text.windows import Passage, Window
from msmrc_jax.text.words import Range, runs, terms

_YES_NO = ("Yes", "No")
# SQuAD's answers are short, and its readers are usually decoded with this limit.
_SQUAD_SPAN_LENGTH = 30
# A longer span that wins by less than this logit may only run from one answer to another.
_CLEAR_MARGIN = 2.0


@dataclasses.dataclass
class PointerScores(PassageScores):
    """A passage's scores from a pointer alone."""

    warning: str = ""  # That the length limit changed `best_span`.


class ExtractiveComposer(Composer):
    """Answers with spans. A subclass says how words are scored, and which of them are chosen."""

    decoding: SpanDecoding

    @property
    def _span_limit(self) -> int:
        return self.decoding.max_span_length or _SQUAD_SPAN_LENGTH

    def scores(self, features: Features, outputs: list[Row]) -> Scores:
        scores = Scores(features.example, warnings=features.warnings)
        for index, windows in features.windows.items():
            begin_slice()
            passage = self.score_passage(features, index, outputs)
            rows = [outputs[window.row] for window in windows]
            if self.spec.joint_passages:
                rows = [
                    {head: logits[window.offset - 1] for head, logits in row.items()}
                    for row, window in zip(rows, windows, strict=True)
                ]
            best_row = rows[0]
            if "relevance" in best_row:
                # A passage is as relevant as its best window.
                best_row = max(rows, key=lambda row: row["relevance"][0])
                scores.relevance[index] = float(best_row["relevance"][0])
            if "yes_no" in best_row:
                passage = self._with_yes_no(passage, best_row["yes_no"])
            scores.passages[index] = passage
        return scores

    def answers(self, batch: Sequence[Scores], settings: SpanDecoding) -> list[Answer]:
        best_indices = [scores.ranking()[: settings.answer_passages] for scores in batch]
        batch = [self.rescored(scores, settings) for scores in batch]
        passages = [
            scores.passages[index]
            for scores, indices in zip(batch, best_indices, strict=True)
            for index in indices
        ]
        # All questions' passages are composed in one call, so that a parser can batch them.
        choices = iter(self.choose_spans(passages, settings))
        return [
            _answer(scores, {index: next(choices) for index in indices}, settings)
            for scores, indices in zip(batch, best_indices, strict=True)
        ]

    def alternatives(self, scores: Scores, settings: SpanDecoding) -> list[Answer]:
        """Each of the best passages gives its own answer, and then its next best spans."""
        scores = self.rescored(scores, settings)
        indices = scores.ranking()[: settings.top_k]
        choices = self.choose_spans([scores.passages[index] for index in indices], settings)
        answers = []
        for index, choice in zip(indices, choices, strict=True):
            passage = scores.passages[index]
            answer = _answer(scores, {index: choice}, settings)
            answers.append(answer)
            if passage.yes_no:
                if settings.yes_no:
                    answers += [_yes_or_no(scores, index, word) for word in _YES_NO]
                continue
            is_free = ~marked(passage, _cited_words(passage, index, answer.spans))
            for _ in range(min(settings.top_k, len(passage.words))):
                begin_slice()
                span = self.next_span(passage, is_free)
                if span is None:
                    break
                is_free[span[0] : span[1]] = False
                answers.append(_answer(scores, {index: SpanChoice([span])}, settings))
        return answers

    def score_passage(self, features: Features, index: int, outputs: list[Row]) -> PassageScores:
        """Returns the scores of passage `index`, from the outputs of all the question's rows."""
        words = features.passages[index].words
        return PassageScores(words, np.zeros(len(words)), confidence=0.0)

    def choose_spans(
        self, passages: list[PassageScores], settings: SpanDecoding
    ) -> list[SpanChoice]:
        """Returns the spans that each passage gives to its answer."""
        return [
            SpanChoice([passage.best_span], getattr(passage, "warning", "")) for passage in passages
        ]

    def rescored(self, scores: Scores, settings: SpanDecoding) -> Scores:
        """Returns the scores that spans are chosen by under these settings."""
        return scores

    def next_span(
        self, passage: PassageScores, is_free: Bool[np.ndarray, " words"]
    ) -> tuple[int, int] | None:
        """Returns the best range of the words that no better answer has used."""
        return peak(passage, is_free)

    def _with_yes_no(self, passage: PassageScores, logits: Float[np.ndarray, "3"]) -> PassageScores:
        """Adds the yes/no head's view. It answers if yes and no together outweigh spans."""
        spans, yes, no = np.exp(logits - np.logaddexp.reduce(logits)).tolist()
        word = None if spans > yes + no else "Yes" if yes >= no else "No"
        confidence = passage.confidence
        if word and self.spec.null_answer == "yes":
            # The pointer is not taught on these questions, so its null answer does not decide.
            confidence = logit(yes + no + spans * float(sigmoid(confidence)))
        return dataclasses.replace(
            passage, confidence=confidence, yes_no=word, yes_no_probabilities=(yes, no)
        )


class OneSpanComposer(ExtractiveComposer):
    """Answers with the pointer's best span."""

    def score_passage(self, features: Features, index: int, outputs: list[Row]) -> PassageScores:
        passage = features.passages[index]
        # Logits of two windows make no span together.
        candidates = [
            (self._best_span(passage, window, outputs[window.row]["pointer"]), window)
            for window in features.windows[index]
        ]
        (first, stop, total, warning), window = max(candidates, key=lambda pair: pair[0][2])
        logits = features.token_outputs(index, outputs, "pointer")
        logits[window.start : window.stop] = outputs[window.row]["pointer"][window.in_row]
        in_span = in_span_probabilities(logits, max(self._span_limit, stop - first))
        return PointerScores(
            passage.words,
            passage.word_means(in_span),
            confidence=total - _no_answer_logit(features, index, outputs),
            best_span=passage.words_over(first, stop),
            pieces=PieceScores(passage, in_span, logits),
            warning=warning,
        )

    def _best_span(
        self, passage: Passage, window: Window, row_logits: Float[np.ndarray, "row 2"]
    ) -> tuple[int, int, float, str]:
        """A window's best range of the passage's pieces, its logit, and a warning if it was cut."""
        logits = row_logits[window.in_row]
        first, stop, total = best_pointer_span(logits, len(logits))
        warning = ""
        if stop - first > self._span_limit:
            words = passage.words_over(window.start + first, window.start + stop)
            short = best_pointer_span(logits, self._span_limit)
            is_meant = total > short[2] + _CLEAR_MARGIN or joining.is_list(passage.words, *words)
            if self.decoding.max_span_length or not is_meant:
                warning = f"the best span has {stop - first} tokens; raise max_span_length for it"
                first, stop, total = short
        return window.start + first, window.start + stop, total, warning

    def next_span(
        self, passage: PassageScores, is_free: Bool[np.ndarray, " words"]
    ) -> tuple[int, int] | None:
        if passage.pieces is None or passage.pieces.pointer is None:
            return super().next_span(passage, is_free)
        tokenized = passage.pieces.passage
        candidates = []
        for first_word, stop_word in runs(is_free):
            offset = int(tokenized.first[first_word])
            logits = passage.pieces.pointer[offset : tokenized.stop[stop_word - 1]]
            first, stop, total = best_pointer_span(logits, self._span_limit)
            candidates.append((total, tokenized.words_over(offset + first, offset + stop)))
        return max(candidates)[1] if candidates else None


class MultiSpanComposer(ExtractiveComposer):
    """Answers with the spans that a `SpanComposer` chooses from the word scores."""

    def __init__(self, *part: Any) -> None:
        super().__init__(*part)
        # Held here so that it is pickled too: a worker process has loaded no plugin.
        self._composers = composers.COMPOSERS

    def score_passage(self, features: Features, index: int, outputs: list[Row]) -> PassageScores:
        passage = features.passages[index]
        piece_scores = sigmoid(features.token_outputs(index, outputs, "words")[:, 0])
        word_scores = passage.word_means(piece_scores)
        confidence = logit(word_scores.max())
        pointer = None
        if "pointer" in outputs[0]:
            pointer = features.token_outputs(index, outputs, "pointer")
            if self.spec.null_answer == "yes":
                _, _, total = best_pointer_span(pointer, self._span_limit)
                confidence = total - _no_answer_logit(features, index, outputs)
        pieces = PieceScores(passage, piece_scores, pointer)
        return PassageScores(passage.words, word_scores, confidence, pieces=pieces)

    def rescored(self, scores: Scores, settings: SpanDecoding) -> Scores:
        if not settings.pointer_weight:
            return scores
        passages = {
            index: with_pointer(passage, settings.pointer_weight)
            for index, passage in scores.passages.items()
        }
        return dataclasses.replace(scores, passages=passages)

    def choose_spans(
        self, passages: list[PassageScores], settings: SpanDecoding
    ) -> list[SpanChoice]:
        return self._span_composer(settings.composer, settings).choose_batch(passages)

    def tuning_grid(self) -> list[dict[str, Any]]:
        """Tries all the built-in composers, or else only the plugin's composer that is in use.

        So tuning never changes whether a model needs a plugin.
        """
        current = self.decoding.composer
        grid = []
        for name in composers.BUILT_IN if current in composers.BUILT_IN else [current]:
            composer = self._span_composer(name, self.decoding)
            grid += [composer.as_decode_keys(name, trial) for trial in composer.tuning_grid()]
        if self.decoding.pointer_weight:
            grid += [{"pointer_weight": weight} for weight in (0.1, 0.3, 0.5, 0.7, 0.9)]
        return grid

    def _span_composer(self, name: str, settings: SpanDecoding) -> SpanComposer:
        composer = self._composers[name]
        # Options that were stored for another composer don't hinder one that takes none.
        options = composer.read_options(name, settings.composer_options) if composer.options else {}
        return composer(SimpleNamespace(**vars(settings), **options, language=self.spec.language))


def _no_answer_logit(features: Features, index: int, outputs: list[Row]) -> float:
    """The pointer's logit for a row's first token, which stands for "no answer in this window"."""
    return float(min(outputs[window.row]["pointer"][0].sum() for window in features.windows[index]))


def _answer(scores: Scores, choices: dict[int, SpanChoice], settings: SpanDecoding) -> Answer:
    """Makes the answer from the chosen spans. `choices` is keyed by passage, best first."""
    best_index = next(iter(choices))
    best_passage = scores.passages[best_index]
    if best_passage.yes_no and settings.yes_no:
        return _yes_or_no(scores, best_index, best_passage.yes_no)
    if best_passage.yes_no:
        sentence, probability = deciding_sentence(scores, best_index)
        warning = "this model does not say yes or no, so it quotes the evidence"
        return Answer(sentence.text, spans=(sentence,), warnings=(warning,), confidence=probability)

    chosen = {index: choice.ranges for index, choice in choices.items()}
    if settings.joining == "plain":
        spans = [scores.span(index, *words) for index, ranges in chosen.items() for words in ranges]
        text = " ".join(span.text for span in spans)
    else:
        styled = dataclasses.replace(settings, style=scores.example.style or settings.style)
        spans = _clean_spans(scores, chosen, styled)
        if not spans:
            return Answer(None, reason="the best passage has only punctuation")
        text = joining.joined(spans, as_list=True)

    warnings = [
        f"passage {index}: {choice.warning}" for index, choice in choices.items() if choice.warning
    ]
    cited_words = _cited_words(best_passage, best_index, spans)
    confidence = expected_overlap(best_passage, cited_words)
    return Answer(text, spans=tuple(spans), warnings=tuple(warnings), confidence=confidence)


def _cited_words(passage: PassageScores, index: int, spans: Sequence[Span]) -> list[Range]:
    return [passage.words.word_range(s.start, s.end) for s in spans if s.passage == index]


def _clean_spans(
    scores: Scores, chosen: dict[int, list[Range]], settings: SpanDecoding
) -> list[Span]:
    """Cleans the chosen words. If they were none, guesses or punctuation, takes the best few."""
    meant = {
        index: ranges
        for index, ranges in chosen.items()
        if not is_guess(scores.passages[index], ranges)
    }
    best_index = next(iter(chosen))
    if best_index in meant and (spans := joining.clean_spans(scores, meant, settings)):
        return spans
    passage = scores.passages[best_index]
    best_words = peak(passage, is_free=np.ones(len(passage.words), bool))
    # A passage of symbols alone has no peak.
    ranges = [best_words] if best_words else chosen[best_index]
    return joining.clean_spans(scores, {best_index: ranges}, settings)


def _yes_or_no(scores: Scores, index: int, word: str) -> Answer:
    probability = scores.passages[index].yes_no_probabilities[_YES_NO.index(word)]
    sentence, _ = deciding_sentence(scores, index)
    return Answer(word, spans=(sentence,), confidence=probability)


def deciding_sentence(scores: Scores, index: int) -> tuple[Span, float]:
    """The evidence for a yes or no, and the probability that it is the right sentence.

    Yes/no questions teach no word scores, so those are weighed with the question's terms that a
    sentence has: the fewer sentences share a term, the more it counts.
    """
    passage = scores.passages[index]
    sentences = passage.words.sentences
    log_odds = np.log(np.bincount(sentences, weights=passage.word_scores) + 1e-9)
    keys = np.array(passage.words.keys)
    for term in set(terms(scores.example.question)):
        having = np.unique(sentences[keys == term])
        log_odds[having] += np.log(len(log_odds) / max(len(having), 1))
    word_indices = np.flatnonzero(sentences == log_odds.argmax())
    probability = float(np.exp(log_odds.max() - np.logaddexp.reduce(log_odds)))
    return scores.span(index, int(word_indices[0]), int(word_indices[-1]) + 1), probability
