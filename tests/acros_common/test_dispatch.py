import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("program", ["acros", "langfir"])
@pytest.mark.parametrize("as_module", [False, True])
@pytest.mark.parametrize(("arguments", "code", "answer"), [(["--help"], 0, "usage:"), (["mistyped"], 2, "no command")])
def test_help_and_a_mistyped_command_do_not_import_torch(program, as_module, arguments, code, answer):
    start = ["-m", program] if as_module else [Path(sys.executable).with_name(program)]
    run = subprocess.run([sys.executable, "-X", "importtime", *start, *arguments], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.returncode == code and answer in run.stdout + run.stderr
    assert "acros_common.cli.dispatch" in imported and not {"torch", "transformers"} & imported
