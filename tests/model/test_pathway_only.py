"""Checkpoints that hold the pathway alone, and name their backbone."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

import acros
from acros import AcrosForCausalLM
from configuration_acros import FORMAT_VERSION
from support.induction import make_trainer
from support.paths import FIXTURES
from support.tiny import random_ids, tiny_acros, tiny_backbone, with_open_gate

IDS = random_ids(2, 6)


@pytest.fixture
def base(backbone_folder, tmp_path):
    return shutil.copytree(backbone_folder, tmp_path / "base")


def wrap(source, **options):
    return with_open_gate(AcrosForCausalLM.from_backbone(source, num_senses=4, **options), seed=0)


@pytest.mark.parametrize("options", [{}, {"dtype": torch.bfloat16}, {"sense_network": "dictionary"}])
@pytest.mark.parametrize("loader", [AutoModelForCausalLM, AcrosForCausalLM])
def test_it_loads_to_the_same_logits_and_saves_whole_again(loader, options, base, tmp_path):
    model = wrap(base, **options)
    model.save_pretrained(tmp_path / "small", save_backbone=False, max_shard_size="10KB")
    assert all(name.startswith("pathway.") for name in load_file(tmp_path / "small/model.safetensors"))
    assert json.loads((tmp_path / "small/config.json").read_text())["format_version"] == FORMAT_VERSION
    assert "pathway alone" in (tmp_path / "small/README.md").read_text()

    loaded = loader.from_pretrained(tmp_path / "small")
    assert torch.equal(loaded(IDS).logits, model(IDS).logits)
    assert not loaded.training and loaded.tokenizer is not None
    loaded.save_pretrained(tmp_path / "small")
    shutil.rmtree(base)
    whole = loader.from_pretrained(tmp_path / "small")
    assert torch.equal(whole(IDS).logits, model(IDS).logits)
    assert not whole.config.names_backbone and "pathway alone" not in whole.card
    assert not (tmp_path / "small/backbone.json").exists()


def test_a_pushed_pathway_names_its_backbones_commit(hub):
    tiny_backbone().push_to_hub("me/base")
    model = wrap("me/base")
    model.push_to_hub("me/pathway", save_backbone=False)
    location = json.loads(hub.repos["me/pathway"]["backbone.json"])["location"]
    assert (location["name"], location["revision"]) == ("me/base", hub.commit_of("me/base"))
    assert_close(AutoModelForCausalLM.from_pretrained("me/pathway")(IDS).logits, model(IDS).logits)


def test_a_whole_checkpoint_of_a_hub_backbone_can_be_made_small(hub, tmp_path):
    tiny_backbone().push_to_hub("me/base2")
    model = wrap("me/base2")
    model.save_pretrained(tmp_path / "whole")
    AcrosForCausalLM.from_pretrained(tmp_path / "whole").save_pretrained(tmp_path / "small", save_backbone=False)
    assert_close(AcrosForCausalLM.from_pretrained(tmp_path / "small")(IDS).logits, model(IDS).logits)


@pytest.mark.parametrize("change", ["a small step", "one row", "more tokens"])
@pytest.mark.parametrize("is_before_wrapping", [False, True])
def test_a_changed_backbone_is_never_left_out(change, is_before_wrapping, base, tmp_path):
    decoder = AutoModelForCausalLM.from_pretrained(base)
    model = None if is_before_wrapping else wrap(decoder)
    if change == "more tokens":
        decoder.resize_token_embeddings(601, mean_resizing=False)
    elif change == "one row":
        decoder.get_input_embeddings().weight.data[7] *= 1.1
    else:
        weight = decoder.model.layers[2].mlp.up_proj.weight
        weight.data += 1e-4 * torch.randn_like(weight)
    with pytest.raises(ValueError, match="trained or changed: model"):
        (model or wrap(decoder)).save_pretrained(tmp_path / "small", save_backbone=False)
    assert not (tmp_path / "small").exists()


def test_the_pathway_never_replaces_the_backbone_that_it_names(base):
    weights = (base / "model.safetensors").read_bytes()
    with pytest.raises(ValueError, match="holds the backbone"):
        wrap(base).save_pretrained(base, save_backbone=False)
    with pytest.raises(ValueError, match="holds the backbone"):
        make_trainer(base, wrap(base), save_backbone=False, overwrite_output_dir=True)
    assert (base / "model.safetensors").read_bytes() == weights


def test_a_backbone_that_was_built_in_memory_cannot_be_named(tmp_path):
    with pytest.raises(ValueError, match="built in memory"):
        tiny_acros().save_pretrained(tmp_path, save_backbone=False)


def test_a_backbone_that_has_moved_or_differs_is_named(base, tmp_path):
    model = wrap(base)
    model.save_pretrained(tmp_path / "small", save_backbone=False)
    moved = base.rename(tmp_path / "moved")
    with pytest.raises(FileNotFoundError, match="backbone="):
        AutoModelForCausalLM.from_pretrained(tmp_path / "small")
    assert_close(acros.load_model(str(tmp_path / "small"), base=str(moved))[0](IDS).logits, model(IDS).logits)

    tiny_backbone(seed=1, num_hidden_layers=4).save_pretrained(base)
    with pytest.raises(ValueError, match="is not the backbone.*embed_tokens"):
        AutoModelForCausalLM.from_pretrained(tmp_path / "small")


def test_a_run_saves_and_resumes_without_its_backbone(base, tmp_path):
    def train(folder, resume=None):
        trainer = make_trainer(folder, wrap(base), save_backbone=False, save_steps=2)
        trainer.train(resume)
        return acros.load_model(str(folder))[0].state_dict()

    unbroken = train(tmp_path / "run")
    assert (tmp_path / "run/checkpoint-2/backbone.json").exists()
    assert_close(train(tmp_path / "run", str(tmp_path / "run/checkpoint-2")), unbroken, rtol=0, atol=0)


def test_a_format_3_checkpoint_still_gives_its_logits():
    folder = FIXTURES / "checkpoint-v3"
    expected = json.loads((folder / "expected.json").read_text())
    model = AutoModelForCausalLM.from_pretrained(folder, backbone=folder / "backbone")
    assert_close(model(torch.tensor(expected["input_ids"])).logits, torch.tensor(expected["logits"]))
