"""The one-span reader's head: a two-layer pointer to the span's start and end."""

from msmrc_jax.tasks.extractive.model import ExtractiveModel, Head


class OneSpanModel(ExtractiveModel):
    def heads(self) -> dict[str, Head]:
        return {"pointer": Head(2, hidden=self.architecture.width)} | super().heads()
