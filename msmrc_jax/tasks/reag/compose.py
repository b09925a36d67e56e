"""Turns a generator's beams into text, chooses among them, and cites the rationale."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from msmrc_jax.answer import Answer
from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.supervision import yes_or_no
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.extractive import joining
from msmrc_jax.tasks.features import Features
from msmrc_jax.tasks.reag import choice, rationale
from msmrc_jax.tasks.scores import Beam, Scores, logit
from msmrc_jax.text import lexical, restoring
from msmrc_jax.text.words import Words

# An input gets a warning if the tokenizer has no token for this share of its letters.
_UNREADABLE_SHARE = 0.2


class ReagComposer(Composer):
    """Answers with generated text, and cites its rationale as the answer's one span."""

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

    def answers(self, batch: Sequence[Scores], settings: ConfigDict) -> list[Answer]:
        return [self._answer(rationale.rescored(scores, settings), settings) for scores in batch]

    def alternatives(self, scores: Scores, settings: ConfigDict) -> list[Answer]:
        """The other candidates. Each cites the span that is most like its own text."""
        scores = rationale.rescored(scores, settings)
        return [
            _checked(_citing_its_match(candidate, scores), scores, settings)
            for candidate in self._candidates(scores, scores.beams, settings)
        ]

    def tuning_grid(self) -> list[dict[str, Any]]:
        config = self.config
        if config.decode.choice != "minimum_risk":
            return []
        trials: dict[str, Sequence[Any]] = {"beam_temperature": (0.15, 0.3, 1.0)}
        if config.loss.beta_start or config.loss.beta_end:
            trials |= {"rationale_weight": (0.0, 0.5, 0.75), "rationale_candidate": (False, True)}
        combinations = itertools.product(*trials.values())
        return [dict(zip(trials, values, strict=True)) for values in combinations]

    def _beams(self, search: Row) -> list[Beam]:
        beams = []
        count = max(np.isfinite(search["scores"]).sum(), 1)
        for rank, length in enumerate(search["lengths"][:count].tolist()):
            score = float(search["scores"][rank])
            mean_log_probability = score * (length + 1) ** (self.config.decode.length_penalty - 1)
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

    def _answer(self, scores: Scores, settings: ConfigDict) -> Answer:
        beams = scores.beams or [Beam(list(scores.generated), 0.0, 1.0, finished=True)]
        if settings.choice == "likeliest" and not settings.prefer_supported:
            beams = beams[:1]
        candidates = self._candidates(scores, beams, settings)
        answer = candidates[0]
        if settings.prefer_supported:
            answer = next((other for other in candidates if _is_supported(other, scores)), answer)
        if rationale.is_predicted(scores) or len(beams) == 1:
            answer = dataclasses.replace(answer, spans=rationale.cited_spans(scores))
        else:
            answer = _citing_its_match(answer, scores)
        return _checked(answer, scores, settings)

    def _candidates(
        self, scores: Scores, beams: Sequence[Beam], settings: ConfigDict
    ) -> list[Answer]:
        """The possible answers, best first, with their confidence but no spans."""
        candidates = [self._spelt_out(beam, scores, settings) for beam in beams]
        beam_texts = [candidate.text or "" for candidate in candidates]
        # The overlap of "yes" with the other beams or with a passage says nothing about it.
        if settings.choice == "likeliest" or yes_or_no(beam_texts):
            return candidates

        has_head = rationale.is_predicted(scores)
        if has_head and settings.rationale_candidate:
            candidates += _rationale_as_answer(scores)
        texts = [candidate.text or "" for candidate in candidates]
        beam_scores = [beam.score / settings.beam_temperature for beam in beams]
        overlaps = choice.overlap_with_beams(texts, beam_texts, beam_scores)
        if has_head and (weight := settings.rationale_weight):
            passage = scores.passages[rationale.cited_passage(scores)]
            by_rationale = [choice.overlap_with_rationale(text, passage) for text in texts]
            overlaps = (1 - weight) * overlaps + weight * np.array(by_rationale)
        return [
            dataclasses.replace(candidates[index], confidence=float(overlaps[index]))
            for index in np.argsort(-overlaps, kind="stable")
        ]

    def _spelt_out(self, beam: Beam, scores: Scores, settings: ConfigDict) -> Answer:
        warnings: list[str] = []
        if settings.restore_characters and self.architecture.generative:
            example = scores.example
            sources = [example.question, *(example.passages[index] for index in scores.passages)]
            text, warnings = restoring.restore(self.tokenizer, beam.ids, sources)
        else:
            text = self.tokenizer.decode(beam.ids, restoring.UNKNOWN)
        if not beam.finished:
            warnings.insert(0, f"the answer hit the length limit of {len(beam.ids)} tokens")
        return Answer(text, warnings=tuple(warnings), confidence=beam.token_probability)


def _rationale_as_answer(scores: Scores) -> list[Answer]:
    """The rationale's clean text, unless it is only punctuation."""
    index = rationale.cited_passage(scores)
    spans = joining.clean_spans(scores, {index: [scores.passages[index].best_span]})
    return [Answer(joining.joined(spans, as_list=False))] if spans else []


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


def _checked(answer: Answer, scores: Scores, settings: ConfigDict) -> Answer:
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
