"""A generator's rows, with its target and its rationale labels."""

from collections.abc import Sequence

from msmrc_jax.dataset.packing import Row
from msmrc_jax.example import Example
from msmrc_jax.tasks.features import Counts, Features, Featurizer
from msmrc_jax.tasks.reag import rows as generator_rows
from msmrc_jax.text import restoring


class ReagFeaturizer(Featurizer):
    mid_text = True

    def features(self, example: Example, order: Sequence[int]) -> Features:
        features, prefix = self.tokenize(example, order)
        if self.config.model.fusion:
            self.add_window_rows(features, prefix)
        else:
            generator_rows.add_joined_row(
                features, prefix, self.frame, self.config.model.max_length
            )
        return features

    def label(self, features: Features, counts: Counts) -> list[Row]:
        if not features.example.answers:
            counts["dropped: unanswerable, so nothing to generate"] += 1
            return []
        answer, limit = features.example.answers[0].strip(), self.config.model.max_answer_length
        ids = [*self.tokenizer.encode(answer, mid_text=True).ids.tolist(), self.frame.after[-1]]
        counts["answers cut to model.max_answer_length"] += len(ids) > limit
        counts["answers that the tokenizer changes"] += not restoring.survives(
            self.tokenizer, answer
        )
        rows = generator_rows.with_rationale_labels(features, counts)
        rows[0] |= generator_rows.target_arrays(self.architecture.decoder_prefix, ids[:limit])
        return rows
