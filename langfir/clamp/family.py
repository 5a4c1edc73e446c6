"""Clamps for many languages at once. They share one covariance, so each is a few means, and is solved when needed.

Shapes: K languages, L layers, D width.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.json_types import JsonObject
from langfir.clamp.conversations import opening_token
from langfir.clamp.discovery import CHATS, States, clamped_layers
from langfir.clamp.operator import Clamp
from langfir.clamp.push import measure_starts
from langfir.clamp.solving import Geometry, centred, first_grip, second_moment, solve, whiten

TURNS = 14  # of each language, in one conversation, as far as they fit
QUESTIONS = 3  # on which each push is measured


@dataclass(frozen=True, eq=False)
class ClampFamily:
    """What the clamps of `languages` are solved from.

    Attributes:
        means, whitened: (L,K,D), each language's mean word m, and S⁻¹m.
        opening_means, opening_whitened: (K,D), the same where an answer opens, at the last layer.
        pushes, obedience: (K,2,L,D) and (K,), from `push.py`.
        largest_norms, opening_token: as in a `Clamp`.
    """

    languages: Sequence[str]
    means: Tensor
    whitened: Tensor
    opening_means: Tensor
    opening_whitened: Tensor
    pushes: Tensor
    obedience: Tensor
    largest_norms: Tensor
    opening_token: int | None = None

    def clamp(self, language: str) -> Clamp:
        """Return the clamp that holds one of the languages, against all the others."""
        own = list(self.languages).index(language)
        others = [index for index in range(len(self.languages)) if index != own]

        def geometry(means: Tensor, whitened: Tensor) -> Geometry:
            return Geometry(means[own], (means[own] - means[others]).T, (whitened[own] - whitened[others]).T)

        edits = solve(
            map(geometry, self.means, self.whitened),
            geometry(self.opening_means, self.opening_whitened),
            first_grip(self.obedience[own].item()),
        )
        names = [self.languages[index] for index in others]
        return Clamp(*edits, self.pushes[own], self.largest_norms, names, self.opening_token)


def discover_family(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    sentences: Mapping[str, Sequence[str]],
    template_kwargs: JsonObject,
    progress: bool,
) -> ClampFamily:
    """Return the clamps of the languages in `sentences`, of which English must be one."""
    layers = clamped_layers(model)
    sets = {code: (own, 1) for code, own in sentences.items()}
    with _in_fast_precision(model):
        states = States(model, tokenizer, sets, template_kwargs, "reading sentences" if progress else None, TURNS)

    means, whitened = [], []
    for layer in layers:
        words = states.words(layer)
        chats = words.pop(CHATS)
        within = second_moment(torch.cat(list(map(centred, words.values()))))
        noise = (2 * within + second_moment(chats - words["en"].mean(0))) / 3
        means.append(torch.stack([own.mean(0) for own in words.values()]))
        whitened.append(whiten(means[-1].T, noise).T)
    openings = states.openings(layers[-1])
    noise += second_moment(openings.pop(CHATS) - openings["en"].mean(0))
    opening_means = torch.stack([own.mean(0) for own in openings.values()])

    ways = {code: own.mean(0) - openings["en"].mean(0) for code, own in openings.items()}
    answers = {code: own[:QUESTIONS] for code, own in sentences.items()}
    with _in_fast_precision(model):
        starts = measure_starts(model, tokenizer, answers, ways, layers, template_kwargs, progress)
    return ClampFamily(
        list(sentences),
        torch.stack(means),
        torch.stack(whitened),
        opening_means,
        whiten(opening_means.T, noise).T.contiguous(),
        torch.stack([start.pushes for start in starts]),
        torch.tensor([start.obedience for start in starts]),
        states.largest_norms(),
        opening_token(tokenizer, template_kwargs),
    )


def _in_fast_precision(model: PreTrainedModel) -> AbstractContextManager[object]:
    """Multiply in bfloat16 where the hardware does so itself. A mean of a hundred states loses nothing by it."""
    kind = model.device.type
    is_native = (
        torch.cuda.is_bf16_supported(False)
        if kind == "cuda"
        else kind == "cpu" and torch.cpu._is_avx512_bf16_supported()
    )
    return torch.autocast(kind, torch.bfloat16) if is_native and model.dtype == torch.float32 else nullcontext()
