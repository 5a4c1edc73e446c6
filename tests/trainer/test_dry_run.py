import inspect
import subprocess
import sys

import torch

from acros.trainer.dry_run import dry_run, peak_memory
from support.induction import trainer_of
from support.tiny import tiny_acros


def test_a_dry_run_takes_a_few_steps_and_saves_nothing(tmp_path):
    trainer = trainer_of(tiny_acros(), tmp_path, max_steps=1000, save_steps=1)
    estimate = dry_run(trainer)
    assert (trainer.state.global_step, estimate.steps, list(tmp_path.iterdir())) == (4, 1000, [])
    assert estimate.seconds_a_step > 0 and estimate.peak_bytes > 1e8


CHILD = "import sys, runpy, torch; print(runpy.run_path(sys.argv[1])['peak_memory'](torch.device('cpu')))"


def test_peak_memory_leaves_out_that_of_the_launching_process():
    ballast = bytearray(b"x") * 1_000_000_000
    own = peak_memory(torch.device("cpu"))
    child = int(subprocess.check_output([sys.executable, "-c", CHILD, inspect.getfile(peak_memory)]))
    assert own > len(ballast) and 0 < child < own - len(ballast) / 2
