import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import acros
from acros.senses import Sense, senses_table
from acros.senses.dictionary import Vocabulary
from acros.senses.last_states import WordUse
from acros.senses.passages import content_spans, passage_of, passage_spans
from acros.senses.shares import Dictionary
from acros.senses.word_senses import senses_page
from backbone_acros import head_input
from support.tiny import tiny_acros, tiny_dictionary, tiny_reader

TEXT = "We saw the water rise"


@pytest.fixture(scope="module", params=[tiny_dictionary, tiny_reader])
def model(request):
    return request.param()


def shares(senses):
    return {sense.index: sense.share for sense in senses}


@torch.no_grad()
def test_without_a_reader_the_shares_are_those_of_the_words_that_three_prompts_predict(tokenizer):
    model = tiny_dictionary()
    vocabulary = Vocabulary(model, tokenizer)

    def logits(sentence, word):
        prompts = [f"The {word} and", f"This {word} is a kind of", f'Here, "{word}" means']
        inputs = [tokenizer(f"{sentence}. {prompt}", return_tensors="pt") for prompt in prompts]
        states = torch.stack([head_input(model.backbone, **each)[0, -1] for each in inputs])
        return model.logits_of(states)[:, vocabulary.token_ids]

    weights = ((logits(TEXT, "water") - 0.5 * logits("They spoke of the thing", "thing")) / 2).softmax(-1)
    meaning = F.normalize(F.normalize(weights @ vocabulary.places).mean(0), dim=0)
    cosines, atoms = (vocabulary.atoms_of(model.pathway.sense_network) @ meaning).topk(4)
    expected = dict(zip(atoms.tolist(), (20 * cosines).softmax(0).tolist(), strict=True))
    assert shares(acros.inspect_senses(model, tokenizer, TEXT, "water")) == pytest.approx(expected, abs=1e-3)


@torch.no_grad()
def test_a_reader_gives_every_word_the_shares_of_one_forward_pass_with_no_prompt(tokenizer):
    model = tiny_reader()
    inputs = tokenizer(f"\n{TEXT}", return_tensors="pt")
    output = model(**inputs, output_shares=True)
    passes = []
    with model.backbone.register_forward_pre_hook(lambda *call: passes.append(call[2]["input_ids"]), with_kwargs=True):
        (words,) = acros.read_senses(model, tokenizer, [TEXT], top=4)
    assert [ids.tolist() for ids in passes] == [inputs.input_ids.tolist()]
    assert [senses.word for senses in words] == ["saw", "water", "rise"]
    for senses in words:
        last = inputs.char_to_token(senses.span[1])
        expected = dict(zip(output.sense_atoms[0, last].tolist(), output.sense_shares[0, last].tolist(), strict=True))
        assert shares(senses) == pytest.approx(expected, abs=1e-5)


def test_a_word_has_the_same_senses_however_it_is_asked_for(model, tokenizer):
    texts = ["We like ice cream.", "", "The waters rose all through the night."]
    _, nothing, (waters, *_) = acros.read_senses(model, tokenizer, texts, top=4)
    _, compared = acros.compare_senses(model, tokenizer, ["The water fell.", texts[2]], "water")
    assert (nothing, waters.word) == ([], "waters")
    for other in (compared, *(acros.inspect_senses(model, tokenizer, texts[2], word) for word in ("water", "waters"))):
        assert shares(other) == pytest.approx(shares(waters), abs=1e-4)
        assert other[0].neighbours == waters[0].neighbours


@pytest.mark.parametrize("word", ["water", "xylophone", "ice cream"])
def test_shares_follow_the_sentence_and_no_word_names_itself(word, model, tokenizer):
    first, second = acros.compare_senses(model, tokenizer, [f"{word.title()} fell.", f"We like {word} a lot"], word)
    assert sum(shares(first).values()) == pytest.approx(1)
    assert shares(first) != pytest.approx(shares(second), abs=1e-3)
    assert all(len(sense.neighbours) == 6 and word not in sense.neighbours for sense in first)


def test_prompts_read_each_occurrence_in_its_own_part_of_the_text(tokenizer):
    model, text = tiny_dictionary(), "The water rose and then the water fell"
    second = acros.inspect_senses(model, tokenizer, text, "water", occurrence=1)
    alone = acros.inspect_senses(model, tokenizer, "rose and then the water fell", "water")
    assert shares(second) == pytest.approx(shares(alone))


def test_where_no_atom_is_near_the_meaning_the_table_and_the_page_say_so(model, tokenizer):
    dictionary = Dictionary(model, tokenizer)
    apart = torch.linalg.svd(dictionary.atoms).Vh[-1]  # 24 atoms leave room in 32 dimensions.
    fitting, unfit = dictionary.senses([WordUse(TEXT, (11, 16))] * 2, torch.stack([dictionary.atoms[7], apart]), 6)
    assert (fitting.fits, fitting[0].index, unfit.fits) == (True, 7, False)
    assert unfit[0].share == pytest.approx(0.25, abs=1e-3) and math.isnan(unfit[0].attention)
    for show in (senses_table, senses_page):
        assert [show(contexts).count("no sense fits") for contexts in ([fitting], [fitting, unfit])] == [0, 1]
        assert show([fitting] * 6 + [replace(fitting, fits=False)]).count("no sense fits") == 1


def test_a_sense_of_the_words_embedding_can_be_edited_and_another_is_refused(model, tokenizer):
    (token,) = tokenizer.encode(" water")
    own = model.pathway.sense_network.encode(model.get_input_embeddings().weight[token])[:, 0].long().tolist()
    edit = acros.choose_edit(model, tokenizer, TEXT, "water", senses=Sense(own[2], 1, 0, ()), boost=2.0)
    assert edit.scales.tolist() == [1, 1, 2, 1]
    with pytest.raises(ValueError, match="read_as"):
        acros.choose_edit(model, tokenizer, TEXT, "water", senses=Sense(min(set(range(5)) - set(own)), 1, 0, ()))


def test_a_dictionary_that_was_never_built_and_the_papers_network_are_refused(tokenizer):
    with pytest.raises(ValueError, match="build_dictionary"):
        acros.inspect_senses(tiny_acros(sense_network="dictionary"), tokenizer, "The water", "water")
    with pytest.raises(ValueError, match="no dictionary"):
        acros.read_senses(tiny_acros(), tokenizer, [TEXT])


@given(st.lists(st.sampled_from(["word", "x" * 150, " ", ". ", "\n", "水", "。"]), max_size=40).map("".join))
def test_passages_hold_all_of_a_text_in_order_and_each_word_is_found_in_its_own(text):
    passages = [text[start:end] for start, end in passage_spans(text)]
    assert "".join("".join(passages).split()) == "".join(text.split())
    assert all(len(passage) <= 402 for passage in passages if "。。" not in passage)
    for start, end in content_spans(text, []):
        passage, span = passage_of(WordUse(text, (start, end)))
        assert passage[slice(*span)] == text[start:end]


def test_content_words_leave_out_what_has_no_senses_and_follow_the_tokens_where_there_are_no_spaces():
    text = "Don't pay the 3rd bank's café 42 银行很大"
    assert [text[start:end] for start, end in content_spans(text, [len(text) - 2])] == [
        "pay",
        "bank",
        "café",
        "银行",
        "很大",
    ]
