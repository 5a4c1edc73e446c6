import shutil

import pytest

from acros.wsd.wordnet import load_wordnet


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
