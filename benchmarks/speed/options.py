"""The benchmark's flags."""

import argparse
import dataclasses
from typing import Any


def _flag(default: Any, meaning: str) -> Any:
    return dataclasses.field(default=default, metadata={"help": meaning})


@dataclasses.dataclass(frozen=True)
class Options:
    """Each field is a flag. Where a size is 0, each part takes its own usual one."""

    data: str = _flag("sample:train", "labelled rows with one passage; sentences: A,B,...")
    ranked: str = _flag("sample:train", "rows with several passages")
    encoder: str = _flag("cross-encoder/ms-marco-MiniLM-L6-v2", "a BERT cross-encoder")
    shortlist_ranker: str = _flag("cross-encoder/ms-marco-TinyBERT-L2-v2", "a faster cross-encoder")
    shortlist: int = _flag(4, "shortlist: the passages that it keeps")
    generator: str = _flag("google/flan-t5-small", "a T5, or its export")
    with_jax: int = _flag(1, "sentences and sentence-beams: 0 leaves our engine jax out")
    baseline: str = _flag("", "the folder of an earlier checkout, to run in place of the peers")
    rounds: int = _flag(5, "timed rounds, after one that warms up")
    steps: int = _flag(0, "training steps in a round (3; synthetic: 10)")
    questions: int = _flag(0, "in a round (4 to 4096, by the part)")
    single_questions: int = _flag(100, "serving: from one client")
    requests: int = _flag(20_000, "serving: in the soak")
    engine: str = _flag("jax", "serving: the server's and the reader's")
    workers: int = _flag(0, "host and synthetic: worker processes (one for each core)")
    layers: int = _flag(12, "synthetic: of the models")
    width: int = _flag(768, "synthetic: of the models; a multiple of 64")
    batch_size: int = _flag(64, "synthetic: full rows in a batch")
    length: int = _flag(512, "synthetic: tokens in a full row")
    compile_backend: str = _flag("inductor", "synthetic: for torch.compile")

    @classmethod
    def add_flags(cls, parser: argparse.ArgumentParser) -> None:
        for field in dataclasses.fields(cls):
            flag = f"--{field.name.replace('_', '-')}"
            kind = type(field.default)
            parser.add_argument(flag, type=kind, default=field.default, help=field.metadata["help"])
