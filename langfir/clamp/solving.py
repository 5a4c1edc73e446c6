"""Solve for a clamp, in closed form. This method is ours, and in neither paper.

At one layer, m is the language's mean state, and D has a column m - m_i for each other language. S is the covariance
of all that is not language. The reader R = S⁻¹D (D'S⁻¹D + λI)⁻¹ is the least-squares estimate of how much of each
other language a state holds, and the edit is h += D R'(m - h).

Shapes: N tokens, D width, n other languages.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from langfir.clamp.operator import ClampEdit

RIDGE = 1.5  # of S's mean eigenvalue. There are about as few tokens as S has dimensions.


class Grip(NamedTuple):
    """How firmly an edit holds. The values were chosen on validation prompts."""

    pull: float  # The share of the distance that one layer closes.
    damping: float  # λ. It weakens the edit where the languages are hard to tell apart, and the reading is noisy.
    overshoot: float  # How far beyond the language it aims, as a share of D's mean column.


GENTLE = Grip(pull=0.3, damping=45.0, overshoot=0.0)  # Enough to keep a text in its language. More spoils its facts.
FIRM = Grip(pull=1.0, damping=10.0, overshoot=0.1)  # Turns a text that is in another.
OPENING = Grip(pull=1.0, damping=10.0, overshoot=0.0)  # At the last layer, it leaves no English first word.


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
        return _second_moment(self.chats - self.english.mean(0))


def word_geometry(words: LanguageStates) -> "Geometry":
    """Return where the language's words lie among the others'."""
    return Geometry(words.target, words.others, _noise_among(words))


def opening_geometry(openings: LanguageStates, words: LanguageStates) -> "Geometry":
    """Return the same for the template's last token before an answer. There are too few of those for a covariance."""
    return Geometry(openings.target, openings.others, _noise_among(words) + openings.between_styles())


def _noise_among(words: LanguageStates) -> Tensor:
    # The language's own tokens weigh as much as all the others', since it is their content that an edit could spoil.
    within_target = _second_moment(_centred(words.target))
    within_others = _second_moment(torch.cat([_centred(other) for other in words.others]))
    return (within_target + within_others + words.between_styles()) / 3


class Geometry:
    """Where a language lies among the others: m, D and S⁻¹D."""

    def __init__(self, target: Tensor, others: Sequence[Tensor], noise: Tensor) -> None:
        self.mean = target.mean(0)
        self.differences = torch.stack([self.mean - other.mean(0) for other in others], dim=1)  # (D,n)
        covariance = noise + RIDGE * noise.diagonal().mean() * torch.eye(len(noise))
        self.whitened = torch.cholesky_solve(self.differences, torch.linalg.cholesky(covariance))

    def edit(self, grip: Grip) -> ClampEdit:
        """Return the edit that moves a state back to the language."""
        separation = self.differences.T @ self.whitened  # (n,n)
        damped = separation + grip.damping * torch.eye(len(separation))
        inverse = torch.linalg.pinv(damped, hermitian=True)  # Two contrasts may be one language.
        reader = grip.pull * self.whitened @ inverse
        return ClampEdit(reader, self.differences.T, self.mean @ reader).aimed_beyond(grip.overshoot)


def _centred(states: Tensor) -> Tensor:
    return states - states.mean(0)


def _second_moment(deviations: Tensor) -> Tensor:
    return deviations.T @ deviations / len(deviations)
