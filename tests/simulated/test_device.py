"""Run the tests on the simulated device, in a process of their own: PyTorch cannot forget a device.

To run one job: pytest tests/simulated/jobs.py -m "" -k tagging
"""

import os
import subprocess
import sys

import pytest

from support.paths import ROOT


@pytest.mark.parametrize("selection", ["not real", pytest.param("real", marks=pytest.mark.real)])
def test_the_simulated_device_and_the_jobs_on_it(selection):
    files = ["tests/simulated/simulator.py", "tests/simulated/jobs.py"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-m", selection, *files]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
