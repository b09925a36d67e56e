import pytest
import spacy

from msmrc_jax import Example, InputError
from msmrc_jax.dataset.supervision import Counts
from msmrc_jax.text.words import split_words

TEXTS = {
    "de": "Sie kam am 3. Mai, z.B. mit dem Zug bzw. zu Fuß. Dann ging's heim.",
    "fr": "L'homme qu'elle aime habite près d'Orléans. Est-ce vrai ?",
    "es": "¿Dónde está el Dr. Pérez? ¡En EE.UU. con 3,5 kg!",
    "ru": "Он жил в г. Москве, т.е. в столице. Потом уехал.",
    "it": "L'acqua dell'Arno è fredda.",
}


def pieces(words):
    return [words.text[start:end] for start, end in zip(words.starts, words.ends, strict=True)]


@pytest.mark.parametrize("language", TEXTS)
def test_words_are_those_of_spacy_for_the_language(language):
    text = TEXTS[language]
    expected = [token.text for token in spacy.blank(language)(text)]
    assert pieces(split_words(text, language)) == expected
    assert split_words(text, language).keys == [word.casefold() for word in expected]
    assert pieces(split_words(text)) != expected


def test_an_abbreviation_or_ordinal_ends_no_german_sentence():
    assert split_words(TEXTS["de"], "de").sentences.max() == 1
    assert split_words(TEXTS["de"]).sentences.max() > 1


@pytest.mark.parametrize("language", ["zh", "ja", "th", "ko", "vi"])
def test_languages_that_spacy_has_no_rules_for_are_split_by_script(language):
    text = "北京 is の首都 กรุงเทพ 서울, Hà Nội."
    assert pieces(split_words(text, language)) == pieces(split_words(text))


def test_an_unknown_language_is_refused():
    with pytest.raises(InputError, match="no rules for the language 'qq'"):
        split_words("a well", "qq")


@pytest.mark.parametrize(("language", "expected"), [("fr", ["Orléans"]), ("", [])])
def test_labels_follow_the_language(toy, language, expected):
    featurizer = toy.task(data__language=language).featurizer
    example = Example("où", ["près d'Orléans"], ["Orléans"], selected=[True])
    features = featurizer.features(example, [0])
    (row,) = featurizer.label(features, Counts())
    passage = features.passages[0]
    marked = passage.word_means(row["word_labels"][features.windows[0][0].in_row]) == 1
    assert [w for w, mark in zip(pieces(passage.words), marked, strict=True) if mark] == expected
