"""Measure a process's peak memory."""

import sys
from pathlib import Path

import torch

KIBIBYTE = 1024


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
