"""SENSIA's own measures: does each sentence find its translation, and how well is each language predicted?

Shapes: P pairs, D width.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from acros.evaluation.significance import average
from acros.senses.checks import backbone_of, has_senses
from acros.senses.sentence_vectors import context_vectors, sense_vectors
from acros.senses.states import read_states
from acros_common.data.pairs import Pair
from acros_common.models.batching import check_lengths
from acros_common.models.losses import sentence_losses
from acros_common.results import Result
from backbone_acros import Head

SIDES = ("source", "target")
TOKENS_A_PASS = 512
QUERIES_A_BLOCK = 1024


def evaluate(
    model: Any, tokenizer: Any, pairs: Sequence[Pair], progress: bool = True, resamples: int = 10_000
) -> Result:
    """R@1 among all of `pairs`, in each direction and their mean. A plain decoder has no sense figures."""
    if len(pairs) < 2:
        raise ValueError("retrieval takes 2 pairs or more")
    texts = dict(zip(SIDES, map(list, zip(*pairs, strict=True)), strict=True))
    ids = {side: tokenizer(texts[side], verbose=False)["input_ids"] for side in SIDES}
    check_lengths(model, [*ids["source"], *ids["target"]])
    read = {side: _read(model, ids[side], f"Reading the {side}s" if progress else None) for side in SIDES}

    columns: dict[str, Tensor] = {}
    for kind in ("context", "sense") if has_senses(model) else ("context",):
        found = {
            f"{kind}_r1_{one}_to_{other}": _finds(read[one][kind], read[other][kind], texts[other])
            for one, other in (SIDES, SIDES[::-1])
        }
        columns |= {f"{kind}_r1": torch.stack(list(found.values())).mean(0), **found}
    columns |= {f"{side}_perplexity": read[side]["loss"] for side in reversed(SIDES)}
    rows = [
        {
            "id": index,
            "tokens": {f"{side}_perplexity": len(ids[side][index]) - 1 for side in SIDES},
            "scores": {name: column[index].item() for name, column in columns.items()},
        }
        for index in range(len(pairs))
    ]
    return Result("retrieval", average([Result("retrieval", {}, rows)], resamples).metrics, rows)


@torch.no_grad()
def _read(model: Any, sequences: Sequence[Sequence[int]], progress: str | None) -> dict[str, Tensor]:
    """Each sentence's vectors (P,D) and summed loss (P,)."""
    head, parts = Head(backbone_of(model)), []
    indices = []
    for batch in read_states(model, sequences, progress, TOKENS_A_PASS):
        states = batch.states["model"]
        losses = sentence_losses(head, states, batch.token_ids, batch.mask)
        part = {"context": context_vectors(states, batch.mask), "loss": pad_sequence(list(losses), True).sum(1)}
        if batch.output is not None:
            part["sense"] = sense_vectors(model.pathway, batch.output, batch.mask)
        parts.append(part)
        indices += batch.indices
    order = torch.tensor(indices).argsort()
    return {name: torch.cat([part[name] for part in parts]).cpu()[order] for name in parts[0]}


def _finds(queries: Tensor, candidates: Tensor, texts: Sequence[str]) -> Tensor:
    """1 where the nearest candidate is the translation, or a copy of it: (P,)."""
    if not (queries.isfinite().all() and candidates.isfinite().all()):
        raise FloatingPointError("the model's states are not finite; load it in float32 or bfloat16")
    # In float64, which autocast leaves alone: 16 bits would tie close candidates.
    nearest = torch.cat(
        [(block @ candidates.double().T).argmax(1) for block in queries.double().split(QUERIES_A_BLOCK)]
    )
    return torch.tensor([float(texts[found] == text) for found, text in zip(nearest.tolist(), texts, strict=True)])
