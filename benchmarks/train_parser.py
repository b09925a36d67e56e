"""Trains a small Stanza tagger and constituency parser, for use without the official model.

    python benchmarks/train_parser.py TRAIN.mrg DEV.mrg OUT

OUT is laid out as Stanza's own model folder is, so it can be named wherever a parser is asked for.
"""

import argparse
import collections
import contextlib
import json
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from stanza.models import constituency_parser, tagger
from stanza.models.common.pretrain import Pretrain, PretrainedWordVocab
from stanza.models.constituency import parser_training, tree_reader
from stanza.protobuf import EvaluateParserResponse

PACKAGE = "small"


class BracketScorer(contextlib.nullcontext):
    """Labelled bracket F1, punctuation included. Stanza's own scorer needs Java and CoreNLP."""

    def __init__(self) -> None:
        super().__init__(self)
        self.best = 0.0

    def process(self, results: list[Any]) -> EvaluateParserResponse:
        matched = 0
        total = 0
        for result in results:
            gold = brackets(result.gold)
            predicted = brackets(result.predictions[0].tree)
            matched += (gold & predicted).total()
            total += gold.total() + predicted.total()
        f1 = 2 * matched / total
        self.best = max(self.best, f1)
        return EvaluateParserResponse(f1=f1)


def brackets(root: Any) -> collections.Counter[tuple[str, int, int]]:
    """Counts each constituent's label, first word and end, leaving out the root and the tags."""
    found: collections.Counter[tuple[str, int, int]] = collections.Counter()

    def visit(node: Any, first: int) -> int:
        """Returns the end of a node that starts at word `first`."""
        if node.is_preterminal():
            return first + 1
        stop = first
        for child in node.children:
            stop = visit(child, stop)
        if node is not root:
            found[node.label, first, stop] += 1
        return stop

    visit(root, 0)
    return found


def train_parser(
    train: Path, dev: Path, out: Path, *, width: int, tagger_steps: int, epochs: int
) -> float:
    """Writes the model folder, and returns the best bracket F1 on `dev` with gold tags."""
    paths = {name: out / "en" / name / f"{PACKAGE}.pt" for name in ("pos", "constituency")}
    vectors = out / "en" / "pretrain" / f"{PACKAGE}.pt"
    train_trees, dev_trees = (tree_reader.read_treebank(str(path)) for path in (train, dev))
    write_random_vectors(train_trees, width // 4, vectors)

    with tempfile.TemporaryDirectory() as scratch:
        tagger.main(
            flags(
                paths["pos"],
                train_file=write_tags(train_trees, Path(scratch, "train.conllu")),
                eval_file=write_tags(dev_trees, Path(scratch, "dev.conllu")),
                no_pretrain=True,
                no_char=True,
                num_layers=1,
                hidden_dim=width // 2,
                deep_biaff_hidden_dim=width // 2,
                composite_deep_biaff_hidden_dim=width // 8,
                word_cutoff=2 if len(train_trees) > 100 else 0,  # in a few trees, all are rare
                dropout=0.1,
                word_dropout=0.1,
                lr=0.01,
                batch_size=32,
                max_steps=tagger_steps,
                eval_interval=tagger_steps,
            )
        )

    scorer = BracketScorer()
    with mock.patch.object(parser_training, "EvaluateParser", return_value=scorer):
        constituency_parser.main(
            flags(
                paths["constituency"],
                train_file=train,
                eval_file=dev,
                wordvec_pretrain_file=vectors,
                hidden_size=width,
                delta_embedding_dim=width // 2,
                num_lstm_layers=1,
                optim="adamw",
                learning_rate=0.003,
                train_batch_size=16,
                epochs=epochs,
                epoch_size=max(len(train_trees), 160),  # a few trees are repeated
                oracle_initial_epoch=epochs + 1,  # the dynamic oracle is slow, and pays off late
                no_multistage=True,
                no_retag=True,
                no_checkpoint=True,
                no_strict_check_constituents=True,
            )
        )

    english = {
        "packages": {"default": dict.fromkeys(["tokenize", *paths], PACKAGE)},
        "tokenize": {PACKAGE: {}},
        "pos": {PACKAGE: {}},
        "constituency": {PACKAGE: {"dependencies": [{"model": "pretrain", "package": PACKAGE}]}},
    }
    (out / "resources.json").write_text(json.dumps({"en": english}, indent=2))
    return scorer.best


def flags(model: Path, **values: object) -> list[str]:
    """The command line for one of Stanza's trainers."""
    common = {"lang": "en", "shorthand": f"en_{PACKAGE}", "cpu": True}
    values |= common | {"save_dir": model.parent, "save_name": model.name}
    return [f"--{key}" if value is True else f"--{key}={value}" for key, value in values.items()]


def write_random_vectors(trees: list[Any], width: int, path: Path) -> None:
    """The parser insists on pretrained vectors, though it learns its own beside them."""
    vocab = PretrainedWordVocab(sorted({word for tree in trees for word in tree.leaf_labels()}))
    vectors = torch.randn(len(vocab), width, generator=torch.Generator().manual_seed(0))
    Pretrain(vocab=vocab, emb=0.1 * vectors).save(str(path))


def write_tags(trees: list[Any], path: Path) -> Path:
    """Writes the trees' tags as CoNLL-U. Its scorer wants heads, so each word hangs on the last."""
    with path.open("w", encoding="utf-8") as file:
        for tree in trees:
            for head, node in enumerate(tree.yield_preterminals()):
                word = node.children[0].label
                tag = node.label
                print(head + 1, word, "_", tag, tag, "_", head, "dep", "_\t_", sep="\t", file=file)
            print(file=file)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", type=Path, help="bracketed trees to learn from")
    parser.add_argument("dev", type=Path, help="bracketed trees that pick the best epoch")
    parser.add_argument("out", type=Path, help="the model folder to write")
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--tagger-steps", type=int, default=300)
    parser.add_argument("--epochs", type=int, default=1)
    f1 = train_parser(**vars(parser.parse_args()))
    print(f"Bracket F1 on the dev trees, with gold tags: {f1:.3f}")


if __name__ == "__main__":
    main()
