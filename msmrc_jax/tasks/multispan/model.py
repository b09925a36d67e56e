"""The multi-span reader's heads: a score for each word, and a pointer as an auxiliary task."""

from msmrc_jax.tasks.extractive.model import ExtractiveModel, Head


class MultiSpanModel(ExtractiveModel):
    def heads(self) -> dict[str, Head]:
        heads = {"words": Head(1)}
        if self.config.loss.boundary_weight:
            heads["pointer"] = Head(2)
        return heads | super().heads()
