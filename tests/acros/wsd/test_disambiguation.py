import itertools

import pytest

import acros
from acros.wsd import METHODS
from support.tiny import tiny_acros, tiny_backbone

TEXT = "The bank approved it."
GLOSSES = ["a lender", "a river's edge", "a row"]


@pytest.mark.parametrize("method", [name for name in METHODS if name != "first-sense"])
def test_the_order_of_the_candidates_changes_nothing(method, tokenizer):
    model = tiny_acros()
    ranked = acros.disambiguate(model, tokenizer, TEXT, "bank", GLOSSES, method)
    for order in itertools.permutations(GLOSSES):
        assert acros.disambiguate(model, tokenizer, TEXT, "bank", order, method) == ranked

    cannot_see_the_gloss = method == "sense-norm"
    assert [item.rank for item in ranked] == ([1, 1, 1] if cannot_see_the_gloss else [1, 2, 3])
    assert [item.tied for item in ranked] == [cannot_see_the_gloss] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"glosses": ["a lender"], "pos": "verb"}, "one or the other"),
        ({"glosses": "a lender"}, "list of definitions"),
        ({"method": "best"}, "context-prior"),
        ({"method": "sense-probe"}, "no sense pathway"),
        ({"word": "approved"}, "your own glosses"),
        ({"pos": "thing"}, "noun, verb"),
    ],
)
def test_bad_input_is_refused(options, message, tokenizer, wordnet):
    arguments = {"word": "bank", "wordnet": wordnet, **options}
    with pytest.raises(ValueError, match=message):
        acros.disambiguate(tiny_backbone(), tokenizer, TEXT, **arguments)
