import pytest

import langfir
from langfir.methods.making import check_contrast
from support.tiny import sentences, tiny_backbone

GERMAN = sentences("de")
NEARLY_GERMAN = {
    "reversed": GERMAN[::-1],
    "shouted": [sentence.upper().rstrip(".") for sentence in GERMAN],
    "numbered": [f"{number} {sentence}" for number, sentence in enumerate(GERMAN)],
    "one-replaced": [*GERMAN[1:], "The bank was closed."],
    "half": GERMAN[:10],
}


@pytest.mark.parametrize("name", NEARLY_GERMAN)
def test_nearly_the_same_text_is_no_contrast(name):
    with pytest.raises(ValueError, match="the same text"):
        check_contrast(GERMAN, NEARLY_GERMAN[name])


def test_other_text_is_a_contrast():
    check_contrast(sentences("es"), sentences("fr"))
    check_contrast(GERMAN, [*sentences("en"), GERMAN[0]])


def test_both_ways_to_a_vector_refuse_it(tokenizer):
    model = tiny_backbone()
    with pytest.raises(ValueError, match="contrast is the same"):
        langfir.discover(model, tokenizer, GERMAN, "de", contrast=GERMAN)
    with pytest.raises(ValueError, match="source is the same"):
        langfir.make_vector(model, tokenizer, GERMAN, "de", langfir.Setting("diffmean", layer=0), source=GERMAN)
