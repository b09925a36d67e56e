import concurrent.futures
import importlib.util
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from msmrc_jax import Example
from msmrc_jax.cli import process
from msmrc_jax.cli.main import main
from msmrc_jax.errors import InputError
from msmrc_jax.tasks.scores import PassageScores, Scores
from msmrc_jax.tasks.spans.composers.syntactic import compose_constituents, sentences_to_parse
from msmrc_jax.text.parsing import Parser
from msmrc_jax.text.words import runs, split_words
from tests.toy import write

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("stanza"), reason="needs Stanza")

WORDS = split_words("Dogs are welcome. Gardeners planted tall oaks near walls.")


@pytest.fixture(scope="module")
def model(parser_folder):
    return parser_folder


@pytest.fixture(scope="module")
def parser(model, tmp_path_factory):
    return Parser(model, tmp_path_factory.mktemp("parses"))


def whole(text):
    words = split_words(text)
    return words, np.unique(words.sentences).tolist()


def test_answers_follow_the_learnt_constituents(parser):
    scores = np.array([0.1, 0.1, 0.1, 0.1, 0.05, 0.4, 0.9, 0.4, 0.05, 0.05, 0.05])
    needed = sentences_to_parse(scores, WORDS.sentences, 1.0, 0.5)
    (trees,) = parser.constituents([(WORDS, needed)])
    assert list(trees) == [1]
    mask = compose_constituents(scores, WORDS.sentences, trees, 1.0, 0.5, 2)
    assert [WORDS.text[slice(*WORDS.char_range(*run))] for run in runs(mask)] == ["tall oaks"]


def test_each_tree_covers_its_own_sentence(model, parser, cases, tmp_path):
    names = ["order", "long-sentence", "brackets"]
    texts = [cases[f"parser-{name}"]["passages"][0] for name in names]
    requests = [whole(text) for text in [*texts, "", "_ | # \ud800 \0 町 " + "x" * 150]]
    together = parser.constituents(requests)
    one_by_one = Parser(model, tmp_path)
    assert together == [one_by_one.constituents([request])[0] for request in requests]
    assert together.pop(1) == {0: None}
    del requests[1]
    for (words, _), trees in zip(requests, together, strict=True):
        for index, length in enumerate(np.bincount(words.sentences)):
            assert {(0, length), *((i, i + 1) for i in range(length))} <= set(trees[index])
            assert max(stop for _, stop in trees[index]) == length


def test_the_cap_is_inclusive(parser, monkeypatch):
    monkeypatch.setattr("msmrc_jax.text.parsing.MAX_WORDS", 4)
    (trees,) = parser.constituents([(WORDS, [0, 1])])
    assert (0, 4) in trees[0]
    assert trees[1] is None


def test_a_sentence_that_stanza_drops_spares_the_rest(model, parser, tmp_path, monkeypatch):
    from stanza.models.constituency.base_model import BaseModel

    (expected,) = parser.constituents([(WORDS, [1])])
    parse = BaseModel.parse_tagged_words

    def dropping(self, sentences, batch_size):
        return parse(self, [words for words in sentences if len(words) != 4], batch_size)

    monkeypatch.setattr(BaseModel, "parse_tagged_words", dropping)
    assert Parser(model, tmp_path).constituents([(WORDS, [0, 1])]) == [{0: None} | expected]


def test_the_cache_follows_the_content_of_the_model(model, tmp_path, monkeypatch):
    request, cache = [(WORDS, [0, 1])], tmp_path / "cache"
    expected = Parser(model, cache).constituents(request)
    moved = shutil.copytree(model, tmp_path / "moved")
    with monkeypatch.context() as patch:
        patch.delattr("stanza.Pipeline")
        assert Parser(str(moved), cache).constituents(request) == expected
    (moved / "en/pretrain/small.pt").write_bytes(b"damaged")
    with pytest.raises(InputError, match=r"stanza\.download"):
        Parser(str(moved), cache).constituents(request)


def test_threads_share_one_parser(model, parser, tmp_path):
    requests = [[whole("The ferry leaves " + "at noon " * n)] for n in range(8)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = list(pool.map(Parser(model, tmp_path).constituents, requests))
    assert found == list(map(parser.constituents, requests))


def test_a_missing_model_gives_the_command(model, tmp_path, monkeypatch):
    monkeypatch.setattr("stanza.resources.common.DEFAULT_MODEL_DIR", str(tmp_path))
    with pytest.raises(InputError, match=r"stanza\.download\('en'"):
        Parser("", tmp_path)
    shutil.copytree(model, tmp_path, dirs_exist_ok=True)
    Parser("", tmp_path)
    (tmp_path / "en/pos/small.pt").unlink()
    with pytest.raises(InputError, match=r"small\.pt is missing"):
        Parser("", tmp_path)


def test_a_missing_extra_gives_the_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "stanza", None)
    with pytest.raises(InputError, match=r'pip install "\.\[parse\]"'):
        Parser("", tmp_path)


def test_the_task_composes_from_what_prepare_parsed(model, toy, tmp_path, monkeypatch, capsys):
    endless = "bin " * 90
    rows = [{"question": "what", "passages": [WORDS.text, endless], "answers": ["tall oaks"]}]
    settings = {
        "model.backbone": toy.checkpoint("bert"),
        "data.train": toy.test,
        "data.dev": write(tmp_path / "dev.jsonl", rows),
        "decode.parser": model,
    }
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    monkeypatch.setattr(process, "configure", lambda: None)
    assert main(["prepare", "--config=multispan_small", "--parse", *flags]) == 0
    counts = [line.strip("| ").split()[-1] for line in capsys.readouterr().out.splitlines()]
    assert counts[-2:] == ["2", "1"]

    monkeypatch.delattr("stanza.Pipeline.__call__")  # Only the cache can give a tree now.
    task = toy.task(decode__composer="syntactic", decode__parser=model)
    scored = [
        (WORDS, [0.1] * 5 + [0.4, 0.9, 0.4] + [0.05] * 3),
        (split_words(endless), [0.9] + [0.1] * 89),
    ]
    batch = [
        Scores(Example("what", [words.text]), {0: PassageScores(words, np.array(scores), 0.0)})
        for words, scores in scored
    ]
    parsed, fallen_back = task.composer.answers(batch, task.decoding)
    assert (parsed.text, parsed.warnings) == ("tall oaks", ())
    assert fallen_back.text == "bin" and "fell back to n-grams" in fallen_back.warnings[0]


def test_the_parser_follows_the_language(model, parser, toy, tmp_path):
    shutil.copytree(f"{model}/en", tmp_path / "zh-hans")
    listed = json.loads(Path(model, "resources.json").read_text())["en"]
    index = {"zh": {"alias": "zh-hans"}, "zh-hans": listed}
    (tmp_path / "resources.json").write_text(json.dumps(index))
    trees = Parser(str(tmp_path), tmp_path / "parses", "zh").constituents([(WORDS, [0])])
    assert trees == parser.constituents([(WORDS, [0])])

    task = toy.task(decode__composer="syntactic", decode__parser=model, data__language="de")
    with pytest.raises(InputError, match=r"stanza\.download\('de'"):
        task.composer.answers([], task.decoding)
