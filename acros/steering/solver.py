"""What a change to the last state does to the next-token distribution, and the best change for a KL budget.

Shapes: n handles, D width, V vocabulary, Y target tokens. Sums are in float64, since a 1.2x boost has a KL near 1e-7.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from scipy.optimize import brentq
from torch import Tensor

from backbone_acros import Head

DAMPING = 1e-4


@dataclass(frozen=True)
class TargetTokens:
    """Tokens whose summed probability should rise, each with a weight."""

    ids: list[int]
    weights: list[float]


class Unembedding:
    """The head in float32, whatever the model's precision."""

    def __init__(self, head: Head) -> None:
        if not head.is_linear and head.backbone.dtype.itemsize < 4:
            raise ValueError("this model rescales its logits in 16 bits, which rounds edits away; load it in float32")
        self.head = head
        self.weight = head.backbone.get_output_embeddings().weight.detach().float()


class NextToken:
    """The distribution after one state (D,). A `shift` is a change to its logits, (V,) or (n,V)."""

    def __init__(self, unembedding: Unembedding, state: Tensor) -> None:
        self.head, self.weight, self.state = unembedding.head, unembedding.weight, state
        self.logits = self.head(state).cpu().double()
        self.p = self.logits.softmax(-1)

    def shift(self, change: Tensor) -> Tensor:
        """From a change to the state, (...,D)."""
        if self.head.is_linear:
            return (change.to(self.weight) @ self.weight.T).cpu().double()
        return self.head(self.state + change.to(self.state)).cpu().double() - self.logits

    def gain(self, shift: Tensor, target: TargetTokens) -> Tensor:
        """The paper's delta: the change in the log of the target's weighted probability."""
        return self._mass(shift, target) - self._normaliser(shift)

    def best_of(self, shifts: Tensor, *targets: TargetTokens) -> list[int]:
        """For each target, the one of `shifts` (n,V) with the largest gain."""
        normaliser = self._normaliser(shifts)
        return [int((self._mass(shifts, target) - normaliser).argmax()) for target in targets]

    def kl(self, shift: Tensor) -> Tensor:
        """KL(before || after)."""
        return (self._normaliser(shift) - shift @ self.p).clamp_min(0)

    def gradient(self, target: TargetTokens) -> Tensor:
        """Of the gain, in the logits: (V,)."""
        return (-self.p).index_add(0, torch.tensor(target.ids), self._within(target))

    def fit_budget(self, shift_at: Callable[[float], Tensor], budget: float) -> float:
        """The size at which `shift_at(size)` has a KL of `budget`; 0 if it never does."""
        excess = functools.cache(lambda size: math.sqrt(self.kl(shift_at(size))) - math.sqrt(budget))
        unit = shift_at(1.0)
        variance = float((unit - unit @ self.p).square() @ self.p)
        low, high = 0.0, math.sqrt(2 * budget / variance) if variance > 1e-30 else 0.0
        for _ in range(40 if high else 0):
            if excess(high) >= 0:
                return brentq(excess, low, high, rtol=1e-4, xtol=1e-30)
            low, high = high, 2 * high
        return 0.0

    def _mass(self, shift: Tensor, target: TargetTokens) -> Tensor:
        return (self._within(target).log() + shift[..., target.ids]).logsumexp(-1)

    def _within(self, target: TargetTokens) -> Tensor:
        return (self.logits[target.ids] + torch.tensor(target.weights).log()).softmax(-1)

    def _normaliser(self, shift: Tensor) -> Tensor:
        top = shift.amax(-1, keepdim=True)
        return ((shift - top).exp_() @ self.p).log() + top[..., 0]


class EditSolver:
    """Directions (n,D) that may be added to the state, with coefficients (n,). For senses these are boosts less 1."""

    def __init__(self, next_token: NextToken, directions: Tensor) -> None:
        self.next_token, self.directions = next_token, directions
        self.slopes = next_token.shift(directions)  # (n,V); exact for a linear head

    def shift(self, coefficients: Tensor) -> Tensor:
        if self.next_token.head.is_linear:
            return coefficients @ self.slopes
        return self.next_token.shift(coefficients.to(self.directions) @ self.directions)

    @functools.cached_property
    def fisher(self) -> Tensor:
        """The KL of small coefficients c is c F c / 2: (n,n)."""
        p = self.next_token.p
        mean = self.slopes @ p
        return (self.slopes * p) @ self.slopes.T - mean.outer(mean)

    def solve(self, target: TargetTokens, budget: float, senses: str | int = "all") -> Tensor:
        """The coefficients that raise `target` most, to first order, at a KL of `budget`.

        `senses` is "all", "best" for the best single one, or one's index.
        """
        slope, variances = self.slopes @ self.next_token.gradient(target), self.fisher.diagonal()
        if senses == "all":
            ridge = DAMPING * variances.mean() + 1e-300
            direction = torch.linalg.solve(self.fisher + ridge * torch.eye(len(slope), dtype=slope.dtype), slope)
        else:
            chosen = (slope.square() / variances).nan_to_num().argmax() if senses == "best" else senses
            direction = slope * (torch.arange(len(slope)) == chosen)
        if not direction.any():
            return direction
        direction = direction / direction.abs().max()
        unit = self.shift(direction)
        linear = self.next_token.head.is_linear
        return direction * self.next_token.fit_budget(
            lambda t: t * unit if linear else self.shift(t * direction), budget
        )
