import copy
import shutil

import pytest

import langfir
from acros_common.cli.flags import Parser
from acros_common.results import Result
from langfir.analysis import SWEEPS
from langfir.benchmark import PRESETS
from langfir.cli import main
from langfir.cli.experiments import EXPERIMENT_FLAGS, resolve_preset
from langfir.methods import METHODS
from support.cli import printed, refusal
from support.saes import axis_sae

PRESET = PRESETS["gemma-3-1b"]


@pytest.mark.parametrize(
    ("argv", "overridden"),
    [
        ([], {}),
        (["--model", "mine"], {"model": "mine"}),
        (["--sae", "mine"], {"sae": ["mine"], "sae_id": None}),
        (["--sae_id", "mine"], {"sae_id": "mine"}),
        (["--scales", "0.5"], {"absolute_scales": None}),
        (["--absolute_scales", "7"], {"absolute_scales": [7]}),
    ],
)
def test_a_preset_fills_in_what_the_flags_leave_out_and_changes_none(argv, overridden):
    parser = Parser("langfir benchmark", None, EXPERIMENT_FLAGS)
    flags = parser.parse_args(["--preset", "gemma-3-1b", *argv])
    before = copy.deepcopy(flags)
    assert resolve_preset(flags)._asdict() == {**PRESET._asdict(), "sae": [PRESET.sae], **overridden}
    assert flags == before


SMALL = ["--sentences", 6, "--validation", 2, "--test", 3, "--max_new_tokens", 2, "--grid", "coarse", "--layers", 1, 2]


@pytest.fixture
def flags(backbone_folder, language_id, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for layer in (1, 2):
        axis_sae(hook=f"blocks.{layer}.hook_resid_post").save_model(f"saes/layer_{layer}")
    return ["--model", backbone_folder, "--language_id", language_id, "--sae", "saes", *SMALL]


def test_the_benchmark_writes_every_output_tables_a_picture_and_vectors(flags, flores, tmp_path, capsys):
    second = shutil.copytree(flores, "<b>a|b")
    argv = ["benchmark", *flags, "--data", flores, second, "--languages", "DEU", "es", "--tune_on", "de"]
    assert "| zhong-mono |" in printed(main, capsys, *argv, "--save_vectors")
    folder = tmp_path / "runs/benchmark"
    result = Result.load(folder / "results.json")
    report = (folder / "results.md").read_text(encoding="utf-8")
    assert len(result.rows) == 12
    assert tuple(result.rows[0]["outputs"]) == METHODS
    assert "pca/de/flores" in result.metrics
    assert "<b>" not in report
    assert r"&lt;b&gt;a\|b" in report
    assert (folder / "results.png").read_bytes().startswith(b"\x89PNG")
    vector = langfir.SteeringVector.from_pretrained(folder / "vectors", "es")
    assert (vector.base_model, vector.license) == ("tiny-llama", "apache-2.0")
    assert "validation" in vector.settings
    assert "license: apache-2.0" in (folder / "vectors/README.md").read_text(encoding="utf-8")


def test_every_analysis_writes_json_and_a_picture(flags, flores, tmp_path, capsys):
    printed(main, capsys, "analyze", *flags, "--data", flores, "--languages", "en", "de", "--tune_on", "es")
    folder = tmp_path / "runs/analysis"
    assert {row["language"] for row in Result.load(folder / "ablation.json").rows} == {"en", "de"}
    assert len(list(folder.glob("*.png"))) == len(list(folder.glob("*.json"))) == 5
    sweeps = Result.load(folder / "sweeps.json")
    assert {row["by"] for row in sweeps.rows} == set(SWEEPS)
    assert "seed/deviation" in sweeps.metrics
    assert sweeps.settings["chosen"]["unfiltered"]["filtered"] is False
    assert sweeps.settings["languages"] == ["de"]


def test_one_pass_trains_an_sae_for_each_layer(backbone_folder, flores, tmp_path, capsys):
    argv = ["train-sae", "--model", backbone_folder, "--data", flores / "dev/deu_Latn.dev", "--output_dir", tmp_path]
    printed(main, capsys, *argv, "--layers", 0, 2, "--width", 32, "--steps", 2, "--max_tokens", 300)
    assert langfir.sae.LayerSAEs(str(tmp_path)).layers == [0, 2]
    axis_sae(hook="blocks.1.hook_resid_post").save_model(tmp_path)
    assert langfir.sae.LayerSAEs(str(tmp_path)).layers == [0, 1, 2]


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--languages", "nl"], "no pairs of nl"),
        (["--languages", "../de"], "not a language code"),
        (["--languages", "en", "de"], "from English"),
        (["--test", 500], "lower --sentences"),
        (["--anchor_depths", 7], "up to 1"),
        (["--depths", 0.5], "--depths and --layers are both given"),
        (["--layers", 40], "use 0-3"),
        (["--language_id", "lid.ftz"], "no such file"),
    ],
)
def test_bad_input_gives_one_line(flags, flores, argv, message, capsys):
    assert message in refusal(main, capsys, "benchmark", *flags, "--data", flores, "--languages", "de", *argv)
