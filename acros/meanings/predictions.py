"""What a model would call one use of a word: the English words that it predicts after "This bank is a kind of".

Those words both place the use, for clustering, and name its meaning. The method is ours.

Shapes: n uses, P prompts, W English words, d the width of the embeddings.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.checks import backbone_of
from acros.senses.dictionary import Vocabulary
from acros.senses.follow_ups import BLAND_USE, FOLLOW_UPS
from acros.senses.inspection import candidate_words
from acros.senses.last_states import WordUse, follow_up_states
from backbone_acros import Head

PROMPTS = FOLLOW_UPS[:2]
BLAND_WORD = BLAND_USE.text[slice(*BLAND_USE.span)]  # What follows any word names nothing.
NAMES = 8  # of a meaning


class Predictor:
    """Reads uses of `word`. The prompts name that form, so that no inflection makes a meaning."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, word: str) -> None:
        self._model, self._tokenizer, self._word = backbone_of(model), tokenizer, word
        self._head = Head(self._model)
        self._candidates = candidate_words(tokenizer, word)
        self._places = Vocabulary(self._model, tokenizer, self._candidates).places.cpu()  # (W,d)

    def directions(self, uses: Sequence[WordUse]) -> Tensor:
        """Return a unit vector for each use, (n,d): the mean embedding of its predicted words."""
        weights = self._probabilities(self._word, uses).sqrt()  # The likeliest words are the blandest.
        return F.normalize(F.normalize(weights @ self._places, dim=-1).mean(1), dim=-1)

    def names(self, typical: Sequence[Sequence[WordUse]]) -> list[tuple[str, ...]]:
        """Return the words of each meaning: those that its `typical` uses predict most, beyond what the others do."""
        own = {index: self._probabilities(self._word, uses).mean((0, 1)) for index, uses in enumerate(typical) if uses}
        usual = torch.stack([self._probabilities(BLAND_WORD, [BLAND_USE]).mean((0, 1)), *own.values()]).mean(0)
        spellings = list(self._candidates.values())
        names: list[tuple[str, ...]] = [()] * len(typical)
        for index, predicted in own.items():
            telling = torch.xlogy(predicted, predicted / usual.clamp_min(1e-30)).topk(min(NAMES, len(spellings)))
            names[index] = tuple(spellings[column] for column in telling.indices.tolist())
        return names

    def _probabilities(self, word: str, uses: Sequence[WordUse]) -> Tensor:
        """Return the distribution over the candidates after each use and prompt: (n,P,W)."""
        escaped = word.replace("{", "{{").replace("}", "}}")
        states = follow_up_states(self._model, self._tokenizer, uses, [prompt.format(escaped) for prompt in PROMPTS])
        return self._head(states).cpu()[..., list(self._candidates)].float().softmax(-1)
