import json
import pickle
import shutil

import numpy as np
import pytest
import tokenizers
import transformers
from hypothesis import given
from hypothesis import strategies as st

from msmrc_jax import InputError
from msmrc_jax.text.tokenizer import Tokenizer
from msmrc_jax.text.windows import Passage, Window, stitch, window_ranges

CONTROL = "<s> ends with </s>, [SEP] [CLS] [PAD] <pad> <mask> <extra_id_0> a</s>b"


@pytest.mark.parametrize("family", ["bert", "roberta", "t5"])
@pytest.mark.parametrize("old_format", [False, True])
def test_control_tokens_stay_text(toy, family, old_format):
    spec = json.loads((toy.checkpoint(family) / "tokenizer.json").read_text())
    if old_format:
        del spec["model"]["type"]
    control = {t["id"] for t in spec["added_tokens"] if "unk" not in t["content"].lower()}
    tokenizer = Tokenizer({"tokenizer.json": json.dumps(spec)})
    ids = tokenizer.encode(CONTROL).ids
    assert not control & set(ids.tolist())
    assert ids.max() < tokenizer.size and max(control) < tokenizer.size


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "t5", "bart"])
def test_a_word_outside_the_vocabulary_is_spelt_in_pieces(toy, family):
    tokenizer = pickle.loads(pickle.dumps(Tokenizer.load(toy.checkpoint(family))))
    text = "the quixotic well is 42 metres deep"
    ids, starts, ends = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    pieces = [text[start:end].strip() for start, end in zip(starts, ends, strict=True)]
    assert "".join(pieces) == text.replace(" ", "")
    assert "quixotic" not in pieces and "metres" in pieces


@pytest.mark.parametrize("family", ["bert", "roberta", "bart"])
def test_rows_equal_transformers(toy, family):
    texts = "How deep is the well?", "The well is 42 metres deep."
    expected = transformers.AutoTokenizer.from_pretrained(toy.checkpoint(family))(*texts)
    tokenizer = Tokenizer.load(toy.checkpoint(family))
    question, passage = (tokenizer.encode(text).ids.tolist() for text in texts)
    frame = tokenizer.pair_frame()
    assert frame.before + question + frame.between + passage + frame.after == expected["input_ids"]


def test_a_tokenizer_file_that_cuts_and_pads_does_neither(toy, tmp_path):
    spec = json.loads((toy.checkpoint("bert") / "tokenizer.json").read_text())
    spec["truncation"] = {"max_length": 4, "strategy": "LongestFirst", "stride": 0}
    spec["padding"] = {"strategy": {"Fixed": 128}, "direction": "Right", "pad_id": 0}
    spec["padding"] |= {"pad_type_id": 0, "pad_token": "[PAD]"}
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    assert len(Tokenizer.load(tmp_path).encode("the " * 9).ids) == 9


def test_a_folder_with_only_a_vocabulary_file(toy, tmp_path):
    folder = toy.checkpoint("bert")
    with pytest.raises(InputError, match="no usable tokenizer"):
        Tokenizer.load(tmp_path)
    vocab = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    (tmp_path / "vocab.txt").write_text("\n".join(sorted(vocab, key=vocab.get)))
    shutil.copy(folder / "config.json", tmp_path)
    ours, original = (
        Tokenizer.load(path).encode("The well, 42").ids for path in (tmp_path, folder)
    )
    assert ours.tolist() == original.tolist()


@given(st.integers(1, 200), st.integers(1, 40), st.data())
def test_windows_give_each_piece_one_value_with_context(length, room, data):
    overlap = data.draw(st.integers(0, room - 1))
    ranges = window_ranges(length, room, overlap)
    windows = [Window(start, stop, row, 3) for row, (start, stop) in enumerate(ranges)]
    rows = [np.array([[-1, 0, 0]] * 3 + [[i, a, b] for i in range(a, b)]) for a, b in ranges]
    piece, start, stop = stitch(windows, dict(enumerate(rows))).T
    assert piece.tolist() == list(range(length))
    assert (stop - start <= room).all()
    assert ((piece - start >= overlap // 2) | (start == 0)).all()
    assert ((stop - 1 - piece >= overlap // 2) | (stop == length)).all()


@pytest.mark.parametrize("family", ["bert", "roberta", "t5"])
def test_word_scores_are_means_over_the_overlapping_pieces(toy, family):
    tokenizer = Tokenizer.load(toy.checkpoint(family))

    @given(st.text(max_size=30) | st.text("ab .,'é\u200b\u0301½東\n", max_size=30))
    def check(text):
        passage = Passage.read(text, tokenizer)
        if passage.is_blank:
            return
        pieces, words = passage.pieces, passage.words
        values = np.random.default_rng(0).random(len(pieces.ids))
        means = passage.word_means(values)
        assert len(means) == len(words) and np.isfinite(means).all()
        for start, end, mean in zip(words.starts, words.ends, means, strict=True):
            own = np.flatnonzero((pieces.starts < end) & (pieces.ends > start))
            if len(own):
                assert mean == pytest.approx(values[own[0] : own[-1] + 1].mean())

    check()


@pytest.mark.parametrize("family", ["bert", "roberta", "t5"])
def test_pieces_and_offsets_are_the_librarys(toy, family):
    tokenizer = Tokenizer.load(toy.checkpoint(family))
    library = tokenizers.Tokenizer.from_file(str(toy.checkpoint(family) / "tokenizer.json"))

    @given(st.text(" \t\n\u0301\u00a0é½町the.,5'", max_size=40))
    def check(text):
        whole = library.encode(text, add_special_tokens=False)
        ids, starts, ends = (array.tolist() for array in tokenizer.encode(text))
        assert (ids, list(zip(starts, ends, strict=True))) == (whole.ids, whole.offsets)

    check()
