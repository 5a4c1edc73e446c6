import shutil

import pytest

from acros.wsd.wordnet import Morphology, load_wordnet


def test_wordnet_finds_inflected_words_in_its_own_order(wordnet):
    lexicon = load_wordnet(wordnet)
    glosses = [meaning.gloss for meaning in lexicon.look_up("Banks", "n")]
    assert glosses == ["a lender of money", "the edge of a river", "a row of switches"]
    assert [meaning.key for meaning in lexicon.look_up("banking")] == ["bank%2:40:00::"]
    assert [meaning.key for meaning in lexicon.look_up("geese")] == ["goose%1:05:00::"]


def test_wordnet_is_found_in_nltks_zip_or_named_as_missing(wordnet, tmp_path, monkeypatch):
    shutil.make_archive(tmp_path / "corpora" / "wordnet", "zip", wordnet.parent, "wordnet")
    monkeypatch.setenv("WNSEARCHDIR", str(tmp_path / "none"))
    monkeypatch.setenv("NLTK_DATA", str(tmp_path))
    assert len(load_wordnet().look_up("bank")) == 4

    monkeypatch.setattr("acros.wsd.wordnet.usual_places", list)
    with pytest.raises(FileNotFoundError, match="apt install wordnet-base"):
        load_wordnet()


LEMMAS = {
    "noun": "heir_apparent fire_engine mother-in-law bos boss us use dos dose bus ax axe axis gas ga boxful oct cafe",
    "verb": "turn_down break_up kick_the_bucket hop hope plan plane rat rate fix go open be bed see seed",
    "adj": "wide",
}
IRREGULAR = {
    ("broke", "verb"): ["break"],
    ("axes", "noun"): ["ax", "axis"],
    ("gas", "noun"): ["gas"],
    ("bed", "verb"): ["bed"],
    ("seed", "verb"): ["seed"],
    ("hopping", "verb"): ["hop"],
}


@pytest.mark.parametrize(
    ("form", "pos", "lemmas"),
    [
        ("turned down", "verb", "turn_down"),
        ("Broke  up", "verb", "break_up"),
        ("kicked the bucket", "verb", "kick_the_bucket"),
        ("heirs apparent", "noun", "heir_apparent"),
        ("fire-engines", "noun", "fire_engine"),
        ("mothers in law", "noun", "mother-in-law"),
        ("boss", "noun", "boss"),
        ("uses", "noun", "use"),
        ("doses", "noun", "dose"),
        ("buses", "noun", "bus"),
        ("axes", "noun", "ax axis axe"),
        ("gas", "noun", "gas"),
        ("boxesful", "noun", "boxful"),
        ("Oct.", "noun", "oct"),
        ("cafés", "noun", "cafe"),
        ("hoping", "verb", "hope"),
        ("hopping", "verb", "hop"),
        ("planes", "verb", "plane"),
        ("rated", "verb", "rate"),
        ("fixed", "verb", "fix"),
        ("goes", "verb", "go"),
        ("opened", "verb", "open"),
        ("bed", "verb", "bed"),
        ("seed", "verb", "seed"),
        ("widest", "adj", "wide"),
    ],
)
def test_a_form_has_all_its_true_lemmas_and_no_false_one(form, pos, lemmas):
    entries = {(lemma, its_pos) for its_pos, listed in LEMMAS.items() for lemma in listed.split()}
    assert Morphology(entries, IRREGULAR).lemmas(form, pos) == lemmas.split()
