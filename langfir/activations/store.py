"""What the steering methods need of one language's activations, read once for all of them.

Shapes: S sentences, N tokens, D width.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from langfir.activations.cache import Cache
from langfir.activations.residuals import Residuals, read_residuals
from langfir.activations.tokens import random_sequences, tokenize

TOKENS_KEPT = 1024


class TextSet(NamedTuple):
    """The "target" sentences, their "source" translations, or "random" tokens `length` times as long."""

    side: Literal["target", "source", "random"]
    seed: int = 0
    length: float = 1.0


TARGET = TextSet("target")
SOURCE = TextSet("source")


class LayerSummary(NamedTuple):
    """A set of texts at one layer."""

    means: Tensor  # (S,D), each sentence's mean residual
    tokens: Tensor  # (N,D), an even sample of the tokens' residuals
    norm: Tensor  # the tokens' median norm
    spread: Tensor  # their median distance from their mean

    @classmethod
    def of(cls, residuals: Residuals, tokens_kept: int | None) -> "LayerSummary":
        """Summarise `residuals`, with at most `tokens_kept` of their tokens, or all."""
        stride = 1 + (len(residuals.tokens) - 1) // tokens_kept if tokens_kept else 1
        return cls(
            means=residuals.means(),
            tokens=residuals.tokens[::stride].clone(),
            norm=torch.tensor(residuals.median_norm()),
            spread=torch.tensor(residuals.median_spread()),
        )


class ActivationStore:
    """Reads a language's activations when they are first asked for, and keeps them in `cache`.

    Args:
        target: sentences of the language.
        source: sentences of the language to steer away from, for the methods that contrast two.
        cache: where activations are kept; by default in memory.
        progress: a label for progress bars; None shows none.
        tokens_kept: the most token residuals to keep of each set of texts at each layer; None keeps all.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        target: Sequence[str],
        source: Sequence[str] = (),
        cache: Cache | None = None,
        progress: str | None = None,
        tokens_kept: int | None = TOKENS_KEPT,
    ) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.cache = cache or Cache()
        self.progress = progress
        self.tokens_kept = tokens_kept
        self.sequences = {TARGET: tokenize(model, tokenizer, target)}
        if source:
            self.sequences[SOURCE] = tokenize(model, tokenizer, source)

    def prepare(self, needs: Iterable[tuple[TextSet, int]]) -> None:
        """Read what is missing of `needs`, pairs of texts and a layer, with one pass over each set of texts."""
        missing: dict[TextSet, list[int]] = defaultdict(list)
        for texts, layer in sorted(set(needs)):
            if self.cache.get(self._key(texts, layer)) is None:
                missing[texts].append(layer)

        for texts, layers in missing.items():
            label = self.progress and f"{self.progress}: reading {texts.side} text"
            by_layer = read_residuals(self.model, self.tokenizer, self._token_ids(texts), layers, label)
            for layer, residuals in by_layer.items():
                self.cache.put(self._key(texts, layer), LayerSummary.of(residuals, self.tokens_kept)._asdict())

    def at(self, texts: TextSet, layer: int) -> LayerSummary:
        """Return the activations of `texts` at `layer`, reading them if need be."""
        self.prepare([(texts, layer)])
        return LayerSummary(**self.cache[self._key(texts, layer)])

    def _key(self, texts: TextSet, layer: int) -> object:
        return "activations", self._token_ids(texts), layer

    def _token_ids(self, texts: TextSet) -> list[list[int]]:
        if texts == SOURCE and texts not in self.sequences:
            raise ValueError("this method contrasts two languages; give the source language's sentences too")
        if texts not in self.sequences:
            self.sequences[texts] = random_sequences(self.tokenizer, self.sequences[TARGET], texts.seed, texts.length)
        return self.sequences[texts]
