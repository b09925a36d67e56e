"""The multi-span reader's heads: a score for each word, and a pointer as an auxiliary task."""

from msmrc_jax.models.heads import TokenHead
from msmrc_jax.tasks.extractive.model import ExtractiveModel


class MultiSpanModel(ExtractiveModel):
    def heads(self) -> dict[str, TokenHead]:
        heads = {"words": TokenHead(1)}
        if self.config.loss.boundary_weight:
            heads["pointer"] = TokenHead(2)
        return heads | super().heads()
