import pytest
import torch
from torch.testing import assert_close

from langfir.discovery.instruction import as_pushes, instruction_effects
from support.tiny import TURNS, tiny_backbone, tiny_tokenizer

NO_SYSTEM_ROLE = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + TURNS
EXCHANGES = [("Why is the sea salty, and the river not?", "the river"), ("Who?", "old")]


@pytest.mark.parametrize(
    ("template", "layout"),
    [(TURNS, "<system> {} <user> {} <assistant>"), (NO_SYSTEM_ROLE, "<user> {} {} <assistant>")],
)
def test_the_effect_is_the_mean_change_at_the_two_positions_that_open_an_answer(template, layout):
    model = tiny_backbone()
    tokenizer = tiny_tokenizer(chat_template=template)

    def mean_states(name):
        states = []
        for question, answer in EXCHANGES:
            ids = tokenizer.encode(layout.format(f"Always answer in {name}.", question)) + tokenizer.encode(answer)[:1]
            states.append(model(torch.tensor([ids]), output_hidden_states=True).hidden_states[1][0, -2:])
        return torch.stack(states).mean(0)

    effects = instruction_effects(model, tokenizer, "de", EXCHANGES, [0])
    assert_close(effects[0], mean_states("German") - mean_states("English"), atol=1e-4, rtol=1e-4)


def test_the_pushes_add_up_to_each_layers_effect_and_stop_before_the_last_layers():
    effects = {layer: torch.full((2, 1), float(layer**2)) for layer in range(5, 10)}
    assert as_pushes(effects, depth=10).cumsum(1)[..., 0].tolist() == [[25, 36, 49, 49, 49], [25, 36, 36, 36, 36]]
