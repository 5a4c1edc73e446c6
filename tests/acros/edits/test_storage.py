import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import acros
from acros import WordEdit
from support.paths import FIXTURES


@pytest.fixture
def loaded(backbone_folder):
    return acros.load_model(str(backbone_folder))


@pytest.fixture
def edit(loaded):
    return acros.read_as(*loaded, "water", "the <b>old</b> | house")


def test_an_edit_comes_back_from_a_folder_a_file_and_the_hub(loaded, edit, tmp_path, hub):
    model, tokenizer = loaded
    inputs = tokenizer("Water is water", return_tensors="pt")
    with edit.apply(model):
        expected = model(**inputs).logits
    file = edit.save_pretrained(tmp_path)
    edit.push_to_hub("me/edit")
    assert set(hub.repos["me/edit"]) == {"README.md", "word_edit.safetensors"}
    for source in (tmp_path, file, "me/edit"):
        with WordEdit.from_pretrained(source).apply(model):
            assert torch.equal(model(**inputs).logits, expected)


def test_the_card_has_the_gloss_as_text_and_no_local_path(edit, backbone_folder, tmp_path):
    edit.save_pretrained(tmp_path)
    card = (tmp_path / "README.md").read_text()
    assert r"| water | the &lt;b&gt;old&lt;/b&gt; \| house |" in card
    assert "license: apache-2.0" in card
    assert str(backbone_folder) not in card + edit.base_model


def test_a_models_card_is_not_replaced(edit, acros_folder, tmp_path):
    card = (acros_folder / "README.md").read_text()
    (tmp_path / "README.md").write_text(card)
    edit.save_pretrained(tmp_path)
    assert (tmp_path / "README.md").read_text() == card


def test_files_that_are_not_such_an_edit_are_named(edit, tmp_path):
    with pytest.raises(FileNotFoundError, match="has no word_edit"):
        WordEdit.from_pretrained(tmp_path)
    with pytest.raises(ValueError, match="not a word edit"):
        WordEdit.from_pretrained(FIXTURES / "checkpoint-v2/model.safetensors")

    file = edit.save_pretrained(tmp_path)
    with safe_open(file, "pt") as opened:
        save_file(load_file(file), tmp_path / "newer", {**opened.metadata(), "format_version": "3"})
    with pytest.raises(ValueError, match="upgrade"):
        WordEdit.from_pretrained(tmp_path / "newer")
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ValueError, match="truncated"):
        WordEdit.from_pretrained(file)


@pytest.mark.parametrize("version", [1, 2])
def test_an_edit_of_each_format_still_gives_its_logits(version):
    expected = json.loads((FIXTURES / "word-edit-v1/expected.json").read_text())
    model = acros.AcrosForCausalLM.from_pretrained(FIXTURES / "checkpoint-v2")
    with WordEdit.from_pretrained(FIXTURES / f"word-edit-v{version}").apply(model):
        logits = model(torch.tensor(expected["input_ids"])).logits
    assert_close(logits[0, -1, :20], torch.tensor(expected["logits"]))


def test_an_edit_that_holds_nan_is_refused(loaded, tmp_path):
    broken = acros.read_as(*loaded, "river", "a stream")
    broken.spellings[0].change[0] = torch.nan
    broken.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="NaN"):
        WordEdit.from_pretrained(tmp_path)


def test_an_edit_replaces_only_one_that_it_includes(loaded, edit, tmp_path, hub):
    other = acros.read_as(*loaded, "river", "a stream")
    for keep, place in ((WordEdit.save_pretrained, tmp_path), (WordEdit.push_to_hub, "me/two-edits")):
        keep(edit, place)
        with pytest.raises(FileExistsError, match="overwrite=True"):
            keep(other, place)
        keep(edit + other, place)
        assert set(WordEdit.from_pretrained(place).meanings) == {"water", "river"}
        keep(other, place, overwrite=True)
        assert set(WordEdit.from_pretrained(place).meanings) == {"river"}
