"""Estimate a run's time and memory from its first few steps."""

import itertools
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

TIMED_STEPS = 3  # After one that warms up.

KIBIBYTE = 1024


@dataclass(frozen=True)
class Estimate:
    """What a whole run would take. `str()` gives it as a sentence."""

    steps: int
    seconds_a_step: float
    peak_bytes: int

    def __str__(self) -> str:
        total = timedelta(seconds=round(self.steps * self.seconds_a_step))
        return (
            f"{self.steps:,} steps at {self.seconds_a_step:.3g} s each: about {total}, plus evaluation and saving. "
            f"Peak memory: {self.peak_bytes / 1e9:.1f} GB a process."
        )


def dry_run(trainer: Trainer) -> Estimate:
    """Return the time and memory that `trainer.train()` would take.

    It takes real steps, so the model is changed, but it writes nothing to the output folder.
    """
    args = trainer.args
    output_dir = args.output_dir
    stopwatch = _Stopwatch()
    trainer.add_callback(stopwatch)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            args.output_dir = scratch
            Trainer.train(trainer)  # The bare loop, without our evaluation and saving.
    finally:
        args.output_dir = output_dir
        trainer.remove_callback(stopwatch)
    return Estimate(args.max_steps, stopwatch.seconds_per_step(), peak_memory(args.device))


class _Stopwatch(TrainerCallback):
    """Times the first steps, and then stops the run. It lets nothing be saved or evaluated."""

    def __init__(self) -> None:
        self.times = [time.perf_counter()]

    def seconds_per_step(self) -> float:
        durations = [end - start for start, end in itertools.pairwise(self.times)]
        after_warm_up = durations[1:]
        return statistics.median(after_warm_up or durations)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.times.append(time.perf_counter())  # The check for a finite gradient has waited for the device.
        steps_taken = len(self.times) - 1
        if steps_taken > TIMED_STEPS:
            control.should_training_stop = True
        control.should_save = False
        control.should_evaluate = False

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        control.should_save = False
        control.should_evaluate = False


def peak_memory(device: torch.device) -> int:
    """Return this process's peak memory in bytes: on the GPU if `device` is a CUDA device, else in main memory."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # There ru_maxrss starts at the peak of the process that launched this one.
        words = Path("/proc/self/status").read_bytes().split()
        return KIBIBYTE * int(words[words.index(b"VmHWM:") + 1])
    import resource

    unit = 1 if sys.platform == "darwin" else KIBIBYTE
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
