import copy
from concurrent.futures import ThreadPoolExecutor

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


def test_threads_with_their_own_edits_or_none_give_what_they_give_in_turn():
    model = tiny_acros()
    other = "A charge was dropped"
    jobs = [
        (choose(model, kl_budget=0.5), PROMPT),
        (acros.choose_edit(model, model.tokenizer, other, "charge", ["of"], 0.5), other),
        (None, PROMPT),
    ]

    def work(job):
        edit, prompt = job
        return acros.generate(model, edit, **model.tokenizer(prompt, return_tensors="pt"), **STEPS).logits

    in_turn = [work(job) for job in jobs]
    with ThreadPoolExecutor(3) as pool:
        assert_close(list(pool.map(work, jobs * 2)), in_turn * 2, **TOLERANCE)
    assert_close(in_turn[0][0][0], jobs[0][0].logits, **TOLERANCE)
    assert not model._forward_pre_hooks and "generate" not in vars(model)


@pytest.mark.parametrize("beams", [1, 2])
def test_each_row_has_its_own_edit(beams):
    model = tiny_acros()
    edits = [None, choose(model, kl_budget=0.5)]
    texts = [[5, 6], model.tokenizer.encode(PROMPT)]
    together = acros.generate(model, edits, **pad(texts, "cpu", "left"), **STEPS, num_beams=beams)
    for row, (edit, ids) in enumerate(zip(edits, texts, strict=True)):
        alone = acros.generate(model, edit, torch.tensor([ids]), **STEPS, num_beams=beams)
        assert_close(together.logits[-1].chunk(2)[row], alone.logits[-1], **TOLERANCE)
    with pytest.raises(ValueError, match="2 edits for 1 rows"):
        acros.generate(model, edits, torch.tensor(texts[:1]))


def test_guidance_reads_its_own_prompt_without_the_edit():
    model = tiny_acros()
    edit = choose(model, kl_budget=0.5)
    negative = torch.tensor([[5, 6]])
    options = {**model.tokenizer(PROMPT, return_tensors="pt"), **STEPS, "output_scores": True}
    guided = acros.generate(model, edit, **options, guidance_scale=2.0, negative_prompt_ids=negative)
    expected = 2 * edit.logits.log_softmax(-1) - model(negative).logits[0, -1].log_softmax(-1)
    assert_close(guided.scores[0][0, 1:], expected[1:], **TOLERANCE)  # The end token is banned.


def test_a_copy_made_inside_the_block_is_not_edited():
    model = tiny_acros()
    inputs = model.tokenizer(PROMPT, return_tensors="pt")
    with choose(model, kl_budget=0.5).apply(model):
        twin = copy.deepcopy(model)
    assert_close(twin.generate(**inputs, **STEPS).logits, model.generate(**inputs, **STEPS).logits)


def test_continuous_batching_is_refused_by_name():
    with pytest.raises(ValueError, match="generate_batch"):
        tiny_acros().generate_batch([[3, 4]])
