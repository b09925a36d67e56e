"""A span reader's rows: the question with one window of one passage."""

import dataclasses
from collections.abc import Sequence

from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.supervision import Counts, Sampling, yes_or_no
from msmrc_jax.example import Example
from msmrc_jax.tasks.extractive import joint
from msmrc_jax.tasks.extractive.labels import label_rows, with_null_labels
from msmrc_jax.tasks.features import Features, Featurizer


class ExtractiveFeaturizer(Featurizer):
    """Reads each passage whole. Unselected passages are used only to teach refusing."""

    def sampling(self) -> Sampling:
        if not self.config.model.relevance_head and not self._learns_null_answer():
            return Sampling()
        data = self.config.data
        return Sampling(data.negatives, data.borrow_share, data.unanswerable_share)

    def features(self, example: Example, order: Sequence[int]) -> Features:
        features, prefix = self.tokenize(example, order)
        if self.config.model.joint_passages:
            room = self.room(features, prefix)
            overlap = self.config.model.window_overlap
            joint.add_joint_rows(features, prefix, self.frame, room, overlap)
        else:
            self.add_window_rows(features, prefix)
        return features

    def label(self, features: Features, counts: Counts) -> list[Row]:
        answers = features.example.answers or ()
        yes_no = yes_or_no(answers) if self.config.model.yes_no_head else None
        rows = label_rows(features, yes_no, self.has_pointer(), counts)
        if self._learns_null_answer():
            rows = with_null_labels(features, rows)
        return joint.merge_labels(features, rows) if self.config.model.joint_passages else rows

    def has_pointer(self) -> bool:
        """Whether the model learns the start and end of the best single span."""
        return True

    def _learns_null_answer(self) -> bool:
        return self.config.model.null_answer == "yes" and self.has_pointer()


class RankerFeaturizer(ExtractiveFeaturizer):
    """Leaves out the marker of an example's style, which a ranker would read as the question."""

    def features(self, example: Example, order: Sequence[int]) -> Features:
        plain = dataclasses.replace(example, style=None) if example.style else example
        return super().features(plain, order)
