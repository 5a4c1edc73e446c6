"""Tiny models on a CUDA device. Run with `-m gpu`; any other run hides the device."""

import pytest
import torch
from torch.testing import assert_close

import acros
from acros.trainer import InductionArguments, InductionTrainer, SensiaArguments, SensiaTrainer
from support.tiny import prose, random_ids, sentences, tiny_acros, tiny_backbone, tiny_vector

DEVICE = "cuda"
TOLERANCE = {"atol": 1e-3, "rtol": 1e-3}  # Kernels add in another order than the CPU does.
BF16_STEPS = {"bf16": True, "max_steps": 2, "warmup_steps": 0, "save_strategy": "no", "disable_tqdm": True}

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")]


@pytest.mark.parametrize("family", ["llama", "gemma2", "opt-narrow"])
@torch.no_grad()
def test_logits_equal_the_cpus(family):
    model = tiny_acros(family)
    ids = random_ids(2, 150)  # More than one block of queries.
    expected = model(ids).logits
    logits = model.to(DEVICE)(ids.to(DEVICE)).logits
    assert logits.device.type == DEVICE
    assert_close(logits.cpu(), expected, **TOLERANCE)


def test_generation_is_the_same_with_and_without_the_cache():
    model = tiny_acros().to(DEVICE)
    ids = random_ids(2, 9).to(DEVICE)
    mask = torch.ones_like(ids)
    mask[0, :3] = 0
    options = {"max_new_tokens": 12, "do_sample": False, "return_dict_in_generate": True, "output_logits": True}
    cached = model.generate(ids, attention_mask=mask, use_cache=True, **options)
    uncached = model.generate(ids, attention_mask=mask, use_cache=False, **options)
    assert torch.equal(cached.sequences, uncached.sequences)
    assert_close(cached.logits, uncached.logits, **TOLERANCE)


def induction_trainer(model, folder):
    args = InductionArguments(folder, max_length=32, **BF16_STEPS)
    return InductionTrainer(model, args, train_dataset=prose()[:8], eval_dataset=prose()[8:9])


def sensia_trainer(model, folder):
    pairs = list(zip(sentences("en"), sentences("id"), strict=True))
    args = SensiaArguments(folder, backbone="frozen", max_length=128, per_device_train_batch_size=4, **BF16_STEPS)
    return SensiaTrainer(model, args, train_dataset=pairs[4:], eval_dataset=pairs[:4])


@pytest.mark.parametrize("make_trainer", [induction_trainer, sensia_trainer])
def test_bf16_steps_move_the_pathway_in_float32_and_leave_the_backbone(make_trainer, tmp_path):
    model = tiny_acros()
    model.backbone.to(torch.bfloat16)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    make_trainer(model, str(tmp_path)).train()

    for name, value in model.state_dict().items():
        is_trained = name.startswith("pathway.")
        assert value.device.type == DEVICE, name
        assert value.dtype == (torch.float32 if is_trained else torch.bfloat16), name
        assert value.isfinite().all(), name
        assert torch.equal(value.cpu(), before[name]) != is_trained, name


@torch.no_grad()
def test_a_vector_on_the_cpu_steers_a_model_on_the_device():
    model = tiny_backbone()
    vector = tiny_vector()
    ids = random_ids(2, 9)
    plain = model(ids).logits
    with vector.apply(model):
        expected = model(ids).logits
    assert not torch.allclose(expected[:, -1], plain[:, -1], atol=0.1)

    model.to(DEVICE)
    with vector.apply(model):
        steered = model(ids.to(DEVICE)).logits
    assert_close(steered.cpu(), expected, **TOLERANCE)
    assert_close(model(ids.to(DEVICE)).logits.cpu(), plain, **TOLERANCE)


@pytest.mark.parametrize("network", ["paper", "dictionary"])
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it takes two CUDA devices")
def test_a_model_on_two_devices_is_induced_inspected_and_edited(network, tmp_path, tokenizer):
    tiny_backbone(tie_word_embeddings=False).save_pretrained(tmp_path / "base")
    places = {"model.embed_tokens": 0, "model.rotary_emb": 0, "model.layers.0": 0}
    places |= {"model.layers.1": 1, "model.norm": 1, "lm_head": 1}
    model = acros.AcrosForCausalLM.from_backbone(tmp_path / "base", 4, sense_network=network, device_map=places)
    model.tokenizer = tokenizer
    induction_trainer(model, tmp_path / "run").train()

    prompt = "The water was near"
    assert sum(sense.share for sense in acros.inspect_senses(model, tokenizer, prompt, "water")) == pytest.approx(1)
    assert len(acros.disambiguate(model, tokenizer, prompt, "water", ["a drink", "a lake"])) == 2
    edit = acros.choose_edit(model, tokenizer, prompt, "water")
    with edit.apply(model):
        logits = model(**tokenizer(prompt, return_tensors="pt").to(0)).logits[0, -1]
    assert_close(logits.cpu(), edit.logits, atol=0.05, rtol=0.05)  # The trainer has left bfloat16 autocasting on.
