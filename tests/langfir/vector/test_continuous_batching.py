"""`generate_batch` under a vector gives what `generate` gives."""

import gc
import threading

import pytest
import torch
import transformers
from transformers import GenerationConfig

import langfir
from support.tiny import random_ids, tiny_backbone, tiny_clamp, tiny_vector

OPENING = 41
NEW_TOKENS = 6
LONG = random_ids(19).tolist()
# The longest is read in pieces, and one is the start of another, which would share its blocks.
PROMPTS = [[3, 4, OPENING], [7], LONG[:8], LONG, [6, 7]]
CLAMP = tiny_clamp(opening_token=OPENING)


@pytest.fixture(autouse=True)
def no_collection(monkeypatch):
    """A manager collects garbage when it starts and stops, which takes longer than all else here."""
    monkeypatch.setattr(gc, "collect", lambda: 0)


class Backticks:
    """A tokenizer in which every second token opens or closes a span of code."""

    def decode(self, ids):
        return "`a" if ids[0] % 2 else "a"


def settings(num_blocks=64, **options):
    config = GenerationConfig(max_new_tokens=NEW_TOKENS, eos_token_id=-1, pad_token_id=0, do_sample=False)
    sizes = {"num_blocks": num_blocks, "max_batch_tokens": 12, "block_size": 4}
    if hasattr(transformers, "ContinuousBatchingConfig"):
        batching = transformers.ContinuousBatchingConfig(**sizes, **options)
        return {"generation_config": config, "continuous_batching_config": batching}
    if options:
        pytest.skip("this release of Transformers has no such setting")
    vars(config).update(sizes)
    return {"generation_config": config}


def in_turn(model):
    options = {"max_new_tokens": NEW_TOKENS, "eos_token_id": 10**6}
    return [model.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist() for prompt in PROMPTS]


def batched(model, **options):
    attention = model.config._attn_implementation
    results = model.generate_batch(PROMPTS, **settings(**options), progress_bar=False).values()
    model.set_attn_implementation(attention)  # Early releases leave it paged.
    answers = {tuple(result.prompt_ids): result.generated_tokens for result in results}
    return [answers[tuple(prompt)] for prompt in PROMPTS]


@pytest.mark.parametrize(
    ("vector", "options"),
    [
        (tiny_vector(), {}),
        (tiny_vector(), {"positions": "all"}),
        (CLAMP, {}),
        (CLAMP, {"guard": False, "keep_code": True, "tokenizer": Backticks()}),
    ],
)
def test_each_request_is_steered_at_its_own_step(vector, options):
    model = tiny_backbone()
    with vector.apply(model, **options):
        expected = in_turn(model)
        assert batched(model) == expected
    assert batched(model) == in_turn(model) != expected


def test_a_request_that_is_put_back_for_lack_of_memory_keeps_its_steps():
    model = tiny_backbone()
    with CLAMP.apply(model):
        assert batched(model, num_blocks=8, safety_margin=0.0) == in_turn(model)


def test_a_compiled_manager_pads_its_passes_and_is_steered():
    model = tiny_backbone()
    compiled = transformers.CompileConfig(backend="eager", mode=None)
    with CLAMP.apply(model):
        assert batched(model, varlen_compile_config=compiled) == in_turn(model)


def test_a_manager_that_was_running_before_the_block_is_steered():
    model = tiny_backbone()
    with CLAMP.apply(model):
        expected = in_turn(model)[0]
    with (
        model.continuous_batching_context_manager(**settings(allow_block_sharing=False)) as manager,
        CLAMP.apply(model),
    ):
        manager.add_request(PROMPTS[0], max_new_tokens=NEW_TOKENS)
        assert manager.get_result(timeout=30).generated_tokens == expected
    with (
        model.continuous_batching_context_manager(**settings()),
        pytest.raises(ValueError, match="allow_block_sharing"),
    ):
        CLAMP.apply(model).__enter__()


@pytest.mark.skipif(transformers.__version__.startswith("5.0."), reason="it keeps no manager")
def test_a_manager_that_was_kept_from_an_earlier_call_forgets_its_unsteered_prefixes():
    model = tiny_backbone()
    model.generate_batch([LONG], **settings(), persistent_manager=True)
    with CLAMP.apply(model, "all"):
        assert batched(model) == in_turn(model)


def test_a_manager_that_replays_cuda_graphs_is_refused():
    model = tiny_backbone()
    with model.continuous_batching_context_manager(**settings()) as manager:
        manager.use_cuda_graph = True
        with pytest.raises(ValueError, match="continuous batching.*use_cuda_graph"), CLAMP.apply(model):
            pass


def test_requests_that_outlast_the_block_are_an_error():
    model = tiny_backbone()
    may_go_on = threading.Event()
    model.register_forward_pre_hook(lambda *_: may_go_on.wait(30) and None)
    with pytest.raises(ValueError, match="unfinished requests"), CLAMP.apply(model):
        manager = model.init_continuous_batching(**settings())
        manager.start()
        manager.add_request(PROMPTS[0], max_new_tokens=1)
    may_go_on.set()
    manager.stop()


def test_a_per_call_vector_refuses_the_paged_cache():
    with pytest.raises(ValueError, match="generate_batch"):
        langfir.generate(tiny_backbone(), CLAMP, random_ids(1, 3), cache_implementation="paged")
