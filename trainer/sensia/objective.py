"""The parts of SENSIA's objective: its alignment losses, and their weights and temperatures in each of three phases.

InfoNCE is the paper's, and the guide toward the lexicon is ours. `SensiaTrainer.compute_loss` adds them up.

Shapes: P pairs, D width.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

LOSSES = ("context", "sense", "lm")


def info_nce(sources: Tensor, targets: Tensor, temperature: float, alike: Tensor | None = None) -> Tensor:
    """Return the symmetric InfoNCE of `sources` and `targets`, unit vectors (P,D), as a mean over pairs.

    `alike` (P,P) marks pairs that share a sentence, which are no negatives of each other.
    """
    own = torch.arange(len(sources), device=sources.device)
    scores = sources.float() @ targets.float().T / temperature
    if alike is not None:
        scores = scores.masked_fill(alike & (own[:, None] != own), -torch.inf)
    source_to_target = F.cross_entropy(scores, own)
    target_to_source = F.cross_entropy(scores.T, own)
    return (source_to_target + target_to_source) / 2


def guide_loss(contexts: Tensor, meanings: Tensor) -> Tensor:
    """Return the mean cosine distance of context vectors (2P,D), sources then targets, from their pair's meaning.

    `meanings` (2P,D) are unit vectors that stay fixed. A pair's lies midway between its two sentences'.
    """
    sides = meanings.detach().unflatten(0, (2, -1))  # (2,P,D)
    goals = F.normalize(sides.sum(0), dim=-1).repeat(2, 1)
    cosines = (contexts * goals).sum(-1)
    return 1 - cosines.mean()


class Phase(NamedTuple):
    """The objective at one point of a run: each loss's weight, and each InfoNCE loss's temperature."""

    name: str
    weights: dict[str, float]
    temperatures: dict[str, float]


# Each phase starts with its own values, and moves along a cosine to the next one's. The last keeps its own.
PHASE_STARTS = (
    Phase("alignment", {"context": 0.45, "sense": 0.55, "lm": 0.02}, {"context": 0.07, "sense": 0.05}),
    Phase("joint", {"context": 0.40, "sense": 0.40, "lm": 0.20}, {"context": 0.04, "sense": 0.03}),
    Phase("polish", {"context": 0.15, "sense": 0.15, "lm": 0.70}, {"context": 0.04, "sense": 0.03}),
)
PHASES = tuple(phase.name for phase in PHASE_STARTS)


def phase_at(
    progress: float, alignment_share: float, polish_share: float, losses: Sequence[str] = LOSSES, lm_weight: float = 1.0
) -> Phase:
    """Return the phase after the share `progress` of a run's steps, with weights that sum to 1.

    Args:
        progress: From 0 to 1.
        alignment_share: The first phase's share of the steps.
        polish_share: The last phase's share.
        losses: The losses in use. Any other gets no weight.
        lm_weight: Multiplies the next-token loss's weight, before the weights are normalised.
    """
    boundaries = (0.0, alignment_share, round(1 - polish_share, 12), math.inf)
    index = max(index for index in range(len(PHASES)) if progress >= boundaries[index])
    current = PHASE_STARTS[index]
    following = PHASE_STARTS[min(index + 1, len(PHASES) - 1)]
    angle = math.pi * (progress - boundaries[index]) / (boundaries[index + 1] - boundaries[index])
    moved = (1 - math.cos(angle)) / 2

    weights = _interpolate(current.weights, following.weights, moved)
    weights = {name: weight if name in losses else 0.0 for name, weight in weights.items()}
    weights["lm"] *= lm_weight
    total = sum(weights.values())
    weights = {name: weight / total for name, weight in weights.items()}
    return Phase(current.name, weights, _interpolate(current.temperatures, following.temperatures, moved))


def _interpolate(start: dict[str, float], end: dict[str, float], moved: float) -> dict[str, float]:
    return {name: start[name] + moved * (end[name] - start[name]) for name in start}
