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

from langfir.vector.clamp import ClampEdit

RIDGE = 1.5  # of S's mean eigenvalue. There are about as few tokens as S has dimensions.


class Stage(NamedTuple):
    """How one part of an answer is clamped. The values were chosen on validation prompts."""

    pull: float  # The share of the distance that one layer closes.
    damping: (
        float  # λ. It weakens the edit where the languages are hard to tell apart, and the reading is mostly noise.
    )
    overshoot: float  # How far beyond the language it aims, as a share of D's mean column.


# The first two tokens decide the language, against a prompt in another. After them the text mostly keeps to it.
FIRST_TOKEN = Stage(pull=1.0, damping=0.0, overshoot=0.1)
SECOND_TOKEN = Stage(pull=1.0, damping=10.0, overshoot=0.1)
LATER_TOKENS = Stage(pull=0.3, damping=45.0, overshoot=0.0)


class LayerStates(NamedTuple):
    """The states of one set of texts at one layer."""

    tokens: Tensor  # (N,D), of its words
    openings: Tensor  # (N,D), at the last token before each answer


def fit_layer(
    target: LayerStates, others: Sequence[LayerStates], english: LayerStates, chats: LayerStates
) -> list[ClampEdit]:
    """Return one layer's edits: for an answer's first token, for its second, and for the rest.

    Args:
        target, others: sentences of the language, and of each language to steer away from.
        english, chats: English sentences, and English questions with their answers. What differs between these two,
            such as lists, numbers and code, is not language, so the reader learns to ignore it.
    """
    # The language's own tokens weigh as much as all the others', since it is their content that an edit could spoil.
    within_target = _second_moment(_centred(target.tokens))
    within_others = _second_moment(torch.cat([_centred(other.tokens) for other in others]))
    between_styles = _second_moment(chats.tokens - english.tokens.mean(0))
    noise = (within_target + within_others + between_styles) / 3
    words = _Geometry(target.tokens, [other.tokens for other in others], noise)

    # An opening is a token of the template, so it has a mean and differences of its own.
    opening_noise = noise + _second_moment(chats.openings - english.openings.mean(0))
    openings = _Geometry(target.openings, [other.openings for other in others], opening_noise)
    return [openings.edit(FIRST_TOKEN), words.edit(SECOND_TOKEN), words.edit(LATER_TOKENS)]


class _Geometry:
    """Where a language lies among the others: m, D and S⁻¹D."""

    def __init__(self, target: Tensor, others: Sequence[Tensor], noise: Tensor) -> None:
        self.mean = target.mean(0)
        self.differences = torch.stack([self.mean - other.mean(0) for other in others], dim=1)  # (D,n)
        covariance = noise + RIDGE * noise.diagonal().mean() * torch.eye(len(noise))
        self.whitened = torch.cholesky_solve(self.differences, torch.linalg.cholesky(covariance))

    def edit(self, stage: Stage) -> ClampEdit:
        separation = self.differences.T @ self.whitened  # (n,n)
        damped = separation + stage.damping * torch.eye(len(separation))
        inverse = torch.linalg.pinv(damped, hermitian=True)  # Two contrasts may be one language.
        reader = stage.pull * self.whitened @ inverse
        return ClampEdit(reader, self.differences.T, self.mean @ reader).aimed_beyond(stage.overshoot)


def _centred(states: Tensor) -> Tensor:
    return states - states.mean(0)


def _second_moment(deviations: Tensor) -> Tensor:
    return deviations.T @ deviations / len(deviations)
