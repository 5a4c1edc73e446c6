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
from acros.trainer.sensia import batches
from acros.trainer.sensia.batches import collate_pairs
from support.callbacks import At, kill
from support.paths import FIXTURES
from support.plain import plain_sentence_vectors
from support.sensia import PAIRS, make_trainer, trained_weights, weights
from support.tiny import random_ids, tiny_acros, tiny_backbone, tiny_tokenizer, with_open_gate


@pytest.mark.parametrize(("family", "mode"), [("llama", "residual"), ("opt-narrow", "residual"), ("neox", "backpack")])
def test_loss_and_gradients_equal_the_equations_on_each_sentence_alone(tmp_path, monkeypatch, family, mode):
    """The sentences hold token 0, which is also the padding."""
    monkeypatch.setattr(batches, "SHARED_ROW", 20)
    as_in_the_paper = {"lm_weight": 1, "source_lm_weight": 0, "predict_end": False}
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


def test_the_guide_and_the_source_loss_add_their_equations(tmp_path):
    """One source has a single token, and so nothing to predict."""
    pairs = [[random_ids(n, seed=n).tolist() for n in lengths] for lengths in ((1, 11), (9, 4), (6, 7))]
    trainer = make_trainer(tmp_path, lm_weight=1, guide_weight=3, source_lm_weight=50)
    trainer.start_lexicon()
    model = trainer.model.eval()
    added = trainer.compute_loss(model, collate_pairs(pairs))
    trainer.args.guide_weight = trainer.args.source_lm_weight = 0
    added = added - trainer.compute_loss(model, collate_pairs(pairs))

    distances = []
    for source, target in pairs:
        pair = [torch.tensor(source), torch.tensor(target)]
        goal = sum(F.normalize(model.senses_of(ids)[:, trainer.lexicon_sense].sum(0), dim=0) for ids in pair).detach()
        distances += [1 - F.cosine_similarity(plain_sentence_vectors(model, ids)[0], goal, dim=0) for ids in pair]
    logits = torch.cat([model(torch.tensor([source])).logits[0] for source, _ in pairs if source[1:]])
    end = tiny_tokenizer().eos_token_id
    labels = torch.tensor([token for source, _ in pairs if source[1:] for token in [*source[1:], end]])
    source_lm = F.cross_entropy(logits, labels, reduction="sum") / sum(len(target) - 1 for _, target in pairs)
    plain = (0.45 * 3 * sum(distances) / 6 + 0.02 * 50 * source_lm) / 1.02
    assert_close(added, plain)
    parameters = list(model.parameters())
    assert_close(torch.autograd.grad(added, parameters), torch.autograd.grad(plain, parameters), atol=2e-4, rtol=1e-3)


def test_the_source_loss_keeps_the_source_language(tmp_path):
    def source_perplexity(weight):
        trainer = make_trainer(tmp_path / str(weight), max_steps=20, learning_rate=3e-3, source_lm_weight=weight)
        trainer.train()
        return trainer.evaluate(PAIRS)["eval_source_perplexity"]

    assert source_perplexity(1) < 0.8 * source_perplexity(0)


def test_the_adapted_model_learns_to_end_its_sentences(tmp_path):
    def chance_of_ending(predict_end):
        pairs = [(source + ".", target + ".") for source, target in PAIRS]
        options = {"max_steps": 60, "learning_rate": 1e-2, "predict_end": predict_end}
        trainer = make_trainer(tmp_path / str(predict_end), pairs=pairs, **options)
        trainer.train()
        model = trainer.model.eval()
        tokenizer = trainer.processing_class
        logits = [model(**tokenizer(text, return_tensors="pt")).logits[0, -1] for pair in pairs for text in pair]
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
    end = trained_weights(tmp_path, backbone=backbone, weight_decay=0.1, callbacks=callbacks)

    def moved(before, after, part):
        return any(part in name and not torch.equal(before[name], after[name]) for name in before)

    for part in ("sense_network", "contextualization"):
        assert moved(seen[0], seen[3], part) and not moved(seen[3], end, part)
    assert moved(seen[3], end, "backbone") == (backbone != "frozen")
    assert moved(seen[0], end, "embed_tokens") == (backbone == "full")


@pytest.mark.parametrize(("killed_at", "backbone"), [(3, "full"), (9, "full"), (3, "lora"), (9, "lora")])
def test_resuming_before_and_inside_polish_equals_an_unbroken_run(tmp_path, killed_at, backbone):
    options = {"max_steps": 12, "save_steps": 2, "backbone": backbone}
    unbroken = trained_weights(tmp_path / "a", **options)
    with pytest.raises(KeyboardInterrupt):
        trained_weights(tmp_path / "b", callbacks=[At(killed_at, kill)], **options)
    assert_close(trained_weights(tmp_path / "b", resume_from_checkpoint="last", **options), unbroken, rtol=0, atol=0)


@pytest.mark.parametrize(("learning_rate", "is_damaged"), [(1e-5, False), (1.0, True)])
def test_a_run_that_damages_the_model_says_so(tmp_path, recwarn, learning_rate, is_damaged):
    held_out = [("Apart.", "Terpisah."), ("Too.", "Juga.")]
    # With the tiny model's wide-open gate, the lexicon alone would raise the perplexity.
    make_trainer(tmp_path, held_out=held_out, learning_rate=learning_rate, lexicon=False).train()
    assert any("--learning_rate well below" in str(warning.message) for warning in recwarn) == is_damaged


def test_training_aligns_the_pairs_and_logs_each_part(tmp_path):
    trainer = make_trainer(
        tmp_path, held_out=[("Apart.", "Terpisah."), ("Too.", "Juga.")], max_steps=60, learning_rate=3e-3
    )
    before = trainer.evaluate(PAIRS)
    trainer.train()
    after = trainer.evaluate(PAIRS)
    assert max(before["eval_context_r1"], before["eval_sense_r1"]) < 0.4
    assert min(after["eval_context_r1"], after["eval_sense_r1"]) > 0.6
    assert after["eval_target_perplexity"] < before["eval_target_perplexity"] / 2
    logs = [log for log in trainer.state.log_history if "loss" in log]
    assert [log["phase"] for log in logs] == [1, 2, 2, 3, 3, 3]
    assert {"context_loss", "sense_loss", "lm_loss", "guide_loss", "source_lm_loss"} <= set(logs[0])
    card = (tmp_path / "README.md").read_text(encoding="utf-8")
    assert "unadapted_sense_r1" in card and "eval_source_perplexity" in card and "kept 20 of 20" in card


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


@pytest.mark.parametrize("backbone", ["full", "lora"])
def test_dictionary_senses_adapt_without_the_lexicon(backbone, tmp_path):
    model = tiny_acros(sense_network="dictionary", num_atoms=24)
    ids = torch.arange(1, 40)
    before = model.senses_of(ids).detach()
    trainer = make_trainer(tmp_path, model, backbone=backbone, max_steps=3)
    trainer.train()
    assert trainer.lexicon_sense is None
    assert not torch.equal(model.senses_of(ids), before)


def test_one_base_serves_several_adapters_with_their_lexicons_and_itself(acros_folder, tmp_path):
    ids = torch.arange(1, 40)[None]
    trained = {}
    for name, pairs in (("first", PAIRS[:10]), ("second", PAIRS[10:])):
        trainer = make_trainer(
            tmp_path / name, acros.load_model(str(acros_folder))[0], pairs, backbone="lora", max_steps=2
        )
        trainer.train()
        assert trainer.lexicon_sense is not None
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


def test_an_adapters_lexicon_finds_the_translations(tmp_path):
    trainer = make_trainer(tmp_path, backbone="lora")
    before = trainer.evaluate(PAIRS)["eval_sense_r1"]
    trainer.start_lexicon()
    assert trainer.evaluate(PAIRS)["eval_sense_r1"] > before + 0.4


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


@pytest.mark.parametrize("is_in_arguments", [False, True])
def test_an_adapter_that_began_without_the_lexicon_resumes_without_it(is_in_arguments, tmp_path):
    options = {"backbone": "lora", "max_steps": 2, "save_steps": 1}
    unbroken = trained_weights(tmp_path, lexicon=False, learning_rate=4e-4, **options)
    checkpoint = str(tmp_path / "checkpoint-1")
    trainer = make_trainer(tmp_path, resume_from_checkpoint=checkpoint if is_in_arguments else None, **options)
    trainer.train(checkpoint)
    assert_close(trainer.model.state_dict(), unbroken, rtol=0, atol=0)
