"""Pretrained backbones, from the Hub."""

import itertools

import pytest
import torch
from transformers import AutoModelForCausalLM

import acros
from acros.trainer import InductionArguments, InductionTrainer

pytestmark = pytest.mark.real


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M", "EleutherAI/pythia-70m", "openai-community/gpt2"])
@torch.no_grad()
def test_a_real_backbone_is_unchanged_at_a_closed_gate_and_caches_at_an_open_one(name):
    model = acros.AcrosForCausalLM.from_backbone(name)
    inputs = model.tokenizer("The bank approved the loan, and the", return_tensors="pt")
    backbone = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    assert torch.equal(model(**inputs).logits, backbone(**inputs).logits)
    model.pathway.gate.fill_(0.1)
    assert torch.equal(*(model.generate(**inputs, max_new_tokens=8, use_cache=flag) for flag in (True, False)))


def test_induction_lowers_held_out_perplexity(public_data, tmp_path):
    trainer = InductionTrainer(
        acros.AcrosForCausalLM.from_backbone("HuggingFaceTB/SmolLM2-135M"),
        InductionArguments(str(tmp_path), max_steps=30, max_eval_tokens=4096, save_strategy="no"),
        train_dataset=list(itertools.islice(acros.read_texts(public_data / "text/train.jsonl.gz"), 200)),
        eval_dataset=public_data / "text/valid.jsonl.gz",
    )
    trainer.train()
    assert trainer.results["eval_perplexity"] < trainer.results["eval_backbone_perplexity"]
