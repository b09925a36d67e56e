"""Generate the answer, and extract its rationale from the same encoder (Li et al.)."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from msmrc_jax.answer import Answer
from msmrc_jax.dataset.packing import Row
from msmrc_jax.example import Example
from msmrc_jax.models import losses
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.generator import Decoder, build_generator
from msmrc_jax.models.heads import TokenHead
from msmrc_jax.models.search import Rules
from msmrc_jax.tasks import base, generator_rows
from msmrc_jax.tasks.base import Counts, DeviceBatch, Features, Params, Reading, Scores, Term
from msmrc_jax.text import compose, lexical, restoring
from msmrc_jax.text.rationale import best_rationale
from msmrc_jax.text.tokenizer import Frame, Tokenizer
from msmrc_jax.text.windows import stitch


class Reag(base.Task):
    generative = True
    scheduled: ClassVar[Mapping[str, str]] = {"rationale": "beta"}
    families: ClassVar[tuple[str, ...]] = ("t5", "bart")

    def __init__(
        self, config: ConfigDict, architecture: Architecture, tokenizer: Tokenizer
    ) -> None:
        super().__init__(config, architecture, tokenizer)
        self._model = build_generator(architecture, self.numerics)
        self._frame = tokenizer.pair_frame()
        if architecture.family == "t5":  # The prompt that T5 learnt SQuAD with.
            before, between = (tokenizer.encode(w).ids.tolist() for w in ("question:", "context:"))
            self._frame = Frame(before, between, self._frame.after, 0)
        self._end_id = self._frame.after[-1]

    def init(self, key: Array) -> Params:
        params = {"backbone": self._model.init(key, *base.blank_inputs())["params"]}
        if self.config.loss.beta_start or self.config.loss.beta_end:
            width = self.architecture.width
            head = TokenHead(1, width).init(jax.random.fold_in(key, 1), jnp.zeros((1, width)))
            params["rationale"] = head["params"]
        return params

    def features(self, example: Example, order: Sequence[int]) -> Features:
        features, head = self._begin(example, order, self._frame)
        if self.config.model.fusion:
            self._add_window_rows(features, head, self._frame)
        else:
            generator_rows.add_joined_row(features, head, self._frame, self.config.model.max_length)
        return features

    def label(self, features: Features, counts: Counts) -> list[Row]:
        if not features.example.answers:
            counts["dropped: unanswerable, so nothing to generate"] += 1
            return []
        answer, limit = features.example.answers[0].strip(), self.config.model.max_answer_length
        ids = [*self.tokenizer.encode(answer, mid_text=True).ids.tolist(), self._end_id]
        counts["answers cut to model.max_answer_length"] += len(ids) > limit
        counts["answers that the tokenizer changes"] += not restoring.survives(
            self.tokenizer, answer
        )
        rows = generator_rows.with_rationale_labels(features, counts)
        rows[0] |= generator_rows.target_arrays(self.architecture.decoder_prefix, ids[:limit])
        return rows

    def loss(self, params: Params, batch: DeviceBatch, key: Array) -> dict[str, Term]:
        def apply(method: str, stream: int, *inputs: Array) -> Any:
            rngs = {"dropout": jax.random.fold_in(key, stream)}
            variables = {"params": self.generator_params(params)}
            return self._model.apply(variables, *inputs, train=True, rngs=rngs, method=method)

        hidden = apply("encode", 0, *base.encoder_inputs(batch))
        targets = [batch[f"target_{name}"] for name in ("inputs", "positions", "owners")]
        logits = apply("decode", 1, *_memory(hidden, batch), *targets)
        errors = losses.cross_entropy(logits, batch["target_tokens"])
        terms = {"generation": Term.weighted(errors, batch["target_weights"])}
        if "rationale" in params:
            scores = base.apply_head(params["rationale"], hidden)[..., 0]
            errors = losses.binary_cross_entropy(scores, batch["rationale"])
            terms["rationale"] = Term.weighted(errors, batch["rationale_weights"])
        return terms

    def coefficients(self, progress: Float[Array, ""]) -> Mapping[str, Float[Array, ""] | float]:
        start, end = self.config.loss.beta_start, self.config.loss.beta_end
        return {"generation": 1.0, "rationale": start + (end - start) * progress}

    def predict(self, params: Params, batch: DeviceBatch) -> dict[str, dict[str, Array]]:
        encode: Any = functools.partial(self._model.apply, method="encode")
        hidden = encode({"params": self.generator_params(params)}, *base.encoder_inputs(batch))
        tokens = {"memory": hidden}
        if "rationale" in params:
            tokens["rationale"] = base.apply_head(params["rationale"], hidden)[..., 0]
        return {"token": tokens}

    def decoder(self) -> Decoder:
        decode, limit = self.config.decode, self.config.model.max_answer_length
        search = decode.beams, limit, decode.length_penalty, decode.early_stopping
        rules = Rules(self.architecture.decoder_prefix, self._end_id, *search)
        return Decoder(self._model, rules, self.tokenizer.size)

    def gather(self, features: Features, outputs: list[Row]) -> Scores:
        output, settings = outputs[0], self.config.decode
        ids = output["tokens"][: output["lengths"]].tolist()
        scores = Scores(features.example, warnings=features.warnings, generated=ids)
        mean_log_probability = output["scores"] * (len(ids) + 1) ** (settings.length_penalty - 1)
        scores.confidence = base.logit(float(np.exp(mean_log_probability)))
        if not output["finished"]:
            scores.warnings.append(f"the answer hit the length limit of {len(ids)} tokens")
        for index, windows in features.windows.items():
            passage = features.passages[index]
            reading = Reading(passage.words, np.zeros(len(passage.words)), -np.inf)
            if "rationale" in output:
                logits = stitch(windows, [row["rationale"] for row in outputs])
                first, stop, reading.confidence = compose.best_sum_span(logits)
                reading.best_span = passage.words_over(first, stop)
                means = passage.word_means(base.sigmoid(logits))
                reading.word_scores[: len(means)] = means
            scores.readings[index] = reading
        if "rationale" not in output:
            _match_rationale(scores, self.tokenizer.decode(ids))
        return scores

    def decode(self, batch: Sequence[Scores], settings: ConfigDict) -> list[Answer]:
        return [self._answer(scores, settings) for scores in batch]

    def _answer(self, scores: Scores, settings: ConfigDict) -> Answer:
        example = scores.example
        text = self.tokenizer.decode(scores.generated, restoring.UNKNOWN)
        warnings: list[str] = []
        if settings.restore_characters and self.architecture.generative:
            sources = [example.question, *(example.passages[i] for i in scores.readings)]
            text, warnings = restoring.restore(self.tokenizer, scores.generated, sources)
        if settings.lexical_check and (
            terms := lexical.unsupported(text, [example.question, *example.passages])
        ):
            listed = ", ".join(map(repr, terms))
            warnings.append(f"lexical check: in neither the question nor the passages: {listed}")
        index, reading = max(scores.readings.items(), key=lambda item: item[1].confidence)
        spans = (scores.span(index, *reading.best_span),) if reading.best_span[1] else ()
        return Answer(text, spans=spans, warnings=tuple(warnings))


def _memory(
    hidden: Float[Array, "rows length width"], batch: DeviceBatch
) -> tuple[Float[Array, "groups memory width"], Array]:
    """All rows of a group, end to end: with fusion, every passage of one question."""
    groups = len(batch["target_owners"])
    return hidden.reshape(groups, -1, hidden.shape[-1]), batch["owners"].reshape(groups, -1)


def _match_rationale(scores: Scores, answer: str) -> None:
    """With no rationale head, the source is the span most like the answer, scored by its F1."""
    best = best_rationale({i: reading.words for i, reading in scores.readings.items()}, [answer])
    if best:
        reading = scores.readings[best.passage]
        reading.best_span, reading.confidence = (best.first, best.stop), base.logit(best.f1)
        reading.word_scores[best.first : best.stop] = best.f1
