"""What the steering methods need of one language's activations, read once for all of them.

Shapes: S sentences, N tokens, D width.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from langfir.activations.cache import Cache
from langfir.activations.residuals import Residuals, random_sequences, read_residuals, tokenize

TOKENS_KEPT = 1024


class Texts(NamedTuple):
    """The "target" sentences, their "source" translations, or "random" tokens `length` times as long."""

    side: str
    seed: int = 0
    length: float = 1.0


TARGET, SOURCE = Texts("target"), Texts("source")


class Summary(NamedTuple):
    """Of some texts at one layer."""

    means: Tensor  # (S,D)
    tokens: Tensor  # (N,D), an even sample
    norm: Tensor  # the tokens' median
    spread: Tensor  # their median distance from their mean

    @classmethod
    def of(cls, residuals: Residuals) -> "Summary":
        sample = residuals.tokens[:: 1 + (len(residuals.tokens) - 1) // TOKENS_KEPT].clone()
        return cls(residuals.means(), sample, *map(torch.tensor, (residuals.median_norm(), residuals.median_spread())))


class Readings:
    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        target: Sequence[str],
        source: Sequence[str] = (),
        cache: Cache | None = None,
        progress: str | None = None,
    ) -> None:
        self.model, self.tokenizer, self.cache, self.progress = model, tokenizer, cache or Cache(), progress
        self.sequences = {TARGET: tokenize(model, tokenizer, target)}
        if source:
            self.sequences[SOURCE] = tokenize(model, tokenizer, source)

    def prepare(self, needs: Iterable[tuple[Texts, int]]) -> None:
        """Read what is missing of `needs`, with one pass over each set of texts."""
        missing: dict[Texts, list[int]] = {}
        for texts, layer in sorted(set(needs)):
            if self.cache.get(self._key(texts, layer)) is None:
                missing.setdefault(texts, []).append(layer)
        for texts, layers in missing.items():
            label = self.progress and f"{self.progress}: reading {texts.side} text"
            for layer, residuals in read_residuals(self.model, self.tokenizer, self._ids(texts), layers, label).items():
                self.cache.put(self._key(texts, layer), Summary.of(residuals)._asdict())

    def at(self, texts: Texts, layer: int) -> Summary:
        self.prepare([(texts, layer)])
        return Summary(**self.cache.get(self._key(texts, layer)))

    def _key(self, texts: Texts, layer: int) -> Any:
        return "activations", self._ids(texts), layer

    def _ids(self, texts: Texts) -> list[list[int]]:
        if texts == SOURCE and texts not in self.sequences:
            raise ValueError("this method contrasts two languages; give the source language's sentences too")
        if texts not in self.sequences:
            self.sequences[texts] = random_sequences(self.tokenizer, self.sequences[TARGET], texts.seed, texts.length)
        return self.sequences[texts]
