"""SENSIA's three phases: the losses' weights and temperatures at each point of a run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

PHASES = ("alignment", "joint", "polish")
LOSSES = ("context", "sense", "lm")
# In the order of LOSSES: at the start, after alignment, and after the joint phase.
WEIGHTS = ((0.45, 0.55, 0.02), (0.40, 0.40, 0.20), (0.15, 0.15, 0.70))
TEMPERATURES = ((0.07, 0.05), (0.04, 0.03), (0.04, 0.03))


class Phase(NamedTuple):
    name: str
    weights: dict[str, float]  # They sum to 1.
    temperatures: dict[str, float]


def phase_at(
    progress: float, alignment_share: float, polish_share: float, losses: Sequence[str] = LOSSES, lm_weight: float = 1.0
) -> Phase:
    """`progress` is the share of steps done. A loss that is not in `losses` gets no weight."""
    starts = (0.0, alignment_share, round(1 - polish_share, 12), math.inf)
    index = max(i for i in range(len(PHASES)) if progress >= starts[i])
    moved = (1 - math.cos(math.pi * (progress - starts[index]) / (starts[index + 1] - starts[index]))) / 2

    def between(stops: Sequence[Sequence[float]]) -> dict[str, float]:
        start, end = stops[index], stops[min(index + 1, len(stops) - 1)]
        return {name: a + moved * (b - a) for name, a, b in zip(LOSSES, start, end, strict=False)}

    weights = {name: weight * (name in losses) for name, weight in between(WEIGHTS).items()}
    weights["lm"] *= lm_weight
    total = sum(weights.values())
    return Phase(PHASES[index], {name: weight / total for name, weight in weights.items()}, between(TEMPERATURES))
