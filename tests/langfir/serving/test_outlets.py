import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from langfir.serving.lora import find_outlets
from support.tiny import tiny_backbone


@pytest.mark.parametrize(
    ("family", "block", "names"),
    [
        ("llama", "model.layers.1", ["self_attn.o_proj", "mlp.down_proj"]),
        ("neox", "gpt_neox.layers.1", ["attention.dense", "mlp.dense_4h_to_h"]),
        ("gpt2", "transformer.h.1", ["attn.c_proj", "mlp.c_proj"]),
        ("opt", "model.decoder.layers.1", ["self_attn.out_proj", "fc2"]),
        ("phi", "model.layers.1", ["self_attn.dense", "mlp.fc2"]),
        ("mixtral", "model.layers.1", ["self_attn.o_proj"]),
    ],
)
def test_the_maps_into_the_residual_stream_are_found_by_structure(family, block, names):
    outlets = find_outlets(tiny_backbone(family), [1])
    assert [outlet.name for outlet in outlets] == [f"{block}.{name}" for name in names]
    for outlet in outlets:
        inputs = torch.randn(3, outlet.weight.shape[1])
        assert_close(outlet.module(inputs) - outlet.module(0 * inputs), inputs @ outlet.weight.T)


def test_a_quantised_outlet_gives_about_the_weight_that_it_was_made_from(tmp_path):
    plain = tiny_backbone(hidden_size=64, intermediate_size=128, head_dim=16)
    plain.save_pretrained(tmp_path)
    four_bits = BitsAndBytesConfig(load_in_4bit=True)
    quantised = AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=four_bits, device_map="cpu")
    for ours, exact in zip(find_outlets(quantised, [1]), find_outlets(plain, [1]), strict=True):
        assert (ours.weight - exact.weight).norm() < 0.2 * exact.weight.norm()
