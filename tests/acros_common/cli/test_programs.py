import json
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import acros.cli
import langfir.cli
from acros_common.cli.programs import ACROS, LANGFIR, check_decoded, one_line_errors
from support.cli import refusal


@pytest.mark.parametrize("program", ["acros", "langfir"])
@pytest.mark.parametrize(("arguments", "code", "answer"), [(["--help"], 0, "usage:"), (["mistyped"], 2, "no command")])
def test_help_and_a_mistyped_command_do_not_import_torch(program, arguments, code, answer):
    script = Path(sys.executable).with_name(program)
    run = subprocess.run([sys.executable, "-X", "importtime", script, *arguments], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.returncode == code and answer in run.stdout + run.stderr
    assert "acros_common.cli.programs" in imported and not {"torch", "transformers"} & imported


@pytest.mark.parametrize("program", ["acros", "langfir"])
def test_a_package_runs_as_its_program(program):
    run = subprocess.run([sys.executable, "-m", program, "mistyped"], capture_output=True, text=True)
    assert run.returncode == 2 and f"{program}: no command" in run.stderr


@pytest.mark.parametrize(
    ("program", "command"), [(one.name, name) for one in (ACROS, LANGFIR) for name in one.commands]
)
def test_every_command_has_help(program, command, capsys):
    with pytest.raises(SystemExit) as stop:
        pkgutil.resolve_name(f"{program}.cli:main")([command, "--help"])
    assert stop.value.code == 0 and capsys.readouterr().out.startswith(f"usage: {program} {command} ")


LATIN_1 = os.fsdecode("café".encode("latin-1"))


@pytest.mark.parametrize(
    ("main", "argv"),
    [
        (langfir.cli.main, ["generate", f"Un {LATIN_1}"]),
        (langfir.cli.main, ["generate", "Hello", f"--system={LATIN_1}/thé"]),
        (acros.cli.main, ["senses", "model", "bank", f"The bank's {LATIN_1}"]),
    ],
)
def test_a_latin_1_argument_is_shown_and_refused(main, argv, capsys):
    line = refusal(main, capsys, *argv)
    assert r"caf\xe9" in line
    assert "not UTF-8" in line


def test_a_folder_may_have_a_latin_1_name(tmp_path):
    arguments = [f"{tmp_path}/{LATIN_1}/new.txt", f"--output={tmp_path}/{LATIN_1}"]
    with pytest.raises(ValueError, match="not UTF-8"):
        check_decoded(arguments)
    (tmp_path / LATIN_1).mkdir()
    check_decoded(arguments)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_under_the_tokenizer_takes_one_line(tokenizer, tmp_path, capsys):
    (tmp_path / "tokenizer.json").symlink_to("/dev/full")
    with pytest.raises(SystemExit, match="2"), one_line_errors("acros"):
        tokenizer.save_pretrained(tmp_path)
    assert "check the disk space" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("config.json", lambda config: [config]),
        ("config.json", lambda config: config | {"num_senses": "four"}),
        ("config.json", lambda config: config | {"num_senses": 8}),
        ("config.json", lambda config: config | {"text_config": config["text_config"] | {"hidden_size": "32"}}),
        ("config.json", lambda config: config | {"text_config": config["text_config"] | {"hidden_act": "sliu"}}),
        ("config.json", lambda config: config | {"text_config": config["text_config"] | {"num_attention_heads": 0}}),
        ("config.json", lambda config: config | {"text_config": None}),
        ("tokenizer.json", lambda tokenizer: tokenizer | {"model": 1}),
    ],
)
def test_an_edited_model_file_ends_in_one_line(acros_folder, tmp_path, capsys, name, edit):
    folder = shutil.copytree(acros_folder, tmp_path / "edited")
    (folder / name).write_text(json.dumps(edit(json.loads((folder / name).read_text()))))
    with pytest.raises(SystemExit, match="2"):
        acros.cli.main(["senses", str(folder), "bank", "The bank"])
    assert capsys.readouterr().err.splitlines()[-1].startswith("acros: ")


def test_our_own_fault_keeps_its_traceback():
    with pytest.raises(KeyError), one_line_errors("acros"):
        raise KeyError("a bug")
