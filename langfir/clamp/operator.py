"""A clamp: at each layer, read how far a state lies towards each other language, and move it back by that much.

    h += (target - h @ reader) @ writer

A state that is in the language already hardly moves. solving.py solves for the three.
An answer's first tokens have no text before them to hold on to, so they are given a fixed push beforehand.

Shapes: S stages, L layers, D width, n other languages, B batch, T tokens.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from langfir.vector.operators import Change, Operator, Stages

PREFIX = "clamp."  # of its fields' names in a file


class ClampEdit(NamedTuple):
    """The clamp at one layer, for one stage of an answer."""

    reader: Tensor  # (D,n)
    writer: Tensor  # (n,D): each row is the language's mean less another language's
    target: Tensor  # (n,): what the reader gives on the language itself

    def at_strength(self, strength: float) -> "ClampEdit":
        """Return the edit with a part of its pull, or above 1 with a further aim. A harder pull would oscillate."""
        if strength <= 1:
            return self._replace(writer=strength * self.writer)
        return self.aimed_beyond(strength - 1)

    def aimed_beyond(self, share: float) -> "ClampEdit":
        """Return the edit with its target moved on, by a `share` of the mean difference from the other languages."""
        return self._replace(target=self.target + share * self.writer.mean(0) @ self.reader)


@dataclass(frozen=True, eq=False)
class Clamp:
    """Every edit of a clamp. The first stages are an answer's first tokens, one each, and the last is all the rest.

    Attributes:
        readers, writers, targets: the parts of each `ClampEdit`: (S,L,D,n), (S,L,n,D) and (S,L,n).
        pushes: (S-1,L,D), added before the edits of the first stages.
        largest_norms: (L,). Longer states are attention sinks, which say nothing of the language and are left alone.
        other_languages: the n names.
        opening_token: the last token of the chat template before an answer, on which the first stage was measured.
    """

    readers: Tensor
    writers: Tensor
    targets: Tensor
    pushes: Tensor
    largest_norms: Tensor
    other_languages: Sequence[str]
    opening_token: int | None = None

    def __post_init__(self) -> None:
        stages, layers, width, others = self.readers.shape
        fits = (
            self.writers.shape == (stages, layers, others, width)
            and self.targets.shape == (stages, layers, others)
            and self.pushes.shape == (stages - 1, layers, width)
            and self.largest_norms.shape == (layers,)
            and len(self.other_languages) == others
        )
        if not fits or not self.readers.numel():
            raise ValueError("the clamp's matrices do not fit each other")
        tensors = (self.readers, self.writers, self.targets, self.pushes, self.largest_norms)
        if not all(tensor.dtype == torch.float32 and tensor.isfinite().all() for tensor in tensors):
            raise ValueError("the clamp's matrices must hold finite float32 numbers")

    @property
    def layers(self) -> int:
        """How many layers it edits. They are the model's last."""
        return self.readers.shape[1]

    @property
    def width(self) -> int:
        """The width of the residual stream that it fits."""
        return self.readers.shape[2]

    def on_last_layers(self, count: int) -> "Clamp":
        """Return the clamp without its edits below the model's last `count` layers."""
        return replace(
            self,
            readers=self.readers[:, -count:].contiguous(),
            writers=self.writers[:, -count:].contiguous(),
            targets=self.targets[:, -count:].contiguous(),
            pushes=self.pushes[:, -count:].contiguous(),
            largest_norms=self.largest_norms[-count:],
        )

    def without_first_stages(self) -> "Clamp":
        """Return the clamp that treats every token as one in the middle of an answer."""
        last_stage = {name: getattr(self, name)[-1:] for name in ("readers", "writers", "targets")}
        return replace(self, **last_stage, pushes=self.pushes[:0], opening_token=None)


@dataclass(frozen=True, eq=False)
class Clamping(Operator):
    """Applies a `Clamp` from `layer` on, at the strength `scale`. The direction only describes it."""

    name = "clamp"
    takes_parameters = True
    guards_chats = True

    parameters: Clamp

    def __post_init__(self) -> None:
        if self.parameters.width != len(self.direction):
            raise ValueError(f"the clamp has width {self.parameters.width}, and the direction {len(self.direction)}")

    def changes(self, strength: float) -> dict[int, Stages]:
        clamp = self.parameters
        strength *= self.scale
        if strength < 0:
            raise ValueError(f"strength={strength}; a clamp takes 0 or more, such as 1.2")
        changes: dict[int, Stages] = {}
        for index, largest_norm in enumerate(clamp.largest_norms.tolist()):
            edits = map(ClampEdit, clamp.readers[:, index], clamp.writers[:, index], clamp.targets[:, index])
            *first, usual = [_holding(edit.at_strength(strength), largest_norm) for edit in edits]
            pushes = min(strength, 1) * clamp.pushes[:, index]
            changes[self.layer + index] = [*map(_after_push, pushes, first), usual]
        return changes

    @property
    def opening_token(self) -> int | None:
        return self.parameters.opening_token

    def misfit(self, depth: int) -> str | None:
        own_depth = self.layer + self.parameters.layers
        return None if own_depth == depth else f"is a clamp for a model of {own_depth} layers, but this one has {depth}"

    def summary(self, method: str, residual_norm: float | None) -> str:
        layers = f"layers {self.layer}-{self.layer + self.parameters.layers - 1}"
        return f"clamp at {layers}, strength {self.scale:.4g}, against {', '.join(self.parameters.other_languages)}"

    def stored(self) -> dict[str, Any]:
        return {PREFIX + name: value for name, value in vars(self.parameters).items()}

    @classmethod
    def parameters_in(cls, stored: Mapping[str, Any]) -> Clamp:
        return Clamp(**{key.removeprefix(PREFIX): value for key, value in stored.items() if key.startswith(PREFIX)})


def _after_push(push: Tensor, change: Change) -> Change:
    return lambda hidden: change(hidden + push.to(hidden))


def _holding(edit: ClampEdit, largest_norm: float) -> Change:
    @functools.cache
    def edit_on(device: torch.device) -> ClampEdit:
        return ClampEdit(*(part.to(device) for part in edit))

    def change(hidden: Tensor) -> Tensor:
        reader, writer, target = edit_on(hidden.device)
        states = hidden.float()
        is_ordinary = torch.linalg.vector_norm(states, dim=-1, keepdim=True) <= largest_norm
        distances = (target - states @ reader) * is_ordinary  # (B,T,n)
        return (states + distances @ writer).to(hidden.dtype)

    return change
