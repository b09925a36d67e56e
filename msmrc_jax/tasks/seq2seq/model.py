"""REAG's model, on an encoder that has no decoder of its own."""

from jaxtyping import Array

from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.reag.model import ReagModel


class Seq2SeqModel(ReagModel):
    """Only the encoder is pretrained, so the decoder's parameters stand beside "backbone"."""

    def init(self, key: Array) -> Params:
        params = super().init(key)
        generator = dict(params.pop("backbone"))
        encoder = generator.pop("encoder")
        return {"backbone": encoder, **generator, **params}

    def generator_params(self, params: Params) -> Params:
        return {
            "encoder": params["backbone"],
            "decoder": params["decoder"],
            "lm_head": params["lm_head"],
        }
