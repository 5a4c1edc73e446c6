import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

from acros_common.cli.programs import ACROS, LANGFIR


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
