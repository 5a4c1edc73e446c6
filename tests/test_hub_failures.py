"""The Hub is down, refuses a push, or gets two at once."""

import json
import re
import shlex
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import pytest
import torch
from huggingface_hub import snapshot_download

import acros.cli
import langfir.cli
from acros import AcrosForCausalLM, load_model
from acros.adapters import add_lora, write_adapter
from acros_common.data import read_texts
from acros_common.hub import repo_files
from acros_common.language_id import LanguageIdentifier
from acros_common.samples import sample_path
from langfir import SteeringVector, load_sae, train_sae
from langfir.vector.script import SPELLINGS, Repository
from support.cli import printed, refusal
from support.induction import trained_weights
from support.tiny import sentences, tiny_backbone, tiny_tokenizer, tiny_vector

OUTAGES = [503, 429, "hang up"]
TEXTS = ["The first text.", "The second text."]


@pytest.fixture(autouse=True)
def no_retries(monkeypatch):
    """Every retry begins with a pause of a second or more. A file lock's pauses are shorter."""
    sleep = time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(seconds) if seconds < 1 else pytest.fail("it retried"))


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def only_probed(hub):
    return all(request.endswith("/resolve/main/config.json") for request in hub.requests)


def command_in(message):
    return shlex.split(re.findall("`(.*?)`", message)[-1])


@pytest.mark.parametrize("outage", OUTAGES)
def test_cached_models_load_without_retries(hub, backbone_folder, acros_folder, tmp_path, outage):
    hub.repos["down/plain"] = files_in(backbone_folder)
    hub.repos["down/acros"] = files_in(acros_folder)
    AcrosForCausalLM.from_backbone("down/plain", num_senses=4).push_to_hub("down/pathway", save_backbone=False)
    write_adapter(add_lora(AcrosForCausalLM.from_pretrained("down/acros"), rank=2), tmp_path)
    hub.repos["down/adapter"] = files_in(tmp_path)
    hub.repos["down/adapter"]["acros_config.json"] = json.dumps(
        json.loads((tmp_path / "acros_config.json").read_text()) | {"training_runs": [{}]}
    ).encode()

    def logits():
        models = [load_model(f"down/{name}")[0] for name in ("plain", "acros", "pathway", "adapter")]
        models += [AcrosForCausalLM.from_backbone("down/plain"), AcrosForCausalLM.from_pretrained("down/pathway")]
        assert all(model.tokenizer is not None for model in models[1:])
        return torch.stack([model(torch.tensor([[5, 6]])).logits for model in models])

    expected = logits()
    hub.outage = outage
    hub.requests.clear()
    assert torch.equal(logits(), expected)
    assert only_probed(hub)


@pytest.mark.parametrize("outage", [*OUTAGES, "silence"])
def test_a_cached_vector_costs_one_request_though_the_repository_has_moved_on(hub, monkeypatch, outage):
    repo = f"down/vectors-{str(outage)[:4]}"
    for language in ("de", "fr"):
        tiny_vector(language).push_to_hub(repo)
        SteeringVector.from_pretrained(repo, language)
    hub.outage = outage
    hub.requests.clear()
    monkeypatch.setattr("hub_acros.WAIT_WITH_A_CACHE", 0.2)
    assert SteeringVector.from_pretrained(repo, "de").language == "de"
    assert len(hub.requests) == 1
    assert "fr.safetensors" in repo_files(repo)
    with pytest.raises(FileNotFoundError, match="es.safetensors is not cached"):
        SteeringVector.from_pretrained(repo, "es")


def test_the_vectors_script_finds_its_one_cached_language(hub):
    tiny_vector().push_to_hub("down/script")
    snapshot_download("down/script")
    hub.outage = 429
    assert Repository("down/script", {}).vector_file(None).name == "de.safetensors"


def test_a_cached_sae_and_language_identifier_load_without_retries(hub, tmp_path, language_id):
    train_sae(tiny_backbone(), tiny_tokenizer(), sentences("de", 3), tmp_path / "layer", width=64, steps=2)
    hub.repos["down/sae"] = files_in(tmp_path) | files_in(tmp_path / "layer")
    hub.repos["down/identifier"] = {"model.bin": Path(language_id).read_bytes()}
    for hub.outage in (None, 503):
        hub.requests.clear()
        assert load_sae("down/sae").layer == load_sae("down/sae", "layer").layer
        assert LanguageIdentifier("down/identifier").is_in("Das ist ein deutscher Satz.", "de")
    assert only_probed(hub)
    with pytest.raises(FileNotFoundError, match="its other is not cached"):
        load_sae("down/sae", "other")


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_data_set_that_was_downloaded_in_either_way_is_read(hub, tmp_path, outage):
    lines = "\n".join(json.dumps({"text": text}) for text in TEXTS)
    hub.repos["down/files"] = {"train.jsonl": lines.encode()}
    snapshot_download("down/files", repo_type="dataset")
    (tmp_path / "train.jsonl").write_text(lines)
    builder = datasets.load_dataset_builder("json", data_files=str(tmp_path / "train.jsonl"))
    builder.dataset_name = "rows"
    builder.config.name = builder.info.config_name = "default"
    builder.download_and_prepare(str(Path(datasets.config.HF_DATASETS_CACHE, "down___rows/default/0.0.0/abc")))

    hub.outage = outage
    hub.requests.clear()
    assert list(read_texts("down/rows")) == TEXTS
    with pytest.warns(UserWarning, match="may not be all"):
        assert list(read_texts("down/files")) == TEXTS
    with pytest.raises(FileNotFoundError, match="its test split is not cached"):
        read_texts("down/files", split="test")
    assert only_probed(hub)
    assert not datasets.config.HF_HUB_OFFLINE


@pytest.mark.parametrize("outage", OUTAGES)
def test_what_is_not_cached_takes_one_line(hub, backbone_folder, tmp_path, capsys, outage):
    hub.outage = outage
    discover = ["discover", "--model", backbone_folder, "--language", "de", "--output_dir", tmp_path]
    for main, *argv in (
        (acros.cli.main, "senses", "me/absent", "bank", "The bank"),
        (acros.cli.main, "convert", "me/absent", "--output_dir", tmp_path),
        (langfir.cli.main, "generate", "The bank", "--vectors", "me/absent"),
        (langfir.cli.main, *discover, "--data", "me/absent"),
    ):
        assert "could not reach me/absent" in refusal(main, capsys, *argv)


def test_saves_at_once_list_every_language(tmp_path):
    languages = {"de", "es", "fr", "ja", "zh"}
    with ThreadPoolExecutor(len(languages)) as pool:
        list(pool.map(lambda vector: vector.save_pretrained(tmp_path), map(tiny_vector, languages)))
    assert languages_in(files_in(tmp_path)) == [languages] * 3


def test_pushes_at_once_all_end_up_in_the_files_and_the_card(hub):
    languages = {"de", "fr", "es"}
    all_have_read = threading.Barrier(len(languages), action=hub.reset, timeout=60)
    hub.before_commit = all_have_read.wait
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda vector: vector.push_to_hub("me/at-once"), map(tiny_vector, languages)))
    assert languages_in(hub.repos["me/at-once"]) == [languages] * 3


def languages_in(files):
    """Those of the vectors' files, of the card, and of the script's spellings."""
    return [
        {Path(name).stem for name in files if name.endswith(".safetensors")},
        set(re.findall(r"^\| (\w\w) \|", files["README.md"].decode(), re.MULTILINE)),
        set(json.loads(files[SPELLINGS]).values()),
    ]


@pytest.mark.usefixtures("any_vector_will_do")
def test_the_remedy_for_a_failed_discover_works(hub, backbone_folder, tmp_path, capsys):
    folder = tmp_path / "my vectors"
    data = ["--data", sample_path("sentences.tsv"), "--text_column", "de", "--max_sentences", 12]
    argv = ["discover", "--model", backbone_folder, *data, "--language", "de", "--layer", 1, "--scale", 1]
    argv += ["--output_dir", folder, "--push_to_hub", "me/second-try"]
    hub.outage = 503
    with pytest.raises(SystemExit, match="2"):
        printed(langfir.cli.main, capsys, *argv)
    remedy = command_in(capsys.readouterr().err.splitlines()[-1])
    hub.outage = None
    assert command_in(refusal(langfir.cli.main, capsys, *argv)) == remedy
    assert "pushed" in printed(langfir.cli.main, capsys, *remedy[1:])
    assert torch.equal(*(SteeringVector.from_pretrained(source).direction for source in (folder, "me/second-try")))


@pytest.mark.filterwarnings("ignore:could not push")
def test_the_remedy_for_a_runs_failed_push_works(hub, tmp_path):
    folder = tmp_path / "Ann's run"
    hub.refuse_commits = True
    with pytest.raises(OSError, match="could not push") as failure:
        trained_weights(folder, push_to_hub=True, hub_model_id="me/later", save_steps=2)
    hub.refuse_commits = False
    program, *arguments = command_in(str(failure.value))
    subprocess.run([Path(sys.executable).with_name(program), *arguments], check=True)
    assert hub.repos["me/later"]["model.safetensors"] == (folder / "model.safetensors").read_bytes()
    assert {name.rpartition(".")[2] for name in hub.repos["me/later"]} == {"json", "md", "py", "safetensors"}


def test_a_data_set_of_which_a_shard_is_not_cached_is_refused(hub):
    hub.repos["down/half"] = {"train-00000-of-00002.jsonl": json.dumps({"text": TEXTS[0]}).encode()}
    snapshot_download("down/half", repo_type="dataset")
    hub.outage = 503
    with pytest.raises(FileNotFoundError, match="beyond 1 of its 2 files"):
        read_texts("down/half")
