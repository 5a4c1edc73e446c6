import pytest
import torch
from torch.testing import assert_close

import acros
from acros.steering import SELECTORS
from acros_common.models.batching import pad
from support.tiny import tiny_acros, with_lora

PROMPT, WORD = "The river bank was near", "bank"
STEPS = {"max_new_tokens": 6, "min_new_tokens": 6, "output_logits": True, "return_dict_in_generate": True}


def choose(model, toward=("of",), **options):
    return acros.choose_edit(model, model.tokenizer, PROMPT, WORD, toward, **options)


@pytest.mark.parametrize("kind", ["llama", "opt-narrow", "gemma2", "granite", "backpack"])
@pytest.mark.parametrize(
    "options",
    [{}, {"senses": "best"}, {"senses": 2}, {"toward": None}, *({"boost": 1.2, "selector": s} for s in SELECTORS)],
)
def test_the_analytic_logits_equal_a_forward_pass(kind, options):
    model = tiny_acros(output_mode="backpack") if kind == "backpack" else tiny_acros(kind)
    edit, inputs = choose(model, **options), model.tokenizer(PROMPT, return_tensors="pt")
    before = model(**inputs).logits[0, -1].double().log_softmax(-1)
    with edit.apply(model):
        logits = model(**inputs).logits[0, -1]
    assert_close(logits, edit.logits, atol=2e-4, rtol=1e-4)
    kl = (before.exp() @ (before - logits.double().log_softmax(-1))).item()
    assert kl == pytest.approx(edit.kl, rel=0.01, abs=1e-9)
    assert (edit.scales != 1).sum() == (1 if {"senses", "boost"} & set(options) else 4)
    if "boost" not in options:
        assert kl == pytest.approx(0.05, rel=0.01)


def test_all_senses_beat_the_best_one_which_beats_the_others():
    model = tiny_acros()
    together, best, *single = (choose(model, senses=s, kl_budget=1e-4).gain for s in ("all", "best", 0, 1, 2, 3))
    assert together > best == pytest.approx(max(single)) and min(single) > 0


def test_the_oracle_boosts_the_sense_that_gains_most():
    model = tiny_acros()
    assert choose(model, boost=1.2).gain == max(choose(model, boost=1.2, senses=k).gain for k in range(4))


def test_an_edit_lasts_through_generate_and_is_gone_afterwards():
    model = tiny_acros()
    edit, ids = choose(model, kl_budget=0.5), model.tokenizer.encode(PROMPT)
    inputs, padded = pad([ids], "cpu"), pad([ids, [*ids, 5, 6]], "cpu", "left")
    plain = model.generate(**inputs, **STEPS)
    with edit.apply(model):
        cached, uncached = (model.generate(**inputs, **STEPS, use_cache=flag) for flag in (True, False))
        in_a_batch = model.generate(**padded, **STEPS)
        assert torch.equal(
            *(model.generate(**inputs, **STEPS, num_beams=2, use_cache=f).sequences for f in (True, False))
        )
    assert_close(cached.logits, uncached.logits, atol=2e-4, rtol=1e-4)
    assert_close([step[:1] for step in in_a_batch.logits], list(cached.logits), atol=2e-4, rtol=1e-4)
    assert (cached.logits[-1] - model(cached.sequences[:, :-1]).logits[:, -1]).abs().max() > 0.01
    assert_close(model.generate(**inputs, **STEPS).logits, plain.logits)


def test_an_edit_refuses_another_prompt():
    model = tiny_acros()
    with pytest.raises(ValueError, match="another prompt"), choose(model).apply(model):
        model(**model.tokenizer("A different text altogether", return_tensors="pt"))
    assert not model._forward_pre_hooks


def test_a_word_of_several_tokens_gives_a_warning():
    with pytest.warns(UserWarning, match="several tokens"):
        choose(tiny_acros(), ["xylophone"])


@pytest.mark.parametrize(
    ("gate", "options", "message"),
    [
        (0, {}, "gate is 0"),
        (1, {"kl_budget": 0}, "kl_budget"),
        (1, {"senses": 4}, "0-3"),
        (1, {"toward": []}, "toward"),
    ],
)
def test_bad_input_is_refused(gate, options, message):
    with pytest.raises(ValueError, match=message):
        choose(tiny_acros(gate=gate), **options)


def test_an_edit_reaches_a_peft_models_forward_and_generate():
    model = with_lora(tiny_acros())
    edit, inputs = choose(model), model.tokenizer(PROMPT, return_tensors="pt")
    with edit.apply(model):
        for logits in (model(**inputs).logits[0, -1], model.generate(**inputs, **STEPS).logits[0][0]):
            assert_close(logits, edit.logits, atol=2e-4, rtol=1e-4)


def test_logits_that_are_rescaled_in_16_bits_are_refused():
    with pytest.raises(ValueError, match="float32"):
        choose(tiny_acros("gemma2").to(torch.bfloat16))
