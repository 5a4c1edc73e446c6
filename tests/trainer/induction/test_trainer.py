import json
import math

import pytest
import torch
from datasets import Dataset
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

import modeling_acros
from acros.trainer import InductionArguments, InductionTrainer
from acros.trainer.induction.collator import collate_rows
from acros_common.models import losses
from support.callbacks import At, kill
from support.plain import plain_loss
from support.tiny import prose, random_ids, tiny_acros, with_lora

TEXTS = [text[: 40 + 13 * index] for index, text in enumerate(prose()[:12])]


def make_trainer(folder, model=None, texts=TEXTS, held_out=None, callbacks=None, **options):
    defaults = {"max_length": 32, "max_steps": 4, "learning_rate": 1e-3, "warmup_steps": 0, "disable_tqdm": True}
    args = InductionArguments(str(folder), **{**defaults, **options})
    return InductionTrainer(
        model or tiny_acros(), args, train_dataset=texts, eval_dataset=held_out, callbacks=callbacks
    )


def trained_weights(folder, **options):
    trainer = make_trainer(folder, **options)
    trainer.train()
    return trainer.model.state_dict()


@pytest.mark.parametrize("family", ["llama", "neox", "opt-narrow"])
def test_loss_and_gradients_equal_the_plain_equations(family, tmp_path, monkeypatch):
    monkeypatch.setattr(modeling_acros, "QUERY_BLOCK", 16)
    monkeypatch.setitem(losses.LOGITS_A_BLOCK, "cpu", 1)
    trainer = make_trainer(tmp_path, tiny_acros(family), preset="paper", bf16=False, diversity_weight=3.0)
    model, weights = trainer.model.train(), list(trainer.model.pathway.parameters())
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


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    options = {"max_steps": 20, "save_steps": 3, "gradient_accumulation_steps": 2}  # Several passes over the text.
    unbroken = trained_weights(tmp_path / "a", **options)
    with pytest.raises(KeyboardInterrupt):
        trained_weights(tmp_path / "b", callbacks=[At(13, kill)], **options)
    with pytest.raises(FileExistsError, match="unfinished"):
        trained_weights(tmp_path / "b", **options)
    (tmp_path / "b/checkpoint-12/trainer_state.json").write_text('{"cut sho')
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "b/checkpoint-9").tokenizer is not None
    assert_close(trained_weights(tmp_path / "b", resume_from_checkpoint="last", **options), unbroken, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("what", "spoil"),
    [
        ("loss", lambda model: model.pathway.gate.data.fill_(math.nan)),
        ("gradient", lambda model: model.pathway.gate.register_hook(lambda gradient: gradient * math.inf)),
    ],
)
def test_a_non_finite_step_stops_the_run_and_keeps_the_last_checkpoint(tmp_path, what, spoil):
    with pytest.raises(FloatingPointError, match=f"{what} is not finite at step 3.*checkpoint-2"):
        trained_weights(tmp_path, callbacks=[At(2, spoil)], save_steps=1, save_total_limit=1)
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint-2"]
    assert all(p.isfinite().all() for p in AutoModelForCausalLM.from_pretrained(tmp_path / "checkpoint-2").parameters())


def test_a_finished_run_is_replaced_only_when_asked(tmp_path):
    trained_weights(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite_output_dir"):
        trained_weights(tmp_path)
    trained_weights(tmp_path, overwrite_output_dir=True, max_steps=2)
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-2"]


def test_logs_evaluation_and_card_hold_the_real_figures(tmp_path, tokenizer):
    trainer = make_trainer(tmp_path, held_out=TEXTS[:3], logging_steps=2, max_length=64)
    trainer.train()
    model, log, args = trainer.model, trainer.state.log_history[0], trainer.args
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


def test_pushing_a_run_publishes_our_card_and_no_pickle(tmp_path, hub):
    trained_weights(tmp_path, push_to_hub=True, hub_model_id="me/run", hub_token="secret", save_steps=2)
    files = hub.repos["me/run"]
    assert {name.rpartition(".")[2] for name in files} == {"json", "md", "py", "safetensors"}
    assert b"Run 1: induction" in files["README.md"] and b"secret" not in files["training_args.json"]
    assert json.loads(files["config.json"])["training_runs"][0]["results"]["steps"] == 4


def test_a_streamed_dataset_trains_as_a_list_does(tmp_path):
    stream = Dataset.from_dict({"text": TEXTS}).to_iterable_dataset()
    assert_close(trained_weights(tmp_path / "a", texts=stream), trained_weights(tmp_path / "b"))


def test_epochs_and_the_step_limit_set_the_length(tmp_path):
    options = {"max_steps": -1, "packing": False, "max_length": 256, "per_device_train_batch_size": 4}
    assert make_trainer(tmp_path, **options).args.max_steps == 3
    assert make_trainer(tmp_path, num_train_epochs=5, **options).args.max_steps == 15
    assert make_trainer(tmp_path, step_limit=2, **options).args.max_steps == 2


def test_the_paper_preset_is_table_14():
    args = InductionArguments("unused", preset="paper")
    assert (args.max_length, args.per_device_train_batch_size, args.gradient_accumulation_steps) == (2048, 4, 8)
    assert (args.learning_rate, args.gate_learning_rate, args.weight_decay) == (2e-4, 2e-4, 0.1)
    assert (args.max_steps, args.get_warmup_steps(args.max_steps), args.bf16) == (40_000, 800, True)
    assert (args.clm_weight, args.distillation_temperature, args.diversity_weight) == (0.5, 2.0, 0.005)
    assert (args.lr_scheduler_type, args.max_grad_norm) == ("cosine", 1.0)


@pytest.mark.parametrize("train_backbone", [False, True])
def test_a_backpack_learns_from_a_frozen_teacher(tmp_path, train_backbone):
    model = tiny_acros(output_mode="backpack")
    trainer = make_trainer(tmp_path, model, held_out=TEXTS[:2], train_backbone=train_backbone, max_steps=12)
    weights, before = model.backbone.model.layers[0].mlp.up_proj.weight.clone(), trainer.evaluate()
    trainer.train()
    assert trainer.results["eval_backbone_perplexity"] == pytest.approx(before["eval_backbone_perplexity"])
    assert trainer.results["eval_perplexity"] < before["eval_perplexity"]
    assert torch.equal(weights, model.backbone.model.layers[0].mlp.up_proj.weight) != train_backbone


def test_a_trained_head_gets_its_gradient_through_the_blocks(tmp_path):
    options = {"train_backbone": True, "clm_weight": 1.0, "diversity_weight": 0}
    trainer = make_trainer(tmp_path, tiny_acros(output_mode="backpack"), **options)
    model, batch = trainer.model, collate_rows([[random_ids(9).tolist()]])
    losses = trainer.compute_loss(model, batch), model(**batch).loss
    assert_close(*(torch.autograd.grad(loss, list(model.parameters())) for loss in losses))


@pytest.mark.parametrize("name", ["README.md", "model.safetensors", "checkpoint-7/weights"])
def test_other_peoples_files_are_not_replaced(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match="would replace"):
        trained_weights(tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_an_overwriting_run_that_fails_at_once_loses_nothing(tmp_path):
    trained_weights(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        trained_weights(tmp_path, overwrite_output_dir=True, callbacks=[At(1, kill)])
    assert (tmp_path / "checkpoint-4/optimizer.pt").exists()


def test_a_resumed_run_keeps_its_settings_and_takes_no_extra_step(tmp_path):
    finished, resume = trained_weights(tmp_path), {"resume_from_checkpoint": "last"}
    for change in ({"learning_rate": 1e-6}, {"model": tiny_acros(num_senses=8)}, {"max_steps": 2}):
        with pytest.raises(ValueError, match="learning_rate=0.001|num_senses=4|past max_steps"):
            trained_weights(tmp_path, **change, **resume)
    assert_close(trained_weights(tmp_path, **resume), finished, rtol=0, atol=0)
    trained_weights(tmp_path, max_steps=6, model=AutoModelForCausalLM.from_pretrained(tmp_path), **resume)
    (run,) = json.loads((tmp_path / "config.json").read_text())["training_runs"]
    assert run["results"]["steps"] == 6


def test_a_resumed_run_keeps_the_rates_of_the_preset_that_it_began_with(tmp_path, monkeypatch):
    unbroken = trained_weights(tmp_path / "a", save_steps=2)
    with pytest.raises(KeyboardInterrupt):
        trained_weights(tmp_path / "b", save_steps=2, callbacks=[At(3, kill)])
    monkeypatch.setitem(InductionArguments.presets["quick"], "sense_learning_rate", 0.5)
    assert_close(trained_weights(tmp_path / "b", save_steps=2, resume_from_checkpoint="last"), unbroken)


def test_epoch_strategies_fire_each_pass_and_the_best_models_results_are_saved(tmp_path):
    options = {"packing": False, "max_length": 256, "per_device_train_batch_size": 6, "sense_learning_rate": 1.0}
    options |= {"eval_strategy": "epoch", "save_strategy": "epoch", "metric_for_best_model": "perplexity"}
    trainer = make_trainer(
        tmp_path, held_out=TEXTS[:2], max_steps=-1, num_train_epochs=3, load_best_model_at_end=True, **options
    )
    trainer.train()
    *during, _ = [(log["eval_perplexity"], log["step"]) for log in trainer.state.log_history if "eval_loss" in log]
    results = trainer.model.config.training_runs[0]["results"]
    assert [step for _, step in during] == [2, 4, 6]
    assert (results["eval_perplexity"], results["steps"]) == min(during)


def test_the_callers_arguments_are_not_changed(tmp_path):
    args = InductionArguments(str(tmp_path), max_length=4096)
    assert InductionTrainer(tiny_acros(), args, train_dataset=TEXTS).args.max_length == 512
    assert (args.max_length, args.max_steps) == (4096, -1)


def test_a_peft_model_is_refused(tmp_path):
    with pytest.raises(ValueError, match="merge_and_unload"):
        make_trainer(tmp_path, with_lora(tiny_acros()))
