import itertools

import pytest

import acros
from acros.wsd import METHODS
from support.tiny import tiny_acros, tiny_backbone

TEXT = "The bank approved it."
GLOSSES = ["a lender", "a river's edge", "a row"]


@pytest.mark.parametrize("method", [name for name in METHODS if name not in ("first-sense", "supervised")])
def test_the_order_of_the_candidates_changes_nothing(method, tokenizer):
    model = tiny_acros()
    ranked = acros.disambiguate(model, tokenizer, TEXT, "bank", GLOSSES, method)
    for order in itertools.permutations(GLOSSES):
        assert acros.disambiguate(model, tokenizer, TEXT, "bank", order, method) == ranked

    cannot_see_the_gloss = method == "sense-norm"
    assert [item.rank for item in ranked] == ([1, 1, 1] if cannot_see_the_gloss else [1, 2, 3])
    assert [item.tied for item in ranked] == [cannot_see_the_gloss] * 3


def test_many_texts_rank_as_each_alone_and_a_word_may_have_two_parts(tokenizer):
    model, split = tiny_backbone(), "Er fängt heute an."
    together = acros.disambiguate(model, tokenizer, [TEXT, split], [(4, 8), [(3, 8), (15, 17)]], [GLOSSES, GLOSSES[:2]])
    alone = [
        acros.disambiguate(model, tokenizer, TEXT, "bank", GLOSSES),
        acros.disambiguate(model, tokenizer, split, "fängt ... an", GLOSSES[:2]),
    ]
    for ranking, expected in zip(together, alone, strict=True):
        assert [one.score for one in ranking] == pytest.approx([one.score for one in expected], abs=1e-3)
        assert sum(one.probability for one in ranking) + ranking.none_of_these == pytest.approx(1)
        assert (ranking.best is None) == (ranking.none_of_these > ranking[0].probability)
    assert len(acros.disambiguate(model, tokenizer, [TEXT, TEXT], (4, 8), GLOSSES, "first-sense")) == 2
    assert acros.disambiguate(model, tokenizer, [], "bank", GLOSSES) == []
    with pytest.raises(ValueError, match="2 texts and 1 words"):
        acros.disambiguate(model, tokenizer, [TEXT, split], ["bank"], GLOSSES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"glosses": ["a lender"], "pos": "verb"}, "one or the other"),
        ({"glosses": "a lender"}, "list of definitions"),
        ({"method": "best"}, "context-prior"),
        ({"method": "sense-probe"}, "no sense pathway"),
        ({"word": "approved"}, "your own glosses"),
        ({"pos": "thing"}, "noun, verb"),
        ({"method": "supervised"}, "no reader for this model"),
        ({"word": (4, 80)}, "no span"),
        ({"word": (3, 4)}, "no letter"),
        ({"word": "approved ... bank"}, "not a word"),
    ],
)
def test_bad_input_is_refused(options, message, tokenizer, wordnet):
    arguments = {"word": "bank", "wordnet": wordnet, **options}
    with pytest.raises(ValueError, match=message):
        acros.disambiguate(tiny_backbone(), tokenizer, TEXT, **arguments)
