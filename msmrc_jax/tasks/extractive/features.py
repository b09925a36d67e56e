"""A span reader's rows: the question with one window of one passage."""

from collections.abc import Sequence

from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.supervision import Sampling, yes_or_no
from msmrc_jax.example import Example
from msmrc_jax.tasks.extractive import labels
from msmrc_jax.tasks.features import Counts, Features, Featurizer


class ExtractiveFeaturizer(Featurizer):
    def sampling(self) -> Sampling:
        if not self.config.model.relevance_head:
            return Sampling()
        data = self.config.data
        return Sampling(data.negatives, data.borrow_share, data.unanswerable_share)

    def features(self, example: Example, order: Sequence[int]) -> Features:
        features, prefix = self.tokenize(example, order)
        self.add_window_rows(features, prefix)
        return features

    def label(self, features: Features, counts: Counts) -> list[Row]:
        answers = features.example.answers or ()
        yes_no = yes_or_no(answers) if self.config.model.yes_no_head else None
        return labels.label_rows(features, yes_no, self.labels_boundaries(), counts)

    def labels_boundaries(self) -> bool:
        """Whether the model has a pointer, which learns the best span's start and end."""
        return True
