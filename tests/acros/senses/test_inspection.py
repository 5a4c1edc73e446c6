import pytest
import torch

import acros
from acros.senses.page import senses_page
from acros.senses.sense_reader import with_untrained_control
from acros.senses.words import tokenize_span, whole_words
from support.tiny import tiny_acros, tiny_backbone

TEXT = "The xylophone by the other xylophone <b>fell</b>"


@pytest.mark.parametrize("mode", ["residual", "backpack"])
@pytest.mark.parametrize(("occurrence", "span"), [(0, (4, 13)), (1, (27, 36))])
def test_readings_and_neighbours_are_those_of_the_forward_pass(mode, occurrence, span, tokenizer):
    model = tiny_acros(output_mode=mode)
    result = acros.inspect_senses(model, tokenizer, TEXT, "xylophone", occurrence)
    ids, tokens = tokenize_span(tokenizer, TEXT, span)
    output, at = model(torch.tensor([ids]), output_senses=True), tokens[-1]
    words = {i: word for i, word in whole_words(tokenizer).items() if word.islower() and len(word) > 2}
    vocabulary = model.senses_of(torch.tensor(list(words)))
    assert result.span == span and sorted(sense.index for sense in result) == [0, 1, 2, 3]
    assert result[0].activation == max(sense.activation for sense in result)
    for sense in result:
        weights, senses = output.sense_weights[0, sense.index], output.senses[0, sense.index]
        assert sense.activation == pytest.approx((weights[at] @ senses).norm().item(), rel=1e-4)
        assert sense.attention == pytest.approx(weights[at + 1 :, at].mean().item(), rel=1e-3)
        cosines = torch.cosine_similarity(vocabulary[:, sense.index], senses[tokens.start : tokens.stop].mean(0))
        assert sense.neighbours[0] == list(words.values())[cosines.argmax()]


def test_the_page_shows_contexts_side_by_side_as_text(tokenizer):
    page = senses_page(acros.compare_senses(tiny_acros(), tokenizer, [TEXT, "A xylophone"], "xylophone"))
    assert page.count("<mark>xylophone</mark>") == 2 and page.count('<td class="context">') == 8
    assert "&lt;b&gt;fell" in page and "<b>" not in page


def test_a_plain_decoder_is_refused(tokenizer):
    with pytest.raises(ValueError, match="acros induce"):
        acros.inspect_senses(tiny_backbone(), tokenizer, TEXT, "other")


def test_the_untrained_control_is_seeded_and_knows_nothing_of_the_model():
    model, other = tiny_acros(), tiny_acros(gate=0.1)
    other.pathway.contextualization.weight.data.neg_()
    controls = [with_untrained_control(each)["untrained"].state_dict() for each in (model, other)]
    torch.testing.assert_close(*controls)
    assert model.pathway.gate.item() == pytest.approx(0.7)
