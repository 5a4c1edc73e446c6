import pytest
import torch

from langfir.serving.lora import find_outlets
from support.tiny import tiny_backbone


@pytest.mark.parametrize(
    ("family", "options", "name", "gain"),
    [
        ("llama", {}, "model.layers.1.mlp.down_proj", 1),
        ("llama", {"dtype": torch.bfloat16}, "model.layers.1.mlp.down_proj", 1),
        ("granite", {"residual_multiplier": 0.25}, "model.layers.1.mlp.down_proj", 0.25),
        ("neox", {}, "gpt_neox.layers.1.mlp.dense_4h_to_h", 1),
        ("gpt2", {}, "transformer.h.1.mlp.c_proj", 1),
        ("opt", {}, "model.decoder.layers.1.fc2", 1),
        ("gemma3", {}, "model.layers.1.mlp.down_proj", None),
        ("opt-narrow", {}, "model.decoder.layers.1.fc2", None),
        ("mixtral", {}, "model.layers.1.self_attn.o_proj", None),
    ],
)
def test_the_last_map_and_its_gain_are_found_by_structure(family, options, name, gain):
    (outlet,) = find_outlets(tiny_backbone(family, **options), [1], range(1, 20))
    assert (outlet.name, outlet.is_linear) == (name, gain is not None)
    assert gain is None or outlet.gain == pytest.approx(gain, rel=0.01)
