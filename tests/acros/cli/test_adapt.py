import json
import shutil

import pytest

from acros.cli import main
from acros.loading import load_model
from acros_common.samples import sample_path
from support.cli import printed, refusal
from support.tiny import sentences

TABLE = ("--data", sample_path("sentences.tsv"), "--columns", "en", "id")
SHORT = ("--max_steps", 2, "--per_device_train_batch_size", 4, "--max_length", 128)


def test_adapt_then_evaluate_and_average(capsys, acros_folder, tmp_path):
    flags = ("adapt", "--model", acros_folder, *TABLE, *SHORT, "--output_dir", tmp_path / "id")
    output = printed(main, capsys, *flags)
    assert "kept 135 of 150 pairs; dropped 15 held out" in output and "15 held-out pairs, before -> after" in output
    assert output.count("  before: ") == output.count("  after:  ") == 4
    assert "finished run" in refusal(main, capsys, *flags)

    for language in ("en", "id"):
        (tmp_path / f"{language}.txt").write_text("\n".join(sentences(language)), encoding="utf-8")
    files, result = (tmp_path / "en.txt", tmp_path / "id.txt"), tmp_path / "r.json"
    assert "sense_r1" in printed(main, capsys, "eval", "retrieval", tmp_path / "id", *files, "--output", result)
    value = json.loads(result.read_text())["metrics"]["target_perplexity"]["value"]
    assert f"{value:.4g}" in printed(main, capsys, "average", result, result, "--resamples", 20)


def test_an_adapter_merges_even_after_its_base_has_moved(capsys, acros_folder, tmp_path):
    base, adapter = shutil.copytree(acros_folder, tmp_path / "base"), tmp_path / "adapter"
    printed(main, capsys, "adapt", "--model", base, *TABLE, *SHORT, "--backbone", "lora", "--output_dir", adapter)
    moved = base.rename(tmp_path / "moved")
    assert "--base" in refusal(main, capsys, "merge", adapter, tmp_path / "whole")
    printed(main, capsys, "merge", adapter, tmp_path / "whole", "--base", moved)
    assert {"modeling_acros.py", "model.safetensors", "tokenizer.json"} <= {p.name for p in tmp_path.glob("whole/*")}
    assert "AutoModelForCausalLM" in json.loads((tmp_path / "whole/config.json").read_text())["auto_map"]
    assert "Run 1: sensia" in (tmp_path / "whole/README.md").read_text(encoding="utf-8")
    assert "not empty" in refusal(main, capsys, "merge", adapter, moved)
    assert "not an adapter" in refusal(main, capsys, "merge", moved, tmp_path / "other")


def test_an_overwritten_run_of_the_other_kind_is_gone_and_adapters_stack(capsys, acros_folder, tmp_path):
    def adapt(model, folder, backbone):
        return "adapt", "--model", model, *TABLE, *SHORT, "--backbone", backbone, "--output_dir", tmp_path / folder

    def runs(folder):
        return [run["settings"]["backbone"] for run in load_model(str(tmp_path / folder))[0].config.training_runs]

    for backbone in ("lora", "frozen", "lora"):
        printed(main, capsys, *adapt(acros_folder, "a", backbone), "--overwrite_output_dir")
        assert runs("a") == [backbone]
    printed(main, capsys, *adapt(tmp_path / "a", "b", "lora"))
    assert runs("b") == ["lora", "lora"]
    assert "its own base" in refusal(main, capsys, *adapt(tmp_path / "a", "a", "lora"), "--overwrite_output_dir")


def test_summaries_are_saved_with_their_scores(capsys, acros_folder, tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": "Es regnet.", "summary": "Regen."}))
    flags = ("eval", "xlsum", acros_folder, tmp_path / "a.jsonl", "--max_new_tokens", 3)
    assert "--language" in refusal(main, capsys, *flags)
    assert "--labels" in refusal(main, capsys, *flags, "--language", "de")
    printed(main, capsys, *flags, "--language", "de", "--labels", "Artikel", "Kurz", "--output", tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text(encoding="utf-8"))["rows"][0]["output"]


def test_bad_input_is_refused_before_any_model_is_loaded(capsys, tmp_path):
    (tmp_path / "a").write_text("one\ntwo\n")
    (tmp_path / "b").write_text("satu\n")
    flags = ("adapt", "--model", "/absent", "--output_dir", tmp_path / "out")
    assert "--data" in refusal(main, capsys, *flags)
    assert "2 lines and b has 1" in refusal(main, capsys, *flags, "--data", tmp_path / "a", tmp_path / "b")
    assert "3 files" in refusal(main, capsys, *flags, "--data", "a", "b", "c")


@pytest.mark.parametrize(
    "flags",
    [
        "--lora_rank 16 --backbone full",
        "--dtype bfloat16",
        "--min_similarity 0.8",
        "--lm_weight 3 --losses context,sense",
    ],
)
def test_a_flag_that_the_run_would_not_follow_is_refused(flags, tmp_path, capsys):
    assert f"{flags.split()[0]} does nothing" in refusal(
        main, capsys, "adapt", "--output_dir", tmp_path, *flags.split()
    )
