"""What a model says that a word means in a sentence: the words that it predicts after "This bank is a kind of".

A meaning is the mean of those words' whitened embeddings, so it can be compared with any word, and with any atom of a
dictionary. The method is ours. Induction teaches it to the pathway's reader, which then needs no prompt.

Shapes: n uses, P prompts, W English words, d the width of the embeddings, D that of the head.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.checks import backbone_of
from acros.senses.dictionary import Vocabulary
from acros.senses.last_states import WordUse, follow_up_states
from backbone_acros import Head

# Chosen on the validation words of CoarseWSD-20 and of benchmarks/ambiguous_words.tsv.
FOLLOW_UPS = ("The {} and", "This {} is a kind of", 'Here, "{}" means')
BLAND_USE = WordUse("They spoke of the thing.", (18, 23))
BLAND_WEIGHT = 0.5  # What follows any word names nothing, and is marked down by this share of its logit.
TEMPERATURE = 2.0  # The likeliest words are the blandest.

USES_A_BATCH = 128  # Each has the logits of the whole vocabulary.


class FollowUps:
    """Turns the backbone's states after `FOLLOW_UPS` into meanings."""

    @torch.no_grad()
    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, vocabulary: Vocabulary) -> None:
        self._head = Head(backbone_of(model))
        self._vocabulary = vocabulary
        self._bland = self._logits(follow_up_states(model, tokenizer, [BLAND_USE], FOLLOW_UPS))

    @torch.no_grad()
    def meanings(self, states: Tensor) -> Tensor:
        """Return a unit vector for each use: (n,P,D) to (n,d)."""
        meanings = []
        for batch in states.split(USES_A_BATCH):
            weights = ((self._logits(batch) - BLAND_WEIGHT * self._bland) / TEMPERATURE).softmax(-1)  # (n,P,W)
            meanings.append(F.normalize(weights @ self._vocabulary.places, dim=-1).mean(1))
        return F.normalize(torch.cat(meanings), dim=-1)

    def _logits(self, states: Tensor) -> Tensor:
        return self._head(states)[..., self._vocabulary.token_ids].to(self._vocabulary.places)
