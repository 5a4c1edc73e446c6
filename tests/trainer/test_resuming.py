import json

import pytest
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from acros.trainer import InductionArguments
from support.callbacks import At, kill
from support.induction import trained_weights
from support.tiny import tiny_acros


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


def test_a_resumed_run_keeps_its_settings_and_takes_no_extra_step(tmp_path):
    finished = trained_weights(tmp_path)
    resume = {"resume_from_checkpoint": "last"}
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
