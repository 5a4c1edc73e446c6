"""A model that was compiled and has run is steered inside a block, and runs its graphs again afterwards."""

from contextlib import ExitStack

import pytest
import torch
from torch.testing import assert_close
from transformers import CompileConfig

import acros
import langfir
from support.tiny import random_ids, tiny_acros, tiny_backbone, tiny_vector

IDS = random_ids(1, 3)


class CountingBackend:
    """Runs graphs as they were traced, and counts the runs."""

    runs = 0

    def __call__(self, graph, example_inputs):
        def run(*args):
            self.runs += 1
            return graph(*args)

        return run


@pytest.fixture
def backend():
    with torch.no_grad():
        yield CountingBackend()
    torch.compiler.reset()


def compile_forward(model, backend):
    model.forward = torch.compile(model.forward, backend=backend, fullgraph=True)


def compile_each_block(model, backend):
    for block in model.model.layers:
        block.compile(backend=backend)


@pytest.mark.parametrize("compile_with", [compile_forward, compile_each_block])
def test_a_compiled_model_is_steered_only_inside_the_block(compile_with, backend):
    model = tiny_backbone(num_hidden_layers=1)
    with tiny_vector().apply(model):
        steered = model(IDS, use_cache=False).logits
    compile_with(model, backend)
    plain = model(IDS, use_cache=False).logits
    with tiny_vector().apply(model):
        assert_close(model(IDS, use_cache=False).logits, steered)
    runs = backend.runs
    assert_close(model(IDS, use_cache=False).logits, plain)
    assert backend.runs > runs and not torch.allclose(plain, steered)


def test_a_static_cache_that_compiles_by_itself_is_steered(backend):
    model = tiny_backbone(num_hidden_layers=1, tie_word_embeddings=False)
    config = CompileConfig(backend="eager", mode=None)
    config._compile_all_devices = True  # as on CUDA
    options = {"max_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
    static = {**options, "cache_implementation": "static", "compile_config": config}
    steered = langfir.generate(model, tiny_vector(), IDS, **options).logits
    plain = model.generate(IDS, **static).logits
    assert hasattr(model, "_compiled_call")
    assert_close(langfir.generate(model, tiny_vector(), IDS, **static).logits, steered)
    assert_close(model.generate(IDS, **static).logits, plain)


def test_an_edit_sets_compiled_code_aside(backend):
    model = tiny_acros()
    edit = acros.choose_edit(model, model.tokenizer, "The bank was", "bank", ["of"], 0.5)
    inputs = model.tokenizer("The bank was", return_tensors="pt")
    model.compile(backend=backend)
    with edit.apply(model):
        assert_close(model(**inputs).logits[0, -1], edit.logits, atol=2e-4, rtol=1e-4)
    assert backend.runs == 0


def test_blocks_may_end_in_any_order_as_those_of_threads_do(backend):
    double = torch.compile(lambda values: 2 * values, backend=backend)
    first, second = ExitStack(), ExitStack()
    first.enter_context(tiny_vector().apply(tiny_backbone()))
    second.enter_context(tiny_vector().apply(tiny_backbone()))
    first.close()
    double(IDS)
    assert backend.runs == 0
    second.close()
    double(IDS)
    assert backend.runs == 1
