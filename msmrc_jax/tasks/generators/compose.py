"""Turns a generator's beams into text, and cites the rationale."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from msmrc_jax.answer import Answer
from msmrc_jax.config.answering import GeneratorDecoding
from msmrc_jax.dataset.packing import Row
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.features import Features
from msmrc_jax.tasks.generators import rationale
from msmrc_jax.tasks.scores import Beam, Scores, logit
from msmrc_jax.text import lexical, restoring
from msmrc_jax.text.words import Words

# An input gets a warning if the tokenizer has no token for this share of its letters.
_UNREADABLE_SHARE = 0.2


class ReagComposer(Composer):
    """Answers with generated text, and cites its rationale as the answer's one span."""

    decoding: GeneratorDecoding

    def scores(self, features: Features, outputs: list[Row]) -> Scores:
        # The search's result stands among the outputs of the question's first row.
        beams = self._beams(outputs[0])
        scores = Scores(
            features.example,
            warnings=features.warnings + self._unreadable_input(features),
            generated=beams[0].ids,
            confidence=logit(beams[0].token_probability),
            beams=beams,
        )
        if "rationale" in outputs[0]:
            for index in features.windows:
                scores.passages[index] = rationale.predicted(features, index, outputs)
        else:
            words = {index: features.passages[index].words for index in features.windows}
            scores.passages = rationale.matched(words, self.tokenizer.decode(scores.generated))
        return scores

    def answers(self, batch: Sequence[Scores], settings: GeneratorDecoding) -> list[Answer]:
        return [self._answer(rationale.rescored(scores, settings), settings) for scores in batch]

    def alternatives(self, scores: Scores, settings: GeneratorDecoding) -> list[Answer]:
        """The other beams. Each cites the span that is most like its own text."""
        candidates = [self._spelt_out(beam, scores, settings) for beam in scores.beams]
        return [
            _checked(_citing_its_match(other, scores), scores, settings) for other in candidates
        ]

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
        beams = scores.beams or [Beam(list(scores.generated), 0.0, 1.0, finished=True)]
        if not settings.prefer_supported:
            beams = beams[:1]
        candidates = [self._spelt_out(beam, scores, settings) for beam in beams]
        answer = candidates[0]
        if settings.prefer_supported:
            answer = next((other for other in candidates if _is_supported(other, scores)), answer)
        if rationale.is_predicted(scores) or len(beams) == 1:
            answer = dataclasses.replace(answer, spans=rationale.cited_spans(scores))
        else:
            answer = _citing_its_match(answer, scores)
        return _checked(answer, scores, settings)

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


def _words_read(scores: Scores) -> dict[int, Words]:
    return {index: passage.words for index, passage in scores.passages.items()}


def _citing_its_match(answer: Answer, scores: Scores) -> Answer:
    passages = rationale.matched(_words_read(scores), answer.text or "")
    spans = rationale.cited_spans(dataclasses.replace(scores, passages=passages))
    return dataclasses.replace(answer, spans=spans)


def _is_supported(answer: Answer, scores: Scores) -> bool:
    text = answer.text or ""
    words = _words_read(scores)
    sources = [scores.example.question, *(passage.text for passage in words.values())]
    if not text or lexical.unsupported(text, sources):
        return False
    return not lexical.changes_negation(text, scores.example.question, words)


def _checked(answer: Answer, scores: Scores, settings: GeneratorDecoding) -> Answer:
    """Adds the lexical check's warning."""
    if not settings.lexical_check:
        return answer
    example = scores.example
    unsupported = lexical.unsupported(answer.text or "", [example.question, *example.passages])
    if not unsupported:
        return answer
    terms = ", ".join(map(repr, unsupported))
    warning = f"lexical check: in neither the question nor the passages: {terms}"
    return dataclasses.replace(answer, warnings=(*answer.warnings, warning))
