"""Estimate a run's time and memory from its first few steps."""

import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer, TrainerCallback

TIMED_STEPS = 3


@dataclass(frozen=True)
class Estimate:
    steps: int
    seconds_a_step: float
    peak_bytes: int

    def __str__(self) -> str:
        total = timedelta(seconds=round(self.steps * self.seconds_a_step))
        return (
            f"{self.steps:,} steps at {self.seconds_a_step:.3g} s each: about {total}, plus evaluation and saving. "
            f"Peak memory: {self.peak_bytes / 1e9:.1f} GB a process."
        )


class _Stopwatch(TrainerCallback):
    def __init__(self) -> None:
        self.times = [time.perf_counter()]

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.times.append(time.perf_counter())  # The check for a finite gradient has waited for the device.
        control.should_training_stop = control.should_training_stop or len(self.times) > TIMED_STEPS + 1
        control.should_save = control.should_evaluate = False

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        control.should_save = control.should_evaluate = False


def dry_run(trainer: Trainer) -> Estimate:
    """Takes real steps, so the model is changed, but writes nothing to the output folder."""
    stopwatch, args = _Stopwatch(), trainer.args
    trainer.add_callback(stopwatch)
    output_dir = args.output_dir
    try:
        with tempfile.TemporaryDirectory() as args.output_dir:
            Trainer.train(trainer)
    finally:
        args.output_dir = output_dir
        trainer.remove_callback(stopwatch)
    durations = [end - start for start, end in zip(stopwatch.times, stopwatch.times[1:], strict=False)]
    return Estimate(args.max_steps, statistics.median(durations[1:] or durations), peak_memory(args.device))


def peak_memory(device: torch.device) -> int:
    """This process's, in bytes: on the GPU if it uses CUDA, else in main memory."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # There ru_maxrss starts at the peak of the process that launched this one.
        return 1024 * int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
