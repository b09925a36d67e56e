"""The one-span reader's head: a two-layer pointer to the span's start and end."""

from msmrc_jax.models.heads import TokenHead
from msmrc_jax.tasks.extractive.model import ExtractiveModel


class OneSpanModel(ExtractiveModel):
    def heads(self) -> dict[str, TokenHead]:
        return {"pointer": TokenHead(2, self.architecture.width)} | super().heads()
