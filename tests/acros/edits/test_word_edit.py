import threading

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

import acros
from support.tiny import sentencepiece_tokenizer, tiny_acros, tiny_backbone, tiny_tokenizer, with_lora

TOKENIZER = tiny_tokenizer(pad_token="<end>", padding_side="left")


def edit_of(model, word="water", meaning="the old house"):
    return acros.read_as(model, TOKENIZER, word, meaning)


@torch.no_grad()
def logits(model, text, tokenizer=TOKENIZER):
    return model(**tokenizer(text, return_tensors="pt")).logits


def changed_positions(model, edit, text, tokenizer=TOKENIZER):
    """The text up to each token whose embedding the edit changes."""
    inputs = tokenizer(text, return_tensors="pt")
    before = model(**inputs, output_hidden_states=True).hidden_states[0][0]
    with edit.apply(model):
        after = model(**inputs, output_hidden_states=True).hidden_states[0][0]
    positions = (before != after).any(-1).nonzero()[:, 0].tolist()
    return [tokenizer.decode(inputs.input_ids[0, : position + 1], skip_special_tokens=True) for position in positions]


@pytest.mark.parametrize("word", ["water", "xylophone", "ice cream", "café"])
def test_the_word_is_edited_in_every_case_and_place_but_not_inside_another(word):
    model = tiny_backbone()
    edit = edit_of(model, word)
    parts = [word.capitalize(), f", the {word}", f"'s ({word.upper()}", f") {word}s sea{word} {word}2\n{word}"]
    assert changed_positions(model, edit, "".join(parts)) == ["".join(parts[:count]) for count in range(1, 5)]


NOT_THE_WORD = (
    "See https://example.org/a/water?page=2, water@example.org, www.water.org, @water, water.txt or /srv/water/x: "
    "salt-water, water-proof, under\u00adwater, water\u00adfall, water_level, cold_water and éwater."
)


def test_no_part_of_a_word_or_of_an_address_is_edited():
    model = tiny_backbone()
    parts = [f"{NOT_THE_WORD} So _water", "_, fire/water", "—and water"]
    found = changed_positions(model, edit_of(model), "".join(parts) + ". It - is")
    assert found == ["".join(parts[:count]) for count in range(1, 4)]


def test_a_prompt_that_is_read_in_chunks_is_edited_as_a_whole_one():
    model = tiny_backbone()
    inputs = TOKENIZER("A water-proof water@example.org in water", return_tensors="pt")
    options = {"max_new_tokens": 1, "output_logits": True, "return_dict_in_generate": True}
    with edit_of(model).apply(model):
        whole, chunked = (model.generate(**inputs, **options, prefill_chunk_size=size) for size in (None, 2))
    assert_close(chunked.logits, whole.logits, atol=1e-4, rtol=1e-4)


def test_a_phrase_is_edited_across_a_line_break():
    model = tiny_backbone()
    assert changed_positions(model, edit_of(model, "post office"), "A post\noffice is") == ["A post\noffice"]


def test_a_word_of_an_unspaced_script_is_edited():
    model = tiny_backbone()
    assert changed_positions(model, edit_of(model, "银行"), "我去银行取钱") == ["我去银行"]


def test_a_sentencepiece_word_is_edited():
    model = tiny_backbone()
    tokenizer = sentencepiece_tokenizer()
    edit = acros.read_as(model, tokenizer, "mill", "the old river")
    assert changed_positions(model, edit, "mill stood the mill", tokenizer) == ["mill", "mill stood the mill"]


@pytest.mark.parametrize(
    "make",
    [
        *(lambda family=family: tiny_backbone(family) for family in ("llama", "gpt2", "opt-narrow", "gemma3")),
        tiny_acros,
        lambda: tiny_acros(sense_network="dictionary"),
        lambda: with_lora(tiny_backbone()),
        lambda: tiny_backbone().to(torch.bfloat16),
    ],
)
def test_only_text_with_the_word_changes_and_only_inside_the_block(make):
    model = make()
    texts = ["The waters of the underwater town", "The water rose"]
    before = [logits(model, text) for text in texts]
    with edit_of(model).apply(model):
        assert torch.equal(logits(model, texts[0]), before[0])
        assert not torch.equal(logits(model, texts[1]), before[1])
    assert torch.equal(logits(model, texts[1]), before[1])


@pytest.mark.parametrize("make", [tiny_backbone, tiny_acros])
@pytest.mark.parametrize("beams", [1, 2])
def test_a_word_that_the_model_writes_is_edited_as_in_a_prompt(make, beams):
    model = make()
    inputs = TOKENIZER("We saw a", return_tensors="pt")
    written = TOKENIZER.encode("We saw a xylophone, and")
    forcing = {
        "prefix_allowed_tokens_fn": lambda row, ids: [written[len(ids)]],
        "max_new_tokens": len(written) - inputs.input_ids.shape[1],
    }
    with edit_of(model, "xylophone").apply(model):
        output = model.generate(**inputs, **forcing, num_beams=beams, output_logits=True, return_dict_in_generate=True)
        expected = logits(model, "We saw a xylophone, and")[0, -2]
    assert_close(output.logits[-1][0], expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_a_word_may_span_the_passes_of_a_loop_of_your_own():
    model = tiny_backbone()
    ids = TOKENIZER("A xylophone", return_tensors="pt").input_ids
    with edit_of(model, "xylophone").apply(model):
        cache = model(ids[:, :-1], use_cache=True).past_key_values
        assert_close(model(ids[:, -1:], past_key_values=cache).logits[0, -1], model(ids).logits[0, -1])


def test_generate_edits_each_row_by_itself_and_no_other_thread():
    model = tiny_acros()
    prompt = "The water is"
    word_edit = edit_of(model)
    sense_edit = acros.choose_edit(model, TOKENIZER, prompt, "water", kl_budget=2)
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    elsewhere = []

    def look_from_another_thread(ids, scores):
        thread = threading.Thread(target=lambda: elsewhere.append(logits(model, prompt)))
        thread.start()
        thread.join()
        return scores

    inputs = TOKENIZER(3 * [prompt], return_tensors="pt")
    edits = [word_edit, None, sense_edit]
    first = acros.generate(model, edits, **inputs, **options, logits_processor=[look_from_another_thread]).logits[0]
    with word_edit.apply(model):
        assert_close(first[0], logits(model, prompt)[0, -1])
    assert_close(first[1], logits(model, prompt)[0, -1])
    assert_close(first[2], sense_edit.logits, atol=1e-3, rtol=1e-3)
    assert torch.equal(elsewhere[0], logits(model, prompt))


def test_padding_does_not_hide_the_word():
    model = tiny_backbone()
    with edit_of(model).apply(model):
        ids = TOKENIZER.encode("water")
        letter = TOKENIZER.encode("s")
        padded = model(torch.tensor([ids + letter]), attention_mask=torch.tensor([[1] * len(ids) + [0]])).logits
        assert_close(padded[0, -2], logits(model, "water")[0, -1])


def test_combined_edits_are_both_edits():
    model = tiny_backbone()
    water = edit_of(model)
    xylophone = edit_of(model, "xylophone", "a small boat")
    with water.apply(model), xylophone.apply(model):
        expected = logits(model, "A xylophone in the water is")
    with acros.WordEdit.combine([water, xylophone]).apply(model):
        assert_close(logits(model, "A xylophone in the water is"), expected)
    with pytest.raises(ValueError, match="one meaning"):
        water + edit_of(model, "Water")


def test_a_sense_stands_for_its_neighbours():
    model = tiny_acros()
    sense = acros.inspect_senses(model, TOKENIZER, "The water rose", "water")[0]
    assert edit_of(model, meaning=sense).meanings == {"water": ", ".join(sense.neighbours)}


@pytest.mark.parametrize("make", [tiny_backbone, lambda: tiny_backbone("gemma3"), lambda: tiny_acros(gate=0)])
def test_a_merged_model_reads_as_under_the_hook_after_saving_and_keeps_its_tied_head(make, tmp_path):
    model = make()
    edit = edit_of(model)
    without = logits(model, "The old town")
    with edit.apply(model):
        expected = logits(model, "The water rose")
    edit.merge(model, longer_words=True).save_pretrained(tmp_path)
    for merged in (model, AutoModelForCausalLM.from_pretrained(tmp_path)):
        assert_close(logits(merged, "The water rose"), expected, atol=1e-4, rtol=1e-4)
        assert_close(logits(merged, "The old town"), without)
    with pytest.raises(ValueError, match="merged into this one"):
        edit.merge(model)


def test_a_word_of_several_tokens_is_not_merged():
    model = tiny_backbone()
    with pytest.raises(ValueError, match="several tokens"):
        edit_of(model, "xylophone").merge(model)
    assert model.config.tie_word_embeddings


@pytest.mark.parametrize(("word", "longer"), [("the", "theft"), ("water", "watery")])
def test_a_word_that_starts_others_is_not_merged_unasked(word, longer):
    model = tiny_backbone()
    with pytest.raises(ValueError, match=f"{longer}.*longer_words=True"):
        edit_of(model, word).merge(model)
    assert model.config.tie_word_embeddings


@pytest.mark.parametrize("other", [{"seed": 1}, {"hidden_size": 64}, {"vocab_size": 100}])
def test_an_edit_for_another_model_is_refused(other):
    with pytest.raises(ValueError, match="another model"), edit_of(tiny_backbone()).apply(tiny_backbone(**other)):
        pass


@pytest.mark.parametrize(
    ("word", "meaning", "strength", "message"),
    [
        ("water", " ", 1, "empty"),
        ("water", "Waters", 1, "only repeats"),
        (" ", "a river", 1, "give the word"),
        ("water", "a river", float("nan"), "positive"),
    ],
)
def test_bad_input_is_refused(word, meaning, strength, message):
    with pytest.raises(ValueError, match=message):
        acros.read_as(tiny_backbone(), TOKENIZER, word, meaning, strength)
