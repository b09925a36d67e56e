"""The product as a user gets it: installed outside the checkout, on real public models."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from msmrc_jax import Reader, read_examples
from msmrc_jax.artifacts.hub import resolve
from msmrc_jax.text.words import split_words

pytestmark = pytest.mark.full
ROOT = Path(__file__).parents[1]
SQUAD = "distilbert/distilbert-base-cased-distilled-squad"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains_and_answers(tmp_path, source):
    def run(*command):
        # Dependencies come from this environment; the package itself, from `site`.
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        options = {"cwd": tmp_path, "env": environment, "stdout": subprocess.PIPE, "text": True}
        return subprocess.run(command, check=True, **options).stdout

    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", package)
    assert str(tmp_path) in run(sys.executable, "-c", "import msmrc_jax; print(msmrc_jax.__file__)")

    msmrc = tmp_path / "site" / "bin" / "msmrc"
    short = "--config.train.steps=2", "--config.data.dev=none"
    run(msmrc, "train", "--config=quickstart", "--workdir=run", *short)
    passage = "The well is 42 metres deep."
    record = json.loads(
        run(msmrc, "answer", "run", "--question=How deep is the well?", f"--passage={passage}")
    )
    assert record["spans"] and all(
        passage[s["start"] : s["end"]] == s["text"] for s in record["spans"]
    )


def test_a_public_squad_reader_picks_pytorchs_span(shared):
    import torch
    import transformers

    examples = read_examples(shared / "data" / "marco" / "one_passage_dev.jsonl")
    examples = list(itertools.islice(examples, 100))
    tokenizer = transformers.AutoTokenizer.from_pretrained(resolve(SQUAD))
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(resolve(SQUAD)).eval()
    same = 0
    answers = Reader.load(SQUAD, joining="plain").answer_batch(examples, abstain=False)
    for example, answer in zip(examples, answers, strict=True):
        inputs = tokenizer(example.question, example.passages[0], return_tensors="pt")
        with torch.no_grad():
            out = model(inputs["input_ids"])
        starts, ends = out.start_logits[0].tolist(), out.end_logits[0].tolist()
        inside = [i for i, sequence in enumerate(inputs.sequence_ids()) if sequence == 1]
        spans = ((i, j) for i in inside for j in inside if 0 <= j - i < 30)
        first, last = max(spans, key=lambda span: starts[span[0]] + ends[span[1]])
        # Plain joining cites whole words.
        words = split_words(example.passages[0])
        start = words.starts[words.ends > inputs.token_to_chars(first).start][0]
        end = words.ends[words.starts < inputs.token_to_chars(last).end][-1]
        same += (answer.spans[0].start, answer.spans[0].end) == (start, end)
    print(f"\n{SQUAD}: the same span on {same} of {len(examples)} questions")
    assert same >= 99
