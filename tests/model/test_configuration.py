"""Settings and stored configurations that are refused."""

import json

import pytest
from transformers import AutoModelForCausalLM

from acros import AcrosForCausalLM
from configuration_acros import FORMAT_VERSION, AcrosConfig
from support.paths import ROOT
from support.tiny import tiny_acros, tiny_backbone


@pytest.mark.parametrize(("count", "message"), [(5, "use 1, 2, 4, 8, 16, 32"), (0, "from 1 to"), (10**6, "from 1 to")])
def test_a_bad_number_of_senses_is_refused(count, message):
    with pytest.raises(ValueError, match=message):
        AcrosForCausalLM.from_backbone(tiny_backbone(), num_senses=count)


def test_a_plain_decoder_is_not_loaded_as_acros(backbone_folder):
    with pytest.raises(ValueError, match="from_backbone"):
        AcrosForCausalLM.from_pretrained(backbone_folder)


def test_a_newer_format_is_an_error(tmp_path):
    tiny_acros().save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "format_version": FORMAT_VERSION + 1}))
    with pytest.raises(ValueError, match="upgrade acros-langfir"):
        AutoModelForCausalLM.from_pretrained(tmp_path)


@pytest.mark.parametrize("network", ["paper", "dictionary"])
def test_the_newest_format_is_written(network, tmp_path):
    tiny_acros(sense_network=network).save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == FORMAT_VERSION


def test_an_earlier_configuration_is_saved_as_the_newest():
    folder = ROOT / "tests/fixtures/checkpoint-v1"
    assert "sense_table_size" in (folder / "config.json").read_text()
    saved = AcrosConfig.from_pretrained(folder).to_dict()
    assert saved["format_version"] == FORMAT_VERSION and "sense_table_size" not in saved


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sense_network": "mlp"}, "paper, dictionary"),
        ({"sense_network": "dictionary", "num_atoms": 3}, "at least num_senses"),
        ({"sense_network": "dictionary", "output_mode": "backpack"}, "paper's sense network"),
    ],
)
def test_a_sense_network_that_cannot_be_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        tiny_acros(**settings)
