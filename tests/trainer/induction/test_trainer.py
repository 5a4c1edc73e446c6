import math

import pytest
import torch
from datasets import Dataset
from torch.testing import assert_close

import modeling_acros
from acros.trainer.induction.packing import collate_rows
from acros_common.models import losses
from support.induction import TEXTS, make_trainer, trained_weights
from support.plain import plain_loss
from support.tiny import random_ids, tiny_acros, with_lora


@pytest.mark.parametrize("family", ["llama", "neox", "opt-narrow"])
def test_loss_and_gradients_equal_the_plain_equations(family, tmp_path, monkeypatch):
    monkeypatch.setattr(modeling_acros, "QUERY_BLOCK", 16)
    monkeypatch.setitem(losses.LOGITS_A_BLOCK, "cpu", 1)
    trainer = make_trainer(tmp_path, tiny_acros(family), preset="paper", bf16=False, diversity_weight=3.0)
    model = trainer.model.train()
    weights = list(model.pathway.parameters())
    batch = collate_rows([[random_ids(length, seed=length).tolist()] for length in (70, 9, 41)])
    fast = trainer.compute_loss(model, batch)
    plain = plain_loss(model, batch["input_ids"], batch["attention_mask"], diversity_weight=3.0)
    assert_close(fast, plain)
    assert_close(torch.autograd.grad(fast, weights), torch.autograd.grad(plain, weights), atol=1e-5, rtol=1e-4)


def test_a_soft_capped_teacher_equals_its_student_at_a_closed_gate(tmp_path):
    trainer = make_trainer(tmp_path, tiny_acros("gemma2", gate=0), preset="paper", bf16=False, diversity_weight=0)
    batch = collate_rows([[random_ids(9).tolist()]])
    assert_close(trainer.compute_loss(trainer.model, batch), trainer.model.backbone(**batch).loss / 2)


@pytest.mark.parametrize("bf16", [False, True])
def test_only_the_pathway_moves(tmp_path, bf16):
    model = tiny_acros(gate=0).to(torch.bfloat16 if bf16 else torch.float32).requires_grad_(True)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    after = trained_weights(tmp_path, model=model, bf16=bf16)
    moved = {name for name in before if not torch.equal(before[name].float(), after[name].float())}
    assert moved == {name for name in before if name.startswith("pathway.")}


def test_accumulation_equals_a_larger_batch(tmp_path):
    options = {"packing": False, "max_length": 64, "optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0}
    whole = trained_weights(tmp_path / "a", per_device_train_batch_size=4, **options)
    parts = trained_weights(tmp_path / "b", per_device_train_batch_size=1, gradient_accumulation_steps=4, **options)
    assert_close(parts, whole)


def test_logs_evaluation_and_card_hold_the_real_figures(tmp_path, tokenizer):
    trainer = make_trainer(tmp_path, held_out=TEXTS[:3], logging_steps=2, max_length=64)
    trainer.train()
    model = trainer.model
    args = trainer.args
    log = trainer.state.log_history[0]
    terms = args.clm_weight * log["clm_loss"] + (1 - args.clm_weight) * 4 * log["distillation_loss"]
    assert log["loss"] == pytest.approx(terms + args.diversity_weight * log["diversity_loss"], rel=0.02)
    assert log["contribution_ratio"] > 0 and log["gate"] != 0

    rows = [torch.tensor([document]) for row in trainer.eval_dataset for document in row]
    card = (tmp_path / "README.md").read_text()
    for name, scorer in (("eval_perplexity", model), ("eval_backbone_perplexity", model.backbone)):
        total = sum(scorer(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in rows)
        assert trainer.results[name] == pytest.approx(math.exp(total / trainer.results["eval_tokens"]), rel=1e-4)
        assert f"| {name} | {trainer.results[name]:.5g} |" in card
    assert "| learning_rate | 0.001 |" in card


def test_a_streamed_dataset_trains_as_a_list_does(tmp_path):
    stream = Dataset.from_dict({"text": TEXTS}).to_iterable_dataset()
    assert_close(trained_weights(tmp_path / "a", texts=stream), trained_weights(tmp_path / "b"))


@pytest.mark.parametrize("train_backbone", [False, True])
def test_a_backpack_learns_from_a_frozen_teacher(tmp_path, train_backbone):
    model = tiny_acros(output_mode="backpack")
    trainer = make_trainer(tmp_path, model, held_out=TEXTS[:2], train_backbone=train_backbone, max_steps=12)
    weights = model.backbone.model.layers[0].mlp.up_proj.weight.clone()
    before = trainer.evaluate()
    trainer.train()
    assert trainer.results["eval_backbone_perplexity"] == pytest.approx(before["eval_backbone_perplexity"])
    assert trainer.results["eval_perplexity"] < before["eval_perplexity"]
    assert torch.equal(weights, model.backbone.model.layers[0].mlp.up_proj.weight) != train_backbone


def test_a_trained_head_gets_its_gradient_through_the_blocks(tmp_path):
    options = {"train_backbone": True, "clm_weight": 1.0, "diversity_weight": 0}
    trainer = make_trainer(tmp_path, tiny_acros(output_mode="backpack"), **options)
    model = trainer.model
    weights = list(model.parameters())
    batch = collate_rows([[random_ids(9).tolist()]])
    blockwise = torch.autograd.grad(trainer.compute_loss(model, batch), weights)
    assert_close(blockwise, torch.autograd.grad(model(**batch).loss, weights))


def test_a_peft_model_is_refused(tmp_path):
    with pytest.raises(ValueError, match="merge_and_unload"):
        make_trainer(tmp_path, with_lora(tiny_acros()))


def test_cached_states_run_the_backbone_once_a_row_and_change_no_weight(tmp_path):
    options = {"texts": TEXTS[:2], "max_steps": 8, "per_device_train_batch_size": 1}
    trainer = make_trainer(tmp_path / "cached", cache_states=True, **options)
    passes = []
    trainer.model.backbone.model.register_forward_hook(lambda *args: passes.append(1))
    trainer.train()
    rows = len(list(trainer.train_dataset.one_pass()))
    assert len(passes) <= rows + 1 < 8  # One more finds out how the head scales its logits.
    torch.testing.assert_close(trainer.model.state_dict(), trained_weights(tmp_path / "plain", **options))
    assert not list((tmp_path / "cached").glob(".*"))
