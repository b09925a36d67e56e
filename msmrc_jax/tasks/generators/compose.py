"""Turns a generator's beams into text, and cites the rationale."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from msmrc_jax.answer import Answer
from msmrc_jax.config.answering import GeneratorDecoding
from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.supervision import yes_or_no
from msmrc_jax.example import Example
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.features import Features
from msmrc_jax.tasks.generators.evidence import evidence
from msmrc_jax.tasks.generators.features import NULL_WORD, pieces_read
from msmrc_jax.tasks.scores import (
    Beam,
    PassageScores,
    PieceScores,
    Scores,
    logit,
    sigmoid,
    with_pointer,
)
from msmrc_jax.tasks.spans.compose import deciding_sentence
from msmrc_jax.text import lexical, restoring
from msmrc_jax.text.labels import best_rationale
from msmrc_jax.text.words import Words

# An input gets a warning if the tokenizer has no token for this share of its letters.
_UNREADABLE_SHARE = 0.2
# A generator with a null answer refuses where the probability of that passes this.
_NULL_THRESHOLD = 0.3
_UNREAD_LOGIT = -1e4


class ReagComposer(Composer):
    """Answers with generated text, and cites its rationale."""

    decoding: GeneratorDecoding

    def scores(self, features: Features, outputs: list[Row]) -> Scores:
        # The search's result stands among the outputs of the question's first row.
        beams = self._beams(outputs[0])
        scores = Scores(
            features.example,
            warnings=features.warnings + self._unreadable_input(features),
            confidence=logit(beams[0].token_probability),
            beams=beams,
        )
        if "null_log_probs" in outputs[0]:
            null_probability = float(np.exp(outputs[0]["null_log_probs"].sum()))
            scores.confidence = logit(_NULL_THRESHOLD) - logit(null_probability)
        if "rationale" in outputs[0]:
            for index in features.windows:
                scores.passages[index] = _predicted_rationale(features, index, outputs)
        else:
            words = {index: features.passages[index].words for index in features.windows}
            scores.passages = _matched_rationale(words, self.tokenizer.decode(beams[0].ids))
        return scores

    def answers(self, batch: Sequence[Scores], settings: GeneratorDecoding) -> list[Answer]:
        return [self._answer(_rescored(scores, settings), settings) for scores in batch]

    def alternatives(self, scores: Scores, settings: GeneratorDecoding) -> list[Answer]:
        """The other beams. Each cites the span that is most like its own text."""
        candidates = [one for one in self._candidates(scores, settings) if not one.reason]
        answers = [_cited(one, scores, settings, by_match=True) for one in candidates]
        return [answer for answer in answers if not answer.reason]

    def _beams(self, search: Row) -> list[Beam]:
        beams = []
        count = max(np.isfinite(search["scores"]).sum(), 1)
        for rank, length in enumerate(search["lengths"][:count].tolist()):
            score = float(search["scores"][rank])
            mean_log_probability = score * (length + 1) ** (self.decoding.length_penalty - 1)
            ids = search["tokens"][rank, :length].tolist()
            finished = bool(search["finished"][rank])
            beams.append(Beam(ids, score, float(np.exp(mean_log_probability)), finished))
        return beams

    def _unreadable_input(self, features: Features) -> list[str]:
        example = features.example
        texts = {"the question": example.question}
        texts |= {f"passage {index}": example.passages[index] for index in features.windows}
        shares = {name: restoring.unknown_share(self.tokenizer, texts[name]) for name in texts}
        return [
            f"the tokenizer can't represent {share:.0%} of the letters of {name}"
            for name, share in shares.items()
            if share >= _UNREADABLE_SHARE
        ]

    def _answer(self, scores: Scores, settings: GeneratorDecoding) -> Answer:
        candidates = self._candidates(scores, settings)
        answer = next(candidates, None)
        if answer is None:
            return _refusal(scores, "the model said nothing, or only repeated the question")
        if answer.reason:
            return _refusal(scores, answer.reason)
        if settings.prefer_supported:
            candidates = itertools.chain([answer], candidates)
            answer = next((other for other in candidates if _is_supported(other, scores)), answer)
        return _cited(answer, scores, settings, by_match=not _is_predicted(scores))

    def _candidates(self, scores: Scores, settings: GeneratorDecoding) -> Iterator[Answer]:
        """The beams as text, likeliest first. The lexical check passes over blanks and echoes."""
        example = scores.example
        for beam in scores.beams:
            answer = self._spelt_out(beam, scores, settings)
            text = (answer.text or "").strip()
            if self._says_null_word(text, example):
                answer = dataclasses.replace(answer, reason="the model calls it unanswerable")
            is_answer = text and not lexical.is_echo(text, example.question, example.passages)
            if is_answer or not settings.lexical_check:
                yield answer

    def _says_null_word(self, text: str, example: Example) -> bool:
        """A model that was taught sentences may refuse in one: "The height is unanswerable."."""
        if self.spec.null_answer == "no" or NULL_WORD not in text.casefold():
            return False
        return not any(NULL_WORD in one.casefold() for one in (example.question, *example.passages))

    def _spelt_out(self, beam: Beam, scores: Scores, settings: GeneratorDecoding) -> Answer:
        warnings: list[str] = []
        if self.architecture.generative and settings.restore_characters:
            example = scores.example
            sources = [example.question, *(example.passages[index] for index in scores.passages)]
            text, warnings = restoring.restore(self.tokenizer, beam.ids, sources)
        else:
            text = self.tokenizer.decode(beam.ids, restoring.UNKNOWN)
        if not beam.finished:
            warnings.insert(0, f"the answer hit the length limit of {len(beam.ids)} tokens")
        return Answer(text, warnings=tuple(warnings), confidence=beam.token_probability)


def _is_supported(answer: Answer, scores: Scores) -> bool:
    text = answer.text or ""
    words = _words_read(scores)
    sources = [scores.example.question, *(passage.text for passage in words.values())]
    if not text or answer.reason or lexical.unsupported(text, sources):
        return False
    return not lexical.changes_negation(text, scores.example.question, words)


def _cited(answer: Answer, scores: Scores, settings: GeneratorDecoding, by_match: bool) -> Answer:
    """Cites the predicted rationale, or `by_match` the span most like the answer."""
    text = answer.text or ""
    if not settings.yes_no and lexical.verdict(text):
        return _quote(scores, answer.confidence)
    if yes_or_no([text]) and by_match:
        return dataclasses.replace(answer, spans=_quote(scores, answer.confidence).spans)
    if yes_or_no([text]):
        return _citing_rationale(answer, scores)

    answer = _citing_rationale(answer, _matched(scores, text) if by_match else scores)
    if not settings.lexical_check:
        return answer
    if not by_match and settings.rationale == "expected_overlap":
        answer = dataclasses.replace(answer, spans=evidence(scores, text) or answer.spans)
    if by_match and not any(lexical.bears_out(span.text, text) for span in answer.spans):
        # The answer may be only a part of what a passage has for one word.
        if place := lexical.find(text, _words_read(scores)):
            answer = dataclasses.replace(answer, spans=(scores.excerpt(*place, score=1.0),))
        else:
            answer = dataclasses.replace(answer, reason="no passage bears out the model's answer")
    return _with_lexical_warning(answer, scores)


def _refusal(scores: Scores, reason: str) -> Answer:
    """Its quote is for a caller who allows no refusal."""
    return dataclasses.replace(_quote(scores, confidence=0.0), reason=reason)


def _quote(scores: Scores, confidence: float) -> Answer:
    """The sentence that decides the question, in place of what the model said."""
    if not _is_predicted(scores):
        scores = _matched(scores, scores.example.question)
    sentence, probability = deciding_sentence(scores, scores.ranking()[0])
    warning = "this is a quote of the evidence, in place of the model's own words"
    return Answer(
        sentence.text, spans=(sentence,), warnings=(warning,), confidence=confidence * probability
    )


def _with_lexical_warning(answer: Answer, scores: Scores) -> Answer:
    example = scores.example
    unsupported = lexical.unsupported(answer.text or "", [example.question, *example.passages])
    if not unsupported:
        return answer
    terms = ", ".join(map(repr, unsupported))
    warning = f"lexical check: in neither the question nor the passages: {terms}"
    return dataclasses.replace(answer, warnings=(*answer.warnings, warning))


def _predicted_rationale(features: Features, index: int, outputs: list[Row]) -> PassageScores:
    """Scores a passage by the rationale head. Words that were cut off score 0."""
    passage = features.passages[index]
    is_read = pieces_read(features, index)

    def head_logits(name: str) -> Float[np.ndarray, "pieces logits"]:
        read = features.token_outputs(index, outputs, name)
        logits = np.full((len(is_read), read.shape[1]), _UNREAD_LOGIT, read.dtype)
        logits[is_read] = read
        return logits

    logits = head_logits("rationale")[:, 0]
    first, stop, total = best_sum_span(logits)
    piece_scores = sigmoid(logits)
    pointer = head_logits("pointer") if "pointer" in outputs[0] else None
    return PassageScores(
        passage.words,
        passage.word_means(piece_scores),
        confidence=total,
        best_span=passage.words_over(first, stop),
        pieces=PieceScores(passage, piece_scores, pointer),
    )


def _matched_rationale(words_by_passage: dict[int, Words], answer: str) -> dict[int, PassageScores]:
    """Scores the passages with no rationale head, by the span most like an answer."""
    passages = {
        index: PassageScores(words, np.zeros(len(words)), confidence=-np.inf)
        for index, words in words_by_passage.items()
    }
    if match := best_rationale(words_by_passage, [answer]):
        passage = passages[match.passage]
        passage.best_span = (match.first, match.stop)
        passage.confidence = logit(match.f1)
        passage.word_scores[match.first : match.stop] = match.f1
    return passages


def _is_predicted(scores: Scores) -> bool:
    """Whether the word scores come from a rationale head."""
    return any(passage.pieces for passage in scores.passages.values())


def _rescored(scores: Scores, settings: GeneratorDecoding) -> Scores:
    """Returns the scores with each passage's `best_span` chosen as the settings say."""
    if settings.rationale == "logit_sum" or not _is_predicted(scores):
        return scores
    # A pointer's probabilities sum to 1 in any passage, so they can't say which passage is meant.
    best_index = max(scores.passages, key=lambda index: scores.passages[index].word_scores.max())
    passages = {
        index: dataclasses.replace(passage, confidence=logit(passage.word_scores.max()))
        for index, passage in scores.passages.items()
    }
    best = with_pointer(passages[best_index], settings.pointer_weight)
    span = best_overlap_span(best.word_scores, settings.length_weight)
    passages[best_index] = dataclasses.replace(best, best_span=span)
    return dataclasses.replace(scores, passages=passages)


def _citing_rationale(answer: Answer, scores: Scores) -> Answer:
    """Cites the best rationale of any passage, or nothing if none has one."""
    index = max(scores.passages, key=lambda index: scores.passages[index].confidence)
    first, stop = scores.passages[index].best_span
    spans = (scores.span(index, first, stop),) if stop > first else ()
    return dataclasses.replace(answer, spans=spans)


def _matched(scores: Scores, text: str) -> Scores:
    return dataclasses.replace(scores, passages=_matched_rationale(_words_read(scores), text))


def _words_read(scores: Scores) -> dict[int, Words]:
    return {index: passage.words for index, passage in scores.passages.items()}


def best_sum_span(logits: Float[np.ndarray, " tokens"]) -> tuple[int, int, float]:
    """Returns `(first, stop, sum)` for the non-empty span with the highest sum.

    Ties go to the earliest end, then the shortest. The passage must not be empty.
    """
    totals = np.concatenate([[0.0], np.cumsum(logits, dtype=np.float64)])
    # The best span that ends at a token starts where the running total was last at its lowest.
    best_by_end = totals[1:] - np.minimum.accumulate(totals[:-1])
    last = int(best_by_end.argmax())
    first = last - int(totals[last::-1].argmin())
    return first, last + 1, float(best_by_end[last])


def best_overlap_span(scores: Float[np.ndarray, " words"], length_weight: float) -> tuple[int, int]:
    """Returns the span S with the highest sum(scores[S]) / (len(S) + length_weight * sum(scores)).

    As in the expected-overlap composer, each round finds the best span for the ratio so far.
    """
    answer_size = length_weight * scores.sum()
    best_span = (0, 1)
    best_ratio = scores[0] / (1 + answer_size)
    while True:
        first, stop, _ = best_sum_span(scores - best_ratio)
        ratio = scores[first:stop].sum() / (stop - first + answer_size)
        if not ratio > best_ratio:
            return best_span
        best_span = (first, stop)
        best_ratio = ratio
