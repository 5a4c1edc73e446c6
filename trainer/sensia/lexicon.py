"""Fit the lexicon: a vector for each token, such that a sentence and its translation have nearly the same sum.

A short run reads a few thousand pairs, too few to learn a vocabulary. This reads all of them in seconds, since the
backbone never runs. It is the averaging encoder of Wieting et al. (2019), started from the model's own embeddings.

Shapes: V vocabulary, U tokens that the pairs have, B sentences, L the lexicon's width.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm.auto import tqdm
from transformers import PreTrainedTokenizerBase

from acros.trainer.sensia.objective import info_nce
from acros_common.data.pairs import Pair
from acros_common.models.tokenizing import encode_texts

WIDTH = 256
MOST_PAIRS = 200_000

# Chosen on FLORES dev, with Indonesian.
EPOCHS = 4
PAIRS_A_STEP = 512
FEWEST_STEPS = 60
LEARNING_RATE = 0.08  # as a share of an entry's usual coordinate
TEMPERATURE = 0.1
TOKEN_DROPOUT = 0.2


def fit_lexicon(
    embeddings: Tensor, tokenizer: PreTrainedTokenizerBase, pairs: Sequence[Pair], seed: int, progress: bool = False
) -> Tensor:
    """Return the entries (V,L) for a model with these input `embeddings`. A rarer token has a longer entry."""
    pairs = pairs[:: 1 + (len(pairs) - 1) // MOST_PAIRS]
    sentences = [torch.tensor(ids) for ids in encode_texts(tokenizer, [text for pair in pairs for text in pair])]
    sentences_with = torch.bincount(torch.cat([ids.unique() for ids in sentences]), minlength=len(embeddings))
    rarity = ((2 + len(sentences)) / (1 + sentences_with)).log()[:, None]
    rarity /= rarity.max()

    entries = _whitened(embeddings.detach().float().cpu())
    seen = sentences_with.nonzero()[:, 0]
    rows = [torch.searchsorted(seen, ids) for ids in sentences]
    entries[seen] = _trained(entries[seen], rarity[seen], rows, torch.Generator().manual_seed(seed), progress)
    return entries * rarity


def _whitened(embeddings: Tensor) -> Tensor:
    """Their largest principal components, as unit vectors (V,L)."""
    centred = F.normalize(embeddings, dim=-1)
    centred -= centred.mean(0)
    variances, axes = torch.linalg.eigh(centred.T @ centred)
    whitening = axes * variances.clamp_min(1e-4 * variances.mean()).rsqrt()
    return F.normalize(centred @ whitening[:, -WIDTH:], dim=-1)


@torch.enable_grad()
def _trained(start: Tensor, rarity: Tensor, rows: list[Tensor], generator: torch.Generator, progress: bool) -> Tensor:
    """Return `start` (U,L) after InfoNCE on `rows`, in which each sentence is followed by its translation."""
    count = len(rows) // 2
    epochs = max(EPOCHS, FEWEST_STEPS // (1 + count // PAIRS_A_STEP))
    batches = [batch for _ in range(epochs) for batch in torch.randperm(count, generator=generator).split(PAIRS_A_STEP)]
    entries = start.clone().requires_grad_()
    optimizer = torch.optim.Adam([entries], LEARNING_RATE / entries.shape[1] ** 0.5)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, len(batches))
    for batch in tqdm(batches, "Fitting the lexicon", disable=not progress, leave=False):
        sentences = [rows[2 * pair + side] for side in (0, 1) for pair in batch.tolist()]
        tokens = torch.cat(sentences)
        starts = torch.tensor([0, *map(len, sentences[:-1])]).cumsum(0)
        is_kept = torch.rand(len(tokens), generator=generator) >= TOKEN_DROPOUT
        is_kept[starts] = True  # An empty sum has no direction.
        sums = F.embedding_bag(tokens, entries * rarity, starts, mode="sum", per_sample_weights=is_kept.float())
        optimizer.zero_grad()
        sources, targets = F.normalize(sums, dim=-1).chunk(2)
        info_nce(sources, targets, TEMPERATURE).backward()
        optimizer.step()
        schedule.step()
    return entries.detach()
