from contextlib import ExitStack

import pytest
import torch
from torch.testing import assert_close

from acros_common.hooks import changing_outputs
from langfir.activations.layers import find_block
from langfir.clamp.push import english_chats, measure_starts
from support.tiny import TURNS, tiny_backbone, tiny_tokenizer

NO_SYSTEM_ROLE = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + TURNS
SENTENCES = ["The mill", "A river"]
EXCHANGES = [(question, sentence) for (question, _), sentence in zip(english_chats(), SENTENCES, strict=False)]
WITH_SYSTEM = "<system> {} <user> {} <assistant> a"  # With thinking off, the template adds the "a".


def mean_states(model, tokenizer, layout, name, layer, pushes=()):
    """Return a layer's mean output where an answer opens, with a push at each of the first layers."""
    states = []

    def record(hidden):
        states.append(hidden[0, -2:])
        return hidden

    def adding(push):
        return lambda hidden: torch.cat([hidden[:, :-2], hidden[:, -2:] + push], dim=1)

    with ExitStack() as hooks:
        for index, push in enumerate(pushes):
            hooks.enter_context(changing_outputs(model, {find_block(model, index): adding(push)}))
        hooks.enter_context(changing_outputs(model, {find_block(model, layer): record}))
        for question, answer in EXCHANGES:
            ids = tokenizer.encode(layout.format(f"Always answer in {name}.", question)) + tokenizer.encode(answer)[:1]
            model(torch.tensor([ids]))
    return torch.stack(states).mean(0)


@pytest.mark.parametrize(
    ("template", "layout"), [(TURNS, WITH_SYSTEM), (NO_SYSTEM_ROLE, "<user> {}\n\n{} <assistant> a")]
)
def test_obedience_measures_the_mean_change_where_an_answer_opens(template, layout):
    model = tiny_backbone()
    tokenizer = tiny_tokenizer(chat_template=template)
    change = mean_states(model, tokenizer, layout, "German", 0) - mean_states(model, tokenizer, layout, "English", 0)
    (start,) = measure_starts(model, tokenizer, {"de": SENTENCES}, {"de": 2 * change[0]}, [0], {})
    assert start.obedience == pytest.approx(0.5, abs=1e-3)


def test_the_pushes_do_what_the_instruction_does_and_stop_before_the_last_layers():
    model = tiny_backbone(num_hidden_layers=10)
    tokenizer = tiny_tokenizer(chat_template=TURNS)
    pushes = measure_starts(model, tokenizer, {"de": SENTENCES}, {"de": torch.ones(32)}, range(10), {})[0].pushes

    pushed = mean_states(model, tokenizer, WITH_SYSTEM, "English", 5, pushes.unbind(1))
    assert_close(pushed, mean_states(model, tokenizer, WITH_SYSTEM, "German", 5), atol=1e-5, rtol=1e-4)
    assert pushes.any(dim=-1).tolist() == [[True] * 8 + [False] * 2, [True] * 7 + [False] * 3]
