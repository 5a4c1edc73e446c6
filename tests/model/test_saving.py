"""Saving, pushing and loading, with and without our package."""

import json
import subprocess
import sys

import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from acros import AcrosForCausalLM
from saving_acros import CODE_FILES, license_in
from support.paths import FIXTURES
from support.tiny import FAMILIES, random_ids, tiny_acros, with_open_gate

MODULES = [name.removesuffix(".py") for name in CODE_FILES]
DATA_FILES = {"config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}
FILES = {"README.md"} | DATA_FILES | {f"{module}.py" for module in MODULES}

WITHOUT_OUR_PACKAGE = f"""
import json, sys
sys.modules.update(dict.fromkeys(["acros", "acros_common", "langfir", *{MODULES}]))
from transformers import AutoModelForCausalLM, AutoTokenizer
results = []
for source in sys.argv[1:]:
    model = AutoModelForCausalLM.from_pretrained(source, trust_remote_code=True)
    inputs = AutoTokenizer.from_pretrained(source, trust_remote_code=True)("The bank", return_tensors="pt")
    results.append([model(**inputs).logits.tolist(), model.generate(**inputs, max_new_tokens=5).tolist()])
model.save_pretrained("again")
print(json.dumps(results))
"""


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_comes_back_whole(family, tmp_path):
    model = tiny_acros(family)
    model.save_pretrained(tmp_path)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert_close(loaded(random_ids(1, 5)).logits, model(random_ids(1, 5)).logits)
    trainable = [name for name, parameter in loaded.named_parameters() if parameter.requires_grad]
    assert {name.split(".")[0] for name in trainable} == {"pathway"}


def test_a_folder_and_a_pushed_repo_load_without_our_package(tmp_path, hub, tokenizer, backbone_folder):
    model = tiny_acros()
    model.save_pretrained(tmp_path / "saved")
    model.push_to_hub("me/acros")
    card = (tmp_path / "saved/README.md").read_bytes()
    assert {path.name for path in (tmp_path / "saved").iterdir()} == set(hub.repos["me/acros"]) == FILES
    assert hub.repos["me/acros"]["README.md"] == card

    dictionary = tiny_acros(sense_network="dictionary")
    dictionary.save_pretrained(tmp_path / "dictionary")

    small = with_open_gate(AcrosForCausalLM.from_backbone(backbone_folder, num_senses=4))
    small.save_pretrained(tmp_path / "small", save_backbone=False)

    command = [sys.executable, "-c", WITHOUT_OUR_PACKAGE, "small", "dictionary", "saved", "me/acros"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert run.returncode == 0, run.stderr
    inputs = tokenizer("The bank", return_tensors="pt")
    for saved, (logits, tokens) in zip([small, dictionary, model, model], json.loads(run.stdout), strict=True):
        assert_close(torch.tensor(logits), saved(**inputs).logits)
        assert tokens == saved.generate(**inputs, max_new_tokens=5).tolist()
    assert {path.name for path in (tmp_path / "again").iterdir()} == FILES
    assert (tmp_path / "again/README.md").read_bytes() == card


def test_a_bfloat16_backbone_keeps_its_float32_pathway(tmp_path):
    model = tiny_acros()
    model.backbone.to(torch.bfloat16)
    model.save_pretrained(tmp_path)
    assert_close(AutoModelForCausalLM.from_pretrained(tmp_path).state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("lost", ["backbone.", "pathway.gate", "backbone.model.layers.1.mlp"])
def test_missing_weights_are_an_error(lost, tmp_path):
    tiny_acros().save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    remaining = {name: weight.clone() for name, weight in weights.items() if not name.startswith(lost)}
    save_file(remaining, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="lacks"):
        AutoModelForCausalLM.from_pretrained(tmp_path)


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_of_each_format_still_gives_its_logits(version):
    folder = FIXTURES / f"checkpoint-v{version}"
    expected = json.loads((folder / "expected.json").read_text())
    model = AutoModelForCausalLM.from_pretrained(folder)
    assert_close(model(torch.tensor(expected["input_ids"])).logits, torch.tensor(expected["logits"]))


def test_the_card_has_the_licence_and_no_local_path_or_markup(backbone_folder, tmp_path):
    model = AcrosForCausalLM.from_backbone(backbone_folder, num_senses=4)
    model.config.training_runs = [{"kind": "induction", "results": {}, "settings": {"data": "<b>a|[b](c)\n# d"}}]
    model.save_pretrained(tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.license == "apache-2.0"
    assert r"| data | &lt;b&gt;a\|\[b\](c) # d |" in card.text
    assert str(backbone_folder) not in card.content + (tmp_path / "config.json").read_text()
    assert (tmp_path / "tokenizer.json").exists()


def test_a_users_own_tokenizer_and_card_are_kept(tmp_path, tokenizer):
    tokenizer.add_tokens(["<new>"])
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "README.md").write_text("mine")
    tiny_acros().save_pretrained(tmp_path)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert (len(loaded.tokenizer), loaded.card) == (loaded.config.vocab_size + 1, "mine")


@pytest.mark.parametrize(
    ("card", "license"),
    [
        ("---\nlicense: 'mit'\n---\nlicense: other", "mit"),
        ("\ufeff---\nlicense: mit # A comment.\n---\n", "mit"),
        ("---\ntags: [a]\n---\nlicense: other", None),
        ("---\nlicense:\n- mit\n- other\n---\n", None),
        ("---\ntags: [\n---\n", None),
        ("# No header", None),
        (None, None),
    ],
)
def test_a_licence_is_read_from_any_card_without_an_error(card, license):
    assert license_in(card) == license
