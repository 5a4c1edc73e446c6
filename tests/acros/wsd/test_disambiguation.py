import itertools
import math
import shutil

import pytest
import torch

import acros
from acros.wsd import wordnet as wordnet_module
from acros.wsd.disambiguation import EVIDENCE_WEIGHT, METHODS
from acros.wsd.glosses import WsdQuestion, gloss_prompt
from acros.wsd.wordnet import Meaning, load_wordnet
from support.tiny import tiny_acros, tiny_backbone

TEXT, GLOSSES = "The bank approved it.", ["a lender", "a river's edge", "a row"]


def likelihood(model, tokenizer, gloss, context):
    prompt = gloss_prompt(Meaning(gloss, "bank"), context)
    ids, start = tokenizer(f"{prompt} {gloss}", return_tensors="pt").input_ids, len(tokenizer.encode(prompt))
    return -torch.nn.functional.cross_entropy(model(ids).logits[0, start - 1 : -1], ids[0, start:], reduction="none")


@pytest.mark.parametrize("method", [name for name in METHODS if name != "first-sense"])
def test_the_order_of_the_candidates_changes_nothing(method, tokenizer):
    model = tiny_acros()
    first, *others = (
        acros.disambiguate(model, tokenizer, TEXT, "bank", order, method) for order in itertools.permutations(GLOSSES)
    )
    assert all(other == first for other in others)
    blind = method == "sense-norm"
    assert [(item.rank, item.tied) for item in first] == [(1 if blind else rank, blind) for rank in (1, 2, 3)]


def test_likelihood_methods_equal_separate_forward_passes(tokenizer, wordnet):
    model = tiny_backbone("gemma2", sliding_window=512)
    counts = {meaning.gloss: meaning.count for meaning in load_wordnet(wordnet).look_up("bank")}
    for method in ("gloss-likelihood", "context", None):
        for item in acros.disambiguate(model, tokenizer, TEXT, "bank", method=method, wordnet=wordnet):
            given, alone = (likelihood(model, tokenizer, item.gloss, context) for context in (TEXT, None))
            evidence = (given.sum() - alone.sum()).item()
            prior = EVIDENCE_WEIGHT * evidence + math.log1p(counts[item.gloss])
            expected = {"gloss-likelihood": given.mean().item(), "context": evidence, None: prior}[method]
            assert item.score == pytest.approx(expected, abs=1e-3)
            assert item.method.uses_prior == (method is None)


@pytest.mark.parametrize("method", METHODS)
def test_methods_use_the_senses_exactly_when_they_say_so(method, tokenizer):
    model, other = tiny_acros(), tiny_acros()
    other.pathway.contextualization.weight.data.mul_(2)
    one, two = (acros.disambiguate(each, tokenizer, TEXT, "bank", GLOSSES, method) for each in (model, other))
    assert (one != two) == METHODS[method].uses_senses


def test_a_repeated_word_is_asked_about_in_its_own_part_of_the_text():
    text = "We sat on the bank, then robbed the bank in town."
    contexts = [WsdQuestion(text, span, []).context() for span in ((14, 18), (36, 40))]
    assert contexts == ["We sat on the bank, then robbed the", ", then robbed the bank in town."]


def test_wordnet_finds_inflected_words_in_its_own_order(wordnet):
    lexicon = load_wordnet(wordnet)
    assert [m.gloss for m in lexicon.look_up("Banks", "n")] == [
        "a lender of money",
        "the edge of a river",
        "a row of switches",
    ]
    assert [m.key for word in ("banking", "geese") for m in lexicon.look_up(word)] == [
        "bank%2:40:00::",
        "goose%1:05:00::",
    ]


def test_wordnet_is_found_in_nltks_zip_or_named_as_missing(wordnet, tmp_path, monkeypatch):
    shutil.make_archive(tmp_path / "corpora" / "wordnet", "zip", wordnet.parent, "wordnet")
    monkeypatch.setenv("WNSEARCHDIR", str(tmp_path / "none"))
    monkeypatch.setenv("NLTK_DATA", str(tmp_path))
    assert len(load_wordnet().look_up("bank")) == 4
    monkeypatch.setattr(wordnet_module, "usual_places", list)
    with pytest.raises(FileNotFoundError, match="apt install wordnet-base"):
        load_wordnet()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"glosses": "a lender"}, "list of definitions"),
        ({"method": "best"}, "context-prior"),
        ({"method": "sense-probe"}, "no sense pathway"),
        ({"word": "approved"}, "your own glosses"),
        ({"pos": "thing"}, "noun, verb"),
    ],
)
def test_bad_input_is_refused(options, message, tokenizer, wordnet):
    with pytest.raises(ValueError, match=message):
        acros.disambiguate(tiny_backbone(), tokenizer, TEXT, **{"word": "bank", "wordnet": wordnet, **options})
