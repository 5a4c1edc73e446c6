import math
import subprocess
import sys
from dataclasses import asdict

import gguf
import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import save_file
from torch.testing import assert_close

from langfir import Feature, SteeringVector
from langfir.serving.gguf_files import export_gguf
from langfir.vector import file_format
from langfir.vector.script import SCRIPT, SPELLINGS
from support.paths import FIXTURES
from support.tiny import tiny_vector

FIXTURE = FIXTURES / "vector-v1"
FULL = {
    "method": "langfir",
    "base_model": "me/model",
    "revision": "abc",
    "model_type": "llama",
    "residual_norm": 24.0,
    "sae": "me/sae",
    "features": (Feature(3, 0.9, 0.1, 2.5, (" der", " ü")),),
    "promotes": (" und",),
    "settings": {"seed": 1},
}


def assert_same(one, other):
    assert torch.equal(one.direction, other.direction)
    assert {**asdict(one), "direction": 0} == {**asdict(other), "direction": 0}


def test_a_folder_keeps_every_language_whole(tmp_path):
    de, fr = tiny_vector("deu_Latn", **FULL), tiny_vector("FR", seed=1)
    de.save_pretrained(tmp_path)
    assert_same(SteeringVector.from_pretrained(tmp_path), de)
    assert_same(SteeringVector.from_pretrained(fr.save_pretrained(tmp_path)), fr)
    assert_same(SteeringVector.from_pretrained(tmp_path, language="DEU"), de)
    assert (
        "| de | me/model | langfir | 0 | 12 | 0.5 | me/sae | 3 |\n| fr |" in ModelCard.load(tmp_path / "README.md").text
    )
    with pytest.raises(FileNotFoundError, match="no vector for es; it has de, fr"):
        SteeringVector.from_pretrained(tmp_path, "es")
    with pytest.raises(ValueError, match="choose one of de, fr"):
        SteeringVector.from_pretrained(tmp_path)


def test_a_format_1_vector_still_opens_whole():
    expected = SteeringVector(torch.tensor([3.0, 0.0, -4.0]), 2, 12.0, "de", **FULL)
    assert_same(SteeringVector.from_pretrained(FIXTURE, "de"), expected)


def test_the_hub_keeps_other_languages_and_sends_only_the_one_asked_for(hub):
    de = tiny_vector(**FULL)
    tiny_vector("fr").push_to_hub("me/vectors")
    de.push_to_hub("me/vectors")
    assert {name for name in hub.repos["me/vectors"] if name == SCRIPT or not name.endswith(".py")} == {
        "README.md",
        "de.safetensors",
        "fr.safetensors",
        SCRIPT,
        SPELLINGS,
    }
    assert all(row in hub.repos["me/vectors"]["README.md"] for row in (b"| de |", b"| fr |"))
    hub.downloads.clear()
    assert_same(SteeringVector.from_pretrained("me/vectors", language="de"), de)
    assert hub.downloads == ["de.safetensors"]
    with pytest.raises(FileNotFoundError, match="it has de, fr"):
        SteeringVector.from_pretrained("me/vectors", language="es")


def test_a_failed_push_says_how_to_retry(hub):
    hub.refuse_commits = True
    with pytest.raises(OSError, match="push again"):
        tiny_vector().push_to_hub("me/refused")


def test_a_users_own_readme_is_kept(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    tiny_vector().save_pretrained(tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine"


def test_a_failed_save_keeps_the_previous_vector(tmp_path, monkeypatch):
    def full_disk(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    tiny_vector().save_pretrained(tmp_path)
    monkeypatch.setattr(file_format, "save_file", full_disk)
    with pytest.raises(OSError):
        tiny_vector(seed=1).save_pretrained(tmp_path)
    assert_same(SteeringVector.from_pretrained(tmp_path), tiny_vector())
    assert {path.name for path in tmp_path.iterdir()} == {"README.md", "custom_generate", "de.safetensors"}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_text("<html>Sign in</html>"), "not a steering vector"),
        (lambda path: save_file({"weight": torch.ones(2)}, path), "not a LangFIR steering vector"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b'version":"3', b'version":"9')), "upgrade"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b'"layer"', b'"other"')), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b'"de"', b'"fr"')), "for fr, not de"),
    ],
)
def test_a_bad_file_gives_a_clear_error(spoil, message, tmp_path):
    spoil(tiny_vector().save_pretrained(tmp_path))
    with pytest.raises(ValueError, match=message):
        SteeringVector.from_pretrained(tmp_path, "de")


@pytest.mark.parametrize(
    "bad",
    [{"direction": d} for d in (torch.zeros(3), torch.ones(2, 2), torch.tensor([math.nan]))]
    + [{"layer": -1}, {"scale": math.inf}, {"language": "../de"}],
)
def test_a_bad_vector_is_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        SteeringVector(**{"direction": torch.ones(3), "layer": 0, "scale": 1, "language": "de", **bad})


def test_the_control_vector_has_the_scale_in_it(tmp_path):
    vector = tiny_vector(layer=3, **FULL)
    export_gguf(vector, tmp_path / "de.gguf")
    reader = gguf.GGUFReader(tmp_path / "de.gguf")
    keys = ("general.architecture", "controlvector.model_hint", "controlvector.layer_count")
    assert [reader.fields[key].contents() for key in keys] == ["controlvector", "llama", 1]
    assert_close({t.name: torch.tensor(t.data) for t in reader.tensors}, {"direction.3": 12 * vector.direction})
    with pytest.raises(ValueError, match="layer 0"):
        export_gguf(tiny_vector(), tmp_path / "zero.gguf")


def test_loading_a_vector_imports_neither_sae_lens_nor_datasets():
    code = f"import sys, langfir; langfir.SteeringVector.from_pretrained({str(FIXTURE)!r}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "langfir.vector.steering" in modules and not {"sae_lens", "datasets"} & set(modules)
