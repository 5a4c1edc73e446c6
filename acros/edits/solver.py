"""What a change to the last state does to the next-token distribution, and the best change for a KL budget.

A `shift` is a change to the next token's logits. Sums are in float64, since a 1.2x boost has a KL near 1e-7.

Shapes: n directions, D width, V vocabulary, Y target tokens.
"""

import functools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from scipy.optimize import brentq
from torch import Tensor

from backbone_acros import Head

DAMPING = 1e-4  # the ridge on the Fisher matrix, as a share of its mean diagonal
MIN_RIDGE = 1e-300  # keeps a Fisher matrix of zeros invertible
MIN_VARIANCE = 1e-30  # of a shift that moves the distribution at all
MAX_DOUBLINGS = 40  # of an edit's size, in search of one that exceeds the budget


@dataclass(frozen=True)
class TargetTokens:
    """The `ids` of the tokens whose summed probability should rise, and the weight of each in that sum."""

    ids: list[int]
    weights: list[float]

    @classmethod
    def equally_weighted(cls, ids: list[int]) -> "TargetTokens":
        """Return a target in which each of `ids` has a weight of 1."""
        return cls(ids, [1.0] * len(ids))


class Unembedding:
    """A model's `head`, and its `weight` (V,D) in float32, whatever the model's precision."""

    def __init__(self, head: Head) -> None:
        if not head.is_linear and head.backbone.dtype.itemsize < 4:
            raise ValueError("this model rescales its logits in 16 bits, which rounds edits away; load it in float32")
        self.head = head
        self.weight = head.backbone.get_output_embeddings().weight.detach().float()


class NextToken:
    """The next-token distribution after one `state` (D,): its `logits` and `probabilities`, (V,), on the CPU.

    Its methods take one shift (V,) and return a scalar, or take several (n,V) and return (n,).
    """

    def __init__(self, unembedding: Unembedding, state: Tensor) -> None:
        self.head = unembedding.head
        self.weight = unembedding.weight
        self.state = state
        self.logits = self.head(state).cpu().double()  # Equation 3
        self.probabilities = self.logits.softmax(-1)

    def shift(self, change: Tensor) -> Tensor:
        """Return the shift that adding `change` to the state causes: (...,D) to (...,V)."""
        if self.head.is_linear:
            return (change.to(self.weight) @ self.weight.T).cpu().double()
        changed_logits = self.head(self.state + change.to(self.state))
        return changed_logits.cpu().double() - self.logits

    def gain(self, shift: Tensor, target: TargetTokens) -> Tensor:
        """Return the change in the log of the target's weighted probability: the delta of section 4.2."""
        return self._log_target_growth(shift, target) - self._log_total_growth(shift)

    def kl(self, shift: Tensor) -> Tensor:
        """Return KL(before || after), in nats."""
        mean_shift = shift @ self.probabilities
        return (self._log_total_growth(shift) - mean_shift).clamp_min(0)

    def best_of(self, shifts: Tensor, *targets: TargetTokens) -> list[int]:
        """Return, for each target, the index of the one of `shifts` (n,V) with the largest gain."""
        log_total_growth = self._log_total_growth(shifts)  # The costly part, and the same for every target.
        gains = [self._log_target_growth(shifts, target) - log_total_growth for target in targets]
        return [int(gain.argmax()) for gain in gains]

    def gradient(self, target: TargetTokens) -> Tensor:
        """Return the gradient of the gain with respect to the logits: (V,)."""
        return (-self.probabilities).index_add(0, torch.tensor(target.ids), self._shares_within(target))

    def fit_budget(self, shift_at: Callable[[float], Tensor], budget: float) -> float:
        """Return the size at which the shift `shift_at(size)` has a KL of `budget`, or 0 if it never does."""

        @functools.cache
        def excess(size: float) -> float:
            # The KL is near quadratic in the size, so its root is near linear, and is solved in few steps.
            return math.sqrt(self.kl(shift_at(size))) - math.sqrt(budget)

        variance = self._variance(shift_at(1.0))
        if not variance > MIN_VARIANCE:
            return 0.0
        low = 0.0
        high = math.sqrt(2 * budget / variance)  # To second order, KL = variance * size^2 / 2.
        for _ in range(MAX_DOUBLINGS):
            if excess(high) >= 0:
                return brentq(excess, low, high, rtol=1e-4, xtol=1e-30)
            low = high
            high = 2 * high
        return 0.0

    def _variance(self, shift: Tensor) -> float:
        centred = shift - shift @ self.probabilities
        return float(centred.square() @ self.probabilities)

    def _shares_within(self, target: TargetTokens) -> Tensor:
        """Return each target token's share of the target's weighted probability: (Y,)."""
        log_weights = torch.tensor(target.weights).log()
        return (self.logits[target.ids] + log_weights).softmax(-1)

    def _log_target_growth(self, shift: Tensor, target: TargetTokens) -> Tensor:
        """Return the log of the factor by which `shift` grows the target's weighted sum of exp(logit)."""
        return (self._shares_within(target).log() + shift[..., target.ids]).logsumexp(-1)

    def _log_total_growth(self, shift: Tensor) -> Tensor:
        """Return the log of the factor by which `shift` grows the softmax's denominator."""
        largest = shift.amax(-1, keepdim=True)  # Taken out, so that exp cannot overflow.
        growth = (shift - largest).exp_() @ self.probabilities
        return growth.log() + largest[..., 0]


class EditSolver:
    """Finds how much of each of `directions` (n,D) to add to the state: their coefficients, (n,).

    For an edit to a word's senses, the directions are their contributions, and a coefficient is a boost less 1.
    """

    def __init__(self, next_token: NextToken, directions: Tensor) -> None:
        self.next_token = next_token
        self.directions = directions
        self.slopes = next_token.shift(directions)  # (n,V), the shift per unit coefficient; exact for a linear head

    def shift(self, coefficients: Tensor) -> Tensor:
        """Return the exact shift that `coefficients` cause: (...,n) to (...,V)."""
        if self.next_token.head.is_linear:
            return coefficients @ self.slopes
        return self.next_token.shift(coefficients.to(self.directions) @ self.directions)

    @functools.cached_property
    def fisher(self) -> Tensor:
        """The Fisher information matrix F, (n,n). Small coefficients c have a KL of c F c / 2."""
        probabilities = self.next_token.probabilities
        mean = self.slopes @ probabilities
        return (self.slopes * probabilities) @ self.slopes.T - mean.outer(mean)

    def solve(self, target: TargetTokens, budget: float, senses: str | int = "all") -> Tensor:
        """Return the coefficients (n,) that raise `target` most, to first order, at a KL of `budget`.

        Args:
            senses: Which coefficients may differ from 0: "all", "best" for the best single one, or one's index.
        """
        step = self._steepest_ascent(target, senses)
        if not step.any():
            return step
        step = step / step.abs().max()
        return step * self._size_for_budget(step, budget)

    def _steepest_ascent(self, target: TargetTokens, senses: str | int) -> Tensor:
        """Return coefficients, of no particular size, that gain most for their KL: (n,)."""
        gradient = self.slopes @ self.next_token.gradient(target)
        variances = self.fisher.diagonal()
        if senses == "all":  # The natural gradient.
            ridge = DAMPING * variances.mean() + MIN_RIDGE
            damped_fisher = self.fisher + ridge * torch.eye(len(gradient), dtype=gradient.dtype)
            return torch.linalg.solve(damped_fisher, gradient)
        if senses == "best":  # At a given KL, a single direction gains in proportion to |gradient| / sqrt(variance).
            senses = int((gradient.square() / variances).nan_to_num().argmax())
        is_chosen = torch.arange(len(gradient)) == senses
        return gradient * is_chosen

    def _size_for_budget(self, step: Tensor, budget: float) -> float:
        if self.next_token.head.is_linear:
            unit_shift = self.shift(step)
            return self.next_token.fit_budget(lambda size: size * unit_shift, budget)
        return self.next_token.fit_budget(lambda size: self.shift(size * step), budget)


SELECTORS = ("target-best", "self-top-k", "contribution-norm", "random", "norm")
OWN_SUBSTITUTES = 20
TOKENS_SEARCHED = 256  # for those substitutes, from the likeliest down


def own_substitutes(next_token: NextToken, words: dict[int, str], word: str) -> TargetTokens:
    """Return the paper's stand-in for gold substitutes: the model's likeliest next words other than `word`.

    Args:
        words: The tokens that are whole words, by id, as `whole_words` gives them.
    """
    probabilities = next_token.probabilities
    likeliest = probabilities.topk(min(TOKENS_SEARCHED, len(probabilities))).indices.tolist()
    substitutes = [token for token in likeliest if token in words and words[token].lower() != word.lower()]
    return TargetTokens.equally_weighted(substitutes[:OWN_SUBSTITUTES])


def select_senses(
    solver: EditSolver, senses: Tensor, target: TargetTokens, own: TargetTokens, boost: float, rng: random.Random
) -> dict[str, int]:
    """Return the index of the sense that each of `SELECTORS` would boost.

    Args:
        solver: Its directions are the contributions of the edited token's senses.
        senses: That token's sense vectors, (K,D).
        target: The wanted words, for "target-best".
        own: The model's own substitutes, for "self-top-k".
        boost: The factor that the sense will be multiplied by.
        rng: Draws the "random" sense.
    """
    shifts = (boost - 1) * solver.slopes  # The paper's intervention, g (b - 1) C E W^T, for each sense.
    best_for_target, best_for_own = solver.next_token.best_of(shifts, target, own)
    return {
        "target-best": best_for_target,
        "self-top-k": best_for_own,
        "contribution-norm": int(solver.directions.norm(dim=-1).argmax()),
        "random": rng.randrange(len(senses)),
        "norm": int(senses.norm(dim=-1).argmax()),
    }
