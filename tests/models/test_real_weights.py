"""Our models against transformers, on public checkpoints and real questions. Run with -s."""

import itertools
import json

import jax
import numpy as np
import pytest
import torch
import transformers

from msmrc_jax import read_examples
from msmrc_jax.artifacts.hub import resolve
from msmrc_jax.artifacts.pretrained import load_backbone, read_architecture
from msmrc_jax.models.architecture import Numerics
from msmrc_jax.models.families import family_of
from msmrc_jax.models.families.bert import Encoder
from msmrc_jax.models.generator import build_generator
from msmrc_jax.models.search import Rules
from msmrc_jax.text.tokenizer import Tokenizer
from tests.models.generating import generator_of

pytestmark = pytest.mark.full

LENGTH, BATCH = 96, 10
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
XLM_R = "FacebookAI/xlm-roberta-base"


@pytest.fixture(scope="module")
def texts(shared):
    with (shared / "data" / "marco" / "one_passage_dev.jsonl").open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in itertools.islice(lines, 100)]
    return [f"question: {r['query']} context: {r['passages'][0]['passage_text']}" for r in rows]


def load(name, auto):
    folder = resolve(name)
    architecture = read_architecture(folder)
    params = jax.device_put(load_backbone(folder, architecture))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return architecture, params, tokenizer, auto.from_pretrained(folder).eval()


def tokenize(tokenizer, *texts):
    batch = tokenizer(*texts, padding="max_length", truncation=True, max_length=LENGTH)
    tokens, mask = np.array(batch["input_ids"]), np.array(batch["attention_mask"])
    types = np.array(batch.get("token_type_ids", 0 * tokens))
    rows = tokens, types, np.indices(tokens.shape)[1], mask
    return rows, {name: torch.tensor(values) for name, values in batch.items()}


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        MULTILINGUAL_MINILM,
        XLM_R,
    ],
)
@torch.no_grad()
def test_hidden_states_match(name, texts):
    architecture, params, tokenizer, theirs = load(name, transformers.AutoModel)
    rows, inputs = tokenize(tokenizer, ["how deep is the well"] * 4, texts[:4])
    ours = jax.jit(Encoder(architecture, Numerics()).apply)({"params": params}, *rows)
    error = np.abs(np.asarray(ours) - theirs(**inputs)[0].numpy())[rows[3] > 0].max()
    print(f"\n{name}: hidden states differ by at most {error:.1e}")
    assert error < 1e-4


@pytest.mark.parametrize("has_tokenizer_json", [True, False])
def test_xlm_rs_tokens_match_in_six_languages(shared, tmp_path, has_tokenizer_json):
    folder = resolve(XLM_R)
    for path in folder.iterdir():
        if has_tokenizer_json or path.name != "tokenizer.json":
            (tmp_path / path.name).symlink_to(path)
    ours = Tokenizer.load(tmp_path)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    for path in (shared / "data" / "xquad").iterdir():
        for example in itertools.islice(read_examples(path), 0, None, 10):
            expected = theirs.encode(example.passages[0], add_special_tokens=False)
            assert ours.encode(example.passages[0]).ids.tolist() == expected


@torch.no_grad()
def test_modernberts_hidden_states_match_on_2000_tokens(texts):
    a, params, tokenizer, theirs = load("answerdotai/ModernBERT-base", transformers.AutoModel)
    tokens = np.array([tokenizer(" ".join(texts), truncation=True, max_length=2000)["input_ids"]])
    assert tokens.shape == (1, 2000)
    rows = tokens, 0 * tokens, np.arange(2000)[None], np.ones_like(tokens)
    encoder = family_of(a).module(a, Numerics(unfused_attention="cpu"))
    ours = jax.jit(encoder.apply)({"params": params}, *rows)
    errors = np.abs(np.asarray(ours) - theirs(torch.tensor(tokens))[0].numpy())[0].max(-1)
    *_, second, largest = np.sort(errors)
    print(f"\nModernBERT-base: two tokens differ most, by {largest:.1e} and {second:.1e}")
    # On one token, transformers' own float32 is 4e-3 from its float64.
    assert second < 1e-3 and largest < 1e-2


@pytest.mark.parametrize(
    "name", ["google-t5/t5-small", "google/flan-t5-small", "facebook/bart-base"]
)
@torch.no_grad()
def test_logits_and_beam_search_match(name, texts):
    a, params, tokenizer, theirs = load(name, transformers.AutoModelForSeq2SeqLM)
    model, prefix = build_generator(a, Numerics()), a.decoder_prefix

    @jax.jit
    def logits(params, rows):
        bound, targets = model.bind({"params": params}), (rows[i][:, :12] for i in (0, 2, 3))
        return bound.decode(bound.encode(*rows), rows[3], *targets)[..., : a.vocab_size]

    rows, inputs = tokenize(tokenizer, texts[:2])
    expected = theirs(**inputs, decoder_input_ids=inputs["input_ids"][:, :12]).logits.numpy()
    error = np.abs(np.asarray(logits(params, rows)) - expected).max()
    print(f"\n{name}: logits differ by at most {error:.1e}")
    assert error < 1e-3

    # bart-base has only learnt to copy its input, so it always runs to the limit.
    settings = {"max_new_tokens": 16 if a.family == "bart" else 50, "length_penalty": 1.0}
    # Drop the checkpoint's own generation settings, which we never inherit.
    theirs.generation_config = transformers.GenerationConfig(
        **settings,
        num_beams=5,
        early_stopping=False,
        eos_token_id=a.eos_id,
        pad_token_id=a.pad_id,
        decoder_start_token_id=a.start_id,
    )

    run = generator_of(model, params, Rules(prefix, a.eos_id, 5, **settings), len(tokenizer))
    same = 0
    for start in range(0, len(texts), BATCH):
        rows, inputs = tokenize(tokenizer, texts[start : start + BATCH])
        out = run(rows)
        expected = theirs.generate(**inputs, decoder_input_ids=torch.tensor([prefix] * BATCH))
        for tokens, length, row in zip(out.tokens, out.lengths, expected.tolist(), strict=True):
            row = [*row[len(prefix) :], a.eos_id]
            same += tokens[:length].tolist() == row[: row.index(a.eos_id)]
    print(f"{name}: beam-5 output is the same on {same} of {len(texts)} questions")
    assert same >= 98
