import pytest
import torch

import acros
from acros.senses.words import tokenize_span, whole_words
from support.tiny import tiny_acros, tiny_backbone

TEXT = "The xylophone by the other xylophone <b>fell</b>"


@pytest.mark.parametrize("mode", ["residual", "backpack"])
@pytest.mark.parametrize(("occurrence", "span"), [(0, (4, 13)), (1, (27, 36))])
def test_readings_and_neighbours_are_those_of_the_forward_pass(mode, occurrence, span, tokenizer):
    model = tiny_acros(output_mode=mode)
    result = acros.inspect_senses(model, tokenizer, TEXT, "xylophone", occurrence)
    assert result.span == span
    assert sorted(sense.index for sense in result) == [0, 1, 2, 3]
    assert result[0].activation == max(sense.activation for sense in result)

    ids, positions = tokenize_span(tokenizer, TEXT, span)
    last = positions[-1]
    output = model(torch.tensor([ids]), output_senses=True)
    assert sum(sense.share for sense in result) == pytest.approx(1)
    assert result[0].share / result[1].share == pytest.approx(result[0].activation / result[1].activation)
    words = {token: word for token, word in whole_words(tokenizer).items() if word.islower() and len(word) > 2}
    vocabulary = model.senses_of(torch.tensor(list(words)))
    for sense in result:
        weights = output.sense_weights[0, sense.index]
        vectors = output.senses[0, sense.index]
        assert sense.activation == pytest.approx((weights[last] @ vectors).norm().item(), rel=1e-4)
        assert sense.attention == pytest.approx(weights[last + 1 :, last].mean().item(), rel=1e-3)
        word_vector = vectors[positions.start : positions.stop].mean(0)
        cosines = torch.cosine_similarity(vocabulary[:, sense.index], word_vector)
        assert sense.neighbours[0] == list(words.values())[cosines.argmax()]


def test_a_plain_decoder_is_refused(tokenizer):
    with pytest.raises(ValueError, match="acros induce"):
        acros.inspect_senses(tiny_backbone(), tokenizer, TEXT, "other")


@pytest.mark.parametrize("word", [".", "🍎", " "])
def test_a_mark_or_an_emoji_has_no_senses(word, tokenizer):
    with pytest.raises(ValueError, match="no letter or digit"):
        acros.inspect_senses(tiny_acros(), tokenizer, "An 🍎 .", word)
