import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from peft import PromptTuningConfig, get_peft_model
from torch.nn.attention.flex_attention import create_block_mask
from torch.testing import assert_close
from transformers import (
    AutoModelForCausalLM,
    Gemma3Config,
    Gemma3ForConditionalGeneration,
    MambaConfig,
    TextIteratorStreamer,
    pipeline,
)

import langfir
from acros_common.passes import PassReader
from support.tiny import (
    FAMILIES,
    random_ids,
    tiny_acros,
    tiny_backbone,
    tiny_clamp,
    tiny_tokenizer,
    tiny_vector,
    with_lora,
)

GREEDY = {"max_new_tokens": 8, "min_new_tokens": 8, "do_sample": False}
DE, FR = tiny_vector(), tiny_vector("fr", seed=1, layer=1)


MODELS = {
    **{name: lambda name=name: tiny_backbone(name) for name in FAMILIES},
    "acros": tiny_acros,
    "lora": lambda: with_lora(tiny_backbone()),
}


def batch(rows=1, length=6, seed=0):
    ids = random_ids(rows, length, seed=seed)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def state_of(model):
    return [(set(vars(m)), len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()]


@pytest.mark.parametrize(("positions", "changed"), [("last", [[0, 0, 0, 1], [0, 1, 0, 0]]), ("all", [[1] * 4] * 2)])
def test_exactly_scale_times_unit_direction_is_added_to_the_blocks_output(positions, changed):
    model, inputs = tiny_backbone(), batch(2, 4)
    inputs["attention_mask"][1, 2:] = 0
    seen = []
    model.model.layers[1].register_forward_pre_hook(lambda block, args: seen.append(args[0]))
    model(**inputs)
    with langfir.SteeringVector(torch.full((32,), 3.0), layer=0, scale=5.0, language="de").apply(model, positions):
        model(**inputs)
    assert_close(seen[1] - seen[0], torch.tensor(changed)[..., None] * torch.full((32,), 5 / 32**0.5))


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(("positions", "beams"), [("last", 1), ("last", 2), ("all", 1)])
def test_the_first_token_is_steered_and_the_cache_changes_nothing(kind, positions, beams):
    model = MODELS[kind]()
    options = {**batch(2), **GREEDY, "num_beams": beams, "output_logits": True, "return_dict_in_generate": True}
    plain = model.generate(**options)
    with DE.apply(model, positions):
        cached, uncached = (model.generate(**options, use_cache=flag) for flag in (True, False))
    assert (cached.logits[0] - plain.logits[0]).abs().max() > 0.01
    assert_close(cached.logits, uncached.logits, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("beams", [1, 3])
def test_each_row_of_a_padded_batch_has_its_own_language(beams):
    model, inputs, vectors = tiny_backbone(), batch(4), [DE, None, FR, DE]
    inputs["attention_mask"][2, :3] = 0
    together = langfir.generate(model, vectors, **inputs, **GREEDY, num_beams=beams)
    for row, vector in enumerate(vectors):
        ids = inputs["input_ids"][row, inputs["attention_mask"][row].bool()][None]
        assert torch.equal(together[row, -8:], langfir.generate(model, vector, ids, **GREEDY, num_beams=beams)[0, -8:])


@pytest.mark.parametrize("kind", ["llama", "acros"])
def test_threads_give_what_they_give_in_turn(kind):
    model, vectors = MODELS[kind](), [DE, FR, None] * 4
    before = state_of(model)

    def work(index):
        return langfir.generate(model, vectors[index], **batch(length=3 + index), **GREEDY, use_cache=index % 2 == 0)

    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(work, range(12))), [work(index) for index in range(12)])
    assert state_of(model) == before


def test_pipeline_chat_template_and_a_streamers_thread_are_steered():
    model, prompt = tiny_backbone(), "The bank"
    tokenizer = tiny_tokenizer(chat_template="{{ messages[0].content }} said:", clean_up_tokenization_spaces=False)
    plain, steered = langfir.continue_texts(model, tokenizer, [prompt] * 2, [None, DE], chat=True, **GREEDY)
    assert plain != steered
    streamer = TextIteratorStreamer(tokenizer, skip_prompt=True, timeout=30)
    inputs = tokenizer(f"{prompt} said:", return_tensors="pt")
    with DE.apply(model):
        (answer,) = pipeline("text-generation", model, tokenizer=tokenizer)(
            [{"role": "user", "content": prompt}], **GREEDY
        )
        threading.Thread(target=model.generate, kwargs={**inputs, **GREEDY, "streamer": streamer}).start()
        assert "".join(streamer) == steered
    assert answer["generated_text"][-1]["content"] == steered


def test_bfloat16_stays_bfloat16():
    model, inputs = tiny_backbone(), batch()
    with DE.apply(model):
        expected = model(**inputs).logits
        logits = model.to(torch.bfloat16)(**inputs).logits
    assert logits.dtype == torch.bfloat16 and (logits - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ([DE, tiny_vector(layer=40)], "layer=40, but this model has 2 layers; use 0-1"),
        ([DE, langfir.SteeringVector(torch.ones(8), 0, 1, "de")], "width 8"),
        ([DE], "1 vectors for 2 rows"),
    ],
)
def test_what_cannot_fit_is_refused_and_leaves_no_hook(vectors, message):
    model = tiny_backbone()
    before = state_of(model)
    with pytest.raises(ValueError, match=message):
        langfir.generate(model, vectors, **batch(2), **GREEDY)
    assert state_of(model) == before


def test_after_an_exception_the_model_is_as_it_was():
    model = tiny_backbone()
    before = state_of(model)
    with pytest.raises(IndexError), DE.apply(model), FR.apply(model):
        model.generate(torch.tensor([[10**6]]), **GREEDY)
    assert state_of(model) == before


def test_another_base_model_gives_a_warning(backbone_folder, recwarn):
    model = AutoModelForCausalLM.from_pretrained(backbone_folder)
    tiny_vector(base_model="someone/tiny-llama").apply(model)
    assert not recwarn
    with pytest.warns(UserWarning, match="made for someone/other, not tiny-llama"):
        tiny_vector(base_model="someone/other").apply(model)


def test_prompt_tuning_does_not_move_the_steered_position():
    model, inputs = (
        get_peft_model(tiny_backbone(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)),
        batch(),
    )
    with DE.apply(model):
        first = model.generate(**inputs, **GREEDY, output_logits=True, return_dict_in_generate=True).logits[0]
        assert_close(first, model(**inputs).logits[:, -1])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_made_while_steering_is_not_steered_and_has_its_own_weights(duplicate, recwarn):
    model, expected = tiny_backbone(), tiny_backbone(seed=1)
    with DE.apply(model):
        twin = duplicate(model)
        twin.load_state_dict(expected.state_dict())
        inside = twin.generate(**batch(), **GREEDY)
    assert torch.equal(inside, expected.generate(**batch(), **GREEDY))
    assert torch.equal(twin.generate(**batch(), **GREEDY), inside)
    assert torch.equal(*(langfir.generate(each, DE, **batch(), **GREEDY) for each in (twin, expected)))
    assert not recwarn


@pytest.mark.parametrize("negative_length", [None, 9])
@pytest.mark.parametrize("vector", [DE, tiny_clamp(opening_token=int(batch()["input_ids"][0, -1]))])
def test_guidance_is_steered_as_its_two_prompts_would_be_alone(vector, negative_length):
    model, prompt = tiny_backbone(), batch()["input_ids"]
    negative = None if negative_length is None else random_ids(1, negative_length, seed=1)
    options = {"max_new_tokens": 4, "output_scores": True, "output_logits": True, "return_dict_in_generate": True}
    guidance = {"guidance_scale": 2.0, "negative_prompt_ids": negative}
    with vector.apply(model):
        cached = model.generate(prompt, **options, **guidance)
        uncached = model.generate(prompt, **options, **guidance, use_cache=False)
        start = prompt[:, -1:] if negative is None else negative
        forced = torch.cat([start, cached.sequences[:, -4:]], dim=1)[0].tolist()
        alone = model.generate(start, **options, prefix_allowed_tokens_fn=lambda _, ids: [forced[len(ids)]])
    expected = 2 * torch.stack(cached.logits).log_softmax(-1) - torch.stack(alone.logits).log_softmax(-1)
    assert_close(torch.stack(cached.scores), expected, atol=2e-4, rtol=1e-4)
    assert_close(torch.stack(uncached.scores), expected, atol=2e-4, rtol=1e-4)


def test_a_recurrent_model_goes_through_a_clamps_stages_with_its_cache_too():
    model = AutoModelForCausalLM.from_config(MambaConfig(vocab_size=64, hidden_size=32, num_hidden_layers=2))
    options = {"max_new_tokens": 4, "min_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    with tiny_clamp().apply(model):
        cached = model.generate(random_ids(1, 5), **options)
        uncached = model.generate(random_ids(1, 5), **options, use_cache=False)
    assert_close(cached.logits, uncached.logits, atol=2e-4, rtol=1e-4)


def test_token_healing_may_shorten_the_prompt():
    model, tokenizer = tiny_backbone(), tiny_tokenizer(pad_token="<end>", bos_token="<end>")
    prompt = tokenizer("The river bank was   ", return_tensors="pt").input_ids
    options = {"max_new_tokens": 3, "token_healing": True, "output_logits": True, "return_dict_in_generate": True}
    with DE.apply(model):
        cached = model.generate(prompt, **options, tokenizer=tokenizer)
        uncached = model.generate(prompt, **options, tokenizer=tokenizer, use_cache=False)
    assert cached.sequences.shape[1] - 3 < prompt.shape[1]
    assert_close(cached.logits, uncached.logits, atol=2e-4, rtol=1e-4)


def steered_positions(model, **inputs):
    plain = model(**inputs).logits
    with FR.apply(model):  # At the last layer, so no other position feels it.
        return (model(**inputs).logits != plain).any(-1).int().tolist()


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_decoder_that_gets_a_dict_of_masks_is_steered_at_each_rows_last_token(attention):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = Gemma3Config(text_config=tiny_backbone("gemma3").config, vision_config=vision)
    model = Gemma3ForConditionalGeneration._from_config(config, attn_implementation=attention).eval()
    mask = torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0], [0, 1, 1, 0]])
    steered = steered_positions(model, input_ids=random_ids(3, 4), attention_mask=mask)
    assert steered == [[0, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0]]


def test_a_flex_attention_mask_shows_where_each_text_ends():
    is_real = torch.tensor([[True, True, True], [True, True, False]])
    mask = create_block_mask(lambda row, head, query, key: (key <= query) & is_real[row, key], 2, None, 3, 3, "cpu")
    current = PassReader().read({"input_ids": random_ids(2, 3), "attention_mask": {"full_attention": mask}}, None)
    assert (current.steps == 0).int().tolist() == [[0, 0, 1], [0, 1, 0]]


def test_each_packed_text_is_steered_at_its_last_token():
    packed = {"input_ids": random_ids(1, 5), "position_ids": torch.tensor([[0, 1, 0, 1, 2]]), "use_cache": False}
    assert steered_positions(tiny_backbone(), **packed) == [[0, 1, 0, 0, 1]]
