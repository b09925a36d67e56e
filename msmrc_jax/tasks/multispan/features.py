"""The multi-span reader's rows."""

from msmrc_jax.tasks.extractive.features import ExtractiveFeaturizer


class MultiSpanFeaturizer(ExtractiveFeaturizer):
    def labels_boundaries(self) -> bool:
        return self.config.loss.boundary_weight > 0
