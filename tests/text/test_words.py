import concurrent.futures
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msmrc_jax.text import words as splitting
from msmrc_jax.text.words import MAX_RUN, spacy_tokens, split_words, token_ranges

pytestmark = pytest.mark.smoke

AWKWARD = [*" \n\t\xa0.,!()'\"-/$5aZ町ก\u0301\u200d\ufe0f\ud800İß🚶♀", "n't", "e.g.", ":)"]
TEXTS = st.text() | st.lists(st.sampled_from(AWKWARD), max_size=30).map("".join)


def surface(text):
    words = split_words(text)
    return [text[slice(*words.char_range(i, i + 1))] for i in range(len(words))]


@pytest.fixture(scope="module")
def english():
    import spacy

    return spacy.blank("en")


@given(TEXTS)
def test_words_tile_the_text_and_keep_their_marks(text):
    words, found = split_words(text), surface(text)
    assert "".join(found) == "".join(text.split())
    assert all(found)
    assert (words.starts[1:] >= words.ends[:-1]).all()
    for start in words.starts[1:][words.starts[1:] == words.ends[:-1]]:
        assert not unicodedata.category(text[start]).startswith("M")
    assert len(words.sentences) == len(words)
    assert not words.sentences[:1].any()
    assert set(np.diff(words.sentences)) <= {0, 1}


@given(text=TEXTS.filter(lambda text: "\ud800" not in text))
def test_metric_tokens_are_spacys(english, text):
    assert spacy_tokens(text) == [token.text for token in english(text)]


@given(text=st.from_regex(r"[A-Za-z]{0,3}[0-9]{0,2}[.,;?!]?", fullmatch=True))
def test_words_that_bypass_spacy_are_split_as_it_splits_them(english, text):
    assert spacy_tokens(text) == [token.text for token in english(text)]


def test_the_metric_cuts_only_runs_that_spacy_could_not_finish(english):
    for text in ["see http://a.example/" + "b-c/d?" * 60, "北京在哪里，" * 300]:
        assert spacy_tokens(text) == [token.text for token in english(text)]
    assert "".join(spacy_tokens("!?" * 20_000)) == "!?" * 20_000


def test_plain_english_is_split_as_spacy_splits_it(english):
    text = (
        "Dr. McArdle can't and cannot pay 6.375% (or $1,204.50), e.g. for a well-known U.S. quay."
    )
    assert surface(text) == [token.text for token in english(text)]


def test_keys_ignore_case_and_composition():
    composed = "Straße, CAFÉ. Crème-brûlée"
    decomposed = unicodedata.normalize("NFD", composed)
    expected = ["strasse", ",", "café", ".", "crème", "-", "brûlée"]
    assert split_words(composed).keys == split_words(decomposed).keys == expected


@pytest.mark.parametrize("glyph", ["🚶\u200d♀\ufe0f", "👩🏽\u200d🚀", "🇵🇹", "ที่", "町", "か\u3099"])
def test_glyphs_stay_whole_however_long_the_run(glyph):
    assert surface(glyph * (MAX_RUN + 1)) == [glyph] * (MAX_RUN + 1)


@pytest.mark.parametrize(
    "sentences",
    [
        ["dr. lee paid 3.50.", "then she left"],
        ['He said "go!"', '"Why?!"', "(Nobody knew.)", "End"],
        ["A title", "\n\nOne line\nwraps."],
        ["閉まります。", "休みです。"],
    ],
)
def test_sentences(sentences):
    expected = [i for i, sentence in enumerate(sentences) for _ in surface(sentence)]
    assert split_words(" ".join(sentences)).sentences.tolist() == expected


def test_spacy_never_sees_a_long_run(monkeypatch):
    def bounded(text, language):
        assert len(text) <= MAX_RUN
        return token_ranges(text, language)

    monkeypatch.setattr("msmrc_jax.text.words.token_ranges", bounded)
    assert surface("(" * 5000) == ["("] * 5000


def test_the_vocabulary_stays_bounded_under_threads(monkeypatch):
    import spacy

    made = []
    blank = spacy.blank
    limit = len(blank("en").vocab.strings) + 300
    monkeypatch.setattr(splitting, "MAX_STRINGS", limit)
    monkeypatch.setattr(spacy, "blank", lambda language: made.append(blank(language)) or made[-1])
    texts = [f"(bin{i}x, shelf{i}x)" for i in range(400)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = list(pool.map(surface, texts))
    assert found == [["(", f"bin{i}x", ",", f"shelf{i}x", ")"] for i in range(400)]
    assert len(made) > 1
    assert max(len(language.vocab.strings) for language in made) <= limit + 3
