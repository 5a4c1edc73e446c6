"""A clamp does what its equation says, and works in every way that a vector does."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from huggingface_hub import ModelCard
from peft import PromptTuningConfig, get_peft_model
from torch.testing import assert_close

import langfir
from langfir import SteeringVector
from langfir.serving.gguf_files import export_gguf
from support.paths import FIXTURES
from support.tiny import random_ids, tiny_acros, tiny_backbone, tiny_clamp, tiny_vector, with_lora

OPENING = 41
GREEDY = {"max_new_tokens": 6, "min_new_tokens": 6, "do_sample": False}
WITH_LOGITS = {**GREEDY, "output_logits": True, "return_dict_in_generate": True}
DE = tiny_clamp(opening_token=OPENING)
FR = tiny_clamp("fr", seed=1)
MODELS = {
    "llama": tiny_backbone,
    "gpt2": lambda: tiny_backbone("gpt2"),
    "opt": lambda: tiny_backbone("opt"),
    "gemma3": lambda: tiny_backbone("gemma3"),
    "acros": tiny_acros,
    "lora": lambda: with_lora(tiny_backbone()),
}


def batch(rows=2, length=5):
    """Every second prompt ends as the chat template does."""
    ids = random_ids(rows, length)
    ids[::2, -1] = OPENING
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def readings_after_the_last_layer(model, vector, **options):
    """For each step and row, what each stage's reader sees, less its target: (steps, rows, stages, n)."""
    seen = []
    with model.model.norm.register_forward_pre_hook(lambda norm, args: seen.append(args[0][:, -1])):
        langfir.generate(model, vector, **batch(), **GREEDY, **options)
    clamp = vector.clamp
    return torch.einsum("trd,sdn->trsn", torch.stack(seen), clamp.readers[:, -1]) - clamp.targets[:, -1]


def test_each_step_is_put_on_the_target_of_its_own_stage():
    on_target = readings_after_the_last_layer(tiny_backbone(), DE).abs().amax(-1) < 1e-4
    stages = [[row.nonzero().item() for row in step] for step in on_target]
    assert stages == [[0, 1], [1, 1], [2, 2], [2, 2], [2, 2], [2, 2]]


@pytest.mark.parametrize(("strength", "share"), [(0.5, 0.5), (1, 1), (2, 1)])
def test_the_first_two_steps_are_pushed_and_no_later_one(strength, share):
    only_pushes = replace(DE, clamp=replace(DE.clamp, writers=0 * DE.clamp.writers))
    _, at_layer = only_pushes.operation.changes(strength).values()
    moves = [change(torch.zeros(32)) for change in (*at_layer[:-1], at_layer[-1])]
    assert_close(moves, [*(share * DE.clamp.pushes[:, 1]), torch.zeros(32)])


def test_a_state_on_the_target_and_an_attention_sink_stay_where_they_are():
    change = DE.operation.changes(1)[0][-1]
    clamped = change(torch.randn(1, 3, 32, generator=torch.Generator().manual_seed(0)))
    assert_close(change(clamped), clamped)
    assert torch.equal(change(1e5 * clamped), 1e5 * clamped)


@pytest.mark.parametrize(("positions", "prompt_changes"), [("last", False), ("all", True)])
def test_the_prompt_is_left_alone_unless_asked(positions, prompt_changes):
    model = tiny_backbone()
    plain = model(**batch()).logits
    with DE.apply(model, positions):
        steered = model(**batch()).logits
    assert torch.equal(steered[:, :-1], plain[:, :-1]) != prompt_changes
    assert not torch.allclose(steered[:, -1], plain[:, -1])


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(("positions", "beams"), [("last", 1), ("last", 2), ("all", 1)])
def test_the_cache_changes_nothing_and_a_plain_pass_gives_the_first_token(kind, positions, beams):
    model = MODELS[kind]()
    with DE.apply(model, positions):
        cached = model.generate(**batch(), **WITH_LOGITS, num_beams=beams)
        uncached = model.generate(**batch(), **WITH_LOGITS, num_beams=beams, use_cache=False)
        first = model(**batch()).logits[:, -1]
    assert_close(cached.logits, uncached.logits, atol=2e-4, rtol=1e-4)
    assert_close(cached.logits[0][::beams], first, atol=2e-4, rtol=1e-4)
    assert not torch.allclose(first, model(**batch()).logits[:, -1])


def test_assisted_decoding_and_a_static_cache_give_the_same_text():
    model = tiny_backbone()
    options = {**batch(1), "max_new_tokens": 6, "eos_token_id": 10**6}
    with DE.apply(model):
        expected = model.generate(**options)
        assert torch.equal(model.generate(**options, assistant_model=tiny_backbone(seed=1)), expected)
        assert torch.equal(model.generate(**options, cache_implementation="static"), expected)


def test_prompt_tuning_still_generates_after_the_block():
    model = get_peft_model(tiny_backbone(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3))
    plain = model.generate(**batch(), **GREEDY)
    assert not torch.equal(langfir.generate(model, DE, **batch(), **GREEDY), plain)
    assert torch.equal(model.generate(**batch(), **GREEDY), plain)


@pytest.mark.parametrize("beams", [1, 2])
def test_rows_may_mix_clamps_and_vectors(beams):
    model = tiny_backbone()
    inputs = batch(4)
    inputs["attention_mask"][2, :2] = 0
    vectors = [DE, None, FR, tiny_vector()]
    together = langfir.generate(model, vectors, **inputs, **GREEDY, num_beams=beams)
    for row, vector in enumerate(vectors):
        ids = inputs["input_ids"][row, inputs["attention_mask"][row].bool()][None]
        assert torch.equal(together[row, -6:], langfir.generate(model, vector, ids, **GREEDY, num_beams=beams)[0, -6:])


def test_threads_give_what_they_give_in_turn():
    model = tiny_backbone()

    def work(index):
        return langfir.generate(model, [DE, FR, None][index % 3], **batch(length=3 + index), **GREEDY)

    with ThreadPoolExecutor(3) as pool:
        assert_close(list(pool.map(work, range(9))), [work(index) for index in range(9)])


@pytest.mark.parametrize("vector", [DE, tiny_vector(), tiny_vector(operator="overwrite")], ids=lambda v: v.operator)
def test_strength_scales_the_change_and_zero_is_no_change(vector):
    model = tiny_backbone()
    hidden = torch.randn(1, 2, 32, generator=torch.Generator().manual_seed(0))
    whole = vector.operation.changes(1)[vector.layer][-1](hidden) - hidden
    half = vector.operation.changes(0.5)[vector.layer][-1](hidden) - hidden
    assert_close(half, whole / 2)
    assert torch.equal(
        langfir.generate(model, vector, **batch(), **GREEDY, strength=0), model.generate(**batch(), **GREEDY)
    )


def test_above_one_a_clamp_aims_further_and_stays_stable():
    beyond = readings_after_the_last_layer(tiny_backbone(), DE, strength=4)[-1, :, -1]
    assert_close(beyond, torch.full((2, 2), 3 * 0.5), atol=1e-4, rtol=0)  # Three times the mean of the two rows.


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: tiny_backbone(num_hidden_layers=3), {}, "model of 2 layers, but this one has 3"),
        (lambda: tiny_backbone(hidden_size=16), {}, "width 32"),
        (tiny_backbone, {"strength": -1}, "0 or more"),
        (tiny_backbone, {"strength": float("nan")}, "finite"),
        (tiny_backbone, {"keep_code": True}, "tokenizer="),
    ],
)
def test_what_cannot_work_is_refused_at_once(model, options, message):
    with pytest.raises(ValueError, match=message):
        DE.apply(model(), **options)


def assert_same_clamp(one, other):
    for name in ("readers", "writers", "targets", "pushes", "largest_norms"):
        assert torch.equal(getattr(one.clamp, name), getattr(other.clamp, name))
    assert (str(one), one.clamp.opening_token) == (str(other), other.clamp.opening_token)


def test_a_clamp_is_saved_pushed_and_listed_beside_other_vectors(tmp_path, hub):
    tiny_vector("es").save_pretrained(tmp_path)
    path = DE.save_pretrained(tmp_path)
    assert b'"format_version":"3"' in path.read_bytes()
    assert_same_clamp(SteeringVector.from_pretrained(tmp_path, "de"), DE)
    assert "| de | - | clamp | from 0 | 1 | - | - | - |\n| es |" in ModelCard.load(tmp_path / "README.md").text
    FR.push_to_hub("me/clamps")
    assert_same_clamp(SteeringVector.from_pretrained("me/clamps", "fr"), FR)
    with pytest.raises(ValueError, match="can only add"):
        export_gguf(DE, tmp_path / "de.gguf")


def test_a_format_3_clamp_still_opens_whole():
    vector = SteeringVector.from_pretrained(FIXTURES / "vector-v3")
    assert str(vector) == "de: clamp at layers 1-1, strength 1, against en"
    assert vector.clamp.readers.tolist() == [[[[1], [0]]], [[[0], [0.5]]]]
    assert vector.clamp.writers.tolist() == [[[[1, 0]]], [[[0, 2]]]]
    assert (vector.clamp.targets.tolist(), vector.clamp.largest_norms.tolist()) == ([[[3]], [[4]]], [50])
    assert vector.clamp.pushes.tolist() == [[[0.25, -1]]]
    assert (vector.clamp.opening_token, vector.base_model) == (7, "me/model")


def test_a_damaged_clamp_is_named(tmp_path):
    path = DE.save_pretrained(tmp_path)
    path.write_bytes(path.read_bytes().replace(b"clamp.targets", b"other.targets"))
    with pytest.raises(ValueError, match="damaged"):
        SteeringVector.from_pretrained(path)
    with pytest.raises(ValueError, match="do not fit"):
        replace(DE.clamp, targets=DE.clamp.targets[:2])
