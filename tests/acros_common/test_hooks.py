"""Every kind of edit, under every way of generating, gives the plain way's logits or a refusal by name."""

import asyncio
import contextlib
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import torch
import transformers
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForCausalLM

import acros
import langfir
from acros_common.hooks import Hook, attach
from langfir.activations.residuals import read_positions
from langfir.analysis.ablation import ablate
from support.tiny import (
    GROUPED,
    VOCABULARY,
    random_ids,
    tiny_acros,
    tiny_backbone,
    tiny_clamp,
    tiny_tokenizer,
    tiny_vector,
)

PROMPT = "On the old mill and there was the"  # "there" starts with the edited word's token.
IDS = tiny_tokenizer()(PROMPT, return_tensors="pt").input_ids
NEW = 5
OPTIONS = {"max_new_tokens": NEW, "eos_token_id": 10**6, "output_logits": True, "return_dict_in_generate": True}
TIMEOUT = 30


class Case(NamedTuple):
    model: object
    block: object  # returns the `with` block of the edit


def of_vector(vector, **options):
    model = tiny_backbone()
    return Case(model, lambda: vector.apply(model, **options))


def word_edit():
    model = tiny_backbone()
    edit = acros.read_as(model, tiny_tokenizer(), "the", "flow of water", strength=3)
    return Case(model, lambda: edit.apply(model))


def sense_edit():
    model = tiny_acros()
    edit = acros.choose_edit(model, model.tokenizer, PROMPT, "mill", ["of"], 0.5)
    return Case(model, lambda: edit.apply(model))


def ablation():
    model = tiny_backbone()
    hook = Hook(model.model.layers[0], lambda hidden, _: ablate(torch.eye(8, 32), 1e4, hidden))
    return Case(model, lambda: attach(model, [hook], shared=True))


EDITS = {
    "add": lambda: of_vector(tiny_vector()),
    "add everywhere": lambda: of_vector(tiny_vector(), positions="all"),
    "gate": lambda: of_vector(tiny_vector(operator="gate", gate=torch.eye(4, 33))),
    "overwrite": lambda: of_vector(tiny_vector(operator="overwrite")),
    "clamp": lambda: of_vector(tiny_clamp(opening_token=int(IDS[0, -1]))),
    "word edit": word_edit,
    "sense edit": sense_edit,
    "ablation": ablation,
}


def logits_of(generate, *inputs, **options):
    """(new tokens, vocabulary), of the batch's last row."""
    return torch.stack(generate(*(inputs or [IDS]), **{**OPTIONS, **options}).logits)[:, -1]


def with_options(**options):
    def way(case):
        with case.block():
            return logits_of(case.model.generate, **options)

    return way


def along_the_plain_way(**options):
    """Beams and samples would go their own ways, so they are held to the plain way's tokens."""

    def way(case):
        tokens = with_options()(case).argmax(-1).tolist()
        held = {"prefix_allowed_tokens_fn": lambda _, ids: [tokens[len(ids) - IDS.shape[1]]]}
        with case.block():
            return torch.stack(case.model.generate(IDS, **OPTIONS, **held, **options).logits)[:, 0]

    return way


def padded(case):
    ids = torch.cat([torch.cat([IDS, IDS[:, :2]], 1), torch.cat([0 * IDS[:, :2], IDS], 1)])
    with case.block():
        return logits_of(case.model.generate, ids, attention_mask=(ids != 0).long())


def assisted(case):
    draft = tiny_backbone(seed=1)
    return with_options(assistant_model=draft)(case)


def from_embeddings(case):
    embeddings = case.model.get_input_embeddings()(IDS)
    return with_options(inputs_embeds=embeddings)(case)


def paged(case):
    config = transformers.GenerationConfig(max_new_tokens=NEW, eos_token_id=-1, pad_token_id=0, do_sample=False)
    batching = transformers.ContinuousBatchingConfig(num_blocks=16, max_batch_tokens=3, block_size=4)
    with case.block():
        results = case.model.generate_batch(
            IDS.tolist(), config, continuous_batching_config=batching, progress_bar=False
        )
    return next(iter(results.values())).generated_tokens


def in_a_thread(case):
    with case.block(), ThreadPoolExecutor(1) as pool:
        return pool.submit(logits_of, case.model.generate).result()


def in_a_thread_that_starts_after_the_block(case):
    with case.block():
        generate = case.model.generate
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(logits_of, generate).result()


def in_a_thread_that_outlasts_the_block(case):
    has_begun, has_ended = threading.Event(), threading.Event()

    def pause(ids, scores):
        has_begun.set()
        has_ended.wait(TIMEOUT)
        return scores

    with ThreadPoolExecutor(1) as pool:
        with case.block():
            future = pool.submit(logits_of, case.model.generate, logits_processor=[pause])
            has_begun.wait(TIMEOUT)
        has_ended.set()
        return future.result()


def looked_up_before_the_block(case):
    generate = case.model.generate
    with case.block():
        logits_of(generate)
        return logits_of(generate)


def beside_other_tasks(case):
    async def request(block):
        with block:
            await asyncio.sleep(0)
            direct, threaded = logits_of(case.model.generate), await asyncio.to_thread(logits_of, case.model.generate)
            assert_close(direct, threaded)
            return direct

    async def serve():
        blocks = [case.block(), tiny_vector(seed=7).apply(case.model), case.block()]
        return await asyncio.gather(*map(request, blocks))

    return asyncio.run(serve())[0]


def compiled(case):
    case.model.compile(backend="eager")
    try:
        return with_options()(case)
    finally:
        case.model._compiled_call_impl = None


WAYS = {
    "no cache": with_options(use_cache=False),
    "static cache": with_options(cache_implementation="static"),
    **{f"chunks of {size}": with_options(prefill_chunk_size=size) for size in (1, 4)},
    "prompt lookup": with_options(prompt_lookup_num_tokens=2),
    "beams": along_the_plain_way(num_beams=2),
    "samples": along_the_plain_way(do_sample=True, num_return_sequences=2),
    **{
        way.__name__.replace("_", " "): way
        for way in (
            *(padded, assisted, from_embeddings, paged, compiled, looked_up_before_the_block, beside_other_tasks),
            *(in_a_thread, in_a_thread_that_starts_after_the_block, in_a_thread_that_outlasts_the_block),
        )
    },
}
REFUSALS = {
    ("word edit", "from embeddings"): "inputs_embeds",
    ("sense edit", "paged"): "continuous batching",
}


@pytest.fixture(scope="module", params=EDITS)
def named_case(request):
    case = EDITS[request.param]()
    return request.param, case, with_options()(case), logits_of(case.model.generate)


def state_of(model):
    return [set(vars(module)) - {"_cache", "_compiled_call_impl"} for module in model.modules()]


@pytest.mark.parametrize("way", WAYS)
def test_an_edit_holds_or_is_refused(named_case, way, monkeypatch):
    monkeypatch.setattr(gc, "collect", lambda: 0)  # A batching manager's takes longer than all else here.
    name, case, expected, unedited = named_case
    assert not torch.allclose(expected, unedited, atol=1e-3)
    if (name, way) in REFUSALS:
        with pytest.raises((ValueError, NotImplementedError), match=REFUSALS[name, way]):
            WAYS[way](case)
    elif way == "paged":
        assert paged(case) == expected.argmax(-1).tolist()
    else:
        assert_close(WAYS[way](case), expected, atol=3e-4, rtol=1e-4)
    assert_close(logits_of(case.model.generate), unedited)
    assert not any(names & {"forward", "generate"} for names in state_of(case.model))


def test_a_block_never_reaches_a_call_that_is_not_its_own(named_case):
    _, case, _, unedited = named_case

    async def hold():
        with case.block():
            await asyncio.sleep(0)

    async def other_task():
        with ThreadPoolExecutor(1) as pool:
            per_call = pool.submit(
                logits_of, lambda *args, **kwargs: langfir.generate(case.model, None, *args, **kwargs)
            )
            return logits_of(case.model.generate), per_call.result()

    async def serve():
        return await asyncio.gather(hold(), other_task())

    with case.block():
        late = case.model.generate
    for logits in (*asyncio.run(serve())[1], logits_of(late)):
        assert_close(logits, unedited)


def test_a_call_that_was_running_before_the_block_is_left_alone(named_case):
    _, case, _, unedited = named_case
    has_begun, has_opened = threading.Event(), threading.Event()

    def pause(ids, scores):
        has_begun.set()
        has_opened.wait(TIMEOUT)
        return scores

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(logits_of, case.model.generate, logits_processor=[pause])
        has_begun.wait(TIMEOUT)
        with case.block():
            has_opened.set()
            assert_close(future.result(), unedited)


def test_a_thread_that_could_be_either_blocks_is_refused():
    model = tiny_backbone()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second, tiny_vector().apply(model):
        other = contextlib.ExitStack()
        first.submit(other.enter_context, tiny_vector("fr").apply(model)).result()
        with pytest.raises(ValueError, match="several .* blocks.*langfir.generate"):
            second.submit(logits_of, model.generate).result()
        first.submit(other.close).result()


@pytest.mark.parametrize("job", ["recording", "export"])
@pytest.mark.usefixtures("any_export_will_do")
def test_our_own_work_neither_disturbs_another_thread_nor_sees_it(job, tmp_path):
    model = tiny_backbone()
    expected = logits_of(model.generate)
    meanwhile = []

    def work(name):
        if job == "recording":
            return read_positions(model, IDS.tolist(), [[True] * IDS.shape[1]], [0, 1]).states
        return langfir.export_lora(model, tiny_tokenizer(), tiny_vector(), tmp_path / name, examples=8).kl

    def answer_elsewhere(*_):
        is_hooked = any("forward" in vars(module) for module in model.modules())
        if threading.current_thread() is threading.main_thread() and is_hooked:
            meanwhile.append(pool.submit(logits_of, model.generate).result())

    alone = work("alone")
    with ThreadPoolExecutor(1) as pool, model.model.layers[0].register_forward_hook(answer_elsewhere):
        assert_close(work("beside"), alone)
    assert meanwhile and all(torch.equal(logits, expected) for logits in meanwhile)


def test_layers_that_get_only_the_last_states_are_steered():
    shape = {**GROUPED, "num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
    sizes = {"vocab_size": VOCABULARY, "vocab_size_per_layer_input": VOCABULARY, "hidden_size_per_layer_input": 8}
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model("gemma4_text", num_kv_shared_layers=2, **shape, **sizes)
    )
    with tiny_clamp(layer=2).apply(model.eval()):
        assert_close(
            *(logits_of(model.generate, random_ids(1, 9), logits_to_keep=kept) for kept in (0, 1)), atol=3e-4, rtol=1e-4
        )


def test_saving_inside_a_block_warns(named_case, tmp_path):
    _, case, _, _ = named_case
    with pytest.warns(UserWarning, match="without its edits") as said, case.block():
        case.model.save_pretrained(tmp_path)
    assert [warning.filename for warning in said] == [__file__]
