"""The multi-span reader's rows."""

from msmrc_jax.tasks.extractive.features import ExtractiveFeaturizer


class MultiSpanFeaturizer(ExtractiveFeaturizer):
    """Labels the best single span only if the auxiliary pointer is trained."""

    def has_pointer(self) -> bool:
        return self.config.loss.boundary_weight > 0
