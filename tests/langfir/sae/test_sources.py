import pytest
import sae_lens
import torch

import langfir
from langfir.sae.loading import layer_of_hook
from support.saes import axis_sae
from support.tiny import sentences, tiny_backbone, tiny_tokenizer

GERMAN = sentences("de")


@pytest.fixture(scope="module")
def sae_folder(tmp_path_factory):
    folder, texts = tmp_path_factory.mktemp("saes") / "small", GERMAN + sentences("es")
    langfir.train_sae(tiny_backbone(), tiny_tokenizer(), texts, folder, layer=1, width=64, k=12, steps=150)
    return folder


def test_a_trained_sae_serves_from_a_folder_and_from_the_hub(sae_folder, hub, tokenizer):
    files = {path.name: path.read_bytes() for path in sae_folder.iterdir()}
    hub.repos["me/sae"] = {**files, **{f"layer_1/{name}": content for name, content in files.items()}}
    options = {"model": tiny_backbone(), "tokenizer": tokenizer, "sentences": GERMAN, "language": "de", "scale": 1.0}
    vector = langfir.discover(**options, sae=sae_folder, threshold=0.6)
    assert (vector.method, vector.layer, vector.sae) == ("langfir", 1, "small")
    assert vector.settings["variance_explained"] > 0.5 and f"feature {vector.features[0].index}" in str(vector)
    for sae in ("me/sae", ("me/sae", "layer_{layer}")):
        assert langfir.discover(**options, sae=sae, layer=1, threshold=0.6).features == vector.features


@pytest.mark.parametrize(
    ("release", "sae_id", "expected"),
    [
        ("gemma-scope-2-1b-pt-res-all", "layer_{layer}_width_16k_l0_small", "layer_17_width_16k_l0_small"),
        ("gemma-scope-2-4b-pt-res-all", "layer_{layer}_width_16k_l0_small", "layer_17_width_16k_l0_small"),
        ("llama_scope_lxr_8x", "l{layer}r_8x", "l17r_8x"),
    ],
)
def test_the_papers_names_are_sae_lens_releases(release, sae_id, expected, monkeypatch):
    known = sae_lens.loading.pretrained_saes_directory.get_pretrained_saes_directory()

    def download(release, sae_id):
        assert sae_id in known[release].saes_map
        return axis_sae(hook="blocks.17.hook_resid_post")

    monkeypatch.setattr(sae_lens.SAE, "from_pretrained", download)
    assert langfir.load_sae(release, sae_id, layer=17).name == f"{release}/{expected}"


def test_the_layer_follows_from_the_hook_name():
    names = ("blocks.5.hook_resid_post", "blocks.5.hook_resid_pre", "model.layers.7")
    assert [layer_of_hook(name) for name in names] == [5, 4, 7]
    for name in ("blocks.0.hook_resid_pre", "blocks.5.hook_mlp_out", None):
        with pytest.raises(ValueError, match="no block's output"):
            layer_of_hook(name)


def test_an_sae_of_centred_activations_gets_them():
    sae = langfir.load_sae(axis_sae(2, model_from_pretrained_kwargs={"center_writing_weights": True}))
    assert sae.encode(torch.tensor([[5.0, 3.0]])).tolist() == [[1, 0]]
