"""What a network is (`Architecture`) and how it is computed (`Numerics`). No JAX."""

import dataclasses
import math

VOCABULARY_MULTIPLE = 128


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A backbone's sizes and token ids. Every field is a scalar, and is stored with a model."""

    family: str
    vocab_size: int
    width: int
    layers: int
    heads: int
    head_width: int
    mlp_width: int
    max_length: int  # Usable positions, after `position_offset`.
    activation: str = "gelu"
    gated: bool = False
    norm_epsilon: float = 1e-12
    type_count: int = 0
    position_offset: int = 0
    position_buckets: int = 0
    max_distance: int = 0
    decoder_layers: int = 0
    tied: bool = True
    scale_embedding: bool = False
    scale_output: bool = False
    pad_id: int = 0
    start_id: int = 0
    bos_id: int | None = None
    eos_id: int | None = None
    embedding_width: int = 0  # 0 if it is `width`.
    global_every: int = 1  # One layer in so many attends to its whole sequence.
    local_reach: int = 0  # The others attend to this many tokens on each side.
    rotary_base: float = 0.0
    local_rotary_base: float = 0.0
    pooling: str = "cls"  # What a sequence's head reads: its first token, or the "mean" of all.

    @property
    def generative(self) -> bool:
        """Whether the backbone brings a decoder of its own."""
        return self.decoder_layers > 0

    @property
    def padded_vocab_size(self) -> int:
        """The rows of a vocabulary table, which must divide over a mesh."""
        return math.ceil(self.vocab_size / VOCABULARY_MULTIPLE) * VOCABULARY_MULTIPLE

    @property
    def decoder_prefix(self) -> tuple[int, ...]:
        """The ids that start the decoder, in training and in decoding."""
        if not self.generative:
            return (self.pad_id,)
        if self.bos_id is None:
            return (self.start_id,)
        return (self.start_id, self.bos_id)


@dataclasses.dataclass(frozen=True)
class Numerics:
    """How a network is computed. `devices.numerics` chooses these for a platform.

    Parameters, the statistics of norms, softmax and logits are float32 whatever `dtype` is.
    """

    dtype: str = "float32"
    dropout: float = 0.1
    attention_dropout: float = 0.1
    remat: bool = False
    # A back end that can compute any attention: "reference" or "cpu".
    unfused_attention: str = "reference"
    # The kernel for encoder and cross-attention that has no dropout: "gpu", "tpu" or None.
    fused_attention: str | None = None
    # Whether queries, keys and values come from one matrix product.
    joint_projection: bool = False
    # Whether the backward pass recomputes the MLP's activation, which halves what an MLP saves.
    recompute_activation: bool = False
    # Whether GELU is its tanh form. That is within 0.0005 of it: less than bfloat16 resolves at 1.
    approximate_gelu: bool = False
    # Whether dense layers use `products.few_rows_matmul`, as a search's steps do on a CPU.
    few_rows: bool = False
