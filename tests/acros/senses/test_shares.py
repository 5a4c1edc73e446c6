import pytest
import torch

import acros
from acros.senses.last_states import WordUse
from acros.senses.shares import UsesRead
from backbone_acros import head_input
from support.tiny import tiny_acros, tiny_dictionary


@pytest.fixture(scope="module")
def model():
    return tiny_dictionary()


def shares(senses):
    return [sense.share for sense in sorted(senses, key=lambda sense: sense.index)]


@torch.no_grad()
def test_shares_weigh_the_models_own_senses_by_the_states_after_the_sentence(model, tokenizer):
    text = "We saw the water rise"
    network = model.pathway.sense_network
    (token,) = tokenizer.encode(" water")
    atoms, strengths = network.encode(model.get_input_embeddings().weight[token]).T
    prompts = [f"{text}. The water and", f"{text}. This water is a kind of"]
    states = [head_input(model.backbone, **tokenizer(prompt, return_tensors="pt"))[0, -1] for prompt in prompts]
    evidence = network.atoms[atoms.long()] @ (torch.stack(states).mean(0) - network.state_mean)
    expected = (0.5 * strengths.log() + 1.5 * evidence).softmax(0).tolist()

    senses = acros.inspect_senses(model, tokenizer, text, "water")
    assert shares(senses) == pytest.approx(expected, abs=1e-4)
    assert senses[0].share == max(shares(senses))
    _, (evaluated,) = UsesRead(model, tokenizer, [WordUse(text, (11, 16))], ["water"]).shares(network)
    assert evaluated.tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("word", ["water", "xylophone", "ice cream"])
def test_spellings_of_a_word_have_one_set_of_senses_and_their_own_shares(word, model, tokenizer):
    first, second = acros.compare_senses(model, tokenizer, [f"{word.title()} fell.", f"We like {word} a lot"], word)
    assert {(sense.index, sense.neighbours) for sense in first} == {(sense.index, sense.neighbours) for sense in second}
    assert sum(shares(first)) == pytest.approx(1)
    assert shares(first) != pytest.approx(shares(second), abs=1e-3)
    assert all(word not in sense.neighbours for sense in first)


def test_each_occurrence_is_read_in_its_own_part_of_the_text(model, tokenizer):
    text = "The water rose and then the water fell"
    second = acros.inspect_senses(model, tokenizer, text, "water", occurrence=1)
    alone = acros.inspect_senses(model, tokenizer, "rose and then the water fell", "water")
    assert shares(second) == pytest.approx(shares(alone))


def test_a_dictionary_that_was_never_built_is_refused(tokenizer):
    with pytest.raises(ValueError, match="build_dictionary"):
        acros.inspect_senses(tiny_acros(sense_network="dictionary"), tokenizer, "The water", "water")


def test_an_inflected_form_is_found_and_has_the_senses_of_its_dictionary_form(model, tokenizer):
    texts = ["We saw the water rise.", "The waters rose all through the night."]
    plain, inflected = acros.compare_senses(model, tokenizer, texts, "water")
    alone = acros.inspect_senses(model, tokenizer, texts[1], "water")
    assert (plain.word, inflected.word) == ("water", "waters")
    assert shares(alone) == pytest.approx(shares(inflected), abs=1e-5)
    assert shares(plain) == pytest.approx(shares(acros.inspect_senses(model, tokenizer, texts[0], "water")), abs=1e-5)
