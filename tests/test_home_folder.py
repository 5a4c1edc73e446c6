"""A path that starts with ~ is in the home folder, wherever it is given."""

import shutil

import pytest

from acros import AcrosForCausalLM, load_model
from acros_common.language_id import LanguageIdentifier
from acros_common.results import Result
from langfir import SteeringVector, export_lora, load_sae, train_sae
from langfir.serving.gguf_files import export_gguf
from support.tiny import sentences, tiny_backbone, tiny_tokenizer, tiny_vector


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.chdir(tmp_path)
    yield home
    assert list(tmp_path.iterdir()) == [home]


def test_vectors_and_results(home):
    assert tiny_vector().save_pretrained("~/vectors") == home / "vectors" / "de.safetensors"
    assert SteeringVector.from_pretrained("~/vectors").language == "de"
    with pytest.raises(FileExistsError):
        export_lora(tiny_backbone(), tiny_tokenizer(), tiny_vector(), "~/vectors")
    export_gguf(SteeringVector(tiny_vector().direction, 1, 1.0, "de"), "~/de.gguf")
    assert (home / "de.gguf").is_file()
    Result("task", {}, []).save("~/result.json")
    assert Result.load("~/result.json").task == "task"


def test_models(home, backbone_folder, language_id):
    shutil.copytree(backbone_folder, home / "plain")
    AcrosForCausalLM.from_backbone("~/plain", num_senses=4).save_pretrained("~/small", save_backbone=False)
    (home / "plain").rename(home / "moved")
    assert load_model("~/small", base="~/moved")[0].config.num_senses == 4
    assert AcrosForCausalLM.from_pretrained("~/small", backbone="~/moved").config.num_senses == 4
    shutil.copy(language_id, home / "lid.ftz")
    assert LanguageIdentifier("~/lid.ftz").is_in("Das ist ein deutscher Satz.", "de")


def test_saes(home, tokenizer):
    arguments = (tiny_backbone(), tokenizer, sentences("de", 3), "~/sae")
    assert train_sae(*arguments, width=64, steps=2).layer == load_sae("~/sae").layer
    with pytest.raises(FileExistsError):
        train_sae(*arguments, width=64, steps=2)
