"""Greedy translations of the same prompts under many vectors.

Steering starts at a prompt's last token, so the rest of each prompt is read once for all vectors. Rows of several
vectors share a batch, and leave it when their line ends.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from acros_common.models.batching import check_lengths, pad
from acros_common.models.generation import PLAIN_GREEDY, end_tokens
from backbone_acros import CACHE_NAME
from cache_acros import cache_among
from langfir.activations.residuals import evaluating
from langfir.benchmark.metrics import first_line
from langfir.vector.generation import generate
from langfir.vector.steering_vector import SteeringVector

FEWEST_PROMPTS = 10  # in a batch; fewer would pad less, and finish cells more seldom
TOKENS_A_STAGE = 6  # between looks at which rows are done


def translate(
    model: Any,
    tokenizer: Any,
    prompts: Sequence[str],
    vectors: Sequence[SteeringVector | None],
    max_new_tokens: int,
    batch_size: int,
) -> Iterator[list[str]]:
    """For each vector in turn, the first line that follows each prompt."""
    sequences = tokenizer(list(prompts))["input_ids"]
    check_lengths(model, sequences, max_new_tokens)
    order = sorted(range(len(prompts)), key=lambda index: len(sequences[index]))
    size = min(len(prompts), batch_size, max(FEWEST_PROMPTS, batch_size // len(vectors)))
    parts = [
        _Prompts(model, tokenizer, [sequences[i] for i in order[at : at + size]]) for at in range(0, len(order), size)
    ]
    for start in range(0, len(vectors), batch_size // size):
        group = vectors[start : start + batch_size // size]
        for pieces in zip(*(part.lines(group, max_new_tokens) for part in parts), strict=True):
            yield [line for _, line in sorted(zip(order, (line for piece in pieces for line in piece), strict=True))]


class _Prompts:
    """Prompts of similar lengths, and the model's cache of all but their last tokens."""

    def __init__(self, model: Any, tokenizer: Any, sequences: Sequence[Sequence[int]]) -> None:
        self.model, self.tokenizer, self.inputs = model, tokenizer, pad(sequences, model.device, "left")
        self.ends = end_tokens(model, tokenizer)
        cache = cache_among(dict(self._generate(None, 1, **{k: v[:, :-1] for k, v in self.inputs.items()})))
        # A recurrent model's state cannot be shared out, so it reads each prompt again and runs in one stage.
        self.cache = cache if type(cache) is DynamicCache and getattr(cache, "is_croppable", True) else None

    def lines(self, vectors: Sequence[SteeringVector | None], max_new_tokens: int) -> list[list[str]]:
        count, cache = len(self.inputs["input_ids"]), copy.deepcopy(self.cache)
        ids, mask = self.inputs["input_ids"], self.inputs["attention_mask"]
        live, texts = list(range(count * len(vectors))), [""] * (count * len(vectors))
        kept, start = [row % count for row in live], ids.shape[1]
        while live and (left := start + max_new_tokens - ids.shape[1]) > 0:
            ids, mask, past = ids[kept], mask[kept], {}
            if cache is not None:
                cache.reorder_cache(ids.new_tensor(kept))
                past, left = {CACHE_NAME: cache}, min(left, TOKENS_A_STAGE)
            rows = [vectors[row // count] for row in live]
            ids = self._generate(rows, left, input_ids=ids, attention_mask=mask, **past).sequences
            mask, kept = torch.nn.functional.pad(mask, (0, ids.shape[1] - mask.shape[1]), value=1), []
            for place, row in enumerate(live):
                texts[row], ended = self._text(ids[place, start:])
                kept += [] if ended else [place]
            live = [live[place] for place in kept]
        return [texts[at : at + count] for at in range(0, len(texts), count)]

    def _text(self, new: Tensor) -> tuple[str, bool]:
        tokens = new.tolist()
        end = next((at for at, token in enumerate(tokens) if token in self.ends), None)
        text = self.tokenizer.decode(tokens[:end], skip_special_tokens=True)
        return first_line(text), end is not None or "\n" in text.lstrip()

    def _generate(self, vectors: Any, new_tokens: int, **inputs: Any) -> Any:
        inputs.update(PLAIN_GREEDY, use_cache=True, return_dict_in_generate=True)
        inputs["pad_token_id"] = self.tokenizer.eos_token_id
        with evaluating(self.model):
            return generate(self.model, vectors, **inputs, max_new_tokens=new_tokens)
