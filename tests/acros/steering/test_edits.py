import pytest
import torch
from torch.testing import assert_close

import acros
from acros_common.models.batching import pad
from support.tiny import tiny_acros, with_lora

PROMPT = "The river bank was near"
STEPS = {"max_new_tokens": 6, "min_new_tokens": 6, "output_logits": True, "return_dict_in_generate": True}
TOLERANCE = {"atol": 2e-4, "rtol": 1e-4}


def choose(model, **options):
    return acros.choose_edit(model, model.tokenizer, PROMPT, "bank", ["of"], **options)


def test_an_edit_lasts_through_generate_and_is_gone_afterwards():
    model = tiny_acros()
    edit = choose(model, kl_budget=0.5)
    ids = model.tokenizer.encode(PROMPT)
    inputs = pad([ids], "cpu")
    padded = pad([ids, [*ids, 5, 6]], "cpu", "left")

    plain = model.generate(**inputs, **STEPS)
    with edit.apply(model):
        cached = model.generate(**inputs, **STEPS, use_cache=True)
        uncached = model.generate(**inputs, **STEPS, use_cache=False)
        in_a_batch = model.generate(**padded, **STEPS)
        cached_beams = model.generate(**inputs, **STEPS, num_beams=2, use_cache=True)
        uncached_beams = model.generate(**inputs, **STEPS, num_beams=2, use_cache=False)

    assert torch.equal(cached_beams.sequences, uncached_beams.sequences)
    assert_close(cached.logits, uncached.logits, **TOLERANCE)
    assert_close([step[:1] for step in in_a_batch.logits], list(cached.logits), **TOLERANCE)
    last_step_unedited = model(cached.sequences[:, :-1]).logits[:, -1]
    assert (cached.logits[-1] - last_step_unedited).abs().max() > 0.01
    assert_close(model.generate(**inputs, **STEPS).logits, plain.logits)


def test_an_edit_refuses_another_prompt():
    model = tiny_acros()
    with pytest.raises(ValueError, match="another prompt"), choose(model).apply(model):
        model(**model.tokenizer("A different text altogether", return_tensors="pt"))
    assert not model._forward_pre_hooks


def test_an_edit_reaches_a_peft_models_forward_and_generate():
    model = with_lora(tiny_acros())
    edit = choose(model)
    inputs = model.tokenizer(PROMPT, return_tensors="pt")
    with edit.apply(model):
        assert_close(model(**inputs).logits[0, -1], edit.logits, **TOLERANCE)
        assert_close(model.generate(**inputs, **STEPS).logits[0][0], edit.logits, **TOLERANCE)
