"""Every way to load a model or its tokenizer takes the folders that their makers publish."""

import json

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, T5Config

import acros
import langfir
from langfir.activations.layers import tokenizer_of
from support.chat_families import tiny_chat_model
from support.tiny import random_ids, sentences, tiny_tokenizer, with_open_gate

IDS = random_ids(1, 6)


def save(name, folder):
    model, tokenizer = tiny_chat_model(name)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def tokenizers_in(folder):
    model, tokenizer = acros.load_model(folder)
    return [tokenizer, tokenizer_of(model), acros.AcrosForCausalLM.from_backbone(folder, num_senses=4).tokenizer]


@pytest.mark.parametrize("name", ["mistral3", "qwen3-vl"])
@torch.no_grad()
def test_a_decoder_with_no_causal_class_is_a_backbone(name, tmp_path):
    backbone, _ = save(name, tmp_path / "backbone")
    model = acros.AcrosForCausalLM.from_backbone(tmp_path / "backbone", num_senses=4)
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    assert_close(model.generate(IDS, **options).logits, backbone.generate(IDS, **options).logits, atol=1e-4, rtol=1e-4)
    with_open_gate(model)
    for save_backbone in (True, False):
        model.save_pretrained(tmp_path / str(save_backbone), save_backbone=save_backbone)
        assert_close(AutoModelForCausalLM.from_pretrained(tmp_path / str(save_backbone))(IDS).logits, model(IDS).logits)


def test_a_model_that_is_no_decoder_is_refused_in_one_line(tmp_path):
    T5Config().save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="of the type t5, which is no decoder; use a causal language model$"):
        acros.load_model(tmp_path)


def test_mistrals_tokenizer_is_the_same_where_mistral_common_is_installed(tmp_path, monkeypatch):
    """That package is large, so Transformers is only told that it is there."""
    monkeypatch.setattr("transformers.integrations.mistral.tokenizer.is_mistral_common_available", lambda: True)
    _, saved = save("mistral", tmp_path)
    (tmp_path / "tekken.json").write_text("{}")
    for tokenizer in tokenizers_in(tmp_path):
        assert tokenizer.chat_template == saved.chat_template
        assert tokenizer("the mill", return_offsets_mapping=True) == saved("the mill", return_offsets_mapping=True)


@pytest.mark.parametrize(
    "job",
    [
        langfir.discover_guard,
        lambda *pair: langfir.discover(*pair, sentences("de"), "de", method="clamp"),
        lambda *pair: langfir.complete(*pair, ["Warum?"], chat=True),
    ],
    ids=["guard", "clamp", "chat"],
)
def test_mistral_commons_tokenizer_is_refused_with_the_remedy(job):
    model, tokenizer = tiny_chat_model("mistral")
    tokenizer.chat_template = None
    tokenizer.__class__ = type("MistralCommonBackend", (type(tokenizer),), {})
    with pytest.raises(ValueError, match="mistral_format=False"):
        job(model, tokenizer)


def test_a_template_in_the_processors_file_is_found(tmp_path):
    _, saved = save("mistral3", tmp_path)
    (tmp_path / "chat_template.jinja").unlink()
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": saved.chat_template}))
    assert [tokenizer.chat_template for tokenizer in tokenizers_in(tmp_path)] == [saved.chat_template] * 3
