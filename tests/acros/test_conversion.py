"""No real checkpoint is opened."""

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch.testing import assert_close

import acros
from acros.cli import main
from acros.conversion import convert_checkpoint
from configuration_acros import FORMAT_VERSION
from support.authors import KINDS, write_theirs
from support.cli import printed, refusal
from support.tiny import random_ids


def their_logits(kind, backbone, weights, ids):
    _, _, activation, eps = KINDS[kind]

    def linear(name, inputs):
        return F.linear(inputs, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name, inputs):
        return F.layer_norm(inputs, inputs.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"], eps)

    def mlp(name, inputs):
        return linear(f"{name}.c_proj", activation(linear(f"{name}.c_fc", inputs)))

    embeddings = backbone.get_input_embeddings()(ids)
    residual = embeddings + norm("sense_network.ln", embeddings)
    residual = residual + mlp("sense_network.block.mlp", norm("sense_network.block.ln_1", residual))
    senses = mlp("sense_network.final_mlp", norm("sense_network.block.ln_2", residual)).unflatten(-1, (4, -1))
    base = backbone.base_model(ids).last_hidden_state
    queries, keys = linear("sense_weight_net.c_attn", base).unflatten(-1, (2, 4, -1)).permute(2, 0, 3, 1, 4)
    mixture = F.scaled_dot_product_attention(queries, keys, senses.transpose(1, 2), is_causal=True).sum(1)
    return backbone.get_output_embeddings()(base + weights["gate"] * mixture)


@pytest.mark.parametrize("kind", KINDS)
def test_a_converted_checkpoint_gives_the_logits_of_the_equations(kind, tmp_path, capsys):
    backbone, weights = write_theirs(tmp_path / "theirs", kind)
    printed(main, capsys, "convert", tmp_path / "theirs", "--output_dir", tmp_path / "ours")
    model, _ = acros.load_model(str(tmp_path / "ours"))
    ids = random_ids(2, 7)
    assert_close(model(ids).logits, their_logits(kind, backbone, weights, ids), atol=1e-4, rtol=1e-4)
    assert model.config.format_version == FORMAT_VERSION
    assert str(tmp_path) not in (tmp_path / "ours/config.json").read_text()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("gate", None),
        ("model.layers.1.mlp.up_proj.weight", None),
        ("sense_network.extra.weight", torch.zeros(2)),
        ("sense_network.ln.bias", torch.zeros(2)),
        ("model.norm.weight", torch.zeros(2)),
    ],
)
def test_a_key_that_is_missing_left_over_or_misshapen_is_named(key, value, tmp_path):
    _, weights = write_theirs(tmp_path)
    changed = {name: weight.clone() for name, weight in (weights | {key: value}).items() if weight is not None}
    save_file(changed, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=key):
        convert_checkpoint(str(tmp_path))


def test_the_copy_of_the_embeddings_may_be_the_only_one(tmp_path):
    backbone, weights = write_theirs(tmp_path)
    kept = {name: weight.clone() for name, weight in weights.items() if name != "model.embed_tokens.weight"}
    save_file(kept, tmp_path / "model.safetensors")
    assert_close(convert_checkpoint(str(tmp_path)).backbone.state_dict(), backbone.state_dict())


def test_another_kind_of_model_is_refused(backbone_folder, tmp_path, capsys):
    assert "sense_llama" in refusal(main, capsys, "convert", backbone_folder, "--output_dir", tmp_path)
