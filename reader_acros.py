"""Our addition to the pathway: read what every word of a text means there, from the states of one pass.

A causal model has not seen the rest of a sentence when it reads a word, so the reader attends both ways. It changes
no prediction. Induction teaches it what follow-up prompts say of a word, as a point among the whitened embeddings.

Shapes: B batch, T tokens, H heads, A atoms, K senses, d the width of the embeddings, X that of all the layers read.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Chosen on the validation words of CoarseWSD-20 and of benchmarks/ambiguous_words.tsv.
DEPTHS = (1 / 3, 2 / 3)  # of the blocks that are read beside the head's input
HEADS = 8
SHARPNESS = 20.0  # from the cosine between a meaning and an atom, to the logit of that sense's share

REACH = 64  # tokens on each side of a word
GAIN = 72.0  # Divided by X, it lets one learning rate serve every width.


def largest_shares(meanings: Tensor, atoms: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the numbers of the `count` of `atoms` (A,d) nearest to `meanings` (...,d), and their shares: (...,K)."""
    cosines, nearest = (F.normalize(meanings, dim=-1) @ atoms.T).topk(count)
    return nearest, (SHARPNESS * cosines).softmax(-1)


def layers_read(hidden_states: Sequence[Tensor], base: Tensor, depths: Sequence[float] = DEPTHS) -> list[Tensor]:
    """Return the reader's inputs, each (B,T,...), from a backbone's `hidden_states` and its head's input `base`."""
    blocks = len(hidden_states) - 1
    return [*(hidden_states[round(depth * blocks)] for depth in depths), base]


class ContextReader(nn.Module):
    """A word's meaning is a linear map of its own states, the state before it, and what it attends to.

    Attributes:
        centre: The mean of each input on prose, (X,).
        spread: Their standard deviations, (X,).
        atoms: The dictionary's, as unit vectors in the meanings' space, (A,d).
    """

    centre: Tensor
    spread: Tensor
    atoms: Tensor

    def __init__(self, num_atoms: int, width: int, hidden_width: int, head_width: int) -> None:
        super().__init__()
        self.widths = [*(hidden_width for _ in DEPTHS), head_width]
        self.heads = math.gcd(width, HEADS)
        self.own = nn.Linear(sum(self.widths), width)
        self.previous = nn.Linear(head_width, width)
        self.queries = nn.Linear(head_width, width)
        self.keys = nn.Linear(head_width, width)
        self.values = nn.Linear(sum(self.widths), width)
        self.register_buffer("centre", torch.zeros(sum(self.widths)))
        self.register_buffer("spread", torch.ones(sum(self.widths)))
        self.register_buffer("atoms", torch.zeros(num_atoms, width))

    def forward(self, layers: Sequence[Tensor], documents: Tensor) -> Tensor:
        """Return each token's meaning, (B,T,d), from `layers_read`. `documents`, (B,T), says which see each other."""
        standardised = (torch.cat([layer.to(self.centre) for layer in layers], dim=-1) - self.centre) / self.spread
        parts = [F.rms_norm(part, part.shape[-1:]) for part in standardised.split(self.widths, dim=-1)]
        states, last = torch.cat(parts, dim=-1), parts[-1]

        documents = documents.to(states.device)
        continues = (documents[:, 1:] == documents[:, :-1])[..., None]
        previous = F.pad(last[:, :-1] * continues, (0, 0, 1, 0))
        context = self._attend(self.queries(last), self.keys(last), self.values(states), documents)
        return (self.own(states) + self.previous(previous) + 2 * context) * GAIN / states.shape[-1]

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, documents: Tensor) -> Tensor:
        """Attention within `REACH`, a block at a time, so that its cost is linear in T. All are (B,T,d)."""
        queries, keys, values = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in (queries, keys, values))
        positions = torch.arange(documents.shape[1], device=documents.device)
        blocks = []
        for start in range(0, len(positions), REACH):
            block, near = slice(start, start + REACH), slice(max(start - REACH, 0), start + 2 * REACH)
            is_near = (positions[block, None] - positions[near]).abs() <= REACH
            visible = is_near & (documents[:, block, None] == documents[:, None, near])
            seen = keys[:, :, near], values[:, :, near], visible[:, None]
            blocks.append(F.scaled_dot_product_attention(queries[:, :, block], *seen))
        return torch.cat(blocks, dim=2).transpose(1, 2).flatten(2)
