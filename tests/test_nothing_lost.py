"""Full disks, kills, refused pushes and a lost network."""

import json
import multiprocessing
import os
import shutil
import signal
from contextlib import contextmanager
from functools import partial

import pytest
import torch
from safetensors import SafetensorError
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Trainer

import acros.cli
import langfir
import langfir.cli
from acros import AcrosForCausalLM
from acros.adapters import config_file
from acros.loading import load_model
from acros.trainer import InductionArguments, InductionTrainer, SensiaArguments, SensiaTrainer
from acros.trainer.checkpoints import last_whole_checkpoint, saved_config, saved_run
from acros_common.results import Result
from support.cli import refusal
from support.tiny import prose, sentences, tiny_acros, tiny_backbone, tiny_tokenizer, tiny_vector

resource = pytest.importorskip("resource")


@contextmanager
def disk_full_after(size):
    """No file can grow past `size` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with pytest.raises((OSError, SafetensorError)) as failure:
            yield failure
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def induce(folder, model=None, **options):
    args = InductionArguments(str(folder), max_length=16, max_steps=2, disable_tqdm=True, **options)
    InductionTrainer(model or tiny_acros(), args, train_dataset=prose()).train()


def adapt(folder, backbone="lora", **options):
    args = SensiaArguments(str(folder), max_steps=2, backbone=backbone, lora_rank=32, disable_tqdm=True, **options)
    pairs = [(a[:30], b[:30]) for a, b in zip(sentences("en"), sentences("id"), strict=True)]
    SensiaTrainer(tiny_acros(), args, train_dataset=pairs).train()


@pytest.mark.parametrize("shards", ["50GB", "100KB"])
def test_a_full_disk_leaves_the_previous_model(tmp_path, shards):
    tiny_acros().save_pretrained(tmp_path, max_shard_size=shards)
    before = contents(tmp_path)
    newer = tiny_acros("neox", num_senses=8)
    with disk_full_after(60_000):
        newer.save_pretrained(tmp_path)
    assert contents(tmp_path) == before
    newer.save_pretrained(tmp_path, max_shard_size="200KB")
    assert_close(AutoModelForCausalLM.from_pretrained(tmp_path).state_dict(), newer.state_dict())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_leaves_the_previous_model(tmp_path, monkeypatch):
    older, newer = tiny_acros(), tiny_acros("neox")
    older.save_pretrained(tmp_path)
    child = multiprocessing.get_context("fork").Process(target=newer.save_pretrained, args=[tmp_path])
    with monkeypatch.context() as patch:
        patch.setattr("saving_acros.render_card", lambda config: os.kill(os.getpid(), signal.SIGKILL))
        child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert_close(AutoModelForCausalLM.from_pretrained(tmp_path).state_dict(), older.state_dict())


@pytest.mark.parametrize(("run", "options"), [(induce, {}), (induce, {"save_strategy": "no"}), (adapt, {})])
def test_a_full_disk_leaves_the_run_that_was_being_overwritten(tmp_path, run, options):
    run(tmp_path)
    before = contents(tmp_path)
    with disk_full_after(60_000):
        run(tmp_path, overwrite_output_dir=True, learning_rate=0.1, **options)
    assert contents(tmp_path) == before


def test_a_disk_that_fills_at_the_optimizers_state_leaves_the_checkpoint(tmp_path, monkeypatch):
    induce(tmp_path)
    before = contents(tmp_path)

    def full(*args):
        raise RuntimeError("PytorchStreamWriter failed writing file")

    monkeypatch.setattr(torch, "save", full)
    with pytest.raises(OSError, match="free some space"):
        induce(tmp_path, overwrite_output_dir=True, learning_rate=0.1)
    assert contents(tmp_path) == before


def test_a_disk_that_fills_at_the_tokenizer_is_one_line(tmp_path):
    with disk_full_after(2_000) as failure:
        induce(tmp_path)
    assert failure.match("could not write .*checkpoint-2.*free some space")


def test_an_interrupt_after_a_checkpoint_is_written_leaves_it(tmp_path, monkeypatch):
    def save_and_stop(*args, save=Trainer._save_checkpoint, **kwargs):
        save(*args, **kwargs)
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "_save_checkpoint", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        induce(tmp_path, save_steps=1)
    assert last_whole_checkpoint(tmp_path) == tmp_path / "checkpoint-1"


def test_a_checkpoint_that_a_killed_save_had_set_aside_resumes(tmp_path):
    induce(tmp_path, save_steps=1)
    expected = (tmp_path / "model.safetensors").read_bytes()
    shutil.rmtree(tmp_path / "checkpoint-2")
    (tmp_path / "checkpoint-1").rename(tmp_path / "_replaced-checkpoint-1")
    (tmp_path / "checkpoint-1").mkdir()
    (tmp_path / "model.safetensors").unlink()
    induce(tmp_path, save_steps=1, resume_from_checkpoint="last")
    assert (tmp_path / "model.safetensors").read_bytes() == expected


def induce_afresh(folder, **options):
    model = AcrosForCausalLM.from_backbone(tiny_backbone(), num_senses=4)
    model.tokenizer = tiny_tokenizer()
    induce(folder, model, **options)


@pytest.mark.parametrize(
    ("run", "name", "was"),
    [
        (induce_afresh, "min_gate", None),
        (adapt, "lm_weight", 1.0),
        (partial(adapt, backbone="full"), "guide_weight", 0.0),
        (adapt, "source_lm_weight", 0.0),
    ],
)
def test_a_run_from_before_a_setting_existed_resumes_without_it(tmp_path, run, name, was):
    run(tmp_path, save_steps=1)
    assert saved_run(tmp_path)["settings"][name] != was
    earlier = tmp_path / "checkpoint-1"
    config = saved_config(earlier)
    del config["training_runs"][-1]["settings"][name]
    config_file(earlier).write_text(json.dumps(config))
    run(tmp_path, resume_from_checkpoint=str(earlier))
    assert saved_run(tmp_path)["settings"][name] == was


def test_a_full_disk_leaves_the_previous_vector_result_and_sae(tmp_path, tokenizer):
    def train_sae(seed):
        options = {"width": 64, "steps": 2, "seed": seed, "overwrite": True}
        langfir.train_sae(tiny_backbone(), tokenizer, sentences("de", 3), tmp_path / "sae", **options)

    def save_result(seed):
        Result("task", {}, [{"id": seed}] * 200).save(tmp_path / "result.json")

    for save, room in (
        (lambda seed: tiny_vector(seed=seed).save_pretrained(tmp_path), 99),
        (save_result, 99),
        (train_sae, 9000),
    ):
        save(0)
        before = contents(tmp_path)
        with disk_full_after(room):
            save(1)
        assert contents(tmp_path) == before


def test_a_refused_push_leaves_the_files_and_says_how_to_retry(tmp_path, hub):
    hub.refuse_commits = True
    with pytest.raises(OSError, match="push again.*saved in"):
        tiny_acros().save_pretrained(tmp_path / "model", push_to_hub=True, repo_id="me/refused")
    with pytest.raises(OSError, match="acros push me/refused"), pytest.warns(UserWarning, match="the run goes on"):
        induce(tmp_path / "run", push_to_hub=True, hub_model_id="me/refused", save_steps=1)
    assert all(isinstance(load_model(str(tmp_path / name))[1], PreTrainedTokenizerFast) for name in ("model", "run"))
    hub.refuse_commits = False
    model = tiny_acros()
    model.save_pretrained(tmp_path / "model", state_dict=model.state_dict(), push_to_hub=True, repo_id="me/accepted")
    assert hub.repos["me/accepted"] == {str(name): data for name, data in contents(tmp_path / "model").items()}


def test_without_the_network_what_is_cached_works_and_the_rest_is_named(hub, monkeypatch, capsys):
    tiny_acros().push_to_hub("me/cached")
    tiny_vector().push_to_hub("me/cached-vector")
    load_model("me/cached")
    langfir.SteeringVector.from_pretrained("me/cached-vector")
    monkeypatch.setattr(hub, "verify_request", lambda *request: False)  # It hangs up on everyone.
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    assert load_model("me/cached")[0].config.num_senses == 4
    assert langfir.SteeringVector.from_pretrained("me/cached-vector").language == "de"
    for main, *argv in (
        (acros.cli.main, "senses", "me/absent", "bank", "The bank"),
        (langfir.cli.main, "generate", "The bank", "--vectors", "me/absent"),
        (langfir.cli.main, "generate", "The bank", "--vectors", "me/absent", "--language", "de"),
        (langfir.cli.main, "benchmark", "--model", "me/cached", "--data", "me/absent"),
    ):
        assert "could not reach me/absent" in refusal(main, capsys, *argv)
