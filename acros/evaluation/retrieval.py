"""SENSIA's own measures: does each sentence find its translation, and how well is each language predicted?

Shapes: P pairs, D width.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.evaluation.significance import average
from acros.senses.checks import backbone_of
from acros.senses.last_states import read_states
from acros.senses.sentence_vectors import context_vectors, sentence_vectors
from acros_common.data.pairs import Pair
from acros_common.json_types import JsonObject
from acros_common.models.batching import check_lengths
from acros_common.models.losses import sentence_losses
from acros_common.models.tokenizing import encode_texts
from acros_common.results import Result
from backbone_acros import Head

TOKENS_A_PASS = 512
QUERIES_A_BLOCK = 1024


class _Side(NamedTuple):
    """What the model makes of one language's sentences."""

    vectors: dict[str, Tensor]  # (P,D), of the kind "context" and, from a model with senses, "sense"
    losses: Tensor  # (P,), summed over each sentence


def evaluate(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    pairs: Sequence[Pair],
    progress: bool = True,
    resamples: int = 10_000,
) -> Result:
    """Return R@1 among all of `pairs`, in each direction and their mean, and each side's perplexity.

    Each figure has a 95% bootstrap interval, unless `resamples` is 0. A plain decoder has no sense figures.

    Example:
        >>> pairs = [("It is raining.", "Hujan turun."), ("The road is wet.", "Jalan basah.")]
        >>> evaluate(model, tokenizer, pairs).metrics["sense_r1"]["value"]
    """
    if len(pairs) < 2:
        raise ValueError("retrieval takes 2 pairs or more")
    source_texts = [text for text, _ in pairs]
    target_texts = [text for _, text in pairs]
    source_ids = encode_texts(tokenizer, source_texts)
    target_ids = encode_texts(tokenizer, target_texts)
    check_lengths(model, [*source_ids, *target_ids])
    source = _read_side(model, source_ids, "Reading the sources" if progress else None)
    target = _read_side(model, target_ids, "Reading the targets" if progress else None)

    columns = {}
    for kind in source.vectors:
        forward = _finds(source.vectors[kind], target.vectors[kind], target_texts)
        backward = _finds(target.vectors[kind], source.vectors[kind], source_texts)
        columns[f"{kind}_r1"] = (forward + backward) / 2
        columns[f"{kind}_r1_source_to_target"] = forward
        columns[f"{kind}_r1_target_to_source"] = backward
    columns["target_perplexity"] = target.losses
    columns["source_perplexity"] = source.losses

    rows: list[JsonObject] = []
    for index in range(len(pairs)):
        tokens = {"source_perplexity": len(source_ids[index]) - 1, "target_perplexity": len(target_ids[index]) - 1}
        scores = {name: column[index].item() for name, column in columns.items()}
        rows.append({"id": index, "tokens": tokens, "scores": scores})
    metrics = average([Result("retrieval", {}, rows)], resamples).metrics
    return Result("retrieval", metrics, rows)


@torch.no_grad()
def _read_side(model: PreTrainedModel, sequences: Sequence[Sequence[int]], progress: str | None) -> _Side:
    head = Head(backbone_of(model))
    indices = []
    losses = []
    vectors: dict[str, list[Tensor]] = {}
    for batch in read_states(model, sequences, progress, TOKENS_A_PASS):
        indices += batch.indices
        states = batch.states["model"]
        per_token = sentence_losses(head, states, batch.token_ids, batch.mask)
        losses.append(pad_sequence(list(per_token), batch_first=True).sum(1))
        if batch.output is None:
            by_kind = {"context": context_vectors(states, batch.mask)}
        else:
            by_kind = sentence_vectors(model.pathway, batch.output, batch.token_ids, batch.mask)
        for kind, part in by_kind.items():
            vectors.setdefault(kind, []).append(part)

    given_order = torch.tensor(indices).argsort()
    return _Side(
        vectors={kind: torch.cat(parts).cpu()[given_order] for kind, parts in vectors.items()},
        losses=torch.cat(losses).cpu()[given_order],
    )


def _finds(queries: Tensor, candidates: Tensor, texts: Sequence[str]) -> Tensor:
    """Return 1 where a query's nearest candidate is its translation or, by the candidates' `texts`, a copy: (P,)."""
    if not (queries.isfinite().all() and candidates.isfinite().all()):
        raise FloatingPointError("the model's states are not finite; load it in float32 or bfloat16")
    # In float64, which autocast leaves alone: 16 bits would tie close candidates.
    candidates = candidates.double()
    nearest = []
    for block in queries.double().split(QUERIES_A_BLOCK):
        nearest += (block @ candidates.T).argmax(1).tolist()
    return torch.tensor([float(texts[found] == text) for found, text in zip(nearest, texts, strict=True)])
