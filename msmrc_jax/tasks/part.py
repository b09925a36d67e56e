"""What each of a task's three parts knows."""

from ml_collections import ConfigDict

from msmrc_jax.config.answering import Decoding, ModelSpec
from msmrc_jax.text.tokenizer import Tokenizer


class TaskPart:
    """`config` is the run's, for labels and losses. It is empty when the task only answers."""

    def __init__(
        self, spec: ModelSpec, decoding: Decoding, tokenizer: Tokenizer, config: ConfigDict
    ) -> None:
        self.spec = spec
        self.architecture = spec.architecture
        self.decoding = decoding
        self.tokenizer = tokenizer
        self.config = config
