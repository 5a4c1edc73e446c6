import runpy
import sys

import pytest
from torch.testing import assert_close
from transformers import AutoConfig

import acros
from acros.cli import main
from acros_common.samples import sample_path
from support.cli import printed, refusal
from support.paths import EXAMPLES

PROSE = sample_path("prose.txt")


def test_induce_trains_refuses_to_overwrite_and_trains_on(backbone_folder, tmp_path, capsys):
    flags = ["induce", "--data", PROSE, "--max_steps", 2, "--num-senses", 4, "--max_length", 64]
    first = [*flags, "--model", backbone_folder, "--output_dir", tmp_path / "a"]
    assert "eval_backbone_perplexity" in printed(main, capsys, *first)
    assert "finished run" in refusal(main, capsys, *first)
    assert "--init_only" in refusal(main, capsys, *first, "--init_only", "--resume_from_checkpoint", "last")
    again = ["--model", tmp_path / "a", "--output_dir", tmp_path / "b"]
    assert "output_mode=residual" in refusal(main, capsys, *flags, *again, "--backpack", "frozen")
    assert "drop --gate_init" in refusal(main, capsys, *flags, *again, "--gate_init", 0.1)
    printed(main, capsys, *flags, *again)
    assert len(AutoConfig.from_pretrained(tmp_path / "b").training_runs) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--preset", "quick"], "--data"),
        (["--preset", "dictionary", "--dry_run"], "no steps"),
        (["--preset", "dictionary", "--max_steps", "9"], "--max_steps does nothing without --data"),
        (["--data", PROSE, "--preset", "paper", "--num_atoms", "64"], "--preset dictionary"),
        (["--data", "missing.txt"], "missing.txt"),
        (["--data", PROSE, "--preset", "fast"], "quick"),
        (["--data", PROSE, "--learning_rate", "high"], "--learning_rate"),
        (["--data", PROSE, "--bf16", "--gradient_accumulation_steps", "0"], "positive"),
        (["--data", PROSE, "--metric_for_best_model", "accuracy"], "perplexity"),
        (["--data", PROSE, "--no-such-flag"], "--no-such-flag"),
        (["--data", PROSE, "--model", "./nowhere"], "no such folder"),
        (["--data", PROSE, "--resume_from_checkpoint", "last"], "no whole checkpoint"),
    ],
)
def test_bad_input_gives_one_line(flags, message, tmp_path, capsys):
    assert message in refusal(main, capsys, "induce", "--output_dir", tmp_path, *flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--backpack continued --clm_weight 0.5", "means clm_weight=1.0, not 0.5"),
        ("--backpack distilled --train_backbone false", "means train_backbone=True"),
        ("--backpack frozen --train-backbone", "means train_backbone=False"),
        ("--backpack continued --distillation_temperature 3", "--distillation_temperature does nothing"),
        ("--backpack continued --cache_states", "drop --cache_states"),
        ("--backpack distilled --packing", "--packing does nothing"),
        ("--backpack frozen --gate_init 0.1", "drop --gate_init"),
        ("--backpack frozen --sense_init embeddings", "drop --sense_init"),
        ("--preset dictionary --sense_init random", "drop --sense_init"),
        ("--preset dictionary --sense_intermediate_scale 2", "--sense_intermediate_scale does nothing"),
        ("--sense_intermediate_scale 1 --sense_init embeddings", "drop --sense_init"),
        ("--preset meanings --cache_states", "more states than"),
        ("--preset quick --meaning_weight 2", "--meaning_weight does nothing"),
        ("--max_steps 2 --num_train_epochs 3", "--num_train_epochs does nothing"),
        ("--label_smoothing_factor 0.1", "no label smoothing"),
    ],
)
def test_a_flag_that_the_run_would_not_follow_is_refused(flags, message, backbone_folder, tmp_path, capsys):
    common = ["induce", "--model", backbone_folder, "--data", PROSE, "--num_senses", 4, "--output_dir", tmp_path]
    assert message in refusal(main, capsys, *common, *flags.split())


def test_help_lists_our_flags_and_the_trainers(capsys):
    with pytest.raises(SystemExit):
        main(["induce", "--help"])
    text = capsys.readouterr().out
    assert "--diversity_weight" in text and "--gradient_accumulation_steps" in text


def test_the_example_runs_on_a_tiny_model(backbone_folder, tmp_path, monkeypatch, capsys):
    flags = ["--model", str(backbone_folder), "--output_dir", str(tmp_path), "--max_steps", "3", "--num_senses", "4"]
    monkeypatch.setattr(sys, "argv", ["run_induction.py", *flags])
    runpy.run_path(str(EXAMPLES / "run_induction.py"))
    text = capsys.readouterr().out
    assert all(
        part in text
        for part in ("perplexity before", "perplexity after", "Gate", "untrained: ", "[2] The bank", "after: ")
    )


def test_dry_run_init_only_and_backpack(backbone_folder, tmp_path, capsys):
    flags = ["induce", "--model", backbone_folder, "--data", PROSE, "--max_steps", 2, "--num_senses", 4, "--output_dir"]
    assert "2 steps at" in printed(main, capsys, *flags, tmp_path / "a", "--dry-run")
    assert "steps: 0" in printed(main, capsys, *flags, tmp_path / "a", "--init_only")
    printed(main, capsys, *flags, tmp_path / "b", "--backpack", "continued")
    config = AutoConfig.from_pretrained(tmp_path / "b")
    settings = config.training_runs[0]["settings"]
    assert (config.output_mode, settings["train_backbone"], settings["clm_weight"]) == ("backpack", True, 1)


def test_a_dictionary_needs_no_text_and_text_leaves_its_senses_alone(backbone_folder, tmp_path, capsys):
    flags = ["induce", "--preset", "dictionary", "--model", backbone_folder, "--num_atoms", 40, "--output_dir"]
    assert "eval_perplexity" in printed(main, capsys, *flags, tmp_path / "a", "--eval_data", PROSE)
    assert "finished run" in refusal(main, capsys, *flags, tmp_path / "a")
    printed(main, capsys, *flags, tmp_path / "b", "--data", PROSE, "--max_steps", 3)
    built, trained = (acros.load_model(str(tmp_path / name))[0].pathway for name in "ab")
    assert_close(trained.sense_network.state_dict(), built.sense_network.state_dict(), rtol=0, atol=0)
    assert trained.gate != built.gate
    assert trained.contextualization.weight[:32].any()
    assert "40 atoms" in (tmp_path / "a/README.md").read_text()


def test_the_dictionary_preset_refuses_the_papers_network(acros_folder, tmp_path, capsys):
    flags = ["induce", "--preset", "dictionary", "--model", acros_folder, "--output_dir", tmp_path]
    assert "sense_network=paper" in refusal(main, capsys, *flags)


def test_the_command_and_the_function_build_the_same_dictionary(backbone_folder, tmp_path):
    main(["induce", "--preset", "dictionary", "--model", str(backbone_folder), "--output_dir", str(tmp_path)])
    built = acros.build_dictionary(*acros.load_model(backbone_folder))
    assert_close(acros.load_model(tmp_path)[0].pathway.state_dict(), built.pathway.state_dict())
