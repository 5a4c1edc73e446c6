"""`generate` with the cache, always at an open gate."""

import copy

import pytest
import torch
from torch.testing import assert_close
from transformers import DynamicCache, TextIteratorStreamer, pipeline

from support.tiny import FAMILIES, random_ids, tiny_acros, tiny_backbone

LENGTH = {"max_new_tokens": 8, "min_new_tokens": 8}


def generate(model, ids, **options):
    torch.manual_seed(0)
    options.setdefault("attention_mask", torch.ones_like(ids))
    return model.generate(ids, **LENGTH, **options)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("options", [{}, {"do_sample": True}, {"num_beams": 3}], ids=["greedy", "sampling", "beams"])
def test_cached_equals_uncached(family, options):
    model = tiny_acros(family)
    ids = random_ids(2, 6)
    options = {**options, "output_logits": True, "return_dict_in_generate": True}
    cached = generate(model, ids, use_cache=True, **options)
    uncached = generate(model, ids, use_cache=False, **options)
    assert torch.equal(cached.sequences, uncached.sequences)
    assert_close(cached.logits, uncached.logits, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["llama", "neox", "opt-narrow", "gemma3"])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_a_left_padded_batch_equals_its_rows_alone(family, cache):
    model = tiny_acros(family)
    ids = random_ids(2, 7)
    mask = torch.ones_like(ids)
    mask[1, :3] = 0
    for _ in range(2):  # A static cache may be reset and used again.
        together = generate(model, ids, attention_mask=mask, cache_implementation=cache)
        assert torch.equal(together[0], generate(model, ids[:1])[0])
        assert torch.equal(together[1, 3:], generate(model, ids[1:, 3:])[0])


@pytest.mark.parametrize("family", ["llama", "neox", "opt"])
def test_assisted_decoding_equals_greedy(family):
    model = tiny_acros(family)
    other = tiny_backbone(seed=1)
    ids = random_ids(1, 9, high=4)
    model.generation_config.eos_token_id = other.generation_config.eos_token_id = 10**6
    expected = model.generate(ids, max_new_tokens=8)  # Early releases refuse min_new_tokens with an assistant.
    assert not torch.equal(expected, generate(model.backbone, ids))
    assert torch.equal(model.generate(ids, max_new_tokens=8, assistant_model=other), expected)
    assert torch.equal(other.generate(ids, max_new_tokens=8, assistant_model=model), generate(other, ids))
    assert torch.equal(model.generate(ids, max_new_tokens=8, prompt_lookup_num_tokens=3), expected)


def test_generation_from_embeddings_and_from_a_copied_prefix():
    model = tiny_acros()
    ids = random_ids(1, 6)
    expected = generate(model, ids)
    assert torch.equal(model.generate(inputs_embeds=model.get_input_embeddings()(ids), **LENGTH), expected[:, 6:])
    with torch.no_grad():
        prefix = model(ids[:, :4], past_key_values=DynamicCache()).past_key_values
    assert torch.equal(generate(model, ids, past_key_values=copy.deepcopy(prefix)), expected)


def test_pipeline_and_streamer_give_the_generated_text(tokenizer):
    model = tiny_acros()
    prompt = "The bank"
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    streamer = TextIteratorStreamer(tokenizer)
    text = tokenizer.decode(generate(model, ids, streamer=streamer)[0])
    assert "".join(streamer) == text
    generator = pipeline("text-generation", model, tokenizer=tokenizer)
    assert generator(prompt, do_sample=False, clean_up_tokenization_spaces=False, **LENGTH)[0]["generated_text"] == text
