import warnings

import pytest
import torch
from torch.testing import assert_close

import acros
from acros.edits.solver import SELECTORS
from support.tiny import tiny_acros

PROMPT = "The river bank was near"
BUDGETED_EDITS = [{}, {"senses": "best"}, {"senses": 2}, {"toward": None}]
BOOSTS = [{"boost": 1.2, "selector": selector} for selector in SELECTORS]


def choose(model, toward=("of",), **options):
    return acros.choose_edit(model, model.tokenizer, PROMPT, "bank", toward, **options)


@pytest.fixture(scope="module", params=["llama", "opt-narrow", "gemma2", "granite", "backpack"])
def any_model(request):
    return tiny_acros(output_mode="backpack") if request.param == "backpack" else tiny_acros(request.param)


@pytest.mark.parametrize("options", BUDGETED_EDITS + BOOSTS)
def test_the_analytic_logits_equal_a_forward_pass(any_model, options):
    edit = choose(any_model, **options)
    inputs = any_model.tokenizer(PROMPT, return_tensors="pt")
    before = any_model(**inputs).logits[0, -1].double().log_softmax(-1)
    with edit.apply(any_model):
        logits = any_model(**inputs).logits[0, -1]
    assert_close(logits, edit.logits, atol=2e-4, rtol=1e-4)

    after = logits.double().log_softmax(-1)
    kl = (before.exp() @ (before - after)).item()
    assert kl == pytest.approx(edit.kl, rel=0.01, abs=1e-9)
    if "boost" not in options:
        assert kl == pytest.approx(0.05, rel=0.01)

    edits_one_sense = "senses" in options or "boost" in options
    assert (edit.scales != 1).sum() == (1 if edits_one_sense else 4)


def test_all_senses_beat_the_best_one_which_beats_the_others():
    model = tiny_acros()
    together = choose(model, senses="all", kl_budget=1e-4).gain
    best = choose(model, senses="best", kl_budget=1e-4).gain
    single = [choose(model, senses=sense, kl_budget=1e-4).gain for sense in range(4)]
    assert together > best
    assert best == pytest.approx(max(single))
    assert min(single) > 0


def test_the_oracle_boosts_the_sense_that_gains_most():
    model = tiny_acros()
    gains = [choose(model, boost=1.2, senses=sense).gain for sense in range(4)]
    assert choose(model, boost=1.2).gain == max(gains)


def test_a_word_of_several_tokens_gives_a_warning():
    with pytest.warns(UserWarning, match="several tokens"):
        choose(tiny_acros(), ["waterwheels"])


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


@pytest.mark.parametrize("options", [{"kl_budget": 0.5}, {"senses": 1, "selector": "random"}])
def test_a_setting_that_a_boost_would_override_is_refused(options):
    with pytest.raises(ValueError, match="give one"):
        choose(tiny_acros(), boost=1.2, **options)


def test_logits_that_are_rescaled_in_16_bits_are_refused():
    with pytest.raises(ValueError, match="float32"):
        choose(tiny_acros("gemma2").to(torch.bfloat16))


@pytest.mark.filterwarnings("ignore:.*several tokens")
@pytest.mark.parametrize(
    ("prompt", "wanted", "written"),
    [
        ("The mill 又去了", "公园", "公园"),
        ("The mill 我用", "the", "the"),
        ("The mill (", "the", "the"),
        ("The mill", "the", " the"),
    ],
)
def test_the_wanted_word_is_raised_as_it_would_be_written_there(prompt, wanted, written, tokenizer):
    model = tiny_acros()
    edit = acros.choose_edit(model, tokenizer, prompt, "mill", toward=[wanted])
    before = model(**tokenizer(prompt, return_tensors="pt")).logits[0, -1].log_softmax(-1)
    rise = (edit.logits.log_softmax(-1) - before)[tokenizer.encode(written)[0]]
    assert edit.gain == pytest.approx(rise.item(), abs=1e-3)


def test_a_bare_space_is_never_the_target(tokenizer):
    with pytest.raises(ValueError, match="end the prompt with it"):
        acros.choose_edit(tiny_acros(), tokenizer, "The mill has", "mill", toward=["5"])


def test_a_warning_names_another_word_that_takes_the_mass(tokenizer):
    with pytest.warns(UserWarning, match="other words take most of this edit: .* rose from"):
        acros.choose_edit(tiny_acros(), tokenizer, "The mill has", "mill", toward=["water"], kl_budget=5)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        acros.choose_edit(tiny_acros(), tokenizer, "The mill has", "mill", toward=["water"], kl_budget=0.01)
