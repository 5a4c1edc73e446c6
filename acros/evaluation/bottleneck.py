"""The SVD bottleneck (appendix B): how many directions the backbone's last states use, and a plot of that.

Shapes: N tokens, D width.
"""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.checks import backbone_of
from acros.senses.last_states import read_states
from acros_common.figures import new_figure, save_figure
from acros_common.json_types import JsonObject
from acros_common.models.batching import context_length
from acros_common.models.tokenizing import encode_texts
from acros_common.results import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RANKS = (8, 32, 64)
SHARES = (0.95, 0.99)
LONGEST_TEXT = 1024

CURVE_COLOUR = "#2b6cb0"
RANK_COLOUR = "#c05621"
SHARE_COLOUR = "#2f855a"


def evaluate(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    texts: Iterable[str],
    tokens: int = 10_000,
    progress: bool = True,
) -> Result:
    """Return how much of the last states' variance their top directions keep, on the first `tokens` tokens.

    The result has a row for each rank, with the share of the variance up to it.

    Example:
        >>> evaluate(model, tokenizer, acros.read_texts("corpus.txt")).metrics["backbone"]["rank_for_99%"]
    """
    longest = min(LONGEST_TEXT, context_length(model) or LONGEST_TEXT)
    sequences = _first_tokens(tokenizer, texts, tokens, longest)
    token_count = sum(map(len, sequences))
    if token_count < 2:
        raise ValueError("the text has fewer than two tokens; give about 10,000")

    batches = read_states(backbone_of(model), sequences, "States" if progress else None)
    states = torch.cat([batch.states["model"][batch.mask.bool()].cpu().double() for batch in batches])
    kept = _variance_kept(states)

    figures: JsonObject = {}
    for rank in RANKS:
        figures[f"variance_at_{rank}"] = kept[min(rank, len(kept)) - 1]
    for share in SHARES:
        figures[f"rank_for_{share:.0%}"] = 1 + sum(value < share for value in kept)
    figures.update(width=states.shape[1], tokens=token_count)
    rows = [{"id": rank, "scores": {"variance": value}} for rank, value in enumerate(kept, 1)]
    return Result("bottleneck", {"backbone": figures}, rows)


def _first_tokens(
    tokenizer: PreTrainedTokenizerBase, texts: Iterable[str], tokens: int, longest: int
) -> list[list[int]]:
    """Return `tokens` tokens in all and at most `longest` of each text, reading no more of `texts` than that takes."""
    sequences = []
    remaining = tokens
    for text in texts:
        token_ids = encode_texts(tokenizer, [text], min(longest, remaining))[0]
        sequences.append(token_ids)
        remaining -= len(token_ids)
        if remaining <= 0:
            break
    return sequences


def _variance_kept(states: Tensor) -> list[float]:
    """Return the share of the variance of `states` (N,D) in their top 1, 2, ... principal directions."""
    variances = torch.linalg.svdvals(states - states.mean(0)).square()
    return (variances.cumsum(0) / variances.sum()).tolist()


def plot_bottleneck(result: Result, path: str | os.PathLike[str]) -> None:
    """Draw the variance that each rank keeps, from a result of `bottleneck.evaluate`, to a PNG, SVG or PDF file."""
    kept = {row["id"]: 100 * row["scores"]["variance"] for row in result.rows}
    figure = new_figure(6.4, 3.8)
    axes = figure.subplots()
    axes.semilogx(list(kept), list(kept.values()), color=CURVE_COLOUR)
    for name, value in result.metrics["backbone"].items():
        if name.startswith("variance_at_"):
            rank = int(name.removeprefix("variance_at_"))
            if rank in kept:
                _mark(axes, (rank, kept[rank]), f"K = {rank}: {value:.1%}", RANK_COLOUR)
        elif name.startswith("rank_for_"):
            share = name.removeprefix("rank_for_")
            _mark(axes, (value, kept[value]), f"{share} at rank {value}", SHARE_COLOUR)
    axes.set(xlabel="Directions kept", ylabel="Variance of the last states kept (%)", ylim=(0, 106))
    save_figure(figure, path)


def _mark(axes: "Axes", point: tuple[float, float], label: str, colour: str) -> None:
    axes.plot(*point, "o", color=colour)
    # Upright, since level labels would run into each other.
    axes.annotate(label, point, (0, -8), textcoords="offset points", color=colour, rotation=90, ha="center", va="top")
