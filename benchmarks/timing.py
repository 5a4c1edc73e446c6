"""Time jobs in turn, so that a drift in the machine's speed falls on all of them."""

import statistics
import time

import torch


def ratios(jobs, rounds):
    """Each job's median time over the first job's in the same round. A job gets the round's number; 0 warms up."""
    times = {name: [] for name in jobs}
    for number in range(rounds + 1):
        for name, job in jobs.items():
            start = time.perf_counter()
            job(number)
            if torch.accelerator.is_available():
                torch.accelerator.synchronize()
            times[name].append(time.perf_counter() - start)
    base = next(iter(times.values()))[1:]
    return {name: statistics.median(a / b for a, b in zip(own[1:], base, strict=True)) for name, own in times.items()}
