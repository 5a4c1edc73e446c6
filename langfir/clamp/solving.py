"""Solve for a clamp, in closed form. This method is ours, and in neither paper.

At one layer, m is the language's mean state, and D has a column m - m_i for each other language. S is the covariance
of all that is not language. The reader R = S⁻¹D (D'S⁻¹D + λI)⁻¹ is the least-squares estimate of how much of each
other language a state holds, and the edit is h += D R'(m - h).

Shapes: N tokens, D width, n other languages.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from langfir.clamp.operator import ClampEdit

ENOUGH_OBEDIENCE = 0.25
RIDGE = 1.5  # of S's mean eigenvalue. There are about as few tokens as S has dimensions.


class Grip(NamedTuple):
    """How firmly an edit holds. The values were chosen on validation prompts."""

    pull: float  # The share of the distance that one layer closes.
    damping: float  # λ. It weakens the edit where the languages are hard to tell apart, and the reading is noisy.
    overshoot: float  # How far beyond the language it aims, as a share of D's mean column.


GENTLE = Grip(pull=0.3, damping=45.0, overshoot=0.0)  # Enough to keep a text in its language. More spoils its facts.
FIRM = Grip(pull=1.0, damping=10.0, overshoot=0.1)  # Turns a text that is in another.
OPENING = Grip(pull=1.0, damping=10.0, overshoot=0.0)  # At the last layer, it leaves no English first word.


def first_grip(obedience: float) -> Grip:
    """Return how an answer's first tokens are held: firmly, where an instruction does little."""
    return GENTLE if obedience > ENOUGH_OBEDIENCE else FIRM


def solve(words: Iterable["Geometry"], opening: "Geometry | None", first: Grip) -> tuple[Tensor, Tensor, Tensor]:
    """Return a clamp's readers, writers and targets, from each layer's geometry and that of an answer's opening."""
    edits = [[layer.edit(first), layer.edit(first), layer.edit(GENTLE)] for layer in words]
    if opening is not None:
        edits[-1][0] = opening.edit(OPENING)
    by_layer = [[torch.stack(parts) for parts in zip(*stages, strict=True)] for stages in edits]
    readers, writers, targets = (torch.stack(parts, dim=1) for parts in zip(*by_layer, strict=True))
    return readers, writers, targets


class LanguageStates(NamedTuple):
    """States (N,D) at one layer, of each kind of text that a clamp is fitted on.

    Attributes:
        target, others: sentences of the language, and of each language to steer away from.
        english, chats: English sentences, and English questions with their answers. What differs between these two,
            such as lists, numbers and code, is not language, so the reader learns to ignore it.
    """

    target: Tensor
    others: Sequence[Tensor]
    english: Tensor
    chats: Tensor

    def between_styles(self) -> Tensor:
        """Return the second moment of the chats' states around plain English: (D,D)."""
        return second_moment(self.chats - self.english.mean(0))


def word_geometry(words: LanguageStates) -> "Geometry":
    """Return where the language's words lie among the others'."""
    return Geometry.of(words.target, words.others, _noise_among(words))


def opening_geometry(openings: LanguageStates, words: LanguageStates) -> "Geometry":
    """Return the same for the template's last token before an answer. There are too few of those for a covariance."""
    return Geometry.of(openings.target, openings.others, _noise_among(words) + openings.between_styles())


def _noise_among(words: LanguageStates) -> Tensor:
    # The language's own tokens weigh as much as all the others', since it is their content that an edit could spoil.
    within_target = second_moment(centred(words.target))
    within_others = second_moment(torch.cat([centred(other) for other in words.others]))
    return (within_target + within_others + words.between_styles()) / 3


class Geometry(NamedTuple):
    """Where a language lies among the others: m (D,), D (D,n) and S⁻¹D (D,n)."""

    mean: Tensor
    differences: Tensor
    whitened: Tensor

    @classmethod
    def of(cls, target: Tensor, others: Sequence[Tensor], noise: Tensor) -> "Geometry":
        """Return it for the states of the language, those of each other one, and the covariance S."""
        mean = target.mean(0)
        differences = torch.stack([mean - other.mean(0) for other in others], dim=1)
        return cls(mean, differences, whiten(differences, noise))

    def edit(self, grip: Grip) -> ClampEdit:
        """Return the edit that moves a state back to the language."""
        separation = self.differences.T @ self.whitened  # (n,n)
        damped = separation + grip.damping * torch.eye(len(separation))
        inverse = torch.linalg.pinv(damped, hermitian=True)  # Two contrasts may be one language.
        reader = grip.pull * self.whitened @ inverse
        return ClampEdit(reader, self.differences.T, self.mean @ reader).aimed_beyond(grip.overshoot)


def whiten(columns: Tensor, noise: Tensor) -> Tensor:
    """Return S⁻¹ times `columns` (D,n), where S is the covariance `noise` with a ridge."""
    covariance = noise + RIDGE * noise.diagonal().mean() * torch.eye(len(noise))
    return torch.cholesky_solve(columns, torch.linalg.cholesky(covariance))


def centred(states: Tensor) -> Tensor:
    """Return `states` (N,D) less their mean."""
    return states - states.mean(0)


def second_moment(deviations: Tensor) -> Tensor:
    """Return the mean outer product of `deviations` (N,D): (D,D)."""
    return deviations.T @ deviations / len(deviations)
