import subprocess
import sys

import torch

from acros.trainer import memory

CHILD = "import sys, runpy, torch; print(runpy.run_path(sys.argv[1])['peak_memory'](torch.device('cpu')))"


def test_peak_memory_leaves_out_that_of_the_launching_process():
    ballast = bytearray(b"x") * 1_000_000_000
    own = memory.peak_memory(torch.device("cpu"))
    child = int(subprocess.check_output([sys.executable, "-c", CHILD, memory.__file__]))
    assert own > len(ballast) and 0 < child < own - len(ballast) / 2
