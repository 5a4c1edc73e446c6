"""A vector's block and an edit's warn about what their hooks do not reach."""

import threading
import warnings

import pytest
import torch

import acros
from acros_common.models import block_warnings
from support.tiny import tiny_acros, tiny_vector

PROMPT = "The river bank was near"
TIMEOUT = 30


@pytest.fixture(scope="module")
def model():
    return tiny_acros()


@pytest.fixture(scope="module")
def options(model):
    return {**model.tokenizer(PROMPT, return_tensors="pt"), "max_new_tokens": 2, "min_new_tokens": 2}


@pytest.fixture(scope="module", params=["langfir", "acros"])
def product(request):
    return request.param


@pytest.fixture(scope="module")
def change(model, product):
    return tiny_vector() if product == "langfir" else acros.choose_edit(model, model.tokenizer, PROMPT, "bank", ["of"])


def test_a_thread_that_is_still_generating(model, options, change, product, monkeypatch):
    monkeypatch.setattr(block_warnings, "GRACE_SECONDS", 0)
    has_begun, may_go_on = threading.Event(), threading.Event()

    def pause(ids, scores):
        has_begun.set()
        may_go_on.wait(TIMEOUT)
        return scores

    with pytest.warns(UserWarning, match=f"{product}.generate") as said, change.apply(model):
        thread = threading.Thread(target=model.generate, kwargs={**options, "logits_processor": [pause]})
        thread.start()
        has_begun.wait(TIMEOUT)
    may_go_on.set()
    thread.join()
    assert said[0].filename == __file__


def test_a_thread_that_has_not_reached_the_model(model, change, product):
    may_go_on = threading.Event()
    with pytest.warns(UserWarning, match=f"{product}.generate"), change.apply(model):
        threading.Thread(target=may_go_on.wait, args=[TIMEOUT]).start()
    may_go_on.set()


def test_a_call_that_a_pool_gets_to_late(model, options, change, product):
    with change.apply(model):
        queued = model.generate
    with pytest.warns(UserWarning, match=f"{product}.generate"):
        assert torch.equal(queued(**options), model.generate(**options))


def test_a_thread_that_has_streamed_all_its_text_gives_no_warning(model, options, change):
    has_ended = threading.Event()

    class Streamer:
        def put(self, ids):
            pass

        def end(self):
            has_ended.set()
            threading.Event().wait(0.02)

    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        with change.apply(model):
            threading.Thread(target=model.generate, kwargs={**options, "streamer": Streamer()}).start()
            has_ended.wait(TIMEOUT)
    assert not said


def test_saving_inside_the_block(model, change, product, tmp_path):
    way = {"langfir": "langfir export --format merged", "acros": "apply the edit again"}[product]
    with pytest.warns(UserWarning, match=way) as said, change.apply(model):
        model.save_pretrained(tmp_path)
    assert [warning.filename for warning in said] == [__file__]
    assert (tmp_path / "model.safetensors").exists()
