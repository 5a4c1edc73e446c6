"""The set-up scripts, with stand-ins for pip and for the machine's programs."""

import runpy
import subprocess
from unittest import mock

import pytest

from support.paths import ROOT


def run(script):
    command = f"unset TORCH; source scripts/environment.sh; {script}"
    return subprocess.run(["bash", "-c", command], cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("system", "has_gpu", "build"),
    [("Linux", "false", "2.13.0+cpu"), ("Linux", "true", "2.13.0"), ("Darwin", "false", "2.13.0")],
)
def test_only_a_machine_with_a_gpu_gets_the_cuda_build(system, has_gpu, build):
    machine = f'uname() {{ echo {system}; }}; nvidia-smi() {{ {has_gpu}; }}; pip() {{ echo "$@"; }}'
    assert run(f"{machine}; install_torch").stdout == f"install torch=={build}\n"


def test_the_cpu_build_comes_from_pytorchs_index_if_pip_has_none():
    machine = 'uname() { echo Linux; }; nvidia-smi() { false; }; pip() { [ $# -gt 2 ] && echo "$@"; }'
    assert run(f"{machine}; install_torch").stdout.endswith("+cpu --index-url https://download.pytorch.org/whl/cpu\n")


def test_a_log_is_shown_only_on_failure():
    passed = run("quietly echo noise")
    failed = run("quietly bash -c 'echo cause; exit 3'")
    assert (passed.returncode, passed.stdout, passed.stderr) == (0, "", "")
    assert (failed.returncode, failed.stderr) == (3, "cause\n")


def test_the_extra_all_has_every_feature():
    with mock.patch("setuptools.setup") as setup:
        runpy.run_path(str(ROOT / "setup.py"))
    extras = setup.call_args.kwargs["extras_require"]
    for name in extras.keys() - {"test", "lint", "docs"}:
        assert set(extras[name]) <= set(extras["all"]), name
