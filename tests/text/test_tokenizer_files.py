"""Added tokens and tokenizer_config.json, against transformers' reading of the same folder."""

import json
import shutil
import subprocess
import sys

import pytest
import tokenizers
from transformers import AutoTokenizer

from msmrc_jax.text.tokenizer import Tokenizer

TEXT = "The Well of café 北京 is covid19 deep, by mRNA"


@pytest.fixture
def checkpoint(toy, tmp_path):
    def copied(family, **settings):
        folder = shutil.copytree(toy.checkpoint(family), tmp_path / family)
        change_json(folder / "tokenizer_config.json", **settings)
        return folder

    return copied


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def add_tokens(folder):
    """Ordinary tokens on both sides of special ones, all outside the model's vocabulary."""
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["[E1]"])
    tokenizer.add_tokens(["covid19"])
    tokenizer.add_special_tokens(["[E2]", "[E3]"])
    tokenizer.add_tokens(["mRNA"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def ids_in(folder):
    return Tokenizer.load(folder).encode(TEXT).ids.tolist()


def assert_equals_transformers(folder):
    """Also once it has been saved as part of an export, and read from there by either."""
    reference = AutoTokenizer.from_pretrained(folder)
    expected = reference(TEXT, add_special_tokens=False, return_offsets_mapping=True)
    export = folder.with_name("export")
    Tokenizer.load(folder).save(export)
    shutil.copy(folder / "config.json", export)
    (export / "msmrc.json").write_text("{}")
    for tokenizer in map(Tokenizer.load, [folder, export]):
        ids, starts, ends = tokenizer.encode(TEXT)
        assert ids.tolist() == expected["input_ids"] and tokenizer.size == len(reference)
        spans = [TEXT[start:end].strip() for start, end in zip(starts, ends, strict=True)]
        assert spans == [TEXT[start:end].strip() for start, end in expected["offset_mapping"]]
    exported = AutoTokenizer.from_pretrained(export)
    assert exported(TEXT, add_special_tokens=False)["input_ids"] == expected["input_ids"]


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_added_tokens_keep_their_ids(checkpoint, family):
    folder = checkpoint(family)
    add_tokens(folder)
    assert_equals_transformers(folder)


@pytest.mark.parametrize("family", ["bert", "roberta", "t5"])
def test_added_tokens_decode_and_special_ones_stay_text(checkpoint, family):
    folder = checkpoint(family)
    library = add_tokens(folder)
    tokenizer = Tokenizer.load(folder)
    covid, marker = map(library.token_to_id, ["covid19", "[E2]"])
    ids = tokenizer.encode("[E2] covid19").ids.tolist()
    assert ids[-1] == covid and marker not in ids
    assert tokenizer.decode([marker, covid]) == "covid19"


@pytest.mark.parametrize("place", ["added_tokens.json", "tokenizer_config.json", "vocab.txt"])
def test_added_tokens_that_tokenizer_json_lacks(checkpoint, place):
    folder = checkpoint("bert", additional_special_tokens=["[E1]"])
    vocab = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    added = {"[E1]": len(vocab), "covid19": len(vocab) + 1}
    if place == "tokenizer_config.json":
        listed = {i: {"content": text, "special": text == "[E1]"} for text, i in added.items()}
        change_json(folder / place, added_tokens_decoder=listed)
    else:
        (folder / "added_tokens.json").write_text(json.dumps(added))
    if place == "vocab.txt":
        (folder / place).write_text("\n".join(sorted(vocab, key=vocab.get)))
        (folder / "tokenizer.json").unlink()
    assert added["covid19"] in ids_in(folder)
    assert_equals_transformers(folder)


@pytest.mark.parametrize(
    ("family", "settings", "is_obeyed"),
    [
        ("bert", {"do_lower_case": False}, True),
        ("distilbert", {"do_lower_case": False, "strip_accents": True}, True),
        ("bert", {"strip_accents": False}, True),
        ("bert", {"tokenize_chinese_chars": False}, True),
        ("bert", {"do_lower_case": False, "tokenizer_class": "PreTrainedTokenizerFast"}, False),
        ("roberta", {"add_prefix_space": True}, True),
        ("roberta", {"do_lower_case": True}, False),
    ],
)
def test_settings_overrule_tokenizer_json(toy, checkpoint, family, settings, is_obeyed):
    folder = checkpoint(family, **settings)
    assert_equals_transformers(folder)
    original = toy.checkpoint(family)
    assert (ids_in(folder) != ids_in(original)) == is_obeyed
    assert Tokenizer.load(folder).fingerprint != Tokenizer.load(original).fingerprint


@pytest.mark.parametrize("normalizer", [None, {"type": "NFC"}, "cased"])
def test_do_lower_case_holds_whatever_the_normalizer(checkpoint, normalizer):
    folder = checkpoint("bert", do_lower_case=True)
    if normalizer == "cased":
        uncased = json.loads((folder / "tokenizer.json").read_text())["normalizer"]
        normalizer = uncased | {"lowercase": False}
    change_json(folder / "tokenizer.json", normalizer=normalizer)
    assert_equals_transformers(folder)


def test_a_run_of_the_first_release_reads_text_as_it_was_trained(toy, checkpoint, tmp_path):
    run = checkpoint("bert", do_lower_case=False)
    library = add_tokens(run)
    (run / "msmrc.json").write_text("{}")
    ids = ids_in(run)
    assert ids[:3] == ids_in(toy.checkpoint("bert"))[:3]  # Still in lower case.
    assert library.token_to_id("covid19") - 1 in ids

    export = tmp_path / "export"
    Tokenizer.load(run).save(export)
    (export / "msmrc.json").write_text("{}")
    assert ids_in(export) == ids


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bert", {"do_lower_case": False}),
        ("bert", {"do_lower_case": False, "tokenizer_class": None}),
        ("roberta", {"add_prefix_space": True}),
        ("roberta", {"add_prefix_space": True, "tokenizer_class": None}),
    ],
)
def test_a_run_of_reading_version_2_obeys_its_settings(toy, checkpoint, family, settings):
    run = checkpoint(family, **settings)
    add_tokens(run)
    expected = AutoTokenizer.from_pretrained(run).encode(TEXT, add_special_tokens=False)
    change_json(run / "tokenizer_config.json", msmrc_reading_version=2)
    (run / "config.json").rename(run / "msmrc.json")
    assert ids_in(run) == expected
    assert expected[0] != ids_in(toy.checkpoint(family))[0]


def test_a_t5_run_of_reading_version_2_keeps_its_rules_for_white_space(checkpoint):
    run = checkpoint("t5", msmrc_reading_version=2)
    change_json(run / "tokenizer.json", pre_tokenizer={"type": "Metaspace", "replacement": "▁"})
    library = add_tokens(run)
    (run / "config.json").rename(run / "msmrc.json")
    text = "the  well covid19 "
    expected = library.encode(text, add_special_tokens=False).ids
    assert Tokenizer.load(run).encode(text).ids.tolist() == expected


def test_a_saved_tokenizer_opens_without_transformers(checkpoint, tmp_path):
    folder = checkpoint("bert", do_lower_case=False)
    add_tokens(folder)
    Tokenizer.load(folder).save(tmp_path / "run")
    (tmp_path / "run" / "msmrc.json").write_text("{}")
    program = (
        "import pathlib, sys; sys.modules.update(transformers=None, torch=None);"
        "from msmrc_jax.text.tokenizer import Tokenizer;"
        "print(Tokenizer.load(pathlib.Path(sys.argv[1])).encode(sys.argv[2]).ids.tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "run", TEXT])
    assert json.loads(printed) == ids_in(folder)
