"""A resume has the run's own settings and inputs, or is refused."""

import copy
import itertools
import json
import shutil

import datasets
import pytest
from torch.testing import assert_close

from acros.trainer import InductionArguments
from acros.trainer.checkpoints import ARGUMENTS_FILE, RECORD_FILE, RECORD_KEY, read_record
from acros.trainer.induction import packing, text_fingerprint
from acros.trainer.output_folder import starting_checkpoint
from acros_common.data import read_texts
from acros_common.data.texts import hold_out
from support import sensia
from support.callbacks import At, kill
from support.induction import TEXTS, trained_weights
from support.paths import FIXTURES
from support.tiny import tiny_acros

RESUME = {"resume_from_checkpoint": "last"}


def kill_after_a_save(folder, train=trained_weights, **options):
    with pytest.raises(KeyboardInterrupt):
        train(folder, save_steps=2, callbacks=[At(2, kill)], **options)


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    kill_after_a_save(folder)
    return folder


@pytest.mark.parametrize(
    "change",
    [
        {"lr_scheduler_type": "linear"},
        {"data_seed": 7},
        {"adam_beta2": 0.5},
        {"max_grad_norm": 0.1},
        {"optim": "sgd"},
        {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2},
        {"max_steps": 8},
        {"ignore_data_skip": True},
    ],
    ids=lambda change: next(iter(change)),
)
def test_another_setting_is_refused_by_name(killed, change):
    with pytest.raises(ValueError, match=f"with {next(iter(change))}"):
        trained_weights(killed, **change, **RESUME)


def test_another_tokenizer_is_refused(killed):
    model = tiny_acros()
    model.tokenizer = copy.deepcopy(model.tokenizer)
    model.tokenizer.add_tokens(["riverbank"])
    with pytest.raises(ValueError, match="the tokenizer changed"):
        trained_weights(killed, model=model, **RESUME)


def test_other_text_at_the_end_of_the_same_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text_fingerprint, "STREAM_LIMIT", 10)
    monkeypatch.setattr(packing, "SHUFFLE_BUFFER", 1)  # So that the run has not read that far.
    corpus = tmp_path / "corpus.txt"
    corpus.write_text("\n".join([*TEXTS, "The end."]))
    kill_after_a_save(tmp_path / "run", texts=corpus)
    corpus.write_text("\n".join([*TEXTS, "The and."]))
    with pytest.raises(ValueError, match="the training data changed"):
        trained_weights(tmp_path / "run", texts=corpus, **RESUME)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_endless_stream_resumes_and_is_checked_as_far_as_it_was_read(tmp_path, monkeypatch, workers):
    monkeypatch.setattr(text_fingerprint, "STREAM_LIMIT", 10)
    monkeypatch.setattr(text_fingerprint, "ONE_PASS_LIMIT", 10)
    monkeypatch.setattr(packing, "SHUFFLE_BUFFER", 1)

    def stream(second):
        yield from (TEXTS[0], second)
        while True:
            yield from TEXTS

    unbroken = trained_weights(tmp_path / "a", texts=stream("The bank"))
    kill_after_a_save(tmp_path / "b", texts=stream("The bank"), dataloader_num_workers=workers)
    with pytest.raises(ValueError, match="the training data changed"):
        trained_weights(tmp_path / "b", texts=stream("The mill"), **RESUME)
    assert_close(trained_weights(tmp_path / "b", texts=stream("The bank"), **RESUME), unbroken, rtol=0, atol=0)


class Rereadable:
    """A stream without a length, as a Hub data set is."""

    def __init__(self, texts):
        self.texts = texts

    def __iter__(self):
        return iter(self.texts)


@pytest.mark.parametrize("stream", [iter, Rereadable])
def test_a_stream_that_changed_far_past_its_start_is_refused(tmp_path, stream):
    start = TEXTS * (5_000_000 // len("".join(TEXTS)))
    unbroken = trained_weights(tmp_path / "a", texts=stream([*start, "The end."]))
    kill_after_a_save(tmp_path / "b", texts=stream([*start, "The end."]))
    for end in (["The and."], [], ["The end.", "And more."]):
        with pytest.raises(ValueError, match="the training data changed"):
            trained_weights(tmp_path / "b", texts=stream(start + end), **RESUME)
    resumed = trained_weights(tmp_path / "b", texts=stream([*start, "The end."]), **RESUME)
    assert_close(resumed, unbroken, rtol=0, atol=0)


def test_an_endless_stream_is_read_only_to_its_start_until_a_checkpoint_and_then_for_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(text_fingerprint, "READING_SECONDS", 0.01)
    numbers = itertools.count()
    texts = read_texts(f"Line {number}." for number in numbers)
    fingerprint = text_fingerprint.StreamFingerprint(texts, 70, InductionArguments(str(tmp_path)))
    assert repr(numbers) == "count(10)"
    fingerprint.read_on()
    assert 70 < fingerprint.limit < text_fingerprint.ONE_PASS_LIMIT
    assert fingerprint.digest == text_fingerprint.text_digest(fingerprint.texts, fingerprint.limit)


def test_an_error_far_in_a_stream_spares_the_checkpoint_and_reaches_training(tmp_path):
    def failing():
        yield from TEXTS
        raise OSError("the line is down")

    fingerprint = text_fingerprint.StreamFingerprint(read_texts(failing()), 10, InductionArguments(str(tmp_path)))
    fingerprint.read_on()
    assert fingerprint.digest == text_fingerprint.text_digest(read_texts(TEXTS), fingerprint.limit)
    with pytest.raises(OSError, match="the line is down"):
        list(fingerprint.texts)


def test_only_remote_and_one_pass_sources_are_streams(tmp_path, monkeypatch):
    hub_rows = datasets.Dataset.from_dict({"text": TEXTS}).to_iterable_dataset()
    monkeypatch.setattr("acros_common.hub.stream_dataset", lambda *args, **kwargs: hub_rows)
    corpus = tmp_path / "corpus (2).txt"
    corpus.write_text("\n".join(TEXTS))
    remote = read_texts("someone/corpus", config_name="en")
    for texts in (read_texts("someone/corpus"), remote, hold_out(remote)[0], read_texts(iter(TEXTS))):
        assert text_fingerprint.is_stream(texts)
    for texts in (read_texts(corpus), hold_out(read_texts(corpus))[0], read_texts(TEXTS)):
        assert not text_fingerprint.is_stream(texts)


def test_an_adapter_is_refused_with_other_pairs_or_another_base(tmp_path):
    kill_after_a_save(tmp_path, sensia.trained_weights, backbone="lora")
    options = {"backbone": "lora", **RESUME}
    with pytest.raises(ValueError, match="the training data changed"):
        sensia.trained_weights(tmp_path, pairs=sensia.PAIRS[::-1], **options)
    other_base = tiny_acros()
    other_base.get_input_embeddings().weight.data[5, 0] += 0.01
    with pytest.raises(ValueError, match="the base model's weights changed"):
        sensia.trained_weights(tmp_path, model=other_base, **options)


def test_a_run_killed_while_finishing_still_ends_on_its_best_checkpoint(tmp_path):
    options = {"held_out": TEXTS[:2], "eval_strategy": "steps", "eval_steps": 2, "save_steps": 2}
    options |= {"load_best_model_at_end": True, "metric_for_best_model": "loss"}
    unbroken = trained_weights(tmp_path, **options)
    assert json.loads((tmp_path / "config.json").read_text())["training_runs"][0]["results"]["steps"] == 2
    assert_close(trained_weights(tmp_path, **options, **RESUME), unbroken, rtol=0, atol=0)


def test_a_version_1_record_opens_and_a_newer_one_is_refused(killed, tmp_path):
    record = read_record(FIXTURES / "checkpoint-record-v1")
    assert record.settings["lr_scheduler_type"] == "cosine"
    assert record.files.keys() == {"model.safetensors", "optimizer.pt", "rng_state.pth", "scheduler.pt"}
    assert record.fingerprints["training data"] == read_record(killed / "checkpoint-2").fingerprints["training data"]
    shutil.copytree(killed, tmp_path, dirs_exist_ok=True)
    (tmp_path / "checkpoint-2" / RECORD_FILE).write_text('{"format_version": 2}')
    with pytest.raises(ValueError, match="upgrade acros-langfir"):
        trained_weights(tmp_path, **RESUME)


TENSORS = ["model.safetensors", "optimizer.pt", "scheduler.pt", "rng_state.pth"]
NEEDED = [*TENSORS, "config.json", "trainer_state.json", ARGUMENTS_FILE]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    return folder, trained_weights(folder, save_steps=2)


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "run")


def as_release_0_1_0(checkpoint):
    (checkpoint / RECORD_FILE).unlink()
    arguments = json.loads((checkpoint / ARGUMENTS_FILE).read_text())
    del arguments[RECORD_KEY]
    (checkpoint / ARGUMENTS_FILE).write_text(json.dumps(arguments))


def remove(path):
    path.unlink()


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def check_is_named_or_passed_over(run, name):
    with pytest.raises(FileNotFoundError, match=f"checkpoint-4.{name} is (missing|damaged)"):
        starting_checkpoint(str(run), str(run / "checkpoint-4"), overwrite=False)
    with pytest.warns(UserWarning, match=f"{name} is .*resuming from checkpoint-2"):
        assert starting_checkpoint(str(run), "last", overwrite=False) == str(run / "checkpoint-2")
    shutil.rmtree(run / "checkpoint-2")
    with pytest.raises(FileNotFoundError, match=f"checkpoint-4.{name} is (missing|damaged)"):
        starting_checkpoint(str(run), "last", overwrite=False)


@pytest.mark.parametrize("harm", [remove, halve])
@pytest.mark.parametrize("name", [*NEEDED, RECORD_FILE])
def test_a_lost_or_half_written_file_is_named(run, name, harm):
    harm(run / "checkpoint-4" / name)
    check_is_named_or_passed_over(run, name)


@pytest.mark.parametrize("harm", [remove, halve])
@pytest.mark.parametrize("name", NEEDED)
def test_so_it_is_without_a_record(run, name, harm):
    as_release_0_1_0(run / "checkpoint-4")
    harm(run / "checkpoint-4" / name)
    check_is_named_or_passed_over(run, name)


@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.pt", "scheduler.pt", "config.json"])
def test_a_whole_file_of_another_step_is_named(run, name):
    shutil.copy(run / "checkpoint-2" / name, run / "checkpoint-4")
    check_is_named_or_passed_over(run, name)


def test_the_checkpoint_before_a_damaged_one_gives_the_unbroken_weights(run, finished):
    remove(run / "checkpoint-4/optimizer.pt")
    with pytest.warns(UserWarning, match="optimizer.pt is missing"):
        assert_close(trained_weights(run, resume_from_checkpoint="last"), finished[1], rtol=0, atol=0)


def test_a_checkpoint_without_a_record_resumes_with_a_warning(run, finished):
    as_release_0_1_0(run / "checkpoint-2")
    resume = {"resume_from_checkpoint": str(run / "checkpoint-2")}
    with pytest.raises(ValueError, match="adam_beta1=0.9"):
        trained_weights(run, adam_beta1=0.5, **resume)
    with pytest.warns(UserWarning, match="cannot be checked that the data"):
        assert_close(trained_weights(run, **resume), finished[1], rtol=0, atol=0)
