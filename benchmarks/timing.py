"""Time jobs in turn, so that a drift in the machine's speed falls on all of them."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

#: Takes the round's number. Round 0 warms up, and is not counted.
Job = Callable[[int], object]


def ratios(jobs: Mapping[str, Job], rounds: int) -> dict[str, float]:
    """Return, for each job, the median over `rounds` of its time over the first job's in the same round."""
    for job in jobs.values():
        _seconds(job, 0)

    relative_times: dict[str, list[float]] = {name: [] for name in jobs}
    baseline = next(iter(jobs))
    for number in range(1, rounds + 1):
        times = {name: _seconds(job, number) for name, job in jobs.items()}
        for name, seconds in times.items():
            relative_times[name].append(seconds / times[baseline])
    return {name: statistics.median(values) for name, values in relative_times.items()}


def _seconds(job: Job, number: int) -> float:
    start = time.perf_counter()
    job(number)
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter() - start
