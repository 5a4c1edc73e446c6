import json

import pytest
import torch
import torch.nn.functional as F
from peft import PeftModel
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForCausalLM

import acros
from acros.adapters import merge_adapter
from acros.loading import load_model
from acros.trainer import SensiaArguments, SensiaTrainer
from acros.trainer.sensia import batches
from acros.trainer.sensia.batches import collate_pairs
from support.callbacks import At, kill
from support.paths import FIXTURES
from support.plain import plain_sentence_vectors
from support.sensia import PAIRS, WHOLE_PAIRS, make_trainer, trained_weights, weights
from support.tiny import random_ids, tiny_acros, tiny_backbone, tiny_tokenizer, with_open_gate

HELD_OUT = [(source[-40:], target[-60:]) for source, target in WHOLE_PAIRS[:2]]


@pytest.mark.parametrize(("family", "mode"), [("llama", "residual"), ("opt-narrow", "residual"), ("neox", "backpack")])
def test_loss_and_gradients_equal_the_equations_on_each_sentence_alone(tmp_path, monkeypatch, family, mode):
    """The sentences hold token 0, which is also the padding."""
    monkeypatch.setattr(batches, "SHARED_ROW", 20)
    as_in_the_paper = {"preset": "paper", "bf16": False}
    trainer = make_trainer(tmp_path, tiny_acros(family, output_mode=mode), **as_in_the_paper)
    model = trainer.model.eval()
    pairs = [[[*random_ids(n, seed=n).tolist(), 0] for n in lengths] for lengths in ((3, 11), (9, 4), (6, 7))]
    fast = trainer.compute_loss(model, collate_pairs(pairs))

    sides = [[plain_sentence_vectors(model, torch.tensor(ids)) for ids in side] for side in zip(*pairs, strict=True)]
    plain = 0
    for kind, (weight, temperature) in enumerate([(0.45, 0.07), (0.55, 0.05)]):
        source, target = (torch.stack([vectors[kind] for vectors in side]) for side in sides)
        scores = source @ target.T / temperature
        own = torch.arange(3)
        plain = plain + weight * (F.cross_entropy(scores, own) + F.cross_entropy(scores.T, own)) / 2
    logits = torch.cat([model(torch.tensor([target])).logits[0, :-1] for _, target in pairs])
    labels = torch.tensor([token for _, target in pairs for token in target[1:]])
    plain = (plain + 0.02 * F.cross_entropy(logits, labels, label_smoothing=0.05)) / 1.02
    assert_close(fast, plain)
    parameters = list(model.parameters())
    assert_close(torch.autograd.grad(fast, parameters), torch.autograd.grad(plain, parameters), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("backbone", ["lora", "full"])
def test_the_source_loss_is_the_kl_from_the_backbone_as_it_was(tmp_path, backbone):
    pairs = [[random_ids(n, seed=n).tolist() for n in lengths] for lengths in ((1, 11, 15), (9, 4), (6, 7))]
    trainer = make_trainer(tmp_path, backbone=backbone, losses="lm", source_lm_weight=5)
    model = trainer.model.eval()
    with torch.no_grad():
        for weight in filter(lambda weight: weight.requires_grad, model.parameters()):
            weight.add_(0.02 * torch.randn_like(weight))
    loss = trainer.compute_loss(model, collate_pairs(pairs))

    def predictions(model, texts, end=None):
        return torch.cat([model(torch.tensor([text])).logits[0, :end] for text in texts]).log_softmax(-1)

    sources, targets = [pair[0] for pair in pairs], [text for pair in pairs for text in pair[1:]]
    before = predictions(tiny_acros().backbone, sources)
    held = (before.exp() * (before - predictions(model, sources))).sum()
    labels = torch.tensor([token for text in targets for token in text[1:]])
    learned = F.nll_loss(predictions(model, targets, -1), labels, reduction="sum")
    assert_close(loss, (learned + 5 * held) / len(labels))


def test_the_source_loss_holds_the_source_language(tmp_path):
    ids = tiny_tokenizer()(PAIRS[-1][0], return_tensors="pt").input_ids
    before = tiny_acros().backbone(ids).logits.log_softmax(-1)

    def drift(weight):
        trainer = make_trainer(tmp_path / str(weight), max_steps=15, learning_rate=3e-3, source_lm_weight=weight)
        trainer.train()
        return (before.exp() * (before - trainer.model(ids).logits.log_softmax(-1))).sum()

    assert drift(4) < 0.7 * drift(0)


def test_running_text_is_the_users_or_the_targets_in_order_and_never_held_out(tmp_path):
    def passage(text):
        args = SensiaArguments(str(tmp_path), text_length=400)
        pairs = [("One.", "Satu."), ("Two", "Dua"), ("Three.", "Tiga."), ("Four.", "Empat.")]
        held_out = [pairs[-1], ("Five.", "Lima.")]
        trainer = SensiaTrainer(tiny_acros(), args, train_dataset=pairs, eval_dataset=held_out, text_dataset=text)
        return tiny_tokenizer().decode(next(iter(trainer.train_dataset))[2])

    assert passage(None) in "Satu. Dua\nTiga. " * 2 and len(passage(None)) >= 15
    assert passage(iter(["Hujan turun. Lima. Jalan basah."])) in "Hujan turun. Jalan basah.\n" * 2


def test_the_adapted_model_learns_to_end_its_sentences(tmp_path):
    def chance_of_ending(predict_end):
        pairs = [(source + ".", target + ".") for source, target in PAIRS]
        options = {"max_steps": 60, "learning_rate": 1e-2, "predict_end": predict_end, "text_length": 0}
        options.update(backbone="full", source_lm_weight=0)
        trainer = make_trainer(tmp_path / str(predict_end), pairs=pairs, **options)
        trainer.train()
        model = trainer.model.eval()
        tokenizer = trainer.processing_class
        logits = [model(**tokenizer(text, return_tensors="pt")).logits[0, -1] for _, text in pairs]
        return torch.stack(logits).softmax(-1)[:, tokenizer.eos_token_id].mean()

    assert chance_of_ending(True) > 0.05 and chance_of_ending(False) < 0.001


def test_accumulation_averages_its_batches(tmp_path):
    options = {"losses": "lm", "optim": "sgd", "learning_rate": 0.1, "max_steps": 2}
    parts = trained_weights(tmp_path / "a", per_device_train_batch_size=2, gradient_accumulation_steps=2, **options)
    assert_close(parts, trained_weights(tmp_path / "b", **options))


@pytest.mark.parametrize("backbone", ["full", "lora", "frozen"])
def test_the_senses_move_until_polish_and_the_backbone_as_asked(tmp_path, backbone):
    seen = {}
    callbacks = [At(step, lambda model, step=step: seen.update({step: weights(model)})) for step in (0, 3)]
    end = trained_weights(tmp_path, backbone=backbone, preset="paper", bf16=False, callbacks=callbacks)

    def moved(before, after, part):
        return any(part in name and not torch.equal(before[name], after[name]) for name in before)

    for part in ("sense_network", "contextualization"):
        assert moved(seen[0], seen[3], part) and not moved(seen[3], end, part)
    assert moved(seen[3], end, "backbone") == (backbone != "frozen")
    assert moved(seen[0], end, "embed_tokens") == (backbone == "full")


@pytest.mark.parametrize(("killed_at", "backbone"), [(3, "full"), (9, "merged"), (3, "lora")])
def test_resuming_before_and_inside_polish_equals_an_unbroken_run(tmp_path, killed_at, backbone):
    options = {"max_steps": 12, "save_steps": 2, "backbone": backbone, "polish_share": 0.5}
    unbroken = trained_weights(tmp_path / "a", **options)
    with pytest.raises(KeyboardInterrupt):
        trained_weights(tmp_path / "b", callbacks=[At(killed_at, kill)], **options)
    assert_close(trained_weights(tmp_path / "b", resume_from_checkpoint="last", **options), unbroken, rtol=0, atol=0)


def wreck(model):
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data.add_(1)


def test_a_run_that_harms_the_model_stops_early_keeps_its_best_and_fails(tmp_path):
    ids = random_ids(2, 7)
    able = make_trainer(tmp_path / "able", learning_rate=5e-3, max_steps=15)
    able.train()
    expected = able.model(ids).logits
    trainer = make_trainer(tmp_path / "run", able.model, held_out=HELD_OUT, max_steps=50, callbacks=[At(2, wreck)])
    with pytest.raises(ValueError, match="5 steps of training raised .* the weights that it began with"):
        trainer.train()
    saved, _ = load_model(str(tmp_path / "run"))
    assert_close(saved(ids).logits, expected)
    assert saved.config.training_runs[-1]["results"]["steps"] == 0


def test_harm_late_in_a_run_goes_back_to_the_best_check(tmp_path):
    trainer = make_trainer(tmp_path, held_out=HELD_OUT, learning_rate=3e-3, max_steps=15, callbacks=[At(13, wreck)])
    with pytest.raises(ValueError, match="the weights of step (6|10)"):
        trainer.train()
    assert trainer.results["eval_target_perplexity"] < trainer.unadapted["target_perplexity"]


def test_training_aligns_the_pairs_and_logs_each_part(tmp_path):
    trainer = make_trainer(tmp_path, held_out=HELD_OUT, max_steps=30, learning_rate=3e-3)
    before = trainer.evaluate(PAIRS)
    trainer.train()
    after = trainer.evaluate(PAIRS)
    assert max(before["eval_context_r1"], before["eval_sense_r1"]) < 0.4
    assert min(after["eval_context_r1"], after["eval_sense_r1"]) > 0.6
    assert after["eval_target_perplexity"] < before["eval_target_perplexity"] / 2
    logs = [log for log in trainer.state.log_history if "loss" in log]
    assert {"context_loss", "sense_loss", "lm_loss", "guide_loss", "source_lm_loss"} <= set(logs[0])
    card = (tmp_path / "README.md").read_text(encoding="utf-8")
    assert "unadapted_sense_r1" in card and "eval_source_perplexity" in card and "kept 20 of 20" in card
    assert len(trainer.continuations) == 3 and "| Prompt | Before | After |" in card and HELD_OUT[0][1] not in card


def test_a_format_1_adapter_still_gives_its_logits():
    expected = json.loads((FIXTURES / "adapter-v1/expected.json").read_text())
    model = merge_adapter(
        AutoModelForCausalLM.from_pretrained(FIXTURES / "checkpoint-v1"), str(FIXTURES / "adapter-v1")
    )
    assert_close(model(torch.tensor(expected["input_ids"])).logits, torch.tensor(expected["logits"]))


def test_a_lora_run_saves_a_small_adapter_that_merges(tmp_path, acros_folder):
    model = AutoModelForCausalLM.from_pretrained(acros_folder)
    trainer = make_trainer(tmp_path, model, backbone="lora", lora_rank=2, learning_rate=1e-2, lexicon=False)
    trainer.train()
    size = (tmp_path / "adapter_model.safetensors").stat().st_size
    assert size < (acros_folder / "model.safetensors").stat().st_size / 5
    ids = random_ids(2, 7)
    merged, _ = load_model(str(tmp_path))
    assert_close(merged(ids).logits, trainer.model(ids).logits, atol=1e-3, rtol=1e-3)
    assert not torch.allclose(merged(ids).logits, load_model(str(acros_folder))[0](ids).logits, atol=0.1)
    assert [run["kind"] for run in merged.config.training_runs] == ["sensia"]


def test_a_plain_decoder_is_refused(tmp_path):
    with pytest.raises(ValueError, match="acros induce"):
        make_trainer(tmp_path, tiny_backbone())


def test_one_base_serves_several_adapters_and_itself(acros_folder, tmp_path):
    ids = torch.arange(1, 40)[None]
    trained = {}
    for name, pairs in (("first", PAIRS[:10]), ("second", PAIRS[10:])):
        trainer = make_trainer(
            tmp_path / name, acros.load_model(str(acros_folder))[0], pairs, backbone="lora", max_steps=2
        )
        trainer.train()
        trained[name] = trainer.model(ids).logits

    base, _ = acros.load_model(str(acros_folder))
    untouched = base(ids).logits
    served = PeftModel.from_pretrained(base, tmp_path / "first", adapter_name="first")
    served.load_adapter(tmp_path / "second", adapter_name="second")
    with torch.no_grad():
        for name in ("second", "first"):
            served.set_adapter(name)
            torch.testing.assert_close(served(ids).logits, trained[name], atol=1e-4, rtol=1e-4)
    with served.disable_adapter():
        assert torch.equal(served(ids).logits, untouched)


@pytest.mark.parametrize("backbone", ["full", "lora"])
def test_a_vision_tower_is_not_trained_so_every_trained_weight_has_a_gradient(backbone, tmp_path):
    text = tiny_backbone("gemma3").config.to_dict()
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = AutoConfig.for_model("gemma3", text_config=text, vision_config=vision, mm_tokens_per_image=4)
    model = with_open_gate(acros.AcrosForCausalLM.from_backbone(AutoModelForCausalLM.from_config(config), num_senses=4))
    model.tokenizer = tiny_tokenizer()
    trainer = make_trainer(tmp_path, model, backbone=backbone, ddp_find_unused_parameters=True)
    assert trainer.args.ddp_find_unused_parameters
    trainer.compute_loss(trainer.model, next(iter(trainer.get_train_dataloader()))).backward()
    assert [name for name, weight in model.named_parameters() if weight.requires_grad and weight.grad is None] == []


def test_a_checkpoint_of_the_earlier_quick_recipe_loads_but_does_not_resume(tmp_path):
    options = {"max_steps": 2, "save_steps": 1, "backbone": "full"}
    trained_weights(tmp_path, **options)
    path = tmp_path / "checkpoint-1/config.json"
    config = json.loads(path.read_text())
    del config["training_runs"][-1]["settings"]["text_length"]
    path.write_text(json.dumps(config))
    load_model(str(path.parent))
    with pytest.raises(ValueError, match="earlier quick recipe"):
        make_trainer(tmp_path, **options).train(str(path.parent))
