"""The first paper's weakest baseline: a BERT encoder with an LSTM decoder."""

from jaxtyping import Array

from msmrc_jax.tasks.base import ENCODERS, Params
from msmrc_jax.tasks.reag import Reag


class Seq2Seq(Reag):
    """Only the encoder is pretrained, so the decoder's parameters stand beside "backbone"."""

    families = ENCODERS

    def init(self, key: Array) -> Params:
        params = super().init(key)
        generator = dict(params.pop("backbone"))
        return {"backbone": generator.pop("encoder"), **generator, **params}

    def generator_params(self, params: Params) -> Params:
        return {"encoder": params["backbone"], **{k: params[k] for k in ("decoder", "lm_head")}}
