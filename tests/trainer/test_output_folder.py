import multiprocessing
import os
import signal

import pytest

from acros.trainer import InductionArguments
from acros.trainer.output_folder import sole_trainer_in
from support import sensia
from support.callbacks import At, kill
from support.induction import make_trainer, trained_weights


def test_a_finished_run_is_replaced_only_when_asked(tmp_path):
    trained_weights(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite_output_dir"):
        trained_weights(tmp_path)
    trained_weights(tmp_path, overwrite_output_dir=True, max_steps=2)
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-2"]


@pytest.mark.parametrize("name", ["README.md", "model.safetensors", "checkpoint-7/weights"])
def test_other_peoples_files_are_not_replaced(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match="would replace"):
        trained_weights(tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_an_overwriting_run_that_fails_at_once_loses_nothing(tmp_path):
    trained_weights(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        trained_weights(tmp_path, overwrite_output_dir=True, callbacks=[At(1, kill)])
    assert (tmp_path / "checkpoint-4/optimizer.pt").exists()


def test_a_run_that_was_overwritten_is_never_resumed(tmp_path):
    """Even with the same settings and text, and whether or not the new run has saved."""
    trained_weights(tmp_path, save_steps=2)
    with pytest.raises(KeyboardInterrupt):
        trained_weights(tmp_path, overwrite_output_dir=True, callbacks=[At(0, kill)])
    for resume in ("last", str(tmp_path / "checkpoint-2")):
        with pytest.raises(FileNotFoundError, match="a run that was overwritten"):
            trained_weights(tmp_path, resume_from_checkpoint=resume)
    with pytest.raises(KeyboardInterrupt):
        trained_weights(tmp_path, overwrite_output_dir=True, save_steps=1, callbacks=[At(1, kill)])
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-1"]
    assert InductionArguments(str(tmp_path)).starting_checkpoint("last") == str(tmp_path / "checkpoint-1")


def test_a_run_from_another_folder_overwrites_too(tmp_path):
    trained_weights(tmp_path / "a", max_steps=2, save_steps=1)
    trained_weights(tmp_path / "b")
    resume = str(tmp_path / "a/checkpoint-1")
    trained_weights(tmp_path / "b", max_steps=2, resume_from_checkpoint=resume, overwrite_output_dir=True)
    assert [path.name for path in tmp_path.glob("b/checkpoint-*")] == ["checkpoint-2"]

    make_trainer(tmp_path / "b", overwrite_output_dir=True).save_model()  # So does --init_only.
    with pytest.raises(FileNotFoundError, match="a run that was overwritten"):
        InductionArguments(str(tmp_path / "b")).starting_checkpoint("last")


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    trained_weights("~/run", max_steps=1)
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert InductionArguments("~/run").starting_checkpoint("~/run/checkpoint-1") == f"{tmp_path}/home/run/checkpoint-1"


def test_a_second_trainer_is_refused_and_the_first_goes_on(tmp_path):
    refusals = []

    def intrude(model):
        for train in (trained_weights, sensia.trained_weights):
            for options in ({}, {"overwrite_output_dir": True}, {"resume_from_checkpoint": "last"}):
                with pytest.raises(FileExistsError, match="another trainer") as refusal:
                    train(tmp_path, **options)
                refusals.append(refusal)

    trained_weights(tmp_path, save_steps=2, callbacks=[At(3, intrude)])
    assert len(refusals) == 6
    assert InductionArguments(str(tmp_path)).starting_checkpoint("last") == str(tmp_path / "checkpoint-4")


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_lock_ends_with_a_killed_process(tmp_path):
    def hold_and_die():
        with sole_trainer_in(str(tmp_path)):
            os.kill(os.getpid(), signal.SIGKILL)

    child = multiprocessing.get_context("fork").Process(target=hold_and_die)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert InductionArguments(str(tmp_path)).starting_checkpoint() is None
